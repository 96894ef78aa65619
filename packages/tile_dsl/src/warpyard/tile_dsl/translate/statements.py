"""Translating statements."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..dtypes import boolean, int32, int64
from ..instructions.assertions import check
from ..instructions.block import Range
from ..program import Group, MemoryTensor, RegisterTensor, Scalar, ScriptError, Tensor, Var, Where, scalar
from ..program.builder import Scope
from ..program.registry import lookup
from ..program.statements import If, InGroup, Jump, Loop
from .arms import asked_for, marks
from .bindings import bind, frozen, store
from .calls import is_run_time
from .census import is_fixed
from .expressions import OPERATORS, Evaluator, arithmetic, key_of
from .functions import annotation_value, has_call
from .regions import Region, region
from .translated import Translated

MAX_UNROLLED = 4096
_IN_PLACE = {ast.Add: operator.iadd, ast.Mult: operator.imul, ast.BitOr: operator.ior, ast.Sub: operator.isub}


class Leave(BaseException):
    """A `return`, `break` or `continue` that is decided at compile time."""

    def __init__(self, keyword: str, value: Any = None) -> None:
        self.keyword, self.value = keyword, value


@dataclass
class _LoopContext:
    unrolled_in: Scope | None = None
    region: Region | None = None
    finished: Var | None = None
    """For a loop with an `else`: true unless it was left by `break`."""


class Translator(Evaluator):
    def __init__(self, function: Callable[..., Any], caller: Where | None = None) -> None:
        super().__init__(function, caller)
        self.entry: Scope = self.state.scope
        """Where a `return` is decided at compile time."""
        self.loops: list[_LoopContext] = []
        self.exits: list[Where | None] = []
        """The returns that are decided at run time."""

    def returned(self, value: Any) -> Any:
        """Ends the function, and gives its result."""
        raise NotImplementedError

    def statements(self, body: list[ast.stmt]) -> None:
        for at, node in enumerate(body):
            self.state.where = self.place(node)
            try:
                self.consumed(node)
            except Leave:
                self.skip(body[at + 1 :])
                raise

    def assign(self, target: ast.expr, value: Any, annotation: Any = None, fresh: bool = False) -> None:
        """A `fresh` name is one of the innermost block, whatever is visible under it."""
        if isinstance(target, ast.Name):
            if fresh or target.id == "_":
                self.names[target.id] = bind(target.id, value, annotation)
            else:
                self.assign_name(target.id, value, annotation)
        elif isinstance(target, ast.Attribute):
            self._set_attribute(self.visit(target.value), target.attr, value, annotation)
        elif isinstance(target, ast.Subscript):
            self._set_item(self.visit(target.value), self.visit(target.slice), value)
        else:
            assert isinstance(target, ast.Tuple | ast.List)
            pairs = _unpacked(target.elts, value)
            # An element of memory is read before any is written, as in `a[i], a[j] = a[j], a[i]`.
            pairs = [(part, item.item() if _is_cell(item) and self._is_element(part) else item) for part, item in pairs]
            for part, item in pairs:
                self.assign(part, item, fresh=fresh)

    def assign_name(self, name: str, value: Any, annotation: Any) -> None:
        store(self._holder(name), name, name, value, annotation)

    def _is_element(self, target: ast.expr) -> bool:
        """Whether it indexes a tensor, as far as can be told without calling anything."""
        plain = isinstance(target, ast.Subscript) and not has_call(target.value)
        return plain and isinstance(self.consumed(target.value), Tensor)  # type: ignore[attr-defined]

    def _holder(self, name: str) -> Any:
        return next((names for names in self.names.maps if name in names), self.names.maps[0])

    def _set_target(self, target: ast.expr, value: Any) -> None:
        """The variable of a loop takes each value as it is, whatever the name held before."""
        if isinstance(target, ast.Tuple | ast.List):
            for part, item in _unpacked(target.elts, value):
                self._set_target(part, item)
        elif isinstance(target, ast.Name) and target.id != "_":
            is_counter = isinstance(value, Var) and value.span is not None
            self._holder(target.id)[target.id] = value if is_counter else bind(target.id, value)
        else:
            self.assign(target, value)

    def _set_attribute(self, owner: Any, name: str, value: Any, annotation: Any = None) -> None:
        if isinstance(owner, Translated):
            store(vars(owner), name, name, value, annotation)
        else:
            setattr(owner, name, value)

    def _set_item(self, container: Any, key: Any, value: Any) -> None:
        key = key_of(key) if isinstance(container, dict) else key
        if type(container) not in (list, dict) or isinstance(key, slice):
            container[key] = value
            return
        key = range(len(container))[key] if isinstance(container, list) else key
        held = container[key] if isinstance(container, list) else container.get(key)
        if isinstance(held, RegisterTensor):
            store(container, key, "item", value)
        else:
            container[key] = bind("item", value)
            self.state.assigned_at[id(container), key] = self.state.where

    def _Expr(self, node: ast.Expr) -> None:
        self.visit(node.value)

    def _Pass(self, node: ast.Pass) -> None:
        pass

    def _Assign(self, node: ast.Assign) -> None:
        value = self.visit(node.value)
        self.state.where = self.place(node)
        for target in node.targets:
            self.assign(target, value)

    def _AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value is None:
            raise ScriptError("a declaration needs a value, as in `count: int32 = 0`")
        try:
            annotation = annotation_value(self.function, self.visit(node.annotation))
        except (ScriptError, NameError):  # Python does not evaluate a local's annotation, so it may name anything.
            annotation = None
        value = self.visit(node.value)
        self.state.where = self.place(node)
        self.assign(node.target, value, annotation)

    def _AugAssign(self, node: ast.AugAssign) -> None:
        target = node.target
        owner = None if isinstance(target, ast.Name) else self.visit(target.value)
        key = self.visit(target.slice) if isinstance(target, ast.Subscript) else None
        if isinstance(target, ast.Name):
            old = self._Name(target)
        else:
            old = self.item_of(owner, key) if isinstance(target, ast.Subscript) else getattr(owner, target.attr)
        if isinstance(owner, Tensor) and old.rank == 0:
            old = old.item()
        elif isinstance(owner, RegisterTensor):
            old = old.copy()  # It is put back at once, and must not count as a part that is changed on its own.
        self.state.stack.append(self.state.usable(old))
        operand = self.visit(node.value)
        self.state.where = self.place(node)
        if isinstance(old, RegisterTensor) and type(node.op) in OPERATORS:
            new = lookup("_binary")(OPERATORS[type(node.op)][0], old, operand, old)
        elif isinstance(old, list | dict | set) and type(node.op) in _IN_PLACE:
            new = _IN_PLACE[type(node.op)](old, operand)
        else:
            new = arithmetic(node.op, old, operand)
        if isinstance(target, ast.Subscript):
            self._set_item(owner, key, new)
        elif isinstance(target, ast.Attribute):
            self._set_attribute(owner, target.attr, new)
        else:
            self.assign(target, new)

    def _Assert(self, node: ast.Assert) -> None:
        """On a run-time value it is compiled only under the checker, as Python's is only without `-O`."""
        state = self.state
        statements, steps = len(state.scope.body), state.steps
        test = scalar.constant(self.visit(node.test))
        if not is_run_time(test) or isinstance(test, list | tuple):
            if not test:
                raise ScriptError(f"assertion failed: {self.visit(node.msg) if node.msg else ast.unparse(node.test)}")
        elif state.checking:
            message = node.msg.value if isinstance(node.msg, ast.Constant) else ast.unparse(node.test)
            state.where = self.place(node)
            check(test, str(message))
        elif state.steps == steps:  # No helper was called, so nothing else can refer to these statements.
            del state.scope.body[statements:]

    def _Raise(self, node: ast.Raise) -> None:
        if node.exc is None or self.state.scope is not self.entry:
            raise ScriptError("raise works only at compile time, outside loops, run-time branches and thread groups")
        raise self.visit(node.exc)

    def _arm(self, within: Region, body: list[Any], nodes: list[ast.stmt]) -> list[dict[str, Any]]:
        """Gives its new names in a list, which is empty if it ends by jumping away."""
        names: dict[str, Any] = {}
        with self.state.nested(body):
            with self.block(names):
                self.statements(nodes)
            within.leave()
        return [] if body and isinstance(body[-1], Jump) else [names]

    def _branch(self, test: Scalar, then: list[ast.stmt], otherwise: list[ast.stmt]) -> None:
        place = self.state.where, self.state.places[self.state.where]
        self.names.update(asked_for(self.state, place))
        with region(self.state, "run-time branch") as within:
            branch = self.state.add(If(scalar.truth(test)))
            arms = self._arm(within, branch.then, then)
            arms += self._arm(within, branch.otherwise, otherwise) if otherwise else [{}]
        self.names.update({mark.name: mark for mark in marks(place, arms)})

    def _If(self, node: ast.If) -> None:
        test = scalar.constant(self.consumed(node.test))
        if not isinstance(test, Scalar):
            self.skip(node.orelse if test else node.body)
            self.statements(node.body if test else node.orelse)
            return
        self.state.where = self.place(node)
        self._branch(test, node.body, node.orelse)

    def _With(self, node: ast.With, at: int = 0) -> None:
        group = self.visit(node.items[at].context_expr)
        if not isinstance(group, Group) or node.items[at].optional_vars is not None:
            raise ScriptError("`with` takes a thread group, such as self.single_warp(), and no `as`")
        with (
            region(self.state, "thread group") as within,
            self.state.nested(self.state.add(InGroup(group)).body, group),
        ):
            with self.block():
                self._With(node, at + 1) if at + 1 < len(node.items) else self.statements(node.body)
            within.leave()

    def _For(self, node: ast.For) -> None:
        items = self.consumed(node.iter)
        self.state.where = self.place(node)
        if not isinstance(items, range | Range):
            return self._unrolled(node, items)
        if not isinstance(node.target, ast.Name):
            raise ScriptError("a loop over a range has one variable")
        bounds = [scalar.index(bound, "a bound of a range") for bound in (items.start, items.stop, items.step)]
        dtype = int64 if any(bound.dtype == int64 for bound in bounds) else int32
        start, stop, step = (self.state.snapshot(scalar.cast(bound, dtype)) for bound in bounds)
        var = self.state.variable(node.target.id, dtype)
        var.span = start, stop, step
        loop = Loop(var, getattr(items, "unroll", None), stages=getattr(items, "stages", None))
        return self._loop(node, loop, lambda: self._set_target(node.target, var))

    def _While(self, node: ast.While) -> None:
        def begin() -> None:
            test = scalar.constant(self.consumed(node.test))
            if isinstance(test, Scalar) or not test:
                with self.state.nested(self.state.add(If(~scalar.truth(test))).then):
                    self._jump("break")

        polling, self.state.polling = self.state.polling, True
        self._loop(node, Loop(), begin)
        self.state.polling = polling

    def _loop(self, node: ast.For | ast.While, loop: Loop, begin: Callable[[], None]) -> None:
        finished = self.state.declare("finished", True, boolean) if node.orelse else None
        with region(self.state, "loop") as within, self.state.nested(self.state.add(loop).body):
            self.loops.append(_LoopContext(region=within, finished=finished))
            with self.block():
                begin()
                self.statements(node.body)
            self.loops.pop()
            within.leave()
        if finished is not None:
            self._branch(finished, node.orelse, [])

    def _unrolled(self, node: ast.For, items: Any) -> None:
        self.loops.append(_LoopContext(unrolled_in=self.state.scope))
        if not isinstance(items, list) or not all(map(is_fixed, set(map(type, items)))):
            self.state.stack.append(items)
        count, names = 0, dict[str, Any]()
        try:
            for count, item in enumerate(items, 1):
                if count > MAX_UNROLLED:
                    raise ScriptError(
                        f"this loop is unrolled, and has more than {MAX_UNROLLED} steps; loop over a range"
                    )
                self.state.step()
                try:
                    with self.block(names):
                        self._set_target(node.target, item)
                        self.statements(node.body)
                except Leave as leave:
                    if leave.keyword == "return":
                        raise
                    if leave.keyword == "break":
                        return
        finally:
            self.loops.pop()
        self.skip([] if count else node.body)
        self.statements(node.orelse)

    def _jump(self, keyword: str) -> None:
        within = self.loops[-1].region
        assert within is not None
        within.write_back()
        self.state.add(Jump(keyword))

    def _Break(self, node: ast.Break | ast.Continue) -> None:
        keyword, loop = type(node).__name__.lower(), self.loops[-1]
        if loop.unrolled_in is self.state.scope:
            raise Leave(keyword)
        if loop.unrolled_in is not None:
            raise ScriptError(
                f"this loop is unrolled, so its {keyword} cannot depend on a run-time value; loop over a range"
            )
        if keyword == "break" and loop.finished is not None:
            self.state.assign(loop.finished, False)
        self._jump(keyword)

    _Continue = _Break

    def _Return(self, node: ast.Return) -> None:
        value = None if node.value is None else self.visit(node.value)
        if value is not None and self.caller is None:
            raise ScriptError("a kernel returns nothing; store the result through a pointer")
        if self.state.scope is self.entry:
            raise Leave("return", self.returned(frozen(value)))
        if value is not None:
            raise ScriptError(
                "a helper cannot return a value from inside a loop or a thread group; "
                "assign a variable there, and return it at the end"
            )
        self.exits.append(self.state.add(Jump("return")).where)


def _is_cell(value: Any) -> bool:
    return isinstance(value, MemoryTensor) and value.rank == 0


def _unpacked(targets: list[ast.expr], value: Any) -> list[tuple[ast.expr, Any]]:
    values = list(value)
    star = next((at for at, target in enumerate(targets) if isinstance(target, ast.Starred)), None)
    if star is not None and len(values) >= len(targets) - 1:
        end = len(values) - (len(targets) - star - 1)
        values[star:end] = [values[star:end]]
    if len(values) != len(targets):
        raise ScriptError(f"{len(values)} values cannot be unpacked into {len(targets)} names")
    return [(t.value if isinstance(t, ast.Starred) else t, item) for t, item in zip(targets, values, strict=True)]

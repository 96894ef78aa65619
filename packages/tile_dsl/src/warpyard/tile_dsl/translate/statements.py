"""Translating statements, and inlining the helpers that they call."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from ..dtypes import DataType, PointerType, boolean, int32, int64
from ..instructions.block import Range
from ..program import Group, RegisterTensor, Scalar, ScriptError, Tensor, Var, Where, current, scalar
from ..program.builder import Scope
from ..program.registry import lookup
from ..program.statements import If, InGroup, Jump, Loop
from .bindings import Binding, bind, detached, frozen, rebind, set_field
from .expressions import OPERATORS, Evaluator, arithmetic
from .functions import annotation_value, assigned_names, returns_value, syntax_tree
from .translated import Translated

MAX_CALL_DEPTH = 40
MAX_UNROLLED = 4096


class _Leave(BaseException):
    """A `return`, `break` or `continue` that is decided at compile time."""

    def __init__(self, keyword: str, value: Any = None) -> None:
        self.keyword, self.value = keyword, value


@dataclass
class _LoopContext:
    unrolled_in: Scope | None = None
    finished: Var | None = None
    """For a loop with an `else`: true unless it was left by `break`."""


_signature = lru_cache(maxsize=1024)(inspect.signature)


def call_helper(function: Callable[..., Any], args: list[Any], kwargs: Mapping[str, Any]) -> Any:
    """Translates a function in place of its call."""
    try:
        bound = _signature(function).bind(*args, **kwargs)
    except TypeError as error:
        raise ScriptError(f"{function.__qualname__}: {error}") from None
    bound.apply_defaults()
    translator, builder = Translator(function), current()
    translator.caller = builder.where
    if _depth(builder.where) >= MAX_CALL_DEPTH:
        raise ScriptError(f"helpers are inlined, so they can call one another at most {MAX_CALL_DEPTH} deep")
    for name, value in bound.arguments.items():
        translator.names[name] = _parameter(function, name, value)
    try:
        return translator.run()
    finally:
        builder.where = translator.caller


def _inlined(value: Any) -> Any:
    """A helper method as a function that translates it, whoever makes the call. Anything else is left as it is."""
    if not inspect.ismethod(value) or not isinstance(value.__self__, Translated):
        return value
    if value.__name__ == "<lambda>" or value.__func__ is Translated.__init__:
        return value
    return lambda *args, **kwargs: call_helper(inspect.unwrap(value.__func__), [value.__self__, *args], kwargs)


def _depth(where: Where | None) -> int:
    return 0 if where is None else 1 + _depth(where.caller)


def _parameter(function: Callable[..., Any], name: str, value: Any) -> Binding:
    try:
        annotation = annotation_value(function, _signature(function).parameters[name].annotation)
    except NameError:
        annotation = None
    problem = None
    if isinstance(annotation, DataType | PointerType):
        if isinstance(value, Tensor) and value.size == 1:
            value = value.item()
        if scalar.is_value(value):
            return bind(name, scalar.cast(value, annotation) if scalar.is_typed(value) else value, annotation)
        problem = f"a scalar of type {annotation}"
    elif isinstance(annotation, type) and issubclass(annotation, Tensor) and not isinstance(value, annotation | None):
        problem = f"a {annotation.kind}"
    elif any(annotation is plain for plain in (int, float, bool, str)) and isinstance(value, Tensor):
        problem = f"a constant {annotation.__name__}"
    if problem is not None and value is not None:
        raise ScriptError(f"{name} of {function.__qualname__} must be {problem}, not {scalar.describe(value)}")
    return bind(name, value, annotation)


class Translator(Evaluator):
    def run(self) -> Any:
        tree = syntax_tree(self.function)
        self.entry: Scope = self.builder.scope
        self.loops: list[_LoopContext] = []
        self.first_argument = next((binding.value for binding in self.names.values()), None)
        try:
            self.statements(tree.body) if self.caller is None else self._tail(tree.body)
        except _Leave as leave:
            return frozen(leave.value)
        return None

    def _tail(self, body: list[ast.stmt]) -> None:
        """Statements that end a helper. After an `if` that returns a value, the rest goes into each of its branches."""
        at = next((at for at, node in enumerate(body) if isinstance(node, ast.If) and returns_value(node)), None)
        try:
            self.statements(body[:at])
        except _Leave:
            self.skip(body)
            raise
        if at is None:
            return
        node: Any = body[at]
        test, arms = (
            scalar.constant(self.visit(node.test)),
            [part + body[at + 1 :] for part in (node.body, node.orelse)],
        )
        if not isinstance(test, Scalar):
            self.skip(node.orelse + body[at + 1 :] if test else node.body)
            return self._tail(arms[not test])
        entry, results = self.entry, []
        for arm in arms:
            statements: list[Any] = []
            with self.builder.nested(statements), self.block():
                self.entry, value = self.builder.scope, None
                try:
                    self._tail(arm)
                except _Leave as leave:
                    value = leave.value
            self.entry.open = True
            results.append((value, statements))
        self.entry, self.builder.where = entry, self.place(node)
        raise _Leave("return", self.merge(test, *results))

    def statements(self, body: list[ast.stmt]) -> None:
        for at, node in enumerate(body):
            self.builder.where = self.place(node)
            try:
                self.visit(node)
            except _Leave:
                self.skip(body[at + 1 :])
                raise

    def call(self, callee: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if isinstance(callee, type) and issubclass(callee, Translated) and callee.made_in_kernels:
            made = object.__new__(callee)
            self.call(made.__init__, args, kwargs)  # type: ignore[misc]
            return made
        if isinstance(callee, Translated) and callable(callee):
            callee = callee.__call__
        if inspect.isfunction(callee) and args and isinstance(args[0], Translated):
            if any(vars(base).get(callee.__name__) is callee for base in type(args[0]).__mro__):
                callee, args = callee.__get__(args[0]), args[1:]  # Base.method(self, ...)
        return _inlined(callee)(*map(_inlined, args), **{name: _inlined(value) for name, value in kwargs.items()})

    def assign(self, target: ast.expr, value: Any, annotation: Any = None, fresh: bool = False) -> None:
        if isinstance(target, ast.Name):
            holder = None if fresh else next((names for names in self.names.maps if target.id in names), None)
            if holder is None or target.id == "_":
                self.names[target.id] = bind(target.id, value, annotation)
            else:
                holder[target.id] = rebind(holder[target.id], target.id, value, annotation)
        elif isinstance(target, ast.Attribute):
            self._set_attribute(self.visit(target.value), target.attr, value, annotation)
        elif isinstance(target, ast.Subscript):
            self._set_item(self.visit(target.value), self.visit(target.slice), value)
        else:
            assert isinstance(target, ast.Tuple | ast.List)
            self._unpack(target.elts, value, fresh)

    def _set_attribute(self, owner: Any, name: str, value: Any, annotation: Any = None) -> None:
        if isinstance(owner, Translated):
            set_field(owner, name, value, annotation)
        else:
            setattr(owner, name, value)

    def _set_item(self, container: Any, key: Any, value: Any) -> None:
        """An item of a list follows the rules of a name that was bound where the list was."""
        if isinstance(container, Tensor):
            container[key] = value
            return
        scope = next((b.scope for b in self.names.values() if b.value is container), self.builder.scopes[0])
        exists = key in container if isinstance(container, dict) else not isinstance(key, slice)
        if exists:
            container[key] = rebind(Binding(container[key], scope), "this item", value).value
        else:
            container[key] = frozen(value)

    def _unpack(self, targets: list[ast.expr], value: Any, fresh: bool) -> None:
        values = list(value)
        star = next((at for at, target in enumerate(targets) if isinstance(target, ast.Starred)), None)
        if star is not None and len(values) >= len(targets) - 1:
            end = len(values) - (len(targets) - star - 1)
            values[star:end] = [values[star:end]]
        if len(values) != len(targets):
            raise ScriptError(f"{len(values)} values cannot be unpacked into {len(targets)} names")
        old = [None if fresh else self._existing(target) for target in targets]
        for target, item in zip(targets, detached(values, old), strict=True):
            self.assign(target.value if isinstance(target, ast.Starred) else target, item, fresh=fresh)

    def _existing(self, target: ast.expr) -> Any:
        if isinstance(target, ast.Attribute) and isinstance(target.value, ast.Name):
            return getattr(self.visit(target.value), "__dict__", {}).get(target.attr)
        if isinstance(target, ast.Subscript) and isinstance(target.value, ast.Name):
            container = self.visit(target.value)
            return container[self.visit(target.slice)] if isinstance(container, list) else None
        return self.names[target.id].value if isinstance(target, ast.Name) and target.id in self.names else None

    def _Expr(self, node: ast.Expr) -> None:
        self.visit(node.value)

    def _Pass(self, node: ast.Pass) -> None:
        pass

    def _Assign(self, node: ast.Assign) -> None:
        value = self.visit(node.value)
        value = frozen(value) if len(node.targets) > 1 else value
        self.builder.where = self.place(node)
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
        self.builder.where = self.place(node)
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
        operand = self.visit(node.value)
        self.builder.where = self.place(node)
        if isinstance(old, RegisterTensor) and type(node.op) in OPERATORS:
            new = lookup("_binary")(OPERATORS[type(node.op)][0], old, operand, old)
        else:
            new = arithmetic(node.op, old, operand)
        if isinstance(target, ast.Subscript):
            self._set_item(owner, key, new)
        elif isinstance(target, ast.Attribute):
            self._set_attribute(owner, target.attr, new)
        else:
            self.assign(target, new)

    def _Assert(self, node: ast.Assert) -> None:
        test = scalar.constant(self.visit(node.test))
        if isinstance(test, Scalar):
            raise ScriptError("assert is checked at compile time, but this is a run-time condition; see self.assume")
        if not test:
            raise ScriptError(f"assertion failed: {self.visit(node.msg) if node.msg else ast.unparse(node.test)}")

    def _Raise(self, node: ast.Raise) -> None:
        if node.exc is None or self.builder.scope is not self.entry:
            raise ScriptError("raise works only at compile time, outside loops, run-time branches and thread groups")
        raise self.visit(node.exc)

    def _nested(self, body: list[Any], nodes: list[ast.stmt], group: Group | None = None) -> None:
        with self.builder.nested(body, group), self.block():
            self.statements(nodes)

    def _If(self, node: ast.If) -> None:
        test = scalar.constant(self.visit(node.test))
        if not isinstance(test, Scalar):
            self.skip(node.orelse if test else node.body)
            self.statements(node.body if test else node.orelse)
            return
        self.builder.where = self.place(node)
        branch = self.builder.add(If(scalar.truth(test)))
        self._nested(branch.then, node.body)
        self._nested(branch.otherwise, node.orelse)

    def _With(self, node: ast.With, at: int = 0) -> None:
        group = self.visit(node.items[at].context_expr)
        if not isinstance(group, Group) or node.items[at].optional_vars is not None:
            raise ScriptError("`with` takes a thread group, such as self.single_warp(), and no `as`")
        with self.builder.nested(self.builder.add(InGroup(group)).body, group), self.block():
            self._With(node, at + 1) if at + 1 < len(node.items) else self.statements(node.body)

    def _For(self, node: ast.For) -> None:
        items = self.visit(node.iter)
        self.builder.where = self.place(node)
        if not isinstance(items, range | Range):
            return self._unrolled(node, items)
        if not isinstance(node.target, ast.Name):
            raise ScriptError("a loop over a range has one variable")
        bounds = [scalar.index(bound, "a bound of a range") for bound in (items.start, items.stop, items.step)]
        dtype = int64 if any(bound.dtype == int64 for bound in bounds) else int32
        start, stop, step = (self.builder.snapshot(scalar.cast(bound, dtype)) for bound in bounds)
        var = self.builder.variable(node.target.id, dtype)
        var.span = start, stop, step

        def begin() -> None:
            changed = var.name in assigned_names(node)
            self.names[var.name] = bind(var.name, var) if changed else Binding(var, self.builder.scope)

        return self._loop(node, Loop(var, getattr(items, "unroll", None), stages=getattr(items, "stages", None)), begin)

    def _While(self, node: ast.While) -> None:
        def begin() -> None:
            test = scalar.constant(self.visit(node.test))
            if isinstance(test, Scalar) or not test:
                self.builder.add(If(~scalar.truth(test), [Jump("break")]))

        polling, self.builder.polling = self.builder.polling, True
        self._loop(node, Loop(), begin)
        self.builder.polling = polling

    def _loop(self, node: ast.For | ast.While, loop: Loop, begin: Callable[[], None]) -> None:
        finished = self.builder.declare("finished", True, boolean) if node.orelse else None
        self.loops.append(_LoopContext(finished=finished))
        with self.builder.nested(self.builder.add(loop).body), self.block():
            begin()
            self.statements(node.body)
        self.loops.pop()
        if finished is not None:
            self._nested(self.builder.add(If(finished)).then, node.orelse)

    def _unrolled(self, node: ast.For, items: Any) -> None:
        self.loops.append(_LoopContext(unrolled_in=self.builder.scope))
        count = 0
        try:
            for count, item in enumerate(items, 1):
                if count > MAX_UNROLLED:
                    raise ScriptError(
                        f"this loop is unrolled, and has more than {MAX_UNROLLED} steps; loop over a range"
                    )
                try:
                    with self.block():
                        self.assign(node.target, item, fresh=True)
                        self.statements(node.body)
                except _Leave as leave:
                    if leave.keyword == "return":
                        raise
                    if leave.keyword == "break":
                        return
        finally:
            self.loops.pop()
        self.skip([] if count else node.body)
        self.statements(node.orelse)

    def _Break(self, node: ast.Break | ast.Continue) -> None:
        keyword, loop = type(node).__name__.lower(), self.loops[-1]
        if loop.unrolled_in is self.builder.scope:
            raise _Leave(keyword)
        if loop.unrolled_in is not None:
            raise ScriptError(
                f"this loop is unrolled, so its {keyword} cannot depend on a run-time value; loop over a range"
            )
        if keyword == "break" and loop.finished is not None:
            self.builder.assign(loop.finished, False)
        self.builder.add(Jump(keyword))

    _Continue = _Break

    def _Return(self, node: ast.Return) -> None:
        value = None if node.value is None else self.visit(node.value)
        if value is not None and self.caller is None:
            raise ScriptError("a kernel returns nothing; store the result through a pointer")
        if self.builder.scope is self.entry:
            raise _Leave("return", value)
        if value is not None:
            raise ScriptError(
                "a helper cannot return a value from inside a loop or a thread group; "
                "assign a variable there, and return it at the end"
            )
        self.builder.add(Jump("return"))

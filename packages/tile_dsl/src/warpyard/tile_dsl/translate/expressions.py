"""Evaluating expressions. Constants are computed by Python itself; scalars and tiles overload the same operators."""

from __future__ import annotations

import ast
import inspect
import operator
from collections import ChainMap
from collections.abc import Callable, Iterator, Sized
from contextlib import contextmanager
from functools import partial
from types import ModuleType
from typing import Any, NoReturn

from ..dtypes import DataType, boolean
from ..program import GlobalTensor, Scalar, ScriptError, Tensor, Where, scalar
from ..program.errors import located
from ..program.registry import lookup
from .arms import InBothArms
from .calls import RUN_TIME_VERSIONS, check_length, is_run_time
from .census import Census
from .choices import Arm, aside, merge
from .functions import has_call, mentioned_names, outer_value
from .plain import watching
from .quotients import divide, power, rounded
from .regions import region
from .state import CALL_STEPS, translation

OPERATORS: dict[type, tuple[str, Callable[[Any, Any], Any]]] = {
    ast.Add: ("add", operator.add),
    ast.Sub: ("sub", operator.sub),
    ast.Mult: ("mul", operator.mul),
    ast.Div: ("div", operator.truediv),
    ast.FloorDiv: ("floordiv", operator.floordiv),
    ast.Mod: ("mod", operator.mod),
    ast.Pow: ("pow", operator.pow),
    ast.BitAnd: ("and", operator.and_),
    ast.BitOr: ("or", operator.or_),
    ast.BitXor: ("xor", operator.xor),
    ast.LShift: ("shl", operator.lshift),
    ast.RShift: ("shr", operator.rshift),
}
_COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Is: lambda a, b: _is(a, b),
    ast.IsNot: lambda a, b: _negated(_is(a, b)),
    ast.In: lambda item, items: _contains(items, item),
    ast.NotIn: lambda item, items: _negated(_contains(items, item)),
}
_SIGNS: dict[type, Callable[[Any], Any]] = {ast.USub: operator.neg, ast.UAdd: operator.pos, ast.Invert: operator.invert}
_UNSUPPORTED = {
    "NamedExpr": "the := operator",
    "YieldFrom": "yield",
    "FunctionDef": "a nested def",
    "ClassDef": "a nested class",
    "Delete": "del",
    "ImportFrom": "import",
    "TryStar": "try",
}


def _negated(value: Any) -> Any:
    return lookup("_unary")("not", value) if isinstance(scalar.constant(value), Scalar | Tensor) else not value


def _is(a: Any, b: Any) -> Any:
    """There is only one `True`, so a run-time boolean is it whenever it equals it."""
    truths = all(isinstance(x, bool) or (isinstance(x, Scalar) and x.dtype == boolean) for x in (a, b))
    return a == b if truths else a is b


def _contains(items: Any, item: Any) -> Any:
    if isinstance(scalar.constant(item), Scalar) or (scalar.is_value(item) and is_run_time(items)):
        return ~scalar.conjunction(item != other for other in items)
    return scalar.constant(item) in items


def key_of(value: Any) -> Any:
    if is_run_time(value) and not isinstance(value, Tensor):
        raise ScriptError("a dict or a set exists only at compile time, so a run-time value cannot be a key of it")
    return scalar.constant(value)


def arithmetic(op: ast.operator, left: Any, right: Any) -> Any:
    if isinstance(op, ast.MatMult):
        raise ScriptError("the @ operator is not supported; use self.dot, which names the accumulator's type")
    name, function = OPERATORS[type(op)]
    if scalar.is_value(left) and scalar.is_value(right) and (scalar.is_typed(left) or scalar.is_typed(right)):
        special = {"div": divide, "pow": power}.get(name)
        return special(left, right) if special else scalar.binary(name, left, right)
    return function(left, right)


def _shallow(value: Scalar) -> Scalar:
    """A deep expression, cut into variables."""
    done: dict[Scalar, Scalar] = {}
    for node in [*scalar.deep_parts(value), value]:
        made = scalar.with_arguments(node, tuple(done[arg] for arg in node.args))
        done[node] = translation().declare("", made) if made.depth >= scalar.MAX_DEPTH else made
    return done[value]


class Evaluator:
    """One call of one function."""

    def __init__(self, function: Callable[..., Any], caller: Where | None = None) -> None:
        self.function, self.caller, self.state = function, caller, translation()
        self.names: ChainMap[str, Any] = ChainMap()
        self.ended: set[str] = set()
        self.first_argument: Any = None

    def call(self, callee: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    def assign(self, target: ast.expr, value: Any, annotation: Any = None, fresh: bool = False) -> None:
        raise NotImplementedError

    @contextmanager
    def block(self, names: dict[str, Any] | None = None) -> Iterator[None]:
        """Names first bound inside end with it. The turns of a loop share `names`, so a lambda sees the latest."""
        names = {} if names is None else names
        names.clear()
        self.names.maps.insert(0, names)
        try:
            yield
        finally:
            self.ended.update(self.names.maps.pop(0))

    def place(self, node: Any) -> Where:
        if self.caller is not None and self.function.__globals__.get("__tracebackhide__"):
            return self.caller
        return Where(self.function.__code__.co_filename, node.lineno, node.col_offset, self.caller)

    def visit(self, node: Any) -> Any:
        """The value stays on the stack until the enclosing node is done, so that nothing overwrites it meanwhile."""
        value = self.consumed(node)
        self.state.stack.append(value)
        return value

    def consumed(self, node: Any) -> Any:
        """Every error leaves here as a `ScriptError` that points at the innermost node."""
        state = self.state
        mark = len(state.stack)
        try:
            value = state.usable(getattr(self, f"_{type(node).__name__}", self._unsupported)(node))
            return _shallow(value) if isinstance(value, Scalar) and value.depth > scalar.MAX_DEPTH else value
        except Exception as error:
            failure = located(error, self.place(node))
            raise failure from failure.__cause__
        finally:
            del state.stack[mark:]

    def _unsupported(self, node: ast.AST) -> NoReturn:
        kind = type(node).__name__
        raise ScriptError(f"{_UNSUPPORTED.get(kind, kind.lower())} is not supported inside a kernel")

    def skip(self, nodes: Any) -> None:
        """Notes the arrays that untranslated code can reach, since another schedule may translate it."""
        reached = [("", self.names[name]) for node in nodes for name in mentioned_names(node) if name in self.names]
        for value in Census(reached).values if reached else ():
            if isinstance(value, GlobalTensor | Scalar):
                self.state.program.unseen.append(value.pointer if isinstance(value, GlobalTensor) else value)

    def _Constant(self, node: ast.Constant) -> Any:
        return node.value

    def _Name(self, node: ast.Name) -> Any:
        for names in self.names.maps:
            if node.id in names:
                if isinstance(value := names[node.id], InBothArms):
                    value.ask_for_storage(self.state)
                return value
        if node.id in self.ended:
            raise ScriptError(
                f"{node.id} ended with the loop, branch or group that first assigned it; assign it earlier"
            )
        try:
            return self.state.from_outside(node.id, outer_value(self.function, node.id))
        except KeyError:
            raise ScriptError(f"name {node.id!r} is not defined") from None

    def _Attribute(self, node: ast.Attribute) -> Any:
        owner = self.visit(node.value)
        value = getattr(owner, node.attr)
        if isinstance(owner, type | ModuleType) or value is getattr(type(owner), node.attr, None):
            return self.state.from_outside(node.attr, value)
        return value

    def _items(self, nodes: list[ast.expr]) -> list[Any]:
        values: list[Any] = []
        for node in nodes:
            value = self.visit(node.value if isinstance(node, ast.Starred) else node)
            check_length([value] * isinstance(node, ast.Starred))
            values += value if isinstance(node, ast.Starred) else [value]
        return values

    def _List(self, node: ast.List) -> Any:
        return self._items(node.elts)

    def _Tuple(self, node: ast.Tuple) -> Any:
        return tuple(self._items(node.elts))

    def _Set(self, node: ast.Set) -> Any:
        return set(map(key_of, self._items(node.elts)))

    def _Dict(self, node: ast.Dict) -> Any:
        made: dict[Any, Any] = {}
        for key, value in zip(node.keys, node.values, strict=True):
            made.update(self.visit(value) if key is None else {key_of(self.visit(key)): self.visit(value)})
        return made

    def _JoinedStr(self, node: ast.JoinedStr) -> str:
        return "".join(map(self.visit, node.values))

    def _FormattedValue(self, node: ast.FormattedValue) -> str:
        value = scalar.constant(self.visit(node.value))
        if isinstance(value, Scalar):
            raise ScriptError("an f-string is made at compile time; print a run-time value with self.printf('%d', x)")
        converted = {ord("r"): repr, ord("s"): str, ord("a"): ascii}.get(node.conversion, lambda same: same)(value)
        return format(converted, self.visit(node.format_spec) if node.format_spec else "")

    def _Slice(self, node: ast.Slice) -> slice:
        return slice(*(None if part is None else self.visit(part) for part in (node.lower, node.upper, node.step)))

    def _Subscript(self, node: ast.Subscript) -> Any:
        container, key = self.visit(node.value), self.visit(node.slice)
        self.state.where = self.place(node)
        return self.item_of(container, key)

    def item_of(self, container: Any, key: Any) -> Any:
        key = scalar.constant(key)
        if isinstance(key, Scalar) and isinstance(container, list | tuple):
            if not container or not all(map(scalar.is_value, container)):
                raise ScriptError(
                    f"{key} is only known at run time, so it cannot index this list; use self.static_range"
                )
            chosen = container[-1]
            for at in reversed(range(len(container) - 1)):
                chosen = scalar.select((key == at) | (key == at - len(container)), container[at], chosen)
            return chosen
        return container[key_of(key) if isinstance(container, dict) else key]

    def _BinOp(self, node: ast.BinOp) -> Any:
        """A long sum leans to the left, and is followed without recursion."""
        chain = [node]
        while isinstance(chain[-1].left, ast.BinOp):
            chain.append(chain[-1].left)
        left = self.visit(chain[-1].left)
        for link in reversed(chain):
            right = self.consumed(link.right)
            self.state.where = self.place(link)
            left = self.state.stack[-1] = arithmetic(link.op, left, right)
        return left

    def _UnaryOp(self, node: ast.UnaryOp) -> Any:
        value = self.visit(node.operand)
        if isinstance(node.op, ast.Not):
            return _negated(value)
        operand = scalar.wrap(value) if scalar.is_typed(value) else value
        return _SIGNS[type(node.op)](operand)

    def _Compare(self, node: ast.Compare) -> Any:
        def rest(left: Any, at: int) -> Any:
            right = self.visit(node.comparators[at])
            result = _COMPARISONS[type(node.ops[at])](left, right)
            return result if at + 1 == len(node.ops) else self._logic(True, result, lambda: rest(right, at + 1), node)

        return rest(self.visit(node.left), 0)

    def _BoolOp(self, node: ast.BoolOp) -> Any:
        result = self.visit(node.values[0])
        for operand in node.values[1:]:
            result = self._logic(isinstance(node.op, ast.And), result, partial(self.consumed, operand), operand)
        return result

    def _logic(self, both: bool, left: Any, right: Callable[[], Any], node: ast.AST) -> Any:
        if isinstance(left, Tensor):
            return self._tile_logic(both, left, right())
        if not isinstance(scalar.constant(left), Scalar):
            return right() if bool(left) == both else left
        (arm,) = self._arms([right], node)
        if isinstance(arm.value, Tensor):
            self.state.scope.body += arm.statements
            return self._tile_logic(both, left, arm.value)
        if left.dtype.kind == "bool" == scalar.wrap(arm.value).dtype.kind and not arm.statements:
            return left & arm.value if both else left | arm.value
        arms = [arm, Arm(left, [])]
        return merge(self.state, left, *(arms if both else arms[::-1]))

    @staticmethod
    def _tile_logic(both: bool, left: Any, right: Any) -> Any:
        a, b = (x if getattr(getattr(x, "dtype", None), "kind", "") == "bool" else x != 0 for x in (left, right))
        return a & b if both else a | b

    def _arms(self, parts: list[Callable[[], Any]], node: ast.AST) -> list[Arm]:
        """Parts of `node` of which at most one is evaluated at run time. Only a call can change what is outside."""
        if not has_call(node):
            return [aside(self.state, part) for part in parts]
        with region(self.state, "run-time branch") as branch:
            return [aside(self.state, lambda part=part: branch.leave(part())) for part in parts]  # type: ignore[misc]

    def _IfExp(self, node: ast.IfExp) -> Any:
        test = scalar.constant(self.visit(node.test))
        if not isinstance(test, Scalar):
            self.skip([node.orelse if test else node.body])
            return self.visit(node.body if test else node.orelse)
        arms = self._arms([partial(self.consumed, part) for part in (node.body, node.orelse)], node)
        return merge(self.state, test, *arms)

    def _Call(self, node: ast.Call) -> Any:
        callee, args = self.visit(node.func), self._items(node.args)
        kwargs: dict[str, Any] = {}
        for keyword in node.keywords:
            kwargs.update({keyword.arg: self.visit(keyword.value)} if keyword.arg else self.visit(keyword.value))
        self.state.where = self.place(node)
        if callee is super and not args:
            return super(outer_value(self.function, "__class__"), self.first_argument)
        if inspect.isbuiltin(callee) or isinstance(callee, type):
            check_length(args if callee in (list, tuple, set, sorted, sum, min, max) else ())
            if callee in RUN_TIME_VERSIONS:
                if is_run_time(args):
                    return RUN_TIME_VERSIONS[callee](*args, **kwargs)
                args = [scalar.constant(arg) for arg in args]
            elif callee is set or isinstance(getattr(callee, "__self__", None), dict | set):
                args[:1] = map(key_of, args[:1])
        elif isinstance(callee, DataType) and len(args) == 1 and isinstance(args[0], Scalar):
            args = [rounded("trunc", args[0])] if callee.is_integer() and args[0].dtype == callee else args
        self.state.check_plain_arguments(callee, [*args, *kwargs.values()])
        if not self.state.regions:
            return self.call(callee, args, kwargs)
        with watching(self.state, callee):
            return self.call(callee, args, kwargs)

    def _Lambda(self, node: ast.Lambda) -> Callable[..., Any]:
        spec, visible, kinds = node.args, ChainMap(*self.names.maps), inspect.Parameter
        plain = [arg.arg for arg in spec.posonlyargs + spec.args]
        defaults = [kinds.empty] * (len(plain) - len(spec.defaults)) + self._items(spec.defaults)
        if spec.kwonlyargs or spec.kwarg:
            raise ScriptError("a lambda inside a kernel takes positional parameters only")
        parameters = [
            kinds(name, kinds.POSITIONAL_OR_KEYWORD, default=d) for name, d in zip(plain, defaults, strict=True)
        ]
        signature = inspect.Signature(
            parameters + ([kinds(spec.vararg.arg, kinds.VAR_POSITIONAL)] if spec.vararg else [])
        )

        def function(*args: Any, **kwargs: Any) -> Any:
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            self.state.step(CALL_STEPS)
            outer, self.names, stack = self.names, visible.new_child(dict(bound.arguments)), self.state.stack
            stack.append(self.names)
            try:
                return self.consumed(node.body)
            finally:
                self.names = outer
                stack.pop()

        function.__defaults__ = tuple(defaults)  # So that a census finds them.
        return function

    def _comprehend(self, generators: list[ast.comprehension], make: Callable[[], Any], made: list[Any]) -> None:
        first, items = generators[0], self.visit(generators[0].iter)
        self.state.step(len(items) if isinstance(items, Sized) else 0)
        for item in items:
            self.state.step(not isinstance(items, Sized))
            self.assign(first.target, item, fresh=True)
            if all(self.consumed(test) for test in first.ifs):
                self._comprehend(generators[1:], make, made) if generators[1:] else made.append(make())

    def _comprehension(self, node: ast.ListComp | ast.DictComp, make: Callable[[], Any]) -> list[Any]:
        made: list[Any] = []
        ended = set(self.ended)
        with self.block():
            self._comprehend(node.generators, make, made)
        self.ended = ended
        return made

    def _ListComp(self, node: ast.ListComp) -> list[Any]:
        return self._comprehension(node, lambda: self.visit(node.elt))

    _GeneratorExp = _ListComp

    def _DictComp(self, node: ast.DictComp) -> dict[Any, Any]:
        return dict(self._comprehension(node, lambda: (key_of(self.visit(node.key)), self.visit(node.value))))

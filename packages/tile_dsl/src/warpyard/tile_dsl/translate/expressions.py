"""Evaluating expressions. Constants are computed by Python itself; scalars and tiles overload the same operators."""

from __future__ import annotations

import ast
import inspect
import operator
from collections import ChainMap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from ..program import GlobalTensor, RegisterTensor, Scalar, ScriptError, Tensor, Where, current, scalar
from ..program.errors import located
from ..program.registry import lookup
from ..program.statements import If, Statement
from .bindings import Binding
from .calls import RUN_TIME_VERSIONS, is_run_time
from .functions import outer_value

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
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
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


def _contains(items: Any, item: Any) -> Any:
    if isinstance(scalar.constant(item), Scalar):
        return ~scalar.conjunction(item != other for other in items)
    return scalar.constant(item) in items


def arithmetic(op: ast.operator, left: Any, right: Any) -> Any:
    if isinstance(op, ast.MatMult):
        raise ScriptError("the @ operator is not supported; use self.dot, which names the accumulator's type")
    name, function = OPERATORS[type(op)]
    if scalar.is_value(left) and scalar.is_value(right) and (scalar.is_typed(left) or scalar.is_typed(right)):
        return scalar.binary(name, left, right)
    return function(left, right)


class Evaluator:
    """One call of one function."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.builder = function, current()
        self.names: ChainMap[str, Binding] = ChainMap()
        self.ended: set[str] = set()
        self.caller: Where | None = None
        self.first_argument: Any = None

    def call(self, callee: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    def assign(self, target: ast.expr, value: Any, annotation: Any = None, fresh: bool = False) -> None:
        raise NotImplementedError

    @contextmanager
    def block(self) -> Iterator[None]:
        """Names first bound inside end with it."""
        outer, self.names = self.names, self.names.new_child()
        try:
            yield
        finally:
            self.ended.update(self.names.maps[0])
            self.names = outer

    def place(self, node: Any) -> Where:
        if self.caller is not None and self.function.__globals__.get("__tracebackhide__"):
            return self.caller
        return Where(self.function.__code__.co_filename, node.lineno, node.col_offset, self.caller)

    def visit(self, node: Any) -> Any:
        """Every error leaves here as a `ScriptError` that points at the innermost node."""
        try:
            return getattr(self, f"_{type(node).__name__}", self._unsupported)(node)
        except Exception as error:
            failure = located(error, self.place(node))
            raise failure from failure.__cause__

    def _unsupported(self, node: ast.AST) -> NoReturn:
        kind = type(node).__name__
        raise ScriptError(f"{_UNSUPPORTED.get(kind, kind.lower())} is not supported inside a kernel")

    def skip(self, nodes: Any) -> None:
        """Notes the arrays that untranslated code can reach, since another schedule may translate it."""
        pending = [
            self.names[part.id].value
            for node in nodes
            for part in ast.walk(node)
            if isinstance(part, ast.Name) and part.id in self.names
        ]
        seen = set()
        while pending:
            value = pending.pop()
            if id(value) in seen:
                continue
            seen.add(id(value))
            if isinstance(value, GlobalTensor | Scalar):
                self.builder.program.unseen.append(value.pointer if isinstance(value, GlobalTensor) else value)
            elif isinstance(value, list | tuple):
                pending += value
            else:
                pending += [field.value for field in getattr(value, "__dict__", {}).get("_kernel_fields", {}).values()]

    def _Constant(self, node: ast.Constant) -> Any:
        return node.value

    def _Name(self, node: ast.Name) -> Any:
        if node.id in self.names:
            return self.names[node.id].value
        if node.id in self.ended:
            raise ScriptError(
                f"{node.id} ended with the loop, branch or group that first assigned it; assign it earlier"
            )
        try:
            return outer_value(self.function, node.id)
        except KeyError:
            raise ScriptError(f"name {node.id!r} is not defined") from None

    def _Attribute(self, node: ast.Attribute) -> Any:
        owner = self.visit(node.value)
        field = getattr(owner, "__dict__", {}).get("_kernel_fields", {})
        if node.attr in field and not field[node.attr].scope.open:
            raise ScriptError(f"{node.attr} ended with the loop, branch or group that first assigned it")
        return getattr(owner, node.attr)

    def _items(self, nodes: list[ast.expr]) -> list[Any]:
        """A variable is read now if a later item may call something that changes it."""
        values: list[Any] = []
        for node in nodes:
            if isinstance(node, ast.Call):
                values = [self.builder.snapshot(v) if isinstance(v, scalar.Var) else v for v in values]
            values += self.visit(node.value) if isinstance(node, ast.Starred) else [self.visit(node)]
        return values

    def _List(self, node: ast.List) -> Any:
        return self._items(node.elts)

    def _Tuple(self, node: ast.Tuple) -> Any:
        return tuple(self._items(node.elts))

    def _Set(self, node: ast.Set) -> Any:
        return set(self._items(node.elts))

    def _Dict(self, node: ast.Dict) -> Any:
        made: dict[Any, Any] = {}
        for key, value in zip(node.keys, node.values, strict=True):
            made.update(self.visit(value) if key is None else {self.visit(key): self.visit(value)})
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
        self.builder.where = self.place(node)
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
        return container[key]

    def _BinOp(self, node: ast.BinOp) -> Any:
        left, right = self._items([node.left, node.right])
        self.builder.where = self.place(node)
        return arithmetic(node.op, left, right)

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
            return result if at + 1 == len(node.ops) else self._logic(True, result, lambda: rest(right, at + 1))

        return rest(self.visit(node.left), 0)

    def _BoolOp(self, node: ast.BoolOp) -> Any:
        result = self.visit(node.values[0])
        for operand in node.values[1:]:
            result = self._logic(isinstance(node.op, ast.And), result, lambda operand=operand: self.visit(operand))
        return result

    def _logic(self, both: bool, left: Any, right: Callable[..., Any]) -> Any:
        if isinstance(left, Tensor):
            return self._tile_logic(both, left, right())
        if not isinstance(scalar.constant(left), Scalar):
            return right() if bool(left) == both else left
        value, statements = self._aside(right)
        if isinstance(value, Tensor):
            self.builder.scope.body += statements
            return self._tile_logic(both, left, value)
        if left.dtype.kind == "bool" == scalar.wrap(value).dtype.kind and not statements:
            return left & value if both else left | value
        arms = [(value, statements), (left, [])]
        return self.merge(left, *(arms if both else arms[::-1]))

    @staticmethod
    def _tile_logic(both: bool, left: Any, right: Any) -> Any:
        a, b = (x if getattr(getattr(x, "dtype", None), "kind", "") == "bool" else x != 0 for x in (left, right))
        return a & b if both else a | b

    def _aside(self, evaluate: Callable[[], Any]) -> tuple[Any, list[Statement]]:
        """A value that may not be needed, with the statements that make it, which are not yet in the program."""
        statements: list[Statement] = []
        with self.builder.nested(statements):
            scope, value = self.builder.scope, evaluate()
        scope.open = True  # The caller puts the statements wherever the value is used.
        return value, statements

    def merge(self, test: Scalar, yes: tuple[Any, list[Statement]], no: tuple[Any, list[Statement]]) -> Any:
        """One of two values, chosen at run time. Each comes with the statements that make it."""
        if not yes[1] and not no[1] and scalar.is_value(yes[0]) and scalar.is_value(no[0]):
            return scalar.select(test, yes[0], no[0])
        branch = If(scalar.truth(test), yes[1], no[1])

        def joined(a: Any, b: Any) -> Any:
            if a is None and b is None:
                return None
            if isinstance(a, list | tuple) and isinstance(b, list | tuple) and len(a) == len(b):
                return tuple(map(joined, a, b))
            tile = a if isinstance(a, RegisterTensor) else b
            if isinstance(tile, RegisterTensor):
                result, write = lookup("register_tensor")(dtype=tile.dtype, shape=tile.shape), lookup("assign")
            else:
                result, write = self.builder.declare("", 0, scalar.select(test, a, b).dtype), self.builder.assign
            for body, value in zip(branch.bodies, (a, b), strict=True):
                with self.builder.nested(body):
                    write(result, value)
            return result

        result = joined(yes[0], no[0])
        self.builder.add(branch)
        return result

    def _IfExp(self, node: ast.IfExp) -> Any:
        test = scalar.constant(self.visit(node.test))
        if not isinstance(test, Scalar):
            self.skip([node.orelse if test else node.body])
            return self.visit(node.body if test else node.orelse)
        return self.merge(
            test, self._aside(lambda: self.visit(node.body)), self._aside(lambda: self.visit(node.orelse))
        )

    def _Call(self, node: ast.Call) -> Any:
        callee, args = self.visit(node.func), self._items(node.args)
        kwargs: dict[str, Any] = {}
        for keyword in node.keywords:
            kwargs.update({keyword.arg: self.visit(keyword.value)} if keyword.arg else self.visit(keyword.value))
        self.builder.where = self.place(node)
        if callee is super and not args:
            return super(outer_value(self.function, "__class__"), self.first_argument)
        if (inspect.isbuiltin(callee) or isinstance(callee, type)) and callee in RUN_TIME_VERSIONS:
            if is_run_time(args):
                return RUN_TIME_VERSIONS[callee](*args, **kwargs)
            args = [scalar.constant(arg) for arg in args]
        return self.call(callee, args, kwargs)

    def _Lambda(self, node: ast.Lambda) -> Callable[..., Any]:
        spec, visible, kinds = node.args, self.names, inspect.Parameter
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
            outer = self.names
            self.names = visible.new_child(
                {name: Binding(x, self.builder.scope) for name, x in bound.arguments.items()}
            )
            try:
                return self.visit(node.body)
            finally:
                self.names = outer

        return function

    def _comprehend(self, generators: list[ast.comprehension], make: Callable[[], Any]) -> list[Any]:
        if not generators:
            return [make()]
        made, first, ended = [], generators[0], set(self.ended)
        for item in self.visit(first.iter):
            with self.block():
                self.assign(first.target, item, fresh=True)
                if all(self.visit(test) for test in first.ifs):
                    made += self._comprehend(generators[1:], make)
        self.ended = ended
        return made

    def _ListComp(self, node: ast.ListComp) -> list[Any]:
        return self._comprehend(node.generators, lambda: self.visit(node.elt))

    _GeneratorExp = _ListComp

    def _DictComp(self, node: ast.DictComp) -> dict[Any, Any]:
        return dict(self._comprehend(node.generators, lambda: (self.visit(node.key), self.visit(node.value))))

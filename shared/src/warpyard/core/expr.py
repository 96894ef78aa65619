"""Expression trees over tunables, arguments and device attributes: the language of guards and launch recipes.

`/` truncates between integers and `%` takes the dividend's sign, as in C; `//` and `floor_mod` are Python's.
`a == b` is an expression whose truth value says whether the two trees are the same.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .arrays import MAX_ALIGNMENT, ArraySpec
from .errors import ExpressionError
from .operators import BINARY, BOOLEAN, UNARY, Value, option_index
from .targets import DEVICE_ATTRIBUTES

MAX_DEPTH = 200

ARGUMENT_LEAVES: dict[str, tuple[type, ...]] = {
    "argument": (str,),
    "size": (str, int),
    "stride": (str, int),
    "numel": (str,),
    "rank": (str,),
    "dtype": (str,),
    "alignment": (str,),
    "contiguous": (str,),
    "extent": (str,),
}
LEAVES = {"parameter": (str,), "problem_size": (int,), "device_attribute": (str,), **ARGUMENT_LEAVES}


@dataclass(frozen=True)
class Scope:
    """What the leaves of an expression stand for."""

    config: Mapping[str, Value] = field(default_factory=dict)
    arguments: Mapping[str, Any] = field(default_factory=dict)
    attributes: Mapping[str, int] = field(default_factory=dict)
    problem_size: Sequence[int] | None = None


def _binary(name: str, reflected: bool = False) -> Callable[[Expr, Any], Expr]:
    def method(self: Expr, other: Any) -> Expr:
        if not isinstance(other, Expr | int | float | str | None) and not hasattr(other, "__index__"):
            return NotImplemented
        return apply(name, other, self) if reflected else apply(name, self, other)

    return method


class Expr:
    """An immutable node. A constant has the operator `constant`; a leaf's operands are names and axes."""

    __slots__ = ("_hash", "depth", "operands", "operator")

    def __init__(self, operator: str, operands: tuple[Any, ...]) -> None:
        self.operator = operator
        self.operands = operands
        self.depth: int = 1 + max((part.depth for part in operands if isinstance(part, Expr)), default=0)
        if self.depth > MAX_DEPTH:
            raise ExpressionError(f"an expression is nested more than {MAX_DEPTH} deep")
        self._hash = hash((operator, operands))

    def __reduce__(self) -> tuple[Any, ...]:
        return Expr, (self.operator, self.operands)  # A string's hash differs between processes.

    @property
    def is_constant(self) -> bool:
        return self.operator == "constant"

    @property
    def is_leaf(self) -> bool:
        return self.operator in LEAVES

    @property
    def value(self) -> Any:
        if not self.is_constant:
            raise ExpressionError(f"{self} is not a constant")
        return self.operands[0]

    def same(self, other: Expr) -> bool:
        if self is other:
            return True
        return self._hash == other._hash and self.operator == other.operator and self.to_json() == other.to_json()

    def __hash__(self) -> int:
        return self._hash

    def __bool__(self) -> bool:
        if self.is_constant:
            return bool(self.value)
        if self.operator in ("==", "!="):
            return self.operands[0].same(self.operands[1]) == (self.operator == "==")
        raise ExpressionError(f"{self} has no truth value yet; combine conditions with & and |, and choose with ifelse")

    __add__, __radd__ = _binary("+"), _binary("+", True)
    __sub__, __rsub__ = _binary("-"), _binary("-", True)
    __mul__, __rmul__ = _binary("*"), _binary("*", True)
    __truediv__, __rtruediv__ = _binary("/"), _binary("/", True)
    __floordiv__, __rfloordiv__ = _binary("//"), _binary("//", True)
    __mod__, __rmod__ = _binary("%"), _binary("%", True)
    __lshift__, __rlshift__ = _binary("<<"), _binary("<<", True)
    __rshift__, __rrshift__ = _binary(">>"), _binary(">>", True)
    __and__, __rand__ = _binary("&"), _binary("&", True)
    __or__, __ror__ = _binary("|"), _binary("|", True)
    __xor__, __rxor__ = _binary("^"), _binary("^", True)
    __lt__, __le__, __gt__, __ge__ = _binary("<"), _binary("<="), _binary(">"), _binary(">=")
    __eq__, __ne__ = _binary("=="), _binary("!=")  # type: ignore[assignment]

    def __neg__(self) -> Expr:
        return apply("-", self)

    def __pos__(self) -> Expr:
        return apply("+", self)

    def __invert__(self) -> Expr:
        return apply("!", self)

    def evaluate(self, scope: Scope) -> Any:
        name, operands = self.operator, self.operands
        if name == "constant":
            return operands[0]
        if name in LEAVES:
            return _read(self, scope)
        first = operands[0].evaluate(scope)
        if name == "select":
            return operands[1 + option_index(first, len(operands) - 1)].evaluate(scope)
        return UNARY[name](first) if len(operands) == 1 else BINARY[name](first, operands[1].evaluate(scope))

    def leaves(self) -> Iterator[Expr]:
        pending = [self]
        while pending:
            node = pending.pop()
            if node.is_leaf:
                yield node
            elif not node.is_constant:
                pending += reversed(node.operands)

    def arguments(self) -> list[str]:
        """The names of the arguments that this depends on, in order of appearance."""
        return list(dict.fromkeys(leaf.operands[0] for leaf in self.leaves() if leaf.operator in ARGUMENT_LEAVES))

    def parameters(self) -> list[str]:
        return list(dict.fromkeys(leaf.operands[0] for leaf in self.leaves() if leaf.operator == "parameter"))

    def substitute(self, replace: Callable[[Expr], Any]) -> Expr:
        """Puts `replace(leaf)` in place of each leaf, and folds what becomes constant."""
        if self.is_constant:
            return self
        if self.is_leaf:
            return wrap(replace(self))
        return apply(self.operator, *(part.substitute(replace) for part in self.operands))

    def bind(self, config: Mapping[str, Value]) -> Expr:
        """Fixes the tunables that `config` has."""
        return self.substitute(
            lambda leaf: config.get(leaf.operands[0], leaf) if leaf.operator == "parameter" else leaf
        )

    def to_json(self) -> Any:
        if self.is_constant:
            if isinstance(self.value, float) and not math.isfinite(self.value):
                return {
                    "operator": "/",
                    "operands": [0.0 if math.isnan(self.value) else math.copysign(1, self.value), 0.0],
                }
            return self.value
        operands = list(self.operands) if self.is_leaf else [part.to_json() for part in self.operands]
        return {"operator": self.operator, "operands": operands}

    def __repr__(self) -> str:
        name, operands = self.operator, self.operands
        if name == "constant":
            return repr(self.value)
        if name in ("parameter", "argument"):
            return str(operands[0])
        if name == "device_attribute":
            return f"DEVICE_{operands[0]}"
        if name[0].isalpha():
            return f"{name}({', '.join(map(str, operands))})"
        parts = [str(part) if part.operator[0].isalpha() else f"({part})" for part in operands]
        return name + parts[0] if len(parts) == 1 else f" {name} ".join(parts)


ExprLike = Expr | Value


def _read(leaf: Expr, scope: Scope) -> Value:
    name, key = leaf.operator, leaf.operands[0]
    try:
        if name == "parameter":
            return scope.config[key]
        if name == "device_attribute":
            return scope.attributes[key]
        if name == "problem_size":
            return (scope.problem_size or ())[key]
        value = scope.arguments[key]
    except LookupError:
        raise ExpressionError(f"{leaf} is not known here") from None
    if name == "argument" and isinstance(value, int | float | str | None):
        return value
    if name == "alignment" and isinstance(value, int):
        return math.gcd(value, MAX_ALIGNMENT)
    if name == "argument" or not isinstance(value, ArraySpec):
        raise ExpressionError(f"{leaf} needs {key} to be {'a number' if name == 'argument' else 'an array'}")
    if name in ("size", "stride"):
        axis = leaf.operands[1]
        if not -value.ndim <= axis < value.ndim:
            raise ExpressionError(f"{key} is {value}, which has no axis {axis}")
        return (value.shape if name == "size" else value.strides)[axis]
    if name == "extent":
        low, high = value.span
        return (high - low) // value.dtype.itemsize
    return value.dtype.name if name == "dtype" else getattr(value, "ndim" if name == "rank" else name)


def wrap(value: Any) -> Expr:
    """An expression for a number, string, `None` or expression."""
    if isinstance(value, Expr):
        return value
    if value is None or type(value) in (bool, int, float, str):
        return Expr("constant", (value,))
    for plain in (int, float, str):  # enumerations and the like
        if isinstance(value, plain):
            return wrap(str.__str__(value) if plain is str else plain(value))
    if getattr(value, "shape", None) == ():
        return wrap(value.item())
    raise ExpressionError(f"{value!r} cannot be part of an expression")


constant = wrap


def _is_boolean(node: Expr) -> bool:
    return node.operator in BOOLEAN or node.operator == "contiguous" or (node.is_constant and type(node.value) is bool)


def apply(name: str, *operands: Any) -> Expr:
    """The operator `name` over `operands`, folded if they are constant."""
    parts = tuple(map(wrap, operands))
    if not (len(parts) >= 2 if name == "select" else name in {1: UNARY, 2: BINARY}.get(len(parts), ())):
        raise ExpressionError(f"there is no operator {name!r} with {len(parts)} operands")
    if name in ("&", "|") and all(map(_is_boolean, parts)):
        name *= 2
    node = Expr(name, parts)
    try:
        if name == "select" and parts[0].is_constant:
            return parts[1 + option_index(parts[0].value, len(parts) - 1)]
        return wrap(node.evaluate(Scope())) if all(part.is_constant for part in parts) else node
    except ExpressionError:
        return node  # It may stand in a branch that is never chosen.


def leaf(name: str, *operands: Any) -> Expr:
    if tuple(map(type, operands)) != LEAVES[name]:
        raise ExpressionError(f"{name} takes ({', '.join(kind.__name__ for kind in LEAVES[name])})")
    if name == "problem_size" and not 0 <= operands[0] < 3:
        raise ExpressionError(f"the problem size has axes 0 to 2, not {operands[0]}")
    if name == "device_attribute" and operands[0] not in DEVICE_ATTRIBUTES:
        raise ExpressionError(f"unknown device attribute {operands[0]!r}; known: {', '.join(DEVICE_ATTRIBUTES)}")
    return Expr(name, operands)


def from_json(data: Any, depth: int = 1) -> Expr:
    if not isinstance(data, dict | list):
        return wrap(data)
    if depth > MAX_DEPTH:
        raise ExpressionError(f"an expression is nested more than {MAX_DEPTH} deep")
    if (
        isinstance(data, list)
        or not isinstance(data.get("operator"), str)
        or not isinstance(data.get("operands"), list)
    ):
        raise ExpressionError("an expression is a constant, or an object with an operator and a list of operands")
    spelt: str = data["operator"]
    name = {"and": "&&", "or": "||", "not": "!"}.get(spelt, spelt)
    if name in LEAVES:
        return leaf(name, *data["operands"])
    return apply(name, *[from_json(part, depth + 1) for part in data["operands"]])


def parameter(name: str) -> Expr:
    return leaf("parameter", name)


def problem_size(axis: int = 0) -> Expr:
    return leaf("problem_size", axis)


def device_attribute(name: str) -> Expr:
    return leaf("device_attribute", name)


def argument(name: str) -> Expr:
    """The value of a scalar or constant argument."""
    return leaf("argument", name)


def size(name: str, axis: int) -> Expr:
    return leaf("size", name, axis)


def stride(name: str, axis: int) -> Expr:
    """In elements."""
    return leaf("stride", name, axis)


def numel(name: str) -> Expr:
    return leaf("numel", name)


def extent(name: str) -> Expr:
    """Elements from an array's lowest address to its highest, gaps included: what decides the width of offsets."""
    return leaf("extent", name)


def rank(name: str) -> Expr:
    return leaf("rank", name)


def dtype_of(name: str) -> Expr:
    return leaf("dtype", name)


def alignment(name: str) -> Expr:
    """The largest power of two, up to 256, that divides the address of an array or raw pointer."""
    return leaf("alignment", name)


def contiguous(name: str) -> Expr:
    return leaf("contiguous", name)


def div_ceil(a: ExprLike, b: ExprLike) -> Expr:
    return apply("div_ceil", a, b)


def floor_mod(a: ExprLike, b: ExprLike) -> Expr:
    return apply("floor_mod", a, b)


def minimum(a: ExprLike, b: ExprLike) -> Expr:
    return apply("min", a, b)


def maximum(a: ExprLike, b: ExprLike) -> Expr:
    return apply("max", a, b)


def next_power_of_2(n: ExprLike) -> Expr:
    return apply("next_power_of_2", n)


def select(index: ExprLike, *options: ExprLike) -> Expr:
    """Only the chosen option is evaluated."""
    return apply("select", index, *options)


def ifelse(condition: ExprLike, if_true: ExprLike, if_false: ExprLike) -> Expr:
    test = wrap(condition)
    return select(test if _is_boolean(test) else ~~test, if_false, if_true)


def _balanced(name: str, terms: Sequence[ExprLike], empty: Value) -> Expr:
    if len(terms) < 2:
        return wrap(terms[0] if terms else empty)
    half = len(terms) // 2
    return apply(name, _balanced(name, terms[:half], empty), _balanced(name, terms[half:], empty))


def all_of(conditions: Iterable[ExprLike]) -> Expr:
    return _balanced("&&", list(conditions), True)


def any_of(conditions: Iterable[ExprLike]) -> Expr:
    return _balanced("||", list(conditions), False)


def product(factors: Iterable[ExprLike]) -> Expr:
    return _balanced("*", list(factors), 1)

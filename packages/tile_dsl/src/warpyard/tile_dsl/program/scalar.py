"""Run-time scalar expressions and their typing rules.

`a == b` builds an expression, so scalars are compared with `is` and kept in dicts and sets, never sought in lists.
"""

from __future__ import annotations

import math
import numbers
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..dtypes import Constant, boolean, float32, float64, int32, int64, promote, uint32, uint64
from .errors import ScriptError
from .kinds import is_integral, is_pointer, limits, numpy_type

MAX_OPERATIONS = 20_000
MAX_DEPTH = 40
"""To which an expression is followed by plain recursion."""
COMPARISONS = frozenset({"lt", "le", "gt", "ge", "eq", "ne"})
BITWISE = frozenset({"and", "or", "xor", "shl", "shr", "invert"})
_NUMBERS = (int, float, np.bool_, numbers.Real)
_KEEPING_WHOLE = frozenset({"add", "sub", "mul", "floordiv", "mod", "neg", "abs", "min", "max", "select", "cast"})
PACKED = frozenset({"add", "sub", "mul", "fma", "min", "max", "neg", "abs"})
"""What the hardware does on two 16-bit floats at once. All else on them is computed in float32 and rounded."""


class Fact(NamedTuple):
    """An integer is a multiple of `divisor` within [low, high]. Zero has divisor 0; a pointer's is its alignment."""

    divisor: int
    low: int
    high: int


def _method(op: str, reflected: bool = False) -> Callable[[Scalar, Any], Scalar]:
    def method(self: Scalar, other: Any) -> Scalar:
        if not is_value(other):
            return NotImplemented
        return binary(op, other, self) if reflected else binary(op, self, other)

    return method


class Scalar:
    """The operation `op` over `args`. `dtype` is a `DataType` or a `PointerType`."""

    __slots__ = ("args", "depth", "dtype", "meant", "op", "weight")
    __array_ufunc__ = None

    def __init__(self, op: str, args: tuple[Scalar, ...], dtype: Any) -> None:
        self.op, self.args, self.dtype = op, args, dtype
        self.weight: int = 1 + sum(arg.weight for arg in args) if args else 1
        self.depth: int = 1 + max(arg.depth for arg in args) if args else 1
        self.meant: Any = None
        """The narrower type that NumPy would give, where a Python number took part: uint8 for `uint8(x) + 1`."""
        if self.weight > MAX_OPERATIONS:
            raise ScriptError(f"an expression has over {MAX_OPERATIONS} terms; build it in a method, naming its parts")

    __add__, __radd__ = _method("add"), _method("add", True)
    __sub__, __rsub__ = _method("sub"), _method("sub", True)
    __mul__, __rmul__ = _method("mul"), _method("mul", True)
    __truediv__, __rtruediv__ = _method("div"), _method("div", True)
    __floordiv__, __rfloordiv__ = _method("floordiv"), _method("floordiv", True)
    __mod__, __rmod__ = _method("mod"), _method("mod", True)
    __pow__, __rpow__ = _method("pow"), _method("pow", True)
    __and__, __rand__ = _method("and"), _method("and", True)
    __or__, __ror__ = _method("or"), _method("or", True)
    __xor__, __rxor__ = _method("xor"), _method("xor", True)
    __lshift__, __rlshift__ = _method("shl"), _method("shl", True)
    __rshift__, __rrshift__ = _method("shr"), _method("shr", True)
    __lt__, __le__, __gt__, __ge__ = _method("lt"), _method("le"), _method("gt"), _method("ge")
    __eq__, __ne__ = _method("eq"), _method("ne")  # type: ignore[assignment]
    __hash__ = object.__hash__

    def __neg__(self) -> Scalar:
        return unary("neg", self)

    def __pos__(self) -> Scalar:
        return self

    def __abs__(self) -> Scalar:
        return unary("abs", self)

    def __invert__(self) -> Scalar:
        return unary("not" if self.dtype == boolean else "invert", self)

    def __divmod__(self, other: Any) -> tuple[Scalar, Scalar]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Scalar, Scalar]:
        return other // self, other % self

    def cast_to(self, dtype: Any) -> Scalar:
        return cast(self, dtype)

    to = cast_to

    def __bool__(self) -> bool:
        raise ScriptError(
            f"{self} is only known at run time, but Python code needs its truth value now; "
            "move that code into a method of the script, or mark the function with @inline"
        )

    def __index__(self) -> int:
        raise ScriptError(
            f"{self} is only known at run time, but a constant is needed here; "
            "annotate a parameter as `int`, or loop with self.static_range, to get one"
        )

    def __repr__(self) -> str:
        return f"{self.op}({', '.join(map(repr, self.args))})"


class Const(Scalar):
    __slots__ = ("value",)

    def __init__(self, value: Any, dtype: Any) -> None:
        super().__init__("const", (), dtype)
        self.value = value

    def __bool__(self) -> bool:
        return bool(self.value)

    def __index__(self) -> int:
        return operator.index(self.value)

    def __float__(self) -> float:
        return float(self.value)

    def __repr__(self) -> str:
        return repr(self.value)


class Var(Scalar):
    """A named scalar. `values` is all that is ever assigned to it; one with none is described by `fact` or `span`."""

    __slots__ = ("declared", "fact", "former", "name", "scope", "span", "values")

    def __init__(self, name: str, dtype: Any, value: Scalar | None = None, fact: Fact | None = None) -> None:
        super().__init__("var", (), dtype)
        self.name, self.fact = name, fact
        self.scope: Any = None
        self.declared = False
        """Whether the user named its type."""
        self.former: Any = None
        """The type that it has in Tilus, where a variable keeps its first one."""
        self.values: list[Scalar] = [] if value is None else [value]
        self.span: tuple[Scalar, Scalar, Scalar] | None = None
        """The (start, stop, step) that a loop variable or block index runs over."""

    @property
    def mutable(self) -> bool:
        return len(self.values) > 1

    def __repr__(self) -> str:
        return self.name


class Code(Scalar):
    """A C++ expression, in which `{0}`, `{1}`... stand for the arguments."""

    __slots__ = ("template",)

    def __init__(self, template: str, dtype: Any, *args: Any) -> None:
        super().__init__("code", tuple(map(wrap, args)), dtype)
        self.template = template


def is_number(value: Any) -> bool:
    return not isinstance(value, Scalar) and isinstance(value, _NUMBERS)


def is_value(value: Any) -> bool:
    return isinstance(value, Scalar) or is_number(value)


def is_typed(value: Any) -> bool:
    """Whether `value` is a scalar or a typed constant such as `int32(0)`, rather than a plain Python value."""
    return isinstance(value, Scalar) or isinstance(value, Constant)


def constant(value: Any) -> Any:
    """The Python number behind a constant scalar, and anything else unchanged."""
    return value.value if isinstance(value, Const) else value


def const(value: Any, dtype: Any) -> Const:
    """`value` as the device would convert it."""
    if is_pointer(dtype):
        return Const(int(value), dtype)
    if dtype.kind == "bool":
        return Const(bool(value), dtype)
    if dtype.kind == "float":
        if dtype == float32:
            with np.errstate(over="ignore"):
                return Const(float(np.float32(value)), dtype)
        if dtype == float64:
            return Const(float(value), dtype)
        from ..casts import decode, encode

        return Const(float(decode(encode(np.array([float(value)]), dtype), dtype)[0]), dtype)
    if isinstance(value, float) and not math.isfinite(value):
        raise ScriptError(f"{value} has no value as {dtype}")
    low, high = limits(dtype)
    return Const((int(value) - low) % (high - low + 1) + low, dtype)


def wrap(value: Any) -> Scalar:
    if isinstance(value, Scalar):
        return value
    if type(value) is int and -(2**31) <= value < 2**31:
        return Const(value, int32)
    if isinstance(value, bool | np.bool_):
        return Const(bool(value), boolean)
    if is_typed(value):
        return const(value, value.dtype)
    if isinstance(value, numbers.Integral):
        for dtype in (int32, int64, uint64):
            if limits(dtype)[0] <= int(value) <= limits(dtype)[1]:
                return Const(int(value), dtype)
        raise ScriptError(f"{value} does not fit in 64 bits")
    if is_number(value):
        return const(value, float32)
    hint = "; use .item() to read one element" if hasattr(value, "shape") else ""
    raise ScriptError(f"expected a number or a scalar, not {describe(value)}{hint}")


def origin(value: Scalar) -> Scalar:
    """The expression behind a variable that is assigned once."""
    while isinstance(value, Var) and len(value.values) == 1:
        value = value.values[0]
    return value


def is_whole(value: Scalar) -> bool:
    """Whether this float is an integer in Python."""
    return origin(value).op in ("ceil", "floor", "trunc")


def as_integer(value: Scalar) -> Scalar:
    """For indices and bitwise operators: a float that is an integer in Python, or in Tilus, as that integer."""
    if is_integral(value.dtype) or is_pointer(value.dtype):
        return value
    leaves: list[Scalar] = []
    pending, seen = [value], set()
    while pending:
        node = pending.pop()
        if node in seen:
            continue
        seen.add(node)
        if is_whole(node) or (isinstance(node, Var) and node.former is not None and is_integral(node.former)):
            leaves.append(node)
        elif isinstance(node, Var) and len(node.values) == 1:
            pending += node.values
        elif node.op in _KEEPING_WHOLE:
            pending += (arg for arg in node.args if not is_integral(arg.dtype))
        elif not (isinstance(node, Const) and node.value.is_integer()):
            return value
    wide = any(limits(getattr(leaf, "former", None) or int32)[1] >= 2**31 for leaf in leaves)
    return cast(value, int64 if wide else int32) if leaves else value


def index(value: Any, what: str = "an index") -> Scalar:
    """`value` as a signed integer scalar of at least 32 bits."""
    scalar = as_integer(wrap(value))
    if not is_integral(scalar.dtype):
        raise ScriptError(f"{what} must be an integer, not {scalar.dtype}")
    return cast(scalar, int32 if limits(scalar.dtype)[1] < 2**31 else int64)


def describe(value: Any) -> str:
    if isinstance(value, Scalar):
        return f"a scalar of type {value.dtype}"
    return repr(value) if hasattr(value, "dtype") or len(repr(value)) < 40 else f"a {type(value).__name__}"


def cast(value: Any, dtype: Any) -> Scalar:
    if isinstance(value, Const) or is_number(value):
        return const(constant(value), dtype)
    value = wrap(value)
    if value.dtype is dtype or value.dtype == dtype:
        return value
    if any(
        is_pointer(a) and not (is_pointer(b) or is_integral(b)) for a, b in [(dtype, value.dtype), (value.dtype, dtype)]
    ):
        raise ScriptError(f"{value.dtype} cannot be converted to {dtype}")
    return Scalar("cast", (value,), dtype)


def widen(value: Any) -> Scalar:
    """`value` as int64, with its sums and products done in 64 bits as well."""
    value = wrap(value)
    if value.dtype == int32 and value.op in ("add", "sub", "mul"):
        return binary(value.op, *map(widen, value.args))
    return cast(value, int64)


def truth(value: Any) -> Scalar:
    value = wrap(value)
    return value if value.dtype == boolean else binary("ne", value, 0)


def _truncating(a: int, b: int) -> int:
    return a // b if (a < 0) == (b < 0) else -(-a // b)


_FOLD: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "floordiv", "mod", "xor", *COMPARISONS)},
    "and": operator.and_,
    "or": operator.or_,
    "shl": operator.lshift,
    "shr": operator.rshift,
    "div": _truncating,
    "min": min,
    "max": max,
}
_RIGHT_IDENTITY = {"add": 0, "sub": 0, "or": 0, "xor": 0, "shl": 0, "shr": 0, "mul": 1, "div": 1, "floordiv": 1}
DIVISIONS = frozenset({"div", "floordiv", "mod"})
_COMMUTATIVE = frozenset({"add", "mul", "and", "or", "xor"})
_SIGN_BLIND = COMPARISONS | {"and", "or", "xor", "shr", "div", "floordiv", "mod", "min", "max"}


def common_type(a: Any, b: Any) -> Any:
    if a is b:
        return a
    try:
        return promote(a, b)
    except (TypeError, ValueError) as error:
        raise ScriptError(str(error)) from None


def _operand_type(op: str, a: Scalar, b: Scalar) -> Any:
    if a.dtype is b.dtype:
        return a.dtype
    for typed, other in ((a, b), (b, a)):
        literal = isinstance(other, Const) and other.dtype.kind == "int" and is_integral(typed.dtype)
        if literal and typed.dtype == uint64:
            return uint64
        # Widening to int64, as mixed signs ask, would give the same value here.
        if literal and typed.dtype == uint32 and op in _SIGN_BLIND and 0 <= constant(other) < 2**32:
            return uint32
    if op in ("shl", "shr") and a.dtype.nbits >= 32 and is_integral(b.dtype):
        return a.dtype
    return common_type(a.dtype, b.dtype)


def _pointer_binary(op: str, a: Scalar, b: Scalar) -> Scalar:
    if op in COMPARISONS:
        return binary(op, cast(a, uint64), cast(b, uint64))
    if op == "add" and is_pointer(b.dtype):
        a, b = b, a
    if op not in ("add", "sub") or not is_integral(b.dtype):
        raise ScriptError("a pointer can only be compared, or moved by an integer")
    bits = 8 if a.dtype.base is None else a.dtype.base.nbits
    if bits % 8:
        raise ScriptError(f"a pointer to {a.dtype.base} cannot be moved by elements; index its global view instead")
    return advance(a, widen(b) * (bits // 8 if op == "add" else -bits // 8))


def advance(pointer: Scalar, nbytes: Any) -> Scalar:
    nbytes = wrap(nbytes)
    return (
        pointer
        if isinstance(nbytes, Const) and not nbytes.value
        else Scalar("advance", (pointer, nbytes), pointer.dtype)
    )


def _through(op: str, dtype: Any) -> Any:
    """The wider type in which `op` is computed, if `dtype` has no such instruction."""
    if dtype.kind == "float":
        native = dtype == float32 or dtype == float64 or (dtype.nbits == 16 and op in PACKED)
        return None if native else float32
    return int32 if dtype.nbits < 32 and dtype.kind != "bool" else None


def _noting_meant(result: Scalar, a: Scalar, b: Scalar) -> Scalar:
    plain = a.dtype is b.dtype and a.meant is None and b.meant is None
    if not plain and result is not a and result is not b and result.dtype != boolean and not is_pointer(result.dtype):
        meant = numpy_type(*((x.meant or x.dtype, x.value if isinstance(x, Const) else None) for x in (a, b)))
        result.meant = meant if meant is not None and meant.nbits < result.dtype.nbits else None
    return result


def binary(op: str, left: Any, right: Any) -> Scalar:
    a, b = wrap(left), wrap(right)
    if op in BITWISE and not (is_integral(a.dtype) and is_integral(b.dtype)):
        left, right = a, b = as_integer(a), as_integer(b)
    return _noting_meant(_binary(op, a, b, left, right), a, b)


def _binary(op: str, a: Scalar, b: Scalar, left: Any, right: Any) -> Scalar:
    """`left` and `right` are as they were given: a Python float has more digits than its float32."""
    if is_pointer(a.dtype) or is_pointer(b.dtype):
        return _pointer_binary(op, a, b)
    if op == "pow":
        return _power(a, right)
    dtype = _operand_type(op, a, b)
    if dtype.kind == "float" and op in BITWISE:
        raise ScriptError(f"bitwise operators need integers, not {dtype}")
    if dtype.kind == "bool" and op not in COMPARISONS and op not in ("and", "or", "xor", "min", "max"):
        dtype = int32
    if a.dtype is not dtype:
        a = cast(left, dtype)
    if b.dtype is not dtype:
        b = cast(right, dtype)
    if wider := _through(op, dtype):
        result = binary(op, cast(a, wider), cast(b, wider))
        return result if op in COMPARISONS else cast(result, dtype)
    result_type = boolean if op in COMPARISONS else dtype
    if dtype.kind != "float" and (simple := _simplify(op, a, b, result_type)) is not None:
        return simple
    if isinstance(a, Const) and isinstance(b, Const) and op in _FOLD and (b.value or op not in DIVISIONS):
        return const(a.value / b.value if op == "div" else _FOLD[op](a.value, b.value), result_type)
    return Scalar(op, (a, b), result_type)


def _simplify(op: str, a: Scalar, b: Scalar, dtype: Any) -> Scalar | None:
    if isinstance(a, Const) and op in _COMMUTATIVE:
        a, b = b, a
    if not isinstance(b, Const):
        return None
    if op in DIVISIONS and b.value == 0:
        raise ScriptError("integer division by zero")
    if isinstance(a, Const):
        return const(_FOLD[op](a.value, b.value), dtype)
    if _RIGHT_IDENTITY.get(op) == b.value or (op == "and" and b.value is True):
        return a
    if (op in ("mul", "and") and b.value == 0) or (op == "or" and b.value is True):
        return b
    return const(0, dtype) if op == "mod" and b.value == 1 else None


def _power(base: Scalar, exponent: Any) -> Scalar:
    exponent = constant(exponent)
    if isinstance(exponent, int) and 0 <= exponent <= 16:
        return math.prod([base] * (exponent - 1), start=base) if exponent else const(1, base.dtype)
    if is_integral(base.dtype) and is_integral(wrap(exponent).dtype):
        if isinstance(base, Const) and base.value == 2:
            return binary("shl", const(1, base.dtype), exponent)
        raise ScriptError("an integer power needs the base 2 or a constant exponent from 0 to 16; or use a float")
    return function("pow", base, exponent)


def unary(op: str, value: Any) -> Scalar:
    a = truth(value) if op == "not" else wrap(value)
    if is_pointer(a.dtype) or (op == "invert" and not is_integral(a.dtype)):
        raise ScriptError(f"this operator does not apply to {a.dtype}")
    if op != "not" and a.dtype == boolean:
        a = cast(a, int32)
    if isinstance(a, Const):
        fold: Any = {"not": operator.not_, "neg": operator.neg, "invert": operator.invert, "abs": abs}[op]
        return const(fold(a.value), a.dtype)
    if wider := _through(op, a.dtype):
        return cast(unary(op, cast(a, wider)), a.dtype)
    result = Scalar(op, (a,), a.dtype)
    result.meant = a.meant
    return result


def function(name: str, *values: Any) -> Scalar:
    """A function of the maths library. Integers are taken as float32."""
    dtype = wrap(values[0]).dtype
    for value in values[1:]:
        dtype = common_type(dtype, wrap(value).dtype)
    if is_pointer(dtype):
        raise ScriptError(f"{name} does not apply to a pointer")
    if dtype.kind != "float":
        dtype = float32
    working = _through(name, dtype) or dtype
    args = tuple(cast(cast(value, dtype), working) for value in values)
    if name in ("isnan", "isinf", "isfinite"):
        return Scalar(name, args, boolean)
    return cast(Scalar(name, args, working), dtype)


def select(condition: Any, if_true: Any, if_false: Any) -> Scalar:
    test, a, b = truth(condition), wrap(if_true), wrap(if_false)
    if is_pointer(a.dtype) or is_pointer(b.dtype):
        dtype = a.dtype if is_pointer(a.dtype) else b.dtype
    else:
        dtype = _operand_type("max", a, b)
    arms = cast(if_true, dtype), cast(if_false, dtype)
    if isinstance(test, Const):
        return arms[not test.value]
    return _noting_meant(Scalar("select", (test, *arms), dtype), a, b)


def conjunction(conditions: Any) -> Scalar:
    result: Scalar = Const(True, boolean)
    for condition in conditions:
        result = result & truth(condition)
    return result


def nodes(value: Scalar) -> Iterator[Scalar]:
    """Each distinct node of an expression, not looking behind variables."""
    seen, pending = set(), [value]
    while pending:
        node = pending.pop()
        if node not in seen:
            seen.add(node)
            pending += node.args
            yield node


def deep_parts(value: Scalar) -> list[Scalar]:
    """Of a deep expression, the nodes with operands first. Whatever recurses and remembers can start with these."""
    return sorted(nodes(value), key=lambda node: node.depth)[:-1] if value.depth > MAX_DEPTH else []


def variables(value: Scalar) -> list[Var]:
    return [node for node in (nodes(value) if value.args else [value]) if isinstance(node, Var)]


def substitute(value: Scalar, replacements: Mapping[Scalar, Scalar]) -> Scalar:
    """`value` with some variables replaced, and simplified again."""
    done = dict(replacements)

    def visit(node: Scalar) -> Scalar:
        if node not in done:
            done[node] = with_arguments(node, tuple(map(visit, node.args)))
        return done[node]

    for part in deep_parts(value):
        visit(part)
    return visit(value)


def with_arguments(node: Scalar, args: tuple[Scalar, ...]) -> Scalar:
    if all(map(operator.is_, args, node.args)):
        return node
    if isinstance(node, Code):
        return Code(node.template, node.dtype, *args)
    if node.op == "cast":
        return cast(args[0], node.dtype)
    if node.op == "select":
        return select(*args)
    if node.op == "not":
        return unary("not", args[0])
    by_zero = node.op in DIVISIONS and isinstance(args[1], Const) and not args[1].value
    return binary(node.op, *args) if node.op in _FOLD and not by_zero else Scalar(node.op, args, node.dtype)

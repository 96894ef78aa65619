"""Operators and functions on tiles."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..dtypes import DataType, boolean, float32, float64
from ..program import (
    Const,
    RegisterTensor,
    Scalar,
    ScriptError,
    checks,
    current,
    instruction,
    scalar,
)
from .elementwise import as_integers, elementwise, like

_MODULAR = ("add", "sub", "mul", "and", "or", "xor")
"""The low bits of their result depend on the low bits of their operands alone."""
_CHOOSING = ("min", "max")
_KINDS = {"bool": 0, "int": 1, "uint": 1, "float": 2}


def _breadth(dtype: DataType) -> tuple[int, int]:
    return _KINDS[dtype.kind], dtype.nbits


def _beside(dtype: DataType, value: Any, op: str) -> Any:
    """A number or a scalar takes the type of the tile that it meets, unless it would lose its fraction or size."""
    if not scalar.is_value(value) or dtype.is_float():
        return like(value, dtype)
    node = scalar.wrap(value)
    if scalar.is_pointer(node.dtype):
        return like(value, dtype)
    low, high = scalar.limits(dtype)
    if isinstance(node, Const):
        if node.dtype.is_float():
            fits = op in _CHOOSING and node.value.is_integer() and low <= node.value <= high
        elif dtype == boolean:
            fits = node.dtype == boolean or (node.value in (0, 1) and op in (*_CHOOSING, "and", "or", "xor"))
        else:
            fits = (
                -(1 << dtype.nbits - 1) <= node.value < 1 << dtype.nbits
                if op in _MODULAR
                else low <= node.value <= high
            )
        return like(value, dtype) if fits else value
    if _KINDS[node.dtype.kind] > _KINDS[dtype.kind]:
        return value
    if (node.meant or node.dtype).nbits > dtype.nbits or (op not in _MODULAR and node.dtype.kind != dtype.kind):
        current().doubt(
            node,
            dtype,
            f"this {node.dtype} scalar is converted to the tile's {dtype}, which may not hold it; "
            f"write {dtype}(...) around the scalar to wrap, or convert the tile with .to({node.dtype})",
        )
    return like(value, dtype)


def _together(op: str, *operands: Any) -> Sequence[Any]:
    tiles = [each.dtype for each in operands if isinstance(each, RegisterTensor)]
    widest = max(tiles, key=_breadth, default=None)
    return operands if widest is None else [_beside(widest, each, op) for each in operands]


def _promoting(compute: Callable[..., Scalar], operands: Sequence[Any], out: Any) -> Any:
    """`elementwise`, where a number may give the result another type than the tiles alone would."""
    tiles = [each for each in operands if isinstance(each, RegisterTensor)]
    own = [tile.former or tile.dtype for tile in tiles]
    if not tiles or (len(tiles) == len(operands) and not any(tile.former for tile in tiles)):
        return elementwise(compute, operands, out)
    former = max(own, key=_breadth)
    if former.is_integer() and former.nbits >= 32 and (current().exact or getattr(out, "dtype", None) == former):
        operands = [scalar.cast(x, float64) if _is_fraction(x) else x for x in operands]

    def fitted(*values: Any) -> Scalar:
        value = compute(*values)
        return scalar.cast(value, former) if getattr(out, "dtype", None) == former != boolean else value

    result = elementwise(fitted, operands, out)
    if out is None:
        result.former = None if result.dtype == former else former
    return result


def _is_fraction(value: Any) -> bool:
    return scalar.is_value(value) and not scalar.is_integral(scalar.wrap(value).dtype)


def _in_place(tile: RegisterTensor, op: str, operand: Any) -> Any:
    """The right side of `tile += operand`. NumPy refuses a float there beside integers, and Tilus truncates it."""
    number = scalar.constant(operand)
    floats = operand.dtype.is_float() if isinstance(operand, RegisterTensor) else _is_fraction(operand)
    if not tile.dtype.is_integer() or not floats:
        return operand
    if not scalar.is_number(number):
        current().program.warn(
            f"this result is truncated to fit the {tile.dtype} tile, where NumPy would refuse; "
            f"write `x = x + y` for `x += y` to get floats, or convert y to {tile.dtype}",
            current().where,
        )
        return operand
    if not float(number).is_integer():
        raise ScriptError(f"the result is a float, which {tile!r} cannot hold; write `x = x + y`, not `x += y`")
    return operand if op == "pow" else int(number)


@instruction
def _binary(op: str, left: Any, right: Any, out: Any = None) -> Any:
    if out is not None and out is left:
        right = _in_place(checks.tile(out, "out"), op, right)
    elif op in scalar.BITWISE:
        left = as_integers(left)
    right = as_integers(right) if op in scalar.BITWISE else right
    tiles = [each for each in (left, right) if isinstance(each, RegisterTensor)]
    keeps = op in ("pow", "shl", "shr")
    if op == "div" and type(left) is int and left == 1:  # Nobody means `1 / x` to be zero.
        left = 1.0
    if op not in scalar.COMPARISONS and not keeps:
        left, right = _together(op, left, right)

    def compute(a: Any, b: Any) -> Scalar:
        value = scalar.binary(op, a, b)
        if out is not None and out is left:
            if out.dtype == boolean and value.dtype.is_float():
                raise ScriptError(f"the result is a float, which {out!r} cannot hold; write `x = x + y`, not `x += y`")
            return scalar.cast(value, out.dtype)
        if keeps and len(tiles) == 1 and _KINDS[value.dtype.kind] == _KINDS[tiles[0].dtype.kind]:
            return scalar.cast(value, tiles[0].dtype)
        return value

    return (elementwise if op in scalar.COMPARISONS else _promoting)(compute, [left, right], out)


@instruction
def _unary(op: str, x: Any, out: Any = None) -> Any:
    return elementwise(lambda a: scalar.unary(op, a), [as_integers(x) if op == "invert" else x], out)


_FUNCTIONS = {
    "exp": "e to the power of each element. In float32 it is the hardware's approximation.",
    "exp2": "2 to the power of each element. In float32 it is the hardware's approximation.",
    "log": "The natural logarithm of each element.",
    "log2": "The logarithm of each element to the base 2.",
    "sqrt": "The square root of each element.",
    "rsqrt": "1 / sqrt(x). In float32 it is the hardware's approximation.",
    "sin": "The sine of each element, in radians.",
    "cos": "The cosine of each element, in radians.",
    "tan": "The tangent of each element, in radians.",
    "tanh": "The hyperbolic tangent of each element.",
    "erf": "The error function of each element.",
    "round": "The nearest whole number, with ties to the even one. The type stays.",
    "floor": "The greatest whole number that is not above each element. The type stays.",
    "ceil": "The least whole number that is not below each element. The type stays.",
    "trunc": "Each element without its fraction. The type stays.",
    "isnan": "Whether each element is NaN.",
    "isinf": "Whether each element is infinite.",
}
_OPERATORS = {
    "add": ("add", "`lhs + rhs`, which can be written into `out`."),
    "sub": ("sub", "`lhs - rhs`, which can be written into `out`."),
    "mul": ("mul", "`lhs * rhs`, which can be written into `out`."),
    "div": ("div", "`lhs / rhs`, which can be written into `out`."),
    "maximum": ("max", "The greater of each pair of elements. A number wins over NaN."),
    "minimum": ("min", "The lesser of each pair of elements. A number wins over NaN."),
}


def _offer_function(name: str, doc: str) -> None:
    def function(x: Any, *, out: Any = None) -> Any:
        if name in ("round", "floor", "ceil", "trunc") and scalar.is_integral(getattr(x, "dtype", float32)):
            # A conversion to its own type, so that the rounding of a truncated `/` can be seen.
            return elementwise(lambda a: a if name == "trunc" else Scalar("cast", (scalar.wrap(a),), a.dtype), [x], out)
        return elementwise(lambda a: scalar.function(name, a), [x], out)

    function.__name__, function.__qualname__, function.__doc__ = name, name, doc
    instruction(function)


def _offer_operator(name: str, op: str, doc: str) -> None:
    def function(lhs: Any, rhs: Any, out: Any = None) -> Any:
        return _binary(op, lhs, rhs, out)

    function.__name__, function.__qualname__, function.__doc__ = name, name, doc
    instruction(function)


for _name, _doc in _FUNCTIONS.items():
    _offer_function(_name, _doc)
for _name, (_op, _doc) in _OPERATORS.items():
    _offer_operator(_name, _op, _doc)


@instruction
def abs_(x: Any, *, out: Any = None) -> Any:
    """The absolute value of each element."""
    return _unary("abs", x, out)


@instruction
def sigmoid(x: Any, *, out: Any = None) -> Any:
    """1 / (1 + exp(-x)). Narrower types are computed in float32 and rounded once."""

    def compute(value: Any) -> Scalar:
        dtype = scalar.wrap(value).dtype
        wide = scalar.cast(value, float64 if dtype == float64 else float32)
        result = 1.0 / (1.0 + scalar.function("exp", -wide))
        return scalar.cast(result, dtype) if dtype.is_float() else result

    return elementwise(compute, [x], out)


@instruction
def square(x: Any, *, out: Any = None) -> Any:
    """Each element times itself."""
    return elementwise(lambda a: scalar.binary("mul", a, a), [x], out)


@instruction
def fma(a: Any, b: Any, c: Any, *, out: Any = None) -> Any:
    """a * b + c, rounded once."""

    def compute(*values: Any) -> Scalar:
        x, y, z = map(scalar.wrap, values)
        return scalar.function("fma", *values) if any(each.dtype.is_float() for each in (x, y, z)) else x * y + z

    return _promoting(compute, _together("add", a, b, c), out)


@instruction
def clip(x: Any, min: Any, max: Any, *, out: Any = None) -> Any:
    """`x` held between `min` and `max`, which may be numbers, scalars or tiles."""
    operands = _together("min", checks.tile(x), min, max)
    return _promoting(lambda a, low, high: scalar.binary("min", scalar.binary("max", a, low), high), operands, out)


@instruction
def where(condition: Any, x: Any, y: Any, *, out: Any = None) -> Any:
    """`x` where the boolean `condition` holds, and `y` elsewhere. All three broadcast."""
    if isinstance(condition, RegisterTensor) and condition.dtype != boolean:
        raise ScriptError(f"the condition of where must be boolean, not {condition!r}; compare it with something")
    for tile, other in ((x, y), (y, x)):
        if isinstance(tile, RegisterTensor) and (tile.dtype.is_float() or isinstance(other, int)):
            x, y = _together("xor", x, y)
            break
    return elementwise(scalar.select, [condition, x, y], out)

"""Operators and functions on tiles."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..dtypes import DataType, boolean, float32
from ..program import (
    Scalar,
    ScriptError,
    Tensor,
    checks,
    instruction,
    scalar,
)
from .elementwise import elementwise, like


def tile_type(operands: Sequence[Any]) -> DataType | None:
    return next((operand.dtype for operand in operands if isinstance(operand, Tensor)), None)


@instruction
def _binary(op: str, left: Any, right: Any, out: Any = None) -> Any:
    dtype = tile_type([left, right])
    if dtype is not None and op not in scalar.COMPARISONS and op not in ("pow", "shl", "shr"):
        left, right = like(left, dtype), like(right, dtype)
    keep = dtype if op in ("pow", "shl", "shr") and not all(isinstance(x, Tensor) for x in (left, right)) else None

    def compute(a: Any, b: Any) -> Scalar:
        value = scalar.binary(op, a, b)
        return scalar.cast(value, out.dtype if out is left else keep or value.dtype)

    return elementwise(compute, [left, right], out)


@instruction
def _unary(op: str, x: Any, out: Any = None) -> Any:
    return elementwise(lambda a: scalar.unary(op, a), [x], out)


def _offer_function(name: str) -> None:
    def function(x: Any, *, out: Any = None) -> Any:
        if name in ("round", "floor", "ceil", "trunc") and scalar.is_integral(getattr(x, "dtype", float32)):
            return elementwise(lambda a: a, [x], out)
        return elementwise(lambda a: scalar.function(name, a), [x], out)

    function.__name__ = function.__qualname__ = name
    instruction(function)


def _offer_operator(name: str, op: str) -> None:
    def function(lhs: Any, rhs: Any, out: Any = None) -> Any:
        return _binary(op, lhs, rhs, out)

    function.__name__ = function.__qualname__ = name
    instruction(function)


for _name in "exp exp2 log log2 sqrt rsqrt sin cos tan tanh erf round floor ceil trunc isnan isinf".split():
    _offer_function(_name)
for _name, _op in {"add": "add", "sub": "sub", "mul": "mul", "div": "div", "maximum": "max", "minimum": "min"}.items():
    _offer_operator(_name, _op)


@instruction
def abs_(x: Any, *, out: Any = None) -> Any:
    return _unary("abs", x, out)


@instruction
def square(x: Any, *, out: Any = None) -> Any:
    return elementwise(lambda a: scalar.binary("mul", a, a), [x], out)


@instruction
def fma(a: Any, b: Any, c: Any, *, out: Any = None) -> Any:
    """a * b + c, rounded once."""
    dtype = tile_type([a, b, c]) or scalar.wrap(a).dtype
    compute = (lambda x, y, z: scalar.function("fma", x, y, z)) if dtype.is_float() else (lambda x, y, z: x * y + z)
    return elementwise(compute, [like(operand, dtype) for operand in (a, b, c)], out)


@instruction
def clip(x: Any, min: Any, max: Any, *, out: Any = None) -> Any:
    dtype = checks.tile(x).dtype
    operands = [x, like(min, dtype), like(max, dtype)]
    return elementwise(lambda a, low, high: scalar.binary("min", scalar.binary("max", a, low), high), operands, out)


@instruction
def where(condition: Any, x: Any, y: Any, *, out: Any = None) -> Any:
    if isinstance(condition, Tensor) and condition.dtype != boolean:
        raise ScriptError(f"the condition of where must be boolean, not {condition!r}; compare it with something")
    dtype = tile_type([x, y])
    if dtype is not None:
        x, y = (like(arm, dtype) if dtype.is_float() or isinstance(arm, int) else arm for arm in (x, y))
    return elementwise(scalar.select, [condition, x, y], out)

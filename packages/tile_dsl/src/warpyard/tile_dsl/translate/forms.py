"""The storage that can hold either of two values, for a name whose value is decided at run time."""

from __future__ import annotations

import math
from typing import Any, NamedTuple, NoReturn

from ..dtypes import float32, float64, int32, int64
from ..program import RegisterTensor, Scalar, ScriptError, Var, Where, scalar


class Cell(NamedTuple):
    """A variable or, with a shape, a tile."""

    dtype: Any
    shape: tuple[int, ...] | None = None


class Lost:
    """Stands for a value that depends on the path taken, and that no storage can hold. Only using it is an error."""

    def __init__(self, reason: str, where: Where | None) -> None:
        self.reason, self.where = reason, where

    def refuse(self, *_: Any) -> NoReturn:
        raise ScriptError(self.reason, self.where)

    __bool__ = __eq__ = __ne__ = __index__ = __add__ = __radd__ = __mul__ = __rmul__ = __iter__ = refuse
    __hash__ = object.__hash__


Form = Any
"""A `Cell`, a list of forms for a list or a tuple, or `None` for a value that stays as it is."""


class NoFormError(Exception):
    pass


def holds(dtype: Any, value: Any) -> bool:
    """Whether converting a number or a scalar to `dtype` changes no value. A Python float counts as a float32."""
    value = scalar.constant(value)
    if not isinstance(value, Scalar):
        if scalar.is_pointer(dtype) or (isinstance(value, float) and not dtype.is_float()):
            return False
        held = scalar.const(value, dtype).value
        rounds = isinstance(value, float) and dtype.nbits >= 32 and math.isfinite(held) and held != 0
        return held == value or rounds or value != value
    own = value.dtype
    if own == dtype or scalar.is_pointer(own) or scalar.is_pointer(dtype):
        return own == dtype
    if own.is_float():
        return dtype.is_float() and dtype.exponent_nbits >= own.exponent_nbits and dtype.nbits > own.nbits
    low, high = scalar.limits(own)
    if dtype.is_float():
        return max(-low, high) <= 2 ** (dtype.mantissa_nbits + 1)
    return scalar.limits(dtype)[0] <= low and high <= scalar.limits(dtype)[1]


def type_for(a: Any, b: Any) -> Any:
    """A type that `holds` both; that of `a` if it does."""
    first, second = scalar.wrap(a).dtype, scalar.wrap(b).dtype
    if holds(first, b):
        return first
    if scalar.is_pointer(first) or scalar.is_pointer(second):
        raise NoFormError
    known = a.values[0] if isinstance(a, Var) and len(a.values) == 1 else a
    floats = first.is_float() or second.is_float()
    for dtype in (second, float32) if floats else (second, int32, int64):
        if dtype.is_float() == floats and holds(dtype, known if floats else a) and holds(dtype, b):
            return dtype
    if not floats:
        raise NoFormError
    return float64


def fills(tile: RegisterTensor, value: Any) -> bool:
    """Whether `value` is a number or a scalar that keeps its fraction as an element of `tile`."""
    if not scalar.is_value(value):
        return False
    number = scalar.constant(value)
    whole = not isinstance(number, Scalar) and float(number).is_integer()
    return tile.dtype.is_float() or whole or scalar.is_integral(scalar.wrap(value).dtype)


def form_for(a: Any, b: Any) -> Form:
    if a is b:
        return None
    if isinstance(a, list | tuple) and isinstance(b, list | tuple) and len(a) == len(b):
        return list(map(form_for, a, b))
    if isinstance(a, RegisterTensor) or isinstance(b, RegisterTensor):
        tile, other = (a, b) if isinstance(a, RegisterTensor) else (b, a)
        if is_alike(tile, other) or fills(tile, other):
            return Cell(tile.dtype, tile.shape)
        if isinstance(other, RegisterTensor) and tile.shape == other.shape:
            if (tile.former or tile.dtype) == (other.former or other.dtype):
                return Cell(scalar.common_type(tile.dtype, other.dtype), tile.shape)
    elif type(a) is type(b) and isinstance(a, int | float | str) and repr(a) == repr(b):
        return None
    elif scalar.is_value(a) and scalar.is_value(b):
        return Cell(type_for(a, b))
    raise NoFormError


def is_alike(a: Any, b: Any) -> bool:
    both = isinstance(a, RegisterTensor) and isinstance(b, RegisterTensor)
    return both and (a.dtype, a.shape) == (b.dtype, b.shape)


def joined(a: Form, b: Form) -> Form:
    """Where neither holds the other, the next translation finds that out and asks again."""
    if a is None or b is None:
        return b if a is None else a
    if isinstance(a, list) and isinstance(b, list) and len(a) == len(b):
        return list(map(joined, a, b))
    if isinstance(a, Cell) and isinstance(b, Cell) and None not in (a.shape, b.shape):
        return a if a.dtype.is_float() and not b.dtype.is_float() else b
    if isinstance(a, Cell) and isinstance(b, Cell) and b.shape is None:
        return a if a.shape is not None or holds(a.dtype, Var("", b.dtype)) else b
    return b


def rebuilt(like: Any, items: Any) -> Any:
    """A list or a tuple of the same class as `like`."""
    return type(like)(*items) if hasattr(like, "_fields") else type(like)(items)

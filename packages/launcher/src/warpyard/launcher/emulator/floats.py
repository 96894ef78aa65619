"""Floating-point formats and rounding.

Results narrower than float64 are computed in float64 and *rounded to odd*: when the true value lies between two
float64 numbers, the one whose last bit is set stands for it. Rounding that again, in any mode, gives what rounding
the true value once would. For example 1 + 2^-24 + 2^-60 becomes 1 + 2^-24 + 2^-52, which is still above the float32
tie at 1 + 2^-24; rounded to nearest in float64 it would have landed on the tie, and then gone down.
"""

import math
from collections.abc import Callable
from fractions import Fraction
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np

from .types import F32, F64, S64, U16, U32, U64, UNSIGNED, Array

FORMATS: dict[str, np.dtype[Any]] = {
    "f64": F64,
    "f32": F32,
    "f16": np.dtype(np.float16),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "e4m3": np.dtype(ml_dtypes.float8_e4m3fn),
    "e5m2": np.dtype(ml_dtypes.float8_e5m2),
    "e2m3": np.dtype(ml_dtypes.float6_e2m3fn),
    "e3m2": np.dtype(ml_dtypes.float6_e3m2fn),
    "e2m1": np.dtype(ml_dtypes.float4_e2m1fn),
    "ue8m0": np.dtype(ml_dtypes.float8_e8m0fnu),
}
LARGEST = {name: float(ml_dtypes.finfo(dtype).max) for name, dtype in FORMATS.items()}
SMALLEST_NORMAL = {name: float(ml_dtypes.finfo(dtype).smallest_normal) for name, dtype in FORMATS.items()}


@cache
def _table(name: str) -> Array:
    size = FORMATS[name].itemsize
    with np.errstate(all="ignore"):
        codes = np.arange(256**size) % 2 ** ml_dtypes.finfo(FORMATS[name]).bits
        return codes.astype(UNSIGNED[size]).view(FORMATS[name]).astype(F32)


def widen(value: Array, name: str) -> Array:
    """The numbers that a register of this format holds, as float32 (float64 for f64)."""
    if name in ("f32", "f64"):
        return value
    if name == "bf16":
        return np.left_shift(value, 16, dtype=U32).view(F32)
    if name == "tf32":
        return (value & 0xFFFFE000).view(F32)
    return _table(name).take(value)


def narrow(value: Array, name: str, mode: str = "rn") -> Array:
    """Rounds to a format, and gives what its register holds."""
    if name == "f64":
        return value.astype(F64)
    if name == "f32" and mode == "rn":
        return value.astype(F32)
    if value.dtype is F64 and name not in ("f32", "f16"):  # ml_dtypes would round twice, through float32
        single = narrow(value, "f32", "rz")
        value = (single.view(U32) | (single != value)).view(F32)
    nearest = value.astype(FORMATS[name])
    bits = nearest.view(UNSIGNED[nearest.itemsize])
    if mode != "rn":
        rounded, negative = np.abs(nearest.astype(value.dtype)), np.signbit(value)
        outwards = {"rz": np.zeros_like(negative), "rm": negative, "rp": ~negative}[mode]
        bits = bits + (outwards & (rounded < np.abs(value))) - (~outwards & (rounded > np.abs(value)))
    if name == "f32":
        return bits.view(F32)
    invalid = value != value
    if invalid.any():
        bits[invalid] = 2 ** (ml_dtypes.finfo(FORMATS[name]).bits - 1) - 1  # the largest number, where there is no NaN
    return bits


def flush(value: Array, name: str = "f32") -> Array:
    """Subnormal numbers become zeros of the same sign."""
    return np.where(np.abs(value) < SMALLEST_NORMAL[name], value * 0, value)


def flush_tiny(value: Array, name: str, mode: str) -> Array:
    """`.ftz` of a float64 yet to be rounded. The GPU rounds as if the exponent had no lower limit, then flushes.

    So 2^-126 * (1 - 2^-24) becomes 0 in float32, although rounding it among the subnormals would give 2^-126.
    """
    tiny = SMALLEST_NORMAL[name]
    if not ((np.abs(value) < tiny) & (value != 0)).any():
        return value
    return np.where(np.abs(widen(narrow(2 * value, name, mode), name)) < 2 * tiny, value * 0, value)


def flush_bits(bits: Array, name: str) -> Array:
    """`flush`, on what a register of this format holds."""
    if bits.dtype is not U16:
        return flush(bits, name)
    return np.where(bits & (0x7C00 if name == "f16" else 0x7F80), bits, bits & 0x8000)


def saturate(value: Array) -> Array:
    """Clamps to [0, 1]; NaN becomes 0."""
    return np.where(value > 0, np.minimum(value, 1), 0)


def _two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def odd_sum(a: Array, b: Array, mode: str = "rn") -> Array:
    """a + b in float64, rounded to odd. `mode` only chooses the sign of a zero."""
    total, error = _two_sum(a, b)
    if mode == "rm":
        total = -(-a - b)
    inexact = np.abs(error) > 0
    if not inexact.any():
        return total
    too_far = inexact & (np.signbit(error) != np.signbit(total))
    return ((total.view(S64) - too_far) | inexact).view(F64)


def fma32(a: Array, b: Array, c: Array) -> Array:
    """Fused multiply-add in float32, to nearest. Only a tie or a subnormal result needs the exact sum."""
    product = np.multiply(a, b, dtype=F64)
    total = product + c
    result = total.astype(F32)
    tie = (total.view(U64).astype(U32) << 3) == 0x80000000
    subnormal = (result.view(U32) << 1) - 1 < 0x01000000
    if tie.any() or subnormal.any():
        return odd_sum(product, c.astype(F64)).astype(F32)
    return result


def _halves(value: Array) -> tuple[Array, Array]:
    scaled = value * (2.0**27 + 1)
    high = scaled - (scaled - value)
    return high, value - high


def fma64(a: Array, b: Array, c: Array) -> Array:
    """Fused multiply-add in float64, to nearest: Dekker's exact product, then a sum whose low part is odd."""
    a, b, c = np.broadcast_arrays(a, b, c)
    product = a * b
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    error = ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low
    total, rest = _two_sum(c, product)
    result = np.where(error == 0, total, total + odd_sum(rest, error))
    unsafe = ~np.isfinite(result) | ~np.isfinite(error) | ((np.abs(product) < 2.0**-900) & (a != 0) & (b != 0))
    if unsafe.any():
        result[unsafe] = exact64("fma", "rn", a[unsafe], b[unsafe], c[unsafe])
    return result


def _root(value: Fraction) -> Fraction:
    """Close enough to the square root to round as it does."""
    scaled = int(value * 4**600)
    root = math.isqrt(scaled)
    return Fraction(2 * root + (root * root != scaled), 2**601)


_EXACT: dict[str, tuple[Callable[..., Fraction], Callable[..., Array]]] = {
    "add": (lambda a, b: a + b, np.add),
    "sub": (lambda a, b: a - b, np.subtract),
    "mul": (lambda a, b: a * b, np.multiply),
    "fma": (lambda a, b, c: a * b + c, lambda a, b, c: np.where(np.isfinite(a + b * 0) & np.isinf(c), c, a * b + c)),
    "div": (lambda a, b: a / b, np.divide),
    "rcp": (lambda a: 1 / a, np.reciprocal),
    "sqrt": (_root, np.sqrt),
}


def round_exact(value: Fraction, mode: str) -> float:
    """A rational number as a float64."""
    size = abs(value)
    try:
        rounded = float(size)
    except OverflowError:
        rounded = math.inf
    if mode != "rn":
        outwards = mode == ("rm" if value < 0 else "rp")
        if rounded < size if outwards else rounded > size:
            rounded = math.nextafter(rounded, math.inf if outwards else 0)
    return -rounded if value < 0 else rounded


def exact64(operation: str, mode: str, *operands: Array) -> Array:
    """A float64 operation in any rounding mode, an element at a time in rational arithmetic."""
    rational, ordinary = _EXACT[operation]
    operands = tuple(np.broadcast_arrays(*operands))
    result = ordinary(*operands)
    if mode == "rm" and operation in ("add", "sub", "fma"):  # numbers that cancel give -0
        flipped = [value if operation == "fma" and i == 1 else -value for i, value in enumerate(operands)]
        result = -ordinary(*flipped)
    for index in np.flatnonzero(np.isfinite(operands).all(axis=0)):
        try:
            value = rational(*(Fraction(operand[index]) for operand in operands))
        except (ZeroDivisionError, ValueError):
            continue
        if value:
            result[index] = round_exact(value, mode)
    return result

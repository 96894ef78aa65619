"""Making quantised weights, from floats or from codes. Torch tensors are worked on where they lie."""

from __future__ import annotations

import numpy as np

from warpyard import core
from warpyard.core import ArgumentError

from ...casts import decode
from ...dtypes import DataType
from ...utils import cdiv
from ..arrays import Array, computable, convert, library
from .packing import UNIT_COLUMNS, UNIT_ROWS, Encoding, pack
from .weight import QuantizedWeight, group_width, groups_per_unit, resident, weight_type

_SLAB = 1 << 25
"""Elements rounded at a time, which bounds the temporary arrays."""

_FUSED_SPREAD = 64
"""Signed integers are decoded by one multiply-add whose result is subnormal for a scale far below its row's largest.
Weights with a wider spread than this store zero points, which selects the two-step decoding that keeps all 11 bits."""


def quantize(weight: Array, dtype: object, group_size: int | None = 128) -> QuantizedWeight:
    """Rounds an N x K weight to the nearest values of a 1 to 8 bit type, with one scale for each group along K.

    Signed integers and floats are symmetric: a group's largest magnitude becomes the type's largest value. Unsigned
    integers span the group's range, widened to include 0, and get a zero point. Scales have float16's 11 bits.
    `group_size=None` gives one scale per row.
    """
    narrow, weight = weight_type(dtype), computable("weight", weight)
    width = group_width(tuple(weight.shape), group_size)
    if core.dtype(weight.dtype).kind != "float":
        raise ArgumentError(f"weight has type {weight.dtype}; quantize takes floats, and from_codes takes integers")
    xp, (rows, columns) = library(weight), weight.shape
    step = max(_SLAB // columns, 1)
    slabs = [_round(convert(weight[row : row + step], "float32"), narrow, width) for row in range(0, rows, step)]
    codes, scales, zeros = (None if parts[0] is None else xp.concatenate(parts) for parts in zip(*slabs, strict=True))
    return _assemble(narrow, width, codes, scales, zeros)


def from_codes(
    codes: Array, scales: Array, zeros: Array | None, dtype: object, group_size: int | None = 128
) -> QuantizedWeight:
    """The weight (codes - zeros) * scales, quantised elsewhere and taken unchanged.

    `codes` is N x K: the values of an integer type, or the bit patterns of a float type. `scales` has one column
    for each group. `zeros` is None, or for integer types whole numbers shaped like `scales`.
    """
    narrow, codes = weight_type(dtype), computable("codes", codes)
    width = group_width(tuple(codes.shape), group_size)
    xp, table_shape = library(codes), (codes.shape[0], codes.shape[1] // width)
    if not core.dtype(codes.dtype).is_integer:
        raise ArgumentError(f"codes has type {codes.dtype}; give integers (for a float type, its bit patterns)")
    lowest = 0 if narrow.is_float() else int(narrow.min_value)
    _check_range("codes", codes, lowest, lowest + (1 << narrow.nbits) - 1, narrow)
    stored = convert(convert(codes, "int16") - lowest, "uint8")
    if narrow.is_float() and int((stored & (1 << narrow.nbits - 1) - 1).max()) > narrow.max_code:
        raise ArgumentError(f"codes holds NaN, infinity or a value beyond {narrow}'s {float(narrow.max_value):g}")
    scales = _table("scales", scales, table_shape, codes)
    if zeros is not None:
        if narrow.is_float():
            raise ArgumentError(f"{narrow} weights have no zero points; pass zeros=None")
        zeros = _table("zeros", zeros, table_shape, codes)
        if bool((zeros != xp.round(zeros)).any()):
            raise ArgumentError("zeros must be whole numbers, in the units of the codes")
        _check_range("zeros", zeros, lowest, lowest + (1 << narrow.nbits), narrow)  # GPTQ reaches one past the top.
        zeros = zeros - lowest
    elif narrow.is_unsigned_integer():
        zeros = xp.zeros_like(scales)
    return _assemble(narrow, width, stored, scales, zeros)


def _round(weight: Array, dtype: DataType, width: int) -> tuple[Array, Array, Array | None]:
    """The stored codes, the scales and the zero points of some rows."""
    xp = library(weight)
    groups = weight.reshape(weight.shape[0], -1, width)
    low, high = xp.clip(xp.amin(groups, -1), None, 0), xp.clip(xp.amax(groups, -1), 0, None)
    if not bool(xp.isfinite(low).all() & xp.isfinite(high).all()):
        raise ArgumentError("weight holds NaN or infinity, which cannot be quantised")
    low, high = convert(low, "float64"), convert(high, "float64")
    span = high - low if dtype.is_unsigned_integer() else xp.maximum(high, -low)
    exact = span / max(float(dtype.max_value), 1)
    scales = convert(xp.round(xp.frexp(exact)[0] * 2048) / 2048 * _power_above(exact), "float32")
    divisors = xp.where(scales == 0, 1, scales)
    steps = groups / divisors[..., None]
    if dtype.is_float():
        return _nearest_floats(steps, dtype).reshape(weight.shape), scales, None
    top = (1 << dtype.nbits) - 1
    zeros = xp.clip(xp.round(convert(-low, "float32") / divisors), 0, top) if dtype.is_unsigned_integer() else None
    codes = xp.round(steps) + (-int(dtype.min_value) if zeros is None else zeros[..., None])
    return convert(xp.clip(codes, 0, top), "uint8").reshape(weight.shape), scales, zeros


def _nearest_floats(values: Array, dtype: DataType) -> Array:
    xp = library(values)
    levels = decode(np.arange(dtype.max_code + 1), dtype)
    borders, magnitudes = convert((levels[:-1] + levels[1:]) / 2, "float32", like=values), xp.abs(values).flatten()
    below, above = (convert(xp.searchsorted(borders, magnitudes, side=side), "uint8") for side in ("left", "right"))
    even = xp.where(below & 1 == 1, above, below)  # The two differ only on a border, where the even code wins.
    return even | convert(xp.signbit(values).flatten(), "uint8") << dtype.nbits - 1


def _power_above(values: Array) -> Array:
    """For each non-negative value the least power of two above it, or 1 for zero."""
    xp = library(values)
    values = xp.where(values == 0, 0.5, values)
    return values / xp.frexp(values)[0]


def _assemble(dtype: DataType, width: int, codes: Array, scales: Array, zeros: Array | None) -> QuantizedWeight:
    xp, (rows, columns) = library(codes), codes.shape
    sizes = xp.abs(scales)
    largest = xp.amax(sizes, -1)[:, None]
    if dtype.is_signed_integer() and zeros is None and bool(((sizes > 0) & (sizes < largest / _FUSED_SPREAD)).any()):
        zeros = xp.full_like(scales, -int(dtype.min_value))
    encoding = Encoding(dtype, groups_per_unit(columns, width), zeros is not None)

    gains = xp.ones((cdiv(rows, UNIT_ROWS) * UNIT_ROWS,), dtype=xp.float32, device=codes.device)
    row_gains = xp.clip(_power_above(convert(largest, "float64")) / 2**encoding.scale_exponent, 2.0**-126, 2.0**127)
    gains[:rows] = convert(row_gains[:, 0], "float32")
    halves = convert(scales / gains[:rows, None], "float16")
    is_exact = bool((convert(halves, "float32") * gains[:rows, None] == scales).all())

    repeats = cdiv(width, UNIT_COLUMNS)
    spread = xp.arange(scales.shape[1] * repeats, device=codes.device) // repeats
    units = pack(encoding, codes, halves[:, spread], None if zeros is None else convert(zeros, "float16")[:, spread])
    fine_scales = None if is_exact else resident(scales + 0)  # A copy: the caller may go on to change its array.
    return QuantizedWeight((rows, columns), width, encoding, resident(units), resident(gains), fine_scales)


def _table(name: str, values: Array, shape: tuple[int, int], like: Array) -> Array:
    table = convert(computable(name, values), "float32", like=like)
    if tuple(table.shape) != shape and (*table.shape, 1) != shape:
        raise ArgumentError(f"{name} has shape {tuple(table.shape)}; it must be N x K / group_size, which is {shape}")
    if not bool(library(table).isfinite(table).all()):
        raise ArgumentError(f"{name} holds NaN or infinity")
    return table.reshape(shape)


def _check_range(name: str, values: Array, lowest: int, highest: int, dtype: DataType) -> None:
    least, greatest = int(values.min()), int(values.max())
    if least < lowest or greatest > highest:
        raise ArgumentError(f"{name} runs from {least} to {greatest}; for {dtype} it must lie in {lowest} to {highest}")

"""Choosing the encoding that holds given codes, scales and zero points, and making the arrays of a weight."""

from __future__ import annotations

import math
from dataclasses import replace

from ...dtypes import DataType, float4_e2m1, float8_e4m3, float16
from ...utils import cdiv
from ..arrays import Array, convert, library
from .form import Form, check_activations, groups_per_unit
from .packing import UNIT_COLUMNS, UNIT_ROWS, Encoding, pack, padded

_FUSED_SPREAD = 64
"""Signed integers are decoded by one multiply-add whose result is subnormal for a scale far below its row's largest.
Weights with a wider spread than this store zero points, which selects the two-step decoding that keeps all 11 bits."""

CENTRED_STEP = 2.0**-9
"""The value of one step of a code once its zero point is gone: 512 steps times the largest scale fit float16."""

_LEAST_NORMAL = 2.0**-14


def power_above(values: Array) -> Array:
    """For each non-negative value the least power of two above it, or 1 for zero."""
    xp = library(values)
    values = xp.where(values == 0, 0.5, values)
    return values / xp.frexp(values)[0]


def table_power(values: tuple[float, ...]) -> float:
    """The kernels divide a table by this, which brings all its values below 1."""
    return 2.0 ** math.frexp(max(map(abs, values)))[1]


def least_scale(encoding: Encoding) -> float:
    """Under a smaller stored scale, the scale or the smallest weight would lose bits as a float16."""
    dtype = encoding.dtype
    if encoding.activations is not None or dtype.exponent_nbits == 5:
        return _LEAST_NORMAL
    if encoding.values is not None:
        step = min((abs(each) for each in encoding.values if each), default=1.0) / table_power(encoding.values)
    elif dtype.is_float():
        step = 2.0 ** (1 - float16.bias - dtype.mantissa_nbits)
    else:
        step = CENTRED_STEP
    return _LEAST_NORMAL / 2 / step


def by_group(matrix: Array, width: int) -> Array:
    """The last axis cut into groups, of which the last is filled up with zeros."""
    count = cdiv(matrix.shape[-1], width)
    return padded(matrix, matrix.shape[-2], count * width).reshape(*matrix.shape[:-1], count, width)


def assemble(
    dtype: DataType,
    width: int,
    codes: Array,
    scales: Array,
    zeros: Array | None,
    activations: DataType | None = None,
    values: tuple[float, ...] | None = None,
    factors: Array | None = None,
) -> tuple[Form, dict[str, Array]]:
    """`codes` and `zeros` count from the type's least value. `factors` has a number for each row, times its scales."""
    xp, shape = library(codes), tuple(codes.shape)
    sizes = xp.abs(scales)
    largest = xp.amax(sizes, -1)[..., None]
    fused = dtype.is_signed_integer() and zeros is None and activations is None
    if fused and bool(((sizes > 0) & (sizes < largest / _FUSED_SPREAD)).any()):
        zeros = xp.full_like(scales, -int(dtype.min_value))
    groups = groups_per_unit(shape[-1], width)
    spread = dtype == float4_e2m1 and groups >= 4 and activations is None
    direct = dtype == activations == float8_e4m3
    encoding = Encoding(
        dtype, groups, zeros is not None, spread=spread, activations=activations, values=values, direct=direct
    )
    check_activations(encoding)

    powers = xp.clip(power_above(convert(largest, "float64")) / 2**encoding.scale_exponent, 2.0**-126, 2.0**127)
    gains = convert(powers, "float32")
    stored, fine = scales / gains, {}
    if _has_tiny_groups(encoding, width, codes, stored):
        encoding, halves = replace(encoding, wide_scales=True), stored.flatten().view(xp.int16).reshape(*sizes.shape, 2)
        tables = {"scales": halves[..., 1], "low_halves": halves[..., 0]}
    else:
        tables = {"scales": convert(stored, "float16")}
        stored = convert(tables["scales"], "float32")
    if factors is not None:
        gains, scales = gains * factors[..., None], scales * factors[..., None]
    if not bool((stored * gains == scales).all()):
        fine["fine_scales"] = scales + 0  # A copy: the caller may go on to change its array.
    if zeros is not None:
        steps = 2 ** (8 - dtype.nbits)  # With so many to a code, every code less its zero point is a bfloat16.
        near = xp.clip(xp.round(zeros * steps) / steps, 0, 1 << dtype.nbits)
        tables["zeros"] = convert(near, "float16")
        if bool((near != zeros).any()):
            encoding, tables["remainders"] = replace(encoding, has_remainders=True), convert(zeros - near, "float16")
            fine["fine_zeros"] = convert(zeros + int(dtype.min_value), "float32")

    rows = cdiv(shape[-2], UNIT_ROWS) * UNIT_ROWS
    all_gains = xp.ones((*shape[:-2], rows), dtype=xp.float32, device=codes.device)
    all_gains[..., : shape[-2]] = gains[..., 0]
    columns = xp.arange(cdiv(shape[-1], min(width, UNIT_COLUMNS)), device=codes.device) // cdiv(width, UNIT_COLUMNS)
    tall = {name: _tall(table[..., columns], rows) for name, table in tables.items()}
    units = pack(encoding, _tall(codes, rows), tall)
    if len(shape) == 3:
        across, _, words = units.shape
        units = xp.moveaxis(units.reshape(across, shape[0], -1, words), 0, 1).flatten()
        units = units.reshape(shape[0], across, -1, words)
    return Form(shape, width, encoding, False), {"units": units, "gains": all_gains, **fine}


def _tall(matrices: Array, rows: int) -> Array:
    """The experts one below the other, each with so many rows."""
    return padded(matrices, rows, matrices.shape[-1]).reshape(-1, matrices.shape[-1])


def _has_tiny_groups(encoding: Encoding, width: int, codes: Array, stored: Array) -> bool:
    """A group of zeros may have any scale, and MXFP4 gives it the least there is."""
    xp = library(codes)
    tiny = (stored != 0) & (xp.abs(stored) < least_scale(encoding))
    if encoding.dtype.is_float() and bool(tiny.any()):
        tiny &= xp.amax(by_group(codes & (1 << encoding.dtype.nbits - 1) - 1, width), -1) > 0
    return bool(tiny.any())

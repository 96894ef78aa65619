"""All that there is to know of a packed weight besides its arrays, and the header in which that is stored."""

from __future__ import annotations

import contextlib
import json
import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from warpyard import core
from warpyard.core import ArgumentError, ArtifactError

from ...dtypes import NARROW_TYPES, DataType, float4_e2m1, float8_e4m3, int8, uint4b
from ...utils import cdiv
from .packing import UNIT_COLUMNS, UNIT_ROWS, Encoding, unit_grid

VERSION = 3
_ADDED = {1: 0, 2: 7, 3: 8}
"""How many entries each version's header has beyond those of the first."""
MAX_EXTENT = 1 << 22
MAX_EXPERTS = 1024
_KINDS = ("int", "uint", "float")
_ACTIVATIONS = (None, float8_e4m3, int8)


def _narrow_type(dtype: object) -> DataType | None:
    name = str(dtype)
    with contextlib.suppress(ArgumentError):
        name = core.dtype(dtype).name
    return next((each for each in NARROW_TYPES if name in (each.name, each.short_name)), None)


def weight_type(dtype: object) -> DataType:
    """The 1 to 8 bit type that a tile_dsl type or a name such as "int4" or "float6_e3m2" stands for."""
    if (found := _narrow_type(dtype)) is None:
        raise ArgumentError(
            f"weights cannot have type {dtype!r}; use a type of 1 to 8 bits such as int4b, uint3b, int8 or float6_e3m2"
        )
    return found


def activation_type(activations: object) -> DataType | None:
    if activations is None:
        return None
    if (found := _narrow_type(activations)) not in _ACTIVATIONS[1:]:
        raise ArgumentError(f'activations is {activations!r}; use "float8_e4m3", "int8", or None to keep 16 bits')
    return found


def group_width(shape: tuple[int, ...], group_size: int | None) -> int:
    """Checks a weight's shape and a group size, and returns the number of columns that share a scale."""
    if len(shape) not in (2, 3) or not all(0 < extent <= MAX_EXTENT for extent in shape):
        raise ArgumentError(
            f"a weight is N x K, or E x N x K for experts, with extents from 1 to {MAX_EXTENT}, not of shape {shape}"
        )
    if len(shape) == 3 and shape[0] > MAX_EXPERTS:
        raise ArgumentError(f"the weight has {shape[0]} experts; the limit is {MAX_EXPERTS}")
    if group_size is None or group_size in (-1, shape[-1]):
        return shape[-1]
    is_whole = isinstance(group_size, int | np.integer) and group_size > 0
    if not is_whole or (group_size not in (16, 32, 64) and group_size % UNIT_COLUMNS):
        raise ArgumentError(f"group_size is {group_size!r}; use 16, 32, 64, a multiple of 128, or None for per channel")
    return min(int(group_size), shape[-1])


def groups_per_unit(columns: int, group_size: int) -> int:
    return 1 if group_size == columns else cdiv(UNIT_COLUMNS, group_size)


def check_activations(encoding: Encoding) -> None:
    """8-bit tensor cores must hold every code, less its zero point, exactly."""
    dtype, activations = encoding.dtype, encoding.activations
    if activations is None:
        return
    if activations == int8:
        fits = dtype.is_integer() and (dtype.nbits < 8 or not encoding.has_zeros)
        remedy = "int8 without zero points, or integers of up to 7 bits"
    else:
        fits = dtype.nbits <= 4 if dtype.is_integer() else dtype.exponent_nbits <= 4 and dtype.mantissa_nbits <= 3
        remedy = "integers of up to 4 bits, or floats with at most 4 bits of exponent and 3 of fraction"
    if not fits or encoding.values is not None:
        raise ArgumentError(f"{activations} activations need weights that are {remedy}, and no table; not {dtype}")
    if encoding.groups > 4:
        raise ArgumentError(f"{activations} activations need groups of at least 32")


class Form(NamedTuple):
    shape: tuple[int, ...]
    group_size: int
    encoding: Encoding
    has_order: bool

    def header(self) -> list[int]:
        """In the first version that can describe the weight, so that earlier releases open it too."""
        encoding, dtype, (rows, columns) = self.encoding, self.encoding.dtype, self.shape[-2:]
        first = [_KINDS.index(dtype.kind), dtype.nbits, dtype.exponent_nbits, rows, columns, self.group_size]
        more = [
            self.shape[0] if len(self.shape) == 3 else 0,
            encoding.has_remainders,
            encoding.wide_scales,
            encoding.spread,
            _ACTIVATIONS.index(encoding.activations),
            encoding.values is not None,
            self.has_order,
            encoding.direct,
        ]
        is_old = not any(more) and encoding.groups <= 4 and columns % self.group_size == 0
        version = 1 if is_old else 3 if encoding.direct else 2
        return [version, *first, int(encoding.has_zeros), *map(int, more[: _ADDED[version]])]

    def text(self) -> str:
        return json.dumps([self.header(), self.encoding.values], separators=(",", ":"))

    def arrays(self) -> dict[str, tuple[str, tuple[int, ...]]]:
        """The type and shape of each array that the weight may have."""
        *experts, rows, columns = self.shape
        across, down = unit_grid(rows, columns)
        by_group = "float32", (*experts, rows, cdiv(columns, self.group_size))
        return {
            "units": ("int32", (*experts, across, down, self.encoding.unit_words)),
            "gains": ("float32", (*experts, down * UNIT_ROWS)),
            "fine_scales": by_group,
            **({"fine_zeros": by_group} if self.encoding.has_remainders else {}),
            **({"order": ("int32", (*experts, columns))} if self.has_order else {}),
        }


def read_header(header: Sequence[int], values: Sequence[float] | None) -> Form:
    """`values` is the weight's table, if it has one."""
    if header and header[0] > VERSION:
        raise ArtifactError(f"the weight has packing version {header[0]} and this release reads {VERSION}; upgrade")
    try:
        version, kind, bits, exponent, rows, columns, group_size, has_zeros, *more = header
        experts, remainders, wide, spread, activations, has_values, has_order, direct = [*more, *[0] * 8][:8]
        (dtype,) = (
            t for t in NARROW_TYPES if (_KINDS.index(t.kind), t.nbits, t.exponent_nbits) == (kind, bits, exponent)
        )
        allowed = [
            (has_zeros, dtype.is_integer() and not has_values),
            (remainders, has_zeros and not activations),
            (wide, True),
            (spread, dtype == float4_e2m1 and not activations),
            (has_values, dtype == uint4b),
            (has_order, True),
            (direct, dtype == float8_e4m3 and activations == _ACTIVATIONS.index(dtype)),
        ]
        if len(more) != _ADDED.get(version) or any(flag not in (0, may) for flag, may in allowed):
            raise ValueError
        if activations < 0 or bool(has_values) != (values is not None):
            raise ValueError
        if values is not None and (len(values) != 16 or not all(map(math.isfinite, values))):
            raise ValueError
        shape = (experts, rows, columns) if experts else (rows, columns)
        group_size = group_width(shape, group_size)
        flags = bool(has_zeros), bool(remainders), bool(wide), bool(spread)
        table = None if values is None else tuple(values)
        groups = groups_per_unit(columns, group_size)
        encoding = Encoding(dtype, groups, *flags, _ACTIVATIONS[activations], table, bool(direct))
        check_activations(encoding)
    except (ValueError, IndexError):
        raise ArtifactError(f"damaged packed weight: its header {list(header[:16])} or its table is wrong") from None
    return Form(shape, group_size, encoding, bool(has_order))


@lru_cache(1024)
def parse(text: str) -> Form:
    """The inverse of `Form.text`."""
    try:
        header, values = json.loads(text)
        return read_header(header, values)
    except (json.JSONDecodeError, TypeError):
        raise ArtifactError(f"{text[:60]!r} is not the form of a packed weight") from None

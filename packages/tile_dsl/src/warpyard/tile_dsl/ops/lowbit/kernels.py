"""The configurations of the two kernels, which of them a product may use, and the wisdom that ships with them."""

from __future__ import annotations

from functools import cache, partial
from pathlib import Path
from typing import Any

from warpyard.core import Record
from warpyard.launcher import Kernel

from ...dtypes import DataType, data_type
from ..wisdom import records, tables, tunable
from .ampere import AmpereProduct
from .hopper import HopperProduct
from .packing import Encoding

WISDOM = Path(__file__).with_name("sm_90a.json")

HOPPER_NAMES = "block_tokens, warp_groups, bands, step_units, batch, shared_kib, prefetch_kib, depth"
HOPPER = {
    8: [
        (8, 2, 1, 2, 4, 227, 96, 1),
        (8, 2, 1, 2, 4, 112, 0, 1),
        (8, 2, 1, 2, 4, 112, 48, 1),
        (8, 2, 1, 1, 4, 112, 48, 1),
        (8, 2, 2, 2, 0, 112, 0, 1),
        (8, 2, 1, 4, 4, 112, 0, 2),
        (8, 2, 1, 4, 4, 112, 48, 2),
        (8, 2, 1, 2, 4, 112, 48, 2),
    ],
    16: [
        (16, 2, 1, 2, 4, 227, 96, 1),
        (16, 2, 1, 2, 4, 112, 0, 1),
        (16, 2, 1, 2, 4, 112, 48, 1),
        (16, 2, 1, 1, 4, 112, 48, 1),
        (16, 2, 2, 2, 2, 227, 96, 1),
        (16, 2, 1, 2, 4, 112, 48, 2),
    ],
    32: [(32, 2, 1, 2, 4, 227, 96, 1), (32, 2, 1, 1, 4, 112, 0, 1), (32, 2, 2, 1, 2, 227, 96, 1)],
    64: [(64, 2, 1, 1, 4, 227, 0, 1), (64, 2, 1, 2, 4, 227, 0, 1), (64, 2, 2, 1, 2, 227, 96, 1)],
    128: [(128, 2, 1, 1, 4, 227, 0, 1), (64, 2, 1, 2, 4, 227, 0, 1)],
    256: [(128, 2, 1, 1, 4, 227, 0, 1), (128, 2, 2, 1, 2, 227, 0, 1), (64, 2, 1, 2, 4, 227, 0, 1)],
}
"""Candidates for products of up to so many tokens; the last serves all larger ones. The first fits every encoding."""

AMPERE_NAMES = "block_tokens, warp_groups, bands"
AMPERE = {
    8: [(8, 2, 1), (8, 2, 2), (8, 4, 1)],
    16: [(16, 2, 1), (16, 2, 2), (16, 4, 1)],
    32: [(32, 2, 1), (32, 2, 2)],
    64: [(64, 2, 1), (64, 2, 2), (64, 1, 2)],
}


def kernel_for(encoding: Encoding, dtype: str, has_bias: bool, m: int, hopper: bool, dependent: bool) -> Kernel:
    return _kernel(encoding, dtype, has_bias, _class_of(m, HOPPER if hopper else AMPERE), hopper, dependent)


def _class_of(m: int, table: dict[int, Any]) -> int:
    return min(max(1 << (m - 1).bit_length(), 8), max(table))


@cache
def _kernel(encoding: Encoding, dtype: str, has_bias: bool, tokens: int, hopper: bool, dependent: bool) -> Kernel:
    base, names, table = (HopperProduct, HOPPER_NAMES, HOPPER) if hopper else (AmpereProduct, AMPERE_NAMES, AMPERE)
    shipped = partial(shipped_records, encoding.dtype, tokens) if hopper else None
    script = tunable(base, names, table[tokens], shipped, suffix=tokens)
    return script(encoding, data_type(dtype), has_bias, *[dependent] * hopper)


def shipped_records(dtype: DataType, tokens: int) -> list[Record]:
    """For one class of M, the records of the measured type that is most like `dtype`."""
    measured = map(data_type, tables(WISDOM))
    nearest = min(measured, key=lambda other: (abs(other.nbits - dtype.nbits), other.is_float() != dtype.is_float()))
    found = records(WISDOM, nearest.name, HOPPER_NAMES)
    return [record for record in found if _class_of(record.problem_size[0], HOPPER) == tokens]

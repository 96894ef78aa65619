"""The configurations of the two kernels, which of them a product may use, and the wisdom that ships with them."""

from __future__ import annotations

import json
from functools import cache
from pathlib import Path
from typing import Any

from warpyard.core import Config, Record, Target
from warpyard.launcher import Kernel

from ...dtypes import DataType, data_type
from ...surface import autotune
from .ampere import AmpereProduct
from .hopper import HopperProduct
from .packing import Encoding

HOPPER_NAMES = ("block_tokens", "warp_groups", "bands", "step_units", "batch", "shared_kib", "prefetch_kib", "depth")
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

AMPERE_NAMES = ("block_tokens", "warp_groups", "bands")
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
    members = {"tuning_records": staticmethod(lambda _: shipped_records(encoding.dtype, tokens))} if hopper else {}
    script: Any = autotune(", ".join(names), table[tokens])(type(f"{base.__name__}{tokens}", (base,), members))
    return script(encoding, data_type(dtype), has_bias, *[dependent] * hopper)


@cache
def _shipped() -> dict[str, Any]:
    return json.loads(Path(__file__).with_name("sm_90a.json").read_text())


def shipped_records(dtype: DataType, tokens: int) -> list[Record]:
    """For one class of M, the records of the measured type that is most like `dtype`."""
    device, rows = _shipped()["device"], _shipped()["rows"]
    measured = [data_type(name) for name in dict.fromkeys(row[0] for row in rows)]
    nearest = min(measured, key=lambda other: (abs(other.nbits - dtype.nbits), other.is_float() != dtype.is_float()))
    return [
        Record(Config(dict(zip(HOPPER_NAMES, values, strict=True))), (m, n, k), time / 1e3, device, Target((9, 0), "a"))
        for name, m, n, k, time, *values in rows
        if name == nearest.name and _class_of(m, HOPPER) == tokens
    ]

"""The configurations of the dense kernels, and the wisdom that ships with them. The first of each is the default."""

from __future__ import annotations

from functools import cache, partial
from pathlib import Path

from warpyard.launcher import Kernel

from ...dtypes import data_type
from ..wisdom import records, tunable
from .matmul_hopper import HopperMatmul
from .matmul_portable import PortableMatmul

WISDOM = Path(__file__).with_name("sm_90a.json")

MATMUL_NAMES = "rows, columns, team, sweep"
MATMUL = [
    (128, 256, 2, 8),
    (128, 256, 1, 16),
    (128, 192, 1, 16),
    (128, 128, 1, 16),
    (64, 128, 1, 16),
    (64, 64, 1, 16),
    (64, 32, 1, 16),
]


@cache
def hopper_matmul(dtype: str, a_along_k: bool, b_along_k: bool, dependent: bool, height: int | None = None) -> Kernel:
    script = tunable(HopperMatmul, MATMUL_NAMES, MATMUL, partial(records, WISDOM, "matmul", MATMUL_NAMES))
    return script(data_type(dtype), a_along_k, b_along_k, dependent, height)


@cache
def portable_matmul(dtype: str, a_along_k: bool, b_along_k: bool, has_gaps: bool) -> Kernel:
    script = tunable(PortableMatmul, "rows, columns, warps", [(128, 128, 8), (128, 256, 8), (64, 128, 4), (64, 64, 4)])
    return script(data_type(dtype), a_along_k, b_along_k, has_gaps)

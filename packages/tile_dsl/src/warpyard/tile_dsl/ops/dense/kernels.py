"""The configurations of the dense kernels, and the wisdom that ships with them. The first of each is the default."""

from __future__ import annotations

from functools import cache, partial
from pathlib import Path
from typing import Any

from warpyard.launcher import Kernel

from ...dtypes import data_type
from ..wisdom import records, tunable
from .attention_hopper import HopperAttention
from .attention_portable import PortableAttention
from .matmul_hopper import HopperMatmul
from .matmul_portable import PortableMatmul
from .row_kernels import LONGEST_SPAN, RowKernel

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

ATTENTION_NAMES = "queries, keys, takes_turns, section, overlaps"
ATTENTION = {
    64: [(128, 128, False, 16, True), (128, 128, False, 16, False), (64, 128, False, 16, True)],
    128: [(128, 128, False, 8, False), (128, 128, True, 8, True), (64, 128, False, 8, True)],
}
"""By head size."""

_LONG_ROW_SPAN = 8192


@cache
def hopper_matmul(dtype: str, a_along_k: bool, b_along_k: bool, dependent: bool, height: int | None = None) -> Kernel:
    script = tunable(HopperMatmul, MATMUL_NAMES, MATMUL, partial(records, WISDOM, "matmul", MATMUL_NAMES))
    return script(data_type(dtype), a_along_k, b_along_k, dependent, height)


@cache
def portable_matmul(dtype: str, a_along_k: bool, b_along_k: bool, has_gaps: bool) -> Kernel:
    script = tunable(PortableMatmul, "rows, columns, warps", [(128, 128, 8), (128, 256, 8), (64, 128, 4), (64, 64, 4)])
    return script(data_type(dtype), a_along_k, b_along_k, has_gaps)


@cache
def hopper_attention(dtype: str, size: int, causal: bool, dependent: bool) -> Kernel:
    shipped = partial(records, WISDOM, attention_table(size, causal), ATTENTION_NAMES)
    script = tunable(HopperAttention, ATTENTION_NAMES, ATTENTION[size], shipped)
    return script(data_type(dtype), size, causal, dependent)


def attention_table(size: int, causal: bool) -> str:
    return f"{'causal ' * causal}attention {size}"


@cache
def portable_attention(dtype: str, size: int, causal: bool) -> Kernel:
    script = tunable(PortableAttention, "queries, keys, warps", [(64, 64, 4), (128, 64, 8), (128, 32, 4)])
    return script(data_type(dtype), size, causal)


def row_kernel(operator: str, dtype: str, columns: int, has_weight: bool, has_bias: bool, dependent: bool) -> Kernel:
    span = max(1 << (columns - 1).bit_length(), 32) if columns <= LONGEST_SPAN else _LONG_ROW_SPAN
    fit = "exact" if columns == span else "short" if columns < span else "long"
    return _row_kernel(operator, dtype, span, fit, has_weight, has_bias, dependent)


@cache
def _row_kernel(operator: str, dtype: str, *form: Any) -> Kernel:
    script = tunable(RowKernel, "per_thread", [32, 16, 64])
    return script(operator, data_type(dtype), *form)

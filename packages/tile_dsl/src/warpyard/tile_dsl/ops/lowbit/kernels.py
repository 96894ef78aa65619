"""The configurations of the two kernels, and which of them a product may use."""

from __future__ import annotations

from functools import cache
from typing import Any

from warpyard.launcher import Kernel

from ...dtypes import data_type
from ...surface import autotune
from .ampere import AmpereProduct
from .hopper import HopperProduct
from .packing import Encoding

HOPPER_NAMES = "block_tokens, warp_groups, bands, step_units, batch, shared_kib, prefetch_kib"
HOPPER = {
    8: [(8, 2, 1, 2, 4, 112, 96), (8, 2, 2, 1, 0, 112, 96)],
    16: [(16, 2, 1, 2, 4, 112, 96)],
    32: [(32, 2, 1, 2, 4, 227, 96)],
    64: [(64, 2, 1, 1, 4, 227, 96)],
    128: [(128, 2, 1, 1, 4, 227, 0)],
    256: [(128, 2, 2, 1, 2, 227, 0), (256, 2, 1, 1, 2, 227, 0)],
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
    tokens = min(max(1 << (m - 1).bit_length(), 8), max(HOPPER if hopper else AMPERE))
    return _kernel(encoding, dtype, has_bias, tokens, hopper, dependent)


@cache
def _kernel(encoding: Encoding, dtype: str, has_bias: bool, tokens: int, hopper: bool, dependent: bool) -> Kernel:
    base, names, table = (HopperProduct, HOPPER_NAMES, HOPPER) if hopper else (AmpereProduct, AMPERE_NAMES, AMPERE)
    script: Any = autotune(names, table[tokens])(type(f"{base.__name__}{tokens}", (base,), {}))
    return script(encoding, data_type(dtype), has_bias, *[dependent] * hopper)

"""The configurations of the two kernels, and which of them a product may use."""

from __future__ import annotations

from functools import cache

from warpyard.launcher import Kernel

from ...utils import cdiv
from ..tunables import tunable
from .hopper import HopperProduct
from .portable import PortableProduct
from .recipe import Recipe

Row = tuple[int, ...]

HOPPER_NAMES = "block_tokens, warp_groups, bands, step_units, batch, shared_kib, depth, residents"
_PAIRED = [(8, 2, 1, 2, 0, 112, 1, 2), (8, 2, 1, 4, 0, 112, 2, 2)]
"""Experts cannot fetch before the previous kernel has ended, so they fill each multiprocessor with two blocks."""
_LONE = [(8, 2, 1, 2, 0, 112, 1, 1), (8, 2, 1, 4, 0, 112, 2, 1), (8, 2, 2, 1, 0, 112, 1, 1)]
"""Other products leave half to the next. One of these behind a kernel of the other kind would land unevenly."""
_COMMON = [
    *_PAIRED,
    *((16, 2, 1, 2, 4, 112, 1, residents) for residents in (1, 2)),
    (16, 2, 1, 2, 4, 112, 2, 1),
    *((tokens, 2, 1, 1, 4, 112, 1, residents) for tokens in (24, 32) for residents in (1, 2)),
    *((tokens, 4, 1, 2, 4, 227, 1, 1) for tokens in (8, 16, 24)),
    *((tokens, 2, 1, 1, 4, 227, 1, 1) for tokens in (32, 64, *range(80, 184, 8), 192, 256)),
    *((tokens, 2, 1, 2, 4, 227, 1, 1) for tokens in (8, 16, 32, 48, 64)),
]
HOPPER = [
    *_LONE,
    *_COMMON,
    *((tokens, 2, 2, 1, 2, 227, 1, 1) for tokens in (32, 48, 64, 96, 112, 128)),
    *((tokens, 3, 1, 1, 4, 227, 1, 1) for tokens in (48, 64, 96, 128, 136, 144, 160)),
]
HOPPER_APART = [
    *((*row[:4], 1, *row[5:]) for row in _COMMON),
    *((tokens, 3, 1, 1, 1, 227, 1, 1) for tokens in (64, 80, 88, 96, 104, 112, 120, 128)),
    *((tokens, 2, 1, 1, 1, 227, 1, 1) for tokens in (208, 224, 240)),
]
"""For a recipe that scales sums, which takes more registers. Hopper's `mma.sync` has no fast 8-bit floats."""

PORTABLE_NAMES = "block_tokens, warp_groups, bands, step_units, shared_kib, residents"
PORTABLE = [
    *((tokens, 2, 1, 1, 99, 1) for tokens in (8, 16, 32, 64)),
    *((tokens, 2, 1, 2, 80, 2) for tokens in (8, 16)),
    *((tokens, 1, 1, 2, 40, 3) for tokens in (8, 16)),
    *((tokens, 1, 1, 1, 40, residents) for tokens, residents in ((8, 2), (16, 2), (32, 3))),
    *((tokens, 1, 2, 1, 48, 2) for tokens in (8, 16, 32)),
    *((tokens, 2, 2, 1, 99, 1) for tokens in (8, 16, 32, 48, 64, 80, 96, 112, 128)),
    (32, 2, 1, 1, 48, 2),
]


def kernel_for(recipe: Recipe, m: int, hopper: bool) -> Kernel:
    """A kernel serves a class of sizes, so that tuning it tries only the tiles that could suit them."""
    tokens = min(m, 2 * cdiv(m, max(recipe.experts, 1)))
    return _kernel(recipe, min(max(1 << (tokens - 1).bit_length(), 8), 512), hopper)


@cache
def _kernel(recipe: Recipe, tokens: int, hopper: bool) -> Kernel:
    base, names = (HopperProduct, HOPPER_NAMES) if hopper else (PortableProduct, PORTABLE_NAMES)
    return tunable(base, names, candidates(recipe, tokens, hopper), suffix=tokens)(recipe)


def candidates(recipe: Recipe, tokens: int, hopper: bool) -> list[Row]:
    """Those that the recipe has room for, and whose tiles are near enough to the class's number of `tokens`."""
    base = HopperProduct if hopper else PortableProduct
    rows = (HOPPER_APART if recipe.scales_sums else HOPPER) if hopper else PORTABLE
    unsuited = _LONE if recipe.experts else _PAIRED
    fitting = [row for row in rows if row not in unsuited and base.planned(recipe, *row).is_possible()]
    least = min(tokens, max(row[0] for row in fitting)) // 4
    return sorted(row for row in fitting if least <= row[0] <= tokens)

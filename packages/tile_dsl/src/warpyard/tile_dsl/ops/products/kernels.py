"""The configurations of the two kernels, and which of them a product may use."""

from __future__ import annotations

from functools import cache

from warpyard.launcher import Kernel

from ..wisdom import tunable
from .hopper import HopperProduct
from .portable import PortableProduct
from .recipe import Recipe

HOPPER_NAMES = "block_tokens, warp_groups, bands, step_units, batch, shared_kib, depth, team"
HOPPER = {
    8: [(8, 2, 1, 2, 4, 112, 1, 1), (8, 2, 1, 1, 4, 227, 1, 1)],
    16: [(16, 2, 1, 2, 4, 112, 1, 1), (16, 2, 1, 1, 4, 227, 1, 1)],
    32: [(32, 2, 1, 1, 4, 227, 1, 1), (32, 2, 1, 2, 4, 227, 1, 1)],
    64: [(64, 2, 1, 1, 4, 227, 1, 1)],
    128: [(128, 2, 1, 1, 4, 227, 1, 1)],
}
PORTABLE_NAMES = "block_tokens, warp_groups, bands, step_units, shared_kib, residents"
PORTABLE = {tokens: [(tokens, 2, 1, 1, 99, 1)] for tokens in (8, 16, 32, 64)}


def kernel_for(recipe: Recipe, m: int, hopper: bool) -> Kernel:
    tokens = m if not recipe.experts else min(m, 2 * -(-m // recipe.experts))
    return _kernel(recipe, min(max(1 << (tokens - 1).bit_length(), 8), max(HOPPER if hopper else PORTABLE)), hopper)


@cache
def _kernel(recipe: Recipe, tokens: int, hopper: bool) -> Kernel:
    base, names, table = (
        (HopperProduct, HOPPER_NAMES, HOPPER) if hopper else (PortableProduct, PORTABLE_NAMES, PORTABLE)
    )
    return tunable(base, names, table[tokens], suffix=tokens)(recipe)

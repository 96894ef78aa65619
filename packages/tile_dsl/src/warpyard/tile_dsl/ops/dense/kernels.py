"""The configurations of the matrix product's kernels. A cost model chooses among them."""

from __future__ import annotations

from functools import cache

from warpyard.launcher import Kernel

from ...dtypes import data_type
from ..tunables import tunable
from .matmul_hopper import HopperMatmul
from .matmul_portable import PortableMatmul

MATMUL_NAMES = "rows, columns, depth, above, beside, splits, kib"
_FAMILIES = {  # The rows that go with each choice of the other tunables.
    (128, 64, 1, 2, False, 227): (256, 224, 192),
    (128, 64, 1, 1, False, 227): (*range(256, 176, -16), *range(176, 56, -8)),
    (128, 64, 1, 1, True, 227): (256, 224, 192, 160, 144, 128, 112, 96, 80, 64),
    (128, 64, 2, 1, False, 227): (176, 160, 144, 128, 112, 96, 88, 80, 72, 64, 56, 48),
    (192, 64, 1, 1, False, 227): (192, *range(176, 56, -8)),
    (256, 64, 1, 1, False, 227): (144, 112, 96),
    (64, 64, 1, 1, False, 227): (*range(136, 40, -8),),
    (64, 64, 1, 1, True, 227): (128, 112, 96, 80, 64),
    (64, 128, 1, 1, False, 227): (*range(96, 0, -8),),
    (64, 128, 1, 1, True, 227): (80, 64, 48, 32, 16, 8),
    (64, 128, 2, 1, False, 227): (80, 64, 48, 32),
    (64, 64, 1, 1, False, 113): (32, 16, 8),
}
MATMUL = [(rows, *others) for others, heights in _FAMILIES.items() for rows in heights]


@cache
def hopper_matmul(dtype: str, a_along_k: bool, b_along_k: bool, dependent: bool) -> Kernel:
    """Where the rows of A are its inner axis, an odd number of eights would be copied 16 bytes at a time."""
    suited = [each for each in MATMUL if a_along_k or each[0] % 16 == 0 or each[0] == 8]
    return tunable(HopperMatmul, MATMUL_NAMES, suited)(data_type(dtype), a_along_k, b_along_k, dependent)


@cache
def portable_matmul(dtype: str, a_along_k: bool, b_along_k: bool, has_gaps: bool) -> Kernel:
    script = tunable(PortableMatmul, "rows, columns, warps", [(128, 128, 8), (128, 256, 8), (64, 128, 4), (64, 64, 4)])
    return script(data_type(dtype), a_along_k, b_along_k, has_gaps)

"""Where the tensor cores find a matrix in shared memory, given its descriptor."""

from functools import lru_cache

import numpy as np

from .tensor_maps import swizzle
from .types import Array

_SPANS = {0: 0, 1: 128, 2: 128, 4: 64, 6: 32}
"""By bits 61 to 63. `wgmma` has the upper two of them. Mode 1 swizzles pieces of 32 bytes."""


def has_swizzle_mode(descriptor: int) -> bool:
    return descriptor >> 61 in _SPANS


@lru_cache(4096)
def matrix_pieces(descriptor: int, rows: int, transposed: bool, element: int = 2, depth: int = 32) -> Array:
    """The shared address of each 16-byte piece of an operand with `rows` values of m or n, and `depth` bytes of k.

    Pieces come in core matrices of 8. Normally a piece runs along k and they are ordered (row, k piece); transposed,
    it runs along the rows and they are ordered (k, row piece). With a 128-byte swizzle and `stride` 1024, row 9 of
    an untransposed operand is row 1 of the second core matrix, so it starts at 1024 + 128 before swizzling.
    """
    start, leading, stride = ((descriptor >> shift & 0x3FFF) << 4 for shift in (0, 16, 32))
    span, coarse = _SPANS[descriptor >> 61], descriptor >> 61 == 1
    if transposed:
        line, piece, core = np.arange(depth // element)[:, None], np.arange(-(-rows * element // 16)), 8 >> coarse
        across = piece % (span // 16) * 16 + piece // (span // 16) * leading if span else piece * stride
        offsets = line % core * (span or 16) + line // core * (stride if span else leading) + across
    else:
        line = np.arange(rows)[:, None]
        offsets = line % 8 * (span or 16) + line // 8 * stride + np.arange(depth // 16) * (16 if span else leading)
    address = start + offsets.reshape(-1)
    return address ^ (address >> 7 & 3) << 5 if coarse else swizzle(address, span, descriptor >> 49 & 7)

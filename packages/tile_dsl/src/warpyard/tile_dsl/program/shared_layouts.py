"""The layouts that are tried for a shared tensor with no annotation."""

from __future__ import annotations

import math

from ..layout import SharedLayout, Swizzle, shared_layout, shared_panels, shared_row_major
from .tensor import SharedTensor


def candidates(root: SharedTensor) -> list[SharedLayout]:
    """Plainest first. All keep 16-byte pieces of the last axis whole."""
    shape, nbits = root.shape, root.dtype.nbits
    found = [shared_row_major(*shape)]
    if len(shape) < 2 or nbits < 8 or shape[-1] * nbits % 128:
        return found
    nbytes = nbits // 8
    row = shape[-1] * nbytes
    if shape[-2] % 8 == 0:
        found += [shared_panels(shape, nbytes, width) for width in (128, 64, 32) if row % width == 0]
    if row >= 128 and row & row - 1 == 0:
        # Threads that hold several rows each step by 2, 4 or 8 rows; these take the swizzle from higher row bits.
        strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        base, shift = (16 // nbytes).bit_length() - 1, (row // 16).bit_length() - 1
        found += [shared_layout(shape, shape, strides, Swizzle(base, 3, shift + skip)) for skip in range(4)]
    return found

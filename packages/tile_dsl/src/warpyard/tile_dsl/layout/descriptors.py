"""Matrix descriptors: how `wgmma` and `tcgen05` are told the layout of an operand in shared memory."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from warpyard.tile_dsl.layout.boxes import swizzle_bytes
from warpyard.tile_dsl.layout.indexing import LayoutOperationError
from warpyard.tile_dsl.layout.shared import SharedLayout

K_BYTES = 32
_SWIZZLE_MODES = {0: 0, 128: 1, 64: 2, 32: 3}


@dataclass(frozen=True)
class Descriptor:
    """All of a descriptor but the start address. `transposed` means that M or N is contiguous, not K."""

    swizzle: int
    leading_bytes: int
    stride_bytes: int
    transposed: bool

    @property
    def bits(self) -> int:
        """Bits 0 to 13 are left for the start address. It and the two distances are in units of 16 bytes."""
        return self.leading_bytes >> 4 << 16 | self.stride_bytes >> 4 << 32 | _SWIZZLE_MODES[self.swizzle] << 62


@cache
def describe_operand(layout: SharedLayout, nbytes: int, rows: int, transposes: tuple[int, ...] = (2,)) -> Descriptor:
    """The descriptor for every block of `rows` rows and 32 bytes of K in an (M or N, K) layout.

    The hardware reads lines as wide as the swizzle (16 bytes without one), eight to a group. With K contiguous and a
    128-byte swizzle, element (r, k) of a float16 block is at byte (r // 8) * stride + (r % 8) * 128 + 2 * k. The two
    distances are read off the first block, and then all blocks are checked against the formula. M or N may be
    contiguous for the element sizes in `transposes`.
    """
    swizzle = swizzle_bytes(layout, 8 * nbytes)
    line, depth = swizzle or 16, K_BYTES // nbytes
    places = layout.offset(*np.indices(layout.shape)) * nbytes
    blocks = places.reshape(-1, rows, layout.shape[1] // depth, depth).transpose(0, 2, 1, 3)
    transposed = bool(places[0, 1] != nbytes)
    if transposed and nbytes not in transposes:
        raise LayoutOperationError(
            f"this reads {8 * nbytes}-bit operands with K contiguous only; store b as (N, K) and pass its transpose()"
        )
    if transposed:
        blocks = blocks.swapaxes(2, 3)
    starts, per_line = blocks[:, :, :1, :1], line // nbytes
    lines, along = np.indices(blocks.shape[2:])
    next_group = int(blocks[0, 0, 8, 0]) if blocks.shape[2] > 8 else 0
    next_line = int(blocks[0, 0, 0, per_line]) if blocks.shape[3] > per_line else 0
    expected = lines // 8 * next_group + lines % 8 * line + along // per_line * next_line + along % per_line * nbytes
    if not np.array_equal(blocks, starts + expected) or np.any(starts % 16) or next_group % 16 or next_line % 16:
        raise LayoutOperationError(
            f"the tensor core cannot read {layout}; use shared_row_major_swizzle, or leave the layout to inference"
        )
    if transposed and not swizzle:
        return Descriptor(swizzle, next_group, next_line, transposed)
    return Descriptor(swizzle, next_line or 16, next_group, transposed)

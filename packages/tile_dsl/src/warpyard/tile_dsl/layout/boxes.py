"""How the tensor copy engine (TMA) covers a shared layout with boxes."""

import itertools
import math
from dataclasses import dataclass
from functools import cache

from warpyard.tile_dsl.layout.indexing import LayoutOperationError, Shape
from warpyard.tile_dsl.layout.shared import SharedLayout

MAX_BOX_EXTENT = 256
BOX_ALIGNMENT = 128


@dataclass(frozen=True)
class Boxes:
    """One copy instruction moves a box of `extents` along `axes`, innermost first; there is one per origin.

    A [64, 128] float16 tile in two swizzled panels has axes (1, 0), extents (64, 64) and origins (0, 0) and (0, 64).
    """

    axes: Shape
    extents: Shape
    swizzle: int
    origins: tuple[Shape, ...]


def swizzle_bytes(layout: SharedLayout, nbits: int) -> int:
    """The width of the hardware swizzle that the layout has: 32, 64 or 128, or 0 for none."""
    swizzle = layout.optional_swizzle
    if swizzle is None:
        return 0
    if nbits << swizzle.base != 128 or swizzle.shift != 3 or swizzle.bits > 3:
        raise LayoutOperationError(
            f"{swizzle} on {nbits}-bit elements is none of the hardware's 32-, 64- and 128-byte swizzles; "
            "use shared_row_major_swizzle, or leave the layout to inference"
        )
    return 16 << swizzle.bits


def _largest_divisor(size: int, limit: int, unit_bits: int, multiple_bits: int) -> int:
    """The largest divisor of `size` up to `limit`; if it is a proper one, it spans a multiple of `multiple_bits`."""
    if size <= limit:
        return size
    return next((n for n in range(limit, 1, -1) if size % n == 0 and n * unit_bits % multiple_bits == 0), 1)


@cache
def cover_with_boxes(layout: SharedLayout, nbits: int, inner_axis: int) -> Boxes:
    """The fewest boxes that fill the layout. `inner_axis` is the one that is contiguous in global memory."""
    swizzle = swizzle_bytes(layout, nbits)
    lowest = {axis: modes[-1] for axis, modes in enumerate(layout.axis_modes) if modes}
    if inner_axis not in lowest or lowest[inner_axis].stride != 1:
        raise LayoutOperationError(
            f"TMA cannot transpose: axis {inner_axis} is contiguous in global memory, but not in {layout}"
        )
    run = lowest.pop(inner_axis).size
    longest = swizzle * 8 // nbits if swizzle else MAX_BOX_EXTENT * max(nbits, 8) // nbits
    box = {inner_axis: _largest_divisor(run, longest, nbits, 8 * (swizzle or BOX_ALIGNMENT))}
    row_bits = box[inner_axis] * nbits
    if row_bits % 128 or (swizzle and row_bits != 8 * swizzle):
        raise LayoutOperationError(f"TMA writes rows of {swizzle or 'a multiple of 16'} bytes, which {layout} lacks")
    for axis, (size, stride) in sorted(lowest.items(), key=lambda item: item[1].stride):
        if stride == math.prod(box.values()):
            box[axis] = _largest_divisor(size, MAX_BOX_EXTENT, stride * nbits, 8 * BOX_ALIGNMENT)
    origins = tuple(itertools.product(*(range(0, n, box.get(axis, 1)) for axis, n in enumerate(layout.shape))))
    if any(layout.offset(*origin) * nbits % (8 * BOX_ALIGNMENT) for origin in origins):
        raise LayoutOperationError(f"TMA needs each contiguous piece of {layout} to start at a multiple of 128 bytes")
    return Boxes(tuple(box), tuple(box.values()), swizzle, origins)

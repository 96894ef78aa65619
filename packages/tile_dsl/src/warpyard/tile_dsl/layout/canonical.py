"""The shared layouts that Blackwell's tensor core reads, by their swizzle and their contiguous axis."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum

from warpyard.tile_dsl.dtypes import DataType
from warpyard.tile_dsl.layout.indexing import LayoutOperationError, as_shape
from warpyard.tile_dsl.layout.shared import SharedLayout, shared_layout, shared_panels


class Tcgen05SwizzleMode(Enum):
    """The values are those in a matrix descriptor."""

    NO_SWIZZLE = 0
    B32_SWIZZLE = 6
    B64_SWIZZLE = 4
    B128_SWIZZLE = 2


_PANEL_BYTES = dict(zip(Tcgen05SwizzleMode, (16, 32, 64, 128), strict=True))


@dataclass(frozen=True)
class CanonicalSharedLayout:
    layout: SharedLayout
    major_kind: str
    swizzle_mode: Tcgen05SwizzleMode

    def as_shared_layout(self) -> SharedLayout:
        """What `annotate_layout` takes."""
        return self.layout


def generate_canonical_layout(
    shape: Sequence[int], dtype: DataType, major_kind: str, swizzle_mode: Tcgen05SwizzleMode
) -> CanonicalSharedLayout:
    """For an (M or N, K) operand. `major_kind` names its contiguous axis: "K" or "MN"."""
    extents = as_shape(shape)
    if major_kind not in ("K", "MN") or not isinstance(swizzle_mode, Tcgen05SwizzleMode):
        raise LayoutOperationError(
            f'expected "K" or "MN" and a Tcgen05SwizzleMode, not {major_kind!r}, {swizzle_mode!r}'
        )
    if len(extents) != 2 or dtype.nbits < 8:
        raise LayoutOperationError(f"expected two axes and elements of whole bytes, not {dtype}{list(extents)}")
    panel = _PANEL_BYTES[swizzle_mode]
    width, (lines, along) = panel // dtype.nbytes, extents if major_kind == "K" else extents[::-1]
    if lines % 8 or along % width:
        raise LayoutOperationError(
            f"{major_kind}-major {dtype} with {swizzle_mode.name} needs a multiple of {width} along the contiguous "
            f"axis and of 8 along the other, not {list(extents)}"
        )
    layout = shared_panels([lines, along], dtype.nbytes, panel)
    if major_kind == "MN" and swizzle_mode is Tcgen05SwizzleMode.NO_SWIZZLE:
        layout = shared_layout([lines, along], [lines // 8, 8, along // width, width], [8 * along, width, 8 * width, 1])
    return CanonicalSharedLayout(layout if major_kind == "K" else layout.transpose(), major_kind, swizzle_mode)

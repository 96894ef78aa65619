"""Views of shared memory as TMA and `wgmma` see them: a start address and a layout of their own."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from ..layout import LayoutOperationError, SharedLayout, shared_panels, shared_row_major
from ..layout.shared import Mode
from ..program import Facts, Instruction, ScriptError, SharedTensor


def _low_modes(modes: Sequence[Mode], span: int, grain: int) -> list[Mode]:
    """The modes of `span` consecutive indices that start at any multiple of `grain`."""
    kept: list[Mode] = []
    for at in reversed(range(len(modes))):
        size, stride = modes[at]
        taken = min(size, span)
        carries = at > 0 and grain != 0 and (grain % taken or size % taken)
        if span % taken or carries:
            raise LayoutOperationError("the slice does not start and end where the panels of the shared layout do")
        kept.insert(0, Mode(taken, stride))
        span, grain = span // taken, grain // taken
    return kept


def window_layout(facts: Facts, view: SharedTensor, parts: int = 1) -> SharedLayout:
    """Offsets from the view's first element, if the root's layout makes them the same wherever the view lies.

    With `parts`, the same for each of that many equal pieces along the first axis.
    """
    whole, axes = view.root.root_layout, []
    for at, (axis, span) in enumerate(zip(view.dims, view.shape, strict=True)):
        grain = facts.divisor(view.offsets[axis])
        if at == 0 and parts > 1:
            span //= parts
            grain = math.gcd(grain, span)
        axes.append(_low_modes(whole.axis_modes[axis], span, grain))
    return SharedLayout.from_axes(axes, whole.optional_swizzle)


def require_alignment(facts: Facts, view: SharedTensor, nbytes: int) -> None:
    start = view.root.root_layout.offset(*view.offsets)
    if facts.divisor(start) * view.dtype.nbits % (8 * nbytes):
        raise LayoutOperationError(f"{view!r} may not start at a multiple of {nbytes} bytes")


def layouts_along(view: SharedTensor, inner: int) -> list[SharedLayout]:
    """Layouts of the root in which axis `inner` of the view is contiguous and each such view starts at 128 bytes."""
    root, nbits = view.root, view.dtype.nbits
    others = [axis for axis in range(root.rank) if axis not in view.dims]
    order = [*others, *(axis for axis in sorted(view.dims) if axis != view.dims[inner]), view.dims[inner]]
    shape = [root.shape[axis] for axis in order]
    plain = shared_row_major(*shape[len(others) :])
    step = math.lcm(1024, nbits) // nbits
    spaced = [
        [Mode(n, -(-plain.size // step) * step * math.prod(shape[at + 1 : len(others)]))]
        for at, n in enumerate(shape[: len(others)])
    ]
    found = [SharedLayout.from_axes([*spaced, *plain.axis_modes])]
    if view.rank > 1 and nbits >= 8 and shape[-2] % 8 == 0:
        widths = (width for width in (128, 64, 32, 16) if shape[-1] * nbits % (8 * width) == 0)
        found += [shared_panels(shape, nbits // 8, width) for width in widths]
    return [layout.permute([order.index(axis) for axis in range(root.rank)]) for layout in found]


def cost_or_refusal(user: Instruction, view: SharedTensor, cost: Callable[[], Any]) -> float:
    """Infinite if the layout being tried cannot work; if the user chose that layout, they are told why."""
    try:
        return cost()
    except LayoutOperationError as error:
        if view.root.pinned_at is not None:
            raise ScriptError(str(error), view.root.pinned_at, user.where) from None
        return math.inf

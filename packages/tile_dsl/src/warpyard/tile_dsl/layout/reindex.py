"""Register layouts under other indices, with every element staying in its thread and slot."""

import math
from collections.abc import Callable, Sequence

from warpyard.tile_dsl.layout.indexing import LayoutOperationError, as_axes, as_permutation, as_shape, row_major_strides
from warpyard.tile_dsl.layout.register import Digit, RegisterLayout


def _mapped(layout: RegisterLayout, shape: Sequence[int], move: Callable[[int, Digit], list[Digit]]) -> RegisterLayout:
    def moved(digits: Sequence[Digit]) -> list[Digit]:
        return [new for d in digits for new in ([d] if d.axis is None else move(d.axis, d))]

    return RegisterLayout.from_digits(shape, moved(layout.thread_digits), moved(layout.slot_digits))


def permute(layout: RegisterLayout, dims: Sequence[int]) -> RegisterLayout:
    axes = as_permutation(dims, len(layout.shape))
    return _mapped(layout, [layout.shape[axis] for axis in axes], lambda axis, d: [d._replace(axis=axes.index(axis))])


def squeeze(layout: RegisterLayout, dims: int | Sequence[int]) -> RegisterLayout:
    axes = as_axes(dims, len(layout.shape))
    if any(layout.shape[axis] != 1 for axis in axes):
        raise LayoutOperationError(f"axes {list(axes)} of shape {list(layout.shape)} are not all of extent 1")
    return layout.with_shape([extent for axis, extent in enumerate(layout.shape) if axis not in axes])


def unsqueezed_shape(shape: Sequence[int], dims: int | Sequence[int]) -> list[int]:
    """The shape with axes of extent 1 at `dims`, which count in the result."""
    rank = len(shape) + (1 if isinstance(dims, int) else len(dims))
    axes, extents = as_axes(dims, rank), iter(shape)
    return [1 if axis in axes else next(extents) for axis in range(rank)]


def unsqueeze(layout: RegisterLayout, dims: int | Sequence[int]) -> RegisterLayout:
    return layout.with_shape(unsqueezed_shape(layout.shape, dims))


def reshape(layout: RegisterLayout, shape: Sequence[int]) -> RegisterLayout:
    """Row-major re-indexing. Each new axis must begin where a mode begins or splits evenly."""
    extents = as_shape(shape)
    if math.prod(extents) != layout.size:
        raise LayoutOperationError(f"cannot reshape {list(layout.shape)} to {list(extents)}: the sizes differ")
    old_strides, new_strides = row_major_strides(layout.shape), row_major_strides(extents)

    def cut(_: int, digit: Digit) -> list[Digit]:
        pieces = []
        for axis, stride in enumerate(new_strides):
            low, high = max(digit.step, stride), min(digit.step * digit.size, stride * extents[axis])
            if low < high:
                if high % low or low % stride or low % digit.step:
                    raise LayoutOperationError(f"the modes of {layout} do not split evenly into {list(extents)}")
                pieces.append(Digit(high // low, axis, low // stride))
        return pieces

    flat = _mapped(layout, [layout.size], lambda axis, d: [Digit(d.size, 0, d.step * old_strides[axis])])
    return _mapped(flat, extents, cut)


def flatten(layout: RegisterLayout, start_dim: int = 0, end_dim: int = -1) -> RegisterLayout:
    """Merges the axes from `start_dim` to `end_dim`, both included."""
    shape = layout.shape
    (start,), (end,) = as_axes(start_dim, len(shape)), as_axes(end_dim, len(shape))
    if start > end:
        raise LayoutOperationError(f"start_dim {start_dim} comes after end_dim {end_dim}")
    return layout.with_shape([*shape[:start], math.prod(shape[start : end + 1]), *shape[end + 1 :]])


def concat(lhs: RegisterLayout, rhs: RegisterLayout) -> RegisterLayout:
    """The axes of `lhs`, then those of `rhs`; `lhs` is the more significant for thread and slot."""
    return lhs.with_shape(lhs.shape + (1,) * len(rhs.shape)) * rhs

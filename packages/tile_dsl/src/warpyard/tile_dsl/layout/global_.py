"""Global layouts: where each element of a tensor lies in global memory. Extents may be run-time scalars."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

from warpyard.tile_dsl.layout.indexing import (
    LayoutOperationError,
    as_axes,
    check_rank,
    row_major_strides,
    scaled,
    total,
)


@dataclass(frozen=True, eq=False)
class GlobalLayout:
    """A map from indices to an element offset below `size`. `strides` is set where the map is a dot product."""

    shape: tuple[Any, ...]
    size: Any
    f_offset: Callable[[Sequence[Any]], Any]
    strides: tuple[Any, ...] | None = None

    @staticmethod
    def create(shape: Sequence[Any], size: Any, f_offset: Callable[[Sequence[Any]], Any]) -> GlobalLayout:
        """`f_offset` takes the list of indices."""
        return GlobalLayout(tuple(shape), size, f_offset)

    def __call__(self, *indices: Any) -> Any:
        check_rank(indices, self.shape)
        return self.f_offset(list(indices))

    def __mul__(self, inner: GlobalLayout) -> GlobalLayout:
        return global_compose(self, inner)


def _strided(shape: Sequence[Any], strides: Sequence[Any], size: Any) -> GlobalLayout:
    steps = tuple(strides)
    return GlobalLayout(tuple(shape), size, lambda indices: total(map(scaled, indices, steps)), steps)


def global_row_major(*shape: Any) -> GlobalLayout:
    return _strided(shape, row_major_strides(shape), reduce(scaled, shape) if shape else 1)


def global_column_major(*shape: Any) -> GlobalLayout:
    return _strided(shape, row_major_strides(shape[::-1])[::-1], reduce(scaled, shape) if shape else 1)


def global_strides(shape: Sequence[Any], strides: Sequence[Any]) -> GlobalLayout:
    if len(shape) != len(strides):
        raise LayoutOperationError(f"a shape of rank {len(shape)} needs {len(shape)} strides, not {len(strides)}")
    last = total(scaled(extent - 1, stride) for extent, stride in zip(shape, strides, strict=True))
    return _strided(shape, strides, last + 1)


def global_slice(
    layout: GlobalLayout, offsets: Sequence[Any], dims: Sequence[int], shape: Sequence[Any]
) -> GlobalLayout:
    """The window of this shape that starts at `offsets`, with its axis k along `dims[k]`."""
    check_rank(offsets, layout.shape)
    axes, origin = as_axes(dims, len(layout.shape)), tuple(offsets)
    check_rank(axes, shape)

    def offset(indices: Sequence[Any]) -> Any:
        moved = list(origin)
        for axis, index in zip(axes, indices, strict=True):
            moved[axis] = moved[axis] + index
        return layout(*moved)

    return GlobalLayout(tuple(shape), layout.size, offset)


def global_compose(lhs: GlobalLayout, rhs: GlobalLayout, *others: GlobalLayout) -> GlobalLayout:
    """Copies of `rhs` arranged by `lhs`, and so on inwards."""
    if len(lhs.shape) != len(rhs.shape):
        raise LayoutOperationError(f"cannot compose global layouts of ranks {len(lhs.shape)} and {len(rhs.shape)}")

    def offset(indices: Sequence[Any]) -> Any:
        pairs = list(zip(indices, rhs.shape, strict=True))
        return lhs(*(i // n for i, n in pairs)) * rhs.size + rhs(*(i % n for i, n in pairs))

    composed = GlobalLayout(tuple(map(scaled, lhs.shape, rhs.shape)), lhs.size * rhs.size, offset)
    return global_compose(composed, *others) if others else composed

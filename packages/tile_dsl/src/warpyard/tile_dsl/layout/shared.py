"""Shared layouts: where each element of a tensor lies in shared memory."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from warpyard.tile_dsl.layout.indexing import (
    LayoutOperationError,
    Shape,
    as_axes,
    as_permutation,
    as_shape,
    check_rank,
    digit_of,
    draw_grid,
    place_modes,
    row_major_strides,
    scaled,
    total,
)
from warpyard.tile_dsl.layout.reindex import unsqueezed_shape


@dataclass(frozen=True)
class Swizzle:
    """XORs the `bits`-wide field at bit `base + shift` of an element offset into the field at bit `base`.

    Swizzle(3, 3, 3) sends 202 = 0b011_001_010 to 0b011_010_010 = 210: the row number, 3, is XORed into the number
    of the 8-element chunk, so that one column of chunks is spread over all banks.
    """

    base: int
    bits: int
    shift: int

    def __post_init__(self) -> None:
        if min(self.base, self.bits, self.shift) < 0 or (self.bits and not self.shift):
            raise LayoutOperationError(f"{self} needs a base and bits of at least 0 and a positive shift")

    def __call__(self, offset: Any) -> Any:
        return offset ^ ((offset >> self.shift) & ((1 << self.bits) - 1 << self.base)) if self.bits else offset


class Mode(NamedTuple):
    size: int
    stride: int


@dataclass(frozen=True)
class SharedLayout:
    """The offset of an element is the sum of digit x stride over the modes, then swizzled."""

    shape: Shape
    mode_shape: Shape
    mode_strides: Shape
    optional_swizzle: Swizzle | None = None

    def __post_init__(self) -> None:
        if len(self.mode_shape) != len(self.mode_strides) or any(stride < 0 for stride in self.mode_strides):
            raise LayoutOperationError(
                f"modes {list(self.mode_shape)} need one non-negative stride each, not {list(self.mode_strides)}"
            )
        place_modes(self.shape, self.mode_shape)

    @staticmethod
    def from_axes(axes: Sequence[Sequence[Mode]], swizzle: Swizzle | None = None) -> SharedLayout:
        """The canonical layout with these modes on each axis, most significant first."""
        modes = [mode for axis in axes for mode in _merged(axis)]
        return SharedLayout(
            tuple(math.prod(size for size, _ in axis) for axis in axes),
            tuple(mode.size for mode in modes),
            tuple(mode.stride for mode in modes),
            swizzle if swizzle and swizzle.bits else None,
        )

    @cached_property
    def axis_modes(self) -> tuple[tuple[Mode, ...], ...]:
        axes: list[list[Mode]] = [[] for _ in self.shape]
        places = place_modes(self.shape, self.mode_shape)
        for (axis, _), size, stride in zip(places, self.mode_shape, self.mode_strides, strict=True):
            if size > 1:
                axes[axis].append(Mode(size, stride))
        return tuple(map(tuple, axes))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def offset(self, *indices: Any) -> Any:
        """The element offset before the swizzle."""
        check_rank(indices, self.shape)
        terms = []
        for index, extent, modes in zip(indices, self.shape, self.axis_modes, strict=True):
            step = extent
            for size, stride in modes:
                step //= size
                terms.append(scaled(digit_of(index, step, size, extent), stride))
        return total(terms)

    def __call__(self, *indices: Any) -> Any:
        offset = self.offset(*indices)
        return self.optional_swizzle(offset) if self.optional_swizzle else offset

    def count_size(self) -> int:
        """The largest offset plus one."""
        span = 1 + sum((size - 1) * stride for modes in self.axis_modes for size, stride in modes)
        swizzle = self.optional_swizzle
        if swizzle is None or (span == self.size and span % (1 << swizzle.base + swizzle.bits) == 0):
            return span
        return int(np.max(self(*np.indices(self.shape, sparse=True)))) + 1

    def slice(self, retain_dims: Sequence[int]) -> SharedLayout:
        """The layout of the elements whose index is 0 on all other axes."""
        axes = as_axes(retain_dims, len(self.shape))
        return SharedLayout.from_axes([self.axis_modes[axis] for axis in axes], self.optional_swizzle)

    def permute(self, dims: Sequence[int]) -> SharedLayout:
        return self.slice(as_permutation(dims, len(self.shape)))

    def transpose(self) -> SharedLayout:
        return self.permute([1, 0])

    def unsqueeze(self, dims: int | Sequence[int]) -> SharedLayout:
        return replace(self, shape=tuple(unsqueezed_shape(self.shape, dims)))

    def prepend_dim(self, extent: int) -> SharedLayout:
        """`extent` copies, one after another, along a new first axis."""
        copies = Mode(as_shape([extent])[0], self.count_size())
        return SharedLayout.from_axes([[copies], *self.axis_modes], self.optional_swizzle)

    def apply_swizzle(self, swizzle: Swizzle) -> SharedLayout:
        if self.optional_swizzle is not None:
            raise LayoutOperationError(f"the layout is already swizzled by {self.optional_swizzle}")
        return SharedLayout.from_axes(self.axis_modes, swizzle)

    def visualize(self) -> str:
        """A table with the offset of each element."""
        cells = [str(self(*indices)) for indices in itertools.product(*map(range, self.shape))]
        return draw_grid(repr(self), self.shape, cells)


def _merged(modes: Sequence[Mode]) -> list[Mode]:
    merged: list[Mode] = []
    for size, stride in modes:
        if size > 1:
            follows = bool(merged) and merged[-1].stride == size * stride
            merged.append(Mode(size * merged.pop().size if follows else size, stride))
    return merged


def shared_layout(
    shape: Sequence[int],
    mode_shape: Sequence[int],
    mode_strides: Sequence[int],
    optional_swizzle: Swizzle | None = None,
) -> SharedLayout:
    raw = SharedLayout(as_shape(shape), as_shape(mode_shape), tuple(mode_strides))
    return SharedLayout.from_axes(raw.axis_modes, optional_swizzle)


def shared_row_major(*shape: int) -> SharedLayout:
    return shared_layout(shape, shape, row_major_strides(as_shape(shape)))


def shared_column_major(*shape: int) -> SharedLayout:
    return shared_layout(shape, shape, row_major_strides(as_shape(shape)[::-1])[::-1])


def shared_compose(lhs: SharedLayout, rhs: SharedLayout) -> SharedLayout:
    """Copies of `rhs` arranged by `lhs`. Swizzles are dropped."""
    rank = max(len(lhs.shape), len(rhs.shape))
    outer, inner = (((),) * (rank - len(side.shape)) + side.axis_modes for side in (lhs, rhs))
    span = replace(rhs, optional_swizzle=None).count_size()
    return SharedLayout.from_axes(
        [[*(Mode(size, stride * span) for size, stride in a), *b] for a, b in zip(outer, inner, strict=True)]
    )


def shared_permute(layout: SharedLayout, dims: Sequence[int]) -> SharedLayout:
    return layout.permute(dims)


def shared_reshape(layout: SharedLayout, new_shape: Sequence[int]) -> SharedLayout:
    """Row-major re-indexing, with every element staying at its offset."""
    shape = as_shape(new_shape)
    if math.prod(shape) != layout.size:
        raise LayoutOperationError(f"cannot reshape {list(layout.shape)} to {list(shape)}: the sizes differ")
    modes = _merged([mode for axis in layout.axis_modes for mode in axis])
    axes: list[list[Mode]] = []
    for left in shape:
        axes.append([])
        while left > 1:
            size, stride = modes.pop(0)
            taken = min(size, left)
            if size % taken or left % taken:
                raise LayoutOperationError(f"the modes of {layout} do not split evenly into {list(shape)}")
            axes[-1].append(Mode(taken, stride * size // taken))
            if taken < size:
                modes.insert(0, Mode(size // taken, stride))
            left //= taken
    return SharedLayout.from_axes(axes, layout.optional_swizzle)


def shared_panels(shape: Sequence[int], dtype_nbytes: int, panel_nbytes: int) -> SharedLayout:
    """(..., m, n) as m-row panels `panel_nbytes` wide, swizzled as TMA writes them and as `wgmma` reads them."""
    *leading, rows, columns = as_shape(shape)
    width = panel_nbytes // dtype_nbytes
    swizzle = Swizzle((16 // dtype_nbytes).bit_length() - 1, (panel_nbytes // 16).bit_length() - 1, 3)
    outer = [stride * rows * columns for stride in row_major_strides(leading)]
    return shared_layout(shape, [*leading, rows, columns // width, width], [*outer, width, rows * width, 1], swizzle)


def shared_row_major_swizzle(shape: Sequence[int], dtype_nbytes: int) -> SharedLayout:
    """The widest panels (128 bytes at most) that divide a row; `ldmatrix` reads them without bank conflicts."""
    extents = as_shape(shape)
    if dtype_nbytes not in (1, 2, 4, 8, 16):
        raise LayoutOperationError(f"dtype_nbytes is 1, 2, 4, 8 or 16, not {dtype_nbytes!r}")
    if len(extents) < 2 or extents[-2] % 8 or extents[-1] * dtype_nbytes % 16:
        raise LayoutOperationError(
            f"a swizzled layout needs a multiple of 8 rows, each a multiple of 16 bytes, "
            f"not shape {list(extents)} of {dtype_nbytes}-byte elements"
        )
    return shared_panels(extents, dtype_nbytes, math.gcd(extents[-1] * dtype_nbytes, 128))

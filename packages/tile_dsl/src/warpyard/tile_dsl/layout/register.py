"""Register layouts: which thread holds each element of a tile, and in which of its slots."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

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
    scaled,
    total,
)


class Digit(NamedTuple):
    """One digit of a thread or slot number. Adding 1 to it moves `step` along `axis`; with no axis, to a copy."""

    size: int
    axis: int | None
    step: int


Digits = tuple[Digit, ...]


@dataclass(frozen=True)
class RegisterLayout:
    """A map from the elements of a tile to (thread, slot), in canonical form.

    `local(2, 1).spatial(8, 4).local(1, 2)`, the accumulator of `mma.sync`, has shape (16, 8) and modes (2, 8, 4, 2).
    Element (9, 5) has the digits (1, 1, 2, 1). Spatial modes (1, 2) put it in thread 1*4 + 2, and local modes
    (0, 3) in slot 1*2 + 1. A spatial entry -r is a digit of radix r that selects among r copies.
    """

    shape: Shape
    mode_shape: Shape
    spatial_modes: Shape
    local_modes: Shape

    def __post_init__(self) -> None:
        used = sorted([mode for mode in self.spatial_modes if mode >= 0] + list(self.local_modes))
        if used != list(range(len(self.mode_shape))):
            raise LayoutOperationError(
                f"each of the {len(self.mode_shape)} modes must stand once in spatial_modes "
                f"{list(self.spatial_modes)} or local_modes {list(self.local_modes)}"
            )
        place_modes(self.shape, self.mode_shape)

    @staticmethod
    def from_digits(
        shape: Iterable[int], thread_digits: Iterable[Sequence[Any]], slot_digits: Iterable[Sequence[Any]]
    ) -> RegisterLayout:
        """The canonical layout whose thread and slot numbers have these digits, most significant first."""
        return _canonical(tuple(shape), _merged(thread_digits), _merged(slot_digits))

    def _digits(self, modes: Shape) -> Digits:
        places = place_modes(self.shape, self.mode_shape)
        return tuple(Digit(-m, None, 0) if m < 0 else Digit(self.mode_shape[m], *places[m]) for m in modes)

    @cached_property
    def thread_digits(self) -> Digits:
        return self._digits(self.spatial_modes)

    @cached_property
    def slot_digits(self) -> Digits:
        return self._digits(self.local_modes)

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def spatial_shape(self) -> list[int]:
        return [digit.size for digit in self.thread_digits]

    @cached_property
    def local_shape(self) -> list[int]:
        return [digit.size for digit in self.slot_digits]

    @cached_property
    def spatial_size(self) -> int:
        return math.prod(self.spatial_shape)

    @cached_property
    def local_size(self) -> int:
        return math.prod(self.local_shape)

    @cached_property
    def num_replicas(self) -> int:
        """How many threads hold each element."""
        return self.spatial_size * self.local_size // self.size

    def _indices(self, digits: Digits, number: Any) -> list[Any]:
        terms: list[list[Any]] = [[] for _ in self.shape]
        for digit, weight in weighted(digits):
            if digit.axis is not None:
                terms[digit.axis].append(scaled(digit_of(number, weight, digit.size), digit.step))
        return [total(axis_terms) for axis_terms in terms]

    def _number(self, digits: Digits, indices: Sequence[Any]) -> Any:
        check_rank(indices, self.shape)
        return total(
            scaled(digit_of(indices[digit.axis], digit.step, digit.size, self.shape[digit.axis]), weight)
            for digit, weight in weighted(digits)
            if digit.axis is not None
        )

    def thread_indices(self, thread: Any) -> list[Any]:
        """The element in slot 0 of a thread. Adding `slot_indices(s)` gives the element in its slot s."""
        return self._indices(self.thread_digits, thread)

    def slot_indices(self, slot: Any) -> list[Any]:
        """The element in a slot of thread 0."""
        return self._indices(self.slot_digits, slot)

    @cached_property
    def slot_table(self) -> tuple[Shape, ...]:
        return tuple(tuple(self.slot_indices(slot)) for slot in range(self.local_size))

    def replica_index(self, thread: Any) -> Any:
        """Zero for the first of the threads that hold the same elements, and positive for the others."""
        copies = ((digit, weight) for digit, weight in weighted(self.thread_digits) if digit.axis is None)
        return total(scaled(digit_of(thread, weight, digit.size), weight) for digit, weight in copies)

    def first_thread(self, indices: Sequence[Any]) -> Any:
        return self._number(self.thread_digits, indices)

    def get_spatial(self, indices: Sequence[Any]) -> list[Any]:
        """Every thread that holds the element, in ascending order."""
        copies = [range(0, d.size * weight, weight) for d, weight in weighted(self.thread_digits) if d.axis is None]
        first = self.first_thread(indices)
        return [total([sum(offsets), first]) for offsets in itertools.product(*copies)]

    def get_local(self, indices: Sequence[Any]) -> Any:
        return self._number(self.slot_digits, indices)

    def get_global(self, *, spatial_index: Any, local_index: Any) -> list[Any]:
        parts = zip(self.slot_indices(local_index), self.thread_indices(spatial_index), strict=True)
        return [total(part) for part in parts]

    def with_shape(self, shape: Sequence[int]) -> RegisterLayout:
        """The same modes under a shape that differs by axes of extent 1."""
        return register_layout(shape, self.mode_shape, self.spatial_modes, self.local_modes)

    def local(self, *shape: int, ranks: Sequence[int] | None = None) -> RegisterLayout:
        return compose(self, local(*shape, ranks=ranks))

    def spatial(self, *shape: int, ranks: Sequence[int] | None = None) -> RegisterLayout:
        return compose(self, spatial(*shape, ranks=ranks))

    def column_local(self, *shape: int) -> RegisterLayout:
        return compose(self, column_local(*shape))

    def column_spatial(self, *shape: int) -> RegisterLayout:
        return compose(self, column_spatial(*shape))

    def reduce_to(self, shape: Sequence[int]) -> RegisterLayout:
        """The layout that an operand of this shape needs in order to be broadcast to this layout."""
        wanted = as_shape(shape)
        padded = (1,) * (len(self.shape) - len(wanted)) + wanted
        if len(padded) != len(self.shape) or any(a not in (1, b) for a, b in zip(padded, self.shape, strict=True)):
            raise LayoutOperationError(f"shape {list(wanted)} does not broadcast to {list(self.shape)}")
        return reduce(self, [axis for axis, extent in enumerate(padded) if extent == 1]).with_shape(wanted)

    def __mul__(self, inner: RegisterLayout) -> RegisterLayout:
        return compose(self, inner)

    def __truediv__(self, inner: RegisterLayout) -> RegisterLayout:
        return divide(self, inner)

    def visualize(self) -> str:
        """A table with `thread: slot` for each element."""
        cells = []
        for indices in itertools.product(*map(range, self.shape)):
            threads = self.get_spatial(indices)
            cells.append(f"{threads[0] if len(threads) == 1 else threads}: {self.get_local(indices)}")
        return draw_grid(repr(self), self.shape, cells)


def weighted(digits: Digits) -> list[tuple[Digit, int]]:
    """Each digit with its place value in the thread or slot number."""
    return [(digit, math.prod(d.size for d in digits[at + 1 :])) for at, digit in enumerate(digits)]


def _merged(digits: Iterable[Sequence[Any]]) -> Digits:
    merged: list[Digit] = []
    for size, axis, step in digits:
        digit = Digit(size, axis, 0 if axis is None else step)
        if merged and size > 1 and merged[-1].axis == axis and merged[-1].step == size * digit.step:
            digit = digit._replace(size=size * merged.pop().size)
        if size > 1:
            merged.append(digit)
    return tuple(merged)


@lru_cache(maxsize=8192)
def _canonical(shape: Shape, threads: Digits, slots: Digits) -> RegisterLayout:
    modes = sorted((d for d in threads + slots if d.axis is not None), key=lambda d: (d.axis, -d.step))
    spatial_modes = tuple(-d.size if d.axis is None else modes.index(d) for d in threads)
    local_modes = tuple(-d.size if d.axis is None else modes.index(d) for d in slots)
    layout = RegisterLayout(shape, tuple(d.size for d in modes), spatial_modes, local_modes)
    if (layout.thread_digits, layout.slot_digits) != (threads, slots):
        raise LayoutOperationError(f"digits {threads} and {slots} do not cover shape {list(shape)} exactly once")
    return layout


def register_layout(
    shape: Sequence[int], mode_shape: Sequence[int], spatial_modes: Sequence[int], local_modes: Sequence[int]
) -> RegisterLayout:
    """The canonical form of the layout with these fields."""
    raw = RegisterLayout(as_shape(shape), as_shape(mode_shape), tuple(spatial_modes), tuple(local_modes))
    return RegisterLayout.from_digits(raw.shape, raw.thread_digits, raw.slot_digits)


def _axis_digits(shape: Shape, ranks: Sequence[int] | None) -> list[Digit]:
    order = range(len(shape)) if ranks is None else as_permutation(ranks, len(shape))
    return [Digit(shape[axis], axis, 1) for axis in sorted(range(len(shape)), key=order.__getitem__)]


def spatial(*shape: int, ranks: Sequence[int] | None = None) -> RegisterLayout:
    """One element per thread. `ranks[axis]` is the significance of an axis, 0 being the slowest."""
    extents = as_shape(shape)
    return RegisterLayout.from_digits(extents, _axis_digits(extents, ranks), ())


def local(*shape: int, ranks: Sequence[int] | None = None) -> RegisterLayout:
    """Every element in one thread."""
    extents = as_shape(shape)
    return RegisterLayout.from_digits(extents, (), _axis_digits(extents, ranks))


def column_spatial(*shape: int) -> RegisterLayout:
    return spatial(*shape, ranks=range(len(shape))[::-1])


def column_local(*shape: int) -> RegisterLayout:
    return local(*shape, ranks=range(len(shape))[::-1])


def replicated(*shape: int, num_workers: int) -> RegisterLayout:
    """The whole tile in each of `num_workers` threads."""
    extents, (copies,) = as_shape(shape), as_shape([num_workers])
    return RegisterLayout.from_digits(extents, [Digit(copies, None, 0)], _axis_digits(extents, None))


def _with_rank(layout: RegisterLayout, rank: int) -> RegisterLayout:
    missing = rank - len(layout.shape)
    return layout.with_shape((1,) * missing + layout.shape) if missing > 0 else layout


def _same_rank(a: RegisterLayout, b: RegisterLayout) -> tuple[RegisterLayout, RegisterLayout]:
    for layout in (a, b):
        if not isinstance(layout, RegisterLayout):
            raise LayoutOperationError(f"expected a RegisterLayout, not {type(layout).__name__}")
    return _with_rank(a, len(b.shape)), _with_rank(b, len(a.shape))


@lru_cache(maxsize=8192)
def compose(outer: RegisterLayout, inner: RegisterLayout) -> RegisterLayout:
    """Each element of `outer` expanded to a copy of `inner`."""
    outer, inner = _same_rank(outer, inner)

    def stretched(digits: Digits) -> Digits:
        return tuple(d if d.axis is None else d._replace(step=d.step * inner.shape[d.axis]) for d in digits)

    return RegisterLayout.from_digits(
        [a * b for a, b in zip(outer.shape, inner.shape, strict=True)],
        stretched(outer.thread_digits) + inner.thread_digits,
        stretched(outer.slot_digits) + inner.slot_digits,
    )


def split_digits(digits: Digits, count: int) -> tuple[Digits, Digits]:
    """The high and the low digits of a number, such that the low ones count to `count`."""
    high, low = list(digits), []
    while count > 1 and high:
        digit = high.pop()
        taken = min(digit.size, count)
        if digit.size % taken or count % taken:
            break
        low.append(digit._replace(size=taken))
        if taken < digit.size:
            high.append(Digit(digit.size // taken, digit.axis, digit.step * taken))
        count //= taken
    if count != 1:
        raise LayoutOperationError(f"digits of sizes {[d.size for d in digits]} do not split evenly")
    return tuple(high), tuple(reversed(low))


def _factors(layout: RegisterLayout, shape: Shape, threads: int, slots: int) -> tuple[RegisterLayout, RegisterLayout]:
    """(outer, inner) that compose to `layout`, given the inner one's shape, thread count and slot count."""
    if 0 in (*shape, threads, slots):
        raise LayoutOperationError("the divisor is larger than the layout")
    outer_threads, inner_threads = split_digits(layout.thread_digits, threads)
    outer_slots, inner_slots = split_digits(layout.slot_digits, slots)

    def shrunk(digits: Digits) -> list[Digit]:
        return [d if d.axis is None else d._replace(step=d.step // shape[d.axis]) for d in digits]

    outer_shape = as_shape(a // b for a, b in zip(layout.shape, shape, strict=True))
    outer = RegisterLayout.from_digits(outer_shape, shrunk(outer_threads), shrunk(outer_slots))
    return outer, RegisterLayout.from_digits(shape, inner_threads, inner_slots)


def divide(lhs: RegisterLayout, rhs: RegisterLayout) -> RegisterLayout:
    """The layout q with `q * rhs == lhs`."""
    whole, inner = _same_rank(lhs, rhs)
    try:
        outer, _ = _factors(whole, inner.shape, inner.spatial_size, inner.local_size)
        if compose(outer, inner) == whole:
            return outer
    except LayoutOperationError:
        pass
    raise LayoutOperationError(f"no layout q has q * {rhs} == {lhs}")


def left_divide(layout: RegisterLayout, lhs_divisor: RegisterLayout) -> RegisterLayout:
    """The layout q with `lhs_divisor * q == layout`."""
    whole, outer = _same_rank(layout, lhs_divisor)
    shape = tuple(a // b for a, b in zip(whole.shape, outer.shape, strict=True))
    try:
        _, inner = _factors(
            whole, shape, whole.spatial_size // outer.spatial_size, whole.local_size // outer.local_size
        )
        if compose(outer, inner) == whole:
            return inner
    except LayoutOperationError:
        pass
    raise LayoutOperationError(f"no layout q has {lhs_divisor} * q == {layout}")


def reduce(layout: RegisterLayout, dims: int | Sequence[int], *, keepdims: bool = False) -> RegisterLayout:
    """The layout of a reduction's result: the threads that shared a reduced axis all hold copies."""
    axes = as_axes(dims, len(layout.shape))
    kept = RegisterLayout.from_digits(
        [1 if axis in axes else extent for axis, extent in enumerate(layout.shape)],
        [Digit(d.size, None, 0) if d.axis in axes else d for d in layout.thread_digits],
        [d for d in layout.slot_digits if d.axis not in axes],
    )
    return kept if keepdims else kept.with_shape([n for axis, n in enumerate(layout.shape) if axis not in axes])

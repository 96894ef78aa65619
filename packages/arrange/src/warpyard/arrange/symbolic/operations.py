"""The meta-operations, each as a shape rule and an index map over the axes of one level."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ..errors import ArrangementError, ArrangementIndexError, ArrangementTypeError
from .algebra import ONE, ZERO, Term, call, product, unravel
from .index_map import Axis, Requirement, Step
from .symbol import size_of

Axes = Sequence[Axis]


@dataclass
class Change:
    """What one operation makes of a level."""

    axes: list[Axis] = field(default_factory=list)
    inner: list[Axis] | None = None
    steps: list[Step] = field(default_factory=list)
    requirements: list[Requirement] = field(default_factory=list)

    def add(self, size: Term) -> Term:
        """Appends a dimension, and returns its index."""
        self.axes.append(Axis.new(size))
        return self.axes[-1].index

    def require(self, condition: Term, message: str, size: Term) -> None:
        if condition == 0:
            raise ArrangementError(f"{message}, not {size}")
        if condition.constant is None:
            self.requirements.append(Requirement(condition, message))


def tile(axes: Axes, shape: Any, strides: Any, dilation: Any, floor_mode: bool) -> Change:
    change, inner = Change(), []
    sizes = _sizes(shape, axes, "tile_shape")
    steps = _sizes([-1] * len(axes) if strides is None else strides, axes, "strides")
    gaps = _sizes([1] * len(axes) if dilation is None else dilation, axes, "dilation")
    for dim, (axis, size, stride, gap) in enumerate(zip(axes, sizes, steps, gaps, strict=True)):
        for what, value in (("size", size), ("stride", stride), ("dilation", gap)):
            if value != -1 or what == "dilation":
                change.require(call("<=", 1, value), f"tile needs a positive {what} in dimension {dim}", value)
        size = axis.size if size == -1 else size
        stride = size if stride == -1 else stride
        inner.append(Axis.new(size))
        outer = change.add(_tile_count(axis.size, gap * (size - 1) + 1, stride, floor_mode))
        overlaps = not (stride - gap * (size - 1) - 1).nonnegative
        parts = (change.axes[-1], stride), (inner[-1], gap)
        change.steps.append(Step(axis, outer * stride + inner[-1].index * gap, repeats=overlaps, parts=parts))
    change.inner = inner
    return change


def _tile_count(size: Term, window: Term, stride: Term, floor_mode: bool) -> Term:
    """`ceil((size - window) / stride) + 1`, never negative, and written so that nothing negative is divided."""
    if window == size:
        return ONE
    count = call("//" if floor_mode else "cdiv", call("max", size - window + stride, 0), stride)
    # Where windows leave gaps, the formula gives an empty dimension one tile.
    return count if floor_mode or (window - stride).nonnegative else call("min", count, size)


def expand(axes: Axes, shape: Any) -> Change:
    change = Change()
    for dim, (axis, size) in enumerate(zip(axes, _sizes(shape, axes, "the shape to expand to"), strict=True)):
        if size in (-1, axis.size):
            change.axes.append(axis)
            continue
        change.require(call("<=", 0, size), f"expand needs a size or -1 in dimension {dim}", size)
        change.require(
            call("|", call("<=", axis.size, 1), call("==", axis.size, size)),
            f"expand needs dimension {dim} to have size 1 or its new size already",
            axis.size,
        )
        kept = call("<", 1, axis.size)
        index = change.add(size) * kept
        change.steps.append(Step(axis, index, repeats=True, parts=((change.axes[-1], kept),)))
    return change


def squeeze(axes: Axes, dim: Any) -> Change:
    dims = [dimension(each, len(axes), "squeeze") for each in (dim if isinstance(dim, Sequence) else [dim])]
    change = Change([axis for at, axis in enumerate(axes) if at not in dims])
    for at in sorted(set(dims)):
        size = axes[at].size
        change.require(call("<=", size, 1), f"squeeze needs dimension {at} to have size 1", size)
        change.steps.append(Step(axes[at], ZERO))
    return change


def unsqueeze(axes: Axes, dim: Any) -> Change:
    at = dimension(dim, len(axes) + 1, "unsqueeze")
    return Change([*axes[:at], Axis.new(ONE), *axes[at:]])


def permute(axes: Axes, dims: Any) -> Change:
    order = [dimension(dim, len(axes), "permute") for dim in _entries(dims, axes, "the order of permute")]
    if len(set(order)) != len(order):
        raise ArrangementError(f"permute needs each dimension once, not {tuple(dims)}")
    return Change([axes[at] for at in order])


def flatten(axes: Axes, start_dim: Any, end_dim: Any) -> Change:
    if not all(dim is None or isinstance(dim, numbers.Integral) for dim in (start_dim, end_dim)):
        raise ArrangementTypeError(f"flatten takes integer dimensions, not {start_dim!r} and {end_dim!r}")
    start, end, _ = slice(start_dim, end_dim).indices(len(axes))
    if start >= end:
        raise ArrangementIndexError(
            f"flatten({start_dim}, {end_dim}) covers none of the {len(axes)} dimensions; the end is exclusive"
        )
    sizes = [axis.size for axis in axes[start:end]]
    merged = Axis.new(product(sizes))
    indices = unravel(merged.index, sizes)
    steps = [Step(axis, index, checked=False) for axis, index in zip(axes[start:end], indices, strict=True)]
    return Change([*axes[:start], merged, *axes[end:]], steps=steps)


def pad(axes: Axes, amounts: Any) -> Change:
    change = Change()
    for axis, pair in zip(axes, _entries(amounts, axes, "pad"), strict=True):
        if not isinstance(pair, Sequence) or len(pair) != 2:
            raise ArrangementTypeError(f"pad takes one (before, after) pair for each dimension, not {pair!r}")
        before, after = (size_of(amount, "an amount of padding") for amount in pair)
        change.steps.append(Step(axis, change.add(call("max", axis.size + before + after, 0)) - before))
    return change


def resize(axes: Axes, shape: Any) -> Change:
    change = Change()
    for axis, size in zip(axes, _sizes(shape, axes, "the new shape"), strict=True):
        change.require(call("<=", 0, size), "a size cannot be negative", size)
        change.steps.append(Step(axis, change.add(size)))
    return change


def subscript(axes: Axes, key: Any) -> Change:
    entries = list(key) if isinstance(key, tuple) else [key]
    for entry in entries:
        if not (entry is None or entry is ... or isinstance(entry, slice | numbers.Integral)):
            raise ArrangementTypeError(f"a tensor is indexed by integers, slices, None and ..., not by {entry!r}")
    if entries.count(...) > 1:
        raise ArrangementError("an index can have only one ellipsis")
    named = sum(entry is not None and entry is not ... for entry in entries)
    if named > len(axes):
        raise ArrangementIndexError(f"{named} indices are too many for {len(axes)} dimensions")
    at = entries.index(...) if ... in entries else len(entries)
    entries[at : at + 1] = [slice(None)] * (len(axes) - named)

    change, remaining = Change(), iter(axes)
    for entry in entries:
        if entry is None:
            change.add(ONE)
            continue
        axis = next(remaining)
        if isinstance(entry, slice):
            _slice(change, axis, entry)
        else:
            change.steps.append(Step(axis, _position(entry, axis)))
    return change


def _slice(change: Change, axis: Axis, entry: slice) -> None:
    step = ONE if entry.step is None else size_of(entry.step, "the step of a slice")
    backwards = (step.constant or 0) < 0
    if not backwards:
        change.require(call("<=", 1, step), "a slice needs a positive step or a constant negative one", step)
    start = (axis.size - 1 if backwards else ZERO) if entry.start is None else _position(entry.start, axis)
    if backwards:
        stop = ZERO - 1 if entry.stop is None or entry.stop == -1 else _position(entry.stop, axis)
        size = call("cdiv", call("max", start - stop, 0), step * -1)
    else:
        stop = axis.size if entry.stop is None else _position(entry.stop, axis)
        size = call("cdiv", call("max", stop - start, 0), step)
    index = start + change.add(size) * step
    change.steps.append(Step(axis, index, parts=((change.axes[-1], step),)))


def _position(value: Any, axis: Axis) -> Term:
    position = size_of(value, "the bound of a slice")
    return position + axis.size if (position.constant or 0) < 0 else position


def _entries(values: Any, axes: Axes, what: str) -> list[Any]:
    try:
        entries = list(values)
    except TypeError:
        raise ArrangementTypeError(
            f"{what} must be a tuple with one entry for each dimension, not {values!r}"
        ) from None
    if len(entries) != len(axes):
        raise ArrangementError(f"{what} {tuple(entries)} has {len(entries)} entries, for {len(axes)} dimensions")
    return entries


def _sizes(values: Any, axes: Axes, what: str) -> list[Term]:
    return [size_of(value, f"an entry of {what}") for value in _entries(values, axes, what)]


def dimension(dim: Any, count: int, operation: str) -> int:
    if not isinstance(dim, numbers.Integral):
        raise ArrangementTypeError(f"{operation} takes integer dimensions, not {dim!r}")
    if not -count <= int(dim) < count:
        raise ArrangementIndexError(f"{operation} got dimension {dim}, outside {-count} to {count - 1}")
    return int(dim) % count

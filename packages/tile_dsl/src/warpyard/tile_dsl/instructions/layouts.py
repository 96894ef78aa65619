"""Naming, changing and reinterpreting layouts."""

from __future__ import annotations

import math
from typing import Any

from ..codegen import Emitter
from ..codegen.exchange import crosses_threads, exchange, staged_bytes
from ..codegen.registers import join_bits
from ..dtypes import DataType
from ..layout import RegisterLayout, SharedLayout
from ..program import (
    Instruction,
    Layouts,
    RegisterTensor,
    ScriptError,
    SharedTensor,
    add,
    checks,
    current,
    distribution,
    instruction,
)
from ..program.scalar import describe


class Convert(Instruction):
    """The same elements under another layout."""

    def __init__(self, source: RegisterTensor, result: RegisterTensor) -> None:
        super().__init__([source], [result])

    def scratch_bytes(self) -> int:
        source, result = self.tiles
        return staged_bytes(source) if crosses_threads(source.layout, result.layout) else 0

    def emit(self, out: Emitter) -> None:
        source, result = self.tiles
        if way := exchange(out, out.registers(source), source.layout, out.registers(result), result.layout):
            out.note(f"layout conversion of {source if source.name else result!r} {way}")


@instruction
def convert_layout(x: Any, layout: Any = None) -> RegisterTensor:
    """A copy of `x` whose layout does not depend on that of `x`."""
    result = RegisterTensor(checks.tile(x).dtype, x.shape)
    if layout is not None:
        annotate_layout(result, layout)
    return add(Convert(x, result)).outputs[0]


@instruction
def annotate_layout(tensor: Any, layout: Any) -> None:
    """Fixes the layout of a tile or a shared tensor, which is otherwise inferred."""
    kind = SharedLayout if isinstance(tensor, SharedTensor) else RegisterLayout
    if not isinstance(tensor, RegisterTensor | SharedTensor) or not isinstance(layout, kind):
        raise ScriptError(
            f"a tile takes a RegisterLayout and a shared tensor a SharedLayout, "
            f"but {describe(tensor)} was given {describe(layout)}"
        )
    given: Any = layout
    if tuple(given.shape) != tensor.shape:
        raise ScriptError(f"a layout of shape {list(given.shape)} does not fit {tensor!r}")
    if isinstance(tensor, SharedTensor):
        tensor, given = tensor.root, root_layout(tensor, given)
    if tensor.layout is not None and tensor.layout != given:
        raise ScriptError(
            f"{tensor!r} is given two different layouts:\n  {tensor.layout}\n  {given}",
            tensor.pinned_at,
            current().where,
        )
    setattr(tensor, "root_layout" if isinstance(tensor, SharedTensor) else "layout", given)
    tensor.pinned_at = tensor.pinned_at or current().where


def root_layout(view: SharedTensor, layout: SharedLayout) -> SharedLayout:
    """Axes that the view indexed away become the outermost ones."""
    root = view.root
    if any(root.shape[axis] != extent for axis, extent in zip(view.dims, view.shape, strict=True)):
        raise ScriptError(f"annotate the whole of {root!r}, not a slice of it")
    dropped = [axis for axis in range(root.rank) if axis not in view.dims]
    for axis in reversed(dropped):
        layout = layout.prepend_dim(root.shape[axis])
    return layout.permute([[*dropped, *view.dims].index(axis) for axis in range(root.rank)])


class View(Instruction):
    """Each thread's bits under another type and layout. One input is shared; several are copied one after another."""

    priority = 18

    def __init__(self, sources: list[RegisterTensor], result: RegisterTensor) -> None:
        super().__init__(sources, [result])
        self.rescales = result.layout is None
        if len(sources) == 1:
            result.storage = sources[0]

    def follow(self) -> Layouts:
        source, result = self.inputs[0], self.outputs[0]
        if not self.rescales:
            return None
        if result.layout is not None and (before := _rescaled(result, source)) is not None:
            return [before, result.layout]
        if result.layout is None:
            return None if source.layout is None else [source.layout, _rescaled(source, result)]
        if source.layout is None:
            return None
        result.storage = result  # Its threads hold no whole elements of the source, so it is made by a conversion.
        return self._whole_units()

    def seed(self) -> Layouts:
        source, result = self.inputs[0], self.outputs[0]
        if self.rescales:
            return self._whole_units() if source.dtype.nbits % result.dtype.nbits else None
        bits = sum(tile.size * tile.dtype.nbits for tile in self.inputs)
        count = bits // (result.layout.local_size * result.dtype.nbits)
        if count in (0, self.group.size) or self.group.size % count:
            return None
        return [distribution.spread(t.shape, count, run=distribution.full_run(t.dtype.nbits)) for t in self.inputs]

    def _whole_units(self) -> Layouts:
        source, result = self.inputs[0], self.outputs[0]
        unit = math.lcm(source.dtype.nbits, result.dtype.nbits)
        shape = (*source.shape[:-1], source.shape[-1] * source.dtype.nbits // unit)
        units = distribution.spread(shape, source.threads, run=distribution.full_run(unit))
        return [units.local(unit // tile.dtype.nbits) for tile in (source, result)]

    def emit(self, out: Emitter) -> None:
        result = self.outputs[0]
        sources = [out.registers(tile) for tile in self.inputs]
        held, wanted = sum(source.nbits for source in sources), result.layout.local_size * result.dtype.nbits
        if held != wanted:
            raise ScriptError(
                f"a view must keep the bits of each thread, but {self.inputs[0]!r} gives it {held} "
                f"and the new layout asks for {wanted}; annotate the layout of the source"
            )
        if result.storage is not self.inputs[0]:
            pieces = [
                (source.bits(at, width := min(32, source.nbits - at)), width)
                for source in sources
                for at in range(0, source.nbits, 32)
            ]
            out.own_registers(result).set_words(join_bits(pieces))


def _rescaled(known: RegisterTensor, other: RegisterTensor) -> RegisterLayout | None:
    """The layout of `other` when the bits of `known` are regrouped along the last axis, if each thread's can be."""
    old, new, last = known.dtype.nbits, other.dtype.nbits, known.rank - 1
    if old == new:
        return known.layout
    slots = list(known.layout.slot_digits)
    run = slots.pop()[0] if slots and slots[-1][1:] == (last, 1) else 1
    if run * old % new:
        return None

    def scaled(digits: Any) -> list[Any]:
        return [(size, axis, step * old // new if axis == last else step) for size, axis, step in digits]

    slots = [*scaled(slots), (run * old // new, last, 1)]
    return RegisterLayout.from_digits(other.shape, scaled(known.layout.thread_digits), slots)


@instruction
def view(x: Any, *, layout: Any = None, dtype: DataType | None = None) -> RegisterTensor:
    """Each thread's bits of `x`, or of several tiles in a row, under another type or layout. Nothing moves."""
    sources = [checks.tile(each) for each in (x if isinstance(x, list | tuple) and x else [x])]
    first = sources[0]
    dtype = first.dtype if dtype is None else checks.data_type(dtype)
    if layout is not None:
        result = RegisterTensor(dtype, getattr(layout, "shape", ()))
        annotate_layout(result, layout)
    elif len(sources) > 1:
        raise ScriptError("a view of several tiles needs layout=")
    elif dtype.nbits == first.dtype.nbits:
        result = RegisterTensor(dtype, first.shape)
    elif first.rank and first.shape[-1] * first.dtype.nbits % dtype.nbits == 0:
        result = RegisterTensor(dtype, (*first.shape[:-1], first.shape[-1] * first.dtype.nbits // dtype.nbits))
    else:
        raise ScriptError(f"a row of {first!r} is no whole number of {dtype}; pass layout=")
    return add(View(sources, result)).outputs[0]

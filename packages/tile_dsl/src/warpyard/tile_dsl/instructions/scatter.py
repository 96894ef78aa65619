"""Accesses in which each element has an address of its own: scatter and gather, and the base of the atomics."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ..codegen import Emitter, transfers
from ..codegen.global_access import element_offset
from ..program import (
    Code,
    GlobalTensor,
    Instruction,
    Layouts,
    MemoryTensor,
    RegisterTensor,
    Scalar,
    ScriptError,
    SharedTensor,
    add,
    checks,
    distribution,
    instruction,
)
from ..program.scalar import conjunction, constant, index, is_integral, wrap
from .elementwise import as_integers, converted
from .indexed import Indices, LoadIndexed, StoreIndexed


class ByElement(Instruction):
    """Element p of the tiles goes with element p of `memory`, or with p whose coordinate `dim` is `indices[p]`.

    `indices`, if there are any, are the last input. Outside a global tensor nothing is touched, and zeros are read.
    """

    priority = 60

    def __init__(self, memory: MemoryTensor, dim: Any, indices: Any, inputs: list[Any], outputs: list[Any]) -> None:
        self.memory, self.dim = memory, None
        if indices is not None:
            if not is_integral(checks.tile(indices, "indices").dtype):
                raise ScriptError(f"indices must be integers, not {indices.dtype}")
            (self.dim,) = checks.axes(checks.integer(dim, "dim"), memory.rank)
        super().__init__(inputs + ([] if indices is None else [indices]), outputs)
        shape = self.tiles[0].shape
        for tile in self.tiles:
            if tile is not indices:
                checks.same_dtype(memory, tile)
            if tile.shape != shape or tile.rank != memory.rank:
                raise ScriptError(f"{tile!r} needs the shape of {self.tiles[0]!r} and the rank of {memory!r}")
        for axis, (extent, span) in enumerate(zip(map(constant, memory.shape), shape, strict=True)):
            if axis != self.dim and isinstance(memory, SharedTensor) and extent < span:
                raise ScriptError(f"{self.tiles[0]!r} reaches beyond {memory!r} along axis {axis}")

    def follow(self) -> Layouts:
        known = next((tile.layout for tile in self.tiles if tile.layout is not None), None)
        return None if known is None else [known] * len(self.tiles)

    def seed(self) -> Layouts:
        return [distribution.spread(self.tiles[0].shape, self.group.size)] * len(self.tiles)

    def is_first_copy(self, out: Emitter) -> Scalar:
        return wrap(distribution.copy_number(self.tiles[0].layout, out.thread, out.group.size) == 0)

    def places(self, out: Emitter) -> Iterator[tuple[Scalar, Scalar, Scalar]]:
        """For each slot: the address of the root, the element's offset from it, and whether that is in bounds."""
        memory, layout = self.memory, self.tiles[0].layout
        first = [out.let(at, "at") for at in distribution.position(layout, out.thread)]
        for slot, steps in enumerate(layout.slot_table):
            place = [at + step for at, step in zip(first, steps, strict=True)]
            if self.dim is not None:
                indices = self.inputs[-1]
                place[self.dim] = out.let(index(Code(out.registers(indices).get(slot), indices.dtype)), "index")
            if isinstance(memory, GlobalTensor):
                limits = [(0, at) for at in place] + [(at, n - 1) for at, n in zip(place, memory.shape, strict=True)]
                inside = conjunction(low <= high for low, high in limits if not out.facts.at_most(low, high))
                yield memory.pointer, element_offset(memory, place), inside
            else:
                offset = memory.root.root_layout(*memory.root_indices(place))
                yield out.shared_start(memory.root), wrap(offset), wrap(True)


class Scatter(ByElement):
    def emit(self, out: Emitter) -> None:
        values = out.registers(self.inputs[0])
        with out.only_if(self.is_first_copy(out)):
            for slot, (base, offset, inside) in enumerate(self.places(out)):
                transfers.store_element(out, base, offset, values.dtype, values.get(slot), inside)


class Gather(ByElement):
    def emit(self, out: Emitter) -> None:
        dtype = self.memory.dtype
        values = [transfers.load_element(out, base, offset, dtype, inside) for base, offset, inside in self.places(out)]
        out.registers(self.outputs[0]).set([out.expr(value) for value in values])


def _by_axis(memory: GlobalTensor, dim: Any, indices: Any, tile: RegisterTensor) -> Indices:
    (axis,) = checks.axes(checks.integer(dim, "dim"), memory.rank)
    checks.same_dtype(memory, tile)
    if checks.tile(indices, "indices").shape != tile.shape or tile.rank != memory.rank:
        raise ScriptError(f"{tile!r} needs the shape of {indices!r} and the rank of {memory!r}")
    if not is_integral(indices.dtype):
        raise ScriptError(f"indices must be integers, not {indices.dtype}")
    return {axis: indices}


@instruction
def store_global_scatter(dst: Any, *, dim: int, indices: Any, values: Any) -> None:
    """Element p of `values` goes to p with coordinate `dim` replaced by `indices[p]`, if that is within `dst`.

    Among duplicate indices any one wins. Whole rows, whose indices were broadcast, move 16 bytes at a time.
    """
    values = converted(checks.tile(values, "values"), checks.tensor(dst, GlobalTensor, "dst"))
    by_axis = _by_axis(dst, dim, as_integers(indices), values)
    add(StoreIndexed(dst, values, [0] * dst.rank, None, by_axis))


@instruction
def store_shared_scatter(dst: Any, *, dim: int, indices: Any, values: Any) -> None:
    """`store_global_scatter` for a shared tensor, whose bounds are not checked."""
    memory = checks.tensor(dst, SharedTensor, "dst")
    values = converted(checks.tile(values, "values"), memory)
    add(Scatter(memory, dim, as_integers(checks.tile(indices, "indices")), [values], [memory]))


@instruction
def gather(src: Any, *, dim: int, indices: Any, out: Any = None) -> RegisterTensor:
    """Element p is that of the global or shared tensor `src` at p, with coordinate `dim` replaced by `indices[p]`.

    Outside a global tensor it reads zeros. Whole rows, whose indices were broadcast, move 16 bytes at a time.
    """
    if not isinstance(src, MemoryTensor):
        raise ScriptError(f"gather reads a global or shared tensor, not {src!r}; store a tile to shared memory first")
    indices = as_integers(checks.tile(indices, "indices"))
    tile = checks.result(out, src.dtype, indices.shape)
    if isinstance(src, GlobalTensor):
        add(LoadIndexed(src, tile, [0] * src.rank, None, _by_axis(src, dim, indices, tile)))
    else:
        add(Gather(src, dim, indices, [src], [tile]))
    return tile

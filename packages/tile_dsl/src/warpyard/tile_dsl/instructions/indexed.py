"""Moving data to and from global memory at places that tiles of indices give, such as the rows of chosen tokens."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ..codegen import Emitter
from ..codegen.indexed_access import IndexedWindow
from ..layout import RegisterLayout
from ..program import GlobalTensor, Instruction, Layouts, RegisterTensor, ScriptError, checks, distribution
from ..program.scalar import is_integral
from .shapes import reshape

Indices = Mapping[int, RegisterTensor]
"""By the axis of the global tensor. Each tile has the rank of what is moved, and broadcasts to its shape."""


def split_offsets(memory: GlobalTensor, shape: Sequence[int], offsets: Any, dims: Any) -> tuple[list[Any], Indices]:
    """The offsets with zeros in place of the tiles among them, and those tiles."""
    given = checks.sequence(offsets, "offsets")
    plain = [0 if isinstance(offset, RegisterTensor) else offset for offset in given]
    _, along = checks.placement(memory, len(shape), plain, dims)
    indices = {}
    for axis, tile in enumerate(given):
        if not isinstance(tile, RegisterTensor):
            continue
        if not is_integral(tile.dtype):
            raise ScriptError(f"indices must be integers, not {tile.dtype}")
        if axis in along and tile.shape == (shape[along.index(axis)],):
            tile = reshape(tile, [extent if each == axis else 1 for each, extent in zip(along, shape, strict=True)])
        elif tile.size == 1:
            raise ScriptError(f"{tile!r} has one element; use .item() to make an offset of it")
        if tile.rank != len(shape) or any(
            own not in (1, extent) for own, extent in zip(tile.shape, shape, strict=True)
        ):
            raise ScriptError(
                f"{tile!r} must have an index for each place along its axis of the shape {list(shape)}, "
                "or have that rank and broadcast to it"
            )
        indices[axis] = tile
    return plain, indices


class Indexed(Instruction):
    """The last inputs are tiles of indices, one for each of the axes `indexed` of `memory`."""

    def locate(self, memory: GlobalTensor, shape: Sequence[int], offsets: Any, dims: Any, indices: Indices) -> None:
        self.memory, self.shape, self.indexed = memory, tuple(shape), list(indices)
        self.starts, self.dims = checks.placement(memory, len(shape), offsets, dims)
        self.inputs += indices.values()
        self.varying = {axis for tile in indices.values() for axis, extent in enumerate(tile.shape) if extent > 1}
        """The axes of `shape` along which an index may change. A pass takes out those that it was broadcast along."""

    @property
    def indices(self) -> Indices:
        return dict(zip(self.indexed, self.inputs[-len(self.indexed) :], strict=True))

    def window(self, checked: bool = True) -> IndexedWindow:
        place = self.starts, self.dims, self.shape
        return IndexedWindow(self.facts, self.memory, *place, self.indices, self.varying, checked)

    def index_layouts(self, layout: RegisterLayout) -> list[RegisterLayout]:
        return [distribution.broadcast_source(layout, tile.shape) for tile in self.indices.values()]


class _IndexedTransfer(Indexed):
    hint = ""

    @property
    def tile(self) -> RegisterTensor:
        raise NotImplementedError

    def _from(self, layout: RegisterLayout) -> Layouts:
        return [distribution.broadcast_source(layout, tile.shape) for tile in self.tiles]

    def follow(self) -> Layouts:
        peers = [tile for tile in self.indices.values() if tile.shape == self.shape and self.window().axis is None]
        known = next((tile.layout for tile in (self.tile, *peers) if tile.layout is not None), None)
        return None if known is None else self._from(known)

    def seed(self) -> Layouts:
        return self._from(self.tile.layout or self.window().default_layout(self.tile.threads))


class LoadIndexed(_IndexedTransfer):
    priority = 24

    def __init__(self, src: GlobalTensor, tile: RegisterTensor, offsets: Any, dims: Any, indices: Indices) -> None:
        super().__init__([src], [tile])
        self.locate(src, tile.shape, offsets, dims, indices)

    @property
    def tile(self) -> RegisterTensor:
        return self.outputs[0]

    def emit(self, out: Emitter) -> None:
        self.window().load(out, self.tile.layout, out.registers(self.tile), self.hint)


class StoreIndexed(_IndexedTransfer):
    priority = 45

    def __init__(self, dst: GlobalTensor, tile: RegisterTensor, offsets: Any, dims: Any, indices: Indices) -> None:
        super().__init__([tile], [dst])
        self.locate(dst, tile.shape, offsets, dims, indices)

    @property
    def tile(self) -> RegisterTensor:
        return self.inputs[0]

    def emit(self, out: Emitter) -> None:
        self.window().store(out, self.tile.layout, out.registers(self.tile), self.hint)

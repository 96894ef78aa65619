"""Indexing and slicing. A tile is read and written by choosing among its registers, never through local memory."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

from ..codegen import Emitter
from ..codegen.exchange import stage, staged_bytes
from ..codegen.shared_access import SharedAccess
from ..layout import RegisterLayout
from ..program import (
    Const,
    Facts,
    GlobalTensor,
    Instruction,
    Layouts,
    MemoryTensor,
    RegisterTensor,
    Scalar,
    ScriptError,
    SharedTensor,
    Tensor,
    Var,
    add,
    checks,
    current,
    distribution,
    instruction,
    scalar,
)
from .elementwise import Declare, Map, broadcast_to, converted, index_variables, like
from .shapes import reshape

SMALL = 32
"""Tiles up to this size that are indexed by element, such as barriers and phases, are kept whole in every thread."""
_MOST_MOVES = 2048
"""A run-time index chooses among registers, unless that takes more moves than this."""
_MOST_STAGED = 16 * 1024
_BY_TILE = {
    "global": "use self.gather or self.store_global_scatter, or pass it among the offsets of load_global",
    "shared": "use self.gather or self.store_shared_scatter",
    "tensor": "load it first",
    "registers": "use self.where, or store the tile to shared memory and use self.gather",
}


def parse_key(tensor: Tensor, key: Any) -> tuple[list[Scalar], list[Any], list[int]]:
    """The start and the length along every axis, and the axes that are kept."""
    parts = list(key) if isinstance(key, tuple | list) else [key]
    gaps = [at for at, part in enumerate(parts) if part is Ellipsis]
    at = gaps[0] if gaps else len(parts)
    parts[at : at + 1] = [slice(None)] * (tensor.rank - len(parts) + bool(gaps))
    if len(parts) != tensor.rank:
        raise ScriptError(f"too many indices for {tensor!r}")
    starts, lengths, kept = [], [], []
    for axis, (part, extent) in enumerate(zip(parts, tensor.shape, strict=True)):
        if isinstance(part, slice):
            start, length = _slice(tensor, part, extent)
            kept.append(axis)
        elif isinstance(part, RegisterTensor) and part.size > 1:
            raise ScriptError(f"{part!r} cannot be an index; {_BY_TILE[tensor.space]}")
        else:
            start, length = _position(part.item() if isinstance(part, Tensor) else part, extent), 1
            if isinstance(start, Const) and not isinstance(tensor, GlobalTensor) and not 0 <= start.value < extent:
                raise ScriptError(f"index {part} is outside axis {axis} of {tensor!r}")
        starts.append(start)
        lengths.append(length)
    return starts, lengths, kept


def _position(value: Any, extent: Any) -> Scalar:
    return scalar.index(value + extent if scalar.is_number(value) and value < 0 else value)


def _from_end(start: Scalar, length: int, extent: int) -> Scalar:
    """A box that lies wholly before the start of an axis counts from its end."""
    return scalar.select(start <= -length, start + extent, start)


def _slice(tensor: Tensor, part: slice, extent: Any) -> tuple[Scalar, Any]:
    if part.step is not None and checks.integer(part.step, "the step of a slice") != 1:
        raise ScriptError("a slice cannot have a step")
    start = _position(0 if part.start is None else part.start, extent)
    stop = extent if part.stop is None else _position(part.stop, extent)
    if isinstance(tensor, GlobalTensor):
        return start, scalar.constant(
            current().snapshot((stop if part.stop is None else scalar.binary("min", stop, extent)) - start)
        )
    if isinstance(start, Const) and not isinstance(scalar.constant(stop), Scalar):
        length = min(scalar.constant(stop), extent) - start.value
    else:
        length = Facts().difference(stop, start)
    if length is None or not 1 <= length <= extent or (isinstance(start, Const) and start.value < 0):
        raise ScriptError(f"a slice of {tensor!r} needs a constant, positive length, as in [i : i + 16]")
    return start, length


class _Part(Instruction):
    """A box of the tile `whole`.

    Nothing moves between threads if the box is made of whole turns of all of them. If not, `whole` goes through
    shared memory.
    """

    priority = 15

    def __init__(self, whole: RegisterTensor, part: RegisterTensor, starts: Sequence[Scalar], writes: bool) -> None:
        super().__init__(*(([whole, part], [whole]) if writes else ([whole], [part])))
        self.starts = list(starts)

    def _turn(self, layout: RegisterLayout, axis: int) -> int:
        """How far along `axis` the threads reach before the next slot takes over."""
        return max((size * step for size, a, step in distribution.thread_digits(layout) if a == axis), default=1)

    def _misfits(self, layout: RegisterLayout) -> list[int]:
        whole, part = self.tiles[:2]
        return [
            axis
            for axis, (start, length) in enumerate(zip(self.corner, part.shape, strict=True))
            if length < whole.shape[axis]
            and (self.facts.divisor(start) % self._turn(layout, axis) or length % self._turn(layout, axis))
        ]

    def _resized(self, layout: RegisterLayout, shape: Sequence[int]) -> RegisterLayout:
        """The same threads over another shape, with as much of the slot order as carries over."""
        inner = []
        for size, axis, step in distribution.slot_digits(layout):
            size = size if shape[axis] % (size * step) == 0 else shape[axis] // step if shape[axis] % step == 0 else 1
            inner.append((size, axis, step))
        return distribution.complete(shape, distribution.thread_digits(layout), inner)

    def _from(self, layout: RegisterLayout) -> Layouts:
        part = None if self._misfits(layout) else self._resized(layout, self.tiles[1].shape)
        return [layout, part, layout][: len(self.tiles)]

    def follow(self) -> Layouts:
        whole, part = self.tiles[:2]
        if whole.layout is not None:
            return self._from(whole.layout)
        known = part.layout is not None and part.size > 1
        if known and all(extent % self._turn(part.layout, axis) == 0 for axis, extent in enumerate(whole.shape)):
            layout = self._resized(part.layout, whole.shape)
            if layout.local_size <= max(8 * whole.size // whole.threads, 4 * SMALL):  # Not too many copies.
                return self._from(layout)
        return None

    @property
    def corner(self) -> list[Scalar]:
        axes = zip(self.starts, self.tiles[1].shape, self.tiles[0].shape, strict=True)
        return [start if self.facts.of(start).low >= 0 else _from_end(start, *sizes) for start, *sizes in axes]

    def _places(self) -> list[list[int]]:
        """Where the box may start along each axis."""
        (whole, part), options = self.tiles[:2], []
        for start, length, extent in zip(self.corner, part.shape, whole.shape, strict=True):
            fact = self.facts.of(start)
            options.append(
                [at for at in range(0, extent - length + 1, fact.divisor or extent) if fact.low <= at <= fact.high]
            )
        return options

    def _goes_through_memory(self) -> bool:
        whole, part = self.tiles[:2]
        places = math.prod(map(len, self._places()))
        many = places * part.layout.local_size > max(_MOST_MOVES, 2 * whole.layout.local_size)
        return bool(self._misfits(whole.layout)) or (many and staged_bytes(whole) <= _MOST_STAGED)

    def scratch_bytes(self) -> int:
        return staged_bytes(self.tiles[0]) if self._goes_through_memory() else 0

    def _staged(self, out: Emitter) -> tuple[SharedTensor, SharedAccess] | None:
        """`whole` in shared memory, and the way to the box there, unless registers will do."""
        whole, part = self.tiles[:2]
        if not self._goes_through_memory():
            return None
        (staged,) = stage(out, [(out.registers(whole), whole.layout, None)])
        out.note(f"indexing of {whole!r} across threads, through {staged.nbytes} bytes of shared memory")
        return staged, SharedAccess(out.facts, staged.view(self.corner, range(whole.rank), part.shape), part.layout)

    def seed(self) -> Layouts:
        whole, part = self.tiles[:2]
        if whole.layout is None and part.size == 1 and whole.size <= SMALL:
            return self._from(distribution.replicated(whole.shape))
        return None

    def _placements(self, out: Emitter) -> Iterator[tuple[Scalar, list[int]]]:
        """Each place where the box may be: the condition for it, and the slots of `whole` that it then covers."""
        whole, part = self.tiles[:2]
        numbers = distribution.slot_numbers(whole.layout)
        for place in itertools.product(*self._places()):
            condition = scalar.conjunction(start == at for start, at in zip(self.corner, place, strict=True))
            places = (tuple(a + b for a, b in zip(place, slot, strict=True)) for slot in part.layout.slot_table)
            yield condition, [numbers[place] for place in places]


class Extract(_Part):
    def _formula(self) -> Map | None:
        """The init function of a tile that is never written again, from which one element can be computed afresh."""
        tile = self.inputs[0]
        writers = [
            user
            for user in tile.users
            if any(each is tile or getattr(each, "storage", None) is tile for each in user.outputs)
        ]
        only = writers[0] if len(writers) == 1 and self.outputs[0].size == 1 else None
        return only if isinstance(only, Map) and not only.inputs and self.facts.steady(only.value) else None

    def scratch_bytes(self) -> int:
        return 0 if self._formula() else super().scratch_bytes()

    def emit(self, out: Emitter) -> None:
        whole, part = map(out.registers, self.tiles)
        if (formula := self._formula()) is not None:
            value = scalar.substitute(formula.value, dict(zip(formula.axes, self.corner, strict=False)))
            return part.set([out.expr(value)])
        if staged := self._staged(out):
            return staged[1].load(out, part)
        for at, (condition, slots) in enumerate(self._placements(out)):
            with out.only_if(at == 0 or condition):
                part.copy(whole, slots)
        return None


class Insert(_Part):
    def emit(self, out: Emitter) -> None:
        whole, part, _ = map(out.registers, self.tiles)
        if staged := self._staged(out):
            staged[1].store(out, part)
            out.sync()
            SharedAccess(out.facts, staged[0], self.outputs[0].layout).load(out, whole)
            return
        for condition, slots in self._placements(out):
            with out.only_if(condition):
                whole.update({slot: part.get(at) for at, slot in enumerate(slots)})


@instruction
def _extract(tile: RegisterTensor, key: Any) -> RegisterTensor:
    parts = key if isinstance(key, tuple) else (key,)
    starts, lengths, kept = parse_key(
        tile, tuple(part for part in parts if part is not None) if isinstance(key, tuple) or key is None else key
    )
    box = (
        add(Extract(tile, RegisterTensor(tile.dtype, lengths), starts, writes=False)).outputs[0]
        if tuple(lengths) != tile.shape
        else tile
    )
    shape, place = [lengths[axis] for axis in kept], 0
    for part in parts:
        if part is None:
            shape.insert(place, 1)
        place += isinstance(part, slice) or part is None
        if part is Ellipsis:
            place += tile.rank - sum(other is not None and other is not Ellipsis for other in parts)
    return reshape(box, shape)


@instruction
def _insert(tile: RegisterTensor, key: Any, value: Any) -> None:
    starts, lengths, kept = parse_key(tile, key)
    if isinstance(value, Tensor) and value.size == 1:
        value = value.item()
    if isinstance(value, Tensor):
        value = converted(checks.tile(value, "the value"), tile)
        shape = tuple(lengths[axis] for axis in kept)
        part = reshape(value if value.shape == shape else broadcast_to(value, shape), lengths)
        add(Insert(tile, part, starts, writes=True))
        return
    axes, old = index_variables(tile.shape), Var("element", tile.dtype)
    inside = scalar.conjunction(
        at == start if length == 1 else (at >= start) & (at < start + length)
        for at, start, length, extent in zip(
            axes, map(_from_end, starts, lengths, tile.shape), lengths, tile.shape, strict=True
        )
        if length < extent
    )
    add(Map(tile, [tile], [old], scalar.select(inside, current().snapshot(like(value, tile.dtype)), old), axes))


@instruction
def concat(tiles: Sequence[Any], dim: int = 0) -> RegisterTensor:
    """The tiles joined along `dim`. They must agree in type and in their other extents."""
    parts = [checks.tile(part) for part in checks.sequence(tiles, "tiles")]
    if not parts:
        raise ScriptError("concat needs at least one tile")
    first = next((part for part in parts if part.former is not None), parts[0])
    (axis,), shape, start = checks.axes(dim, first.rank), list(first.shape), 0
    if any(
        part.shape[:axis] + part.shape[axis + 1 :] != first.shape[:axis] + first.shape[axis + 1 :] for part in parts
    ):
        raise ScriptError(f"{', '.join(map(repr, parts))} differ on an axis other than {axis}")
    shape[axis] = sum(part.shape[axis] for part in parts)
    result = add(Declare([], [RegisterTensor(first.dtype, shape)])).outputs[0]
    result.former = first.former
    for part in [converted(part, result) for part in parts]:
        add(Insert(result, part, [scalar.wrap(start * (a == axis)) for a in range(first.rank)], writes=True))
        start += part.shape[axis]
    return result


class ReadElements(Instruction):
    """Every element of a tile, as scalars in every thread."""

    priority = 16

    def __init__(self, tile: RegisterTensor) -> None:
        super().__init__([tile])
        self.variables = [current().variable(tile.name, tile.dtype) for _ in range(tile.size)]

    @property
    def defines(self) -> Sequence[Var]:
        return self.variables

    def follow(self) -> Layouts:
        tile = self.inputs[0]
        return None if tile.layout is None else [distribution.replicated(tile.shape)]

    def seed(self) -> Layouts:
        return [distribution.replicated(self.inputs[0].shape)]

    def emit(self, out: Emitter) -> None:
        held = out.registers(self.inputs[0])
        for slot, var in enumerate(self.variables):
            out.define(var, held.get(slot))


@instruction
def _tolist(tile: RegisterTensor) -> Any:
    variables = add(ReadElements(tile)).variables
    return list(variables) if tile.rank else variables[0]


@instruction
def _subview(tensor: MemoryTensor, key: Any) -> MemoryTensor:
    starts, lengths, kept = parse_key(tensor, key)
    return tensor.window(starts, kept, [lengths[axis] for axis in kept])

"""Marks on values that must not matter: those that nothing wrote, and those that were read in a race.

A mark is a mask of bits and an *origin*, which says where the value was read. Reading, copying and computing with a
marked value are allowed. It is reported when it reaches global memory, an address or a branch.

An origin is one integer. From the top: the kind of memory, the PTX line, the lane and the offset. For a race it is
`_RACE`, the number of the load among those that raced, and a row of that load's findings.
"""

from collections import deque
from collections.abc import Callable

import numpy as np

from ..addresses import SHARED_START
from ..batch import Batch
from ..errors import Fault
from ..types import U8, UNSIGNED, Array, all_or_none, any_bits, bitwise, nonzero, split_bits, spread

_MEMORIES = ("shared", "local", "tensor")
_RACE = len(_MEMORIES)
_LANE_SHIFT, _LINE_SHIFT, _KIND_SHIFT = 20, 35, 57

Marked = tuple[Array, Array]
"""Masks, and an origin for each."""


class Marks:
    """Those of one memory, which has a row of bytes for each block or thread. At first every bit is marked."""

    def __init__(self, memory: str, rows: int, width: int) -> None:
        self.kind = _MEMORIES.index(memory)
        self._origins: Array | None = None
        self._use(np.full((rows, width), 0xFF, U8))

    def _use(self, masks: Array) -> None:
        self.masks, self.width = masks, masks.shape[1]
        self.views = {size: masks.reshape(-1).view(carrier) for size, carrier in UNSIGNED.items()}

    def widen(self, width: int) -> None:
        more = (0, 0), (0, width - self.width)
        self._use(np.pad(self.masks, more, constant_values=0xFF))
        if self._origins is not None:
            self._origins = np.pad(self._origins, more)

    def origins(self, size: int) -> Array:
        """One for each byte, in rows of `size`. A marked byte with none has never been written."""
        if self._origins is None:
            self._origins = np.zeros(self.masks.shape, np.int64)
        return self._origins.reshape(-1, size)

    def forget(self, index: Array, size: int) -> None:
        """Makes these places unwritten again."""
        self.views[size][index] = np.full(size, 0xFF, U8).view(UNSIGNED[size])
        if self._origins is not None:
            self.origins(size)[index] = 0

    def put(self, index: Array, size: int, marked: Marked | None) -> None:
        self.views[size][index] = 0 if marked is None else marked[0]
        if marked is not None:
            self.origins(size)[index] = marked[1][:, None]


class Values:
    """An instruction that moves data runs a second time with the marked bits flipped, and what changes is marked."""

    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self.registers: set[int] = set()
        """Those that have had a mark in some lane."""
        self.flipping = False
        self.fetched: deque[Array] = deque()
        """What the running instruction has loaded, flipped for its second run."""
        self.origins: Array | None = None
        """For each lane of the wave, that of a marked value which the running instruction has taken in."""
        self._races: list[Callable[[int], str]] = []

    def take_in(self, ids: Array, origins: Array) -> None:
        if self.origins is None:
            self.origins = np.zeros(self.batch.size, np.int64)
        np.maximum.at(self.origins, spread(ids, len(origins)), origins)

    def origins_near(self, ids: Array) -> Array:
        """An instruction may pass values between lanes. Those that took in none borrow their warp's or block's."""
        assert self.origins is not None
        found = self.origins.take(ids)
        for size in (32, self.batch.stride):
            if not found.all():
                found = np.where(found, found, self.origins.reshape(-1, size).max(axis=1).take(ids // size))
        return found

    def marked(self, marks: Marks, ids: Array, index: Array, size: int, line: int = 0) -> Marked | None:
        """The marks of what these lanes read now, if there are any. `line` is given for a read issued earlier."""
        mask = marks.views[size].take(index)
        if not any_bits(mask):
            return None
        dirty = split_bits(mask, U8) != 0
        offsets = (index * size + dirty.argmax(axis=1)) % marks.width
        fresh = marks.kind << _KIND_SHIFT | (line or self.batch.line) << _LINE_SHIFT | ids << _LANE_SHIFT | offsets
        kept = (marks.origins(size)[index] * dirty).max(axis=1)
        return mask, np.where(kept, kept, fresh * nonzero(mask))

    def load(self, marks: Marks, ids: Array, index: Array, data: Array) -> None:
        if marked := self.marked(marks, ids, index.reshape(-1), data.itemsize):
            self.take_in(ids, marked[1])
            data = bitwise(np.bitwise_xor, data.reshape(-1), marked[0]).reshape(data.shape)
        self.fetched.append(data)

    def load_in_race(self, ids: Array, data: Array, mask: Array, describe: Callable[[int], str]) -> None:
        self.take_in(ids, _RACE << _KIND_SHIFT | len(self._races) << _LANE_SHIFT | np.arange(len(ids)))
        self._races.append(describe)
        self.fetched.append(bitwise(np.bitwise_xor, data, mask))

    def store(self, marks: Marks | None, ids: Array, index: Array, stored: Array, flipped: Array) -> None:
        """The second run of a store. Global memory has no marks."""
        mask, origins = bitwise(np.bitwise_xor, stored, flipped), self.origins_near(ids)
        if marks:
            marks.put(index, mask.itemsize, (mask, origins))
        else:
            self.refuse("stored {} to global memory", ids, origins * nonzero(mask))

    def combine(self, marks: Marks | None, ids: Array, index: Array, size: int, operation: str, operand: Array) -> None:
        """An atomic. `and` and `or` may be filling memory a few bits at a time."""
        given = np.zeros(len(ids), np.int64) if self.origins is None else self.origins.take(ids)
        if marks is None:
            self.refuse("gave {} to an atomic in global memory", ids, given)
            return
        if marked := self.marked(marks, ids, index, size):
            if operation in ("and", "or"):
                np.bitwise_and.at(marks.views[size], index, operand if operation == "and" else ~operand)
            else:
                self.take_in(ids, marked[1])
                marks.put(index, size, None)
                given = given if operation == "exch" else np.maximum(given, marked[1])
        if (dirty := given != 0).any():
            marks.put(index[dirty], size, (all_or_none(dirty[dirty], UNSIGNED[size]), given[dirty]))

    def refuse(self, action: str, ids: Array, origins: Array, line: int | None = None) -> None:
        """Reports the first lane that has an origin. `action` has a place for what kind of value it is."""
        if not origins.any():
            return
        position = np.argmax(origins != 0)
        kind, origin = divmod(int(origins[position]), 1 << _KIND_SHIFT)
        rest, offset = divmod(origin, 1 << _LANE_SHIFT)
        lane = ids[position % len(ids)]
        if kind == _RACE:
            message = f"{action.format('a value that was read in a race')}\n  {self._races[rest](offset)}"
            raise Fault("race", message, lane, line)
        read_at, reader = divmod(rest, 1 << _LINE_SHIFT - _LANE_SHIFT)
        place = (
            f"shared memory at offset {offset - SHARED_START}, which is uninitialised or is written later",
            f"local memory at offset {offset}, which is uninitialised",
            f"tensor memory at lane {offset >> 11}, column {offset >> 2 & 511}, which is uninitialised",
        )[kind]
        source = f"{self.batch.thread_name(reader)} read it from {place}{self.batch.where(read_at)}"
        raise Fault("uninitialised", f"{action.format('an unwritten value')}\n  {source}", lane, line)

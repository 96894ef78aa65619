"""Finds races in global memory, within a block and between blocks.

An access is *strong* if it is atomic, volatile, or names an order. Two strong accesses never race, and they carry
knowledge: a strong write publishes what fences have covered, and a strong read takes that up.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from ..batch import Batch
from ..errors import Fault
from ..threads import run_starts
from ..types import U8, UNSIGNED, Array, equal_bits, spread
from .clocks import Clocks
from .history import History, Rows
from .shadow import KIND_MASK, READS, THREAD_SHIFT, TIME_SHIFT, Shadow, thread_of
from .values import Values

_LOAD, _COPY, _STORE, _STORED_BY_BLOCK, _STORED_BY_GRID, _ATOMIC, _SETTLING = range(7)
"""Kinds of record. Where several threads stored the same bytes, the first one's record says how far apart they were."""
_NOUNS = ("a load", "an asynchronous read", *["a store"] * 3, *["an atomic or volatile write"] * 2)
_SETTLING_OPERATIONS = ("cas", "min", "max", "and", "or")
"""Programs rightly peek with a plain load before these, and use them on a part of a word."""


@dataclass
class _Access:
    """An instruction's accesses that lie in one array. `ids` and `records` have an entry for each piece."""

    shadow: Shadow
    address: Array
    size: int
    pieces: Array
    ids: Array
    records: Array

    def earlier(self, plane: str) -> Array | None:
        return self.shadow.planes[plane].take(self.pieces) if plane in self.shadow.planes else None

    def addresses(self) -> Array:
        return (self.address[:, None] + np.arange(0, self.size, self.shadow.granule)).reshape(-1)

    def cut(self, data: Array) -> Array:
        return np.ascontiguousarray(data).view(UNSIGNED[self.shadow.granule])


class GlobalRaces:
    """`ids` has a lane for each address, or one lane for all."""

    def __init__(self, batch: Batch, clocks: Clocks, values: Values, history: History) -> None:
        self.batch, self.clocks, self.values, self.history = batch, clocks, values, history

    def load(self, ids: Array, address: Array, data: Array, order: str) -> None:
        """A load in a race gives a marked value, which is reported if it is used."""
        time, size = self.clocks.now(), data.itemsize
        races = [self.history.suspects[time]] if self.history.suspects and time in self.history.suspects else []
        if order:
            self.clocks.read_flag(ids)
        for shadow, rows in self.history.shadows(address):
            races += self._read(shadow, ids[rows], address[rows], size, time, _LOAD, order)
        if not races:
            self.values.fetched.append(data)
            return
        found = np.concatenate(races)
        lanes = thread_of(found[:, 0]) - self.batch.first_lane
        positions = np.searchsorted(ids, lanes)
        offsets = np.arange(size) - (found[:, 1] - spread(address, len(ids))[positions])[:, None]
        mask = np.zeros((len(ids), size), U8)
        np.bitwise_or.at(mask, positions, ((offsets >= 0) & (offsets < found[:, 2:3])) * np.uint8(255))
        self.values.load_in_race(lanes, data, mask.view(data.dtype)[:, 0], partial(self._describe_load, found))

    def copy(self, ids: Array, address: Array, size: int) -> None:
        """An asynchronous copy reads."""
        time = self.clocks.now()
        for shadow, rows in self.history.shadows(address):
            for found in self._read(shadow, ids if len(ids) == 1 else ids[rows], address[rows], size, time, _COPY, ""):
                raise self._race("started a copy from", *found[0, [0, 1, 3]])

    def store(self, ids: Array, address: Array, old: Array, new: Array, line: int | None = None) -> None:
        """Threads that store the same bytes to one place do not race, and each may read them back."""
        time = self.clocks.now(line)
        for shadow, rows in self.history.shadows(address):
            access = self._start_write(shadow, ids, address, rows, old, time, _STORE)
            plane, values = shadow.plane("store"), access.cut(new[rows])
            earlier = plane.take(access.pieces)
            repeats = None
            if earlier.any():
                repeats = (earlier != 0) & equal_bits(access.cut(old[rows]), values)
                late = self._unordered(access.ids, earlier)
                self._refuse(access, earlier, late & ~repeats)
            if (atomics := access.earlier("atomic")) is not None:
                self._refuse(access, atomics, self._unordered(access.ids, atomics))
                shadow.planes["atomic"][access.pieces] = 0
            self._check_reads(access, repeats)
            plane[access.pieces[::-1]] = access.records[::-1]
            if (shared := (first := plane.take(access.pieces)) != access.records).any():
                winners = np.searchsorted(access.ids, thread_of(first) - self.batch.first_lane)
                winners += np.arange(len(winners)) % (access.size // shadow.granule)
                self._refuse(access, first, shared & ~equal_bits(values[winners], values), " of another value")
                self._note_repeats(access, first, shared)
            if repeats is not None and repeats.any():
                plane[access.pieces[repeats]] = earlier[repeats]
                self._note_repeats(access, earlier, repeats & late)

    def update(
        self,
        ids: Array,
        address: Array,
        old: Array,
        new: Array,
        operation: str,
        acquires: bool | None,
        line: int | None = None,
    ) -> None:
        """A strong write. `acquires` is None if the thread is not told the old value."""
        time = self.clocks.now(line)
        if acquires is not None:
            self.clocks.read_flag(ids)
        for shadow, rows in self.history.shadows(address):
            lanes = spread(ids, len(address))[rows]
            if operation in _SETTLING_OPERATIONS:
                before, after = (np.ascontiguousarray(data[rows]).view(U8) for data in (old, new))
                each = (address[rows, None] + np.arange(old.itemsize)).reshape(-1)
                changed = np.flatnonzero(before != after)
                access = self._start_write(shadow, lanes.repeat(old.itemsize), each, changed, before, time, _SETTLING)
            else:
                access = self._start_write(shadow, ids, address, rows, old, time, _ATOMIC)
                self._check_reads(access, None)
            if (stores := access.earlier("store")) is not None:
                self._refuse(access, stores, self._unordered(access.ids, stores))
            shadow.plane("atomic")[access.pieces] = access.records
            if line is None:
                self._publish(shadow, lanes, address[rows], old.itemsize, acquires)

    # Checks

    def _stamp(self, time: int, kind: int) -> int:
        return time << TIME_SHIFT | self.batch.first_lane << THREAD_SHIFT | kind

    def _access(self, shadow: Shadow, ids: Array, address: Array, size: int, time: int, kind: int) -> _Access:
        pieces = shadow.pieces(address, size)
        if len(ids) != len(pieces):
            ids = ids.repeat(len(pieces) // len(ids))
        return _Access(shadow, address, size, pieces, ids, self._stamp(time, kind) + (ids << THREAD_SHIFT))

    def _read(
        self, shadow: Shadow, ids: Array, address: Array, size: int, time: int, kind: int, order: str
    ) -> list[Array]:
        """Gives the races with earlier writes, in rows like those of `History.suspects`."""
        if not shadow.written:
            if not order:
                shadow.defer_read(ids, address, size, self._stamp(time, kind))
            return []
        access, races = self._access(shadow, ids, spread(address, max(len(ids), len(address))), size, time, kind), []
        for plane in ("store",) if order else ("store", "atomic"):
            if (writes := access.earlier(plane)) is not None and (late := self._unordered(access.ids, writes)).any():
                kinds = writes & KIND_MASK
                late &= (kinds != _STORED_BY_GRID) & (kinds != _SETTLING)
                late &= (kinds != _STORED_BY_BLOCK) | self._in_other_block(access, writes)
                if late.any():
                    races.append(self._rows(access, access.records, writes, late))
        if not order:
            shadow.note_reads(access.pieces, access.records)
        elif "atomic" in shadow.planes:
            shadow.planes["atomic"][access.pieces] = 0  # Whoever has seen a flag set may reset it with a plain store.
            if (flags := access.earlier("flag")) is not None:
                self._notice(access.ids, flags, order == "acquire")
        return races

    def _start_write(
        self, shadow: Shadow, ids: Array, address: Array, rows: Rows, old: Array, time: int, kind: int
    ) -> _Access:
        shadow.start_writing()
        access = self._access(shadow, spread(ids, len(address))[rows], address[rows], old.itemsize, time, kind)
        saved = shadow.plane("saved")
        if not saved.take(access.pieces).all():
            saved[access.pieces] = 1
            self.history.overwritten.append((access.address, old[rows]))
        return access

    def _check_reads(self, access: _Access, harmless: Array | None) -> None:
        for plane in READS:
            if (reads := access.earlier(plane)) is None or not reads.any():
                continue
            late = self._unordered(access.ids, reads)
            if harmless is not None:
                late &= ~harmless
            if late.any():
                self._refuse(access, reads, late & (reads & KIND_MASK == _COPY))
                if self.history.suspects is None:
                    self.history.found.append(self._rows(access, reads, access.records, late))
            access.shadow.planes[plane][access.pieces if harmless is None else access.pieces[~harmless]] = 0

    def _in_other_block(self, access: _Access, records: Array) -> Array:
        return thread_of(records) // self.batch.stride != thread_of(access.records) // self.batch.stride

    def _note_repeats(self, access: _Access, first: Array, repeats: Array) -> None:
        kinds = np.where(self._in_other_block(access, first), _STORED_BY_GRID, _STORED_BY_BLOCK)
        np.maximum.at(access.shadow.planes["store"], access.pieces[repeats], (first & ~KIND_MASK | kinds)[repeats])

    def _unordered(self, ids: Array, records: Array) -> Array:
        """Which of these earlier accesses are not ordered before what each lane does now."""
        clocks, threads, own = self.clocks, thread_of(records), ids + self.batch.first_lane
        late = (records != 0) & (threads != own)
        if not late.any():
            return late
        times, others, warps = records >> TIME_SHIFT, threads >> 5, ids >> 5
        near = threads // clocks.width == own // clocks.width
        late &= ~near | (times > clocks.seen[warps, others % clocks.warps])
        if not late.any():
            return late
        asking, which = np.unique(warps[late], return_inverse=True)
        heard = clocks.seen[asking, clocks.columns(clocks.first_heard)]
        if not heard.any():
            return late
        heard, group = np.unique(heard, axis=0, return_inverse=True)
        positions, hearsay = np.flatnonzero(late), self.history.hearsay
        for number, nodes in enumerate(heard):
            mine = positions[group.reshape(-1)[which] == number]
            # The flag that was read last nearly always settles it, and many warps have read that one.
            for sources in ((int(hearsay.newest(nodes.max())),), tuple(nodes.tolist())):
                late[mine] = times[mine] > hearsay.times(sources)[others[mine]]
                if not len(mine := mine[late[mine]]):
                    break
        return late

    # Flags

    def _publish(self, shadow: Shadow, ids: Array, address: Array, size: int, acquires: bool | None) -> None:
        clocks, hearsay = self.clocks, self.history.hearsay
        starts = run_starts(ids >> 5)
        warps = ids[starts] >> 5
        knowledge = clocks.seen[warps, clocks.columns(clocks.first_fenced, 2)]
        if not knowledge.any() and "flag" not in shadow.planes:
            return
        pieces = shadow.pieces(address, size).reshape(len(ids), -1)
        flags = shadow.plane("flag")
        seen = flags.take(pieces[:, 0])
        if knowledge.any():
            first_warps = warps - warps % clocks.warps + self.batch.first_lane // 32
            reports = hearsay.report(first_warps, knowledge).repeat(np.diff(starts, append=len(ids)))
            order = np.argsort(address, kind="stable")
            seen[order], after = hearsay.extend(address[order], seen[order], reports[order])
            flags[pieces[order]] = after[:, None]
        if acquires is not None:
            self._notice(ids, seen, acquires)

    def _notice(self, ids: Array, nodes: Array, acquires: bool) -> None:
        clocks, hearsay, warps = self.clocks, self.history.hearsay, ids >> 5
        columns = clocks.first_noticed + warps % clocks.warps
        heads = clocks.seen[warps, columns]
        fresh = (nodes != 0) & (nodes != hearsay.newest(heads))
        fresh[1:] &= (nodes[1:] != nodes[:-1]) | (warps[1:] != warps[:-1])
        if fresh.any():
            clocks.seen[warps[fresh], columns[fresh]] = hearsay.extend(warps[fresh], heads[fresh], nodes[fresh])[1]
        if acquires:
            clocks.seen[warps, clocks.first_heard + warps % clocks.warps] = clocks.seen[warps, columns]

    # Reports

    def _rows(self, access: _Access, reads: Array, writes: Array, late: Array) -> Array:
        sizes = np.full(len(late), access.shadow.granule)
        return np.column_stack([reads, access.addresses(), sizes, writes])[late]

    def _refuse(self, access: _Access, others: Array, late: Array, detail: str = "") -> None:
        if late.any():
            at = late.argmax()
            raise self._race("wrote", access.records[at], access.addresses()[at], others[at], detail)

    def _where(self, record: Array) -> str:
        return self.batch.where(self.history.all_lines[record >> TIME_SHIFT])

    def _conflict(self, address: Array, other: Array, detail: str = "") -> str:
        thread = self.batch.launch.thread_name(int(thread_of(other)))
        return (
            f"{self.history.name(int(address))}, in a race with {_NOUNS[other & KIND_MASK]}{detail} by {thread}: "
            "no barrier, or fence and flag, lies between them"
        )

    def _race(self, action: str, record: Array, address: Array, other: Array, detail: str = "") -> Fault:
        message = f"{action} {self._conflict(address, other, detail)}\n  the other access is{self._where(other)}"
        lane = int(thread_of(record)) - self.batch.first_lane
        return Fault("race", message, lane, self.history.lines[record >> TIME_SHIFT])

    def _describe_load(self, found: Array, row: int) -> str:
        load, address, _, store = found[row]
        thread = self.batch.launch.thread_name(int(thread_of(load)))
        return (
            f"{thread} read it from {self._conflict(address, store)}{self._where(load)}"
            f"\n  the other access is{self._where(store)}"
        )

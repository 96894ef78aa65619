"""Asynchronous copies in flight. Each lands as late as PTX allows, so that a missing wait gives a wrong result."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from .addresses import SHIFTS
from .batch import Batch
from .checker import Checker
from .checker.values import Marked
from .mbarriers import MBarrier, MBarriers
from .spaces import SharedSpace
from .threads import Threads
from .types import B128, Array

Combine = Callable[[Array, Array, Array], None]
"""Takes memory as bytes, places in it, and the data to combine with what is there."""


@dataclass
class SmallCopies:
    """One `cp.async` of many lanes. `groups` is the commit group that each lane's copy belongs to."""

    ids: Array
    groups: Array
    places: Array
    data: Array
    line: int
    serial: int

    def select(self, mask: Array) -> SmallCopies:
        return SmallCopies(
            self.ids[mask], self.groups[mask], self.places[mask], self.data[mask], self.line, self.serial
        )


@dataclass
class BulkStore:
    """One thread's bulk copy out of shared memory, which reads at one wait and writes at the same or a later one."""

    lane: int
    group: int
    places: Array
    write: Callable[[Array], None]
    serial: int
    data: Array | None = None


class Copies:
    def __init__(self, wave: Batch, shared: SharedSpace, mbarriers: MBarriers, checker: Checker | None) -> None:
        self.wave, self.shared, self.mbarriers, self.checker = wave, shared, mbarriers, checker
        self.committed, self.bulk_committed = np.zeros((2, wave.size), np.int64)
        self.small: list[SmallCopies] = []
        self.stores: list[BulkStore] = []
        self._serial = 0

    def start(self, lanes: Threads, places: Array, data: Array) -> None:
        if self.checker:
            self.checker.shared.start_copy(lanes.ids, places, data.itemsize, "cp.async")
        self._serial += 1
        groups = self.committed.take(lanes.ids)
        self.small.append(SmallCopies(lanes.ids, groups, places, data, self.wave.line, self._serial))

    def _take(self, lanes: Threads, allowed: int) -> list[SmallCopies]:
        """Removes the copies of these lanes, but for those of their `allowed` newest groups."""
        limits = np.full(self.wave.size, -1)
        limits[lanes.ids] = self.committed.take(lanes.ids) - allowed
        taken, kept = [], []
        for copies in self.small:
            due = copies.groups < limits.take(copies.ids)
            count = np.count_nonzero(due)
            if count:
                taken.append(copies if count == len(due) else copies.select(due))
            if count < len(due):
                kept.append(copies.select(~due) if count else copies)
        self.small = kept
        return taken

    def _put(self, places: Array, data: Array, marked: Marked | None) -> None:
        index = places >> SHIFTS[data.itemsize]
        self.shared.views[data.itemsize][index] = data
        if self.shared.marks:
            self.shared.marks.put(index, data.itemsize, marked)

    def _land(self, copies: SmallCopies, barrier: MBarrier | None = None) -> None:
        self._put(copies.places, copies.data, None)
        if self.checker:
            self.checker.shared.land_copy(
                copies.ids, copies.places, copies.data.itemsize, "cp.async", copies.line, barrier
            )

    def wait(self, lanes: Threads, allowed: int) -> None:
        for copies in self._take(lanes, allowed):
            self._land(copies)

    def arrive_when_done(self, lanes: Threads, address: Array, counted: bool) -> None:
        """`cp.async.mbarrier.arrive`. The copies stay in their groups too, since a `wait_group` may come first."""
        mbarriers, earlier = self.mbarriers, self._serial

        def finish(barrier: MBarrier, ids: Array) -> None:
            mine = np.zeros(self.wave.size, bool)
            mine[ids] = True
            kept = []
            for copies in self.small:
                due = mine.take(copies.ids) & (copies.serial <= earlier)
                if due.any():
                    self._land(copies.select(due), barrier)
                if not due.all():
                    kept.append(copies.select(~due) if due.any() else copies)
            self.small = kept
            mbarriers.arrive(barrier, len(ids), ids[0])

        for barrier, run in mbarriers.runs(lanes, address):
            ids = lanes.ids[run]
            barrier.pending += 0 if counted else len(ids)
            if self.checker:
                self.checker.clocks.release_to(barrier, lanes.warps[run])
            barrier.in_flight.append(partial(finish, barrier, ids))

    def start_load(
        self,
        ids: Array,
        places: Array,
        data: Array,
        barrier: MBarrier,
        combine: Combine | None,
        kind: str,
        marked: Marked | None = None,
    ) -> None:
        """A copy or a reduction into shared memory whose bytes are counted by an mbarrier."""
        line = self.wave.line
        if self.checker:
            self.checker.shared.start_copy(ids, places, data.itemsize, kind)

        def land() -> None:
            if combine:
                combine(self.shared.bytes, places, data)
            else:
                self._put(places, data, marked)
            if self.checker:
                self.checker.shared.land_copy(ids, places, data.itemsize, kind, line, barrier)
            self.mbarriers.add_bytes(barrier, -data.nbytes)

        barrier.in_flight.append(land)

    def start_store(self, lane: int, places: Array, write: Callable[[Array], None]) -> None:
        self._serial += 1
        if self.checker:
            self.checker.shared.start_bulk_read(lane, places, self._serial)
        self.stores.append(BulkStore(lane, self.bulk_committed[lane], places, write, self._serial))

    def wait_bulk(self, lanes: Threads, allowed: int, only_read: bool) -> None:
        limits = np.full(self.wave.size, -1)
        limits[lanes.ids] = self.bulk_committed.take(lanes.ids) - allowed
        due = [store for store in self.stores if store.group < limits[store.lane]]
        if not only_read:
            self.stores = [store for store in self.stores if store.group >= limits[store.lane]]
        for store in due:
            self._advance(store, only_read)

    def _advance(self, store: BulkStore, only_read: bool) -> None:
        if store.data is None:
            store.data = self.shared.views[B128.itemsize].take(store.places >> 4)
            if self.checker:
                self.checker.shared.finish_bulk_read(store.lane, store.serial)
        if not only_read:
            store.write(store.data)
            self.wave.launch.host.changes += 1

    def drain(self) -> None:
        """Stores that nobody waited for still reach global memory by the end of the kernel."""
        for store in self.stores:
            self._advance(store, False)
        self.stores = []

"""`mbarrier` objects. A copy that reports to one lands only when a thread's wait on it would otherwise fail."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from .addresses import SHARED_START
from .batch import Batch
from .checker import Clocks, Rendezvous
from .errors import Fault
from .spaces import SharedSpace
from .threads import Threads, run_starts
from .types import Array, spread

MAX_COUNT = 2**20 - 1


@dataclass(eq=False)
class MBarrier(Rendezvous):
    expected: int
    pending: int
    bytes_pending: int = 0
    phase: int = 0
    in_flight: deque[Callable[[], None]] = field(default_factory=deque)


class MBarriers:
    def __init__(self, wave: Batch, shared: SharedSpace, clocks: Clocks | None) -> None:
        self.wave, self.shared, self.clocks = wave, shared, clocks
        self.objects: dict[int, MBarrier] = {}
        self.changes = 0

    def places(self, lanes: Threads, address: Array) -> Array:
        return self.shared.places(lanes, address, 8, True)

    def initialise(self, lanes: Threads, address: Array, count: Array) -> None:
        if (wrong := (count < 1) | (count > MAX_COUNT)).any():
            raise lanes.fault("barrier", f"gave an mbarrier the count {count[wrong][0]}, outside 1 to {MAX_COUNT}")
        for place, number in zip(
            self.places(lanes, address).tolist(), spread(count, lanes.count).tolist(), strict=True
        ):
            self.objects[place] = MBarrier(place, number, number)
        self.changes += 1

    def find(self, place: int, lane: int) -> MBarrier:
        if place not in self.objects:
            raise Fault("uninitialised", f"used {self.name(place)}, which is not initialised", lane)
        return self.objects[place]

    def name(self, place: int) -> str:
        block, offset = divmod(place, self.shared.stride)
        owner = f" of {self.wave.block_name(block)}" if self.wave.launch.cluster_size > 1 else ""
        return f"the mbarrier at shared offset {offset - SHARED_START}{owner}"

    def runs(self, lanes: Threads, address: Array) -> Iterator[tuple[MBarrier, slice]]:
        """Each stretch of neighbouring lanes that name one barrier."""
        places = self.places(lanes, address)
        starts = run_starts(places)
        bounds = [*starts.tolist(), lanes.count]
        for place, start, end in zip(places[starts].tolist(), bounds, bounds[1:], strict=False):
            yield self.find(place, lanes.ids[start]), slice(start, end)

    def add_bytes(self, barrier: MBarrier, nbytes: int) -> None:
        """Positive for bytes that are expected, negative for bytes that have landed."""
        barrier.bytes_pending += nbytes
        self._changed(barrier)

    def arrive(self, barrier: MBarrier, count: int, lane: int) -> None:
        while count:
            while not barrier.pending and barrier.in_flight:
                barrier.in_flight.popleft()()
            if not barrier.pending:
                raise Fault("barrier", f"made one arrival too many on {self.describe(barrier)}", lane)
            taken = min(count, barrier.pending)
            barrier.pending, count = barrier.pending - taken, count - taken
            self._changed(barrier)

    def _changed(self, barrier: MBarrier) -> None:
        self.changes += 1
        if barrier.pending == barrier.bytes_pending == 0:
            barrier.phase += 1
            barrier.pending = barrier.expected
            barrier.released = barrier.gathered

    def test(self, lanes: Threads, address: Array, token: Array, parity: bool) -> Array:
        """For each lane, whether the phase that it names is complete."""
        passed = np.empty(lanes.count, bool)
        token = spread(token, lanes.count)
        for barrier, run in self.runs(lanes, address):
            while True:
                phase = barrier.phase
                passed[run] = token[run] & 1 != phase & 1 if parity else token[run] >> 32 < phase
                if not barrier.in_flight or passed[run].all():
                    break
                while barrier.in_flight and barrier.phase == phase:
                    barrier.in_flight.popleft()()
            if self.clocks and barrier.released is not None:
                self.clocks.acquire(lanes.warps[run][passed[run]], barrier.released)
        return passed

    def describe(self, barrier: MBarrier) -> str:
        return (
            f"{self.name(barrier.place)}, whose phase {barrier.phase} lacks {barrier.pending} of {barrier.expected} "
            f"arrivals and {barrier.bytes_pending} bytes"
        )

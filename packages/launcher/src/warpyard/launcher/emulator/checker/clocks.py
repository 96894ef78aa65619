"""Which accesses are ordered before which, within a cluster: vector clocks.

Every access has a time, from one counter. An *agent* is anything that touches memory at its own pace: a warp, a warp's
bulk stores, its tensor core work, its loads or its stores of tensor memory, or the copies that report to one mbarrier.
`seen[w, a]` is the latest time of agent a that warp w has synchronised with. Two accesses race when one writes, and the
later one's warp has not seen the earlier.

Example: warp 0 stores at time 5. At a barrier it ticks, so that `seen[0, 0]` is 5, and every warp takes the maximum
of all rows. Warp 1 now has `seen[1, 0] == 5` and may read. Without the barrier it has less, and the read is reported.
"""

from collections.abc import MutableSequence
from dataclasses import dataclass, field

import numpy as np

from ..batch import Batch
from ..threads import run_starts
from ..types import Array

NAMED_BARRIERS = 16
MBARRIER_AGENTS = 128


@dataclass(eq=False)
class Rendezvous:
    """What the checker keeps of an mbarrier."""

    place: int
    gathered: Array | None = field(default=None, kw_only=True)
    """What the arrivals so far have seen."""
    released: Array | None = field(default=None, kw_only=True)
    """`gathered` as it was when the last phase completed."""


class Clocks:
    """Beside the agents, `seen` has more columns for each warp. They pass through barriers as the times do."""

    def __init__(self, batch: Batch, lines: MutableSequence[int]) -> None:
        self.batch, self._lines = batch, lines
        self.width = batch.stride * batch.launch.cluster_size
        self.warps = warps = self.width // 32
        self.first_bulk, self.first_tensor = warps, 2 * warps
        self.first_proxy = 3 * warps
        """How much of that warp's work a `fence.proxy.async` has covered."""
        self.first_fenced = 4 * warps
        """How much of it a fence of the whole GPU has covered."""
        self.first_heard, self.first_noticed = 5 * warps, 6 * warps
        """Nodes of `Hearsay`: what that warp has acquired from global flags, and what its next fence will acquire."""
        self.first_load, self.first_store = 7 * warps, 8 * warps
        self.first_mbarrier = 9 * warps
        columns, clusters = self.first_mbarrier + MBARRIER_AGENTS, batch.size // self.width
        self.seen = np.zeros((batch.size // 32, columns), np.int64)
        self._gathered, self._released = np.zeros((2, batch.blocks * NAMED_BARRIERS, columns), np.int64)
        self._at_cluster_barrier = np.zeros((2, clusters, columns), np.int64)
        self._fenced: Array | None = None

    def now(self, line: int | None = None) -> int:
        """The time of a new access."""
        self._lines.append(line or self.batch.line)
        return len(self._lines) - 1

    def columns(self, first: int, count: int = 1) -> slice:
        return slice(first, first + count * self.warps)

    def tick(self, warps: Array) -> None:
        """The lanes of each of these warps meet."""
        self.seen[warps, warps % self.warps] = len(self._lines) - 1

    def synchronise(self, warps: Array) -> None:
        """These warps meet, block by block."""
        self.tick(warps)
        starts = run_starts(warps // (self.batch.stride // 32))
        joined = np.maximum.reduceat(self.seen[warps], starts)
        self.seen[warps] = joined.repeat(np.diff(starts, append=len(warps)), axis=0)

    def arrive(self, warps: Array, slots: Array) -> None:
        self.tick(warps)
        np.maximum.at(self._gathered, slots, self.seen[warps])

    def complete(self, slots: Array) -> None:
        self._released[slots] = self._gathered[slots]

    def depart(self, warps: Array, slots: Array) -> None:
        self.acquire(warps, self._released[slots])

    def arrive_cluster(self, warps: Array, uses: Array) -> None:
        self.tick(warps)
        np.maximum.at(self._at_cluster_barrier, (uses & 1, warps // self.warps), self.seen[warps])

    def depart_cluster(self, warps: Array, uses: Array) -> None:
        self.acquire(warps, self._at_cluster_barrier[uses & 1, warps // self.warps])

    def acquire(self, warps: Array, times: Array) -> None:
        if times.ndim == 1:
            warps = np.unique(warps)
        self.seen[warps] = np.maximum(self.seen[warps], times)

    def release_to(self, barrier: Rendezvous, warps: Array) -> None:
        warps = np.unique(warps)
        self.tick(warps)
        self.hand_to(barrier, self.seen[warps].max(axis=0))

    def hand_to(self, barrier: Rendezvous, times: Array) -> None:
        barrier.gathered = times if barrier.gathered is None else np.maximum(barrier.gathered, times)

    def after_tensor_work(self, warp: int) -> Array:
        """What a thread knows once it has waited for this warp's `tcgen05.commit`."""
        self.tick(np.array([warp]))
        times = self.seen[warp].copy()
        times[self.first_tensor + warp % self.warps] = self.now()
        return times

    def fence(self, warps: Array, whole_gpu: bool) -> None:
        """Publishes what these warps have done: in their cluster, to whoever next reads any flag."""
        seen, heard = self.seen, self.columns(self.first_heard)
        self.tick(warps)
        seen[warps, heard] = seen[warps, self.columns(self.first_noticed)]
        if whole_gpu:
            seen[warps, self.columns(self.first_fenced)] = seen[warps, : self.warps]
        if self._fenced is None:
            self._fenced = np.zeros_like(self._at_cluster_barrier[0])
        starts = run_starts(warps // self.warps)
        clusters = warps[starts] // self.warps
        self._fenced[clusters] = np.maximum(self._fenced[clusters], np.maximum.reduceat(seen[warps], starts))

    def read_flag(self, ids: Array) -> None:
        if self._fenced is not None:
            warps = ids[run_starts(ids >> 5)] >> 5
            self.acquire(warps, self._fenced[warps // self.warps])

    def fence_proxy(self, warps: Array) -> None:
        self.tick(warps)
        self.seen[warps, self.columns(self.first_proxy)] = self.seen[warps, : self.warps]

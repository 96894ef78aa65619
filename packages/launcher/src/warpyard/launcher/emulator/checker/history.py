"""What the checker remembers from one wave of a launch to the next.

A load that races with a store does no harm if its value is thrown away, and compilers rely on that: when a tile is
smaller than the block, several warps load each element, and one of them stores the result in its place. When the load
comes first, its value is long gone by the time of the store. Such loads become *suspects*. The launch is then undone
and run again, in the same order, with their values marked as unwritten ones are.
"""

import bisect
from array import array
from collections.abc import Iterator

import numpy as np

from ..addresses import SHIFTS, align
from ..batch import Launch
from ..types import Array
from .hearsay import Hearsay
from .shadow import TIME_SHIFT, Shadow

Rows = Array | slice


class History:
    """`replicas` is as `find_replicas` gives it."""

    def __init__(self, launch: Launch, replicas: dict[int, int]) -> None:
        self.launch, self.replicas = launch, replicas
        self.lines = array("i", [0])
        """The PTX line of the access at each time."""
        warps = launch.stride // 32
        self.hearsay = Hearsay(warps * launch.cluster_size, warps * launch.blocks)
        self.all_lines = self.lines
        """In a second run, those of the first, which include accesses still to come."""
        self.suspects: dict[int, Array] | None = None
        """Those of the first run, by time. Each row is a load's record, an address, a size and the store's record."""
        self.found: list[Array] = []
        self.overwritten: list[tuple[Array, Array]] = []
        self._regions, self._heap = list(launch.host.regions), dict(launch.heap)
        self._starts, self._ends = [-(2**63)], [-(2**63)]
        for region in sorted(self._regions, key=lambda region: region.address):
            if region.writable and region.nbytes:
                if region.address & -16 >= self._ends[-1]:
                    self._starts.append(region.address & -16)
                    self._ends.append(0)
                self._ends[-1] = max(self._ends[-1], align(region.end, 16))
        self._shadows: dict[int, Shadow] = {}

    def shadows(self, address: Array) -> Iterator[tuple[Shadow, Rows]]:
        """The writable arrays that these addresses lie in, each with the positions of its addresses."""
        first, last = (bisect.bisect(self._starts, int(bound)) - 1 for bound in (address.min(), address.max()))
        if first == last and address.max() < self._ends[first]:
            yield self._shadow(first), slice(None)
        elif len(address) > 1:
            numbers = np.searchsorted(self._starts, address, "right") - 1
            numbers[address >= np.take(self._ends, numbers)] = 0
            for number in np.unique(numbers[numbers > 0]).tolist():
                yield self._shadow(number), np.flatnonzero(numbers == number)

    def _shadow(self, number: int) -> Shadow:
        if number not in self._shadows:
            self._shadows[number] = Shadow(self._starts[number], self._ends[number], self.launch.stride)
        return self._shadows[number]

    def name(self, address: int) -> str:
        region = min(self._regions, key=lambda region: max(region.address - address, address + 1 - region.end, 0))
        return f"global memory at offset {address - region.address} of {region.name}"

    def undo(self) -> "History":
        """Puts memory back as it was before the launch, and gives the history with which to run it again."""
        launch = self.launch
        launch.host.set_regions(self._regions)
        for address, old in reversed(self.overwritten):
            launch.host.views[old.itemsize][address - launch.host.base >> SHIFTS[old.itemsize]] = old
        launch.heap.clear()
        launch.heap.update(self._heap)
        launch.output.clear()
        launch.clock = launch.started = 0
        found = np.concatenate(self.found)
        found = found[np.argsort(found[:, 0])]
        times, starts = np.unique(found[:, 0] >> TIME_SHIFT, return_index=True)
        again = History(launch, self.replicas)
        again.suspects = dict(zip(times.tolist(), np.split(found, starts[1:]), strict=True))
        again.all_lines = self.lines
        return again

"""Finds use of tensor memory before the wait that it needs.

Accesses are few and large, so each block keeps a list of those that a later one could still conflict with.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from ..batch import Batch
from ..errors import Fault
from ..types import Array
from .clocks import Clocks

_REMEDIES = {
    "ld": "tcgen05.wait::ld",
    "st": "tcgen05.wait::st",
    "mma": "wait for its tcgen05.commit",
    "cp": "wait for its tcgen05.commit",
}


class _Access(NamedTuple):
    operation: str
    writes: bool
    rows: int
    """A bit for each 16 lanes of tensor memory."""
    columns: int
    lane: int
    time: int
    line: int


def _bits(numbers: Array) -> int:
    chosen = np.zeros(512, bool)
    chosen[numbers] = True
    return int.from_bytes(np.packbits(chosen, bitorder="little").tobytes(), "little")


class TensorRaces:
    def __init__(self, batch: Batch, clocks: Clocks) -> None:
        self.batch, self.clocks = batch, clocks
        self._first = {"ld": clocks.first_load, "st": clocks.first_store}
        self._accesses: dict[int, list[_Access]] = defaultdict(list)

    def _agent(self, operation: str, lane: int) -> int:
        return self._first.get(operation, self.clocks.first_tensor) + (lane >> 5) % self.clocks.warps

    def finish(self, operation: str, warps: Array) -> None:
        """These warps have waited for their loads or their stores."""
        self.clocks.seen[warps, self._first[operation] + warps % self.clocks.warps] = self.clocks.now()

    def access(self, operation: str, writes: bool, lane: int, block: int, rows: Array, columns: Array) -> None:
        new = _Access(operation, writes, _bits(rows >> 4), _bits(columns), lane, self.clocks.now(), self.batch.line)
        kept = []
        for old in self._accesses[block]:
            if old.rows & new.rows and old.columns & new.columns:
                if (writes or old.writes) and not self._ordered(old, new):
                    raise self._report(old, new)
                repeats = not old.writes and self._agent(old.operation, old.lane) == self._agent(operation, lane)
                if (writes or repeats) and not old.rows & ~new.rows:
                    old = old._replace(columns=old.columns & ~new.columns)
            kept += [old] * bool(old.columns)
        self._accesses[block] = kept + [new] * (operation != "dealloc")

    def _ordered(self, old: _Access, new: _Access) -> bool:
        seen, same_warp = self.clocks.seen[new.lane >> 5], old.lane >> 5 == new.lane >> 5
        if {old.operation, new.operation} <= {"mma", "cp"}:  # The tensor core works in the order of issue.
            if same_warp or old.time <= seen[(old.lane >> 5) % self.clocks.warps]:
                return True
        elif same_warp and old.operation == new.operation:
            return True
        return bool(old.time <= seen[self._agent(old.operation, old.lane)])

    def _report(self, old: _Access, new: _Access) -> Fault:
        shared = old.columns & new.columns
        waited = old.time <= self.clocks.seen[old.lane >> 5, self._agent(old.operation, old.lane)]
        message = (
            f"ran tcgen05.{new.operation} on column {(shared & -shared).bit_length() - 1} of tensor memory, while a "
            f"tcgen05.{old.operation} of {self.batch.thread_name(old.lane)} may still be "
            f"{'writing' if old.writes else 'reading'} it: no {'barrier' if waited else _REMEDIES[old.operation]} "
            f"lies between them\n  the other access is{self.batch.where(old.line)}"
        )
        return Fault("race" if waited else "async", message, new.lane)

"""What `WARPYARD_CHECK=1` adds: races in shared and in global memory, missing waits, and unwritten values."""

import numpy as np

from ..batch import Batch
from ..threads import Threads
from ..types import Array
from .clocks import Clocks, Rendezvous
from .global_races import GlobalRaces
from .history import History
from .shared_races import SharedRaces
from .tensor_races import TensorRaces
from .values import Marks, Values

__all__ = ["Checker", "Clocks", "History", "Marks", "Rendezvous", "Values"]


class Checker:
    """The checker's state for one wave."""

    def __init__(self, batch: Batch, history: History) -> None:
        self.history = history
        self.clocks = Clocks(batch, history.lines)
        self.values = Values(batch)
        self.shared = SharedRaces(batch, self.clocks)
        self.tensor = TensorRaces(batch, self.clocks)
        self.memory = GlobalRaces(batch, self.clocks, self.values, history)

    def agreed(self, threads: Threads, index: Array, value: Array) -> Array:
        """What lanes store, less the roundings by which they differ in their copies of one reduction."""
        if not (mask := self.history.replicas.get(threads.wave.line)):
            return value
        teams = threads.ids | mask
        order = np.lexsort((teams, index))
        ends = np.flatnonzero(np.append((np.diff(teams[order]) != 0) | (np.diff(index[order]) != 0), True))
        agreed = np.empty_like(value)
        agreed[order] = value[order[ends]].repeat(np.diff(ends, prepend=-1))
        return agreed

"""The whole state of a batch of blocks that runs together."""

import numpy as np

from .accumulators import Accumulators
from .barriers import Barriers
from .batch import Batch, Launch
from .checker import Checker, History
from .copies import Copies
from .mbarriers import MBarriers
from .meetings import Meeting
from .spaces import GlobalSpace, LocalSpace, SharedSpace, Space
from .tensor_memory import TensorMemory
from .threads import Threads
from .types import Array


class Wave(Batch):
    """`history` is the checker's memory of the launch, and None when nothing is checked."""

    def __init__(self, launch: Launch, first_block: int, blocks: int, history: History | None) -> None:
        super().__init__(launch, first_block, blocks)
        self.checker = Checker(self, history) if history else None
        self.clocks = self.checker.clocks if self.checker else None
        self.specials: dict[str, Array] = {}
        self.memory = GlobalSpace(launch.host, self.checker)
        self.shared = SharedSpace(self, self.checker)
        self.local = LocalSpace(self.size, self.checker)
        self.polled = False
        """Set by an instruction that may be waiting for another thread's write, such as a volatile load."""
        self.polled_global = False
        self.timed_out = False
        """True for one round after the wave got stuck, in which waits that can give up do so."""
        self.meetings: dict[str, Meeting] = {}
        self.meetings_held = 0
        self.barriers = Barriers(self, self.clocks)
        self.mbarriers = MBarriers(self, self.shared, self.clocks)
        self.copies = Copies(self, self.shared, self.mbarriers, self.checker)
        self.accumulators = Accumulators(self.size // 32)
        self.tensor = TensorMemory(self, self.checker)
        self.refused = np.zeros(self.size // 32, bool)
        """The warps that have seen an attempt to cancel a cluster fail."""

    def space(self, name: str) -> Space:
        return self.shared if name == "shared" else self.local if name == "local" else self.memory

    def exit(self, threads: Threads) -> None:
        self.running[threads.ids] = False
        self.alive = self.alive - threads.block_counts
        self._alive_masks = None
        self.barriers.exit()
        self.tensor.check_freed()

    def poll(self, space: Space | None = None) -> None:
        self.polled = True
        self.polled_global |= space is self.memory

    def close(self) -> None:
        """The parts point back at the wave. Dropping them frees its memory now, not at the next collection."""
        self.copies.drain()
        self.mbarriers.objects.clear()
        vars(self).clear()

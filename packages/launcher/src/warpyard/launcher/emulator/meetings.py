"""Warp-wide instructions that pair up across branches, as when both arms of an `if` call `__shfl_sync`.

Lanes normally wait until their partners reach the same instruction. Only when the wave is stuck do they leave their
operands here; whoever completes a mask computes the results for everyone in it.
"""

from collections.abc import Callable, Sequence

import numpy as np

from .threads import Threads
from .types import U32, Array

Exchange = Callable[..., Sequence[Array]]
"""Takes lanes, their masks and their other operands, and gives their results."""


class Meeting:
    """Of all the instructions of a wave that have one opcode."""

    def __init__(self, size: int) -> None:
        self.waiting, self.served = np.zeros((2, size), bool)
        self.operands: list[Array] = []
        self.results: list[Array] = []

    def join(self, lanes: Threads, operands: list[Array], exchange: Exchange) -> Threads | None:
        """Gives the lanes whose masks are now complete."""
        wave = lanes.wave
        self.operands = self.operands or [np.zeros(wave.size, value.dtype) for value in operands]
        for table, value in zip(self.operands, operands, strict=True):
            table[lanes.ids] = value
        self.waiting[lanes.ids] = True
        absent = wave.alive_masks & ~np.packbits(self.waiting, bitorder="little").view(U32)
        ids = np.flatnonzero(self.waiting & (self.operands[0] & absent.repeat(32) == 0))
        if len(ids):
            together = Threads(wave, ids)
            results = exchange(together, *(table[ids] for table in self.operands))
            self.results = self.results or [np.zeros(wave.size, value.dtype) for value in results]
            for table, value in zip(self.results, results, strict=True):
                table[ids] = value
            self.waiting[ids], self.served[ids] = False, True
            return together
        return None

    def leave(self, lanes: Threads) -> list[Array]:
        self.served[lanes.ids] = False
        return [table[lanes.ids] for table in self.results]

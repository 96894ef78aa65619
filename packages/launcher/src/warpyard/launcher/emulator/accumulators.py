"""Catches reads of `wgmma` accumulators before their wait.

The emulator computes a `wgmma` when it is issued, because compilers copy accumulators between the issue and the wait
and rely on ptxas to remove the copies. Each register instead carries, for each warp, the number of the commit group
that must complete before it may be read. `mov` hands that mark on; any other read checks it. The registers
of an A operand have a mark too, under the complement of their key, which the checker tests when they are written.
"""

from collections import deque
from collections.abc import Callable, Iterable

import numpy as np

from .threads import Threads
from .types import Array

WGMMA = "wgmma.mma_async"


class Accumulators:
    """The `wgmma` state of one wave."""

    def __init__(self, warps: int) -> None:
        self.committed = np.zeros(warps, np.int64)
        self.completed = np.zeros(warps, np.int64)
        self.marks: dict[int, Array] = {}
        self.on_completion: deque[tuple[Array, Array, Callable[[], None]]] = deque()
        self._clear = np.zeros(warps, np.int64)

    def mark(self, lanes: Threads, keys: Iterable[int], groups: Array | int) -> None:
        updated: dict[int, tuple[Array, Array]] = {}
        for key in keys:
            old = self.marks.get(key, self._clear)
            if id(old) not in updated:
                updated[id(old)] = (old, old.copy())
                updated[id(old)][1][lanes.warp_list] = groups
            self.marks[key] = updated[id(old)][1]

    def awaited(self, lanes: Threads, keys: Iterable[int]) -> Array | None:
        """For each of these warps, the last group that one of the registers waits for; None if none waits."""
        marks = {id(mark): mark for key in keys if (mark := self.marks.get(key)) is not None}
        if not marks:
            return None
        groups = np.maximum.reduce(list(marks.values())).take(lanes.warp_list)
        return groups if (groups > self.completed.take(lanes.warp_list)).any() else None

    def wait(self, lanes: Threads, allowed: int) -> None:
        warps = lanes.warp_list
        self.completed[warps] = np.maximum(self.completed[warps], self.committed[warps] - allowed)
        for _ in range(len(self.on_completion)):
            owners, groups, action = entry = self.on_completion.popleft()
            if (self.completed.take(owners) >= groups).all():
                action()
            else:
                self.on_completion.append(entry)
        distinct = {id(mark): mark for mark in self.marks.values()}
        pending = {identity for identity, mark in distinct.items() if (mark > self.completed).any()}
        self.marks = {key: mark for key, mark in self.marks.items() if id(mark) in pending}

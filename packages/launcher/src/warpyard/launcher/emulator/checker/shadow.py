"""Who last touched each piece of one array in global memory.

A *record* of an access is one integer. From the top: its time, its thread's number in the launch, and its kind.
"""

from collections import deque

import numpy as np

from ..addresses import SHIFTS
from ..types import Array, spread

TIME_SHIFT, THREAD_SHIFT = 32, 3
MAX_THREADS = 2**29
KIND_MASK = 7
READS = ("last read", "read by another thread", "read by another warp", "read by another block")
"""Of the many threads that may read a piece, these four stand for all."""

_PAGE_SHIFT = 12
_DEFERRED_READS = 2**20


def thread_of(records: Array) -> Array:
    return records >> THREAD_SHIFT & MAX_THREADS - 1


class Shadow:
    """Each *plane* has an integer for every piece of the pages that have been used."""

    def __init__(self, start: int, end: int, block_stride: int) -> None:
        self.start, self._block_stride = start, block_stride
        self.granule = 16
        """The size of a piece, which shrinks to that of the smallest access."""
        self.planes: dict[str, Array] = {}
        self.written = False
        self._slots = np.zeros((end - start >> _PAGE_SHIFT) + 1, np.int64)
        self._used = self._room = 1
        self._deferred: deque[tuple[Array, Array, int, int]] = deque()
        self._deferred_count = 0

    def plane(self, name: str) -> Array:
        if name not in self.planes:
            self.planes[name] = np.zeros((self._room << _PAGE_SHIFT) // self.granule, np.int64)
        return self.planes[name]

    def pieces(self, address: Array, size: int) -> Array:
        """The places in the planes of what these accesses cover, access by access."""
        if size < self.granule:
            self.planes = {name: plane.repeat(self.granule // size) for name, plane in self.planes.items()}
            self.granule = size
        offset = address - self.start
        pages = offset >> _PAGE_SHIFT
        slots = self._slots.take(pages)
        if not slots.all():
            self._add_pages(np.unique(pages[slots == 0]))
            slots = self._slots.take(pages)
        first = (slots << _PAGE_SHIFT | offset & (1 << _PAGE_SHIFT) - 1) >> SHIFTS[self.granule]
        return first if size == self.granule else (first[:, None] + np.arange(size // self.granule)).reshape(-1)

    def _add_pages(self, pages: Array) -> None:
        self._slots[pages] = self._used + np.arange(len(pages))
        self._used += len(pages)
        if self._used > self._room:
            self._room, old, self.planes = min(2 * self._used, len(self._slots) + 1), self.planes, {}
            for name, plane in old.items():
                self.plane(name)[: len(plane)] = plane

    def defer_read(self, ids: Array, address: Array, size: int, stamp: int) -> None:
        """Most arrays are never written, so their reads are only listed. `stamp` is the record of lane 0."""
        self._deferred.append((ids, address, size, stamp))
        self._deferred_count += len(address) + 32
        while self._deferred_count > _DEFERRED_READS:
            self._deferred_count -= len(self._deferred.popleft()[1]) + 32

    def start_writing(self) -> None:
        self.written = True
        while self._deferred:
            ids, address, size, stamp = self._deferred.popleft()
            pieces = self.pieces(spread(address, max(len(ids), len(address))), size)
            self.note_reads(pieces, (stamp + (ids << THREAD_SHIFT)).repeat(len(pieces) // len(ids)))

    def note_reads(self, pieces: Array, records: Array) -> None:
        plane = self.plane(READS[0])
        earlier = plane.take(pieces)
        plane[pieces[::-1]] = records[::-1]
        first = plane.take(pieces)
        plane[pieces] = records
        last = thread_of(plane.take(pieces))
        for others in (earlier, first):
            threads = thread_of(others)
            if (differs := (threads != last) & (others != 0)).any():
                for name, size in zip(READS[1:], (1, 32, self._block_stride), strict=True):
                    if (chosen := differs & (threads // size != last // size)).any():
                        self.plane(name)[pieces[chosen]] = others[chosen]

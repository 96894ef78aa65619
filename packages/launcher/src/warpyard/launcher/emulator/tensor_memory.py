"""Blackwell's tensor memory: for each block, 128 lanes by 512 columns of 32-bit cells, and the work in flight on them.

An address is lane * 65536 + column. Work is done as late as PTX allows: a store at its wait, and a product or a copy
when some thread waits for the mbarrier of its commit.
"""

from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .batch import Batch
from .checker import Checker, Marks
from .checker.values import Marked
from .errors import Fault
from .spaces import UNWRITTEN
from .types import U8, U32, Array

LANES, COLUMNS = 128, 512
KIND = "tensor memory"


class Allocation(NamedTuple):
    columns: int
    lane: int
    line: int


@dataclass
class PendingStore:
    index: Array
    data: Array
    marked: Marked | None = None


def split_address(address: int) -> tuple[int, int]:
    """The lane and the column. The address of scale factors may carry their number in its top two bits."""
    return address >> 16 & 0x3FFF, address & 0xFFFF


class TensorMemory:
    def __init__(self, batch: Batch, checker: Checker | None) -> None:
        self.batch, self.checker = batch, checker
        self.allocations: dict[int, dict[int, Allocation]] = defaultdict(dict)
        """By block, then by first column."""
        self.granted: dict[int, int] = {}
        """The columns given to warps, by their first lanes, that have not yet been told."""
        self.relinquished: set[int] = set()
        self.stores: dict[int, list[PendingStore]] = defaultdict(list)
        """By warp."""
        self._work: dict[int, deque[tuple[int, Callable[[], None]]]] = defaultdict(deque)
        self.issued = 0

    @cached_property
    def cells(self) -> Array:
        return np.full((self.batch.blocks, LANES, 4 * COLUMNS), UNWRITTEN, U8).view(U32)

    @cached_property
    def views(self) -> dict[int, Array]:
        return {1: self.cells.reshape(-1).view(U8), 4: self.cells.reshape(-1)}

    @cached_property
    def marks(self) -> Marks | None:
        return Marks("tensor", self.batch.blocks, 4 * LANES * COLUMNS) if self.checker else None

    @cached_property
    def _allocated(self) -> Array:
        return np.zeros((self.batch.blocks, COLUMNS), bool)

    def allocate(self, lane: int, columns: int) -> int | None:
        """The first column, or None while there is no room."""
        block = lane // self.batch.stride
        if block in self.relinquished:
            raise Fault(KIND, "allocated tensor memory after its block gave up the permit to", lane)
        if not 32 <= columns <= COLUMNS or columns & columns - 1:
            raise Fault(KIND, f"asked for {columns} columns of tensor memory, not a power of two from 32 to 512", lane)
        free = ~self._allocated[block].reshape(-1, columns).any(axis=1)
        if not free.any():
            return None
        start = int(free.argmax()) * columns
        self.allocations[block][start] = Allocation(columns, lane, self.batch.line)
        self._allocated[block, start : start + columns] = True
        return start

    def free(self, lane: int, address: int, columns: int) -> None:
        block, span = lane // self.batch.stride, slice(address, address + columns)
        if address not in self.allocations[block] or self.allocations[block][address].columns != columns:
            raise Fault(KIND, f"freed {columns} columns of tensor memory at {address:#x}, which no alloc gave", lane)
        self.locate("dealloc", True, lane, block, np.arange(LANES), address + np.arange(columns))
        del self.allocations[block][address]
        self._allocated[block, span] = False
        self.cells[block, :, span].view(U8)[...] = UNWRITTEN
        if self.marks:
            self.marks.forget(self.index(block, np.arange(LANES), address + np.arange(columns)), 4)

    def check_freed(self) -> None:
        for block, allocations in self.allocations.items():
            for columns, lane, line in () if self.batch.alive[block] else allocations.values():
                message = f"allocated {columns} columns of tensor memory, and its block ended without freeing them"
                raise Fault(KIND, message, lane, line)

    def locate(self, operation: str, writes: bool, lane: int, block: int, rows: Array, columns: Array) -> None:
        """Checks an access by a thread to these lanes and columns of a block."""
        if rows.max() >= LANES or columns.max() >= COLUMNS or not self._allocated[block].take(columns).all():
            span = f"lanes {rows.min()} to {rows.max()} and columns {columns.min()} to {columns.max()}"
            message = f"ran tcgen05.{operation} out of bounds: {span} of tensor memory are not all allocated"
            raise Fault("bounds", message, lane)
        if self.checker:
            self.checker.tensor.access(operation, writes, lane, block, rows, columns)

    @staticmethod
    def index(block: int, rows: Array, columns: Array) -> Array:
        return (block * LANES + rows)[:, None] * COLUMNS + columns

    def put(self, index: Array, data: Array, marked: Marked | None) -> None:
        self.views[4][index] = data
        if self.marks:
            self.marks.put(index.reshape(-1), 4, marked)

    def wait_for_stores(self, warps: Array) -> None:
        for warp in warps.tolist():
            for store in self.stores.pop(warp, ()):
                self.put(store.index, store.data, store.marked)

    def issue(self, block: int, work: Callable[[], None]) -> None:
        """`block` is the first of a pair, for work that a pair shares."""
        self.issued += 1
        self._work[block].append((self.issued, work))

    def complete(self, block: int, issued: int) -> None:
        queue = self._work[block]
        while queue and queue[0][0] <= issued:
            queue.popleft()[1]()

"""The state spaces as instructions see them: each checks addresses and turns them into indices of an array."""

import numpy as np

from .addresses import OFFSET_MASK, RANK_SHIFT, SHARED_START, SHIFTS
from .batch import Batch
from .checker import Checker, Marks
from .regions import HostMemory
from .threads import Threads
from .types import U8, U64, UNSIGNED, Array, spread

UNWRITTEN = 0xFF  # NaN in every float format, so that a result built on it shows


def check_alignment(lanes: Threads, address: Array, alignment: int, space: str) -> None:
    if alignment > 1 and np.bitwise_or.reduce(address) & (alignment - 1):
        position = np.argmax(address & (alignment - 1) != 0)
        message = f"used the misaligned {space} address {address[position]:#x}, which must be a multiple of {alignment}"
        raise lanes.fault("alignment", message, position)


class Space:
    """`order` is an access's qualifier, if it is meant to meet those of other threads: `volatile`, `acquire`, ..."""

    views: dict[int, Array]
    checker: Checker | None
    marks: Marks | None = None
    """For the checker: which bits hold no written value."""

    def locate(self, lanes: Threads, address: Array, size: int, write: bool) -> Array:
        """Checks the accesses, and gives their indices in `views[size]`."""
        raise NotImplementedError

    def load(self, lanes: Threads, address: Array, size: int, order: str = "") -> Array:
        checker = self.checker
        if checker and checker.values.flipping:
            return checker.values.fetched.popleft()
        index = self.locate(lanes, address, size, False)
        data = self.views[size].take(index)
        if checker:
            self._check_load(checker, lanes, index, data, order)
        return data

    def store(self, lanes: Threads, address: Array, value: Array, order: str = "") -> None:
        size, checker = value.itemsize, self.checker
        index = spread(self.locate(lanes, address, size, True), lanes.count)
        if checker and checker.values.flipping:
            checker.values.store(self.marks, lanes.ids, index, self.views[size].take(index), value)
            return
        if checker:
            self._check_store(checker, lanes, index, checker.agreed(lanes, index, spread(value, lanes.count)), order)
        self.views[size][index] = value

    def _check_load(self, checker: Checker, lanes: Threads, index: Array, data: Array, order: str) -> None:
        assert self.marks
        checker.values.load(self.marks, lanes.ids, index, data)

    def _check_store(self, checker: Checker, lanes: Threads, index: Array, value: Array, order: str) -> None:
        assert self.marks
        self.marks.views[value.itemsize][index] = 0


class GlobalSpace(Space):
    def __init__(self, host: HostMemory, checker: Checker | None) -> None:
        self.host, self.checker = host, checker

    @property
    def views(self) -> dict[int, Array]:  # type: ignore[override]
        return self.host.views

    def check(
        self, lanes: Threads, address: Array, size: int | Array, write: bool, position: int | None = None
    ) -> None:
        """`position` is the lane to blame, where the addresses are not one for each lane."""
        if objection := self.host.objection(address, size, write):
            raise lanes.fault("bounds", objection[1], objection[0] if position is None else position)

    def locate(self, lanes: Threads, address: Array, size: int, write: bool) -> Array:
        self.check(lanes, address, size, write)
        check_alignment(lanes, address, size, "global")
        return (address - self.host.base) >> SHIFTS[size]

    def store(self, lanes: Threads, address: Array, value: Array, order: str = "") -> None:
        super().store(lanes, address, value, order)
        self.host.changes += 1

    def _check_load(self, checker: Checker, lanes: Threads, index: Array, data: Array, order: str) -> None:
        checker.memory.load(lanes.ids, index * data.itemsize + self.host.base, data, order)

    def _check_store(self, checker: Checker, lanes: Threads, index: Array, value: Array, order: str) -> None:
        address, old = index * value.itemsize + self.host.base, self.views[value.itemsize].take(index)
        if order:
            checker.memory.update(lanes.ids, address, old, value, "store", None)
        else:
            checker.memory.store(lanes.ids, address, old, value)


class SharedSpace(Space):
    """The shared memory of all blocks of a wave, end to end. An offset into that is called a *place*."""

    def __init__(self, batch: Batch, checker: Checker | None) -> None:
        launch, self.checker = batch.launch, checker
        self.size, self.cluster_size, self.stride = launch.shared_size, launch.cluster_size, launch.shared_stride
        self.start = SHARED_START
        self.bytes = np.full(batch.blocks * self.stride, UNWRITTEN, U8)
        self.views = {size: self.bytes.view(carrier) for size, carrier in UNSIGNED.items()}
        self.marks = Marks("shared", batch.blocks, self.stride) if checker else None

    def places(self, lanes: Threads, address: Array, size: int, write: bool, alignment: int | None = None) -> Array:
        offset = address & (OFFSET_MASK if self.cluster_size > 1 else 0xFFFFFFFF)
        last = SHARED_START + self.size - size
        if int((offset - self.start).view(U64).max()) > last - self.start:
            position = np.argmax((offset < self.start) | (offset > last))
            raise lanes.fault("bounds", self.outside(int(offset[position]), size, write), position)
        check_alignment(lanes, offset, alignment or size, "shared")
        if self.cluster_size == 1:
            return offset + lanes.shared_bases
        return offset + self._owners(lanes, spread(address >> RANK_SHIFT & 0xFF, lanes.count)) * self.stride

    def outside(self, offset: int, size: int, write: bool) -> str:
        start = (offset - SHARED_START + 2**31) % 2**32 - 2**31
        return (
            f"{'wrote' if write else 'read'} {size} bytes out of bounds: offset {start} of shared memory, "
            f"which has {self.size} bytes"
        )

    def _owners(self, lanes: Threads, ranks: Array) -> Array:
        if ranks.max() >= self.cluster_size:
            message = f"addressed the shared memory of block {ranks.max()} in a cluster of {self.cluster_size}"
            raise lanes.fault("bounds", message, ranks.argmax())
        owners = lanes.blocks - lanes.blocks % self.cluster_size + ranks
        if not lanes.wave.alive.all() and (gone := lanes.wave.alive.take(owners) == 0).any():
            message = (
                f"addressed the shared memory of block {ranks[gone.argmax()]} of its cluster, which has exited; "
                "end the kernel with a cluster barrier"
            )
            raise lanes.fault("bounds", message, gone.argmax())
        return owners

    def locate(self, lanes: Threads, address: Array, size: int, write: bool) -> Array:
        return self.places(lanes, address, size, write) >> SHIFTS[size]

    def _check_load(self, checker: Checker, lanes: Threads, index: Array, data: Array, order: str) -> None:
        checker.shared.read(lanes.ids, index * data.itemsize, data.itemsize, bool(order))
        super()._check_load(checker, lanes, index, data, order)

    def _check_store(self, checker: Checker, lanes: Threads, index: Array, value: Array, order: str) -> None:
        size = value.itemsize
        checker.shared.write(lanes.ids, index * size, size, (self.views[size].take(index), value), bool(order))
        super()._check_store(checker, lanes, index, value, order)


class LocalSpace(Space):
    """A stack for each lane. It grows with the deepest call."""

    def __init__(self, lanes: int, checker: Checker | None) -> None:
        self.rows = np.empty((lanes, 0), U8)
        self.views, self.checker = {}, checker
        self.marks = Marks("local", lanes, 0) if checker else None
        self.top = 0
        """The end of the frame of the function that is running."""

    def reserve(self, size: int) -> None:
        lanes, old = self.rows.shape
        if size > old:
            self.rows = np.pad(self.rows, ((0, 0), (0, max(size - old, old))))
            self.views = {size: self.rows.reshape(-1).view(carrier) for size, carrier in UNSIGNED.items()}
            if self.marks:
                self.marks.widen(self.rows.shape[1])

    def locate(self, lanes: Threads, address: Array, size: int, write: bool) -> Array:
        if int(address.view(U64).max()) > self.top - size:
            position = address.view(U64).argmax()
            access = f"{'wrote' if write else 'read'} {size} bytes out of bounds: offset {address[position]}"
            raise lanes.fault("bounds", f"{access} of local memory, which has {self.top} bytes", position)
        check_alignment(lanes, address, size, "local")
        return (address + lanes.ids * self.rows.shape[1]) >> SHIFTS[size]

"""The state spaces as instructions see them: each checks addresses and turns them into indices of an array.

Global, constant and kernel parameter addresses are host addresses. Shared and local addresses are small offsets,
and their generic forms lie in windows far above any host address. As on the GPU, a shared address holds the rank of
its block within the cluster from bit 24, and the first KiB is reserved.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from .lanes import Lanes
from .regions import HostMemory
from .types import U8, U64, UNSIGNED, Array, spread

if TYPE_CHECKING:
    from .wave import Wave

WINDOW_SHIFT = 56
SHARED_WINDOW, LOCAL_WINDOW, FUNCTION_WINDOW = (number << WINDOW_SHIFT for number in (1, 2, 3))
RANK_SHIFT = 24
OFFSET_MASK = (1 << RANK_SHIFT) - 1
SHARED_START = 1024
MAX_LOCAL = 512 * 1024
SHIFTS = {1: 0, 2: 1, 4: 2, 8: 3, 16: 4}
_UNINITIALISED = 0xFF  # NaN in every float format, so that a result built on it shows


def check_alignment(lanes: Lanes, address: Array, alignment: int, space: str) -> None:
    if alignment > 1 and np.bitwise_or.reduce(address) & (alignment - 1):
        position = np.argmax(address & (alignment - 1) != 0)
        message = f"used the misaligned {space} address {address[position]:#x}, which must be a multiple of {alignment}"
        raise lanes.fault("alignment", message, position)


def parameter_address(lanes: Lanes, address: Array) -> Array:
    """The host address of a kernel parameter, of which a program may have kept only the low 32 bits."""
    start = lanes.wave.launch.parameters
    return start + (address - start & 0xFFFFFFFF)


class Space:
    views: dict[int, Array]

    def locate(self, lanes: Lanes, address: Array, size: int, write: bool) -> Array:
        """Checks the accesses, and gives their indices in `views[size]`."""
        raise NotImplementedError

    def load(self, lanes: Lanes, address: Array, size: int, strong: bool = False) -> Array:
        """`strong` marks an access that is meant to meet those of other threads: volatile, relaxed or acquiring."""
        index = self.locate(lanes, address, size, False)
        return self.views[size].take(index)

    def store(self, lanes: Lanes, address: Array, value: Array, strong: bool = False) -> None:
        index = self.locate(lanes, address, value.itemsize, True)
        self.views[value.itemsize][spread(index, lanes.count)] = value


class GlobalSpace(Space):
    def __init__(self, host: HostMemory) -> None:
        self.host = host
        self.changes = 0
        """Counts writes. While it stands still, a thread that polls global memory cannot see anything new."""

    @property
    def views(self) -> dict[int, Array]:  # type: ignore[override]
        return self.host.views

    def check(self, lanes: Lanes, address: Array, size: int | Array, write: bool, position: int | None = None) -> None:
        """`position` is the lane to blame, where the addresses are not one for each lane."""
        if objection := self.host.objection(address, size, write):
            raise lanes.fault("bounds", objection[1], objection[0] if position is None else position)

    def locate(self, lanes: Lanes, address: Array, size: int, write: bool) -> Array:
        self.check(lanes, address, size, write)
        check_alignment(lanes, address, size, "global")
        return (address - self.host.base) >> SHIFTS[size]

    def store(self, lanes: Lanes, address: Array, value: Array, strong: bool = False) -> None:
        super().store(lanes, address, value)
        self.changes += 1


class SharedSpace(Space):
    """The shared memory of all blocks of a wave, end to end. An offset into that is called a *place*."""

    def __init__(self, blocks: int, size: int, cluster_size: int) -> None:
        self.size, self.cluster_size = size, cluster_size
        self.start = SHARED_START
        self.stride = -(-(SHARED_START + size) // 1024) * 1024
        self.bytes = np.full(blocks * self.stride, _UNINITIALISED, U8)
        self.views = {size: self.bytes.view(carrier) for size, carrier in UNSIGNED.items()}

    def places(self, lanes: Lanes, address: Array, size: int, write: bool, alignment: int | None = None) -> Array:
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

    def _owners(self, lanes: Lanes, ranks: Array) -> Array:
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

    def locate(self, lanes: Lanes, address: Array, size: int, write: bool) -> Array:
        return self.places(lanes, address, size, write) >> SHIFTS[size]

    def load(self, lanes: Lanes, address: Array, size: int, strong: bool = False) -> Array:
        places = self.places(lanes, address, size, False)
        if checker := lanes.wave.checker:
            checker.read(lanes.ids, places, size, strong)
        return self.views[size].take(places >> SHIFTS[size])

    def store(self, lanes: Lanes, address: Array, value: Array, strong: bool = False) -> None:
        size = value.itemsize
        places = self.places(lanes, address, size, True)
        if checker := lanes.wave.checker:
            checker.write(lanes.ids, places, size, spread(value, lanes.count), strong)
        self.views[size][places >> SHIFTS[size]] = value


class LocalSpace(Space):
    """A stack for each lane. It grows with the deepest call."""

    def __init__(self, lanes: int) -> None:
        self.rows = np.empty((lanes, 0), U8)
        self.views = {}

    def reserve(self, size: int) -> None:
        lanes, old = self.rows.shape
        if size > old:
            rows = np.zeros((lanes, max(size, 2 * old)), U8)
            rows[:, :old] = self.rows
            self.rows = rows
            self.views = {size: rows.reshape(-1).view(carrier) for size, carrier in UNSIGNED.items()}

    def locate(self, lanes: Lanes, address: Array, size: int, write: bool) -> Array:
        top = lanes.wave.stack_top
        if int(address.view(U64).max()) > top - size:
            position = address.view(U64).argmax()
            access = f"{'wrote' if write else 'read'} {size} bytes out of bounds: offset {address[position]}"
            raise lanes.fault("bounds", f"{access} of local memory, which has {top} bytes", position)
        check_alignment(lanes, address, size, "local")
        return (address + lanes.ids * self.rows.shape[1]) >> SHIFTS[size]


def named(wave: Wave, name: str) -> Space:
    return wave.shared if name == "shared" else wave.local if name == "local" else wave.launch.memory


def resolve(lanes: Lanes, address: Array) -> Iterator[tuple[Space, Lanes, Array]]:
    """The space behind each generic address. Where there are several, each part is a child of `lanes`."""
    windows = address >> WINDOW_SHIFT
    mixed = windows.min() != windows.max()
    for window in np.unique(windows) if mixed else windows[:1]:
        part, own = lanes, address
        if mixed:
            part = lanes.child(np.flatnonzero(windows == window))
            own = address[part.index]
        name = {1: "shared", 2: "local"}.get(int(window), "global")
        yield named(lanes.wave, name), part, own if name == "global" else own - (window << WINDOW_SHIFT)
        if mixed:
            part.write_back()

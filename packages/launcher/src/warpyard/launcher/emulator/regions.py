"""Global memory: the host's own, at its real addresses, limited to the regions that a launch lists."""

import bisect
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from warpyard.core import ArgumentError

from .types import S64, U8, UNSIGNED, Array


@dataclass(frozen=True)
class Region:
    """Host memory that a kernel may touch. `name` is what reports call it."""

    name: str
    address: int
    nbytes: int
    writable: bool = True

    @property
    def end(self) -> int:
        return self.address + self.nbytes


def mapped_region(name: str, address: int) -> Region:
    """The stretch of this process's mapped memory around an address whose owner is unknown."""
    runs: list[tuple[int, int, bool]] = []
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        span, permissions = line.split()[:2]
        if permissions.startswith(b"r") and not line.endswith((b"[vvar]", b"[vvar_vclock]", b"[vsyscall]")):
            start, end = (int(bound, 16) for bound in span.split(b"-"))
            writable = b"w" in permissions
            if runs and runs[-1][1:] == (start, writable):
                start = runs.pop()[0]
            runs.append((start, end, writable))
    for start, end, writable in runs:
        if start <= address < end:
            return Region(name, start, end - start, writable)
    raise ArgumentError(f"{name} is the address {address:#x}, which is not mapped memory of this process.")


def allocate(nbytes: int, alignment: int = 256) -> Array:
    """Zeroed bytes at an aligned address."""
    raw = np.zeros(nbytes + alignment, U8)
    start = -raw.ctypes.data % alignment
    return raw[start : start + nbytes]


class _Intervals:
    def __init__(self, regions: Sequence[Region]) -> None:
        self.starts, self.ends = [-(2**63)], [-(2**63)]
        for region in sorted(regions, key=lambda region: region.address):
            if region.address <= self.ends[-1]:
                self.ends[-1] = max(self.ends[-1], region.end)
            else:
                self.starts.append(region.address)
                self.ends.append(region.end)

    def first_outside(self, address: Array, size: int | Array) -> int | None:
        low, high = int(address.min()), int(address.max())
        if (
            high + (size if isinstance(size, int) else int(size.max()))
            <= self.ends[bisect.bisect(self.starts, low) - 1]
        ):
            return None
        ends = np.array(self.ends, S64)[np.searchsorted(self.starts, address, "right") - 1]
        outside = (address >= ends) | (address + size > ends)
        return int(outside.argmax()) if outside.any() else None


class HostMemory:
    """`views[size]` spans all regions, and the unmapped gaps between them: index it only with checked addresses."""

    def __init__(self, regions: Sequence[Region]) -> None:
        self.set_regions(regions)
        self.changes = 0
        """Counts writes. While it stands still, a thread that polls global memory cannot see anything new."""

    def set_regions(self, regions: Sequence[Region]) -> None:
        self.regions = list(regions)
        filled = [region for region in regions if region.nbytes > 0]
        self._readable = _Intervals(filled)
        self._writable = _Intervals([region for region in filled if region.writable])
        self.base = min((region.address for region in filled), default=4096) & -16
        span = (max((region.end for region in filled), default=self.base) - self.base + 31) & -16
        interface = {"version": 3, "data": (self.base, False), "shape": (span,), "typestr": "|u1"}
        everything = np.asarray(SimpleNamespace(__array_interface__=interface))
        self.views = {size: everything.view(carrier) for size, carrier in UNSIGNED.items()}

    def objection(self, address: Array, size: int | Array, write: bool) -> tuple[int, str] | None:
        """The position of the first access that is not allowed, and a description of it."""
        position = (self._writable if write else self._readable).first_outside(address, size)
        if position is None:
            return None
        start, length = int(address[position]), int(size if isinstance(size, int) else size[position])
        access = f"{'wrote' if write else 'read'} {length} bytes at {start % 2**64:#x}"
        nearest = min(self.regions, key=lambda r: max(r.address - start, start + 1 - r.end, 0), default=None)
        if nearest is None or not -(2**32) < start - nearest.address < nearest.nbytes + 2**32:
            return position, f"{access}, out of bounds of every argument" + (" (a null pointer)" * (0 <= start < 4096))
        offset = start - nearest.address
        if 0 <= offset <= nearest.nbytes - length:
            return position, f"{access}, offset {offset} of {nearest.name}, which is read-only"
        return position, f"{access}, out of bounds: offset {offset} of {nearest.name}, which has {nearest.nbytes} bytes"

    def read(self, address: int, nbytes: int) -> Array:
        """A view of bytes that have been checked."""
        return self.views[1][address - self.base : address - self.base + nbytes]

"""GPU architectures, with enough of each one's attributes to build and check a launch without the GPU."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

from .errors import UnsupportedError

# capability: (shared KiB per multiprocessor, threads and blocks per multiprocessor, multiprocessors, L2 MiB).
# The last two vary by card; these are the A100, RTX 3090, AGX Orin, RTX 4090, H100 SXM, B200, B300 and RTX 5090.
_ARCHITECTURES = {
    (8, 0): (164, 2048, 32, 108, 40),
    (8, 6): (100, 1536, 16, 82, 6),
    (8, 7): (164, 1536, 16, 16, 4),
    (8, 9): (100, 1536, 24, 128, 72),
    (9, 0): (228, 2048, 32, 132, 50),
    (10, 0): (228, 2048, 32, 148, 126),
    (10, 3): (228, 2048, 32, 148, 126),
    (12, 0): (100, 1536, 24, 170, 96),
}
_SPECIFIC = ("sm_90a", "sm_100a", "sm_103a")


@dataclass(frozen=True, order=True)
class Target:
    capability: tuple[int, int]
    suffix: str = ""
    """`a` marks code that runs on this capability alone."""

    @staticmethod
    def parse(text: str | Target) -> Target:
        if isinstance(text, Target):
            return text
        match = re.fullmatch(r"(?:sm_?|compute_)?(\d{1,2})(\d)([af]?)", str(text).strip())
        if match is None:
            raise UnsupportedError(f"unknown target {text!r}; name one such as sm_80 or sm_90a")
        target = Target((int(match[1]), int(match[2])), match[3])
        if target.capability < (8, 0):
            raise UnsupportedError(f"target {text} is older than sm_80, the oldest that Warpyard supports")
        if target.suffix and target.name not in _SPECIFIC:
            raise UnsupportedError(f"target {text} is not supported; those with a suffix are {', '.join(_SPECIFIC)}")
        return target

    @staticmethod
    def best_for(major: int, minor: int) -> Target:
        """The target that gives a card of this capability all the instructions that Warpyard can use."""
        name = f"sm_{major}{minor}"
        return Target.parse(f"{name}a" if f"{name}a" in _SPECIFIC else name)

    @property
    def number(self) -> int:
        return 10 * self.capability[0] + self.capability[1]

    @property
    def name(self) -> str:
        return f"sm_{self.number}{self.suffix}"

    def __str__(self) -> str:
        return self.name

    @property
    def has_tensor_memory(self) -> bool:
        """Whether it has the `tcgen05` instructions."""
        return self.capability[0] == 10 and self.suffix == "a"

    def ptx_runs_on(self, device: Target) -> bool:
        return self == device if self.suffix else self.capability <= device.capability

    def cubin_runs_on(self, device: Target) -> bool:
        return self.ptx_runs_on(device) and self.capability[0] == device.capability[0]

    @property
    def attributes(self) -> Mapping[str, int]:
        """By the driver's names, less `CU_DEVICE_ATTRIBUTE_`."""
        return _attributes(self.capability)


@cache
def _attributes(capability: tuple[int, int]) -> Mapping[str, int]:
    nearest = max(known for known in _ARCHITECTURES if known <= capability)
    shared_kib, threads, blocks, multiprocessors, l2_mib = _ARCHITECTURES[nearest]
    return {
        "COMPUTE_CAPABILITY_MAJOR": capability[0],
        "COMPUTE_CAPABILITY_MINOR": capability[1],
        "L2_CACHE_SIZE": l2_mib << 20,
        "MAX_BLOCKS_PER_MULTIPROCESSOR": blocks,
        "MAX_BLOCK_DIM_X": 1024,
        "MAX_BLOCK_DIM_Y": 1024,
        "MAX_BLOCK_DIM_Z": 64,
        "MAX_GRID_DIM_X": 2**31 - 1,
        "MAX_GRID_DIM_Y": 65535,
        "MAX_GRID_DIM_Z": 65535,
        "MAX_REGISTERS_PER_BLOCK": 65536,
        "MAX_REGISTERS_PER_MULTIPROCESSOR": 65536,
        "MAX_SHARED_MEMORY_PER_BLOCK": 48 << 10,
        "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": shared_kib - 1 << 10,
        "MAX_SHARED_MEMORY_PER_MULTIPROCESSOR": shared_kib << 10,
        "MAX_THREADS_PER_BLOCK": 1024,
        "MAX_THREADS_PER_MULTIPROCESSOR": threads,
        "MULTIPROCESSOR_COUNT": multiprocessors,
        "WARP_SIZE": 32,
    }


DEVICE_ATTRIBUTES = tuple(_attributes((8, 0)))

"""Named targets, and the choice of the one that scripts are compiled for."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import SimpleNamespace

from warpyard import core
from warpyard.launcher.frontends import devices, settings


@dataclass(frozen=True)
class TargetProperties:
    compute_capability: tuple[int, int] = (0, 0)
    feature_suffix: str | None = None
    shared_memory_per_block: int = 0


@dataclass(frozen=True)
class Target:
    kind: str
    arch: str
    properties: TargetProperties = TargetProperties()

    def __str__(self) -> str:
        return f"{self.kind}/{self.arch}"

    def is_nvgpu(self) -> bool:
        return self.kind == "nvgpu"

    def is_amdgpu(self) -> bool:
        return self.kind == "amdgpu"

    def supports(self, other: Target) -> bool:
        """Whether code written for `other` runs here."""
        if other.kind != self.kind:
            return other.kind == "gpgpu"
        have, need = self.properties, other.properties
        if need.feature_suffix == "a":
            return self == other
        same_family = bool(have.feature_suffix) and have.compute_capability[0] == need.compute_capability[0]
        return have.compute_capability >= need.compute_capability and (same_family or not need.feature_suffix)


def _nvgpu(number: int, suffix: str = "") -> Target:
    shared_kib = 96 if number < 80 else 163 if number == 80 else 227 if 90 <= number < 120 else 99
    return Target(
        "nvgpu", f"sm{number}{suffix}", TargetProperties(divmod(number, 10), suffix or None, shared_kib << 10)
    )


gpgpu_any, nvgpu_any, amdgpu_any = Target("gpgpu", "any"), Target("nvgpu", "any"), Target("amdgpu", "any")
amdgpu_gfx1100 = Target("amdgpu", "gfx1100", TargetProperties((11, 0), None, 64 << 10))
nvgpu_sm70, nvgpu_sm75, nvgpu_sm80, nvgpu_sm86 = map(_nvgpu, (70, 75, 80, 86))
nvgpu_sm87, nvgpu_sm88, nvgpu_sm89, nvgpu_sm90 = map(_nvgpu, (87, 88, 89, 90))
nvgpu_sm90a = _nvgpu(90, "a")
nvgpu_sm100, nvgpu_sm100f, nvgpu_sm100a = (_nvgpu(100, suffix) for suffix in ("", "f", "a"))
nvgpu_sm103, nvgpu_sm103f, nvgpu_sm103a = (_nvgpu(103, suffix) for suffix in ("", "f", "a"))
nvgpu_sm110, nvgpu_sm110f, nvgpu_sm110a = (_nvgpu(110, suffix) for suffix in ("", "f", "a"))
nvgpu_sm120, nvgpu_sm120f, nvgpu_sm120a = (_nvgpu(120, suffix) for suffix in ("", "f", "a"))
nvgpu_sm121, nvgpu_sm121f, nvgpu_sm121a = (_nvgpu(121, suffix) for suffix in ("", "f", "a"))

_SETTING = "WARPYARD_TARGET"
_chosen: Target | None = None


def _launcher_name(target: Target) -> str:
    """A target whose own instructions are not generated compiles to portable code."""
    if not target.is_nvgpu() or target == nvgpu_any:
        return str(target)
    major, minor = target.properties.compute_capability
    return core.Target.best_for(major, minor).name if target.properties.feature_suffix == "a" else f"sm_{major}{minor}"


def get_current_target() -> Target:
    """The target that was set, else `WARPYARD_TARGET`, else that of the GPU or, with none, of the emulator."""
    if _chosen is not None:
        return _chosen
    found = settings.target() or devices.named().target
    return _nvgpu(found.number, found.suffix)


def set_current_target(target: Target | None) -> None:
    """Like `WARPYARD_TARGET`, for the whole process. `None` goes back to the default."""
    global _chosen
    if target is not None and not isinstance(target, Target):
        raise core.ArgumentError(f"expected a target such as target.nvgpu_sm90a, not {target!r}")
    _chosen = target
    settings.overrides[_SETTING] = "" if target is None else _launcher_name(target)


@contextmanager
def scope(target: Target) -> Iterator[Target]:
    before = _chosen
    set_current_target(target)
    try:
        yield target
    finally:
        set_current_target(before)


_PROPERTIES = {
    "major": "COMPUTE_CAPABILITY_MAJOR",
    "minor": "COMPUTE_CAPABILITY_MINOR",
    "multiProcessorCount": "MULTIPROCESSOR_COUNT",
    "l2CacheSize": "L2_CACHE_SIZE",
    "warpSize": "WARP_SIZE",
    "maxThreadsPerBlock": "MAX_THREADS_PER_BLOCK",
    "maxThreadsPerMultiProcessor": "MAX_THREADS_PER_MULTIPROCESSOR",
    "maxBlocksPerMultiProcessor": "MAX_BLOCKS_PER_MULTIPROCESSOR",
    "regsPerBlock": "MAX_REGISTERS_PER_BLOCK",
    "regsPerMultiprocessor": "MAX_REGISTERS_PER_MULTIPROCESSOR",
    "sharedMemPerBlock": "MAX_SHARED_MEMORY_PER_BLOCK",
    "sharedMemPerBlockOptin": "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN",
    "sharedMemPerMultiprocessor": "MAX_SHARED_MEMORY_PER_MULTIPROCESSOR",
}


def device_properties(device_id: int = 0) -> SimpleNamespace:
    """The sizes and limits of `cudaDeviceProp`. With no GPU they come from the target's table."""
    device = devices.named()
    if not device.is_emulator:
        device = devices.gpu(device_id)
    return SimpleNamespace(name=device.name, **{name: device.attributes[key] for name, key in _PROPERTIES.items()})

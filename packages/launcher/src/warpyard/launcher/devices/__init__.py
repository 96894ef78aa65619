"""The devices that kernels run on, and which of them a call goes to."""

from __future__ import annotations

import copyreg
import re
from collections.abc import Mapping
from functools import cache

from warpyard.core import ArgumentError, DeviceError, Target

from .. import settings
from . import driver
from .base import Device, Memory
from .cuda_gpu import Gpu
from .emulated import Emulator

Name = str | int | Device | None
DEFAULT_TARGET = Target((9, 0), "a")

__all__ = [
    "Device",
    "Memory",
    "Name",
    "at_hand",
    "choose",
    "emulator",
    "gpu",
    "gpu_count",
    "gpu_holding",
    "holding",
    "named",
]


def gpu_count() -> int:
    """0 if there is no driver or no GPU. Any other trouble with the driver is a `DeviceError`."""
    return driver.count_devices()[0]


def _require_gpu(ordinal: int) -> None:
    count, reason = driver.count_devices()
    if not 0 <= ordinal < count:
        raise DeviceError(f"there is no GPU cuda:{ordinal} ({reason}); leave the device unset to use the emulator")


@cache
def _gpu(ordinal: int) -> Gpu:
    _require_gpu(ordinal)
    return Gpu(ordinal)


def gpu(ordinal: int = 0) -> Gpu:
    return _gpu(ordinal)


@cache
def _emulator(target: Target) -> Device:
    return Emulator(target)


def emulator(target: Target | None = None) -> Device:
    return _emulator(target or settings.target() or DEFAULT_TARGET)


def holding(ordinal: int | None) -> Device:
    """The device of an array."""
    return emulator() if ordinal is None else gpu(ordinal)


def gpu_holding(address: int) -> int:
    """The ordinal of the GPU that owns `address`, else of the thread's current one."""
    _require_gpu(0)
    return driver.ordinal_of(address)


def named(name: Name = None, target: Target | None = None) -> Device:
    """`emulator`, `cuda`, `cuda:N` or an ordinal. By default `WARPYARD_DEVICE`, else a GPU if there is one."""
    if isinstance(name, Device):
        return name
    text = (settings.device() or ("cuda" if gpu_count() else "emulator") if name is None else str(name)).lower()
    if text in ("emulator", "cpu"):
        return emulator(target)
    match = re.fullmatch(r"cuda|gpu|(?:cuda:)?(\d+)", text)
    if match is None:
        raise ArgumentError(f"unknown device {text!r}; use emulator, cuda or cuda:N")
    return gpu(int(match[1]) if match[1] else gpu_holding(0))


for _kind in Gpu, Emulator:  # A device travels to another process by its name.
    copyreg.pickle(_kind, lambda device: (named, (device.label, device.target)))


def at_hand(target: Target | None, name: Name = None) -> Device:
    """`named`, for a build. One for a given target runs nothing, and so needs no working driver."""
    try:
        return named(name, target)
    except driver.DriverError:
        if target is None or name is not None:
            raise
        return emulator(target)


def choose(kernel: str, homes: Mapping[str, int | None], name: Name, target: Target | None) -> Device:
    """The device for a launch. `homes` says where each array argument is: a GPU's ordinal, or `None` for the host."""
    places = set(homes.values())

    def whereabouts() -> str:
        return ", ".join(f"{key} is on {'the host' if at is None else f'cuda:{at}'}" for key, at in homes.items())

    if len(places) > 1:
        raise ArgumentError(f"{kernel}: the arrays must be on one device, but {whereabouts()}")
    asked = name if name is not None else settings.device()
    if places and None not in places and str(asked).lower() in ("none", "cuda", "gpu"):
        return holding(places.pop())
    device = named(name, target)
    if places - {device.ordinal}:
        remedy = (
            "pass host arrays, or do not ask for the emulator"
            if device.is_emulator
            else "move them to that GPU (launcher.to_device or .cuda()), or ask for the emulator with "
            'using(device="emulator") or WARPYARD_DEVICE=emulator'
        )
        raise ArgumentError(f"{kernel} would run on {device.label}, but {whereabouts()}; {remedy}")
    return device

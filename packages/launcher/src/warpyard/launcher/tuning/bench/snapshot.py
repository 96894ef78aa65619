"""The buffer of a `Layout`, and how it reaches a worker: on a GPU by a handle, without passing through the host."""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from warpyard.core import ArraySpec, DeviceError

from ...arrays.dlpack import host_array
from ...devices import Device, driver
from .layout import MARGIN_BYTE, Piece

Shared = bytes | np.ndarray
"""A CUDA IPC handle, or the content itself."""

_LAZY_PEER_ACCESS = 1


class Snapshot:
    """Workers map this copy and never the caller's own memory, so nothing that they do can harm that."""

    def __init__(self, device: Device, nbytes: int, pieces: Sequence[Piece]) -> None:
        self.device, self._pieces = device, pieces
        self.memory = device.allocate(nbytes)
        self.refill()

    def refill(self) -> None:
        device, base = self.device, self.memory.address
        device.fill(base, MARGIN_BYTE, self.memory.nbytes)
        for piece in self._pieces:
            if piece.owner.device is None:
                data = host_array(ArraySpec(piece.nbytes, "uint8", None, piece.address), piece.owner)
                device.write(base + piece.offset, data)
            elif device.is_emulator:
                from ...devices import gpu

                device.write(base + piece.offset, gpu(piece.owner.device).read(piece.address, piece.nbytes))
            else:
                device.copy(base + piece.offset, piece.address, piece.nbytes)
        device.synchronize(0)

    def content(self) -> np.ndarray:
        return self.device.read(self.memory.address, self.memory.nbytes)

    def share(self) -> Shared:
        gpu: Any = self.device
        if not self.device.is_emulator:
            with contextlib.suppress(DeviceError):  # Some platforms have no CUDA IPC.
                handle = gpu.call("cuIpcGetMemHandle", self.memory.address)
                return ctypes.string_at(handle.getPtr(), 64)
        return self.content()


@contextlib.contextmanager
def opened(device: Device, shared: Shared) -> Iterator[int]:
    """The address of the snapshot in this process."""
    if isinstance(shared, np.ndarray):
        memory = device.allocate(shared.nbytes)
        device.write(memory.address, shared)
        yield memory.address
        return
    gpu: Any = device
    handle = driver.api().CUipcMemHandle()
    ctypes.memmove(handle.getPtr(), shared, len(shared))
    address = int(gpu.call("cuIpcOpenMemHandle", handle, _LAZY_PEER_ACCESS))
    try:
        yield address
    finally:
        device.synchronize()
        gpu.call("cuIpcCloseMemHandle", address)

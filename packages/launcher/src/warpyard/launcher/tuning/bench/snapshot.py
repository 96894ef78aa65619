"""The buffer of a `Layout`, and how it reaches a worker: on a GPU by a handle, without passing through the host."""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from warpyard.core import ArraySpec, DeviceError

from ...arrays import View
from ...arrays.dlpack import host_array
from ...devices import Device, driver, gpu
from ...devices.plan import StructValue
from ...launching.call import Call
from .layout import MARGIN_BYTE, Piece, lay_out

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
                device.write(base + piece.offset, gpu(piece.owner.device).read(piece.address, piece.nbytes))
            else:
                device.copy(base + piece.offset, piece.address, piece.nbytes)
        device.synchronize(0)

    def content(self) -> np.ndarray:
        return self.device.read(self.memory.address, self.memory.nbytes)

    def share(self) -> Shared:
        if self.device.ordinal is not None:
            with contextlib.suppress(DeviceError):  # Some platforms have no CUDA IPC.
                handle = gpu(self.device.ordinal).call("cuIpcGetMemHandle", self.memory.address)
                return ctypes.string_at(handle.getPtr(), 64)
        return self.content()


def copies_of(call: Call) -> list[Any]:
    """The call's arguments, with fresh arrays on its device that have the same strides and aliasing."""
    layout, pieces = lay_out(call.signature, call.arguments, {})
    memory = Snapshot(call.device, layout.nbytes, pieces).memory
    moved, values = layout.arguments(memory.address), []
    for name, given in zip(call.arguments, call.args, strict=True):
        if isinstance(spec := moved[name], ArraySpec):
            given = View(spec.shape, spec.dtype, spec.strides, spec.address, device=call.device.ordinal, owner=memory)
        elif isinstance(spec, StructValue):
            given = spec
        values.append(given)
    return values


@contextlib.contextmanager
def opened(device: Device, shared: Shared) -> Iterator[int]:
    """The address of the snapshot in this process."""
    if isinstance(shared, np.ndarray):
        memory = device.allocate(shared.nbytes)
        device.write(memory.address, shared)
        yield memory.address
        return
    owner = gpu(device.ordinal or 0)
    handle = driver.api().CUipcMemHandle()
    ctypes.memmove(handle.getPtr(), shared, len(shared))
    address = int(owner.call("cuIpcOpenMemHandle", handle, _LAZY_PEER_ACCESS))
    try:
        yield address
    finally:
        device.synchronize()
        owner.call("cuIpcCloseMemHandle", address)

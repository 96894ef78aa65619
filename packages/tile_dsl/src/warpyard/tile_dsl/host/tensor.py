"""Host-side tensors of any element type, packed ones included.

New storage lies on the GPU, or in host memory where kernels run on the emulator. It is a torch tensor if the program
has imported torch, and a `launcher.Array` otherwise.
"""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from warpyard import core, launcher
from warpyard.launcher.frontends import View, devices, streams, view_of
from warpyard.tile_dsl import casts
from warpyard.tile_dsl.dtypes import DataType, data_type, float32, uint8
from warpyard.tile_dsl.host.casting import Cast
from warpyard.tile_dsl.utils import InexactError, dtype_to_torch


def _extents(shape: Sequence[int]) -> tuple[int, ...]:
    extents = tuple(map(operator.index, shape))
    if min(extents, default=0) < 0:
        raise core.ArgumentError(f"a shape cannot have negative extents: {list(extents)}")
    return extents


class Tensor:
    """Row-major elements in `storage`. Pass `storage` or `data_ptr()` to a kernel."""

    def __init__(self, dtype: DataType, shape: Sequence[int], storage: Any) -> None:
        self.dtype, self.shape, self.storage = data_type(dtype), _extents(shape), storage
        memory = view_of(storage)
        if not isinstance(memory, View) or not memory.contiguous:
            raise core.ArgumentError("a Tensor needs contiguous storage; call .contiguous() on it first")
        held = memory.numel * memory.dtype.itemsize
        if held != self.nbytes:
            raise InexactError(f"{self.dtype}{list(self.shape)} takes {self.nbytes} bytes, but the storage has {held}")
        self.device = memory.device
        """A GPU's ordinal, or `None` for host memory."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return -(-self.size * self.dtype.nbits // 8)

    def data_ptr(self) -> int:
        return view_of(self.storage).address

    def to(self, dtype: DataType) -> Tensor:
        return cast(self, dtype)

    def torch(self) -> Any:
        """The same memory as a torch tensor."""
        import torch

        element = dtype_to_torch(self.dtype)
        storage = self.storage if isinstance(self.storage, torch.Tensor) else torch.from_dlpack(self.storage)
        if storage.dtype != element:
            storage = storage.reshape(-1).view(torch.uint8).view(element) if self.size else storage.to(element)
        return storage.reshape(self.shape)

    def numpy(self) -> np.ndarray:
        """A copy of the values on the host. Floats narrower than 32 bits come as float32."""
        codes = casts.unpack(launcher.to_numpy(self.storage), self.dtype.nbits, self.size)
        return casts.decode(codes, self.dtype).reshape(self.shape)

    def view(self, *, dtype: DataType | None = None, shape: Sequence[int] | None = None) -> Tensor:
        """The same bits as another type or shape. Without `shape`, the last axis is rescaled."""
        element = self.dtype if dtype is None else data_type(dtype)
        if shape is None:
            shape = [*self.shape[:-1], *(last * self.dtype.nbits // element.nbits for last in self.shape[-1:])]
        if math.prod(shape) * element.nbits != self.size * self.dtype.nbits:
            raise InexactError(f"{self.dtype}{list(self.shape)} and {element}{list(shape)} differ in size")
        return Tensor(element, shape, self.storage)

    def empty_like(self, dtype: DataType) -> Tensor:
        return _allocate(self.shape, dtype, devices.holding(self.device))

    def clone(self) -> Tensor:
        copy = self.empty_like(self.dtype)
        devices.holding(self.device).copy(copy.data_ptr(), self.data_ptr(), self.nbytes, streams.current(self.device))
        return copy

    def fill_from(self, values: Any) -> Tensor:
        """Overwrites every element with host values, cast to this tensor's type."""
        packed = casts.pack(casts.encode(np.broadcast_to(values, self.shape), self.dtype), self.dtype.nbits)
        devices.holding(self.device).write(self.data_ptr(), packed, streams.current(self.device))
        return self

    def __setitem__(self, key: Any, value: Any) -> None:
        """NumPy's indexing, by way of a copy on the host."""
        values = self.numpy()
        given = value.numpy() if isinstance(value, Tensor) else value
        values[key] = casts.decode(casts.encode(given, self.dtype), self.dtype)
        self.fill_from(values)

    def __repr__(self) -> str:
        return f"Tensor(dtype={self.dtype}, shape={list(self.shape)})\n{self.numpy()}"


def _torch_device(device: devices.Device) -> str | None:
    """torch's name for the device, if the program uses torch and torch can reach it."""
    torch = sys.modules.get("torch")
    if torch is None or not (device.is_emulator or torch.cuda.is_available()):
        return None
    return "cpu" if device.is_emulator else device.label


def _allocate(shape: Sequence[int], dtype: DataType, device: devices.Device) -> Tensor:
    nbytes = -(-math.prod(_extents(shape)) * data_type(dtype).nbits // 8)
    if where := _torch_device(device):
        return Tensor(dtype, shape, sys.modules["torch"].empty(nbytes, dtype=dtype_to_torch(uint8), device=where))
    return Tensor(dtype, shape, launcher.empty(nbytes, "uint8", device))


def from_torch(torch_tensor: Any) -> Tensor:
    """Wraps a contiguous tensor without copying it."""
    memory = view_of(torch_tensor)
    return Tensor(data_type(memory.dtype.name), memory.shape, torch_tensor)


def view_torch(torch_tensor: Any, *, dtype: DataType, shape: Sequence[int]) -> Tensor:
    """Reads the bytes of a contiguous tensor as another type and shape."""
    return Tensor(dtype, shape, torch_tensor)


def from_numpy(array: Any) -> Tensor:
    """A copy of a host array, placed where kernels run."""
    return from_torch(launcher.to_device(array))


def empty(shape: Sequence[int], dtype: DataType) -> Tensor:
    return _allocate(shape, dtype, devices.named())


def full(shape: Sequence[int], fill_value: float, dtype: DataType) -> Tensor:
    result = empty(shape, dtype)
    eight = casts.pack(np.full(8, casts.bits_of(fill_value, result.dtype), np.uint64), result.dtype.nbits)
    filled = np.tile(eight, -(-result.size // 8))[: result.nbytes]
    devices.holding(result.device).write(result.data_ptr(), filled, streams.current(result.device))
    return result


def zeros(shape: Sequence[int], dtype: DataType) -> Tensor:
    result = empty(shape, dtype)
    devices.holding(result.device).fill(result.data_ptr(), 0, result.nbytes, streams.current(result.device))
    return result


def ones(shape: Sequence[int], dtype: DataType) -> Tensor:
    return full(shape, 1, dtype)


def rand(shape: Sequence[int], dtype: DataType = float32) -> Tensor:
    """Uniform on [0, 1) before the cast. The three random constructors obey torch's seed, or without torch NumPy's."""
    if where := _torch_device(devices.named()):
        return from_torch(sys.modules["torch"].rand(_extents(shape), device=where)).to(dtype)
    return empty(shape, dtype).fill_from(np.random.randint(1 << 24, size=_extents(shape)) / (1 << 24))


def randn(shape: Sequence[int], dtype: DataType = float32) -> Tensor:
    if where := _torch_device(devices.named()):
        return from_torch(sys.modules["torch"].randn(_extents(shape), device=where)).to(dtype)
    return empty(shape, dtype).fill_from(np.random.standard_normal(_extents(shape)))


def randint(low: int, high: int, shape: Sequence[int], dtype: DataType) -> Tensor:
    if not low < high:
        raise core.ArgumentError(f"randint needs low < high, not {low} and {high}")
    if where := _torch_device(devices.named()):
        return from_torch(sys.modules["torch"].randint(int(low), int(high), _extents(shape), device=where)).to(dtype)
    return empty(shape, dtype).fill_from(np.random.randint(low, high, _extents(shape)))


def cast(tensor: Tensor, dtype: DataType, *, out: Tensor | None = None) -> Tensor:
    """The values as another type, in new storage or in `out`. Host memory is converted by NumPy, to the same rules."""
    dtype = data_type(dtype)
    if out is None:
        out = tensor.empty_like(dtype)
    if (out.dtype, out.shape, out.device) != (dtype, tensor.shape, tensor.device):
        raise core.ArgumentError(
            f"out must be {dtype}{list(tensor.shape)} on the same device, not {out.dtype}{list(out.shape)}"
        )
    if tensor.device is None:
        return out.fill_from(tensor.numpy())
    if tensor.size:
        Cast(tensor.dtype, dtype)(tensor.size, tensor.storage, out.storage)
    return out

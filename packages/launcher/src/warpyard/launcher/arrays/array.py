"""A minimal array for programs without torch: on the GPU if there is one, else in host memory for the emulator."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from warpyard.core import ArgumentError, ArraySpec

from .. import devices
from ..devices import streams
from . import dlpack
from .views import View, is_array, view_of

if TYPE_CHECKING:
    import numpy as np


class Array(View):
    """Contiguous. Its work is ordered on the current stream: torch's if torch is using the GPU, else the null one."""

    __slots__ = ("__weakref__",)

    @property
    def nbytes(self) -> int:
        return self.numel * self.dtype.itemsize

    def data_ptr(self) -> int:
        return self.address

    def numpy(self) -> np.ndarray:
        """A copy on the host, made after the work queued so far."""
        return to_numpy(self)

    def reshape(self, *shape: int) -> Array:
        """The same memory in another shape."""
        result = Array(shape, self.dtype, None, self.address, device=self.device, owner=self.owner)
        if result.numel != self.numel:
            raise ArgumentError(f"{self} cannot be reshaped to {shape}")
        return result

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ArgumentError("converting to NumPy makes a copy; use numpy.from_dlpack for a view of host memory")
        return self.numpy() if dtype is None else self.numpy().astype(dtype)

    def __dlpack_device__(self) -> tuple[int, int]:
        return (dlpack.CPU, 0) if self.device is None else (dlpack.CUDA, self.device)

    def __dlpack__(
        self, *, stream: int | None = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> Any:
        if copy or tuple(dl_device or self.__dlpack_device__()) != self.__dlpack_device__():
            raise BufferError("a Warpyard array is shared in place; use .numpy() for a copy")
        if self.device is not None and stream != -1:
            consumer = 0 if stream is None else streams.handle_of(stream)
            devices.gpu(self.device).order(streams.current(self.device), consumer)
        return dlpack.export(self, self, self.__dlpack_device__(), max_version)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self.device is None:
            raise AttributeError("the array is in host memory")
        return {
            "version": 3,
            "shape": self.shape,
            "typestr": self.dtype.numpy.str,
            "data": (self.address, False),
            "stream": streams.current(self.device) or streams.LEGACY,
        }

    def __repr__(self) -> str:
        return f"{super().__repr__()} on {'the host' if self.device is None else f'cuda:{self.device}'}"


def empty(shape: int | Sequence[int], dtype: object = "float32", device: devices.Name = None) -> Array:
    """An uninitialised array. `device` is `"emulator"`, `"cuda"` or `"cuda:N"`; by default a GPU if there is one."""
    spec, home = ArraySpec(shape, dtype), devices.named(device)
    memory = home.allocate(spec.numel * spec.dtype.itemsize)
    return Array(spec.shape, spec.dtype, None, memory.address, device=home.ordinal, owner=memory)


def zeros(shape: int | Sequence[int], dtype: object = "float32", device: devices.Name = None) -> Array:
    array = empty(shape, dtype, device)
    devices.holding(array.device).fill(array.address, 0, array.nbytes, streams.current(array.device))
    return array


def to_device(array: Any, device: devices.Name = None) -> Array:
    """A contiguous copy of any array, or of anything that `numpy.asarray` takes."""
    import numpy as np

    host = np.asarray(array if isinstance(array, np.ndarray) or not is_array(array) else to_numpy(array), order="C")
    spec = view_of(host)
    copy = empty(spec.shape, spec.dtype, device)
    devices.holding(copy.device).write(copy.address, host.reshape(-1).view(np.uint8), streams.current(copy.device))
    return copy


def to_numpy(array: Any) -> np.ndarray:
    """A contiguous host copy of any array."""
    view = view_of(array)
    if not isinstance(view, View):
        raise ArgumentError(f"{view} only describes an array, and has no content")
    if view.device is None:
        return dlpack.host_array(view, array, view.dtype).copy()
    low, high = view.span
    raw = devices.gpu(view.device).read(view.address + low, high - low, view.producer_stream())
    host = dlpack.host_array(ArraySpec(view.shape, view.dtype, view.strides, raw.ctypes.data - low), raw, view.dtype)
    return host if view.contiguous else host.copy()

"""One description for torch tensors, NumPy arrays, and anything with DLPack or `__cuda_array_interface__`."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

from warpyard.core import ArgumentError, ArraySpec

from ..devices import gpu_holding, streams
from . import dlpack


class View(ArraySpec):
    """An array that exists. `device` is a GPU's ordinal, or `None` for host memory."""

    __slots__ = ("device", "owner", "readonly", "stream", "stream_is_secret")

    def __init__(
        self,
        shape: int | Sequence[int],
        dtype: object,
        strides: Sequence[int] | None = None,
        address: int = 0,
        *,
        device: int | None = None,
        owner: Any = None,
        readonly: bool = False,
        stream: int | None = None,
        stream_is_secret: bool = False,
    ) -> None:
        super().__init__(shape, dtype, strides, address)
        self.device = device
        self.owner = owner
        self.readonly = readonly
        self.stream = stream
        """The stream of the array's producer, if that is not the current one of `streams`."""
        self.stream_is_secret = stream_is_secret
        """Whether the producer has a stream that it does not name, and that so cannot be made to wait for a launch."""

    def producer_stream(self) -> int:
        """Where the work on this array is queued. A launch must follow that work, and be followed by it."""
        return streams.current(self.device) if self.stream is None else self.stream


def instance_of(value: object, module: str, name: str) -> bool:
    """`isinstance`, for a library that need not be imported."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_array(value: object) -> bool:
    kind = type(value)
    if kind in (int, float, bool, str) or isinstance(value, type):
        return False
    return isinstance(value, ArraySpec) or hasattr(kind, "__dlpack__") or hasattr(value, "__cuda_array_interface__")


def current_stream_of(value: object) -> int | None:
    """The stream on which the array's library would run its own work, if it says."""
    if instance_of(value, "torch", "Tensor"):
        return sys.modules["torch"]._C._cuda_getCurrentRawStream(value.get_device()) if value.is_cuda else None  # type: ignore[attr-defined]
    if instance_of(value, "cupy", "ndarray"):
        return sys.modules["cupy"].cuda.get_current_stream(value.device.id).ptr  # type: ignore[attr-defined]
    if isinstance(value, ArraySpec) or hasattr(type(value), "__dlpack__"):
        return None
    return _stream_in(getattr(value, "__cuda_array_interface__", {}))


def _stream_in(interface: dict[str, Any]) -> int | None:
    stream = interface.get("stream")
    return None if stream is None else streams.handle_of(stream)


def view_of(value: Any, stream: int | None = None) -> ArraySpec:
    """`stream` is where the array will be used, by default its GPU's current one. An `ArraySpec` stays as it is."""
    if isinstance(value, ArraySpec):
        return value
    view = _describe(value, stream)
    if view.numel and not view.address:
        raise ArgumentError(f"the {type(value).__name__} has {view.numel} elements, but its data pointer is null")
    return view


def _describe(value: Any, stream: int | None) -> View:
    if instance_of(value, "torch", "Tensor"):
        return _torch_view(value)
    if instance_of(value, "numpy", "ndarray"):
        address, readonly = value.__array_interface__["data"]
        return _byte_strided(value.shape, value.dtype, value.strides, address, owner=value, readonly=readonly)
    if instance_of(value, "cupy", "ndarray"):
        where = {"device": value.device.id, "stream": current_stream_of(value)}
        return _byte_strided(value.shape, value.dtype, value.strides, value.data.ptr, owner=value, **where)
    if hasattr(type(value), "__dlpack__"):
        return _dlpack_view(value, stream)
    if hasattr(value, "__cuda_array_interface__"):
        return _interface_view(value)
    raise ArgumentError(f"a {type(value).__name__} is not an array")


def _torch_view(tensor: Any) -> View:
    if tensor.is_nested or str(tensor.layout) != "torch.strided" or not (tensor.is_cuda or tensor.is_cpu):
        raise ArgumentError(f"a {tensor.layout} tensor on {tensor.device} has no plain memory; pass a dense one")
    if tensor.is_conj() or tensor.is_neg():
        raise ArgumentError("the tensor is a lazy conjugate or negation; call resolve_conj() or resolve_neg()")
    device = tensor.get_device() if tensor.is_cuda else None
    view = View(tuple(tensor.shape), tensor.dtype, tensor.stride(), 0, device=device, owner=tensor)
    view.address = _torch_address(tensor, view) if view.numel else 0
    return view


def _torch_address(tensor: Any, view: View) -> int:
    """A tensor keeps its shape when its storage is freed or shrunk, and one that wraps others has no storage."""
    try:
        storage = tensor.untyped_storage()
        held = storage.nbytes() if storage.device == tensor.device and storage.data_ptr() else 0
    except RuntimeError:
        held = 0
    if not held:
        raise ArgumentError(
            f"the {type(tensor).__name__} has no memory of its own: it wraps other tensors, is being traced or "
            "transformed, or its storage was freed. Pass a plain tensor, such as a DTensor's to_local()"
        )
    needed = tensor.storage_offset() * view.dtype.itemsize + view.span[1]
    if needed > held:
        raise ArgumentError(f"the tensor spans {needed} bytes, but its storage has been shrunk to {held}")
    return tensor.data_ptr()


def _byte_strided(shape: Any, element: Any, strides: Any, address: int, **more: Any) -> View:
    size = element.itemsize
    if element.names:  # Records are seen as their bytes.
        return View((*shape, size), "uint8", (*strides, 1) if strides else None, address, **more)
    if not element.isnative:
        raise ArgumentError(f"the array is big-endian ({element.str}); convert it with astype")
    if strides and any(stride % size for stride, extent in zip(strides, shape, strict=True) if extent > 1):
        raise ArgumentError(f"the array's strides {strides} are not multiples of its {size}-byte elements; copy it")
    return View(shape, element, strides and [stride // size for stride in strides], address, **more)


def _dlpack_view(value: Any, stream: int | None) -> View:
    kind, ordinal = value.__dlpack_device__()
    if kind not in (dlpack.CPU, dlpack.PINNED, dlpack.CUDA, dlpack.MANAGED):
        raise ArgumentError(f"the array is on DLPack device type {int(kind)}, which is neither a CPU nor a CUDA GPU")
    if kind in (dlpack.CUDA, dlpack.MANAGED):
        stream = streams.current(ordinal) if stream is None else stream
        try:
            capsule = dlpack.capsule_of(value, stream=stream or streams.LEGACY)
        except ArgumentError:
            if stream != streams.PER_THREAD:
                raise
            capsule = dlpack.capsule_of(value, stream=streams.LEGACY)  # torch refuses that one, which follows this.
    else:
        capsule, ordinal = dlpack.capsule_of(value), None
    spec = dlpack.read(capsule)
    facts = {"device": ordinal, "readonly": dlpack.is_read_only(capsule), "stream_is_secret": ordinal is not None}
    return View(spec.shape, spec.dtype, spec.strides, spec.address, owner=capsule, **facts)


def _interface_view(value: Any) -> View:
    import numpy as np

    interface = value.__cuda_array_interface__
    if interface.get("mask") is not None:
        raise ArgumentError("masked arrays are not supported; pass the data and the mask apart")
    address, readonly = interface["data"]
    where = {"device": gpu_holding(address), "stream": _stream_in(interface), "readonly": readonly, "owner": value}
    return _byte_strided(interface["shape"], np.dtype(interface["typestr"]), interface.get("strides"), address, **where)

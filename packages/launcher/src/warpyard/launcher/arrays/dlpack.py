"""Reading and writing DLPack capsules."""

from __future__ import annotations

import ctypes
from types import SimpleNamespace
from typing import Any

from warpyard.core import DTYPES, ArgumentError, ArraySpec, DType

CPU, CUDA, PINNED, MANAGED = 1, 2, 3, 13
VERSION = (1, 0)
_READ_ONLY, _COPIED = 1, 2

_CODES = {"int": 0, "uint": 1, "float": 2, "complex": 5, "bool": 6}
_OWN_CODES = {"bfloat16": 4, "float8_e4m3": 10, "float8_e5m2": 12}
_TYPES = {(_OWN_CODES.get(t.name, _CODES[t.kind]), t.bits): t for t in DTYPES.values() if t.host_name}


class _Tensor(ctypes.Structure):
    _fields_ = [
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    ]


class _Versioned(ctypes.Structure):
    _fields_ = [
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    ]


_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _versioned(capsule: Any) -> _Versioned | None:
    if '"dltensor_versioned"' not in repr(capsule):
        return None
    content = _Versioned.from_address(_pointer_in(capsule, b"dltensor_versioned"))
    if content.major != VERSION[0]:
        raise ArgumentError(f"the array comes in DLPack {content.major}.{content.minor}, and only 1.x can be read")
    return content


def _tensor_in(capsule: Any) -> _Tensor:
    content = _versioned(capsule)
    return content.tensor if content else _Tensor.from_address(_pointer_in(capsule, b"dltensor"))


def capsule_of(producer: Any, **options: Any) -> Any:
    """A producer shares a read-only array only with a consumer that asks for DLPack 1, which old ones do not know."""
    try:
        try:
            return producer.__dlpack__(max_version=VERSION, **options)
        except TypeError:
            return producer.__dlpack__(**options)
    except BufferError as error:
        raise ArgumentError(f"the array cannot be shared through DLPack: {error}") from None


def is_read_only(capsule: Any) -> bool:
    """A copy counts, since what is stored in it would never reach the array."""
    content = _versioned(capsule)
    return bool(content and content.flags & (_READ_ONLY | _COPIED))


def read(capsule: Any) -> ArraySpec:
    """The capsule is not consumed: it keeps the memory alive for as long as it is held."""
    tensor = _tensor_in(capsule)
    element = _TYPES.get((tensor.code, tensor.bits))
    if element is None or tensor.lanes != 1:
        raise ArgumentError(
            f"DLPack type code {tensor.code} with {tensor.bits} bits is not supported; view it as bytes"
        )
    strides = tensor.strides[: tensor.ndim] if tensor.strides else None
    return ArraySpec(tensor.shape[: tensor.ndim], element, strides, tensor.data and tensor.data + tensor.byte_offset)


def host_array(spec: ArraySpec, owner: object, element: DType | None = None) -> Any:
    """A NumPy array over `spec`'s memory that keeps `owner` alive."""
    import numpy as np

    size = spec.dtype.itemsize
    interface = {
        "version": 3,
        "typestr": f"<u{size}" if size <= 8 else f"<c{size}",
        "shape": spec.shape,
        "strides": tuple(stride * size for stride in spec.strides),
        "data": (spec.address or 256, False),  # NumPy refuses a null address, which only an empty array has.
    }
    array = np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner))
    return array if element is None else array.view(element.numpy)


def export(spec: ArraySpec, owner: object, device: tuple[int, int], max_version: Any) -> Any:
    """NumPy makes the capsule and owns its lifetime, never touching the memory; only type and device are ours."""
    array = host_array(spec, owner)
    capsule = array.__dlpack__(max_version=max_version) if max_version else array.__dlpack__()
    tensor = _tensor_in(capsule)
    tensor.device_type, tensor.device_id = device
    tensor.code = _OWN_CODES.get(spec.dtype.name, _CODES[spec.dtype.kind])
    return capsule

"""A launch laid out in memory as the driver wants it, so that repeating it is a single foreign call."""

from __future__ import annotations

import ctypes
import struct
from typing import Any

from warpyard.core import ArgumentError, TensorMapFields, dtype

from . import driver
from .base import Device, Memory
from .context import Context
from .plan import Plan, Scratch

_CONFIG = struct.Struct("<7I4xQQI4x")  # CUlaunchConfig: grid, block, shared, stream, attributes, their count
_ATTRIBUTE = struct.Struct("<I4x3I52x")  # CUlaunchAttribute: its number, then a 64-byte union
_CLUSTER, _FLAGS = 4, {"cooperative": 2, "dependent": 6}
_WRONG_CONTEXT = (201, 400)
_MAP_TYPES = {"int32": 3, "int64": 5, "float16": 6, "float32": 7, "float64": 8, "bfloat16": 9}
_MAP_TYPES_BY_SIZE = {1: 0, 2: 1, 4: 2, 8: 4}


def aligned_buffer(content: bytes, alignment: int = 128) -> Any:
    store = ctypes.create_string_buffer(len(content) + alignment)
    buffer = (ctypes.c_char * len(content)).from_buffer(store, -ctypes.addressof(store) % alignment)
    buffer.raw = content
    return buffer


def encode_tensor_map(fields: TensorMapFields) -> Any:
    def array(kind: Any, values: tuple[int, ...]) -> Any:
        return (kind * 5)(*values)

    descriptor = aligned_buffer(bytes(128))
    status = driver.library().cuTensorMapEncodeTiled(
        descriptor,
        _MAP_TYPES.get(fields.dtype, _MAP_TYPES_BY_SIZE[dtype(fields.dtype).itemsize]),
        len(fields.sizes),
        ctypes.c_void_p(fields.address),
        array(ctypes.c_uint64, fields.sizes),
        array(ctypes.c_uint64, fields.strides),
        array(ctypes.c_uint32, fields.box),
        array(ctypes.c_uint32, fields.element_strides),
        (0, 16, 32).index(fields.interleave),
        (0, 32, 64, 128).index(fields.swizzle),
        (0, 64, 128, 256).index(fields.l2_promotion),
        int(fields.nan_fill),
    )
    if status:
        raise ArgumentError(f"the driver refuses the tensor map {fields} with CUDA error {status}")
    # Drivers up to CUDA 13.1 set bit 85 for every tensor, and Blackwell then faults on small ones. Hopper ignores it.
    strides = (dtype(fields.dtype).itemsize, *fields.strides)
    last = sum((size - 1) * stride for size, stride in zip(fields.sizes, strides, strict=True))
    if last + 1 < 128 << 10 and driver.version() <= 13010:
        descriptor[85 // 8] = descriptor.raw[85 // 8] & ~(1 << 85 % 8)
    return descriptor


class GpuLaunch:
    def __init__(self, gpu: Device, context: Context, function: int | None, plan: Plan, stream: int) -> None:
        self.gpu, self.context, self.entry, self.is_empty = gpu, context, plan.variant.entry, plan.is_empty
        if plan.is_empty:
            return
        self.function = ctypes.c_void_p(function)
        self._workspaces: list[Memory] = []
        with context.current():
            self.buffers = [self._buffer(plan, index, stream) for index in range(len(plan.params))]
        self.params = (ctypes.c_void_p * (len(self.buffers) + 1))(*map(ctypes.addressof, self.buffers))
        attributes = [
            _ATTRIBUTE.pack(_FLAGS[flag], 1, 0, 0)
            for flag in plan.variant.launch.flags
            if flag != "dependent" or gpu.target.capability >= (9, 0)
        ]
        attributes += [_ATTRIBUTE.pack(_CLUSTER, *plan.cluster)] * (plan.cluster != (1, 1, 1))
        self._attributes = aligned_buffer(b"".join(attributes))
        where = ctypes.addressof(self._attributes)
        self.config = aligned_buffer(_CONFIG.pack(*plan.grid, *plan.block, plan.shared, stream, where, len(attributes)))

    def _buffer(self, plan: Plan, index: int, stream: int) -> Any:
        param = plan.params[index]
        if isinstance(param, TensorMapFields):
            return encode_tensor_map(param)
        if isinstance(param, Scratch):
            if not param.nbytes:
                return aligned_buffer(bytes(8), 16)
            self._workspaces.append(memory := self.gpu.workspace(plan, index, param, stream))
            return aligned_buffer(memory.address.to_bytes(8, "little"), 16)
        return aligned_buffer(param, 16)

    def __call__(self) -> None:
        if not self.is_empty and (
            status := driver.library().cuLaunchKernelEx(self.config, self.function, self.params, None)
        ):
            self.recover(status)

    def move_map(self, descriptor: Any, address: ctypes.c_void_p) -> int:
        """Points a tensor map at another array, from a thread that may have no context. Returns the status."""
        with self.context.current():
            return driver.library().cuTensorMapReplaceAddress(descriptor, address)

    def recover(self, status: int) -> None:
        """Asking for the thread's context at every launch would cost more than trying again when it was wrong."""
        if status in _WRONG_CONTEXT:
            with self.context.current():
                status = driver.library().cuLaunchKernelEx(self.config, self.function, self.params, None)
        if status:
            raise driver.failure(status, f"launching {self.entry}")

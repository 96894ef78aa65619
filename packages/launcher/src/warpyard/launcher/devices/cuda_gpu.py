"""An NVIDIA GPU."""

from __future__ import annotations

import contextlib
import ctypes
import math
import weakref
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any

from warpyard.core import ArgumentError, CompileError, DeviceError, Target, Variant
from warpyard.core.targets import DEVICE_ATTRIBUTES

from ..toolchain.ptx_header import read_header, with_oldest_version
from . import driver, streams
from .base import Device, Memory, Pool
from .context import Context
from .driver import DriverError, api, call
from .gpu_launch import GpuLaunch
from .graph_memory import GraphMemory
from .plan import Plan

if TYPE_CHECKING:
    import numpy as np

_PTX_TOO_NEW = 222


class Gpu(Device):
    ordinal: int

    def __init__(self, ordinal: int) -> None:
        super().__init__()
        self.ordinal, self.label = ordinal, f"cuda:{ordinal}"
        handle, which = call("cuDeviceGet", ordinal), api().CUdevice_attribute
        self.name = call("cuDeviceGetName", 256, handle).split(b"\0")[0].decode()
        self.attributes = {
            name: call("cuDeviceGetAttribute", getattr(which, f"CU_DEVICE_ATTRIBUTE_{name}"), handle)
            for name in DEVICE_ATTRIBUTES
        }
        major, minor = (self.attributes[f"COMPUTE_CAPABILITY_{part}"] for part in ("MAJOR", "MINOR"))
        self.target = Target.best_for(major, minor)
        self.driver_version: int = call("cuDriverGetVersion")
        self.context = Context(handle)
        self.current, self.outside_capture = self.context.current, self.context.outside_capture
        self._functions: dict[Any, Any] = {}
        self._variables: dict[Any, int] = {}
        self._shared_limits: dict[int, int] = {}
        self._unfreed: list[int] = []
        self._graphs: dict[int, GraphMemory] = {}
        self._spare: list[dict[int, Pool]] = []
        self._events: list[ctypes.c_void_p] = []

    def call(self, name: str, *args: Any) -> Any:
        with self.current():
            return call(name, *args)

    def allocate(self, nbytes: int) -> Memory:
        with self.outside_capture():
            try:
                address = int(call("cuMemAlloc", max(nbytes, 1)))
            except DriverError as error:
                if error.code != driver.OUT_OF_MEMORY:
                    raise
                free = call("cuMemGetInfo")[0]
                raise DriverError(f"cannot allocate {nbytes} bytes: {self.label} has {free} free", error.code) from None
        memory = Memory(address, nbytes)
        weakref.finalize(memory, self._free, address).atexit = False
        return memory

    def _free(self, address: int) -> None:
        """Freeing waits for the device, which would spoil a graph capture; then it is left for the next time."""
        self._unfreed.append(address)
        with contextlib.suppress(DriverError, IndexError), self.outside_capture():
            while not self.is_capturing(streams.current(self.ordinal)):
                call("cuMemFree", self._unfreed.pop())

    def _zeroed(self, nbytes: int) -> Memory:
        memory = self.allocate(nbytes)
        with self.outside_capture():
            stream = call("cuStreamCreate", api().CUstream_flags.CU_STREAM_NON_BLOCKING)
            call("cuMemsetD8Async", memory.address, 0, nbytes, stream)
            call("cuStreamSynchronize", stream)
            call("cuStreamDestroy", stream)
        return memory

    def identity_of(self, stream: int) -> int | None:
        return int(self.call("cuStreamGetId", stream)) if stream else None

    def _pool(self, stream: int) -> Pool:
        """A new graph inherits the workspaces of one that is gone, as nothing may be freed during a capture."""
        if not self.is_capturing(stream):
            return super()._pool(stream)
        _, capture, graph, *_ = self.call("cuStreamGetCaptureInfo", stream)
        if int(capture) not in self._graphs:
            gone = [key for key, memory in self._graphs.items() if memory.take_if_released()]
            self._spare += [self._graphs.pop(key).workspaces for key in gone]
            with self.outside_capture():
                self._graphs[int(capture)] = GraphMemory(int(graph), self._spare.pop() if self._spare else {})
        return self._graphs[int(capture)].workspaces.setdefault(stream, {})

    def copy(self, destination: int, source: int, nbytes: int, stream: int = 0) -> None:
        if nbytes:
            self.call("cuMemcpyDtoDAsync", destination, source, nbytes, stream)

    def fill(self, address: int, byte: int, nbytes: int, stream: int = 0) -> None:
        if nbytes:
            self.call("cuMemsetD8Async", address, byte, nbytes, stream)

    def read(self, address: int, nbytes: int, stream: int = 0) -> np.ndarray:
        import numpy as np

        data = np.empty(nbytes, np.uint8)
        if nbytes:
            self.call("cuMemcpyDtoHAsync", data.ctypes.data, address, nbytes, stream)
        self.synchronize(stream)
        return data

    def write(self, address: int, data: np.ndarray, stream: int = 0) -> None:
        if data.nbytes:
            self.call("cuMemcpyHtoDAsync", address, data.ctypes.data, data.nbytes, stream)
            self.synchronize(stream)

    def send(self, address: int, data: bytes, stream: int = 0) -> None:
        if data:
            self.call("cuMemcpyHtoDAsync", address, data, len(data), stream)

    def variable(self, variant: Variant, symbol: str) -> int:
        key = (variant.ptx, variant.cubin, variant.entry, symbol)
        if key not in self._variables:
            function = self.function(variant, 0, 1)
            with self.outside_capture():
                module = call("cuFuncGetModule", function)
                self._variables[key] = int(call("cuModuleGetGlobal", module, symbol.encode())[0])
        return self._variables[key]

    def synchronize(self, stream: int | None = None) -> None:
        if stream is None:
            self.call("cuCtxSynchronize")
        else:
            self.call("cuStreamSynchronize", stream)

    def is_capturing(self, stream: int) -> bool:
        if not stream:
            return False
        with self.current():
            return self._is_capturing(stream)

    def _is_capturing(self, stream: int) -> bool:
        state = ctypes.c_int()
        if stream:
            driver.call_quickly("cuStreamIsCapturing", ctypes.c_void_p(stream), ctypes.byref(state))
        return bool(state)

    def order(self, first: int, then: int) -> None:
        if first != then:
            with self.current():
                self._order(first, then)

    def _order(self, first: int, then: int) -> None:
        try:
            event = self._events.pop()
        except IndexError:
            event = ctypes.c_void_p(int(call("cuEventCreate", api().CUevent_flags.CU_EVENT_DISABLE_TIMING)))
        driver.call_quickly("cuEventRecord", event, ctypes.c_void_p(first))
        driver.call_quickly("cuStreamWaitEvent", ctypes.c_void_p(then), event, 0)
        self._events.append(event)  # The wait is for this record, whatever is recorded later.

    def run_in_order(self, work: Callable[[], Any], stream: int, others: Collection[int]) -> None:
        """A stream that is being captured draws `stream` into its graph. A graph cannot wait for work outside it."""
        with self.current():
            if (captured := list(filter(self._is_capturing, others))) or self._is_capturing(stream):
                others = captured
            for other in others:
                self._order(other, stream)
            try:
                work()
            finally:
                for other in others:
                    self._order(stream, other)

    def prepare(self, plan: Plan, stream: int = 0) -> GpuLaunch:
        function = None if plan.is_empty else self.function(plan.variant, plan.shared, math.prod(plan.cluster))
        if function is not None and "cooperative" in plan.variant.launch.flags:
            self._check_residence(function, plan)
        return GpuLaunch(self, self.context, function, plan, stream)

    def _check_residence(self, function: int, plan: Plan) -> None:
        threads, blocks = math.prod(plan.block), math.prod(plan.grid)
        with self.outside_capture():
            each = call("cuOccupancyMaxActiveBlocksPerMultiprocessor", function, threads, plan.shared)
        if blocks > (room := each * self.attributes["MULTIPROCESSOR_COUNT"]):
            raise ArgumentError(
                f"A cooperative launch of {plan.variant.entry} has at most {room} blocks, not {blocks}: a grid barrier "
                f"needs them all to run at once, and {self.name} holds {each} of {threads} threads on each SM"
            )

    def function(self, variant: Variant, shared: int, cluster_blocks: int) -> int:
        """The loaded entry, allowed that much dynamic shared memory and that large a cluster."""
        key, which = (variant.ptx, variant.cubin, variant.entry), api().CUfunction_attribute
        with self._lock, self.outside_capture():
            if key not in self._functions:
                self._functions[key] = call("cuModuleGetFunction", self._load(variant), variant.entry.encode())
            function = self._functions[key]
            if shared > self._shared_limits.get(int(function), 0):
                call("cuFuncSetAttribute", function, which.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, shared)
                self._shared_limits[int(function)] = shared
            if cluster_blocks > 8:
                call("cuFuncSetAttribute", function, which.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1)
        return int(function)

    def _load(self, variant: Variant) -> Any:
        if variant.cubin is not None and variant.target.cubin_runs_on(self.target):
            with contextlib.suppress(DriverError):  # A cubin from a later CUDA may be refused while its PTX is not.
                return call("cuModuleLoadData", variant.cubin)
        try:
            return call("cuModuleLoadData", variant.ptx.encode() + b"\0")
        except DriverError as error:
            if error.code != _PTX_TOO_NEW:
                raise
        return call("cuModuleLoadData", cubin_for_old_driver(variant, self.driver_version, self.target))


def cubin_for_old_driver(variant: Variant, driver_version: int, device: Target) -> bytes:
    """The wheels' assembler may read PTX that the driver does not, and the driver loads its cubins all the same."""
    from .. import toolchain

    for ptx in variant.ptx, with_oldest_version(variant.ptx):
        with contextlib.suppress(CompileError):
            return toolchain.assemble(ptx, device, variant.entry).cubin
    raise DeviceError(_too_new(variant, driver_version, device))


def _too_new(variant: Variant, driver_version: int, device: Target) -> str:
    major, minor = driver_version // 1000, driver_version % 1000 // 10
    wanted = "{}.{}".format(*read_header(variant.ptx).version)
    return (
        f"{variant.entry} is PTX {wanted}, but this driver (CUDA {major}.{minor}) reads only up to about PTX "
        f"{major - 4}.{minor}, and there is no usable cubin for {device}; update the driver, "
        f"or build with target={device}"
    )

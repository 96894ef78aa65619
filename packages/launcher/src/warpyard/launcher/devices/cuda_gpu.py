"""An NVIDIA GPU, in its primary context: the one that torch, CuPy and the CUDA runtime use."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from warpyard.core import CompileError, DeviceError, Target, Variant
from warpyard.core.targets import DEVICE_ATTRIBUTES

from ..toolchain.ptx_header import read_header
from . import driver, streams
from .base import Device, Memory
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
        self.target = Target.parse(f"sm_{major}{minor}{'a' * ((major, minor) == (9, 0))}")
        self.driver_version: int = call("cuDriverGetVersion")
        self.context = call("cuDevicePrimaryCtxRetain", handle)
        self._functions: dict[Any, Any] = {}
        self._shared_limits: dict[int, int] = {}
        self._unfreed: list[int] = []
        self._graphs: dict[int, GraphMemory] = {}
        self._spare: list[dict[Any, Memory]] = []

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        """A thread with no context keeps ours, as with the CUDA runtime; any other context is restored."""
        before = call("cuCtxGetCurrent")
        if int(before) != int(self.context):
            call("cuCtxSetCurrent", self.context)
        try:
            yield
        finally:
            if int(before) not in (0, int(self.context)):
                call("cuCtxSetCurrent", before)

    @contextlib.contextmanager
    def outside_capture(self) -> Iterator[None]:
        """Permits allocating and loading while some stream is being captured into a graph."""
        with self.current():
            mode = call("cuThreadExchangeStreamCaptureMode", api().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
            try:
                yield
            finally:
                api().cuThreadExchangeStreamCaptureMode(mode)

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

    def _pool(self, stream: int) -> dict[Any, Memory]:
        """A new graph inherits the workspaces of one that is gone, as nothing may be freed during a capture."""
        if not self.is_capturing(stream):
            return self._workspaces
        _, capture, graph, *_ = self.call("cuStreamGetCaptureInfo", stream)
        if int(capture) not in self._graphs:
            gone = [key for key, memory in self._graphs.items() if memory.take_if_released()]
            self._spare += [self._graphs.pop(key).workspaces for key in gone]
            with self.outside_capture():
                self._graphs[int(capture)] = GraphMemory(int(graph), self._spare.pop() if self._spare else {})
        return self._graphs[int(capture)].workspaces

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

    def synchronize(self, stream: int | None = None) -> None:
        if stream is None:
            self.call("cuCtxSynchronize")
        else:
            self.call("cuStreamSynchronize", stream)

    def is_capturing(self, stream: int) -> bool:
        return bool(stream) and bool(int(self.call("cuStreamIsCapturing", stream)))

    def order(self, first: int, then: int) -> None:
        if first != then:
            with self.current():
                event = call("cuEventCreate", api().CUevent_flags.CU_EVENT_DISABLE_TIMING)
                call("cuEventRecord", event, first)
                call("cuStreamWaitEvent", then, event, 0)
                call("cuEventDestroy", event)

    def prepare(self, plan: Plan, stream: int = 0) -> GpuLaunch:
        return GpuLaunch(self, plan, stream)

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

    try:
        return toolchain.assemble(variant.ptx, device, variant.entry).cubin
    except CompileError:
        raise DeviceError(_too_new(variant, driver_version, device)) from None


def _too_new(variant: Variant, driver_version: int, device: Target) -> str:
    major, minor = driver_version // 1000, driver_version % 1000 // 10
    wanted = "{}.{}".format(*read_header(variant.ptx).version)
    return (
        f"{variant.entry} is PTX {wanted}, but this driver (CUDA {major}.{minor}) reads only up to about PTX "
        f"{major - 4}.{minor}, and there is no usable cubin for {device}; update the driver, "
        f"or build with target={device}"
    )

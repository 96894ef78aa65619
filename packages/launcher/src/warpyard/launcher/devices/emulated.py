"""The emulator as a device. Its memory is the host's."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from warpyard.core import ArraySpec, DeviceError, Target, TensorMapFields, Variant, forks

from .. import settings
from .base import Device, Memory
from .plan import Plan, Scratch, StructValue

if TYPE_CHECKING:
    import numpy as np


_with_variables: dict[str, Any] = {}
"""The modules that must stay, since they hold the user's values."""


def _module(ptx: str) -> Any:
    return _with_variables.get(ptx) or _parsed(ptx)


@lru_cache(maxsize=128)
def _parsed(ptx: str) -> Any:
    from ..emulator import Module

    return Module(ptx)


def _regions(plan: Plan) -> Iterator[Any]:
    from ..emulator import Region, mapped_region

    for argument in plan.signature:
        value = plan.arguments[argument.name]
        for array in value.views if isinstance(value, StructValue) else [value]:
            if isinstance(array, ArraySpec):
                low, high = array.span
                yield Region(argument.name, array.address + low, high - low, not getattr(array, "readonly", False))
            elif argument.kind == "array" and array:
                yield _owner_of(argument.name, array, plan) or mapped_region(argument.name, array)


def _owner_of(name: str, address: int, plan: Plan) -> Any:
    """The allocation of ours, or the array among the arguments, that a raw address points into."""
    from ..emulator import Region

    known = list(_allocations.items())
    for array in plan.arguments.values():
        if isinstance(array, ArraySpec):
            known.append((array.address + array.span[0], array.span[1] - array.span[0]))
    return next((Region(name, start, nbytes) for start, nbytes in known if start <= address < start + nbytes), None)


_allocations: dict[int, int] = {}
_running = forks.lock()


class _HostMemory(Memory):
    def __del__(self, allocations: dict[int, int] = _allocations) -> None:
        allocations.pop(self.address, None)


class Emulator(Device):
    def __init__(self, target: Target) -> None:
        super().__init__()
        self.name, self.label, self.ordinal = f"emulator ({target})", "emulator", None
        self.target, self.attributes = target, target.attributes
        os.register_at_fork(after_in_child=self._workspaces.clear)  # Another thread may have been half way through.

    def allocate(self, nbytes: int) -> Memory:
        memory = self._zeroed(nbytes)
        self.fill(memory.address, 0xFF, nbytes)  # NaN or -1, so that reading what nothing wrote shows.
        return memory

    def _zeroed(self, nbytes: int) -> Memory:
        import numpy as np

        try:
            store = np.zeros(nbytes + 256, np.uint8)
        except (MemoryError, ValueError):
            raise DeviceError(f"cannot allocate {nbytes} bytes of host memory") from None
        address = store.ctypes.data + -store.ctypes.data % 256
        _allocations[address] = nbytes
        return _HostMemory(address, nbytes, store)

    def copy(self, destination: int, source: int, nbytes: int, stream: int = 0) -> None:
        ctypes.memmove(destination, source, nbytes)

    def fill(self, address: int, byte: int, nbytes: int, stream: int = 0) -> None:
        ctypes.memset(address, byte, nbytes)

    def read(self, address: int, nbytes: int, stream: int = 0) -> np.ndarray:
        import numpy as np

        data = np.empty(nbytes, np.uint8)
        self.copy(data.ctypes.data, address, nbytes)
        return data

    def write(self, address: int, data: np.ndarray, stream: int = 0) -> None:
        self.copy(address, data.ctypes.data, data.nbytes)

    def send(self, address: int, data: bytes, stream: int = 0) -> None:
        ctypes.memmove(address, data, len(data))

    def variable(self, variant: Variant, symbol: str) -> int:
        module = _with_variables.setdefault(variant.ptx, _module(variant.ptx))
        return int(module.variable(symbol).ctypes.data)

    def _clean_workspaces(self) -> None:
        """For after a launch that may have left a zeroed workspace dirty."""
        for (_, ptx), memory in self._pool(0).items():
            if ptx is not None:
                self.fill(memory.address, 0, memory.nbytes)

    def _check_left_zero(self, entry: str, workspaces: list[tuple[int, int]]) -> None:
        """Results may not show this fault: the threads always run in one order, and a test may launch only once."""
        from ..emulator import KernelError

        for number, (address, nbytes) in enumerate(workspaces, 1):
            (places,) = self.read(address, nbytes).nonzero()
            if len(places):
                raise KernelError(
                    f"Kernel {entry} left byte {places[0]} of its zeroed workspace {number} set "
                    f"({len(places)} of {nbytes} bytes in all). Nothing clears it before the next launch.",
                    "workspace",
                )

    def prepare(self, plan: Plan, stream: int = 0) -> Callable[[], Any]:
        from ..emulator import Region, encode_tensor_map

        if plan.is_empty:
            return lambda: None
        module, regions, params = _module(plan.variant.ptx), list(_regions(plan)), []
        zeroed: list[tuple[int, int]] = []
        for index, param in enumerate(plan.params):
            if isinstance(param, Scratch):
                address = self.workspace(plan, index, param, 0).address if param.nbytes else 0
                if address:
                    regions.append(Region("workspace", address, param.nbytes))
                    zeroed += [(address, param.nbytes)] * param.zeroed
                params.append(address.to_bytes(8, "little"))
            else:
                params.append(encode_tensor_map(param) if isinstance(param, TensorMapFields) else param)

        def launch() -> None:
            with _running:  # Threads share the workspaces, and the module's variables.
                try:
                    module.launch(
                        plan.variant.entry,
                        grid=plan.grid,
                        block=plan.block,
                        cluster=plan.cluster,
                        shared=plan.shared,
                        params=params,
                        memory=regions,
                        check=settings.check(),
                        target=self.target,
                        cooperative="cooperative" in plan.variant.launch.flags,
                    )
                    if settings.check():
                        self._check_left_zero(plan.variant.entry, zeroed)
                except BaseException:
                    self._clean_workspaces()
                    raise

        return launch

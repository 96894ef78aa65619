"""Keeps one kernel for each descriptor, so that code which describes a kernel at every call builds it once."""

from __future__ import annotations

import copy
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, Protocol

from warpyard.core import ArgumentError, forks

from ..kernel import Kernel
from .builder import KernelBuilder
from .kernels import PragmaKernel, WisdomKernel

if TYPE_CHECKING:
    from ..wisdom import WisdomSettings


class Descriptor(Protocol):
    """Descriptors of one class are compared by `equals(other)` if they have it, and else by `==`."""

    def build(self) -> KernelBuilder: ...


class KernelRegistry:
    """Any thread may use it. It never evicts. `settings` go to each kernel that has none of its own."""

    def __init__(self, settings: WisdomSettings | None = None) -> None:
        self._settings = settings
        self._kernels: dict[tuple[type, int], list[tuple[Any, WisdomKernel]]] = {}
        self._lock = forks.lock()

    def lookup(self, descriptor: Descriptor | PragmaKernel) -> WisdomKernel:
        entry: Any = descriptor
        if hasattr(entry, "equals"):
            digest, same = entry.hash() if hasattr(entry, "hash") else 0, entry.equals
        else:
            digest, same = hash(entry) if isinstance(entry, Hashable) else 0, lambda other: entry == other
        with self._lock:
            bucket = self._kernels.setdefault((type(descriptor), digest), [])
            kernel = next((kernel for known, kernel in bucket if same(known)), None)
            if kernel is None:
                kernel = self._make(descriptor)
                bucket.append((descriptor, kernel))
            return kernel

    def _make(self, descriptor: Descriptor | PragmaKernel) -> WisdomKernel:
        if isinstance(descriptor, PragmaKernel):
            if self._settings is None or descriptor.source.wisdom_settings is not None:
                return descriptor
            kernel, source = copy.copy(descriptor), copy.copy(descriptor.source)
            source.wisdom_settings = self._settings
            Kernel.__init__(kernel, source)
            kernel.options = descriptor.options
            return kernel
        if isinstance(descriptor, Kernel) or not hasattr(descriptor, "build"):
            raise ArgumentError("a descriptor is a PragmaKernel, or an object whose build() returns a KernelBuilder")
        return WisdomKernel(descriptor.build(), self._settings)

    def launch(self, descriptor: Descriptor | PragmaKernel, /, *args: Any) -> None:
        self.lookup(descriptor).launch(*args)


_DEFAULT = KernelRegistry()


def default_registry() -> KernelRegistry:
    return _DEFAULT


def launch(descriptor: Descriptor | PragmaKernel, /, *args: Any) -> None:
    _DEFAULT.launch(descriptor, *args)

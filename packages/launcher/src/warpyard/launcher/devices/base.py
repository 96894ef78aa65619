"""What a GPU and the emulator have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, Any

from warpyard.core import Target, Variant, forks

from .plan import Plan, Scratch

if TYPE_CHECKING:
    import numpy as np


class Memory:
    """An allocation, aligned to 256 bytes. It is freed when nothing refers to it."""

    def __init__(self, address: int, nbytes: int, owner: object = None) -> None:
        self.address = address
        self.nbytes = nbytes
        self.owner = owner


Pool = dict[Any, Memory]
"""The workspaces of one stream."""

MAX_POOLS = 256
"""The driver does not say when a stream is gone, so the pools of those that were used longest ago are let go."""


class Device(ABC):
    """Work is queued on `stream`, a driver handle; the emulator finishes each piece before it returns."""

    name: str
    """The model, as wisdom records it."""
    label: str
    """`emulator` or `cuda:N`, which `devices.named` takes."""
    ordinal: int | None
    target: Target
    attributes: Mapping[str, int]

    def __init__(self) -> None:
        self._workspaces: dict[int | None, Pool] = {}
        self._lock = forks.lock()

    @property
    def is_emulator(self) -> bool:
        return self.ordinal is None

    def __repr__(self) -> str:
        return self.label

    @abstractmethod
    def allocate(self, nbytes: int) -> Memory: ...

    @abstractmethod
    def copy(self, destination: int, source: int, nbytes: int, stream: int = 0) -> None: ...

    @abstractmethod
    def fill(self, address: int, byte: int, nbytes: int, stream: int = 0) -> None: ...

    @abstractmethod
    def read(self, address: int, nbytes: int, stream: int = 0) -> np.ndarray:
        """The bytes, once the work queued so far is done."""

    @abstractmethod
    def write(self, address: int, data: np.ndarray, stream: int = 0) -> None:
        """`data` is contiguous, and may be changed as soon as this returns."""

    @abstractmethod
    def send(self, address: int, data: bytes, stream: int = 0) -> None:
        """`write` without waiting. A graph that captures it reads `data` at each replay."""

    @abstractmethod
    def variable(self, variant: Variant, symbol: str) -> int:
        """The address of one of the module's `.global` or `.const` variables."""

    @abstractmethod
    def prepare(self, plan: Plan, stream: int = 0) -> Callable[[], Any]:
        """Loads the code. Each call of the result launches it once."""

    @abstractmethod
    def _zeroed(self, nbytes: int) -> Memory:
        """Memory that is already zero for every stream."""

    def synchronize(self, stream: int | None = None) -> None:  # noqa: B027
        """Waits for one stream, or for all."""

    def is_capturing(self, stream: int) -> bool:
        return False

    def order(self, first: int, then: int) -> None:  # noqa: B027
        """Makes later work on `then` wait for the work now queued on `first`."""

    def run_in_order(self, work: Callable[[], Any], stream: int, others: Collection[int]) -> None:
        """What `work` queues on `stream` follows the work now on `others`, and their later work follows it."""
        work()

    def identity_of(self, stream: int) -> int | None:
        """Tells streams apart, which handles do not: every thread's default stream has the same one."""
        return None

    def workspace(self, plan: Plan, index: int, wanted: Scratch, stream: int) -> Memory:
        """Kernels on one stream share scratch, but each keeps its own zeroed memory: it alone can spoil that."""
        key = (index, plan.variant.ptx if wanted.zeroed else None)
        with self._lock:
            pool = self._pool(stream)
            held = pool.get(key)
            if held is None or held.nbytes < wanted.nbytes:
                nbytes = max(wanted.nbytes, held.nbytes * 3 // 2 if held else 0)
                grown = self._zeroed(nbytes) if wanted.zeroed else self.allocate(nbytes)
                grown.owner = (grown.owner, held)  # Launches prepared earlier still point into the smaller one.
                pool[key] = held = grown
            return held

    def _pool(self, stream: int) -> Pool:
        identity = self.identity_of(stream)
        pool = self._workspaces[identity] = self._workspaces.pop(identity, {})
        if len(self._workspaces) > MAX_POOLS:
            del self._workspaces[next(iter(self._workspaces))]  # Launches prepared earlier keep their memory alive.
        return pool

"""Instructions that order memory accesses, threads and kernels, and hold no data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

from ..codegen import Emitter
from ..dtypes import int32, uint32
from ..program import (
    Effect,
    GlobalTensor,
    Instruction,
    Program,
    Scalar,
    ScriptError,
    add,
    checks,
    current,
    instruction,
    namespace,
)
from ..program.effects import MEMORY, ordering
from ..program.scalar import cast, describe, is_pointer

Queue = Literal["copies", "bulk stores", "products"]
"""A kind of work that finishes in batches, in the order in which they were committed."""

_COMMITS = {
    "copies": "cp.async.commit_group;",
    "bulk stores": "cp.async.bulk.commit_group;",
    "products": "wgmma.commit_group.sync.aligned;",
}
ORDERED_BY = {
    "copies": ordering("shared", "global", proxy="deferred"),
    "bulk stores": ordering("shared", "global", proxy="async"),
    "products": ordering("shared", "registers", proxy="async"),
}


class Ordering(Instruction):
    """Unless a subclass says less, no access to memory moves across it."""

    @property
    def also(self) -> Sequence[Effect]:
        return MEMORY


class Commit(Ordering):
    """Closes a batch of the work that this thread has started."""

    def __init__(self, queue: Queue) -> None:
        super().__init__()
        self.queue = queue

    @property
    def also(self) -> Sequence[Effect]:
        return ORDERED_BY[self.queue]

    def emit(self, out: Emitter) -> None:
        out.asm(_COMMITS[self.queue])


class ProxyFence(Ordering):
    def __init__(self, space: Literal["shared", "global"] = "shared") -> None:
        super().__init__()
        self.space = space

    @property
    def also(self) -> Sequence[Effect]:
        return ordering(self.space) + ordering(self.space, proxy="async")

    def emit(self, out: Emitter) -> None:
        out.asm(f"fence.proxy.async.{'shared::cta' if self.space == 'shared' else 'global'};")


class MemoryFence(Ordering):
    def __init__(self, scope: str) -> None:
        super().__init__()
        self.scope = scope

    def emit(self, out: Emitter) -> None:
        out.asm(f"fence.acq_rel.{self.scope};")


def pending_groups(n: Any) -> int:
    count = checks.integer(n, "the number of groups left unfinished")
    if count < 0:
        raise ScriptError(f"the number of groups left unfinished cannot be {count}")
    return count


@namespace("fence")
class Fence:
    def proxy_async(self, space: str = "shared") -> None:
        """Orders this thread's ordinary accesses against those of TMA and `wgmma`, both ways."""
        checks.capability(90, "fence.proxy_async")
        add(ProxyFence(checks.choice(space, ("shared", "global"), "space")))

    def proxy_async_release(self) -> None:
        """Orders earlier ordinary writes to shared memory before later asynchronous reads."""
        self.proxy_async("shared")

    def memory(self, scope: str = "gpu") -> None:
        """An acquire-release fence."""
        if checks.choice(scope, ("cta", "cluster", "gpu", "sys"), "scope") == "cluster":
            checks.capability(90, "cluster scope")
        add(MemoryFence(scope))


def _semaphore(semaphore: Any) -> Scalar:
    address = semaphore.item_ptr() if isinstance(semaphore, GlobalTensor) else semaphore
    if not (isinstance(address, Scalar) and is_pointer(address.dtype) and address.dtype.base in (int32, uint32, None)):
        raise ScriptError(f"a semaphore is the address of a global int32, as from .item_ptr(), not {describe(address)}")
    current().program.written.append(address)
    return address


class _Semaphore(Ordering):
    def __init__(self, semaphore: Any, value: Any, adds: bool = False) -> None:
        super().__init__()
        self.address, self.value, self.adds = _semaphore(semaphore), cast(value, int32), adds

    @property
    def also(self) -> Sequence[Effect]:
        return (*MEMORY, Effect("writes", "global"))


class Signal(_Semaphore):
    def emit(self, out: Emitter) -> None:
        opcode = "red.release.gpu.global.add" if self.adds else "st.release.gpu.global"
        with out.only_if(out.thread == 0):
            out.asm(f"{opcode}.s32 [%0], %1;", inputs=[self.address, self.value])


class Lock(_Semaphore):
    def synchronises(self) -> bool:
        return True

    def emit(self, out: Emitter) -> None:
        with out.only_if(out.thread == 0), out.block("while (true)"):
            seen = out.temp("int", hint="seen")
            out.asm("ld.acquire.gpu.global.s32 %0, [%1];", [("=r", seen)], [self.address])
            out.line(f"if ({seen} == {out.expr(self.value)}) break;")
        out.sync()


@instruction
def lock_semaphore(semaphore: Any, value: Any) -> None:
    """The group waits until the global int32 equals `value`."""
    add(Lock(semaphore, value))


@instruction
def release_semaphore(semaphore: Any, value: Any) -> None:
    """One thread stores `value`. A `sync()` before it publishes the writes of the whole group."""
    add(Signal(semaphore, value))


@instruction
def signal_semaphore(semaphore: Any, count: Any = 1) -> None:
    """Like `release_semaphore`, but adds `count`, so that blocks can signal in any order."""
    add(Signal(semaphore, count, adds=True))


class WaitForPrevious(Ordering):
    @property
    def also(self) -> Sequence[Effect]:
        return ordering("global")

    def request(self, program: Program) -> None:
        if program.attributes.get("dependent_launch", True):
            program.flags.add("dependent")

    def emit(self, out: Emitter) -> None:
        out.asm("griddepcontrol.wait;")


class LaunchNext(Ordering):
    @property
    def also(self) -> Sequence[Effect]:
        return ordering("global")

    def emit(self, out: Emitter) -> None:
        out.asm("griddepcontrol.launch_dependents;")


@namespace("dependent")
class Dependent:
    """Overlaps the start of a kernel with the end of the one before it. Before sm_90 both calls do nothing."""

    def wait(self) -> None:
        """Lets this kernel start early; the calling threads stop here until the previous kernel's writes are done."""
        if current().target.number >= 90:
            add(WaitForPrevious())

    def launch(self) -> None:
        """Lets the next kernel start, once every block has called this or ended."""
        if current().target.number >= 90:
            add(LaunchNext())

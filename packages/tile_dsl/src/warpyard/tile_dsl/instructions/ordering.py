"""Instructions that order memory accesses, threads and kernels, and hold no data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..codegen import Emitter
from ..dtypes import int32, uint32
from ..program import GlobalTensor, Instruction, Scalar, ScriptError, add, checks, current, instruction, namespace
from ..program.scalar import cast, describe, is_pointer


class Ptx(Instruction):
    """One PTX statement on scalars, run by every thread of the group, or by the first one `alone`."""

    def __init__(self, text: str, operands: Sequence[Any] = (), alone: bool = False) -> None:
        super().__init__()
        self.text, self.operands, self.alone = text, operands, alone

    def emit(self, out: Emitter) -> None:
        with out.only_if(not self.alone or out.thread == 0):
            out.asm(self.text, inputs=self.operands)


class ProxyFence(Ptx):
    proxy = "fence"

    def __init__(self) -> None:
        super().__init__("fence.proxy.async.shared::cta;")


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
        checks.choice(space, ("shared", "global"), "space")
        add(ProxyFence() if space == "shared" else Ptx("fence.proxy.async.global;"))

    def proxy_async_release(self) -> None:
        """Orders earlier ordinary writes to shared memory before later asynchronous reads."""
        self.proxy_async("shared")

    def memory(self, scope: str = "gpu") -> None:
        """An acquire-release fence."""
        if checks.choice(scope, ("cta", "cluster", "gpu", "sys"), "scope") == "cluster":
            checks.capability(90, "cluster scope")
        add(Ptx(f"fence.acq_rel.{scope};"))


def _semaphore(semaphore: Any) -> Scalar:
    address = semaphore.item_ptr() if isinstance(semaphore, GlobalTensor) else semaphore
    if not (isinstance(address, Scalar) and is_pointer(address.dtype) and address.dtype.base in (int32, uint32, None)):
        raise ScriptError(f"a semaphore is the address of a global int32, as from .item_ptr(), not {describe(address)}")
    current().program.written.append(address)
    return address


class Lock(Instruction):
    def __init__(self, address: Scalar, value: Scalar) -> None:
        super().__init__()
        self.address, self.value = address, value

    def emit(self, out: Emitter) -> None:
        with out.only_if(out.thread == 0), out.block("while (true)"):
            seen = out.temp("int", hint="seen")
            out.asm("ld.acquire.gpu.global.s32 %0, [%1];", [("=r", seen)], [self.address])
            out.line(f"if ({seen} == {out.expr(self.value)}) break;")
        out.sync()


@instruction
def lock_semaphore(semaphore: Any, value: Any) -> None:
    """The group waits until the global int32 equals `value`."""
    add(Lock(_semaphore(semaphore), cast(value, int32)))


@instruction
def release_semaphore(semaphore: Any, value: Any) -> None:
    """One thread stores `value`. A `sync()` before it publishes the writes of the whole group."""
    add(Ptx("st.release.gpu.global.s32 [%0], %1;", [_semaphore(semaphore), cast(value, int32)], alone=True))


@instruction
def signal_semaphore(semaphore: Any, count: Any = 1) -> None:
    """Like `release_semaphore`, but adds `count`, so that blocks can signal in any order."""
    add(Ptx("red.release.gpu.global.add.s32 [%0], %1;", [_semaphore(semaphore), cast(count, int32)], alone=True))


class WaitForPrevious(Ptx):
    def emit(self, out: Emitter) -> None:
        if out.program.attributes.get("dependent_launch", True):
            out.flags.add("dependent")
        super().emit(out)


@namespace("dependent")
class Dependent:
    """Overlaps the start of a kernel with the end of the one before it. Before sm_90 both calls do nothing."""

    def wait(self) -> None:
        """Lets this kernel start early; the calling threads stop here until the previous kernel's writes are done."""
        if current().target.number >= 90:
            add(WaitForPrevious("griddepcontrol.wait;"))

    def launch(self) -> None:
        """Lets the next kernel start, once every block has called this or ended."""
        if current().target.number >= 90:
            add(Ptx("griddepcontrol.launch_dependents;"))

"""Blocks that run together and can reach one another's shared memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..codegen import Emitter
from ..dtypes import int32, uint32
from ..program import Dim3, Fact, Instruction, RegisterTensor, Scalar, ScriptError, Var, add, checks, current, namespace
from ..program.registry import lookup
from ..program.scalar import wrap
from .mbarrier import MapAddresses, integer_operand
from .ordering import Ordering

MAX_BLOCKS = 16


class ReadSpecial(Instruction):
    def __init__(self, register: str, least: int) -> None:
        super().__init__()
        checks.capability(90, "self.cluster")
        self.register, self.var = register, Var(register, int32, fact=Fact(1, least, MAX_BLOCKS - 1 + least))

    @property
    def defines(self) -> Sequence[Var]:
        return (self.var,)

    def emit(self, out: Emitter) -> None:
        out.asm(f"mov.u32 %0, %%{self.register};", [("=r", out.define(self.var))], pure=True)


class ClusterBarrier(Ordering):
    """One half of a barrier for every thread of the cluster: "arrive" or "wait"."""

    def __init__(self, half: str, sem: str) -> None:
        super().__init__()
        checks.capability(90, "self.cluster")
        self.half, self.sem = half, sem

    def emit(self, out: Emitter) -> None:
        out.asm(f"barrier.cluster.{self.half}.{self.sem};")


@namespace("cluster")
class Cluster:
    @property
    def blockIdx(self) -> Dim3:  # noqa: N802
        """This block's place within its cluster."""
        return Dim3(*(add(ReadSpecial(f"cluster_ctaid.{axis}", 0)).var for axis in "xyz"))

    @property
    def clusterDim(self) -> Dim3:  # noqa: N802
        """How many blocks a cluster has along each axis."""
        if (blocks := current().program.cluster) != (1, 1, 1):
            return Dim3(*map(wrap, blocks))
        return Dim3(*(add(ReadSpecial(f"cluster_nctaid.{axis}", 1)).var for axis in "xyz"))

    @property
    def blockRank(self) -> Scalar:  # noqa: N802
        """This block's number within its cluster, with x counting fastest."""
        return add(ReadSpecial("cluster_ctarank", 0)).var

    def arrive(self, sem: str = "release") -> None:
        """The first half of `sync`."""
        add(ClusterBarrier("arrive", checks.choice(sem, ("release", "relaxed"), "sem")))

    def wait(self) -> None:
        """The second half of `sync`."""
        add(ClusterBarrier("wait", "acquire"))

    def sync(self, sem: str = "release") -> None:
        """A barrier for all the threads of the cluster."""
        self.arrive(sem)
        self.wait()

    def map_shared_addr(self, addr: Any, target_rank: Any) -> Any:
        """The same shared addresses in the block of that rank."""
        checks.capability(90, "self.cluster")
        if isinstance(addr, Scalar):
            held = lookup("register_tensor")(dtype=uint32, shape=[], init=addr)
            return self.map_shared_addr(held, target_rank).item()
        if not isinstance(addr, RegisterTensor) or addr.dtype != uint32:
            raise ScriptError(f"addr must be a uint32 tile or a scalar, not {addr!r}")
        return add(MapAddresses(addr, integer_operand(target_rank, "target_rank"))).outputs[0]

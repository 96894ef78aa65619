"""Barriers in shared memory that count arrivals and the bytes of asynchronous copies."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..codegen import Emitter, transfers
from ..dtypes import int32, uint32
from ..program import (
    Effect,
    Instruction,
    RegisterTensor,
    Scalar,
    ScriptError,
    add,
    checks,
    current,
    distribution,
    namespace,
)
from ..program.effects import ordering
from ..program.scalar import cast, describe, index, is_integral, is_value, truth, wrap
from .ordering import Ordering

BARRIER_BYTES = 8
MAX_BARRIERS = 1024
MAX_COUNT = (1 << 20) - 1


def integer_operand(value: Any, what: str) -> Scalar:
    """A number, a scalar or a one-element tile, as an int32."""
    if isinstance(value, RegisterTensor) and value.size == 1:
        value = value.item()
    if not is_value(value) or not is_integral(wrap(value).dtype):
        raise ScriptError(f"{what} must be an integer or a tile of one integer, not {describe(value)}")
    return cast(value, int32)


@dataclass(frozen=True, eq=False)
class Family:
    """The barriers of one `alloc`. An address alone does not say which it is, so a `Barriers` tile has this too."""

    fenced: bool
    name = "barriers"


def family_of(barrier: Any) -> Family | None:
    """`None` for an address that was computed, which may be that of any barrier."""
    return barrier.family if isinstance(barrier, Barriers) else None


class Barriers(RegisterTensor):
    """Addresses of consecutive barriers. Indexing adds to the first, where any other tile selects among registers."""

    def __init__(self, shape: tuple[int, ...], family: Family) -> None:
        super().__init__(uint32, shape, distribution.replicated(shape))
        self.family = family

    def __getitem__(self, key: Any) -> RegisterTensor:
        if self.rank != 1 or not is_value(key):
            return super().__getitem__(key)
        if isinstance(key, int):
            if not -self.size <= key < self.size:
                raise ScriptError(f"index {key} is outside the {self.size} barriers of {self!r}")
            key %= self.size
        return add(PickBarrier(self, index(key))).outputs[0]

    def __setitem__(self, key: Any, value: Any) -> None:
        raise ScriptError("the addresses of barriers cannot be assigned; copy them into a tile of your own")


class PickBarrier(Instruction):
    uniform = True

    def __init__(self, barriers: Barriers, position: Scalar) -> None:
        super().__init__([barriers], [Barriers((), barriers.family)])
        self.position = cast(position, int32)

    def emit(self, out: Emitter) -> None:
        first = out.registers(self.inputs[0]).get(0)
        out.registers(self.outputs[0]).set([f"{first} + {out.expr(self.position * BARRIER_BYTES)}"])


class AllocateBarriers(Instruction):
    """All the barriers of a kernel are initialised when it starts, wherever they are asked for."""

    uniform, repeatable = True, False
    start: int
    """Their place in shared memory, which a pass chooses."""

    def __init__(self, counts: list[Scalar], fenced: bool) -> None:
        super().__init__([], [Barriers((len(counts),), Family(fenced))])
        self.counts = counts

    def emit(self, out: Emitter) -> None:
        addresses = (out.shared_base + (self.start + at * BARRIER_BYTES) for at in range(len(self.counts)))
        out.registers(self.outputs[0]).set([f"(u32){out.expr(address)}" for address in addresses])


class InitialiseBarriers(Ordering):
    def __init__(self, starts: list[int], counts: list[Scalar]) -> None:
        super().__init__()
        self.starts, self.counts = starts, counts

    def emit(self, out: Emitter) -> None:
        with out.only_if(out.thread == 0):
            for start, count in zip(self.starts, self.counts, strict=True):
                out.asm("mbarrier.init.shared.b64 [%0], %1;", inputs=[out.shared_base + start, count])
            if out.target.number >= 90:
                out.asm("fence.mbarrier_init.release.cluster;")


def _ordering(sem: str, default: str, scope: str) -> str:
    checks.choice(sem, (default, "relaxed"), "sem")
    checks.choice(scope, ("cta", "cluster"), "scope")
    if scope == "cluster":
        checks.capability(90, "cluster scope")
    return f".{sem}.{scope}" if current().target.number >= 90 else ""


class Arrive(Instruction):
    """Predicated, never branched around: a branch between `wgmma`s makes the assembler run them one by one.

    With a `mask`, thread r of the group (of each warp, if `per_warp`) arrives in the block of rank r.
    """

    def __init__(
        self,
        opcode: str,
        barrier: Any,
        amount: Any,
        rank: Any = None,
        mask: Any = None,
        per_warp: bool = False,
        when: Any = True,
    ) -> None:
        super().__init__()
        self.opcode, self.per_warp, self.when = opcode, per_warp, truth(when)
        self.family, self.may_be_remote = family_of(barrier), False
        self.barrier, self.amount = integer_operand(barrier, "barrier"), integer_operand(amount, "the count")
        self.rank = None if rank is None else integer_operand(rank, "the rank")
        self.mask = None if mask is None else integer_operand(mask, "multicast_mask")

    @property
    def also(self) -> Sequence[Effect]:
        return (Effect("writes", "barriers", self.family), *ordering("shared", "global"))

    def emit(self, out: Emitter) -> None:
        if self.per_warp:
            if not out.group.whole_warps:
                raise ScriptError("per_warp needs a thread group of whole warps")
            out.line("__syncwarp();")
        member = out.thread % 32 if self.per_warp else out.thread
        rank, taking_part = self.rank, self.when & (not self.per_warp or self.mask is not None or member == 0)
        if self.mask is not None:
            blocks = math.prod(out.program.cluster)
            if out.group.size < blocks:
                raise ScriptError(f"a multicast arrival needs a thread for each of the cluster's {blocks} blocks")
            rank = member % blocks
            taking_part = taking_part & (member < blocks) & ((self.mask >> rank & 1) == 1)
        if out.target.number < 90:
            with out.repeat(self.amount, unroll=True):
                transfers.guarded(out, f"{self.opcode}.shared.b64 _, [%0];", [], [self.barrier], taking_part)
            return
        address = out.expr(self.barrier) if rank is None else map_address(out, out.expr(self.barrier), rank)
        text = (
            f"{self.opcode}.shared::{'cluster' if rank is not None or self.may_be_remote else 'cta'}.b64 _, [%0], %1;"
        )
        transfers.guarded(out, text, [], [("r", address), self.amount], taking_part)


def map_address(out: Emitter, address: str, rank: Scalar) -> str:
    """The same place in the shared memory of another block of the cluster."""
    mapped = out.temp("u32", hint="remote")
    out.asm("mapa.shared::cluster.u32 %0, %1, %2;", [("=r", mapped)], [("r", address), rank], pure=True)
    return mapped


class MapAddresses(Instruction):
    uniform = True

    def __init__(self, addresses: RegisterTensor, rank: Scalar) -> None:
        shape = addresses.shape
        result = Barriers(shape, addresses.family) if isinstance(addresses, Barriers) else RegisterTensor(uint32, shape)
        super().__init__([addresses], [result])
        self.rank = rank

    def follow(self) -> Any:
        layout = self.inputs[0].layout or self.outputs[0].layout
        return layout and [layout, layout]

    def emit(self, out: Emitter) -> None:
        source = out.registers(self.inputs[0])
        out.registers(self.outputs[0]).set([map_address(out, source.get(at), self.rank) for at in range(source.count)])


class Wait(Instruction):
    def __init__(self, barrier: Any, phase: Any, ordering: str) -> None:
        super().__init__()
        self.barrier, self.phase = integer_operand(barrier, "barrier"), integer_operand(phase, "phase")
        self.family, self.ordering = family_of(barrier), ordering

    @property
    def also(self) -> Sequence[Effect]:
        return (Effect("reads", "barriers", self.family), *ordering("shared", "global"))

    def emit(self, out: Emitter) -> None:
        known = out.facts.of(self.phase)
        parity = self.phase if 0 <= known.low and known.high <= 1 else self.phase & 1
        attempt = f"mbarrier.{'try' if out.target.number >= 90 else 'test'}_wait.parity{self.ordering}.shared.b64"
        out.asm(f"{{ .reg .pred p; AGAIN: {attempt} p, [%0], %1; @!p bra AGAIN; }}", inputs=[self.barrier, parity])


def _expect(sem: str, scope: str) -> str:
    checks.capability(90, "counting bytes on a barrier")
    return f"mbarrier.arrive.expect_tx{_ordering(sem, 'release', scope)}"


@namespace("mbarrier")
class Mbarrier:
    """A barrier flips its phase bit when it awaits no more arrivals and no more bytes, and then starts again."""

    producer_initial_phase = 1
    consumer_initial_phase = 0

    def alloc(self, counts: Any, *, fenced: bool = False) -> RegisterTensor:
        """The addresses of new barriers, one for each number of expected arrivals.

        An arrival on a `fenced` barrier is preceded by a proxy fence wherever the thread's accesses need one.
        """
        given = counts if isinstance(counts, list | tuple) else [counts]
        if not 1 <= len(given) <= MAX_BARRIERS:
            raise ScriptError(f"alloc takes 1 to {MAX_BARRIERS} arrival counts, not {len(given)}")
        arrivals = [integer_operand(count, "an arrival count") for count in given]
        return add(AllocateBarriers(arrivals, fenced)).outputs[0]

    def arrive(
        self,
        barrier: Any,
        count: Any = 1,
        sem: str = "release",
        scope: str = "cta",
        *,
        per_warp: bool = False,
        when: Any = True,
        rank: Any = None,
        multicast_mask: Any = None,
    ) -> None:
        """Every thread, or every warp, for which `when` holds adds `count` arrivals.

        With `rank` they go to that block of the cluster. With `multicast_mask` the group, or each of its warps,
        arrives once in every block whose bit is set.
        """
        if rank is not None or multicast_mask is not None:
            checks.capability(90, "arriving in another block")
        if rank is not None and multicast_mask is not None:
            raise ScriptError("give either rank or multicast_mask")
        opcode = f"mbarrier.arrive{_ordering(sem, 'release', scope)}"
        add(Arrive(opcode, barrier, count, rank, multicast_mask, per_warp, when))

    def arrive_and_expect_tx(
        self, barrier: Any, transaction_bytes: Any, sem: str = "release", scope: str = "cta"
    ) -> None:
        """Every thread adds the bytes and one arrival."""
        add(Arrive(_expect(sem, scope), barrier, transaction_bytes))

    def arrive_and_expect_tx_multicast(
        self, barrier: Any, transaction_bytes: Any, multicast_mask: Any, sem: str = "release", scope: str = "cluster"
    ) -> None:
        """One arrival, with the bytes, in each block whose bit is set."""
        add(Arrive(_expect(sem, scope), barrier, transaction_bytes, mask=multicast_mask))

    def arrive_and_expect_tx_remote(
        self, barrier: Any, transaction_bytes: Any, target_rank: Any, sem: str = "release", scope: str = "cluster"
    ) -> None:
        """Every thread adds the bytes and one arrival in another block."""
        add(Arrive(_expect(sem, scope), barrier, transaction_bytes, rank=target_rank))

    def wait(self, barrier: Any, phase: Any, sem: str = "acquire", scope: str = "cta") -> None:
        """Blocks for as long as the barrier's phase bit equals `phase`."""
        add(Wait(barrier, phase, _ordering(sem, "acquire", scope)))

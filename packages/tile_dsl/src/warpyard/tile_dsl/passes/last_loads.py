"""Has a block wait for its TMA loads before it ends, as the next block on the multiprocessor gets its shared memory.

Scripts for `tcgen05` commonly load ahead past the end of their loop, and never wait for that. Where each phase of a
barrier is one thread's announcement followed by its loads, a word of shared memory keeps the parity of the phases that
were begun, a bit for each barrier. The kernel then ends by waiting for the last of each.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ..codegen import Emitter
from ..dtypes import int32
from ..instructions.block import ZeroCounters, sync
from ..instructions.mbarrier import BARRIER_BYTES, AllocateBarriers, Arrive, MapAddresses, Wait
from ..instructions.ordering import Ordering
from ..instructions.tensor_memory import Tcgen05
from ..instructions.tma import Copy
from ..program import Code, Instruction, Program, Scalar, add
from ..program.rewriting import blocks, surround, writing
from ..program.statements import InGroup, Jump, Statement, walk

_WORD_BITS = 32


class CountPhase(Ordering):
    def __init__(self, word: int, first: int, barrier: Scalar) -> None:
        super().__init__()
        self.word, self.first, self.barrier = word, first, barrier

    def emit(self, out: Emitter) -> None:
        number = (self.barrier - out.shared_base - self.first) // BARRIER_BYTES
        bit = "r", f"1u << {out.expr(number)}"
        out.asm("red.shared.xor.b32 [%0], %1;", inputs=[out.shared_base + self.word, bit])


class AwaitLastPhases(Ordering):
    def __init__(self, word: int, first: int, count: int) -> None:
        super().__init__()
        self.word, self.first, self.count = word, first, count

    def emit(self, out: Emitter) -> None:
        with out.only_if(out.thread == 0):
            begun = out.temp("int", hint="begun")
            out.asm("ld.shared.b32 %0, [%1];", [("=r", begun)], [out.shared_base + self.word])
            for at in range(self.count):
                Wait(out.shared_base + (self.first + at * BARRIER_BYTES), ~Code(begun, int32) >> at, "").emit(out)


def _straight(body: Sequence[Statement]) -> Iterator[Statement]:
    for each in body:
        yield from _straight(each.body) if isinstance(each, InGroup) else [each]


def _is_followed_by_a_load(program: Program, announcement: Arrive) -> bool:
    line = max((list(_straight(body)) for body in blocks(program.body)), key=lambda x: (announcement in x) * len(x))
    for each in line[line.index(announcement) + 1 :]:
        if each.bodies or isinstance(each, Jump | Copy):
            return isinstance(each, Copy) and each.family is announcement.family
    return False


def _announcements(program: Program, made: AllocateBarriers) -> list[Arrive]:
    """Those on these barriers, if nothing else decides their phases. A ring's loads all have a consumer."""
    family = made.outputs[0].family
    if family.fenced or len(made.counts) > _WORD_BITS or any(program.facts.value(n) != 1 for n in made.counts):
        return []

    def may_signal(each: Instruction) -> bool:
        return any(x.space == "barriers" and x.kind == "writes" and x.target in (None, family) for x in each.effects)

    found = []
    for each in filter(may_signal, program.instructions):
        if not isinstance(each, Arrive | Copy) or each.family is None or each.mask is not None:
            return []
        if isinstance(each, Arrive):
            if each.rank is not None or each.group.size > 1 or "expect_tx" not in each.opcode:
                return []
            found.append(each)
    return found if all(_is_followed_by_a_load(program, each) for each in found) else []


def await_last_loads(program: Program) -> None:
    instructions = program.instructions
    if not any(isinstance(each, Tcgen05) and each.is_scripted for each in instructions):
        return
    if any(isinstance(each, MapAddresses) or getattr(each, "keyword", "") == "return" for each in walk(program.body)):
        return
    for made in instructions:
        if isinstance(made, AllocateBarriers) and (announcements := _announcements(program, made)):
            word = program.reserve(4, 4)
            for each in announcements:
                with writing(program, each) as counting:
                    add(CountPhase(word, made.start, each.barrier))
                surround(program, each, [], counting)
            with writing(program, made, program.block_group) as opening:
                add(ZeroCounters([word]))  # The barrier after the initialisation of the mbarriers covers it.
            with writing(program, made, program.block_group) as closing:
                sync()
                add(AwaitLastPhases(word, made.start, len(made.counts)))
            program.body[:] = [*opening, *program.body, *closing]

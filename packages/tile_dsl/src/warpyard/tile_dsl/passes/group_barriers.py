"""Gives each thread group that synchronises a barrier of its own."""

from __future__ import annotations

from ..instructions.block import ZeroCounters, sync
from ..program import Program, add
from ..program.builder import GroupBarrier
from ..program.rewriting import writing

_NAMED_BARRIERS = 15


def assign_group_barriers(program: Program) -> None:
    """The hardware's barriers count whole warps. Other groups, and those too late for one, count in shared memory."""
    groups = {each.group: each for each in program.instructions if each in program.scratch or each.synchronises()}
    numbers, counters = iter(range(1, _NAMED_BARRIERS + 1)), []
    for group in groups:
        if group != program.block_group and not group.within_a_warp:
            number = next(numbers, None) if group.whole_warps else None
            if number is None:
                counters.append(program.reserve(4, 4))
            program.group_barriers[group] = GroupBarrier(number, counters[-1] if number is None else 0)
    if counters:
        with writing(program, program.body[0], program.block_group) as opening:
            add(ZeroCounters(counters))
            sync()
        program.body[:0] = opening

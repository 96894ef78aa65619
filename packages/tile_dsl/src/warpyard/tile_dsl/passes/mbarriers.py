"""Gives the mbarriers their places in shared memory, and initialises them all when the kernel starts."""

from __future__ import annotations

from ..instructions.block import sync
from ..instructions.mbarrier import BARRIER_BYTES, MAX_COUNT, AllocateBarriers, Arrive, InitialiseBarriers, MapAddresses
from ..program import Program, Scalar, ScriptError, Where, add
from ..program.rewriting import writing
from ..program.scalar import substitute, variables


def _from_arguments(program: Program, count: Scalar, where: Where | None) -> Scalar:
    """No other variable exists when the kernel starts."""
    while inner := [var for var in variables(count) if var not in program.arguments]:
        if any(len(var.values) != 1 for var in inner):
            raise ScriptError("an arrival count must follow from constants and the arguments alone", where)
        count = substitute(count, {var: var.values[0] for var in inner})
    if program.facts.of(count).high < 1 or program.facts.of(count).low > MAX_COUNT:
        raise ScriptError(f"an arrival count must be from 1 to {MAX_COUNT}, not {count}", where)
    return count


def place_mbarriers(program: Program) -> None:
    instructions = program.instructions
    allocations = [each for each in instructions if isinstance(each, AllocateBarriers)]
    starts, counts = [], []
    for each in allocations:
        each.start = program.reserve(BARRIER_BYTES * len(each.counts), BARRIER_BYTES)
        starts += [each.start + at * BARRIER_BYTES for at in range(len(each.counts))]
        counts += [_from_arguments(program, count, each.where) for count in each.counts]
    if allocations:
        with writing(program, allocations[0], program.block_group) as opening:
            add(InitialiseBarriers(starts, counts))
            sync()
        program.body[:0] = opening
    if any(isinstance(each, MapAddresses) for each in instructions):
        for arrival in instructions:
            if isinstance(arrival, Arrive):
                arrival.may_be_remote = True

"""Which loads of a loop may run ahead, and why the others may not."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from ...instructions.block import GroupIndex, Sync
from ...instructions.dot import Dot
from ...instructions.ordering import LaunchNext, WaitForPrevious
from ...program import GlobalTensor, Instruction, Program, SharedTensor, Where
from ...program.overlap import may_overlap
from ...program.slicing import Flow
from ...program.statements import InGroup, Jump, Loop, Statement, walk
from .loads import Load, as_load

DEPENDENT_LAUNCH = (WaitForPrevious, LaunchNext)


class Obstacle(Exception):
    """Why something cannot be done, as the end of a sentence, and the line that is to blame."""

    def __init__(self, reason: str, where: Where | None = None) -> None:
        super().__init__(reason if where is None else f"{reason} at line {where.line}")


@dataclass(eq=False)
class Pipeline:
    """A loop, and what has been decided about it."""

    loop: Loop
    staged: list[Load]
    """The loads that go through shared memory."""
    prefetched: list[Load] = field(default_factory=list)
    """Those that go straight to registers, one turn ahead."""
    has_producer: bool = False
    stages: int = 0
    views: dict[Load, SharedTensor] = field(default_factory=dict)
    """Where each staged tile lies during the current turn."""


def check_reads_may_move(program: Program, moving: Iterable[Statement], across: Iterable[Statement]) -> None:
    """Raises unless the reads of global memory in `moving` give the same values before and after `across`.

    Two parameters may be given the same array. A barrier is how a script would then pass data from a store through one
    to a load through the other, so where there is a barrier, every store counts.
    """
    read = [each for statement in moving for each in getattr(statement, "inputs", ()) if isinstance(each, GlobalTensor)]
    crossed = [each for each in across if isinstance(each, Instruction)]
    publishes = any(isinstance(each, Sync) for each in crossed)
    for each in crossed:
        for kind, space, target, _ in each.effects:
            if (space, kind) == ("global", "writes"):
                if any(may_overlap(program.facts, target, source) for source in read):
                    raise Obstacle("an array that it loads is stored to", each.where)
                if publishes:
                    raise Obstacle("a sync may be there to let it load what is stored", each.where)
            elif (space, kind) == ("global", "orders") and not isinstance(each, (Sync, *DEPENDENT_LAUNCH)):
                raise Obstacle("its loads must keep their place after the synchronisation", each.where)


def check_repeatable(statements: Sequence[Statement]) -> None:
    """Raises unless a copy of these statements, run ahead of time, computes the same and changes nothing."""
    for each in statements:
        if isinstance(each, Instruction):
            pure = all(
                (space == "registers" and kind != "orders") or (space, kind) == ("global", "reads")
                for kind, space, _, _ in each.effects
            )
            if pure and each.repeatable and not isinstance(each, Dot):
                continue
        elif not isinstance(each, InGroup):
            continue
        raise Obstacle("an address depends on what is computed", each.where)


def _check_loop(program: Program, flow: Flow, loop: Loop) -> None:
    if program.debug_block is not None:
        raise Obstacle("debug_block prints each tile as it is made")
    for each in walk(loop.body):
        if isinstance(each, Jump) and (each.keyword == "return" or flow.loops_around(each)[0] is loop):
            raise Obstacle(f"it has a {each.keyword}", each.where)
        if isinstance(each, Loop) and each.stages:
            raise Obstacle("it contains a pipelined loop", each.where)
        if isinstance(each, DEPENDENT_LAUNCH):
            raise Obstacle("its loads must keep their place after the synchronisation", each.where)


def _check_load(program: Program, flow: Flow, loop: Loop, load: Load) -> None:
    everything = flow.needed_by([load.instruction])
    for each in flow.statements:
        if each in everything and isinstance(each, GroupIndex):
            raise Obstacle("its place differs between threads, by group_index", each.where)
    inside = [each for each in walk(loop.body) if each in everything]
    check_repeatable(inside)
    check_reads_may_move(program, inside, walk(loop.body))


def find_pipeline(program: Program, flow: Flow, loop: Loop) -> Pipeline:
    """Every load that can move is `staged`. One that only gives another its address moves with that one."""
    _check_loop(program, flow, loop)
    inner, movable = Flow(loop.body), []
    stuck: dict[Statement, Obstacle] = {}
    for load in filter(None, map(as_load, inner.statements)):
        try:
            if load.instruction in inner.parent:
                raise Obstacle("a load inside a branch, a thread group or an inner loop cannot run ahead")
            _check_load(program, flow, loop, load)
            movable.append(load)
        except Obstacle as obstacle:
            stuck[load.instruction] = obstacle
    addresses = {each for load in movable for each in inner.needed_by([load.instruction]) - {load.instruction}}
    moving = [load for load in movable if load.instruction not in addresses]
    if not moving:
        raise next(iter(stuck.values()), Obstacle("it has no load_global that could run ahead"))
    for instruction, why in stuck.items():
        if instruction not in addresses:
            program.note(f"this load is not pipelined: {why}", instruction.where)
    return Pipeline(loop, moving)

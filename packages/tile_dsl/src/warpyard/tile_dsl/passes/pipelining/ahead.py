"""Running the loads of a later turn of a loop, with the part of its body that works out their addresses."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ...dtypes import int64
from ...instructions.elementwise import broadcast_to
from ...program import Program, RegisterTensor, Scalar, Var, add, current
from ...program.cloning import Cloner, local_tiles
from ...program.scalar import select, wrap
from ...program.slicing import Flow, copy_slice, held
from ...program.statements import Assign, If, Loop, Statement
from .loads import Load


def within(program: Program, loop: Loop, value: Scalar) -> Scalar:
    """Whether the loop has a turn at `value`, which is one of its steps."""
    _, stop, step = loop.span
    known = program.facts.of(step)
    if known.low > 0 or known.high < 0:
        return value < stop if known.low > 0 else value > stop
    return select(step > 0, value < stop, (step < 0) & (value > stop))


def following(stage: Scalar, stages: int) -> Scalar:
    return select(stage == stages - 1, 0, stage + 1) if stages > 1 else wrap(0)


class Scout:
    """Goes through the turns of a loop ahead of it. It has its own copy of each carried value that addresses need.

    Make it just before the loop, while the body still has its loads.
    """

    def __init__(self, program: Program, loop: Loop, loads: Sequence[Load]) -> None:
        self.program, self.loop, self.body = program, loop, list(loop.body)
        self.loads: dict[Statement, Load] = {load.instruction: load for load in loads}
        self.kept = Flow(loop.body).needed_by(self.loads)
        self.local = local_tiles(program, loop)
        self.carried: dict[Any, Any] = {}
        steps = [each for each in Flow(loop.body).statements if each in self.kept and each not in self.loads]
        declared = {var for each in steps for var in each.defines if not isinstance(each, Assign) or each.declares}
        for thing in dict.fromkeys(thing for each in steps for thing in held(each, "writes")):
            if isinstance(thing, RegisterTensor) and thing not in self.local:
                self.carried[thing] = broadcast_to(thing, thing.shape)
            elif isinstance(thing, Var) and thing not in declared:
                self.carried[thing] = current().declare(f"{thing.name}_ahead", thing)
        self.position = current().declare("ahead", loop.span[0], int64)  # It goes one step beyond the range.

    @contextmanager
    def _next_turn(self, may_repeat: bool) -> Iterator[Scalar]:
        builder, step = current(), self.loop.span[2]
        inside = within(self.program, self.loop, self.position)
        if may_repeat and not self.carried:
            builder.assign(self.position, select(inside, self.position, self.position - step))
            yield self.position
            builder.assign(self.position, self.position + step)
        else:
            with builder.nested(add(If(inside)).then):
                yield self.position
                builder.assign(self.position, self.position + step)

    def step(self, start: Callable[[Load, Any], None], may_repeat: bool = False) -> None:
        """Calls `start` for each load of the next turn, if there is one, with a copy of its instruction.

        With `may_repeat` the last turn may be taken again instead, which saves a branch.
        """
        cloner, where = Cloner(self.program, self.local), current().where
        for thing, own in self.carried.items():
            cloner.replace(thing, own)

        def instead(each: Statement) -> bool:
            if each in self.loads:
                start(self.loads[each], cloner.statement(each))
            return each in self.loads

        assert self.loop.var is not None
        with self._next_turn(may_repeat) as position:
            turn = current().declare(self.loop.var.name, position, self.loop.var.dtype)
            turn.span = self.loop.var.span
            cloner.replace(self.loop.var, turn)
            copy_slice(cloner, self.body, self.kept, instead)
            current().where = where

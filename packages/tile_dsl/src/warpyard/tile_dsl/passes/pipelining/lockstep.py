"""The feed for any target: all threads copy with `cp.async`, some turns ahead, and meet at one barrier a turn."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...dtypes import int32
from ...instructions.block import sync
from ...instructions.copy_async import copy_async_commit_group, copy_async_wait_all, copy_async_wait_group
from ...instructions.ordering import ProxyFence
from ...instructions.shared import AllocateShared, FreeShared
from ...program import Instruction, Program, add, current
from ...program.rewriting import surround, writing
from ...program.scalar import wrap
from ...program.statements import Loop, Statement
from .ahead import Scout, following
from .loads import Load
from .loops import Pipeline
from .waits import Waits


class Lockstep:
    def __init__(self, program: Program, pipeline: Pipeline) -> None:
        self.program, self.pipeline = program, pipeline
        self.buffers = {load: load.new_stages(pipeline.stages) for load in pipeline.staged}
        with writing(program, pipeline.loop) as self.before:
            for stages in self.buffers.values():
                add(AllocateShared([], [stages]))
            self.stage, self.filling = current().declare("stage", 0), current().declare("filling", 0)
            self.scout = Scout(program, pipeline.loop, pipeline.staged)
        with writing(program, pipeline.loop) as self.after:
            copy_async_wait_all()
            sync()
            for stages in self.buffers.values():
                add(FreeShared([], [stages]))
        pipeline.views = {load: load.stage(stages, self.stage) for load, stages in self.buffers.items()}
        # A product that outlives its turn holds its stage for one more, which fewer stages cannot spare.
        self.spares_a_stage = pipeline.stages >= 4

    def _fetch(self) -> None:
        def start(load: Load, clone: Any) -> None:
            load.copy_async(clone, load.stage(self.buffers[load], self.filling))

        self.scout.step(start)
        copy_async_commit_group()
        current().assign(self.filling, following(self.filling, self.pipeline.stages))

    def synchronise(self, body: list[Statement], waits: Waits) -> None:
        program, loop, count = self.program, self.pipeline.loop, self.pipeline.stages
        lead = count - 1 - bool(waits.lingering)
        other_proxy = any(each.proxy == "async" for each in loop.instructions)
        with writing(program, loop) as filling:
            if lead:
                turn = current().variable("turn", int32)
                turn.span = wrap(0), wrap(lead), wrap(1)
                with current().nested(add(Loop(turn, unroll=1)).body):
                    self._fetch()
        with writing(program, loop) as opening:
            if not lead:
                sync()
                self._fetch()
            copy_async_wait_group(max(lead - 1, 0))
            if other_proxy:
                add(ProxyFence())
            sync()
            if lead:
                self._fetch()
        with writing(program, loop) as closing:
            current().assign(self.stage, following(self.stage, count))
        body[:] = [*opening, *body, *closing]
        surround(program, loop, filling, [])

    def free_last(self, products: Sequence[Instruction]) -> None:
        """The barrier after the loop frees everything."""

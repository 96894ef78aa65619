"""Puts a proxy fence before the arrivals on a ring's barriers that need one.

TMA and `wgmma` reach shared memory by another path (*proxy*) than ordinary loads and stores, and a barrier orders
only the accesses of one path. So a thread that has read a stage which TMA refills, or written one that TMA or `wgmma`
uses, must fence before it hands that stage on. In a script that uses `tcgen05`, any barrier may be the hand-over.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from ..instructions.block import Sync
from ..instructions.cluster import ClusterBarrier
from ..instructions.mbarrier import Arrive
from ..instructions.ordering import ProxyFence
from ..instructions.shared import Bookkeeping
from ..instructions.tensor_core import TensorCoreWork
from ..program import Group, Instruction, Program, SharedTensor, add
from ..program.rewriting import rewrite, writing
from ..program.statements import If, InGroup, Jump, Loop, Statement

_Pending = frozenset[Group]
"""The groups of threads that have made such an access since their last fence."""


def _memories(tensors: Iterable[Any]) -> set[SharedTensor]:
    return {tensor.owner for tensor in tensors if isinstance(tensor, SharedTensor)}


class _Walk:
    def __init__(self, program: Program) -> None:
        other = [each for each in program.instructions if each.proxy == "async"]
        self.refilled = _memories(tensor for each in other for tensor in each.outputs)
        self.used = self.refilled | _memories(tensor for each in other for tensor in each.inputs)
        # A `cp.async` writes at some later time, so no fence is known to come after it.
        self.always = {each.group for each in program.instructions if each.proxy == "deferred" and self.clashes(each)}
        self.at_every_barrier = any(isinstance(each, TensorCoreWork) and each.is_scripted for each in other)
        self.unfenced: set[Statement] = set()
        self.jumping: _Pending = frozenset()

    def hands_over(self, each: Statement) -> bool:
        if isinstance(each, Arrive) and each.family is not None and each.family.fenced:
            return True
        arrives = isinstance(each, Arrive | Sync) or (isinstance(each, ClusterBarrier) and each.half == "arrive")
        return self.at_every_barrier and arrives and each.is_scripted  # type: ignore[attr-defined]

    def clashes(self, access: Instruction) -> bool:
        touches = _memories(access.inputs) & self.refilled or _memories(access.outputs) & self.used
        return bool(touches) and not isinstance(access, Bookkeeping)

    def after(self, body: Sequence[Statement], pending: _Pending) -> _Pending:
        for each in body:
            if isinstance(each, If):
                pending = self.after(each.then, pending) | self.after(each.otherwise, pending)
            elif isinstance(each, InGroup):
                pending = self.after(each.body, pending)
            elif isinstance(each, Jump):
                self.jumping |= pending
            elif isinstance(each, Loop):
                outer, self.jumping = self.jumping, frozenset()
                while not (again := self.after(each.body, pending) | self.jumping) <= pending:
                    pending |= again
                self.jumping = outer
            elif self.hands_over(each) or (isinstance(each, ProxyFence) and each.space == "shared"):
                if any(not group.is_apart_from(each.group) for group in pending | self.always):
                    self.unfenced.add(each)
                pending = frozenset(group for group in pending if not _covers(each.group, group))
            elif isinstance(each, Instruction) and each.proxy == "generic" and self.clashes(each):
                pending |= {each.group}
        return pending


def _covers(outer: Group, inner: Group) -> bool:
    return outer == inner or (outer.covers(inner) and not outer.elected)


def place_proxy_fences(program: Program) -> None:
    walk = _Walk(program)
    walk.after(program.body, frozenset())

    def fenced(statement: Statement) -> list[Statement]:
        if statement not in walk.unfenced or not walk.hands_over(statement):
            return [statement]
        with writing(program, statement) as before:
            add(ProxyFence())
        return [*before, statement]

    rewrite(program.body, fenced)

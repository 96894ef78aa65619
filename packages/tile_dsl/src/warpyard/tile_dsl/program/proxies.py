"""Which arrivals on a ring's barriers need a proxy fence before them.

TMA and `wgmma` reach shared memory by another path (*proxy*) than ordinary loads and stores, and a barrier orders
only the accesses of one path. So a thread that has read a stage which TMA refills, or written one that TMA or `wgmma`
uses, must fence before it hands that stage on.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from .builder import Program
from .statements import Group, If, InGroup, Instruction, Jump, Loop, Statement
from .tensor import SharedTensor

_Pending = frozenset[Group]
"""The groups of threads that have made such an access since their last fence."""


def _memories(tensors: Iterable[Any]) -> set[SharedTensor]:
    found = set()
    for tensor in tensors:
        if isinstance(tensor, SharedTensor):
            while tensor.root.parent is not None:
                tensor = tensor.root.parent
            found.add(tensor.root)
    return found


class _Walk:
    def __init__(self, program: Program) -> None:
        other = [each for each in program.instructions if each.proxy == "async"]
        self.refilled = _memories(tensor for each in other for tensor in each.outputs)
        self.used = self.refilled | _memories(tensor for each in other for tensor in each.inputs)
        # A `cp.async` writes at some later time, so no fence is known to come after it.
        self.always = {each.group for each in program.instructions if each.proxy == "deferred" and self.clashes(each)}
        self.unfenced: set[Instruction] = set()
        self.jumping: _Pending = frozenset()

    def clashes(self, access: Instruction) -> bool:
        return bool(_memories(access.inputs) & self.refilled or _memories(access.outputs) & self.used)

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
            elif isinstance(each, Instruction) and each.proxy == "fence":
                if any(not group.is_apart_from(each.group) for group in pending | self.always):
                    self.unfenced.add(each)
                pending = frozenset(group for group in pending if not _covers(each.group, group))
            elif isinstance(each, Instruction) and each.proxy == "generic" and self.clashes(each):
                pending |= {each.group}
        return pending


def _covers(outer: Group, inner: Group) -> bool:
    within = outer.begin <= inner.begin and inner.begin + inner.size <= outer.begin + outer.size
    return outer == inner or (within and not outer.elected)


def unfenced(program: Program) -> set[Instruction]:
    """The fences, and the arrivals that may act as one, which such an access can reach with no fence between."""
    walk = _Walk(program)
    walk.after(program.body, frozenset())
    return walk.unfenced

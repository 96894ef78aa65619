"""Following facts through a program's loops, branches and jumps. Where paths meet, their facts are united."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..program import Instruction
from ..program.statements import If, Jump, Loop, Statement

Facts = frozenset[Any]
Step = Callable[[Instruction, Facts], Facts]
_NONE: Facts = frozenset()


def forwards(program: Sequence[Statement], step: Step) -> None:
    """Calls `step` with what may hold before each instruction, again and again until that is all that may hold."""
    repeating: dict[Loop, Facts] = {}

    def through(body: Sequence[Statement], facts: Facts, jumps: dict[str, Facts]) -> Facts:
        for statement in body:
            if isinstance(statement, Instruction):
                facts = step(statement, facts)
            elif isinstance(statement, Jump):
                jumps[statement.keyword] = jumps.get(statement.keyword, _NONE) | facts
                return _NONE
            elif isinstance(statement, Loop):
                inner: dict[str, Facts] = {}
                end = through(statement.body, facts | repeating.get(statement, _NONE), inner)
                repeating[statement] = end | inner.get("continue", _NONE)
                facts = inner.get("break", _NONE) | (_NONE if statement.var is None else facts | repeating[statement])
            elif statement.bodies:
                ends = [through(inner_body, facts, jumps) for inner_body in statement.bodies]
                facts = _NONE.union(*ends, () if isinstance(statement, If) else facts)
        return facts

    before = None
    while before != repeating:
        before = dict(repeating)
        through(program, _NONE, {})


def backwards(program: Sequence[Statement], step: Step) -> None:
    """The same with what may hold after each instruction."""
    heads: dict[Loop, Facts] = {}

    def through(body: Sequence[Statement], facts: Facts, jumps: dict[str, Facts]) -> Facts:
        for statement in reversed(body):
            if isinstance(statement, Instruction):
                facts = step(statement, facts)
            elif isinstance(statement, Jump):
                facts = jumps.get(statement.keyword, _NONE)
            elif isinstance(statement, Loop):
                exits = _NONE if statement.var is None else facts
                head = heads.get(statement, _NONE) | exits
                facts = heads[statement] = through(statement.body, head, {"break": facts, "continue": head}) | exits
            elif statement.bodies:
                starts = [through(inner_body, facts, jumps) for inner_body in statement.bodies]
                facts = _NONE.union(*starts, () if isinstance(statement, If) else facts)
        return facts

    before = None
    while before != heads:
        before = dict(heads)
        through(program, _NONE, {})

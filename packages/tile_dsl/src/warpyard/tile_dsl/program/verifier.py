"""The rules that a program keeps from pass to pass. A breach is a fault of the compiler, never of the script."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .builder import Program
from .statements import Assign, Group, InGroup, Instruction, Jump, Loop, Statement
from .tensor import RegisterTensor, SharedTensor


class MalformedProgramError(AssertionError):
    pass


class _Verifier:
    def __init__(self) -> None:
        self.seen: set[Any] = set()
        """Every statement and tile so far, whether or not it is still in scope."""

    def body(self, statements: Sequence[Statement], outer: set[Any], group: Group, looping: bool) -> None:
        visible = set(outer)
        for statement in statements:
            if problem := self.problem(statement, visible, group, looping):
                raise MalformedProgramError(f"{type(statement).__name__} at {statement.where} {problem}")
            if isinstance(statement, Instruction):
                self.seen.update(statement.tiles)
                visible.update(statement.tiles)
            self.seen.add(statement)
            if not statement.bodies:
                visible.update(statement.defines)
            for inner in statement.bodies:
                within = statement.inner if isinstance(statement, InGroup) else group
                self.body(inner, visible.union(statement.defines), within, looping or isinstance(statement, Loop))

    def problem(self, statement: Statement, visible: set[Any], group: Group, looping: bool) -> str | None:
        if statement in self.seen:
            return "stands in the program twice"
        if statement.group != group and not isinstance(statement, Jump):
            return f"is marked for {statement.group}, but stands in {group}"
        if undefined := [var for var in statement.uses if var not in visible]:
            return f"reads {undefined[0].name or 'a variable'}, which is not defined there"
        if isinstance(statement, Assign) and statement.declares == (statement.var in visible):
            return f"{'declares again' if statement.declares else 'assigns the undeclared'} {statement.var}"
        if isinstance(statement, Assign) and not any(statement.value is value for value in statement.var.values):
            return f"gives {statement.var} a value that the facts about it leave out"
        if isinstance(statement, Jump) and statement.keyword != "return" and not looping:
            return "is outside any loop"
        if isinstance(statement, InGroup) and not group.covers(statement.inner):
            return "has threads that do not reach it"
        if isinstance(statement, Instruction):
            for tensor in statement.inputs + statement.outputs:
                if isinstance(tensor, RegisterTensor) and tensor in self.seen and tensor not in visible:
                    return f"uses {tensor!r} after the block that made it"
                if isinstance(tensor, SharedTensor) and not statement.creates(tensor) and tensor.root not in self.seen:
                    return f"uses {tensor.root!r} before it is allocated"
            self.seen.update(filter(statement.creates, statement.outputs))
        return None


def verify(program: Program) -> None:
    """Raises `MalformedProgramError` at the first statement that breaks a rule."""
    given = {*program.arguments, *program.computed, *program.parameters, *program.block_index, *program.grid_size}
    _Verifier().body(program.body, given, program.block_group, looping=False)

"""What passes change a program with."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from .builder import Builder, Program, Scope
from .statements import Group, Instruction, Statement


class _PassBuilder(Builder):
    """The blocks of the script have all ended, so the checks on scope are left to the verifier."""

    def check(self, statement: Statement) -> None:
        if isinstance(statement, Instruction):
            statement.facts, statement.is_scripted = self.program.facts, False


@contextmanager
def writing(program: Program, like: Statement, group: Group | None = None) -> Iterator[list[Statement]]:
    """Gives the list that instructions are added to meanwhile. They have the line and the threads of `like`."""
    builder = _PassBuilder(program)
    builder.where, builder.scopes = like.where or program.where, [Scope([], group or like.group)]
    with builder.active():
        yield builder.scope.body


def rewrite(body: list[Statement], replace: Callable[[Statement], Sequence[Statement]]) -> None:
    """Replaces each statement, however deep, with those that `replace` gives for it. Inner ones go first."""
    rewritten: list[Statement] = []
    for statement in body:
        for inner in statement.bodies:
            rewrite(inner, replace)
        rewritten += replace(statement)
    body[:] = rewritten


def blocks(body: list[Statement]) -> Iterator[list[Statement]]:
    """The list itself, and every list of statements within it."""
    yield body
    for statement in list(body):
        for inner in statement.bodies:
            yield from blocks(inner)


def surround(program: Program, statement: Statement, before: Sequence[Statement], after: Sequence[Statement]) -> None:
    """Puts statements on either side of one, wherever it stands."""
    body = next(each for each in blocks(program.body) if statement in each)
    at = body.index(statement)
    body[at : at + 1] = [*before, statement, *after]

"""The statements that some others depend on, and copies of just those."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

from .builder import add, current
from .cloning import Cloner
from .statements import Jump, Loop, Statement, walk
from .tensor import RegisterTensor


def held(statement: Statement, kind: str) -> list[Any]:
    """The variables and tiles that it `reads` or `writes`. A view counts as the tile whose registers it has."""
    targets = (each.target for each in statement.effects if each.space == "registers" and each.kind == kind)
    return [each.owner if isinstance(each, RegisterTensor) else each for each in targets]


class Flow:
    """Who reads and writes each variable and tile within `body`, and what encloses each statement."""

    def __init__(self, body: Sequence[Statement]) -> None:
        self.statements = list(walk(body))
        self.parent = {inner: each for each in self.statements for part in each.bodies for inner in part}
        self.readers: dict[Any, list[Statement]] = {}
        self.writers: dict[Any, list[Statement]] = {}
        for each in self.statements:
            for table, kind in ((self.readers, "reads"), (self.writers, "writes")):
                for thing in dict.fromkeys(held(each, kind)):
                    table.setdefault(thing, []).append(each)

    def only_writer(self, tile: RegisterTensor) -> Any:
        writers = self.writers.get(tile.owner, [])
        return writers[0] if len(writers) == 1 else None

    def enclosing(self, statement: Statement) -> list[Statement]:
        """Innermost first."""
        parent = self.parent.get(statement)
        return [] if parent is None else [parent, *self.enclosing(parent)]

    def loops_around(self, statement: Statement) -> list[Loop]:
        return [each for each in self.enclosing(statement) if isinstance(each, Loop)]

    def _turn(self, statement: Statement) -> tuple[int, int]:
        """The first and last places of the outermost loop around it, or else its own."""
        outermost = [statement, *self.loops_around(statement)][-1]
        first = self.statements.index(outermost)
        return first, first + sum(1 for _ in walk([outermost]))

    def may_precede(self, statement: Statement) -> list[Statement]:
        """Those that may run before some run of `statement`."""
        return self.statements[: self._turn(statement)[1]]

    def may_follow(self, statement: Statement) -> list[Statement]:
        return self.statements[self._turn(statement)[0] :]

    def needed_by(self, roots: Iterable[Statement], among: Collection[Statement] | None = None) -> set[Statement]:
        """`roots`, and whatever decides their operands and whether they run."""
        kept: set[Statement] = set()
        pending = list(roots)
        while pending:
            each = pending.pop()
            if each in kept or (among is not None and each not in among):
                continue
            kept.add(each)
            pending += self.enclosing(each)[:1]
            pending += [writer for thing in held(each, "reads") for writer in self.writers.get(thing, ())]
            if isinstance(each, Loop):
                jumps = (inner for inner in walk(each.body) if isinstance(inner, Jump))
                pending += [jump for jump in jumps if self.loops_around(jump)[0] is each]
        return kept


def copy_slice(
    cloner: Cloner, body: Sequence[Statement], kept: Collection[Statement], instead: Callable[[Statement], bool]
) -> None:
    """Adds copies of the `kept` statements. `instead` may add something else for one, and then returns true."""
    builder = current()
    for each in body:
        if each not in kept:
            continue
        builder.where = each.where or builder.where
        if instead(each):
            continue
        made = add(cloner.header(each) if each.bodies else cloner.statement(each))
        for original, copied in zip(each.bodies, made.bodies, strict=True):
            with builder.nested(copied):
                copy_slice(cloner, original, kept, instead)

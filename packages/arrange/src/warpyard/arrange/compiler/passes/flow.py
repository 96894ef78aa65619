"""What each statement depends on: which loads, which axes of the grid, and whether on the result of an atomic."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from ..code import Statement
from ..views import View

ATOMIC = "an atomic's result"

Causes = frozenset[Any]
"""`View`s that were loaded, names of the program's indices, and `ATOMIC`."""


class Flow:
    """Dependence through values and through the tests of branches and loops. It errs towards too much."""

    def __init__(self, root: list[Statement], grid_axes: Iterable[str]) -> None:
        self.grid_axes = frozenset(grid_axes)
        self.of_name: dict[str, Causes] = {}
        self.of_statement: dict[Statement, Causes] = {}
        for statement in root:
            before: Mapping[str, Causes] | None = None
            while before != self.of_name:  # Until a loop's later turns add nothing.
                before = dict(self.of_name)
                self._visit(statement, frozenset(), certain=True)
                if not statement.suites:
                    break

    def of_names(self, names: Iterable[str]) -> Causes:
        return frozenset().union(*(self.of_name.get(name, ()) for name in names))

    def loads(self, statement: Statement) -> list[View]:
        found = [cause for cause in self.of_statement[statement] if isinstance(cause, View)]
        return sorted(found, key=lambda view: view.array.parameter.name)

    def _visit(self, statement: Statement, control: Causes, certain: bool) -> None:
        causes, touch = control | self.of_names(statement.reads), statement.touch
        if touch and touch.kind == "read" and touch.place is not None:
            causes |= {touch.place}
        if statement.is_atomic:
            causes |= {ATOMIC, *self.grid_axes}
        if "program_id" in statement.calls:
            causes |= self.grid_axes
        self.of_statement[statement] = causes
        for name in statement.assigns:
            found = frozenset([name]) if name in self.grid_axes else causes
            self.of_name[name] = found if certain and not statement.suites else found | self.of_names([name])
        for suite in statement.suites:
            for each in suite:
                self._visit(each, causes, certain=False)

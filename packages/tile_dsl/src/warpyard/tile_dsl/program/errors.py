"""Places in the user's source, and the errors that point at them."""

from __future__ import annotations

import linecache
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from warpyard.core import CompileError, WarpyardError


@dataclass(frozen=True)
class Where:
    """`caller` is the call that a helper was inlined into."""

    file: str
    line: int
    column: int = 0
    caller: Where | None = None

    @property
    def text(self) -> str:
        return linecache.getline(self.file, self.line).rstrip()

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column + 1}"

    def show(self) -> str:
        code = self.text.lstrip()
        caret = " " * max(self.column - (len(self.text) - len(code)), 0) + "^"
        shown = f'  File "{self.file}", line {self.line}, column {self.column + 1}\n    {code}\n    {caret}'
        caller = self.caller
        while caller is not None and (caller.file, caller.line) == (self.file, self.line):  # recursion
            caller = caller.caller
        return shown if caller is None else f"{caller.show()}\n{shown}"


class ScriptError(CompileError):
    """A script breaks a rule of the language. Whichever stage is at work adds the place if the raiser did not."""

    def __init__(self, reason: str, *places: Where | None) -> None:
        super().__init__(reason)
        self.reason = reason
        self.places = [place for place in places if place is not None]

    def at(self, place: Where | None) -> ScriptError:
        if not self.places and place is not None:
            self.places.append(place)
        return self

    def __str__(self) -> str:
        return "\n".join([self.reason, *(place.show() for place in self.places)])


class ScriptWarning(UserWarning):
    """A script does something whose meaning in a kernel differs from Python's, or that is likely to be a mistake."""


def located(error: Exception, place: Where | None) -> ScriptError:
    """Any failure as a `ScriptError`, which drops the schedule and says where."""
    if isinstance(error, ScriptError):
        return error.at(place)
    made = ScriptError(str(error) if isinstance(error, WarpyardError) else f"{type(error).__name__}: {error}", place)
    made.__cause__ = error
    return made


@contextmanager
def blaming(place: Where | None) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        failure = located(error, place)
        raise failure from failure.__cause__

"""A PTX module as the parser leaves it: declarations, and instructions whose operands are still text."""

from __future__ import annotations

import linecache
import re
from dataclasses import dataclass, field
from typing import NamedTuple

Location = tuple[int, int, "Location | None"]
"""A file number, a line, and the call that this line was inlined at."""

_NUMBERED = re.compile(r"(.*?)(0|[1-9]\d{0,8})")


@dataclass(eq=False)
class Variable:
    name: str
    space: str
    type: str
    size: int
    alignment: int
    line: int
    initialiser: str | None = None
    extern: bool = False


@dataclass(eq=False)
class Scope:
    """The names declared between a pair of braces."""

    parent: Scope | None
    registers: dict[str, str] = field(default_factory=dict)
    ranges: dict[str, tuple[str, int]] = field(default_factory=dict)
    vectors: dict[str, int] = field(default_factory=dict)
    variables: dict[str, Variable] = field(default_factory=dict)
    labels: dict[str, int] = field(default_factory=dict)
    branch_tables: dict[str, list[str]] = field(default_factory=dict)

    def register_type(self, name: str) -> str | None:
        if name in self.registers:
            return self.registers[name]
        if self.ranges and (numbered := _NUMBERED.fullmatch(name)):
            type_name, count = self.ranges.get(numbered[1], ("", 0))
            if int(numbered[2]) < count:
                return type_name
        return None

    def outwards(self) -> list[Scope]:
        return [self, *self.parent.outwards()] if self.parent else [self]


class Statement(NamedTuple):
    guard: str | None
    opcode: str
    operands: str
    line: int
    scope: Scope


@dataclass(eq=False)
class Function:
    name: str
    is_entry: bool
    line: int
    scope: Scope
    parameters: list[Variable]
    results: list[Variable]
    directives: dict[str, tuple[int, ...]]
    body: list[Statement] | None = None


@dataclass
class Syntax:
    text: str
    target: str = ""
    debug: bool = False
    scope: Scope = field(default_factory=lambda: Scope(None))
    functions: dict[str, Function] = field(default_factory=dict)
    statics: list[Variable] = field(default_factory=list)
    files: dict[int, str] = field(default_factory=dict)
    locations: dict[int, Location] = field(default_factory=dict)

    def quote(self, line: int) -> str:
        lines = self.text.split("\n", line)
        text = " ".join(lines[min(line, len(lines)) - 1].split())
        return f"PTX line {line}: {text[:117] + '...' if len(text) > 120 else text}"

    def where(self, line: int) -> str:
        """The user's source lines behind a PTX line, the kernel's own first, then that PTX line."""
        frames = []
        location = self.locations.get(line)
        while location is not None:
            file, number, location = location
            if number and file in self.files:
                source = linecache.getline(self.files[file], number).strip()[:120]
                frames.append(f"{self.files[file]}:{number}" + (f": {source}" if source else ""))
        return "".join(f"\n    at {text}" for text in [*reversed(frames), self.quote(line)])

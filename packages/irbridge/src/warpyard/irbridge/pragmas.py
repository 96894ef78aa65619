"""Finds the directives in a source file, and the kernel that each block of them stands before."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from warpyard.core import CompileError, Target
from warpyard.core.directive_scanner import statements
from warpyard.core.directives import Directives, Line, parse_directives
from warpyard.core.operators import Value

from .languages import Language, language_of
from .llvm.messages import Parameter
from .program import Program


@dataclass(frozen=True)
class Pragmas:
    """The directives of all the kernels in a program."""

    blocks: Mapping[str, Sequence[Line]]
    constants: Mapping[str, Value]

    @staticmethod
    def of(program: Program) -> Pragmas:
        blocks: dict[str, list[Line]] = {}
        for name in program.snapshot.roots:
            if (language := language_of(name)).syntax:
                blocks |= find(program.snapshot.text(name), name, language)
        return Pragmas(blocks, program.constants)

    def read(self, kernel: str, extra: Sequence[str], parameters: Sequence[Parameter] | None = None) -> Directives:
        """Without `parameters` any name passes for one. They are known after compiling, which needs the tunables."""
        lines: list[Line | str] = [*self.blocks.get(kernel.rpartition("::")[2], ()), *extra]
        if parameters is None:
            return parse_directives(lines, constants=self.constants)
        return parse_directives(
            lines,
            parameters=[each.name for each in parameters if each.kind != "struct"],
            pointers=[each.name for each in parameters if each.kind == "array"],
            constants=self.constants,
        )

    def defaults(self, kernel: str, extra: Sequence[str], target: Target) -> dict[str, Value]:
        return dict(self.read(kernel, extra).space.complete({}, target.attributes))

    def all_defaults(self, target: Target) -> dict[str, Value]:
        """Where kernels share a tunable's name, the first one's value."""
        return {
            key: value for name in reversed(list(self.blocks)) for key, value in self.defaults(name, (), target).items()
        }

    def common_defaults(self, kernels: Sequence[str], extra: Sequence[str], target: Target) -> dict[str, Value]:
        """For one compile that must serve all of `kernels`, or all that there are."""
        agreed: dict[str, Value] = {}
        for name in kernels or self.blocks or [""]:
            for key, value in self.defaults(name, extra, target).items():
                if agreed.setdefault(key, value) != value and key not in self.constants:
                    raise CompileError(
                        f"{key} defaults to {value} in {name} and to {agreed[key]} in another kernel; "
                        f"name one kernel, or give {key} a value"
                    )
        return {**self.all_defaults(target), **agreed}


def find(code: str, file: str, language: Language) -> dict[str, list[Line]]:
    """The lines of directives, by the name of the function that follows them."""
    assert language.syntax
    blocks: dict[str, list[Line]] = {}
    for statement in statements(code, file, language.syntax):
        if not (lines := statement.directives):
            continue
        if language.name == "C++" and "template" in statement.words:
            raise lines[0].error(0, "a kernel cannot be a template; tunables are macros, so call it from a plain one")
        if not (function := re.search(language.function, statement.after_directives)):
            raise lines[0].error(0, "these directives must stand just before a kernel, which returns nothing")
        blocks.setdefault(function[1], lines)
    return blocks

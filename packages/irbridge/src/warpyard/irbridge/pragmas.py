"""Finds the directives in a source file, and the kernel that each block of them stands before."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from warpyard.core import CompileError, Target
from warpyard.core.directives import Directives, Line, parse_directives
from warpyard.core.operators import Value

from .languages import Language, language_of
from .llvm.messages import Parameter
from .program import Program

_PREFIXES = r"(?:kernel|kernel_launcher|kernel_tuner)\b"
_SKIPPED = r'"(?:\\.|[^"\\\n])*"|\'(?:\\.|[^\'\\\n])\'|/\*(?s:.*?)\*/'


@dataclass(frozen=True)
class Pragmas:
    """The directives of all the kernels in a program."""

    blocks: Mapping[str, Sequence[Line]]
    constants: Mapping[str, Value]

    @staticmethod
    def of(program: Program) -> Pragmas:
        blocks: dict[str, list[Line]] = {}
        for name in program.snapshot.roots:
            if (language := language_of(name)).pragma:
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
    comment = ";" if language.name == "LLVM IR" else "//"
    tokens = re.compile(
        rf"^(?P<prefix>[ \t]*{language.pragma}[ \t]+{_PREFIXES})(?P<text>(?:\\\n|.)*)"
        rf"|{comment}.*|{_SKIPPED}|(?P<function>{language.function})|(?P<other>\btemplate\b|[{{}};])",
        re.MULTILINE,
    )
    blocks: dict[str, list[Line]] = {}
    pending: list[Line] = []
    for token in tokens.finditer(code):
        if token["prefix"]:
            line = code.count("\n", 0, token.start()) + 1
            text = token["text"]
            if token["prefix"].lstrip().startswith(comment):
                # A comment's directives continue in another comment, whose opening is no part of them.
                opening = rf"(?<=\n)[ \t]*(?:{language.pragma}[ \t]+{_PREFIXES}|{comment})"
                text = re.sub(opening, lambda match: " " * len(match[0]), text)
            pending.append(Line(text, file, line, len(token["prefix"]) + 1, token["prefix"]))
        elif pending and token["function"]:
            name = token[tokens.groupindex["function"] + 1]
            if name in blocks:
                raise pending[0].error(0, f"{name} already has directives, on line {blocks[name][0].line}")
            blocks[name], pending = pending, []
        elif pending and token["other"] == "template":
            raise pending[0].error(0, "a kernel cannot be a template; tunables are macros, so call it from a plain one")
        elif pending and token["other"]:
            break
    if pending:
        raise pending[0].error(0, "these directives must stand just before a kernel, which returns nothing")
    return blocks

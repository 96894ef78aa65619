"""The Triton text as it is being written: statements, their origins in the user's source, and fresh names."""

from __future__ import annotations

import ast
import keyword
import linecache
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import ApplicationError
from ..symbolic.algebra import Variable

if TYPE_CHECKING:
    from .addressing import Array

MAX_STATEMENTS = 20_000

_RESERVED = set("tl triton libdevice range float int min max len print isinstance carried zeros_as".split())
_EFFECT = re.compile(r"\.(store\w*|scatter|atomic_\w+|inline_asm_elementwise|device_\w+)\(|^(print\(|assert )")


@dataclass(frozen=True)
class Origin:
    file: str
    line: int

    def quote(self, message: str) -> str:
        text = linecache.getline(self.file, self.line).strip()
        return f"{self.file}:{self.line}: {message}" + (f"\n    {text}" if text else "")


@dataclass(frozen=True)
class Touch:
    """What a statement does to memory."""

    kind: str
    """`read`, `write`, or the name of an atomic whose order among its like does not matter."""
    array: Array | None = None
    """`None` if it goes through a pointer of the application's own."""
    picks: tuple[tuple[Variable, int | str], ...] = ()
    """Axes along which different indices reach different elements, each with its constant or its loop's counter."""


@dataclass(eq=False)
class Statement:
    text: str
    origin: Origin
    defines: str | None = None
    body: list[Statement] | None = None
    touch: Touch | None = None

    @property
    def is_loop(self) -> bool:
        return self.text.startswith(("for ", "while "))

    @property
    def counter(self) -> str | None:
        return self.text.split()[1] if self.text.startswith("for ") else None

    @property
    def has_effect(self) -> bool:
        return _EFFECT.search(self.text) is not None


def words(text: str) -> list[str]:
    return re.findall(r"(?<![\w.])[A-Za-z_]\w*", text)


def tidy(text: str) -> str:
    """An expression without the parentheses that it does not need."""
    return ast.unparse(ast.parse(text, mode="eval"))


def walk(statements: list[Statement]) -> Iterator[Statement]:
    for statement in statements:
        yield statement
        yield from walk(statement.body or [])


class Names:
    """Hands out identifiers that are unique in one module, as near as may be to those asked for."""

    def __init__(self) -> None:
        self._taken = set(_RESERVED)

    def fresh(self, hint: str) -> str:
        stem = re.sub(r"\W", "_", hint.partition("#")[0], flags=re.ASCII)
        stem = stem if re.match("_*[A-Za-z]", stem) else "v" + stem
        name, count = stem, 0
        while name in self._taken or keyword.iskeyword(name):
            count += 1
            name = f"{stem}_{count}"
        self._taken.add(name)
        return name


class Code:
    """The body of one function. Statements go to the innermost open block, under the current `origin`."""

    def __init__(self, names: Names, origin: Origin) -> None:
        self.names, self.origin = names, origin
        self.root: list[Statement] = []
        self.block = self.root
        self._count = 0

    def emit(self, text: str, body: list[Statement] | None = None, touch: Touch | None = None) -> None:
        self._add(self.block, Statement(text, self.origin, body=body, touch=touch))

    def assign(self, name: str, text: str, annotation: str = "") -> None:
        self._add(self.block, Statement(f"{name}{annotation and ': '}{annotation} = {text}", self.origin, name))

    def temporary(self, hint: str, text: str, hoist: bool = False, touch: Touch | None = None) -> str:
        """Names a value. A hoisted one is computed once, ahead of the loop or branch that is being written."""
        name = self.names.fresh(hint)
        self._add(self.root if hoist else self.block, Statement(f"{name} = {text}", self.origin, name, touch=touch))
        return name

    def _add(self, block: list[Statement], statement: Statement) -> None:
        self._count += 1
        if self._count > MAX_STATEMENTS:
            raise ApplicationError(self.origin.quote(f"the application unrolls to over {MAX_STATEMENTS} statements"))
        block.append(statement)

    @contextmanager
    def nested(self) -> Iterator[list[Statement]]:
        outer, self.block = self.block, []
        try:
            yield self.block
        finally:
            self.block = outer

    def prune(self) -> set[str]:
        """Drops assignments that nothing reads, and returns the names that are read."""
        while True:
            statements = list(walk(self.root))
            read = Counter(word for each in statements for word in words(each.text)[each.defines is not None :])
            dead = {id(each) for each in statements if each.defines and not read[each.defines] and not each.has_effect}
            blocks = [self.root, *(each.body for each in statements if each.body)]
            if not dead:
                for each in statements:
                    if each.defines and not read[each.defines]:  # It stays for its effect alone.
                        each.text, each.defines = each.text.partition(" = ")[2], None
                defined = Counter(each.defines for each in statements)
                for block in blocks:
                    _fold_copies(block, {name for name in read if read[name] == defined[name] == 1})
                return set(read)
            for block in blocks:
                block[:] = [each for each in block if id(each) not in dead]

    def lines(self) -> list[tuple[str, Origin]]:
        """Indented lines, each marked with its origin where that changes."""
        lines: list[tuple[str, Origin]] = []

        def write(block: list[Statement], depth: int, origin: Origin) -> None:
            for each in block or [Statement("pass", origin)]:
                text = "    " * depth + (each.text if each.body is not None else _statement(each.text))
                if not lines or lines[-1][1] != each.origin:
                    text += f"  # {Path(each.origin.file).name!a:.200}:{each.origin.line}".replace("'", "")
                lines.append((text, each.origin))
                if each.body is not None:
                    write(each.body, depth + 1, each.origin)

        write(self.root, 1, self.origin)
        return lines


def _fold_copies(block: list[Statement], used_once: set[str]) -> None:
    """`t = f(x)` and then `y = t` become `y = f(x)`."""
    for at in reversed(range(1, len(block))):
        first, second = block[at - 1 : at + 1]
        if first.defines in used_once and second.text == f"{second.defines} = {first.defines}":
            text = f"{second.defines} = {first.text.partition(' = ')[2]}"
            block[at - 1 : at + 1] = [replace(first, text=text, defines=second.defines)]


def _statement(text: str) -> str:
    match ast.parse(text).body[0]:
        case ast.Assign([ast.Name(name) as target], ast.BinOp(ast.Name(left), operator, right)) if name == left:
            return ast.unparse(ast.AugAssign(target, operator, right))
        case node:
            return ast.unparse(node)

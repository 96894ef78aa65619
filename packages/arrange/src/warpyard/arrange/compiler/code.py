"""The Triton function as it is being written: statements, their origins in the user's source, and fresh names."""

from __future__ import annotations

import ast
import keyword
import linecache
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from ..errors import ApplicationError
from ..symbolic.algebra import Variable

MAX_STATEMENTS = 20_000

EDGED, LIVE, DECLARED = "edged", "is_live", "is_declared"
"""Marks for `passes.overhang`. `edged(value, live, declared)` has two masks for a value: of the lanes within its tile's
edges, and of those that are not there only to make a power of two. The other marks ask for them."""

_RESERVED = {
    *"tl triton libdevice range float int min max len print isinstance".split(),
    *("carried", "zeros_as", "ceiling_quotient", "masked_cas", EDGED, LIVE, DECLARED),
}
_EFFECT = re.compile(r"store\w*|scatter|atomic_\w+|inline_asm_elementwise|device_\w+")


@dataclass(frozen=True)
class Origin:
    file: str
    line: int

    @property
    def short(self) -> str:
        return f"{Path(self.file).name}:{self.line}"

    def quote(self, message: str) -> str:
        text = linecache.getline(self.file, self.line).strip()
        return f"{self.file}:{self.line}: {message}" + (f"\n    {text}" if text else "")


class Memory(Protocol):
    """An array argument."""

    exposed: bool
    """Whether the application holds its bare pointer."""


@dataclass(frozen=True)
class Touch:
    """What a statement does to memory."""

    kind: str
    """`read`, `write`, or the name of an atomic whose order among its like does not matter."""
    array: Memory | None = None
    """`None` if it goes through a pointer of the application's own."""
    picks: tuple[tuple[Variable, int | str], ...] = ()
    """Axes along which different indices reach different elements, each with its constant or its loop's counter."""
    place: Any = field(default=None, compare=False)
    """The `View` that is accessed, if the array is known."""


class Statement:
    """One `ast` node. That of a loop or a branch is only the header: its statements are in `body` and `orelse`."""

    def __init__(
        self,
        node: ast.stmt,
        origin: Origin,
        touch: Touch | None = None,
        body: list[Statement] | None = None,
        orelse: list[Statement] | None = None,
    ) -> None:
        self.origin, self.touch, self.body, self.orelse = origin, touch, body, orelse
        self.rewrite(node)

    def rewrite(self, node: ast.stmt) -> None:
        self.node = node
        self.defines: str | None = None
        match node:
            case ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name)):
                self.defines = name
        parts = list(ast.walk(node))
        self.reads = [each.id for each in parts if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Load)]
        self.assigns = {each.id for each in parts if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)}
        self.calls = {_called(each) for each in parts if isinstance(each, ast.Call)}
        """The last name of each function that it calls."""
        self.has_effect = isinstance(node, ast.Assert) or any(
            name in ("print", "masked_cas") or _EFFECT.fullmatch(name) for name in self.calls
        )

    @property
    def value(self) -> ast.expr:
        assert isinstance(self.node, ast.Assign | ast.AnnAssign) and self.node.value is not None
        return self.node.value

    @property
    def suites(self) -> list[list[Statement]]:
        return [each for each in (self.body, self.orelse) if each is not None]

    @property
    def is_atomic(self) -> bool:
        return any(name.startswith("atomic_") or name == "masked_cas" for name in self.calls)

    @property
    def is_loop(self) -> bool:
        return isinstance(self.node, ast.For | ast.While)

    @property
    def counter(self) -> str | None:
        return ast.unparse(self.node.target) if isinstance(self.node, ast.For) else None


def _called(call: ast.Call) -> str:
    return call.func.id if isinstance(call.func, ast.Name) else getattr(call.func, "attr", "")


def parsed(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body


def tidy(text: str) -> str:
    """An expression without the parentheses that it does not need."""
    return ast.unparse(parsed(text))


def names_in(node: ast.AST, context: type = ast.Load) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name) and isinstance(each.ctx, context)}


def assignment(name: str, value: ast.expr) -> ast.stmt:
    return ast.Assign([ast.Name(name, ast.Store())], value, lineno=0)


def walk(statements: list[Statement]) -> Iterator[Statement]:
    for statement in statements:
        yield statement
        for suite in statement.suites:
            yield from walk(suite)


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
    """The body of one function. Statements go to the innermost open block, under the current `origin`.

    Expressions arrive as text, and are parsed here, once.
    """

    def __init__(self, names: Names, origin: Origin) -> None:
        self.names, self.origin = names, origin
        self.root: list[Statement] = []
        self.block = self.root
        self._count = 0

    def emit(self, node: ast.stmt, body: list[Statement] | None = None, orelse: list[Statement] | None = None) -> None:
        self._add(self.block, Statement(node, self.origin, None, body, orelse))

    def perform(self, text: str, touch: Touch | None = None) -> None:
        """An expression that is there for its effect."""
        self._add(self.block, Statement(ast.Expr(parsed(text)), self.origin, touch))

    def assign(self, name: str, text: str) -> None:
        self.emit(assignment(name, parsed(text)))

    def temporary(self, hint: str, text: str, hoist: bool = False, touch: Touch | None = None) -> str:
        """Names a value. A hoisted one is computed once, ahead of the loop or branch that is being written."""
        name = self.names.fresh(hint)
        self._add(self.root if hoist else self.block, Statement(assignment(name, parsed(text)), self.origin, touch))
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

    def lines(self) -> list[tuple[str, Origin]]:
        """Indented lines, each marked with its origin where that changes."""
        lines: list[tuple[str, Origin]] = []

        def add(text: str, depth: int, origin: Origin) -> None:
            if not lines or lines[-1][1] != origin:
                text += f"  # {Path(origin.file).name!a:.200}:{origin.line}".replace("'", "")
            lines.append(("    " * depth + text, origin))

        def write(block: list[Statement], depth: int, origin: Origin) -> None:
            for each in block or [Statement(ast.Pass(), origin)]:
                add(ast.unparse(_shortened(each.node)), depth, each.origin)
                if each.body is not None:
                    write(each.body, depth + 1, each.origin)
                if each.orelse is not None:
                    add("else:", depth, each.origin)
                    write(each.orelse, depth + 1, each.origin)

        write(self.root, 1, self.origin)
        return lines


def _shortened(node: ast.stmt) -> ast.stmt:
    match node:
        case ast.Assign([ast.Name(name) as target], ast.BinOp(ast.Name(left), operator, right)) if name == left:
            return ast.AugAssign(target, operator, right)
    return node

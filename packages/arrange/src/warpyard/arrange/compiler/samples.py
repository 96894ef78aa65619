"""Types for values that do not exist yet.

Triton wants a variable to have its type before a loop or a branch assigns it, and only Triton knows types. So the
statements that compute the value are repeated ahead of time. Only the shape and the type of that sample are used, and
Triton removes the rest:

    i_sample = tl.zeros((), tl.int32) + 0 + n
    tile_sample = tl.load(x + i_sample)
    result = zeros_as(tile_sample)
    for i in range(0, n):
        tile = tl.load(x + i)
        if tile > 0:
            result = tile
"""

from __future__ import annotations

import ast
import copy
from collections.abc import Iterable
from typing import Any

from .code import Code, Origin, Statement, assignment, names_in, parsed, tidy, walk


def counter_like(bounds: Iterable[str]) -> str:
    """A value of the type that a range over `bounds` counts in."""
    return tidy(" + ".join(["tl.zeros((), tl.int32)", *(f"({bound})" for bound in bounds)]))


def declare(code: Code, position: int, name: str, value: Any) -> None:
    """Gives `name` zeros ahead of the loop or branch, from `position` on, that assigns it something like `value`."""
    definition = next((each for each in walk(code.block[position:]) if each.defines == name), None)
    if definition is not None and definition not in code.block:
        at, sample = _sample(code, position, definition)
        code.block.insert(at, Statement(assignment(name, parsed(_zeros(sample, value))), definition.origin))


def unify(code: Code, position: int, name: str) -> bool:
    """Gives the plain numbers that are assigned to `name` the type of its other values."""
    definitions = [each for each in walk(code.block[position:]) if each.defines == name]
    numbers = [each for each in definitions if set(each.reads) <= {"float"}]
    typed = [each for each in definitions if each not in numbers]
    zero = _zeros(_sample(code, position, typed[0], definitions[0])[1], None) if numbers and typed else "0.0"
    for each in numbers:
        each.rewrite(assignment(name, ast.BinOp(parsed(zero), ast.Add(), each.value)))
    return bool(numbers)


def _zeros(sample: str, value: Any) -> str:
    if isinstance(value, tuple):
        return f"({''.join(_zeros(f'{sample}[{at}]', item) + ', ' for at, item in enumerate(value))})"
    return f"zeros_as({sample})"


def _sample(code: Code, position: int, definition: Statement, before: Statement | None = None) -> tuple[int, str]:
    """Repeats what `definition` needs, ahead of the statement that holds `before`. Gives the end, and the name."""
    block = code.block
    at = next(at for at in range(position, len(block)) if (before or definition) in walk([block[at]]))
    earlier = list(walk(block[at:]))
    needed = {definition.defines}
    taken: list[tuple[ast.stmt, Origin]] = []
    for statement in reversed(earlier[: earlier.index(definition) + 1]):
        node = _without_effects(statement)
        if node is not None and (stored := names_in(node, ast.Store)) & needed:
            needed = (needed - stored) | names_in(node)
            taken.insert(0, (copy.deepcopy(node), statement.origin))
    renamed: dict[str, str] = {}
    for node, origin in taken:
        names = [each for each in ast.walk(node) if isinstance(each, ast.Name)]
        fresh = {name: code.names.fresh(f"{name}_sample") for name in sorted(names_in(node, ast.Store))}
        for each in names:
            each.id = (fresh if isinstance(each.ctx, ast.Store) else renamed).get(each.id, each.id)
        renamed |= fresh
        block.insert(at, Statement(node, origin))
        at += 1
    return at, renamed[str(definition.defines)]


def _without_effects(statement: Statement) -> ast.stmt | None:
    """An assignment that gives the same names the same types."""
    match statement.node:
        case ast.For(ast.Name(counter), ast.Call(args=bounds)):
            return assignment(counter, parsed(counter_like(map(ast.unparse, bounds))))
        case ast.Assign([ast.Name(name)], ast.Call(ast.Attribute(owner, called), args)) if called.startswith("atomic_"):
            pointer = args[0] if args and ast.unparse(owner) == "tl" else owner
            return assignment(name, ast.Call(parsed("tl.load"), [pointer], []))
        case ast.Assign([ast.Name(name)], ast.Call(ast.Name("masked_cas"), [_, pointer, *_])):
            return assignment(name, ast.Call(parsed("tl.load"), [pointer], []))
        case ast.Assign(targets, ast.Call(function, args, keywords)):
            kept = [each for each in keywords if each.arg != "volatile"]  # Triton would keep that load.
            return ast.Assign(targets, ast.Call(function, args, kept), lineno=0)
        case ast.Assign() | ast.AnnAssign():
            return statement.node
    return None

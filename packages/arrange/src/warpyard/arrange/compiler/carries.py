"""Makes sure that Triton carries every variable that a loop assigns.

Triton walks a loop's body once, and carries the variables that then hold another value than before. If `a` and `b`
start as the same value, `a = b` looks like no change, and `a` would keep its first value however `b` moves on. So an
assignment that may hand over an existing value goes through a function, whose result is always a new one.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable

from .code import Statement, walk

COPY = "carried"
DEFINITION = (f"def {COPY}(value):", "    return value")

# These never return an argument as it is, which a cast or a reshape may.
_COMPUTES = {"load", "dot", "where", "maximum", "minimum", "sum", "max", "min", "zeros", "full", "exp", "exp2", COPY}


def protect(root: list[Statement], parameters: Iterable[str]) -> bool:
    """Whether any assignment needed it."""
    defined, changed = set(parameters), False
    for statement in walk(root):
        if statement.is_loop:
            inside = [each for each in walk(statement.body or []) if each.defines]
            new, old = {statement.counter or ""}, set(defined)
            for each in inside:
                name, value = str(each.defines), each.text.partition(" = ")[2]
                if _is_new(ast.parse(value, mode="eval").body, new - old):
                    new.add(name)
                elif name in defined:
                    each.text, changed = f"{name} = {COPY}({value})", True
                else:
                    old.add(name)
        defined |= {statement.defines} if statement.defines else set()
    return changed


def _is_new(node: ast.expr, new: set[str]) -> bool:
    match node:
        case ast.Name(name):
            return name in new
        case ast.Call(ast.Name(name) | ast.Attribute(ast.Name("tl"), name)):
            return name in _COMPUTES
        case ast.Tuple(elements):  # A tuple is carried whole.
            return any(_is_new(element, new) for element in elements)
    return isinstance(node, ast.BinOp | ast.UnaryOp | ast.Compare | ast.Constant)

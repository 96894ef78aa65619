"""Makes sure that Triton carries every variable that a loop assigns.

Triton walks a loop's body once, and carries the variables that then hold another value than before. If `a` and `b`
start as the same value, `a = b` looks like no change, and `a` would keep its first value however `b` moves on. So an
assignment that may hand over an existing value goes through a function, whose result is always a new one.
"""

from __future__ import annotations

import ast

from ..code import Statement, assignment, walk

COPY = "carried"

# These never return an argument as it is, which a cast or a reshape may.
_COMPUTES = {"load", "dot", "where", "maximum", "minimum", "sum", "max", "min", "zeros", "full", "exp", "exp2", COPY}


def protect(block: list[Statement], defined: set[str]) -> set[str]:
    """`defined` has the names that are in scope before the block. Gives those that may be after it."""
    for statement in block:
        if statement.is_loop:
            _protect_loop(statement, defined)
            inside = protect(statement.body or [], defined)
            defined = inside if "static_range" in statement.calls else defined
        elif statement.body is not None:
            defined = defined.union(*(protect(suite, defined) for suite in statement.suites))
        elif statement.defines:
            defined = defined | {statement.defines}
    return defined


def _protect_loop(loop: Statement, defined: set[str]) -> None:
    new, old = {loop.counter or ""}, set(defined)
    for each in walk(loop.body or []):
        name = each.defines
        if name is None or isinstance(each.node, ast.AnnAssign):  # A constant is not carried.
            continue
        if _is_new(each.value, new - old):
            new.add(name)
        elif name in defined:
            each.rewrite(assignment(name, ast.Call(ast.Name(COPY, ast.Load()), [each.value], [])))
        else:
            old.add(name)


def _is_new(node: ast.expr, new: set[str]) -> bool:
    match node:
        case ast.Name(name):
            return name in new
        case ast.Call(ast.Name(name) | ast.Attribute(ast.Name("tl"), name)):
            return name in _COMPUTES
        case ast.Tuple(elements):  # A tuple is carried whole.
            return any(_is_new(element, new) for element in elements)
    return isinstance(node, ast.BinOp | ast.UnaryOp | ast.Compare | ast.Constant | ast.Attribute)

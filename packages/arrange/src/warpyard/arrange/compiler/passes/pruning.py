"""Removes what the translator wrote in case it was needed: values that nothing reads, and copies."""

from __future__ import annotations

import ast
from collections import Counter

from ..code import Statement, assignment, walk


def prune(root: list[Statement]) -> set[str]:
    """Gives the names that are still read."""
    while True:
        statements = list(walk(root))
        blocks = [root, *(suite for each in statements for suite in each.suites)]
        read = Counter(name for each in statements for name in each.reads)
        unread = [each for each in statements if each.defines and not read[each.defines]]
        dead = {each for each in unread if not each.has_effect}
        if not dead:
            break
        for block in blocks:
            block[:] = [each for each in block if each not in dead]
    for each in unread:
        each.rewrite(ast.Expr(each.value))
    defined = Counter(each.defines for each in statements)
    used_once = {name for name in read if read[name] == defined[name] == 1}
    for block in blocks:
        _fold_copies(block, used_once)
    return set(read)


def _fold_copies(block: list[Statement], used_once: set[str]) -> None:
    """`t = f(x)` and then `y = t` become `y = f(x)`."""
    for at in reversed(range(1, len(block))):
        first = block[at - 1]
        match block[at].node:
            case ast.Assign([ast.Name(copy)], ast.Name(name)) if name == first.defines and name in used_once:
                first.rewrite(assignment(copy, first.value))
                del block[at]

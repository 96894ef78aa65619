"""Keeps one program's loads and stores in the order of its source.

A program is many threads, and Triton does not order their accesses. The thread that stores an element need not be the
one that loads it: after `total = ntl.sum(x)`, one thread has stored what all of them load for `x / total`. So a barrier
goes between two accesses that may meet, unless both only read. In a loop it also keeps Triton from loading ahead.
"""

from __future__ import annotations

import ast
from dataclasses import replace

from ..code import Statement, Touch, parsed, walk

Pending = set[tuple[Touch, str | None]]
"""The accesses since the last barrier, each with the counter of the loop that has gone round since, if one has."""


def insert(block: list[Statement], pending: Pending | None = None) -> Pending:
    pending = set(pending or ())
    for statement in list(block):
        if statement.is_loop:
            body, counter = statement.body or [], statement.counter
            earlier_turns = {(touch, counter) for touch in map(_touch, walk(body)) if touch}
            left = insert(body, pending | earlier_turns)
            pending = pending | {(touch, None if since == counter else since) for touch, since in left}
        elif statement.body is not None:
            pending = pending.union(*(insert(suite, pending) for suite in statement.suites))
        elif "debug_barrier" in statement.calls:
            pending = set()
        elif (touch := _touch(statement)) is not None:
            if any(_may_meet(touch, *earlier) for earlier in pending):
                block.insert(
                    block.index(statement), Statement(ast.Expr(parsed("tl.debug_barrier()")), statement.origin)
                )
                pending = set()
            pending = pending | {(touch, None)}
    return pending


def _touch(statement: Statement) -> Touch | None:
    """An atomic whose result is used sees the order, as a write would."""
    touch = statement.touch
    return replace(touch, kind="write") if touch and touch.kind != "read" and statement.defines else touch


def _may_meet(later: Touch, earlier: Touch, counter: str | None) -> bool:
    if later.kind == earlier.kind != "write":
        return False
    if later.array is None or earlier.array is None:
        return all(each.array is None or each.array.exposed for each in (later, earlier))
    theirs = dict(earlier.picks)
    for axis, pick in later.picks:
        other = theirs.get(axis)
        if pick == other == counter or (type(pick) is type(other) is int and pick != other):
            return False
    return later.array is earlier.array

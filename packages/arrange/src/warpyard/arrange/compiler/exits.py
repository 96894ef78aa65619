"""Rewrites `return`, `break` and `continue`, which Triton cannot inline or lacks, into branches and flags.

Afterwards a `return` is the last statement on its path, and is in no loop:

    for i in range(n):          flag = 0
        if found(i):            i = 0
            return i            for step in range(n):
    return -1                       if flag == 0:
                                        i = step
                                        if found(i):
                                            flag = 1
                                if flag == 1:
                                    return i
                                else:
                                    return -1
"""

from __future__ import annotations

import ast
import copy
from collections.abc import Callable

from ..errors import ApplicationError
from .code import MAX_STATEMENTS, Origin

Leave = Callable[[ast.stmt], list[ast.stmt]]


def structure(body: list[ast.stmt], origin: Origin) -> list[ast.stmt]:
    return _Rewriter(origin).block(body, lambda statement: [statement])


def _escapes(node: ast.AST, kinds: tuple[type, ...] = (ast.Return, ast.Break, ast.Continue)) -> bool:
    if isinstance(node, ast.For | ast.While):
        return any(_escapes(each, (ast.Return,)) for each in node.body) or any(_escapes(n, kinds) for n in node.orelse)
    if isinstance(node, ast.If):
        return any(_escapes(each, kinds) for each in node.body + node.orelse)
    return isinstance(node, kinds)


class _Rewriter:
    def __init__(self, origin: Origin) -> None:
        self.origin = origin
        self.count = 0

    def block(self, statements: list[ast.stmt], leave: Leave) -> list[ast.stmt]:
        done: list[ast.stmt] = []
        pending = list(statements)
        while pending:
            self.count += 1
            if self.count > MAX_STATEMENTS:
                raise ApplicationError(self.origin.quote("this function has too many paths that leave it early"))
            statement = pending.pop(0)
            if isinstance(statement, ast.Return | ast.Break | ast.Continue):
                return done + leave(statement)
            if isinstance(statement, ast.If):
                rest, pending = (pending, []) if _escapes(statement) else ([], pending)
                statement = copy.copy(statement)
                statement.body = self.block(statement.body + rest, leave)
                statement.orelse = self.block(statement.orelse + rest, leave)
                done.append(statement)
            elif isinstance(statement, ast.For | ast.While):
                loop, after = self.loop(statement)
                done += loop
                pending = after + pending
            else:
                done.append(statement)
        return done

    def loop(self, original: ast.For | ast.While) -> tuple[list[ast.stmt], list[ast.stmt]]:
        """The loop with no exits in it, and the statements that take those exits afterwards."""
        flag, step = f"left#{self.count}", f"step#{self.count}"
        taken: list[ast.stmt] = []

        def at(node: ast.stmt, place: ast.stmt = original) -> ast.stmt:
            return ast.fix_missing_locations(ast.copy_location(node, place))

        def store(name: str, value: int, place: ast.stmt = original) -> ast.stmt:
            return at(ast.Assign([ast.Name(name, ast.Store())], ast.Constant(value)), place)

        def flag_is(value: int) -> ast.expr:
            return ast.Compare(ast.Name(flag, ast.Load()), [ast.Eq()], [ast.Constant(value)])

        def leave(statement: ast.stmt) -> list[ast.stmt]:
            if isinstance(statement, ast.Continue):
                return []
            if statement not in taken:
                taken.append(statement)
            return [store(flag, 1 + taken.index(statement), statement)]

        loop = copy.copy(original)
        loop.body, loop.orelse = self.block(original.body, leave), []
        if not taken:
            return [loop], original.orelse
        before = [store(flag, 0)]
        if isinstance(loop, ast.While):
            loop.test = ast.BoolOp(ast.And(), [flag_is(0), loop.test])
        else:
            if isinstance(loop.target, ast.Name) and ast.unparse(getattr(loop.iter, "func", loop)).endswith("range"):
                before.append(store(loop.target.id, 0))
            bind = at(ast.Assign([loop.target], ast.Name(step, ast.Load())))
            loop.target, loop.body = ast.Name(step, ast.Store()), [at(ast.If(flag_is(0), [bind, *loop.body], []))]
        after = [
            at(ast.If(flag_is(number), [statement], []), statement)
            for number, statement in enumerate(taken, 1)
            if isinstance(statement, ast.Return)
        ]
        if original.orelse:
            after.append(at(ast.If(flag_is(0), original.orelse, [])))
        return [*before, at(loop)], after

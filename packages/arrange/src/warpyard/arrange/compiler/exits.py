"""Rewrites `return`, `break` and `continue`, which Triton cannot inline or lacks, into branches and flags.

Afterwards a `return` is the last statement on its path, and is in no loop:

    for i in range(n):          flag = 0
        if found(i):            for step in range(n):
            return i * 2            if flag == 0:
    return -1                           i = step
                                        if found(i):
                                            result = i * 2
                                            flag = 1
                                if flag == 1:
                                    return result
                                else:
                                    return -1
"""

from __future__ import annotations

import ast
import copy
from collections.abc import Callable

from ..errors import ApplicationError
from .code import MAX_STATEMENTS, Origin

RESULT = "result#"
COMPILED = "#compiled"
"""Added to the name of a result, it says whether any path that was compiled assigns it."""

Leave = Callable[[ast.stmt], list[ast.stmt]]


class Leaving(ast.stmt):
    """A loop that had exits, with its `counter` if it is over a range, and the variables that it returns through."""

    _fields = ("loop", "counter", "results")
    loop: ast.For | ast.While
    counter: str
    results: list[str]


def structure(body: list[ast.stmt], origin: Origin) -> list[ast.stmt]:
    end = ast.copy_location(ast.Return(None), body[-1])
    return _Rewriter(origin).block([*body, end], lambda statement: [statement])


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
        results: dict[ast.stmt, str] = {}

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
            number = 1 + taken.index(statement)
            if not isinstance(statement, ast.Return):
                return [store(flag, number, statement)]
            result = results[statement] = f"{RESULT}{flag}#{number}"
            value = _computed(statement) or ast.Constant(0)
            return [at(ast.Assign([ast.Name(result, ast.Store())], value), statement), store(flag, number, statement)]

        def returning(statement: ast.stmt) -> ast.stmt:
            """Skipped if the return was never compiled. The last one of an endless loop needs no test."""
            compiled = [ast.Name(f"{name}{COMPILED}", ast.Load()) for name in results.values()]
            mine, *later = compiled[list(results).index(statement) :]
            test = flag_is(1 + taken.index(statement))
            if _is_endless(original) and len(results) == len(taken):
                test = ast.BoolOp(
                    ast.Or(), [ast.UnaryOp(ast.Not(), ast.BoolOp(ast.Or(), [ast.Constant(0), *later])), test]
                )
            leaves = at(ast.Return(ast.Name(results[statement], ast.Load())), statement)
            body = [leaves if _computed(statement) else statement]
            return at(ast.If(ast.BoolOp(ast.And(), [mine, test]), body, []), statement)

        loop = copy.copy(original)
        loop.body, loop.orelse = self.block(original.body, leave), []
        if not taken:
            return [loop], original.orelse
        leaving = Leaving()
        leaving.loop, leaving.counter, leaving.results = loop, "", list(results.values())
        if isinstance(loop, ast.While):
            loop.test = ast.BoolOp(ast.And(), [flag_is(0), loop.test])
        else:
            if isinstance(loop.target, ast.Name) and ast.unparse(getattr(loop.iter, "func", loop)).endswith("range"):
                leaving.counter = loop.target.id
            bind = at(ast.Assign([loop.target], ast.Name(step, ast.Load())))
            loop.target, loop.body = ast.Name(step, ast.Store()), [at(ast.If(flag_is(0), [bind, *loop.body], []))]
        after = list(map(returning, results))
        if original.orelse:
            after.append(at(ast.If(flag_is(0), original.orelse, [])))
        return [store(flag, 0), at(leaving)], after


def _computed(statement: ast.stmt) -> ast.expr | None:
    """What a return gives, unless that is a constant, which can as well be written after the loop."""
    value = getattr(statement, "value", None)
    return value if value and any(isinstance(each, ast.Name) for each in ast.walk(value)) else None


def _is_endless(loop: ast.stmt) -> bool:
    return isinstance(loop, ast.While) and isinstance(loop.test, ast.Constant) and bool(loop.test.value)

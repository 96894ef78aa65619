"""How far a kernel's global views reach into the arrays that it is given."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from warpyard.core import ArraySpec, Expr, ExpressionError, Scope, expr

from ..program import GlobalTensor, Instruction, Program, Scalar, Where, scalar
from ..program.host import NotOnHostError, host_expression, host_pointer, host_value
from ..program.statements import If, Statement


class Reach(NamedTuple):
    argument: str
    nbytes: Expr
    used: list[Expr]
    """The view is used if any of these holds."""
    where: Where | None


def _uses(body: Sequence[Statement], tests: tuple[Scalar, ...]) -> Iterator[tuple[GlobalTensor, tuple[Scalar, ...]]]:
    for statement in body:
        if isinstance(statement, Instruction):
            views = (each for each in statement.inputs + statement.outputs if isinstance(each, GlobalTensor))
            yield from ((view.root, tests) for view in views)
        for at, inner in enumerate(statement.bodies):
            test = [~statement.condition if at else statement.condition] if isinstance(statement, If) else []
            yield from _uses(inner, (*tests, *test))


def reaches(program: Program) -> list[Reach]:
    """Those of the views whose place and size follow from the arguments."""
    found: dict[GlobalTensor, Reach | None] = {}
    conditions: dict[Scalar, Expr] = {}

    def condition(test: Scalar) -> Expr:
        if test not in conditions:
            conditions[test] = expr.wrap(True)
            with contextlib.suppress(NotOnHostError, ExpressionError):
                conditions[test] = host_value(test, program, "", {})
        return conditions[test]

    for view, tests in _uses(program.body, ()):
        if view not in found:
            found[view] = None
            with contextlib.suppress(NotOnHostError, ExpressionError):
                argument, offset = host_pointer(view.pointer, program, "")
                filled = expr.all_of(host_expression(scalar.wrap(extent) > 0, program, "") for extent in view.shape)
                nbits = host_expression(view.layout.size, program, "") * view.dtype.nbits
                found[view] = Reach(
                    argument, expr.ifelse(filled, offset + expr.div_ceil(nbits, 8), 0), [], view.made_at
                )
        if (reach := found[view]) is not None:
            reach.used.append(expr.all_of(map(condition, tests)))
    return [reach for reach in found.values() if reach is not None]


def overruns(
    views: Sequence[Reach], arguments: Mapping[str, Any], device: Mapping[str, int]
) -> Iterator[tuple[str, Any]]:
    """A warning, and its place, for each view that is longer than its array."""
    scope = Scope({}, arguments, device)
    for argument, nbytes, used, where in views:
        array = arguments[argument]
        if isinstance(array, ArraySpec):
            low, high = array.span
            try:
                needed = nbytes.evaluate(scope)
                beyond = needed > high - low and any(test.evaluate(scope) for test in used)
            except ExpressionError:  # The arguments are checked only afterwards.
                continue
            if beyond:
                text = f"this view reaches {needed} bytes into {argument}, which has only {high - low}"
                yield f"{text}; loads and stores are checked against the view's shape, so pass the array's own", where

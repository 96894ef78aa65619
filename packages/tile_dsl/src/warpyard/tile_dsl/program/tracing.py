"""What variables that change hold at the places where they are read."""

from __future__ import annotations

from collections.abc import Sequence

from .builder import Program
from .scalar import Scalar, Var, select, substitute
from .statements import Assign, If, Statement, walk

Held = dict[Scalar, Scalar]


def definitions(program: Program) -> Held:
    """The value of each variable that is assigned once, with what each changing variable held just then put in.

    A changing variable remains in a value only where a loop or a thread group may have changed it.
    """
    found: Held = {}

    def named(var: Scalar, value: Scalar) -> Var:
        """Keeps expressions small, however often a variable is updated."""
        return Var(repr(var), var.dtype, value)

    def trace(body: Sequence[Statement], held: Held) -> Held:
        for statement in body:
            if isinstance(statement, Assign):
                value = substitute(statement.value, held)
                if statement.var.mutable:
                    held[statement.var] = named(statement.var, value)
                else:
                    found[statement.var] = value
            elif isinstance(statement, If):
                test = substitute(statement.condition, held)
                yes, no = (trace(branch, dict(held)) for branch in statement.bodies)
                held = {
                    var: value if value is no[var] else named(var, select(test, value, no[var]))
                    for var, value in yes.items()
                    if var in no
                }
                # A nameless one is the result of this choice, and is never assigned again.
                found.update({var: value for var, value in held.items() if not repr(var)})
            else:
                for inner in statement.bodies:
                    changed = {each.var for each in walk(inner) if isinstance(each, Assign)}
                    held = {var: value for var, value in held.items() if var not in changed}
                    trace(inner, dict(held))
        return held

    trace(program.body, {})
    return found

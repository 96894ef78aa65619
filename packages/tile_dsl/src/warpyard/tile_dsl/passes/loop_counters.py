"""Keeps the counter of a loop from overflowing as it takes its last step, past the end of its range.

Most counters provably cannot. For the rest a guard rules it out, if the arguments decide it. Only what remains, and the
fallback that serves arguments which break such a guard, counts in another way.
"""

from __future__ import annotations

from warpyard.core import Expr, Guard

from ..program import Program, Scalar, Var, scalar
from ..program.host import NotOnHostError, host_value
from ..program.statements import Loop, walk


def _is_total(value: Scalar, program: Program) -> bool:
    """Whether the launcher can compute it for any arguments, even those for which the kernel would not."""
    seen, pending = set(), [value]
    while pending:
        node = pending.pop()
        if node.op in (*scalar.DIVISIONS, "shl", "shr") and program.facts.of(node.args[1]).low < 1:
            return False
        if not scalar.is_integral(node.dtype):
            return False
        if node not in seen:
            seen.add(node)
            pending += node.values if isinstance(node, Var) else node.args
    return True


def _on_host(value: Scalar, program: Program, bounded_by: str = "") -> Expr | None:
    """With `bounded_by` "min", anything that is at least as large will do, and with "max" anything as small."""
    try:
        return host_value(value, program, "a bound of a range", {}) if _is_total(value, program) else None
    except NotOnHostError:
        source = scalar.origin(value)
        lessened = bounded_by == "min" and source.op == "sub" and program.facts.of(source.args[1]).low >= 0
        bounds = source.args[:1] if lessened else source.args if source.op == bounded_by else ()
        parts = (_on_host(part, program, bounded_by) for part in bounds)
        return next((part for part in parts if part is not None), None)


def _is_safe(loop: Loop, program: Program) -> bool:
    assert loop.var is not None
    (least, most), (_, stop, step) = scalar.limits(loop.var.dtype), loop.span
    counter, end, stride = map(program.facts.of, (loop.var, stop, step))
    highest = min(end.high, most) - min(end.high, most) % max(end.divisor, 1) - 1
    below_top = stride.high <= 0 or min(counter.high, highest) + stride.high <= most
    above_bottom = stride.low >= 0 or max(end.low, least) + 1 + stride.low >= least
    if (below_top and above_bottom) or program.wide or stride.low < 0 < stride.high:
        return below_top and above_bottom
    bound, distance = _on_host(stop, program, "max" if below_top else "min"), _on_host(step, program)
    if bound is None or distance is None:
        return False
    fits = bound >= least - 1 - distance if below_top else bound <= most - distance + 1
    if not any(fits.same(guard.condition) for guard in program.guards):
        program.guards.append(Guard(fits, f"a loop must end a step before the limit of {loop.var.dtype}"))
    return True


def protect_loop_counters(program: Program) -> None:
    for statement in walk(program.body):
        if isinstance(statement, Loop) and statement.var is not None:
            statement.may_overflow = not _is_safe(statement, program)

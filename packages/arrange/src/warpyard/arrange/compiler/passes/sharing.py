"""Refuses to update an element that several programs, or several lanes of a tile, share.

`out += x` is a load and a later store. If eight programs share `out`, all may load it before any has stored, and the
sum of eight ones is one. What makes elements shared is often known only at launch, so the refusals are guards.

An update that one chosen program makes, or that is made under a lock, is left to the emulator's checker.
"""

from __future__ import annotations

import ast
import math
from collections.abc import Iterator

from warpyard.core import Expr, expr

from ...symbolic.algebra import ONE, Term, Variable, product, term
from ...symbolic.index_map import Axis
from ..code import Statement, names_in, walk
from ..facts import expression
from ..views import View
from .flow import ATOMIC, Flow


def refuse_updates(root: list[Statement], flow: Flow) -> None:
    statements = list(walk(root))
    if any(each.suites and ATOMIC in flow.of_statement[each] for each in statements):
        return
    values = {each.defines: each.value for each in statements if each.defines}
    for store, chosen in _stores(root, _Election(flow, values), False):
        place: View = store.touch.place  # type: ignore[union-attr]
        if loads := [view for view in flow.loads(store) if view.array is place.array]:
            name = place.array.parameter.local
            for unshared, why in _conditions(place, loads, flow, chosen):
                place.array.facts.require(
                    unshared,
                    f"{name} is loaded, changed and stored at {store.origin.short}, but {why}, so updates would be "
                    f"lost; use ntl.atomic_add({name}, value) or its kin, or let one program loop over the parts",
                )


def _stores(block: list[Statement], election: _Election, chosen: bool) -> Iterator[tuple[Statement, bool]]:
    """Each store to a parameter, and whether a test of the program's place stands over it."""
    for each in block:
        if isinstance(each.node, ast.If):
            for suite, outcome in ((each.body, True), (each.orelse, False)):
                yield from _stores(suite or [], election, chosen or election.singles_out(each.node.test, outcome))
        elif each.body is not None:
            yield from _stores(each.body, election, chosen)
        elif each.touch and each.touch.kind == "write" and each.touch.place is not None and not each.is_atomic:
            yield each, chosen


class _Election:
    def __init__(self, flow: Flow, values: dict[str, ast.expr]) -> None:
        self.flow, self.values = flow, values

    def singles_out(self, test: ast.expr, outcome: bool, seen: frozenset[str] = frozenset()) -> bool:
        """Whether `test` has this outcome only where something that varies between programs has one value."""
        match test:
            case ast.UnaryOp(ast.Not() | ast.Invert(), operand):
                return self.singles_out(operand, not outcome, seen)
            case ast.BoolOp(_, parts):
                return any(self.singles_out(part, outcome, seen) for part in parts)
            case ast.BinOp(left, ast.BitAnd() | ast.BitOr(), right):
                return any(self.singles_out(part, outcome, seen) for part in (left, right))
            case ast.Name(name) if name in self.values and name not in seen | self.flow.grid_axes:
                return self.singles_out(self.values[name], outcome, seen | {name})
            case ast.Compare(ast.Compare() as inner, [ast.NotEq()], [ast.Constant(0)]):
                return self.singles_out(inner, outcome, seen)
            case ast.Compare(_, [ast.Eq()]) | ast.Compare(_, [ast.Lt() | ast.LtE()], [ast.Constant(0 | 1)]):
                return outcome and self._is_position(test)
            case ast.Compare(_, [ast.NotEq()]) | ast.Compare(_, [ast.Gt() | ast.GtE()], [ast.Constant(0 | 1)]):
                return not outcome and self._is_position(test)
        return not outcome and not isinstance(test, ast.Compare) and self._is_position(test)

    def _is_position(self, test: ast.expr) -> bool:
        """Loaded data varies between programs too, but any number of them may find the same."""
        causes = [self.flow.of_names([name]) for name in names_in(test)]
        placed = (each & self.flow.grid_axes and not any(isinstance(c, View) for c in each) for each in causes)
        return "program_id" in ast.unparse(test) or any(placed)


def _conditions(place: View, loads: list[View], flow: Flow, chosen: bool) -> Iterator[tuple[Expr, str]]:
    """What must hold for no two programs or lanes to meet at an element of `place`, each with what is amiss if not."""
    array, index_map = place.array, place.index_map
    indices = [v.name for span in place.given.values() for v in span.value.variables if v.kind == "run"]
    followed = flow.of_names(indices) & flow.grid_axes
    if not chosen and (index_map is not array.map or not array.parameter.rank):
        others = [size for name, size in array.programs.axes.items() if name not in followed]
        yield expression(product(others)) <= 1, "several programs reach the same elements"

    # The axes along which accesses are made at once. A stencil loads one index of an axis and stores another.
    apart = {axis for axis, pick in place.picks if any(dict(load.picks).get(axis, pick) != pick for load in loads)}
    apart = {axis for axis in apart if not place.given[axis].value.variables}
    at_once = [*place.levels[-1], *(axis for axis in index_map.levels[-1] if axis.variable in apart)]
    at_once += [] if chosen or followed else index_map.levels[0]
    behind: dict[Variable, set[Axis]] = {axis.variable: {axis} for axis in at_once}

    def reach(axis: Axis) -> Expr:
        """How many of its indices are in use at once."""
        sizes = sorted((each.size for each in behind.get(axis.variable, ())), key=str)
        return expr.minimum(expression(axis.size), expression(product(sizes)))

    for step in index_map.steps:
        newer = {*step.index.variables, *(axis.variable for axis, _ in step.parts)}
        behind[step.axis.variable] = set().union(*(behind.get(variable, ()) for variable in newer))
        if step.repeats and len(step.parts) == 1:
            ((axis, kept),) = step.parts
            if behind.get(axis.variable):
                yield (expression(kept) != 0) | (reach(axis) <= 1), "expand shares its elements"
        elif step.repeats and all(behind.get(axis.variable) for axis, _ in step.parts):
            # Windows meet if some number of strides is a number of gaps: `gap / common` and `stride / common`.
            (outer, stride), (inner, gap) = step.parts
            common = _common_factor(stride, gap)
            distinct = (expression(gap // common) >= reach(outer)) | (expression(stride // common) >= reach(inner))
            yield distinct, "its tiles overlap"
    for dim, axis in enumerate(index_map.source):
        if behind.get(axis.variable) and not (dim == 0 and array.parameter.jagged_dim):
            stride = array.facts.raw_stride(array.parameter, dim)
            empty = expr.numel(array.parameter.name) == 0  # NumPy gives such an array strides of 0.
            yield (expression(stride) != 0) | (reach(axis) <= 1) | empty, f"its dimension {dim} has stride 0"


def _common_factor(a: Term, b: Term) -> Term:
    """The greatest, as far as can be seen. One that is too small only lets an overlap pass."""
    if a.constant is not None and b.constant is not None:
        return term(math.gcd(a.constant, b.constant))
    return next((low for low, high in ((a, b), (b, a)) if high.exact_quotient(low) is not None), ONE)

"""Which element of each parameter's outermost level a program takes."""

from __future__ import annotations

from collections.abc import Sequence

from ..symbolic.algebra import ONE, ZERO, Term, Variable, call, product, term, unravel
from ..symbolic.index_map import Axis
from .facts import Facts, expression
from .plan import Parameter
from .printer import Printer
from .spans import Bounds, Span


class Programs:
    """The grid is the outermost level of `leader`. `group` rows of it are walked column by column, for L2's sake."""

    def __init__(
        self, facts: Facts, printer: Printer, leader: Parameter | None, axes: Sequence[Axis], group: int, wide: bool
    ) -> None:
        self._facts, self._printer, self._leader = facts, printer, leader
        self._sizes = [axis.size for axis in axes if axis.size != 1]
        self.count = product(self._sizes)
        printer.begin("program")
        self._linear = self._define("program", "tl.program_id(0)" + ".to(tl.int64)" * wide)
        grouped = self._reordered = group > 1 and len(self._sizes) > 1
        indices = self._grouped(group) if grouped else unravel(self._linear, self._sizes)
        self._indices = [self._name(f"program_{dim}", index) for dim, index in enumerate(indices)]
        if grouped:
            self._linear = sum((i * product(self._sizes[dim + 1 :]) for dim, i in enumerate(self._indices)), ZERO)

    def place(self) -> str:
        """Where this program stands in the grid, in row-major order."""
        if not self._reordered:
            return "tl.program_id(0)"
        self._printer.begin("program")
        return f"tl.cast({self._printer.name(self._linear)}, tl.int32)"

    def _define(self, hint: str, text: str) -> Term:
        return term(Variable(self._printer.code.temporary(hint, text, hoist=True), "program"))

    def _name(self, hint: str, value: Term) -> Term:
        simple = isinstance(value.atom, Variable) or value.constant is not None
        return value if simple else self._define(hint, self._printer.write(value))

    def _grouped(self, group: int) -> list[Term]:
        """With 3 columns and groups of 2 rows, programs 0 to 5 take (0,0) (1,0) (0,1) (1,1) (0,2) (1,2)."""
        *batches, rows, columns = self._sizes
        *batch, place = unravel(self._linear, [*batches, rows * columns])
        place = self._name("place", place)
        first_row = self._name("first_row", place // (columns * group) * group)
        height = self._define("height", f"tl.minimum({self._printer.write(rows - first_row)}, {group})")
        within = self._name("within", place % (columns * group))
        return [*batch, first_row + within % height, within // height]

    def require_count(self, parameter: Parameter, axes: Sequence[Axis], may_be_one: bool = False) -> None:
        assert self._leader is not None
        count = product(axis.size for axis in axes)
        if count != self.count and not (may_be_one and count == 1):
            equal = expression(self.count) == expression(count)
            self._facts.require(
                equal | (expression(count) == 1) if may_be_one else equal,
                f"the outermost levels of {self._leader.name} and {parameter.name} must have the same number of "
                f"elements, but are {_shape(self._sizes)} and {_shape([axis.size for axis in axes if axis.size != 1])}",
                counts=True,
            )

    def indices(self, parameter: Parameter, axes: Sequence[Axis], may_be_one: bool) -> dict[Variable, Span]:
        """This program's index along each of `axes`, the outermost level of `parameter`.

        With `may_be_one`, a level of one element is shared by all programs.
        """
        spread = [axis for axis in axes if axis.size != 1]
        sizes = [axis.size for axis in spread]
        found = {axis.variable: Span.of(0) for axis in axes}
        indices, linear, facts = self._indices, self._linear, self._facts
        if parameter is not self._leader:
            self.require_count(parameter, axes, may_be_one)
            count, matches = product(sizes), True
            if may_be_one and count != self.count:
                matches = facts.equal(count, self.count, f"{parameter.name} has an element for each program")
                if not matches and facts.equal(count, ONE, f"{parameter.name} has one element"):
                    return found
                linear = linear if matches else linear * call("<", 1, count)
            # Once the counts agree, the last size follows from the others, unless there is no program to run.
            if not (
                matches
                and len(sizes) == len(self._sizes)
                and all(
                    facts.equal(ours, theirs, f"the outermost level of {parameter.name} has the shape of the grid")
                    for ours, theirs in zip(self._sizes[:-1], sizes, strict=False)
                )
            ):
                self._printer.begin(parameter.local)
                indices = unravel(linear, sizes)
                indices = [self._name(f"{parameter.local}_program_{dim}", index) for dim, index in enumerate(indices)]
        return found | {
            axis.variable: Span(index, Bounds.below(axis.size)) for axis, index in zip(spread, indices, strict=True)
        }


def _shape(sizes: Sequence[Term]) -> str:
    return f"({', '.join(map(str, sizes)) or 1})"

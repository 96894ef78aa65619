"""Which element of each parameter's outermost level a program takes."""

from __future__ import annotations

from collections.abc import Sequence

from ..symbolic.algebra import ZERO, Term, Variable, product, term, unravel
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

    def indices(self, parameter: Parameter, axes: Sequence[Axis]) -> dict[Variable, Span]:
        """This program's index along each of `axes`, the outermost level of `parameter`."""
        spread = [axis for axis in axes if axis.size != 1]
        sizes = [axis.size for axis in spread]
        indices = self._indices
        if parameter is not self._leader:
            assert self._leader is not None
            names = f"{self._leader.name} and {parameter.name}"
            shapes = " and ".join(f"({', '.join(map(str, shape)) or 1})" for shape in (self._sizes, sizes))
            if product(sizes) != self.count:
                self._facts.require(
                    expression(self.count) == expression(product(sizes)),
                    f"the outermost levels of {names}, {shapes}, must have the same number of elements",
                    counts=True,
                )
            # Once the counts agree, the last size follows from the others, unless there is no program to run.
            if len(sizes) != len(self._sizes) or not all(
                self._facts.equal(ours, theirs, f"the outermost levels of {names} have the same shape")
                for ours, theirs in zip(self._sizes[:-1], sizes, strict=False)
            ):
                self._printer.begin(parameter.local)
                indices = unravel(self._linear, sizes)
                indices = [self._name(f"{parameter.local}_program_{dim}", index) for dim, index in enumerate(indices)]
        found = {axis.variable: Span.of(0) for axis in axes}
        for axis, index in zip(spread, indices, strict=True):
            found[axis.variable] = Span(index, Bounds.below(axis.size))
        return found

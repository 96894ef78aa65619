"""Which element of each parameter's outermost level a program takes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from ..symbolic.algebra import ONE, ZERO, Term, Variable, call, product, term, unravel
from ..symbolic.index_map import Axis
from .facts import Facts, expression
from .plan import Parameter
from .printer import Printer
from .spans import Bounds, Span


@dataclass(frozen=True)
class Share:
    """One program's element of an outermost level."""

    indices: dict[Variable, Span]
    conditions: list[tuple[Term, Term | None]] = field(default_factory=list)
    """`(program, count)` if the level may have too few elements, so that the programs from `count` on have none."""


class Programs:
    """The grid is the outermost level of `leader`. `group` rows of it are walked column by column, for L2's sake."""

    def __init__(
        self, facts: Facts, printer: Printer, leader: Parameter | None, axes: Sequence[Axis], group: int, wide: bool
    ) -> None:
        self._facts, self._printer, self._leader, self._grid = facts, printer, leader, axes
        self._sizes = [axis.size for axis in axes if axis.size != 1]
        self.count = product(self._sizes)
        printer.begin("program")
        self._linear = self._define("program", "tl.program_id(0)" + ".to(tl.int64)" * wide)
        grouped = self._reordered = group > 1 and len(self._sizes) > 1
        indices = self._grouped(group) if grouped else unravel(self._linear, self._sizes)
        self._indices = [self._name(f"program_{dim}", index) for dim, index in enumerate(indices)]
        self.axes = {str(index): size for index, size in zip(self._indices, self._sizes, strict=True)}
        """The variable that holds this program's index along each axis of the grid, with that axis's size."""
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

    def require_as_many(
        self, first: Parameter, ours: Sequence[Axis], second: Parameter, theirs: Sequence[Axis]
    ) -> None:
        if _count(ours) != _count(theirs):
            self._facts.require(
                expression(_count(ours)) == expression(_count(theirs)),
                f"the outermost levels of {first.name} and {second.name} must have the same number of elements, "
                f"but are {_shape(ours)} and {_shape(theirs)}",
                counts=True,
            )

    def require_one_each(self, parameter: Parameter, axes: Sequence[Axis], or_one: bool = False) -> None:
        """For an unarranged tensor, which has an element for each program, or with `or_one` one for all."""
        assert self._leader is not None
        count = _count(axes)
        if count != self.count and not (or_one and count == 1):
            equal = expression(self.count) == expression(count)
            self._facts.require(
                equal | (expression(count) == 1) if or_one else equal,
                f"the outermost levels of {self._leader.name} and {parameter.name} must have the same number of "
                f"elements, but are {_shape(self._grid)} and {_shape(axes)}"
                + f"; to sum into one element, use ntl.atomic_add({parameter.local}, value)"
                * (not or_one),
                counts=True,
            )

    def require_covered(self, parameter: Parameter, axes: Sequence[Axis]) -> None:
        assert self._leader is not None
        if _count(axes) != self.count:
            self._facts.require(
                expression(_count(axes)) <= expression(self.count),
                f"{parameter.name} would be left partly unwritten: the outermost levels of {self._leader.name}, which "
                f"makes the grid, and of {parameter.name} are {_shape(self._grid)} and {_shape(axes)}",
            )

    def require_all_terms(self, parameter: Parameter, axes: Sequence[Axis], terms: Sequence[Axis]) -> None:
        """Each program that has a term to add must have a tile of `parameter` to add it to."""
        if _count(axes) not in (self.count, _count(terms)):
            self._facts.require(
                expression(call("min", self.count, _count(terms))) <= expression(_count(axes)),
                f"only the first programs would update {parameter.name}: its outermost level is {_shape(axes)}, and "
                f"that of what they add is {_shape(terms)}; expand it over the programs, and use ntl.atomic_add",
            )

    def share_of(self, parameter: Parameter, axes: Sequence[Axis], unarranged: bool) -> Share:
        """This program's part of `axes`, the outermost level of `parameter`, which it unravels over their own shape."""
        spread = [axis for axis in axes if axis.size != 1]
        sizes, count = [axis.size for axis in spread], _count(axes)
        found = {axis.variable: Span.of(0) for axis in axes}
        indices, linear, facts, surplus = self._indices, self._linear, self._facts, False
        if parameter is not self._leader:
            if unarranged:
                self.require_one_each(parameter, axes, or_one=True)
            matches = facts.equal(count, self.count, f"{parameter.name} has an element for each program")
            if unarranged and not matches:
                if facts.equal(count, ONE, f"{parameter.name} has one element"):
                    return Share(found)
                linear = linear * call("<", 1, count)
            elif not matches:
                surplus = not facts.at_most(self.count, count, f"{parameter.name} has an element for each program")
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
        limits = [self.count, *sizes[1:]] if surplus else sizes  # The first index of a surplus program is past the end.
        found |= {axis.variable: Span(i, Bounds.below(n)) for axis, i, n in zip(spread, indices, limits, strict=False)}
        return Share(found, [(linear, count)] * surplus)


def _count(axes: Sequence[Axis]) -> Term:
    return product(axis.size for axis in axes)


def _shape(axes: Sequence[Axis]) -> str:
    return f"({', '.join(str(axis.size) for axis in axes if axis.size != 1) or 1})"

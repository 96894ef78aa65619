"""How the indices of an arranged tensor lead back to the indices of its argument.

Every dimension that a chain of meta-operations ever had is an axis. An operation retires axes and says, in a step, how
each follows from the new ones. `Tensor(1).tile((4,))` retires the source's axis `s` with the step `s = 4 * i + j`,
where `i` is the axis of the outer level and `j` that of the inner. A lane is live if every axis is within its size.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from .algebra import Term, Variable, term

_serials = itertools.count()


@dataclass(frozen=True)
class Axis:
    variable: Variable
    size: Term

    @staticmethod
    def new(size: Term) -> Axis:
        serial = next(_serials)
        return Axis(Variable(f"{serial:012}", "axis", detail=serial), size)

    @property
    def index(self) -> Term:
        return term(self.variable)

    def substitute(self, values: Mapping[Variable, Term]) -> Axis:
        return Axis(self.variable, self.size.substitute(values))


@dataclass(frozen=True)
class Step:
    axis: Axis
    index: Term
    checked: bool = True
    """False if the axis is in range whenever the axes that it follows from are."""
    repeats: bool = False
    """Whether several values of those axes may give the same index, as with `expand` and overlapping tiles."""
    parts: tuple[tuple[Axis, Term], ...] = ()
    """The new axes of an `expand`, a slice or a `tile` (outer, then inner), each with how far one of its steps goes."""

    @property
    def is_tiling(self) -> bool:
        return len(self.parts) == 2

    @property
    def is_dilated(self) -> bool:
        return self.is_tiling and self.parts[1][1] != 1

    def substitute(self, values: Mapping[Variable, Term]) -> Step:
        parts = tuple((axis.substitute(values), factor.substitute(values)) for axis, factor in self.parts)
        return replace(self, axis=self.axis.substitute(values), index=self.index.substitute(values), parts=parts)


@dataclass(frozen=True)
class Requirement:
    """What a meta-operation needs of symbolic sizes. It is checked when they are known."""

    condition: Term
    message: str

    def substitute(self, values: Mapping[Variable, Term]) -> Requirement:
        return Requirement(self.condition.substitute(values), self.message)


@dataclass(frozen=True)
class IndexMap:
    levels: tuple[tuple[Axis, ...], ...]
    """Outermost first."""
    steps: tuple[Step, ...]
    """Newest first, so each uses only the levels' axes and those of the steps before it."""
    source: tuple[Axis, ...]
    requirements: tuple[Requirement, ...]

    def substitute(self, values: Mapping[Variable, Term]) -> IndexMap:
        return IndexMap(
            tuple(tuple(axis.substitute(values) for axis in level) for level in self.levels),
            tuple(step.substitute(values) for step in self.steps),
            tuple(axis.substitute(values) for axis in self.source),
            tuple(requirement.substitute(values) for requirement in self.requirements),
        )

    def terms(self) -> Iterator[Term]:
        for axis in itertools.chain(self.source, *self.levels):
            yield axis.size
        for step in self.steps:
            yield from (step.axis.size, step.index)
        for requirement in self.requirements:
            yield requirement.condition

    def symbols(self) -> list[Variable]:
        found = (v for each in self.terms() for v in sorted(each.variables, key=str) if v.kind != "axis")
        return list(dict.fromkeys(found))

    def distinct_axes(self) -> set[Variable]:
        """The axes of the levels along which different indices never reach the same element."""
        repeated: set[Variable] = set()
        for step in reversed(self.steps):
            if step.repeats or step.axis.variable in repeated:
                repeated |= step.index.variables
        return {axis.variable for level in self.levels for axis in level} - repeated

    def cut(self) -> tuple[list[list[Term]], set[Term]]:
        """The levels below the outermost, and the spacing of what they take, whatever the argument's sizes are.

        Arguments of an element-wise operation have the same cut. A diagonal and the vector that receives it do not.
        """
        sizes = (symbol for axis in self.source for symbol in axis.size.variables if symbol.detail.serial is not None)
        alike = dict.fromkeys(sizes, term(Variable("size", "plain")))
        levels = [[axis.size.substitute(alike) for axis in level if axis.size != 1] for level in self.levels[1:]]
        spacing = set()
        for step in self.steps:
            if step.is_tiling:
                (_, stride), (inner, gap) = step.parts
                spacing |= {gap, stride - inner.size + 1}
            elif step.parts and not step.repeats:
                spacing.add(step.parts[0][1])
        return [level for level in levels if level], {each.substitute(alike) for each in spacing if each != 1}

    def with_own_length(self, own: IndexMap) -> tuple[IndexMap, list[Axis]]:
        """This map, laid out for the longest sequence, as one sequence sees it, and the axes that end earlier there.

        `own` is the same map for that sequence. What `flatten` has merged keeps the layout of the longest.
        """
        merged: set[Variable] = set()
        steps = []
        for step, theirs in zip(reversed(self.steps), reversed(own.steps), strict=True):
            flattened = not step.checked or step.axis.variable in merged
            if flattened:
                merged |= step.index.variables
            steps.append(step if flattened or step.repeats else replace(step, index=theirs.index))
        axes = zip(self._axes(), own._axes(), strict=True)
        shorter = [theirs for axis, theirs in axes if axis.size != theirs.size and axis.variable not in merged]
        return replace(self, steps=tuple(reversed(steps))), shorter

    def _axes(self) -> list[Axis]:
        """Those of the levels and those that steps retired, which include the source's."""
        return [*itertools.chain(*self.levels), *(step.axis for step in self.steps)]

    def source_indices(self, given: Mapping[Variable, Term]) -> list[Term]:
        """The source's indices, unmasked, in terms of what is `given` for the levels' axes."""
        known = dict(given)
        for step in self.steps:
            known[step.axis.variable] = step.index.substitute(known)
        return [axis.index.substitute(known) for axis in self.source]

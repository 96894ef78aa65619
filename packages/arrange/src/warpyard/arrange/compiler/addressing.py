"""Pointers and masks: an index map run backwards from the lanes of a tile to the elements of its argument."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from warpyard.core import DType

from ..errors import ArrangementError
from ..symbolic.algebra import ZERO, Call, Term, Variable, divisions, rejoin, term
from ..symbolic.index_map import Axis, IndexMap, Step
from .code import tidy
from .facts import Facts, expression, on_host
from .plan import Parameter
from .printer import Printer, invariant, is_block
from .programs import Programs, Share
from .spans import Bounds, Span
from .tensor_maps import Dimension

MAX_TILE = 2**20
"""Triton's limit on the elements of a block."""


def rounded(size: int) -> int:
    return 1 << max(size - 1, 0).bit_length()


def lane(axis: Axis, position: int, rank: int) -> Term:
    spread = ", ".join(":" if at == position else "None" for at in range(rank))
    text = f"tl.arange(0, {rounded(axis.size.constant or 0)})" + (f"[{spread}]" if rank > 1 else "")
    return term(Variable(text, "lane", detail=position))


def lanes_in(values: Sequence[Term]) -> set[int]:
    return {variable.detail for value in values for variable in value.variables if variable.kind == "lane"}


@dataclass
class Access:
    """One load or store in the making."""

    shape: tuple[int, ...]
    conditions: list[tuple[Term, Term | None]] = field(default_factory=list)
    """`(index, limit)` for `index < limit`, and `(index, None)` for `index >= 0`."""
    edges: list[tuple[Term, Term | None]] = field(default_factory=list)
    """Those of the conditions that cut a tile off where it ends, unlike a border or an index of the application's."""
    rounding: list[tuple[Term, Term | None]] = field(default_factory=list)
    """Those of the edges that cut off the lanes by which a tile was rounded up."""
    dense: set[Variable] = field(default_factory=set)
    """The sizes of the dimensions along which elements are neighbours in memory."""
    dimensions: list[Dimension] = field(default_factory=list)
    blocks: list[str] = field(default_factory=list)
    """Indices that are blocks. They shape the result, even where the address does not depend on them."""
    computed: list[str] = field(default_factory=list)
    """All indices that the application computed."""

    def covered_by(self, lanes: set[int]) -> bool:
        return not self.shape or (bool(lanes) and all(at in lanes or n == 1 for at, n in enumerate(self.shape)))


@dataclass(frozen=True)
class Ragged:
    """One sequence of a jagged argument."""

    dim: int
    start: Term
    length: Term
    shorter: list[Axis]
    """The axes that end earlier in it than in the longest."""


class Addresses:
    """Where the lanes of one array argument lie, within one variant."""

    def __init__(self, parameter: Parameter, facts: Facts, printer: Printer, reaches: list[Term], wide: bool) -> None:
        """`reaches` collects everything that must be small for 32-bit indices to be safe."""
        self.parameter, self.facts, self.printer, self.reaches = parameter, facts, printer, reaches
        self.dtype: DType = facts.values[parameter.name].dtype
        self.pointer = printer.code.names.fresh(parameter.local)
        self.offsets_pointer = printer.code.names.fresh(parameter.offsets_name) if parameter.jagged_dim else ""
        self.map = parameter.index_map.substitute(facts.symbols)
        self.source_map = IndexMap(((), self.map.source), (), self.map.source, ())
        self.programs: Programs
        self.wide = wide

    def check_requirements(self) -> None:
        for requirement in self.map.requirements:
            self.facts.require(expression(requirement.condition), f"{self.parameter.name}: {requirement.message}")

    @functools.cached_property
    def share(self) -> Share:
        """Only a parameter that the application uses has to fit the grid."""
        self.check_requirements()
        if not self.parameter.rank:
            return Share({axis.variable: Span.of(0) for axis in self.map.levels[0]})
        return self.programs.share_of(self.parameter, self.map.levels[0], self._is_unarranged)

    @property
    def _is_unarranged(self) -> bool:
        return self.map.levels == (self.map.source,)

    @property
    def is_spread(self) -> bool:
        """Whether the arrangement deals it out to the programs."""
        return bool(self.parameter.rank) and not self._is_unarranged

    def _locate(self, index_map: IndexMap, given: Mapping[Variable, Span], free: Sequence[Axis]) -> Access:
        share = self.share if index_map is self.map else Share({})
        spans = {**share.indices, **given}
        self.printer.begin(self.parameter.local)
        shape = tuple(rounded(axis.size.constant or 0) for axis in free)
        access = Access(shape, list(share.conditions), list(share.conditions))
        if math.prod(access.shape) > MAX_TILE:
            raise ArrangementError(
                f"a tile may have {MAX_TILE} elements; that of {self.parameter.name} is {access.shape}"
            )
        for at, (axis, extent) in enumerate(zip(free, access.shape, strict=True)):
            index = lane(axis, at, len(free))
            spans[axis.variable] = Span(index, Bounds.below(term(extent))) if extent > 1 else Span.of(0)
            access.rounding += [(index, axis.size)] * (1 < extent != axis.size)
        self.reaches += [axis.size for axis in index_map.levels[0]]
        for axis in (axis for level in index_map.levels[1:] for axis in level):
            spans[axis.variable] = self._check(access, spans[axis.variable], axis.size, is_edge=axis in free)
        index_map, sequence = self.for_sequence(index_map, spans)
        for step in index_map.steps:
            spans[step.axis.variable] = self._follow(access, step, spans)

        indices = [spans[axis.variable].value for axis in index_map.source]
        if sequence is not None:
            ends = [(spans[axis.variable].value, axis.size) for axis in sequence.shorter]
            ends.append((indices[sequence.dim], sequence.length))
            access.conditions += ends
            access.edges += ends * (index_map.steps != ())
            indices[sequence.dim] += sequence.start
        self._merge(access, indices)
        computed = [v for span in given.values() for v in span.value.variables if v.kind == "run"]
        access.computed, access.blocks = [v.name for v in computed], [v.name for v in computed if is_block(v)]
        return access

    def _address(self, access: Access) -> tuple[str, set[int]]:
        """The pointers, and the axes of the tile along which they vary."""
        parts = [(each.index, each.stride) for each in access.dimensions]
        unused = set(access.blocks) - {variable.name for index, _ in parts for variable in index.variables}
        pointer = " + ".join([self._pointer(parts), *(f"0 * {name}" for name in sorted(unused))])
        vector = max(16 // self.dtype.itemsize, 1)
        for _, limit in access.conditions:
            if limit is not None:
                self.printer.name(limit)
        for value, measure in self.printer.measures.items():
            if value.variables & access.dense or any(value == stride for _, stride in parts):
                measure.useful_multiple = max(measure.useful_multiple, vector)
        return pointer, lanes_in([index for index, _ in parts])

    def _follow(self, access: Access, step: Step, spans: Mapping[Variable, Span]) -> Span:
        index = step.index
        for atom in index.atoms():
            if isinstance(atom, Call) and atom.operation == "<":  # Whether `expand` keeps this dimension.
                keeps, name = expression(term(atom)), self.parameter.name
                if self.facts.promise(~keeps, f"{name} is broadcast"):
                    index = ZERO
                elif self.facts.promise(keeps, f"{name} is not broadcast"):
                    index = index // atom
        span = index.fold(lambda v: spans[v] if v in spans else Span.of(term(v)), Span.combine, Span.of)
        if step.checked:
            return self._check(access, span, step.axis.size, step.is_tiling)
        self.reaches.append(step.axis.size)
        return span if on_host(span.value) else Span(span.value, Bounds.below(step.axis.size))

    def _check(self, access: Access, span: Span, size: Term, is_edge: bool) -> Span:
        """Masks the lanes where `span` is outside `size`, unless there can be none."""
        low, high = span.bounds.low, span.bounds.high
        message = f"every tile of {self.parameter.name} is whole"
        self.reaches.append(size)
        if not self.facts.at_most(ZERO, low, message):
            access.conditions.append((span.value, None))
            self.reaches += [] if low is None else [low * -1]
        if not self.facts.at_most(high, size - 1, message):
            access.conditions.append((span.value, size))
            access.edges += [(span.value, size)] * is_edge
            self.reaches += [] if high is None else [high]
        if span.bounds.exact is not None:
            return span
        tight = high is not None and (size - 1 - high).nonnegative
        return Span(span.value, Bounds(low if span.bounds.nonnegative else ZERO, high if tight else size - 1))

    def for_sequence(self, index_map: IndexMap, spans: dict[Variable, Span]) -> tuple[IndexMap, Ragged | None]:
        """The map for the sequence that `spans` lie in, if the argument is jagged. Its length is added to them."""
        dim, declared = self.parameter.jagged_dim, self.parameter.index_map
        if dim is None:
            return index_map, None
        start, length = self.sequence(index_map.source_indices({v: span.value for v, span in spans.items()})[0])
        symbol, shorter = declared.source[dim].size.atom, list[Axis]()
        if index_map is self.map and isinstance(symbol, Variable):
            spans[length.atom] = Span(length, Bounds(ZERO, self.map.source[dim].size))  # type: ignore[index]
            index_map, shorter = self.map.with_own_length(declared.substitute(self.facts.symbols | {symbol: length}))
        return index_map, Ragged(dim, start, length, shorter)

    def sequence(self, batch: Term) -> tuple[Term, Term]:
        """Where sequence `batch` of a jagged tensor starts, and how long it is."""
        printer, count = self.printer, self.map.source[0].size
        at = printer.name(batch)
        inside = f"({at} >= 0) & ({at} < {printer.name(count)})"
        start, end = (f"tl.load({self.offsets_pointer} + {at}{more}, {inside}, other=0)" for more in ("", " + 1"))
        steady = invariant(batch) and not lanes_in([batch])

        def define(text: str, suffix: str) -> Term:
            name = printer.hoist(text, suffix) if steady else printer.code.temporary(f"{printer.stem}_{suffix}", text)
            return term(Variable(name, "program" if steady else "run"))

        first = define(start, "start")
        return first, define(f"{end} - {first}", "length")

    def _merge(self, access: Access, indices: list[Term]) -> None:
        """Finds the access's dimensions. Those that `flatten` merged and that are contiguous need no division."""
        facts, name = self.facts, self.parameter.name
        groups: list[tuple[Term, int, Term]] = []
        for dim, (index, axis) in enumerate(zip(indices, self.map.source, strict=True)):
            if index == 0 or (self.parameter.jagged_dim and dim == 0):
                continue
            if groups and divisions(index):
                before, stride_dim, earlier = groups[-1]
                joined = rejoin(before * axis.size + index)
                if divisions(joined) < divisions(before + index):
                    if facts.equal(axis.size, term(1), f"dimension {dim} of {name} has size 1"):
                        groups[-1] = joined, stride_dim, earlier
                        continue
                    outer, inner = facts.raw_stride(self.parameter, stride_dim), facts.raw_stride(self.parameter, dim)
                    if facts.equal(
                        outer, inner * axis.size, f"dimensions {stride_dim} and {dim} of {name} are adjacent"
                    ):
                        groups[-1] = joined, dim, earlier * axis.size
                        continue
            groups.append((index, dim, axis.size))
        for index, dim, size in groups:
            stride = facts.stride(self.parameter, dim)
            access.dense |= size.variables if stride == 1 else set()
            access.dimensions += [Dimension(index, stride, size)] if stride != 0 else []

    def _pointer(self, parts: list[tuple[Term, Term]]) -> str:
        """What does not change within a loop is added to the base once, outside it."""
        steady, moving = [], []
        for index, stride in parts:
            still = Term({atoms: n for atoms, n in index.parts.items() if invariant(Term({atoms: n}))})
            steady.append((still, stride))
            moving.append((index - still, stride))
        fixed, change = self.offset(steady), self.offset(moving)
        if not (fixed and change):
            return f"{self.pointer} + ({fixed or change})" if fixed or change else self.pointer
        if all(factor > 0 for index, _ in parts for factor in index.parts.values()):
            return f"{self.printer.hoist(f'{self.pointer} + ({fixed})', 'start')} + ({change})"
        # Either part alone may overflow 32 bits where their sum does not.
        return f"{self.pointer} + ({self.printer.hoist(fixed, 'offsets')} + ({change}))"

    def offset(self, parts: Sequence[tuple[Term, Term]]) -> str:
        printer = self.printer
        texts = []
        for index, stride in parts:
            if index != 0 and stride != 0:
                text = printer.name(index) if invariant(index) else f"({printer.write(index)})"
                text = f"tl.cast({text}, tl.int64)" if self.wide and (stride.constant or 0) > 1 else text
                texts.append(text if stride == 1 else f"{text} * {printer.name(stride)}")
        return tidy(" + ".join(texts)) if texts else ""

    def _mask(self, conditions: list[tuple[Term, Term | None]]) -> str:
        printer = self.printer
        steady: list[str] = []
        moving: list[str] = []
        for index, limit in dict.fromkeys(conditions):
            text = f"({printer.name(index)} {'>= 0' if limit is None else '< ' + printer.name(limit)})"
            (steady if invariant(index + (limit or ZERO)) else moving).append(text)
        if steady and (moving or len(steady) > 1):
            steady = [printer.hoist(" & ".join(steady), "mask")]
        return " & ".join(steady + moving)

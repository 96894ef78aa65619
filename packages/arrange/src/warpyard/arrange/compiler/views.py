"""A parameter as the application sees it: a place among its levels, and what may be asked of that place."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from warpyard.core import expr

from ..dtype import language_name
from ..errors import NotSourceError
from ..symbolic.algebra import ZERO, Term, Variable, term
from ..symbolic.index_map import Axis, IndexMap
from .addressing import lane, rounded
from .arrays import Array
from .code import Touch, tidy
from .facts import expression
from .printer import is_block
from .spans import Bounds, Span
from .values import Language, Refusal, Runtime, bounds_of, is_index, is_scalar, known


def size_value(array: Array, size: Term) -> int | Runtime:
    if size.constant is not None:
        return size.constant
    array.reaches.append(size)
    array.printer.begin(array.parameter.local)
    return Runtime(_narrowed(array, tidy(array.printer.name(size)), size), Bounds.of(size), scalar=True, stable=True)


def _narrowed(array: Array, text: str, size: Term) -> str:
    """The application sees 32-bit integers wherever they fit, so that its types do not depend on the variant."""
    if array.wide and array.facts.assume(expression(size) < 2**30, f"a size of {array.parameter.name} is below 2**30"):
        return f"tl.cast({text}, tl.int32)"
    return text


def _offset_type(array: Array, stride: Term = ZERO) -> str:
    """Strides and offsets too have 32 bits in every variant, unless they or their products need more."""
    name, step = array.parameter.name, expression(stride)
    fits = (expr.extent(name) < 2**31) & (expr.maximum(step, -step) < 2**31)
    narrow = not array.wide or array.facts.assume(fits, f"{name} spans under 2**31 elements")
    return "tl.int32" if narrow else "tl.int64"


@dataclass(frozen=True)
class Method:
    call: Callable[..., Any]


@dataclass(frozen=True, eq=False)
class View:
    array: Array
    index_map: IndexMap
    levels: tuple[tuple[Axis, ...], ...]
    """The axes that are not indexed yet."""
    given: Mapping[Variable, Span]
    role: str = "parameter"
    """`parameter`; `block` once subscripts have reached the tile; `level` if reached through `.dtype`; `source`."""
    picks: tuple[tuple[Variable, int | str], ...] = ()
    """The axes that are indexed by a constant, or by a name that keeps its value."""

    @staticmethod
    def of(array: Array) -> View:
        return View(array, array.map, array.map.levels[1:] or ((),), {})

    def __str__(self) -> str:
        return self.array.parameter.local + {"source": ".source", "level": ".dtype"}.get(self.role, "")

    @property
    def loadable(self) -> bool:
        if self.role == "source":
            return not self.levels[0]
        return not any(self.levels[:-1]) and self.role != "level"

    @property
    def is_scalar(self) -> bool:
        indices = (variable for span in self.given.values() for variable in span.value.variables)
        return not self.levels[-1] and not any(map(is_block, indices))

    def touch(self, kind: str) -> Touch:
        distinct = self.index_map.distinct_axes()
        return Touch(kind, self.array, tuple(pick for pick in self.picks if pick[0] in distinct), self)

    def _check_loadable(self) -> None:
        if not self.loadable:
            raise Refusal(
                f"{self} is not one tile, so it cannot be loaded or stored; "
                + ("it only describes a level" if self.role == "level" else f"index it first, as in {self}[i]")
            )

    def load(self) -> str:
        self._check_loadable()
        return self.array.load(self.index_map, self.given, self.levels[-1])

    def store(self, value: str | float) -> str:
        self._check_loadable()
        return self.array.store(self.index_map, self.given, self.levels[-1], value)

    def atomic(self, name: str, operands: list[str | float], options: Mapping[str, str]) -> tuple[str, str]:
        self._check_loadable()
        return self.array.atomic(self.index_map, self.given, self.levels[-1], name, operands, options)

    @property
    def is_scattered(self) -> bool:
        """Whether an index may come from a tile, unlike a constant or the counter of a loop."""
        indices = ((v, span) for span in self.given.values() for v in span.value.variables if v.kind == "run")
        return any(is_block(v) or self.role == "source" or span.bounds == Bounds() for v, span in indices)

    def subscript(self, entries: tuple[Any, ...]) -> tuple[View, tuple[Any, ...]]:
        """The view at the integer `entries`, and the `None`s and `:`s that are left to apply to the loaded block."""
        if self.role == "level":
            raise Refusal(f"{self} only describes a level; index the parameter itself")
        levels, given = [list(level) for level in self.levels[:-1] if level] + [list(self.levels[-1])], dict(self.given)
        kept: list[Axis] = []
        left: list[Any] = []
        picks = list(self.picks)
        for entry in entries:
            if entry is None or isinstance(entry, slice):
                if len(levels) > 1 or self.role == "source" or entry not in (None, slice(None)):
                    raise Refusal(f"{self} takes integers here, and a tile also `:` and None; slice in the arrangement")
            if entry is not None and not levels[0]:
                raise Refusal(f"too many indices for {self}")
            if entry is None or isinstance(entry, slice):
                left.append(entry)
                kept += [] if entry is None else [levels[0].pop(0)]
                continue
            axis = levels[0].pop(0).variable
            given[axis] = self._index(entry)
            if type(pick := known(entry)) is int or pick.stable:
                picks.append((axis, pick if type(pick) is int else pick.text))
            if len(levels) > 1 and not levels[0]:
                del levels[0]
        levels[0] = kept + levels[0]
        role = "block" if len(levels) == 1 and self.role != "source" else self.role
        view = View(self.array, self.index_map, tuple(map(tuple, levels)), given, role, tuple(picks))
        return view, tuple(left) * (None in left)

    def _index(self, value: Any) -> Span:
        bounds = bounds_of(value)
        if bounds.exact is not None and is_scalar(value):
            return Span.of(bounds.exact)
        if not isinstance(value, Runtime):
            raise Refusal(f"an index of {self} must be an integer, not {value!r}")
        code = self.array.printer.code
        text = f"tl.cast({value.text}, tl.int64)" if self.array.wide else value.text
        if not (is_index(value) or value.stable or self.array.wide):
            text = f"({value.text}) + tl.zeros((), tl.int32)"  # A loaded index may be too narrow to be scaled.
        if not (value.stable and text.isidentifier()):
            text = code.temporary(f"{self.array.parameter.local}_at", text)
        variable = Variable(text, "run", nonnegative=False, detail="scalar" if value.scalar else "block")
        return Span(term(variable), Bounds() if bounds.exact else replace(bounds, loose=False))

    def attribute(self, name: str) -> Any:
        """`NotImplemented` if only the loaded block has it."""
        array, source = self.array, self.role == "source"
        if name == "shape":
            return self._shape()
        if name == "ndim":
            return len(self.levels[0])
        if name == "dtype":
            if len(self.levels) > 1:
                return replace(self, levels=self.levels[1:], role="level")
            return Language(f"tl.{language_name(array.dtype)}")
        if name == "source":
            return View(array, array.source_map, (array.map.source,), {}, "source")
        if name == "other":
            return array.parameter.source.other
        if name in ("stride", "data_ptr") and not source:
            message = f"{name}() belongs to the whole argument; write {array.parameter.local}.source.{name}()"
            raise NotSourceError(array.printer.code.origin.quote(message))
        method: dict[str, Callable[..., Any]] = {
            "size": self._size,
            "offsets": self._offsets,
            "stride": self._stride,
            "data_ptr": self.pointer,
        }
        return Method(method[name]) if name in method else NotImplemented

    def _shape(self) -> tuple[Any, ...]:
        if self.role == "block":
            return tuple(rounded(axis.size.constant or 0) for axis in self.levels[0])
        jagged = self.array.parameter.jagged_dim
        ragged = None if jagged is None else self.array.map.source[jagged]
        return tuple(self._length() if axis is ragged else size_value(self.array, axis.size) for axis in self.levels[0])

    def _length(self) -> Runtime:
        """The length of this program's sequence."""
        array = self.array
        single = {axis.variable: ZERO for level in array.map.levels for axis in level if axis.size == 1}
        batch = array.map.source_indices(single | {axis: span.value for axis, span in array.share.indices.items()})[0]
        if any(variable.kind == "axis" for variable in batch.variables):
            raise Refusal(f"{self} has no one shape here, as a program sees several of its sequences")
        array.printer.begin(array.parameter.local)
        return Runtime(f"tl.cast({array.sequence(batch)[1]}, tl.int32)", Bounds(ZERO), scalar=True)

    def _dimension(self, dim: Any, count: int) -> int:
        dim = known(dim)
        if type(dim) is not int or not -count <= dim < count:
            raise Refusal(f"the dimension of {self} must be a constant from {-count} to {count - 1}")
        return dim % count

    def _size(self, dim: Any = None) -> Any:
        return self._shape() if dim is None else self._shape()[self._dimension(dim, len(self.levels[0]))]

    def _stride(self, dim: Any) -> Runtime:
        array = self.array
        stride = array.facts.stride(array.parameter, self._dimension(dim, array.parameter.rank))
        array.measured = True
        element = _offset_type(array, stride)
        if stride.constant is not None:  # Typed like any other, so that arithmetic does not depend on the layout.
            return Runtime(f"tl.cast({stride}, {element})", Bounds.of(stride), scalar=True)
        measure = array.printer.measure(stride)
        measure.useful_multiple = max(16 // array.dtype.itemsize, 1)
        return Runtime(f"tl.cast({measure.name}, {element})" if array.wide else measure.name, scalar=True, stable=True)

    def pointer(self) -> Runtime:
        self.array.exposed = True
        return Runtime(self.array.pointer, scalar=True, stable=True)

    def _offsets(self, dim: Any = None) -> Runtime:
        """Unmasked, so nothing that holds only of live lanes may be used to simplify them."""
        array, tile = self.array, self.levels[-1]
        if self.role in ("source", "level") and not self.loadable:
            raise Refusal(f"{self} has no lanes; ask a tile for its offsets")
        spans = {**(array.share.indices if self.index_map is array.map else {}), **self.given}
        array.printer.begin(array.parameter.local)
        spans |= {axis.variable: Span.of(0) for level in self.levels[:-1] for axis in level if axis.size == 1}
        # A program sees one sequence of a jagged tensor, as its batch is tiled by 1.
        index_map, sequence = array.for_sequence(self.index_map, {a.variable: Span.of(0) for a in tile} | spans)
        indices = index_map.source_indices({axis: span.value for axis, span in spans.items()})
        array.reaches += [step.axis.size for step in self.index_map.steps]
        if dim is not None:
            dim = self._dimension(dim, len(indices))
            indices = [indices[dim]]
        axes = {variable for index in indices for variable in index.variables if variable.kind == "axis"}
        if axes - {axis.variable for axis in tile}:
            raise Refusal(f"these offsets differ from one tile of {self} to the next; write {self}[i].offsets(...)")
        lanes = {axis.variable: lane(axis, at, len(tile)) for at, axis in enumerate(tile)}
        if dim is None:
            if sequence is not None:
                indices[sequence.dim] += array.sequence(indices[0].substitute(lanes))[0]
            parts = [(i.substitute(lanes), array.facts.stride(array.parameter, d)) for d, i in enumerate(indices)]
            array.measured = True
            shape = tuple(rounded(axis.size.constant or 0) for axis in tile)
            text = f"{array.offset(parts) or 0} + tl.zeros({shape}, tl.int32)"
            text = f"tl.cast({text}, {_offset_type(array)})" if array.wide else text
            return Runtime(self._edged(text, tile, lanes))

        used = [axis for axis in tile if axis.variable in axes]
        along = [axis for axis in used if axis.size != 1] or used[:1]
        if len(along) == 1:
            lanes = {**dict.fromkeys(lanes, ZERO), along[0].variable: lane(along[0], 0, 1)}
        index = indices[0].substitute(lanes)
        ranges = {
            axis.variable: Span(axis.index, Bounds.below(term(rounded(axis.size.constant or 0)))) for axis in tile
        }
        bounds = Bounds() if sequence else self._unmasked_bounds({**ranges, **spans}, array.map.source[dim])
        text = f"tl.full((), {index}, tl.int32)" if index.constant is not None else array.printer.write(index)
        scalar = not along and not any(map(is_block, index.variables))
        text = self._edged(_narrowed(array, text, array.map.source[dim].size), along, lanes)
        return Runtime(text, Bounds() if bounds.exact else bounds, scalar)

    def _edged(self, offsets: str, along: Sequence[Axis], lanes: Mapping[Variable, Term]) -> str:
        if self.index_map is not self.array.map:
            return offsets
        kept = {at: lanes[axis.variable] for at, axis in enumerate(self.levels[-1]) if axis in along}
        return self.array.edged_offsets(offsets, self.given, kept)

    def _unmasked_bounds(self, spans: Mapping[Variable, Span], source: Axis) -> Bounds:
        found = {variable: span.bounds for variable, span in spans.items()}
        for step in self.index_map.steps:
            found[step.axis.variable] = step.index.fold(
                lambda v: found.get(v, Bounds()) if v.kind == "axis" else Bounds.of(term(v)),
                lambda operation, a, b: a.combine(operation, b),
                Bounds.of,
            )
        return found[source.variable]

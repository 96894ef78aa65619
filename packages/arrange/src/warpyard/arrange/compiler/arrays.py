"""Loads, stores and atomics of an array argument, as Triton text."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from warpyard.core import expr

from ..symbolic.algebra import Term, Variable
from ..symbolic.index_map import Axis, IndexMap
from . import tensor_maps
from .addressing import Access, Addresses, lane, lanes_in
from .code import DECLARED, EDGED, LIVE
from .facts import Facts
from .plan import Parameter
from .printer import Printer, invariant
from .spans import Span
from .tensor_maps import Box
from .values import literal


class Array(Addresses):
    def __init__(self, parameter: Parameter, facts: Facts, printer: Printer, reaches: list[Term], wide: bool) -> None:
        super().__init__(parameter, facts, printer, reaches, wide)
        self.marks_edges = False
        """Whether a scatter or an assertion needs to know which lanes hang over the edge."""
        self.boxes: dict[Box, str] | None = None
        """The tensor maps that its loads go through, by name, if they may."""
        self.read = self.written = self.exposed = self.measured = False
        """`exposed` says that the application holds the bare pointer, and `measured` that it holds strides."""

    def load(self, index_map: IndexMap, given: Mapping[Variable, Span], free: Sequence[Axis]) -> str:
        self.read = True
        access = self._locate(index_map, given, free)
        return self._edged(self._load_box(access) or self._load_lanes(access), access)

    def _load_lanes(self, access: Access) -> str:
        pointer, lanes = self._address(access)
        # Lanes that share an address are read once, unless their masks differ.
        repeat = not access.covered_by(lanes)
        if repeat and not lanes_in([index for index, _ in access.conditions]) <= lanes:
            pointer, repeat = f"tl.broadcast_to({pointer}, {access.shape})", False
        mask = self._mask(access.conditions)
        text = f"tl.load({pointer}, mask={mask}, other={self._other()})" if mask else f"tl.load({pointer})"
        return f"tl.broadcast_to({text}, {access.shape})" if repeat else text

    def store(
        self, index_map: IndexMap, given: Mapping[Variable, Span], free: Sequence[Axis], value: str | float
    ) -> str:
        if self.parameter.rank and self._is_unarranged and index_map is self.map:
            self.programs.require_one_each(self.parameter, self.map.levels[0])
        value = self._operand(value)
        pointer, mask, _ = self._destination(index_map, given, free, value)
        if self.dtype.kind == "bool":
            value = f"tl.cast({value}, tl.int1)"  # Triton's store would cast to a byte, which makes 0.5 and 256 false.
        return f"tl.store({pointer}, {value}{f', mask={mask}' * bool(mask)})"

    def atomic(
        self,
        index_map: IndexMap,
        given: Mapping[Variable, Span],
        free: Sequence[Axis],
        name: str,
        operands: Sequence[str | float],
        options: Mapping[str, str],
    ) -> tuple[str, str]:
        """The call, and its result as a template over what the call gives. Masked lanes give `other`, like a load."""
        self.read = True
        listed = list(map(self._operand, operands))
        pointer, mask, access = self._destination(index_map, given, free, listed[-1], options.get("mask"))
        listed.insert(0, pointer)
        if name == "atomic_cas":
            argument = self.parameter.name
            self.facts.require(expr.numel(argument) > 0, f"atomic_cas cannot take an empty {argument}")
            name, listed = "masked_cas", [self.pointer, *listed]
        listed += [f"mask={mask}"] * bool(mask) + [f"{key}={text}" for key, text in options.items() if key != "mask"]
        other = f"tl.cast({self._other()}, {{0}}.dtype)"
        result = self._edged(f"tl.where({mask}, {{0}}, {other})" if mask else "{0}", access)
        return f"{'' if name == 'masked_cas' else 'tl.'}{name}({', '.join(listed)})", result

    def _destination(
        self,
        index_map: IndexMap,
        given: Mapping[Variable, Span],
        free: Sequence[Axis],
        value: str,
        wanted: str | None = None,
    ) -> tuple[str, str, Access]:
        """Pointers in the tile's full shape, and their mask. An index counts only in the lanes where it is live."""
        self.written = True
        # A dilated tile, such as a diagonal, is not meant to cover its array.
        if self.is_spread and index_map is self.map and not any(step.is_dilated for step in index_map.steps):
            self.programs.require_covered(self.parameter, self.map.levels[0])
        access = self._locate(index_map, given, free)
        pointer, lanes = self._address(access)
        if not access.covered_by(lanes):
            pointer = f"tl.broadcast_to({pointer}, {access.shape})"
        masks = [self._mask(access.conditions), wanted and f"({wanted})"]
        if self.marks_edges:
            masks += [f"{LIVE}({name})" for name in access.computed] + [f"{DECLARED}({value})"] * bool(access.blocks)
        return pointer, " & ".join(filter(None, masks)), access

    def edged_offsets(self, text: str, spans: Mapping[Variable, Span], along: Mapping[int, Term]) -> str:
        """Marks offsets. `along` has the axes of the tile that they vary along, each with the lanes that it has."""
        if not self.marks_edges:
            return text
        first = {axis.variable: Span.of(0) for level in self.map.levels[1:] for axis in level}
        free = [axis for level in self.map.levels[1:][-1:] for axis in level if axis.variable not in spans]
        lanes = {lane(axis, at, len(free)).atom: along[at] for at, axis in enumerate(free) if at in along}
        access = self._locate(self.map, first | dict(spans), free)
        for conditions in access.edges, access.rounding:
            kept = [(index, limit) for index, limit in conditions if lanes_in([index]) <= set(along)]
            conditions[:] = [(index.substitute(lanes), limit) for index, limit in kept]  # type: ignore[arg-type]
        return self._edged(text, access)

    def _edged(self, text: str, access: Access) -> str:
        if not (self.marks_edges and access.edges):
            return text
        return f"{EDGED}({text}, {self._mask(access.edges)}, {self._mask(access.rounding) or None})"

    def _operand(self, value: str | float) -> str:
        return value if isinstance(value, str) else self._fraction(value)

    def _fraction(self, value: float) -> str:
        """Triton would round a bare constant to 32 bits on its way."""
        wide = self.dtype.itemsize == 8 and math.isfinite(value) and value != 0
        return f"tl.full((), {value!r}, tl.float64)" if wide else literal(value)

    def _other(self) -> str:
        other = 0 if self.parameter.source.other is None else self.parameter.source.other
        if self.dtype.kind == "float":
            return self._fraction(float(other))
        if self.dtype.kind == "bool":
            return literal(bool(other > 0))
        low, high = self.dtype.limits
        if not math.isfinite(other):
            return literal(high if other > 0 else low if other < 0 else 0)
        return literal((int(other) - low) % (high - low + 1) + low)

    def _load_box(self, access: Access) -> str | None:
        """Only what a loop streams is worth it."""
        if self.boxes is None or access.blocks or all(invariant(each.index) for each in access.dimensions):
            return None
        name, itemsize = self.parameter.name, self.dtype.itemsize
        if access.conditions and self._other() not in ("0", "0.0"):
            return None
        found = tensor_maps.match(access.dimensions, access.conditions, access.shape, itemsize)
        if not found or not self.facts.promise(found.box.needs(name, itemsize), f"{name} suits a tensor map"):
            return None
        box, printer = found.box, self.printer
        if box not in self.boxes:
            self.boxes[box] = printer.code.names.fresh(f"{self.parameter.local}_map")
        # Coordinates have 32 bits, and an application's own index may have more.
        corner = [
            printer.write(at) if invariant(at) else f"tl.cast({printer.write(at)}, tl.int32)" for at in found.corner
        ]
        text = f"{self.boxes[box]}.load([{', '.join(corner)}])"
        text += f".reshape{box.extents[-2:]}" * (len(box.extents) > 2) + ".trans()" * found.transposed
        return text + f".reshape{access.shape}" * (len(access.shape) > 2)

"""Element-wise computation. One instruction, `Map`, evaluates a scalar expression at every element."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..casts import bits_of, tile_cast
from ..codegen import Emitter, Registers
from ..dtypes import DataType, boolean, float32, int32, uint32
from ..program import (
    Const,
    Fact,
    Facts,
    Instruction,
    Layouts,
    RegisterTensor,
    Scalar,
    ScriptError,
    Tensor,
    Var,
    add,
    checks,
    current,
    distribution,
    instruction,
    scalar,
)
from ..program.kinds import is_half
from ..program.statements import Assign
from .layouts import annotate_layout


class Map(Instruction):
    """`value` is in terms of `elements`, one for each input, and of `axes`, the element's indices."""

    priority = 30

    def __init__(
        self,
        out: RegisterTensor,
        inputs: Sequence[RegisterTensor],
        elements: Sequence[Var],
        value: Scalar,
        axes: Sequence[Var] = (),
    ) -> None:
        super().__init__(inputs, [out])
        used = set(scalar.variables(value))
        self.elements, self.value = list(elements), value
        self.axes = list(axes) if any(axis in used for axis in axes) else []
        self.uniform = not inputs and not self.axes

    @property
    def uses(self) -> list[Var]:
        own = {*self.elements, *self.axes}
        return [var for var in scalar.variables(self.value) if var not in own]

    def _from(self, layout: Any) -> Layouts:
        return [*(distribution.broadcast_source(layout, tile.shape) for tile in self.inputs), layout]

    def follow(self) -> Layouts:
        out = self.outputs[0]
        if self.uniform:
            return None
        if out.layout is not None:
            return self._from(out.layout)
        whole = next((tile.layout for tile in self.inputs if tile.size == out.size and tile.layout is not None), None)
        return None if whole is None else self._from(whole.with_shape(out.shape))

    def seed(self) -> Layouts:
        out = self.outputs[0]
        known = [tile for tile in self.inputs if tile.layout is not None and tile.size > 1]
        if not known or out.layout is not None:
            return None
        return self._from(
            distribution.broadcast_result(max(known, key=lambda t: t.size).layout, out.shape, out.threads)
        )

    def emit(self, out: Emitter) -> None:
        tile = self.outputs[0]
        result, count = out.registers(tile), tile.layout.local_size
        sources = [(out.registers(each), _broadcast_slots(tile, each)) for each in self.inputs]
        in_order = list(range(count))
        tidy = result.dtype == result.cell or (result.cell.nbits == 32 and 32 % result.dtype.nbits == 0)
        staged = any(  # In place, a cell can be written at once only if no other cell's elements are read from it.
            held.name == result.name and not (tidy and slots == in_order and held.dtype == result.dtype)
            for held, slots in sources
        )
        if self.axes:
            values = self._by_position(out, sources)
        elif (words := self._by_word(out, sources)) is not None:
            return result.set_words(words, staged)
        else:
            values = self._by_slot(out, self.value, sources)
        return result.set(values, staged)

    def _by_slot(self, out: Emitter, value: Scalar, sources: list[tuple[Registers, list[int]]]) -> list[str]:
        marks: dict[Scalar, str] = {element: f"\0{at}\0" for at, element in enumerate(self.elements)}
        parts = out.printer.text(value, marks).split("\0")
        texts = []
        for slot in range(self.outputs[0].layout.local_size):
            row = list(parts)
            row[1::2] = [sources[int(at)][0].get(sources[int(at)][1][slot]) for at in parts[1::2]]
            texts.append("".join(row))
        return texts

    def _by_position(self, out: Emitter, sources: list[tuple[Registers, list[int]]]) -> list[str]:
        layout = self.outputs[0].layout
        first = [out.let(at, "at") for at in distribution.position(layout, out.thread)]
        texts = []
        for slot, place in enumerate(layout.slot_table):
            indices: dict[Scalar, Scalar] = {var: a + b for var, a, b in zip(self.axes, first, place, strict=True)}
            given: dict[Scalar, str] = {
                element: held.get(slots[slot]) for element, (held, slots) in zip(self.elements, sources, strict=True)
            }
            texts.append(out.printer.text(scalar.substitute(self.value, indices), given))
        return texts

    def _by_word(self, out: Emitter, sources: list[tuple[Registers, list[int]]]) -> list[str] | None:
        """The result a word at a time, where the elements that share a word can be computed together."""
        result, value = out.registers(self.outputs[0]), self.value
        dtype, count = result.dtype, result.count
        if result.dtype == result.cell:
            return None
        if isinstance(value, Const):
            stream = sum(bits_of(value.value, dtype) << slot * dtype.nbits for slot in range(count))
            return [f"{stream >> 32 * at & 0xFFFFFFFF:#x}u" for at in range(result.words)]
        operands = dict(zip(self.elements, sources, strict=True))
        if isinstance(value, Var) and value in operands:
            return operands[value][0].gather(operands[value][1])
        if not is_half(dtype):
            return None
        pairs = [(slot, min(slot + 1, count - 1)) for slot in range(0, count, 2)]

        def packed(node: Scalar) -> list[str]:
            if isinstance(node, Var) and node in operands:
                held, slots = operands[node]
                return [held.pair(slots[a], slots[b]) for a, b in pairs]
            if not any(var in operands for var in scalar.variables(node)):
                return [out.temp("u32", f"(u32){out.expr(node)} * 0x10001u", "both")] * len(pairs)
            if node.op in scalar.PACKED:
                return [out.printer.packed(node.op, dtype, *args) for args in zip(*map(packed, node.args), strict=True)]
            if node.op == "cast" and node.args[0].dtype == float32:
                wide = self._by_slot(out, node.args[0], sources)
                return [out.printer.call(f"round_{dtype.short_name}x2", wide[a], wide[b]) for a, b in pairs]
            halves = self._by_slot(out, node, sources)
            return [f"((u32){halves[a]} | (u32){halves[b]} << 16)" for a, b in pairs]

        return packed(value)


def _broadcast_slots(result: RegisterTensor, operand: RegisterTensor) -> list[int]:
    if operand.shape == result.shape:
        return list(range(result.layout.local_size))
    numbers, skip = distribution.slot_numbers(operand.layout), result.rank - operand.rank
    return [
        numbers[tuple(at if extent > 1 else 0 for at, extent in zip(place[skip:], operand.shape, strict=True))]
        for place in result.layout.slot_table
    ]


def broadcast_shape(tiles: Sequence[RegisterTensor]) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(*(tile.shape for tile in tiles))
    except ValueError:
        raise ScriptError(f"the shapes of {' and '.join(map(repr, tiles))} do not broadcast") from None


def elementwise(compute: Callable[..., Any], operands: Sequence[Any], out: Any = None) -> Any:
    """Applies `compute`, a function of scalars, across tiles, scalars and numbers."""
    for operand in operands:
        if isinstance(operand, Tensor) and not isinstance(operand, RegisterTensor):
            raise ScriptError(f"{operand!r} is in memory; load it into a tile, or read one element with .item()")
    tiles = [operand for operand in operands if isinstance(operand, RegisterTensor)]
    if not tiles and out is None:
        return compute(*operands)
    args = [Var("element", x.dtype) if isinstance(x, RegisterTensor) else current().snapshot(x) for x in operands]
    elements = [arg for arg, operand in zip(args, operands, strict=True) if isinstance(operand, RegisterTensor)]
    value = scalar.wrap(compute(*args))
    shape = broadcast_shape(tiles if out is None else [*tiles, checks.tile(out, "out")])
    for tile in tiles:
        note_widening(tile, value.dtype)
    return add(Map(checks.result(out, value.dtype, shape), tiles, elements, value)).outputs[0]


def note_widening(tile: RegisterTensor, dtype: DataType) -> None:
    if tile.wrapped_at is not None and dtype.nbits > tile.dtype.nbits:
        current().program.warn(
            f"this result wraps around in {tile.dtype} before it is widened, where NumPy's would not; convert the "
            f"operand with .to(int32) first, and the result with .to({tile.dtype}) if it should wrap",
            tile.wrapped_at,
        )


def converted(tile: RegisterTensor, target: Tensor) -> RegisterTensor:
    """`tile`, to be written to `target`. They must have one type, unless a number changed that of `tile`.

    So `integers * 2.0` can be stored among integers, as in Tilus, and is truncated there, as in NumPy.
    """
    if tile.former is None and tile.dtype != getattr(target, "former", None):
        checks.same_dtype(target, tile)
    return tile if tile.dtype == target.dtype else cast(tile, target.dtype)


def as_integers(value: Any) -> Any:
    """For indices and bitwise operators: a tile of integers that a number made a float is one of integers again."""
    if isinstance(value, RegisterTensor) and value.former is not None and value.dtype.is_float():
        return value if value.former.is_float() else cast(value, int32 if value.former == boolean else value.former)
    return value


def like(value: Any, dtype: DataType) -> Any:
    """A number or scalar converted to the type of the tile that it meets."""
    return value if isinstance(value, Tensor) else scalar.cast(value, dtype)


@instruction
def assign(dst: Any, src: Any) -> None:
    """Writes a tile, a scalar or a number into the tile `dst`, in place: every name for `dst` sees it."""
    if isinstance(src, Tensor):
        src = converted(checks.tile(src, "src"), checks.tile(dst, "dst"))
    if src is not dst:
        elementwise(lambda a: a, [like(src, checks.tile(dst, "dst").dtype)], dst)


@instruction
def broadcast_to(x: Any, shape: Sequence[int]) -> RegisterTensor:
    """A new tile of `shape`, in which the axes of extent 1 of `x` are repeated."""
    return elementwise(lambda a: a, [x], RegisterTensor(checks.tile(x).dtype, checks.shape(shape)))


class Declare(Instruction):
    """A tile with undefined contents."""

    uniform = True
    has_result = False

    def emit(self, out: Emitter) -> None:
        pass


def index_variables(shape: Sequence[int]) -> list[Var]:
    return [Var("index", int32, fact=Fact(1, 0, extent - 1)) for extent in shape]


def literal(value: Any, dtype: DataType) -> Scalar:
    """A plain number is a literal of `dtype`: a float clamps to the finite range, and an integer must fit."""
    if isinstance(value, Scalar) or (isinstance(value, float) and math.isnan(value)):
        return scalar.cast(value, dtype)
    if not scalar.is_number(value):
        raise ScriptError(f"init must be a number, a scalar or a function of the indices, not {scalar.describe(value)}")
    with warnings.catch_warnings(action="ignore"):
        return scalar.const(dtype(value), dtype)


@instruction
def register_tensor(dtype: DataType, shape: Any = None, init: Any = None, layout: Any = None) -> RegisterTensor:
    """A new tile. `init` is a number, a scalar, or a function of an element's indices; without it, it is undefined."""
    tile = RegisterTensor(
        checks.data_type(dtype), checks.shape(getattr(layout, "shape", None) if shape is None else shape)
    )
    if layout is not None:
        annotate_layout(tile, layout)
    if init is None:
        add(Declare([], [tile]))
    elif callable(init):
        axes = index_variables(tile.shape)
        add(Map(tile, [], [], scalar.cast(traced(init, axes), dtype), axes))
    else:
        add(Map(tile, [], [], literal(current().snapshot(init), dtype)))
    return tile


@instruction
def arange(start: Any, stop: Any = None, step: int = 1, *, dtype: DataType | None = None) -> RegisterTensor:
    """The integers of `range(start, stop, step)` as a tile. `start` may be a scalar, as in `arange(at, at + 64)`."""
    first, end = (scalar.index(bound, "a bound of arange") for bound in ((0, start) if stop is None else (start, stop)))
    length, stride = Facts().difference(end, first), checks.integer(step, "the step of arange")
    if length is None or not stride or not (count := len(range(0, length, stride))):
        raise ScriptError("arange needs a constant number of elements, at least one, as in arange(at, at + 64)")
    first = current().snapshot(scalar.cast(first, scalar.common_type(first.dtype, end.dtype)))
    return register_tensor(dtype or first.dtype, [count], lambda at: first + scalar.cast(at, first.dtype) * stride)


def traced(function: Callable[..., Any], axes: list[Var]) -> Any:
    """The function's value as one expression. The variables that it made from `axes` could not be declared outside."""
    body, known = current().scope.body, {axis: axis for axis in axes}
    first = len(body)
    value = function(*axes)
    if len(body) == first:
        return value
    kept = []
    for statement in body[first:]:
        used = [var for part in statement.scalars for var in scalar.variables(part)]
        if not any(var in known for var in used):
            kept.append(statement)
        elif isinstance(statement, Assign) and statement.declares:
            known[statement.var] = scalar.substitute(statement.value, known)  # type: ignore[assignment, arg-type]
        else:
            raise ScriptError("a function of indices can only compute with them; it cannot branch on them or load")
    body[first:] = kept
    return scalar.substitute(scalar.wrap(value), known)  # type: ignore[arg-type]


class Cast(Instruction):
    priority = 30

    def follow(self) -> Layouts:
        layout = self.inputs[0].layout or self.outputs[0].layout
        return [layout, layout]

    def emit(self, out: Emitter) -> None:
        source, result = out.registers(self.inputs[0]), out.registers(self.outputs[0])
        function = tile_cast(source.dtype, result.dtype, source.count)
        words = source.name
        if source.cell != uint32:
            words = out.printer.fresh("words")
            out.line(f"const u32 {words}[] = {{{', '.join(map(source.word, range(source.words)))}}};")
        converted = result.name if result.cell == uint32 else out.new_registers(uint32, result.words, "cast").name
        out.line(f"{out.need(*function)}({words}, {converted});")
        if converted != result.name:
            result.set_words([f"{converted}[{at}]" for at in range(result.words)])


@instruction
def cast(x: Any, dtype: DataType) -> Any:
    """A tile or a scalar converted to `dtype`. A tile that already has that type is returned as it is."""
    checks.data_type(dtype)
    if not isinstance(x, Tensor):
        return scalar.cast(x, dtype)
    x = checks.tile(x)
    if x.dtype == dtype:
        x.wrapped_at = None  # It is meant to have this type.
        return x
    current().truncates |= x.former is not None and x.dtype == float32 and dtype.is_integer() and dtype.nbits >= 32
    note_widening(x, dtype)
    if all(each.nbits >= 16 or each == boolean for each in (x.dtype, dtype)):
        return elementwise(lambda a: scalar.cast(a, dtype), [x])
    return add(Cast([x], [RegisterTensor(dtype, x.shape)])).outputs[0]

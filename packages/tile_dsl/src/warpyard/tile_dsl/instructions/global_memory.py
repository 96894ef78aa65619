"""Views of global memory, loads and stores."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from warpyard import core

from ..codegen import Emitter
from ..codegen.global_access import GlobalWindow
from ..dtypes import DataType, int64
from ..layout import GlobalLayout, global_row_major, global_strides
from ..program import (
    Fact,
    GlobalTensor,
    Instruction,
    Layouts,
    Program,
    RegisterTensor,
    Scalar,
    ScriptError,
    Var,
    add,
    checks,
    current,
    instruction,
    scalar,
)
from ..program.host import host_expression
from .elementwise import Map, converted, index_variables, like, traced
from .indexed import Indices, LoadIndexed, StoreIndexed, split_offsets
from .layouts import annotate_layout

_LOAD_HINTS = {None: "", "streaming": ".cs", "l2_only": ".cg", "read_only": ".nc", "no_allocate": ".L1::no_allocate"}
_MOST_RUN_BITS = 512
_STORE_HINTS = {None: "", "streaming": ".cs", "l2_only": ".cg", "no_allocate": ".L1::no_allocate"}


def _extents(values: Any, what: str) -> list[Any]:
    return [scalar.constant(current().snapshot(scalar.index(value, what))) for value in checks.sequence(values, what)]


def _as_it_is_now(layout: GlobalLayout) -> GlobalLayout:
    """The same layout, whatever is later assigned to the variables in it."""
    builder = current()

    def fixed(value: Any) -> Any:
        return scalar.constant(builder.snapshot(value))

    shape = tuple(map(fixed, layout.shape))
    if layout.strides is not None:
        return dataclasses.replace(global_strides(shape, [*map(fixed, layout.strides)]), size=fixed(layout.size))
    places = [Var("place", int64) for _ in shape]
    offset = scalar.wrap(traced(layout, places))
    offset = scalar.substitute(offset, {var: builder.snapshot(var) for var in scalar.variables(offset)})

    def at(indices: Sequence[Any]) -> Scalar:
        return scalar.substitute(offset, {var: scalar.widen(index) for var, index in zip(places, indices, strict=True)})

    return GlobalLayout(shape, fixed(layout.size), at)


def _layout(shape: Any, strides: Any, layout: Any) -> GlobalLayout:
    if layout is not None:
        if not isinstance(layout, GlobalLayout):
            raise ScriptError(f"layout must be a GlobalLayout, not {scalar.describe(layout)}")
        return _as_it_is_now(layout)
    extents = _extents(shape, "shape")
    return global_row_major(*extents) if strides is None else global_strides(extents, _extents(strides, "strides"))


def _is_confusable(held: DataType | None, viewed: DataType) -> bool:
    """Two floats of one width whose bits mean different numbers."""
    if held is None or not (held.is_float() and viewed.is_float()):
        return False
    return held.nbits == viewed.nbits and held.exponent_nbits != viewed.exponent_nbits


@instruction
def global_view(
    ptr: Any, *, dtype: DataType, shape: Any = None, strides: Any = None, layout: Any = None
) -> GlobalTensor:
    """The memory at `ptr` as a tensor: row-major, or with `strides` in elements, or under a `GlobalLayout`."""
    builder, nbytes = current(), checks.data_type(dtype).nbits // 8
    if not isinstance(ptr, Scalar) or not scalar.is_pointer(ptr.dtype):
        raise ScriptError(
            f"global_view needs a pointer, such as a parameter annotated ~{dtype}, not {scalar.describe(ptr)}"
        )
    if strides is not None or layout is not None:
        builder.program.strided.append(ptr)
    if _is_confusable(ptr.dtype.base, dtype):
        builder.program.warn(
            f"this reads the bits of {ptr.dtype.base} elements as {dtype}; write (~{dtype})(pointer) to mean that, "
            f"or view them as {ptr.dtype.base} and convert with .to({dtype})",
            builder.where,
        )
    source = ptr.args[0] if ptr.op == "cast" else ptr
    name = builder.program.arguments.get(source)  # type: ignore[call-overload]
    if name is not None and nbytes > 1 and scalar.is_pointer(source.dtype) and source.dtype.base != dtype:
        message = f"{name} is viewed as {dtype}, so its address must be a multiple of {nbytes}"
        builder.program.guards.append(core.Guard(core.expr.alignment(name) >= nbytes, message))
    view = GlobalTensor(dtype, builder.snapshot(ptr), _layout(shape, strides, layout))
    view.made_at = builder.where
    return view


class _Workspace(Instruction):
    repeatable = False

    def __init__(self, pointer: Var, nbits: Scalar, zeroed: bool) -> None:
        super().__init__()
        self.pointer, self.nbits, self.zeroed = pointer, nbits, zeroed

    @property
    def defines(self) -> Sequence[Var]:
        return (self.pointer,)

    def request(self, program: Program) -> None:
        nbytes = core.expr.div_ceil(host_expression(self.nbits, program, "the shape of a global_tensor"), 32) * 4
        program.parameters[self.pointer] = core.Workspace(nbytes, self.zeroed)

    def emit(self, out: Emitter) -> None:
        pass


@instruction
def global_tensor(dtype: DataType, shape: Any = None, *, layout: Any = None, requires_clean: bool) -> GlobalTensor:
    """A workspace that all blocks share. With `requires_clean` it starts as zeros, and the kernel must leave it so."""
    placed = _layout(shape, None, layout)
    pointer = Var("workspace", ~checks.data_type(dtype), fact=Fact(256, 0, 2**64 - 1))
    add(_Workspace(pointer, scalar.cast(placed.size, int64) * dtype.nbits, bool(requires_clean)))
    return GlobalTensor(dtype, pointer, placed)


class _Transfer(Instruction):
    def __init__(self, source: Any, result: Any, offsets: Any, dims: Any, hint: str) -> None:
        super().__init__([source], [result])
        self.memory = source if isinstance(source, GlobalTensor) else result
        self.starts, self.dims = checks.placement(self.memory, self.tiles[0].rank, offsets, dims)
        self.hint = hint

    def window(self) -> GlobalWindow:
        return GlobalWindow(self.facts, self.memory, self.starts, self.dims, self.tiles[0].shape)

    def seed(self) -> Layouts:
        """Runs are made long enough for the narrowest type that the tile is converted to or from, within reason."""
        tile, window = self.tiles[0], self.window()
        run, seen, pending = window.widest_run(), set(), [tile]
        while pending:
            each = pending.pop()
            if each not in seen and each.shape == tile.shape:
                seen.add(each)
                pending += [other for user in each.users for other in user.tiles]
                for other in (user.window() for user in each.users if isinstance(user, _Transfer)):
                    if other.axis == window.axis and other.widest_run() * tile.dtype.nbits <= _MOST_RUN_BITS:
                        run = max(run, other.widest_run())
        return [window.default_layout(tile.threads, run)]


class LoadGlobal(_Transfer):
    priority = 25

    def emit(self, out: Emitter) -> None:
        tile = self.outputs[0]
        self.window().load(out, tile.layout, out.registers(tile), self.hint)


class StoreGlobal(_Transfer):
    priority = 45

    def emit(self, out: Emitter) -> None:
        tile = self.inputs[0]
        self.window().store(out, tile.layout, out.registers(tile), self.hint)


class _Fill(Map):
    """Replaces the zeros that a load gave outside its source. There are none if each pair in `bounds` is in order."""

    bounds: list[tuple[Any, Any]]

    def emit(self, out: Emitter) -> None:
        if self.bounds and all(out.facts.at_most(low, high) for low, high in self.bounds):
            self.value, self.axes = self.elements[0], []
        super().emit(out)


def _filled(load: LoadGlobal | LoadIndexed, indices: Indices, other: Any, result: RegisterTensor) -> None:
    tile, axes = load.outputs[0], index_variables(result.shape)
    elements = [Var("element", each.dtype) for each in (tile, *indices.values())]
    given, tests, bounds = dict(zip(indices, elements[1:], strict=True)), [], []
    for axis, (start, extent) in enumerate(zip(load.starts, load.memory.shape, strict=True)):
        start = scalar.widen(start) if current().program.wide else start
        at, span = (axes[load.dims.index(axis)], tile.shape[load.dims.index(axis)]) if axis in load.dims else (0, 1)
        place = scalar.index(given.get(axis, at))
        tests += [place >= current().snapshot(-start), place < current().snapshot(extent - start)]
        bounds += [(0, load.starts[axis]), (load.starts[axis] + span, extent)]
    value = scalar.select(scalar.conjunction(tests), elements[0], current().snapshot(like(other, tile.dtype)))
    fill = _Fill(result, [tile, *indices.values()], elements, value, axes)
    fill.bounds = [] if indices else bounds
    add(fill)


@instruction
def load_global(
    src: Any,
    /,
    *,
    offsets: Sequence[Any],
    shape: Any = None,
    dims: Any = None,
    out: Any = None,
    layout: Any = None,
    cache: str | None = None,
    other: Any = None,
) -> RegisterTensor:
    """The tile of `shape` that starts at `offsets`, whose axis k runs along axis `dims[k]` of `src`.

    An offset may be a tile of indices, which then chooses the rows: `offsets=[tokens, column]`. Elements outside `src`
    read as the number or scalar `other`, or as zero. `cache` is "streaming", "l2_only", "no_allocate" or "read_only".
    """
    checks.tensor(src, GlobalTensor, "the source of load_global")
    extents = checks.shape(getattr(layout if out is None else out, "shape", None) if shape is None else shape)
    result, hint = checks.result(out, src.dtype, extents), _LOAD_HINTS[checks.choice(cache, list(_LOAD_HINTS), "cache")]
    if other is not None and (
        not scalar.is_value(other) or (scalar.wrap(other).dtype.is_float() > src.dtype.is_float())
    ):
        raise ScriptError(f"other must be a number or a scalar that {src.dtype} holds, not {scalar.describe(other)}")
    fills = other is not None and repr(scalar.constant(other)) not in ("0", "0.0", "False")
    tile = RegisterTensor(src.dtype, extents) if fills else result
    if layout is not None:
        annotate_layout(result, layout)
    offsets, indices = split_offsets(src, extents, offsets, dims)
    load = LoadIndexed(src, tile, offsets, dims, indices) if indices else LoadGlobal(src, tile, offsets, dims, hint)
    load.hint = hint
    add(load)
    if fills:
        _filled(load, indices, other, result)
    return result


@instruction
def store_global(dst: Any, src: Any, *, offsets: Sequence[Any], dims: Any = None, cache: str | None = None) -> None:
    """Writes the tile `src` where `load_global` would read it. Elements outside `dst` are skipped.

    Where a tile of indices names one row twice, each element there comes from either.
    """
    src = converted(checks.tile(src, "src"), checks.tensor(dst, GlobalTensor, "dst"))
    hint = _STORE_HINTS[checks.choice(cache, list(_STORE_HINTS), "cache")]
    offsets, indices = split_offsets(dst, src.shape, offsets, dims)
    store = StoreIndexed(dst, src, offsets, dims, indices) if indices else StoreGlobal(src, dst, offsets, dims, hint)
    store.hint = hint
    add(store)

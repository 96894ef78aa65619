"""Reductions: within each thread, then across the lanes of a warp, then across warps through shared memory."""

from __future__ import annotations

import math
from typing import Any

from ..codegen import Emitter, transfers
from ..codegen.registers import join_bits
from ..codegen.values import ctype, from_bits, to_bits
from ..dtypes import boolean, float32, int32
from ..program import (
    Code,
    Instruction,
    Layouts,
    RegisterTensor,
    ScriptError,
    add,
    checks,
    current,
    distribution,
    instruction,
    scalar,
)
from .elementwise import assign, cast


class Reduce(Instruction):
    priority = 35

    def __init__(self, op: str, source: RegisterTensor, result: RegisterTensor, axes: list[int]) -> None:
        super().__init__([source], [result])
        self.op, self.axes = op, axes
        kept = [axis for axis in range(source.rank) if axis not in axes]
        self.places = [
            None if axis in axes else axis if result.rank == source.rank else kept.index(axis)
            for axis in range(source.rank)
        ]
        """The axis of the result that each axis of the source becomes."""

    def follow(self) -> Layouts:
        source, result = self.tiles
        if source.layout is None:
            return None
        return [source.layout, distribution.remap(source.layout, result.shape, self.places)]

    def seed(self) -> Layouts:
        source, result = self.tiles
        if result.layout is None or result.size == 1:
            return None
        kept = result.layout.with_shape([1 if axis in self.axes else n for axis, n in enumerate(source.shape)])
        return [distribution.broadcast_result(kept, source.shape, source.threads), None]

    def _combine(self, out: Emitter, values: list[str]) -> str:
        """Pairwise, which is both more accurate and a shorter chain than one after another."""
        dtype = self.inputs[0].dtype
        while len(values) > 1:
            pairs = zip(values[::2], values[1::2], strict=False)
            merged = [out.expr(scalar.binary(self.op, *(Code(text, dtype) for text in pair))) for pair in pairs]
            values = merged + values[2 * len(merged) :]
        return values[0]

    def _steps(self) -> tuple[list[int], list[tuple[int, int]]]:
        """The distance of each shuffle, and the (size, weight) of each digit of the thread number that is left."""
        weight, rest, shuffled = 1, [], []
        for size, axis, _ in reversed(distribution.thread_digits(self.inputs[0].layout)):
            inner, by_lanes = 1, axis in self.axes and self.group.whole_warps
            while by_lanes and 16 % (weight * inner) == 0 and size // inner % 2 == 0:
                shuffled.append(weight * inner)
                inner *= 2
            if axis in self.axes and size > inner:
                rest.append((size // inner, weight * inner))
            weight *= size
        return shuffled, rest

    def scratch_bytes(self) -> int:
        count = math.prod(size for size, _ in self._steps()[1])
        return self.outputs[0].size * count * self.inputs[0].dtype.nbits // 8 if count > 1 else 0

    def emit(self, out: Emitter) -> None:
        source, result = self.tiles
        held, dtype = out.registers(source), source.dtype
        numbers = distribution.slot_numbers(result.layout)
        members: list[list[str]] = [[] for _ in numbers]
        for slot, place in enumerate(source.layout.slot_table):
            target = [0] * result.rank
            for axis, at in zip(self.places, place, strict=True):
                if axis is not None:
                    target[axis] = at
            members[numbers[tuple(target)]].append(held.get(slot))
        partial = [out.temp(ctype(dtype), self._combine(out, values), "partial") for values in members]
        shuffled, rest = self._steps()
        for distance in shuffled:
            for name in partial:
                other = out.printer.fresh("other")
                fetch = f"{ctype(dtype)} {other} = {_shuffled(name, dtype, distance)};"
                out.line(f"{fetch} {name} = {self._combine(out, [name, other])};")
        if rest:
            partial = self._across_warps(out, partial, rest, sum(shuffled))
        out.registers(result).set(partial)

    def _across_warps(self, out: Emitter, partial: list[str], digits: list[tuple[int, int]], lanes: int) -> list[str]:
        """Row e of the scratch memory gathers the partial results for element e."""
        source, result = self.tiles
        count, column, weight = math.prod(size for size, _ in digits), scalar.wrap(0), 1
        for size, place in digits:
            column, weight = column + out.thread // place % size * weight, weight * size
        nbytes = source.dtype.nbits // 8
        memory = out.scratch(self.scratch_bytes())
        strides = [math.prod(result.shape[axis + 1 :]) * count for axis in range(result.rank)]

        def offset(indices: Any) -> Any:
            return sum(at * stride for at, stride in zip(indices, strides, strict=True))

        first = out.let(memory + offset(distribution.position(result.layout, out.thread)) * nbytes, "row")
        rows = [offset(place) for place in result.layout.slot_table]
        writes = (distribution.copy_number(source.layout, out.thread, out.group.size) == 0) & (out.thread & lanes == 0)
        with out.only_if(writes):
            for name, row in zip(partial, rows, strict=True):
                transfers.store_element(out, first, column + row, source.dtype, name)
        out.sync()
        width = math.gcd(count * nbytes, 16) * 8
        totals = []
        for row in rows:
            gathered = out.new_registers(source.dtype, count, "partials")
            pieces = [
                p
                for at in range(0, count * nbytes * 8, width)
                for p in transfers.load(out, first + row * nbytes + at // 8, width)
            ]
            gathered.set_words(join_bits(pieces))
            totals.append(self._combine(out, [gathered.get(at) for at in range(count)]))
        return totals


def _shuffled(name: str, dtype: Any, distance: int) -> str:
    return from_bits(dtype, f"__shfl_xor_sync(0xffffffffu, {to_bits(dtype, name)}, {distance})")


def reduce(op: str, x: Any, dim: Any, keepdim: bool, out: Any) -> RegisterTensor:
    tile = checks.tile(x)
    axes = list(range(tile.rank)) if dim is None else checks.axes(dim, tile.rank)
    shape = [1 if axis in axes else n for axis, n in enumerate(tile.shape) if keepdim or axis not in axes]
    if tile.dtype.nbits >= 32 or (tile.dtype == boolean and op != "add"):
        if out is None or tile.former is None:
            return add(Reduce(op, tile, checks.result(out, tile.dtype, shape), axes)).outputs[0]
        assign(checks.result(out, checks.tile(out).dtype, shape), reduce(op, tile, axes, keepdim, None))
        return out
    result = reduce(op, cast(tile, float32 if tile.dtype.is_float() else int32), axes, keepdim, None)
    result = result if tile.dtype == boolean else cast(result, tile.dtype)
    if op in ("add", "mul") and tile.dtype.kind in ("int", "uint") and result.size < tile.size:
        result.wrapped_at = current().where
    if out is not None:
        assign(checks.result(out, result.dtype, shape), result)
    return result if out is None else out


_RESULTS = {
    **{"sum": "sum", "prod": "product", "max": "greatest element", "min": "least element"},
    **{"any": "logical or", "all": "logical and"},
}


def _offer(name: str, op: str) -> None:
    def function(x: Any, dim: Any = None, *, keepdim: bool = False, out: Any = None) -> RegisterTensor:
        if name in ("any", "all") and checks.tile(x).dtype != boolean:
            raise ScriptError(f"{name} needs a boolean tile, not {x!r}; compare it with something")
        return reduce(op, x, dim, keepdim, out)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"The {_RESULTS[name]} along the axes `dim`, or along all. `keepdim` leaves them with extent 1."
    instruction(function)


for _name, _op in {"sum": "add", "prod": "mul", "max": "max", "min": "min", "any": "or", "all": "and"}.items():
    _offer(_name, _op)

"""Running sums, products and the like along one axis of a tile, whatever its layout."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..codegen import Emitter, transfers
from ..codegen.values import from_bits, to_bits
from ..dtypes import DataType, float32, int32
from ..program import (
    Code,
    Const,
    Instruction,
    Layouts,
    RegisterTensor,
    Scalar,
    ScriptError,
    add,
    checks,
    current,
    distribution,
    instruction,
)
from ..program.scalar import binary, const, limits, select
from .elementwise import assign, cast

_OPERATIONS = ("add", "mul", "max", "min", "and", "or", "xor")


class Level(NamedTuple):
    """A digit of the index along the axis: of the slot number, or of the thread number with this place value."""

    step: int
    size: int
    thread_weight: int | None


def identity_of(op: str, dtype: DataType) -> Const:
    lowest, highest = (-math.inf, math.inf) if dtype.is_float() else limits(dtype)
    return const({"mul": 1, "max": lowest, "min": highest, "and": -1}.get(op, 0), dtype)


class Scan(Instruction):
    """Works outwards through the digits of the index.

    After the digits below `step`, each element knows what precedes it within its run of `step` elements, and each
    thread knows the totals of the runs that it has a part in. The next digit scans those totals: in registers, by
    shuffles or through shared memory, as the digit is one of the slot, the lane or the warp.
    """

    priority = 35

    def __init__(self, op: str, source: RegisterTensor, axis: int, exclusive: bool, identity: Scalar) -> None:
        super().__init__([source], [RegisterTensor(source.dtype, source.shape)])
        self.op, self.axis, self.exclusive, self.identity = op, axis, exclusive, identity

    def follow(self) -> Layouts:
        layout = self.inputs[0].layout or self.outputs[0].layout
        return layout and [layout, layout]

    def levels(self) -> Iterator[Level]:
        layout, weight = self.inputs[0].layout, 1
        yield from (Level(step, size, None) for size, axis, step in layout.slot_digits if axis == self.axis)
        for size, axis, step in reversed(distribution.thread_digits(layout)):
            if axis == self.axis:
                lanes = math.gcd(size, 32 // weight) if 32 % weight == 0 else 1
                parts = Level(step, lanes, weight), Level(step * lanes, size // lanes, weight * lanes)
                yield from (part for part in parts if part.size > 1)
            weight *= size

    def in_warp(self, size: int, weight: int) -> bool:
        return self.group.whole_warps and 32 % (size * weight) == 0

    def scratch_bytes(self) -> int:
        """The first digit that crosses warps has the most runs left to exchange."""
        runs = self.inputs[0].layout.local_size
        for _, size, weight in sorted(self.levels()):
            if weight is None:
                runs //= size
            elif not self.in_warp(size, weight):
                return runs * self.group.size * self.identity.dtype.nbytes
        return 0

    def combine(self, out: Emitter, earlier: Scalar, later: Scalar) -> Scalar:
        if earlier is self.identity or later is self.identity:
            return later if earlier is self.identity else earlier
        return out.let(binary(self.op, earlier, later), "scan")

    def by_shuffles(self, out: Emitter, totals: list[Scalar], size: int, weight: int) -> list[tuple[Scalar, Scalar]]:
        """For each total: what the threads before this one hold, and what they all hold."""
        digit, found = out.let(out.thread // weight % size, "digit"), []
        for total in totals:
            before = self.identity
            for distance in (1 << bit for bit in range(size.bit_length() - 1)):
                shuffled = f"__shfl_xor_sync(0xffffffffu, {to_bits(total.dtype, out.expr(total))}, {distance * weight})"
                other = out.let(Code(from_bits(total.dtype, shuffled), total.dtype), "other")
                before = out.let(select(digit & distance, self.combine(out, other, before), before), "before")
                total = self.combine(out, total, other)
            found.append((before, total))
        return found

    def by_memory(self, out: Emitter, totals: list[Scalar], size: int, weight: int) -> list[tuple[Scalar, Scalar]]:
        dtype, threads, found = self.identity.dtype, out.group.size, []
        memory, digit = out.scratch(len(totals) * threads * dtype.nbytes), out.let(out.thread // weight % size, "digit")
        for row, total in enumerate(totals):
            transfers.store_element(out, memory, row * threads + out.thread, dtype, out.expr(total))
        out.sync()
        for row in range(len(totals)):
            before = total = self.identity
            for peer in range(size):
                offset = row * threads + out.thread + (peer - digit) * weight
                before = out.let(select(digit == peer, total, before), "before")
                total = self.combine(out, total, out.let(transfers.load_element(out, memory, offset, dtype)))
            found.append((before, total))
        return found

    def emit(self, out: Emitter) -> None:
        source, held = self.inputs[0], out.registers(self.inputs[0])
        values = [out.let(Code(held.get(slot), source.dtype)) for slot in range(held.count)]
        prefixes = [self.identity] * held.count
        runs = {place: ([slot], values[slot]) for slot, place in enumerate(source.layout.slot_table)}
        for step, size, weight in sorted(self.levels()):
            merged: dict[Any, tuple[list[int], Scalar]] = {}
            if weight is not None:
                exchange = self.by_shuffles if self.in_warp(size, weight) else self.by_memory
                exchanged = iter(exchange(out, [runs[place][1] for place in sorted(runs)], size, weight))
            for place, (slots, total) in sorted(runs.items()):
                if weight is None:
                    start = place[self.axis] // (step * size) * step * size
                    place = (*place[: self.axis], start, *place[self.axis + 1 :])
                    earlier, before = merged.get(place, ([], self.identity))
                    merged[place] = earlier + slots, self.combine(out, before, total)
                else:
                    before, total = next(exchanged)
                    merged[place] = slots, total
                for slot in slots:
                    prefixes[slot] = self.combine(out, before, prefixes[slot])
            runs = merged
        if not self.exclusive:
            prefixes = [self.combine(out, *pair) for pair in zip(prefixes, values, strict=True)]
        out.registers(self.outputs[0]).set([out.expr(value) for value in prefixes])


@instruction
def scan(x: Any, dim: int, *, op: str, exclusive: bool = False, out: Any = None) -> RegisterTensor:
    """Types narrower than 32 bits accumulate in 32. A running sum of booleans is int32."""
    dtype, op = checks.tile(x).dtype, checks.choice(op, _OPERATIONS, "op")
    (axis,) = checks.axes(checks.integer(dim, "dim"), x.rank)
    if dtype.is_float() and op in ("and", "or", "xor"):
        raise ScriptError(f"a scan with {op!r} needs integers, not {dtype}")
    working = dtype if dtype.nbits >= 32 else float32 if dtype.is_float() else int32
    identity = const(identity_of(op, working if dtype.is_float() else dtype).value, working)
    result = add(Scan(op, cast(x, working), axis, bool(exclusive), identity)).outputs[0]
    if dtype.kind == "bool" and op == "add":  # It counts, as `sum` does.
        result.former = dtype
    elif working != dtype:
        result = cast(result, dtype)
        result.wrapped_at = current().where if op in ("add", "mul") and dtype.is_integer() else None
    if out is None:
        return result
    assign(checks.result(out, checks.tile(out).dtype if result.former else dtype, x.shape), result)
    return out


@instruction
def cumsum(x: Any, dim: int, *, exclusive: bool = False, out: Any = None) -> RegisterTensor:
    """The running sum along `dim`. With `exclusive`, each element is left out of its own."""
    return scan(x, dim=dim, op="add", exclusive=exclusive, out=out)


@instruction
def cumprod(x: Any, dim: int, *, exclusive: bool = False, out: Any = None) -> RegisterTensor:
    """The running product along `dim`. With `exclusive`, each element is left out of its own."""
    return scan(x, dim=dim, op="mul", exclusive=exclusive, out=out)

"""Matrix products: `mma.sync` where the types and the shape allow, and plain multiply-adds otherwise."""

from __future__ import annotations

import math
from typing import Any

from ..codegen import Emitter, Registers
from ..codegen.exchange import stage, staged_bytes
from ..codegen.shared_access import SharedAccess
from ..codegen.transfers import operand_list
from ..codegen.values import ctype
from ..dtypes import DataType, float32, int32
from ..layout import AtomicMmaConfig, AtomicMmaConfigs, RegisterLayout
from ..program import Instruction, Layouts, RegisterTensor, ScriptError, add, checks, current, distribution, instruction
from ..program.distribution import Digit
from .elementwise import assign, cast, register_tensor

_M, _N = 0, 1
_MOST_OPERANDS = 96


class Dot(Instruction):
    """Operands a, b, c and the result, which all follow from how the threads share out the result."""

    priority = 10

    @property
    def extents(self) -> tuple[int, int, int]:
        return (*self.outputs[0].shape, self.inputs[0].shape[1])


class TensorCoreDot(Dot):
    atom: AtomicMmaConfig

    def _warps(self, layout: RegisterLayout, fragment: RegisterLayout) -> list[Digit] | None:
        """The digits of the warp number, if the lanes hold `fragment`s."""
        warps, lanes = distribution.split(distribution.thread_digits(layout), 32) or ([], [])
        if tuple(lanes) != distribution.thread_digits(fragment):
            return None
        if any(axis is not None and step % fragment.shape[axis] for _, axis, step in warps):
            return None
        return [(max(self.outputs[0].threads // distribution.period(layout), 1), None, 1), *warps]

    def _share_out(self, warps: list[Digit], axis: int) -> list[Digit]:
        """Gives the warps that held copies of an operand different parts of the result's other axis."""
        step, unit, shared = self.extents[axis], self.atom.lc.shape[axis], []
        for size, along, old in warps:
            taken = math.gcd(size, step // unit) if along is None else 1
            step //= taken
            shared += [(size // taken, along, old), (taken, axis, step)]
        return shared

    def _layouts(self, warps: list[Digit]) -> Layouts:
        def tiled(shape: tuple[int, ...], fragment: RegisterLayout, axes: tuple[int, ...]) -> RegisterLayout:
            digits = [(size, axis, step) if axis in axes else (size, None, 1) for size, axis, step in warps]
            return distribution.complete(shape, [*digits, *fragment.thread_digits], fragment.slot_digits)

        a, b, c, _ = self.tiles
        result = tiled(c.shape, self.atom.lc, (_M, _N))
        return [tiled(a.shape, self.atom.la, (_M,)), tiled(b.shape, self.atom.lb, (_N,)), result, result]

    def follow(self) -> Layouts:
        a, b, c, d = self.tiles
        for tile in (d, c):
            if tile.layout is not None and (warps := self._warps(tile.layout, self.atom.lc)) is not None:
                return self._layouts(warps)
        for tile, fragment, axis in ((a, self.atom.la, _M), (b, self.atom.lb, _N)):
            warps = None if tile.layout is None else self._warps(tile.layout, fragment)
            if warps is not None and all(along in (None, axis) for _, along, _ in warps):
                return self._layouts(self._share_out(warps, 1 - axis))
        return None if any(tile.layout is None for tile in self.tiles) else self.seed()

    def seed(self) -> Layouts:
        (m, n, _), count = self.extents, self.group.size // 32
        if self.outputs[0].threads and self.outputs[0].threads % 32 == 0:
            count = self.outputs[0].threads // 32
        grids = [
            (rows, math.gcd(count // rows, n // self.atom.n))
            for rows in range(1, count + 1)
            if count % rows == 0 and m // self.atom.m % rows == 0
        ]
        chained = self._feeds_left_operand()
        rows, columns = min(grids, key=lambda g: (-g[0] * g[1], chained and g[1], m // g[0] + n // g[1]))
        return self._layouts([(rows, _M, m // rows), (columns, _N, n // columns)])

    def _feeds_left_operand(self) -> bool:
        """As in attention. Each warp should then hold whole rows, so that the next product finds them in place."""
        seen, pending = set(), [self.outputs[0]]
        while pending:
            tile = pending.pop()
            if tile not in seen and tile.shape == self.outputs[0].shape:
                seen.add(tile)
                if any(isinstance(user, Dot) and user.inputs[0] is tile for user in tile.users):
                    return True
                pending += [made for user in tile.users for made in user.outputs if isinstance(made, RegisterTensor)]
        return False

    def emit(self, out: Emitter) -> None:
        a, b, c, d = map(out.registers, self.tiles)
        if d.name in (a.name, b.name) or d.cell.nbits != 32:
            raise ScriptError("the result of dot cannot share registers with its first two operands")
        if d.name != c.name:
            d.copy(c, range(d.count))
        fragments = self.atom.la, self.atom.lb, self.atom.lc
        words = [f.local_size * held.dtype.nbits // 32 for f, held in zip(fragments, (a, b, d), strict=True)]
        first_a, first_b, first_d = (
            {place: at * count for at, place in enumerate(tile.layout.slot_table[:: fragment.local_size])}
            for tile, fragment, count in zip(self.tiles, fragments, words, strict=False)
        )
        result = operand_list(0, words[2])
        operands = operand_list(words[2], words[0]), operand_list(words[2] + words[0], words[1])
        text = f"{self.atom.instruction} {result}, {', '.join(operands)}, {result};"
        for k in range(0, self.extents[2], self.atom.k):
            for (row, column), first in first_d.items():
                inputs = [("r", a.word(first_a[row, k] + at)) for at in range(words[0])]
                inputs += [("r", b.word(first_b[k, column] + at)) for at in range(words[1])]
                out.asm(text, [d.target(first + at) for at in range(words[2])], inputs)


class PlainDot(Dot):
    """Each thread takes the whole of the rows and the columns that meet in its elements.

    If those are more than fit in registers, the operands wait in shared memory and are read a few k at a time.
    """

    def _operands(self, layout: RegisterLayout, depth: int) -> list[RegisterLayout]:
        m, n, _ = self.extents
        threads = distribution.thread_digits(layout)
        return [
            distribution.complete(shape, [(size, axis if on == axis else None, step) for size, on, step in threads])
            for shape, axis in (((m, depth), _M), ((depth, n), _N))
        ]

    def _fits(self, layout: RegisterLayout) -> bool:
        return sum(operand.local_size for operand in self._operands(layout, self.extents[2])) <= _MOST_OPERANDS

    def _from(self, layout: RegisterLayout) -> Layouts:
        result = distribution.complete(layout.shape, distribution.thread_digits(layout))
        return [*(self._operands(result, self.extents[2]) if self._fits(result) else [None, None]), result, result]

    def follow(self) -> Layouts:
        layout = self.outputs[0].layout or self.inputs[2].layout
        return None if layout is None else self._from(layout)

    def seed(self) -> Layouts:
        (m, n, _), count = self.extents, self.outputs[0].threads
        grids = [(rows, math.gcd(count // rows, n)) for rows in range(1, count + 1) if count % rows == 0 == m % rows]
        rows, columns = min(grids, key=lambda g: (-g[0] * g[1], m // g[0] + n // g[1]))
        run = math.gcd(n // columns, distribution.full_run(self.inputs[1].dtype.nbits))
        return self._from(distribution.complete((m, n), [(rows, _M, 1), (columns, _N, run)]))

    def scratch_bytes(self) -> int:
        return 0 if self._fits(self.outputs[0].layout) else staged_bytes(*self.inputs[:2])

    def emit(self, out: Emitter) -> None:
        a, b, c, d = map(out.registers, self.tiles)
        layout, depth = self.outputs[0].layout, self.extents[2]
        total = _array(out, c)
        if self._fits(layout):
            _multiply_add(out, a, b, total, depth)
        else:
            step = math.gcd(depth, 4)
            slices = self._operands(layout, step)
            staged = stage(out, [(a, self.inputs[0].layout, None), (b, self.inputs[1].layout, None)])
            with out.repeat(depth // step, "k") as k:
                parts = [out.new_registers(a.dtype, each.local_size, "operand") for each in slices]
                for whole, corner, each, part in zip(
                    staged, ([0, k * step], [k * step, 0]), slices, parts, strict=True
                ):
                    SharedAccess(out.facts, whole.view(corner, [0, 1], each.shape), each).load(out, part)
                _multiply_add(out, parts[0], parts[1], total, step)
        d.set([f"{total}[{slot}]" for slot in range(d.count)])


def _array(out: Emitter, held: Registers) -> str:
    """A copy that loops can index."""
    name = out.printer.fresh("matrix")
    out.line(f"{ctype(held.dtype)} {name}[] = {{{', '.join(map(held.get, range(held.count)))}}};")
    return name


def _multiply_add(out: Emitter, a: Registers, b: Registers, total: str, depth: int) -> None:
    rows, columns, left, right = a.count // depth, b.count // depth, _array(out, a), _array(out, b)
    with out.repeat(depth, "k", True) as k, out.repeat(rows, "i", True) as i, out.repeat(columns, "j", True) as j:
        ik, kj, ij = map(out.expr, (i * depth + k, k * columns + j, i * columns + j))
        out.line(f"{total}[{ij}] += {left}[{ik}] * {right}[{kj}];")


def _atom(operand: DataType, total: DataType, m: int, n: int, k: int) -> AtomicMmaConfig | None:
    builder = current()
    group = builder.scope.group
    if (group is not None and not group.whole_warps) or (
        operand.nbits == 8 and operand.is_float() and builder.target.number < 89
    ):
        return None
    fitting = (
        atom
        for atom in AtomicMmaConfigs.all()
        if (atom.operand_type, atom.acc_type) == (operand, total) and m % atom.m == n % atom.n == k % atom.k == 0
    )
    return next(fitting, None)


@instruction
def dot(a: Any, b: Any, c: Any = None, *, acc_dtype: DataType | None = None, out: Any = None) -> RegisterTensor:
    """`a @ b + c`, on tensor cores where types and shapes allow. Without `c`, the sum has the type `acc_dtype`."""
    if checks.tile(a, "a").dtype != checks.tile(b, "b").dtype:
        a, b = (cast(x, x.former) if x.former is not None and x.former.is_float() else x for x in (a, b))
    checks.same_dtype(a, b)
    if a.rank != 2 or b.rank != 2 or a.shape[1] != b.shape[0]:
        raise ScriptError(f"dot multiplies (m, k) by (k, n), not {a!r} by {b!r}")
    (m, k), n = a.shape, b.shape[1]
    if c is None:
        if acc_dtype is None:
            raise ScriptError("dot needs either c or acc_dtype")
        c = register_tensor(dtype=acc_dtype, shape=[m, n], init=0)
    if checks.tile(c, "c").shape != (m, n) or acc_dtype not in (None, c.dtype):
        raise ScriptError(f"the product is {acc_dtype or c.dtype}[{m}, {n}], which cannot be added to {c!r}")
    result = checks.result(out, c.dtype, c.shape)
    if (atom := _atom(a.dtype, c.dtype, m, n, k)) is not None:
        if any(result.storage is operand.storage for operand in (a, b)):
            assign(result, dot(a, b, c))  # The operands are still read after the first atom is written.
        else:
            add(TensorCoreDot([a, b, c], [result])).atom = atom
    elif c.dtype.nbits >= 32:
        add(PlainDot([cast(a, c.dtype), cast(b, c.dtype), c], [result]))
    else:
        wide = dot(a, b, cast(c, float32 if c.dtype.is_float() else int32))
        assign(result, cast(wide, c.dtype))
    return result

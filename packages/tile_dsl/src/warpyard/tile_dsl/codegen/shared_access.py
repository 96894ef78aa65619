"""Moving a tile between registers and shared memory.

The offset of every element in every thread is tabulated. The table shows how wide an access can be, whether
`ldmatrix` fits, which accesses lie a constant apart and so share an address register, and the bank conflicts.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..layout import RegisterLayout, Swizzle
from ..program import Facts, Scalar, SharedTensor, distribution
from ..program.scalar import wrap
from . import transfers
from .emitter import Emitter
from .registers import Registers, join_bits


def read_element(out: Emitter, view: SharedTensor, indices: Sequence[Any], order: str = "") -> Scalar:
    offset = view.root.root_layout(*view.root_indices(indices))
    return transfers.load_element(out, out.shared_start(view.root), offset, view.dtype, order=order)


def write_element(out: Emitter, view: SharedTensor, indices: Sequence[Any], value: str, mask: Any = True) -> None:
    offset = view.root.root_layout(*view.root_indices(indices))
    transfers.store_element(out, out.shared_start(view.root), offset, view.dtype, value, mask)


@dataclass(frozen=True)
class Plan:
    """Accesses of `width` bits over the slots of `layout`; 0 means one sub-byte element at a time."""

    layout: RegisterLayout
    width: int
    matrices: int = 0
    """If not 0, `ldmatrix` or `stmatrix` moves this many words at once."""
    transposed: bool = False


class SharedAccess:
    def __init__(self, facts: Facts, view: SharedTensor, layout: RegisterLayout, start_alignment: int = 16) -> None:
        self.view, self.layout, self.memory = view, layout, view.root.root_layout
        self.nbits, self.swizzle = view.dtype.nbits, self.memory.optional_swizzle
        self.period = 1 << self.swizzle.base + self.swizzle.bits + self.swizzle.shift if self.swizzle else 1
        """Moving by a multiple of this many elements leaves the swizzle's pattern as it is."""
        known = [facts.value(offset) for offset in view.offsets]
        self.fixed = [value or 0 for value in known]
        self.moving = [offset if value is None else 0 for offset, value in zip(view.offsets, known, strict=True)]
        grains = [self._grain(axis, facts.divisor(view.offsets[axis])) for axis, n in enumerate(known) if n is None]
        self.separable = None not in grains
        """Whether the run-time offsets move all elements alike, before the swizzle."""
        self.grain = math.gcd(*(grain or 0 for grain in grains))
        parent = view.root.parent
        if parent is not None:
            start_alignment = SharedAccess(facts, parent, distribution.replicated([1] * parent.rank)).alignment // 8
        self.limit = math.gcd(8 * start_alignment, self.grain * self.nbits) if self.separable else self.nbits
        """The widest access, in bits, that the run-time offsets leave aligned."""
        self._tables: dict[RegisterLayout, Any] = {}

    @property
    def alignment(self) -> int:
        """Of the view's first element, in bits."""
        return math.gcd(self.limit, self.memory(*self.fixed) * self.nbits)

    def _grain(self, axis: int, step: int) -> int | None:
        modes, extent = self.memory.axis_modes[axis], self.memory.shape[axis]
        if len(modes) <= 1:
            return step * modes[0].stride if modes else 0
        span = self.view.shape[self.view.dims.index(axis)] if axis in self.view.dims else 1
        offsets = self.memory.slice([axis]).offset(np.arange(extent))
        starts, within = np.arange(0, extent - span + 1, step)[:, None], np.arange(span)
        additive = (offsets[starts + within] == offsets[starts] + offsets[within]).all()
        return int(np.gcd.reduce(offsets[starts], axis=None)) if additive else None

    def _offset(self, indices: Sequence[Any], from_corner: bool = False) -> Any:
        """Before the swizzle. `from_corner` takes the view to begin where its tensor does."""
        placed = [0] * len(self.fixed) if from_corner else list(self.fixed)
        for axis, position in zip(self.view.dims, indices, strict=True):
            placed[axis] = position + placed[axis]
        return self.memory.offset(*placed)

    def table(self, layout: RegisterLayout) -> Any:
        """[thread, slot] -> element offset, before the swizzle and less the run-time offsets."""
        if layout not in self._tables:
            threads = np.arange(math.lcm(distribution.period(layout), 32))[:, None]
            slots = np.array(layout.slot_table).T
            indices = [first + slots[axis] for axis, first in enumerate(distribution.position(layout, threads))]
            self._tables[layout] = self._offset(indices) + np.zeros((len(threads), layout.local_size), int)
        return self._tables[layout]

    def _allows(self, width: int) -> bool:
        chunk = math.lcm(width, self.nbits) // self.nbits
        return self.limit % width == 0 and (self.swizzle is None or (1 << self.swizzle.base) % chunk == 0)

    def width(self, layout: RegisterLayout) -> int:
        table = self.table(layout)
        for width in transfers.WIDTHS:
            run = math.lcm(width, self.nbits) // self.nbits
            if width == self.nbits:
                return width
            if layout.local_size % run == 0 and self._allows(width):
                runs = table.reshape(len(table), -1, run)
                if not (runs[:, :, 0] * self.nbits % width).any() and (np.diff(runs) == 1).all():
                    return width
        return 0

    @cached_property
    def vectors(self) -> Plan:
        best = Plan(self.layout, self.width(self.layout))
        for axis, along in enumerate(self.view.dims):
            modes = self.memory.axis_modes[along]
            if best.width < 128 and modes and modes[-1].stride == 1:
                reordered, _ = distribution.run_first(self.layout, axis)
                if (width := self.width(reordered)) > best.width:
                    best = Plan(reordered, width)
        return best

    def plan(self, matrices: bool) -> Plan:
        """`matrices` says whether `ldmatrix` or `stmatrix` may be used."""
        best = self.vectors
        if not matrices or best.width == 128 or not self._allows(128) or 32 % self.nbits:
            return best
        for layout in dict.fromkeys([self.layout, best.layout]):
            for transposed in (False, True):
                count = self._matrices(layout, transposed)
                if count * 32 > best.width:
                    return Plan(layout, 128, count, transposed)
        return best

    def _matrices(self, layout: RegisterLayout, transposed: bool) -> int:
        """Lane l receives word l % 4 of a 16-byte row l // 4; transposed, element l // 4 of rows 2 (l % 4) and next."""
        per_word = 32 // self.nbits
        if layout.local_size % per_word or (transposed and per_word != 2):
            return 0
        words = layout.local_size // per_word
        table = self.table(layout).reshape(-1, 8, 4, words, per_word)
        if transposed:
            rows, expected = table[:, :1], np.arange(8)[:, None, None, None]
        else:
            rows, expected = table[:, :, :1, :, :1], np.arange(4 * per_word).reshape(4, 1, per_word)
        if (rows * self.nbits % 128).any() or (table != rows + expected).any():
            return 0
        # Lanes work out their rows' slots from the bits of their number, which needs the slots to be binary digits.
        for count in (4, 2):
            if words % count == 0 and self._binary_slots(layout, count * per_word):
                return count
        return 1 if self._binary_slots(layout, per_word) else 0

    @staticmethod
    def _binary_slots(layout: RegisterLayout, count: int) -> bool:
        return distribution.split(layout.slot_digits, count) is not None

    def _rows(self, plan: Plan, thread: Any) -> tuple[Any, Any]:
        """The thread and the slot (within an access) that begin the row whose address `thread` gives."""
        lane, first = thread % 32, thread // 32 * 32
        slot = lane // 8 % plan.matrices * (32 // self.nbits)
        return (first + lane % 8 // 2, slot + lane % 2) if plan.transposed else (first + lane % 8 * 4, slot)

    def _run(self, plan: Plan) -> int:
        return (plan.matrices * 32 or math.lcm(plan.width, self.nbits) or self.nbits) // self.nbits

    def starts(self, plan: Plan) -> Any:
        """[thread, access] -> the offset that the thread supplies."""
        table, firsts = self.table(plan.layout), np.arange(0, plan.layout.local_size, self._run(plan))
        if not plan.matrices:
            return table[:, firsts]
        threads, slots = self._rows(plan, np.arange(len(table)))
        return table[threads[:, None], slots[:, None] + firsts]

    def cost(self, plan: Plan) -> float:
        """Passes through the 32 banks that one warp makes, plus a little for each instruction."""
        starts = self.starts(plan)[:32]
        words = (self.swizzle(starts[:, 0]) if self.swizzle else starts[:, 0]) * self.nbits // 32
        lanes = 32 // max(plan.width // 32, 1)
        phases = [set(words[at : at + lanes].tolist()) for at in range(0, 8 * plan.matrices or 32, lanes)]
        passes = sum(max(np.bincount([word % 32 for word in phase])) for phase in phases)
        return float(starts.shape[1] * (passes + 1) * (1 if plan.width else 4))

    def _first(self, plan: Plan, thread: Any, let: Callable[[Any], Any] = lambda value: value) -> list[Any]:
        """The position in the tile at which a thread's first access begins."""
        thread, slot = self._rows(plan, thread) if plan.matrices else (thread, 0)
        first = distribution.position(plan.layout, let(thread))
        return [let(a + b) for a, b in zip(first, plan.layout.slot_indices(slot), strict=True)]

    def _relations(self, plan: Plan, starts: Any) -> list[tuple[int, int] | None]:
        """For each access, the bits to flip in a thread's offset from the corner and what to add then, if that serves.

        Slices of one tensor then share a few address registers, which the assembler keeps and does not compute again.
        """
        swizzle = self.swizzle or Swizzle(0, 0, 0)
        first = self._first(plan, np.arange(len(starts)))
        corner = swizzle(self._offset(first, from_corner=True) + np.zeros(len(starts), int))
        flips = np.arange(1 << swizzle.bits) << swizzle.base
        rests = starts.T[:, None] - (corner ^ flips[:, None])
        return [
            (int(flips[even.argmax()]), int(rest[even.argmax(), 0])) if even.any() else None
            for rest, even in zip(rests, (rests == rests[:, :, :1]).all(2), strict=True)
        ]

    def addresses(self, out: Emitter, plan: Plan) -> Iterator[Scalar]:
        """The address of each access. The parts that depend only on the thread can be hoisted out of loops."""
        first = self._first(plan, out.thread, lambda value: out.let(value, "at"))
        base, starts, run = out.shared_start(self.view.root), self.starts(plan), self._run(plan)
        shift = out.let(self.memory.offset(*self.moving), "shift") if self.separable else wrap(0)
        after = self.grain % self.period == 0
        if self.swizzle and after:
            starts = self.swizzle(starts)
        relations = self._relations(plan, starts) if self.separable and after and self.nbits >= 8 else None

        def anchor(offset: Any, flip: int = 0) -> Scalar:
            offset = self.swizzle(out.let(offset)) if self.swizzle else offset
            address = out.let(base + self._bytes(offset ^ flip if flip else offset), "address")
            return out.let(address + self._bytes(shift), "address") if after else address

        anchors: dict[Any, tuple[Scalar, int]] = {}
        key: Any
        for access, column in enumerate(starts.T):
            if relations and (relation := relations[access]):
                key, origin = relation
                if key not in anchors:
                    anchors[key] = anchor(wrap(self._offset(first, from_corner=True)), key), 0
            else:
                origin = int(column[0])
                key = ((column - origin).tobytes(), 0 if after else origin % self.period) if self.separable else access
                if key not in anchors:
                    indices = [a + b for a, b in zip(first, plan.layout.slot_table[access * run], strict=True)]
                    if self.separable:
                        offset = wrap(self._offset(indices)) + (0 if after else shift)
                    else:
                        offset = self.memory.offset(*self.view.root_indices(indices))
                    anchors[key] = anchor(offset), origin
            address, anchored = anchors[key]
            yield address + self._bytes(origin - anchored)

    def _bytes(self, elements: Any) -> Any:
        return elements * (self.nbits // 8) if self.nbits >= 8 else elements * self.nbits // 8

    def _elements(self, out: Emitter) -> Iterator[list[Any]]:
        first = [out.let(at, "at") for at in distribution.position(self.layout, out.thread)]
        return ([a + b for a, b in zip(first, slot, strict=True)] for slot in self.layout.slot_table)

    def _matrix_opcode(self, verb: str, plan: Plan) -> str:
        return f"{verb}matrix.sync.aligned.m8n8.x{plan.matrices}{'.trans' * plan.transposed}.shared.b16"

    def load(self, out: Emitter, registers: Registers) -> None:
        plan = self.plan(out.group.whole_warps)
        if not plan.width:
            return registers.set([out.expr(read_element(out, self.view, at)) for at in self._elements(out)])
        pieces = []
        for address in self.addresses(out, plan):
            if plan.matrices:
                name = out.printer.fresh("v")
                out.line(f"u32 {name}[{plan.matrices}];")
                words = [f"{name}[{at}]" for at in range(plan.matrices)]
                text = f"{self._matrix_opcode('ld', plan)} {transfers.operand_list(0, len(words))}, [%{len(words)}];"
                out.asm(text, [("=r", word) for word in words], [address])
                pieces += [(word, 32) for word in words]
            else:
                for at in range(0, self._run(plan) * self.nbits, plan.width):
                    pieces += transfers.load(out, address + at // 8, plan.width)
        return fill(registers, self.layout, plan.layout, join_bits(pieces))

    def store(self, out: Emitter, registers: Registers) -> None:
        copy = distribution.copy_number(self.layout, out.thread, out.group.size)
        _, lanes = distribution.split(distribution.thread_digits(self.layout), 32) or ((), ())
        distinct = math.prod(size for size, axis, _ in lanes if axis is not None) == 32
        plan = self.plan(out.group.whole_warps and out.target.number >= 90 and distinct)
        with out.only_if(copy == 0):
            if not plan.width:
                for slot, indices in enumerate(self._elements(out)):
                    write_element(out, self.view, indices, registers.get(slot))
                return
            ordered, run = reordered(registers, self.layout, plan.layout), self._run(plan) * self.nbits
            for access, address in enumerate(self.addresses(out, plan)):
                if plan.matrices:
                    text = f"{self._matrix_opcode('st', plan)} [%0], {transfers.operand_list(1, plan.matrices)};"
                    out.asm(text, [], [address, *(("r", word) for word in chunk(ordered, access * run, run))])
                else:
                    for at in range(0, run, plan.width):
                        transfers.store(
                            out, address + at // 8, plan.width, chunk(ordered, access * run + at, plan.width)
                        )


def chunk(registers: Registers, start: int, width: int) -> list[str]:
    return [registers.bits(at, min(width, 32), clean=False) for at in range(start, start + width, 32)]


def slot_map(wanted: RegisterLayout, held: RegisterLayout) -> list[int]:
    """For two layouts with the same threads: the slot of `held` that has each slot of `wanted`."""
    numbers = distribution.slot_numbers(held)
    return [numbers[position] for position in wanted.slot_table]


def reordered(registers: Registers, held: RegisterLayout, wanted: RegisterLayout) -> Registers:
    if held.slot_digits == wanted.slot_digits:
        return registers
    made = registers.out.new_registers(registers.dtype, registers.count)
    made.copy(registers, slot_map(wanted, held))
    return made


def fill(registers: Registers, layout: RegisterLayout, order: RegisterLayout, words: Sequence[str]) -> None:
    """Gives a tile of `layout` the `words` that were read in the slot order of `order`."""
    if layout.slot_digits == order.slot_digits:
        return registers.set_words(words)
    read = registers.out.new_registers(registers.dtype, registers.count)
    read.set_words(words)
    return registers.copy(read, slot_map(layout, order))

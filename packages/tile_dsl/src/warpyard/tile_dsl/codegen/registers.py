"""One thread's share of a tile: an array that is only ever indexed by constants, and so stays in registers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

from ..dtypes import uint32
from .values import constraint, ctype, from_bits, to_bits

Piece = tuple[str, int]
"""Some bits of a stream: a `u32` with zeros above them, and how many they are."""

# The assembler folds this form, unlike a byte permutation, into the operand of a packed multiply or add.
_TWICE = """\
static __device__ __forceinline__ u32 {name}(u32 x) {{
  asm("{{ .reg .b16 l, h; mov.b32 {{l, h}}, %0; mov.b32 %0, {{{half}, {half}}}; }}" : "+r"(x)); return x;
}}"""


class Output(Protocol):
    """The part of an `Emitter` that registers are written with."""

    def lines(self, statements: Sequence[str]) -> None: ...
    def temp(self, held: str, text: str | None = None, hint: str = "") -> str: ...
    def need(self, name: str, definition: str) -> str: ...
    def new_registers(self, dtype: Any, count: int, hint: str = "") -> Registers: ...


def join_bits(pieces: Sequence[Piece]) -> list[str]:
    """The words of the little-endian stream made of `pieces`."""
    words: list[list[str]] = [[] for _ in range(-(-sum(width for _, width in pieces) // 32))]
    position = 0
    for text, width in pieces:
        word, shift = divmod(position, 32)
        words[word].append(f"({text} << {shift})" if shift else text)
        if shift + width > 32:
            words[word + 1].append(f"({text} >> {32 - shift})")
        position += width
    return [parts[0] if len(parts) == 1 else f"({' | '.join(parts)})" for parts in words]


class Registers:
    """`count` slots of `dtype`, seen as one bit stream and kept in an array of `cell`.

    Elements below 32 bits are packed into `uint32` cells, so that a view, which shares the array, costs nothing.
    Booleans have a cell each, which lets the compiler keep them in predicates.
    """

    def __init__(self, out: Output, name: str, dtype: Any, count: int, cell: Any = None) -> None:
        self.out, self.name, self.dtype, self.count = out, name, dtype, count
        self.cell = cell or (dtype if dtype.nbits >= 32 or dtype.kind == "bool" else uint32)
        self.nbits = count * dtype.nbits
        self.words = -(-self.nbits // 32)
        self.cells = -(-self.nbits // self.cell.nbits)

    def viewed(self, dtype: Any) -> Registers:
        return Registers(self.out, self.name, dtype, self.nbits // dtype.nbits, self.cell)

    def word(self, at: int) -> str:
        """Bits 32 `at` onwards, as a `u32`. Those past the last element are undefined."""
        if self.cell.nbits == 32:
            return to_bits(self.cell, f"{self.name}[{at}]")
        if self.cell.nbits == 64:
            return f"(u32)({to_bits(self.cell, f'{self.name}[{at // 2}]')} >> {at % 2 * 32})"
        return join_bits([(f"(u32){self.name}[{cell}]", 8) for cell in range(4 * at, min(4 * at + 4, self.cells))])[0]

    def bits(self, start: int, width: int, clean: bool = True) -> str:
        """Up to 32 bits of the stream, with zeros above them if `clean`."""
        at, shift = divmod(start, 32)
        text = self.word(at)
        if shift + width > 32:
            text = f"__funnelshift_r({text}, {self.word(at + 1)}, {shift})"
        elif shift:
            text = f"({text} >> {shift})"
        return text if not clean or width == 32 or shift + width == 32 else f"({text} & {(1 << width) - 1:#x}u)"

    def get(self, slot: int) -> str:
        dtype = self.dtype
        if dtype == self.cell:
            return f"{self.name}[{slot}]"
        if dtype.nbits == 64:
            return from_bits(dtype, f"((u64){self.word(2 * slot + 1)} << 32 | {self.word(2 * slot)})")
        return from_bits(dtype, self.bits(slot * dtype.nbits, dtype.nbits, clean=False))

    def gather(self, slots: Sequence[int]) -> list[str]:
        """The words of the stream made of these slots."""
        width, runs = self.dtype.nbits, [[slots[0], 0]]
        for slot in slots:
            if slot != sum(runs[-1]):
                runs.append([slot, 0])
            runs[-1][1] += 1
        if width == 16 and len(runs) > 1:
            return [self.pair(*slots[at : at + 2]) for at in range(0, len(slots), 2)]
        pieces = []
        for first, count in runs:
            for at in range(0, count * width, 32):
                taken = min(32, count * width - at)
                pieces.append((self.bits(first * width + at, taken), taken))
        return join_bits(pieces)

    def pair(self, low: int, high: int | None = None) -> str:
        """Two 16-bit slots in one word."""
        high = low if high is None else high
        if low % 2 == 0 and high == low + 1:
            return self.word(low // 2)
        if low == high:
            name, half = (("low_twice", "l"), ("high_twice", "h"))[low % 2]
            return f"{self.out.need(name, _TWICE.format(name=name, half=half))}({self.word(low // 2)})"
        selector = (0x10, 0x32)[low % 2] | (0x5400, 0x7600)[high % 2]
        return f"__byte_perm({self.word(low // 2)}, {self.word(high // 2)}, {selector:#x})"

    def operand(self, at: int) -> tuple[str, str]:
        """Word `at` as an input of inline PTX: (constraint, text)."""
        if self.cell.nbits == 32 and ctype(self.cell) == (ctype(self.dtype) if self.dtype.nbits == 32 else "u32"):
            return constraint(self.cell), f"{self.name}[{at}]"
        return ("f", from_bits(self.dtype, self.word(at))) if ctype(self.dtype) == "float" else ("r", self.word(at))

    def target(self, at: int, mode: str = "+") -> tuple[str, str]:
        """Word `at` as an output of inline PTX. PTX lets a register's type differ from that of the instruction."""
        assert self.cell.nbits == 32
        return mode + constraint(self.cell), f"{self.name}[{at}]"

    def _write(self, cells: Sequence[tuple[int, str]], staged: bool) -> None:
        if staged:
            cells = [(at, self.out.temp(ctype(self.cell), text)) for at, text in cells]
        self.out.lines([f"{self.name}[{at}] = {text};" for at, text in cells])

    def set_words(self, words: Sequence[str], staged: bool = False) -> None:
        """Writes the whole stream. `staged` computes everything first, for words that read these very registers."""
        if self.cell.nbits == 32:
            cells = [from_bits(self.cell, word) for word in words]
        elif self.cell.nbits == 64:
            cells = [
                from_bits(self.cell, f"((u64){b} << 32 | {a})") for a, b in zip(words[::2], words[1::2], strict=True)
            ]
        else:
            cells = [from_bits(self.cell, f"({words[at // 4]} >> {at % 4 * 8})") for at in range(self.cells)]
        self._write(list(enumerate(cells)), staged)

    def set(self, values: Sequence[str], staged: bool = False) -> None:
        """Writes every slot."""
        width = self.dtype.nbits
        if self.dtype == self.cell:
            return self._write(list(enumerate(values)), staged)
        codes = [to_bits(self.dtype, value) for value in values]
        if width == 64:
            return self.set_words([f"(u32)({code} >> {shift})" for code in codes for shift in (0, 32)], staged)
        return self.set_words(join_bits([(code, width) for code in codes]), staged)

    def copy(self, source: Registers, slots: Sequence[int]) -> None:
        """Slot k becomes `source`'s slot `slots[k]`."""
        staged = source.name == self.name
        if self.dtype == self.cell == source.cell:
            self.set([source.get(slot) for slot in slots], staged)
        else:
            self.set_words(source.gather(slots), staged)

    def update(self, values: dict[int, str]) -> None:
        """Writes some slots, and keeps the rest."""
        if self.dtype == self.cell:
            return self._write(list(values.items()), staged=False)
        width = self.dtype.nbits
        if self.cell.nbits != 32 or 32 % width:
            return self.set([values.get(slot) or self.get(slot) for slot in range(self.count)], staged=True)
        per_word, cells = 32 // width, []
        for at in sorted({slot // per_word for slot in values}):
            slots = range(at * per_word, min((at + 1) * per_word, self.count))
            pieces = [(to_bits(self.dtype, values.get(slot) or self.get(slot)), width) for slot in slots]
            cells.append((at, from_bits(self.cell, join_bits(pieces)[0])))
        return self._write(cells, staged=False)

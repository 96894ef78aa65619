"""Single loads and stores, in either state space."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..dtypes import int32, uint32, uint64
from ..program import Code, Const, Scalar
from ..program.scalar import advance, cast, is_pointer, wrap
from .emitter import Emitter, Operand
from .registers import Piece
from .values import from_bits, to_bits

WIDTHS = (128, 64, 32, 16, 8)
_SUFFIXES = {128: "v4.b32", 64: "v2.b32", 32: "b32", 16: "u16", 8: "u8"}


def moved(address: Scalar, nbytes: Any) -> Scalar:
    """A global address is a pointer, and a shared one a 32-bit integer."""
    return advance(address, nbytes) if is_pointer(address.dtype) else address + nbytes


def _space(address: Scalar) -> str:
    return "global" if is_pointer(address.dtype) else "shared"


def operand_list(first: int, count: int) -> str:
    return "{" + ", ".join(f"%{first + at}" for at in range(count)) + "}"


def guarded(out: Emitter, text: str, outputs: Sequence[Any], inputs: Sequence[Operand], mask: Any = True) -> None:
    """An instruction under a predicate: unlike a branch, that lets neighbouring loads be issued together."""
    test = wrap(mask)
    if not isinstance(test, Const):
        text = f"{{ .reg .pred p; setp.ne.b32 p, %{len(outputs) + len(inputs)}, 0; @p {text} }}"
        out.asm(text, outputs, [*inputs, cast(test, int32)])
    elif test.value:
        out.asm(text, outputs, inputs)


def load(out: Emitter, address: Scalar, width: int, mask: Any = True, order: str = "", hint: str = "") -> list[Piece]:
    """`width` bits, or zeros where `mask` is false."""
    always = isinstance(wrap(mask), Const) and bool(mask)
    name, count = out.printer.fresh("v"), max(width // 32, 1)
    words = [f"{name}_{at}" for at in range(count)]
    out.line(f"u32 {', '.join(word if always else word + ' = 0' for word in words)};")
    opcode = f"ld{order}.{_space(address)}{hint}.{_SUFFIXES[width]}"
    text = f"{opcode} {operand_list(0, count) if count > 1 else '%0'}, [%{count}];"
    guarded(out, text, [("=r" if always else "+r", word) for word in words], [address], mask)
    return [(word, min(width, 32)) for word in words]


def store(
    out: Emitter, address: Scalar, width: int, words: Sequence[str], mask: Any = True, hint: str = "", order: str = ""
) -> None:
    opcode = f"st{order}.{_space(address)}{hint}.{_SUFFIXES[width]}"
    text = f"{opcode} [%0], {operand_list(1, len(words)) if width > 32 else '%1'};"
    guarded(out, text, [], [address, *(("r", word) for word in words)], mask)


def load_element(out: Emitter, base: Scalar, offset: Any, dtype: Any, mask: Any = True, order: str = "") -> Scalar:
    """Element `offset` of the array at `base`, whatever its width."""
    nbits = dtype.nbits
    if nbits >= 8:
        words = [word for word, _ in load(out, moved(base, wrap(offset) * (nbits // 8)), nbits, mask, order)]
        return Code(from_bits(dtype, f"((u64){words[1]} << 32 | {words[0]})" if nbits == 64 else words[0]), dtype)
    bit = out.let(wrap(offset) * nbits, "bit")
    address, shift = out.let(moved(base, bit // 8)), out.let(cast(bit % 8, int32))
    text = load(out, address, 8, mask, order)[0][0]
    if 8 % nbits:
        text = f"({text} | {load(out, moved(address, 1), 8, (shift > 8 - nbits) & mask, order)[0][0]} << 8)"
    return Code(from_bits(dtype, f"({text} >> {out.expr(shift)})"), dtype)


def store_element(out: Emitter, base: Scalar, offset: Any, dtype: Any, value: str, mask: Any = True) -> None:
    """Below a byte this uses atomics on the enclosing words, since other threads may be storing its neighbours."""
    nbits, code = dtype.nbits, to_bits(dtype, value)
    if nbits >= 8:
        words = [f"(u32){code}", f"(u32)({code} >> 32)"] if nbits == 64 else [code]
        return store(out, moved(base, wrap(offset) * (nbits // 8)), nbits, words, mask)
    with out.only_if(mask):
        skew = cast(cast(base, uint64 if is_pointer(base.dtype) else uint32) & 3, int32)
        bit = out.let(wrap(offset) * nbits + skew * 8, "bit")
        address, shift = out.let(moved(base, bit // 32 * 4 - skew)), out.let(cast(bit % 32, int32))
        field, bits = (out.temp("u64", f"(u64){text} << {out.expr(shift)}") for text in ((1 << nbits) - 1, code))
        for word in range(1 + bool(32 % nbits)):
            for op, operand in (("and", f"~(u32)({field} >> {32 * word})"), ("or", f"(u32)({bits} >> {32 * word})")):
                inputs: list[Operand] = [moved(address, 4 * word), ("r", operand)]
                guarded(out, f"red.{_space(base)}.{op}.b32 [%0], %1;", [], inputs, word == 0 or shift > 32 - nbits)

"""Device functions that cast packed elements between any two types. They need no header."""

import math
from functools import cache
from typing import NamedTuple

from warpyard.tile_dsl import dtypes
from warpyard.tile_dsl.casts.codec import bits_of, decode, saturation_code
from warpyard.tile_dsl.casts.native import GENERATIONS, Native, narrow_pair
from warpyard.tile_dsl.casts.widen import unpack_pair
from warpyard.tile_dsl.casts.words import Words, hex32
from warpyard.tile_dsl.dtypes import DataType

_PTX_TYPES = {"int": "s32", "unsigned": "u32", "long long": "s64", "unsigned long long": "u64", "double": "f64"}
_CONSTRAINTS = {"int": "r", "unsigned": "r", "long long": "l", "unsigned long long": "l", "float": "f", "double": "d"}


class DeviceFunction(NamedTuple):
    name: str
    source: str


def _ctype(dtype: DataType) -> str:
    """The C type that holds every value of `dtype`."""
    if dtype.is_float():
        return "double" if dtype.nbits == 64 else "float"
    if dtype.nbits == 64:
        return "long long" if dtype.is_signed_integer() else "unsigned long long"
    return "int" if dtype.is_signed_integer() else "unsigned"


class _Cast:
    """The statements that cast `count` elements from the words `in` to the words `out`."""

    def __init__(self, src: DataType, dst: DataType, count: int, native: Native) -> None:
        self.src, self.dst, self.count, self.native = src, dst, count, native
        self.code = Words(count * src.nbits)

    def pair_at(self, index: int) -> tuple[int, int]:
        return index & ~1, min(index | 1, self.count - 1)

    def value(self, index: int) -> str:
        """The element, exactly, as a `_ctype`."""
        src, code = self.src, self.code
        if src.nbits == 64:
            bits = f"((unsigned long long)in[{2 * index + 1}] << 32 | in[{2 * index}])"
            return code.let(f"__longlong_as_double{bits}" if src.is_float() else bits, _ctype(src))
        if src.is_integer():
            field = code.field(index * src.nbits, src.nbits, src.is_signed_integer())
            return code.let(f"{field} != 0") if src.is_boolean() else field
        if src.nbits == 32:
            return f"__uint_as_float(in[{index}])"
        half, word = src, f"in[{index // 2}]"
        if src.nbits <= 8:
            half = dtypes.float16 if src.nbits == 8 or src in self.native else dtypes.bfloat16
            word = unpack_pair(code, src, half, *self.pair_at(index), self.native)
        if half == dtypes.float16:
            return code.ptx("cvt.f32.f16", f"(unsigned short)({word} >> {index % 2 * 16})", ctype="float", takes="h")
        return f"__uint_as_float({word} & 0xffff0000u)" if index % 2 else f"__uint_as_float({word} << 16)"

    def single(self, index: int) -> str:
        """The element as a float. Where that is inexact it is rounded to odd, so that rounding again is right."""
        value, ctype = self.value(index), _ctype(self.src)
        if ctype == "float":
            return value
        if ctype != "double" and (self.src.nbits < 32 or self.dst.exponent_nbits < 8):
            return f"(float){value}"
        near = self.code.ptx(f"cvt.rz.f32.{_PTX_TYPES[ctype]}", value, ctype="float", takes=_CONSTRAINTS[ctype])
        return self.code.let(f"__uint_as_float(__float_as_uint({near}) | (({ctype}){near} != {value}))", "float")

    def narrow_float(self, index: int) -> str:
        """Adding a power of two whose last place is that of the result makes the adder round to nearest even."""
        dst, let, value = self.dst, self.code.let, self.single(index)
        dropped, smallest_normal = 23 - dst.mantissa_nbits, hex32(bits_of(2.0 ** (1 - dst.bias), dtypes.float32))
        clamped = let(f"fminf(fabsf({value}), {float(decode(saturation_code(dst), dst))}f)", "float")
        binade = let(f"max(__float_as_uint({clamped}) & 0x7f800000u, {smallest_normal})")
        rounded = let(f"__float_as_uint(__fadd_rn({clamped}, __uint_as_float({binade} + ({dropped}u << 23))))")
        magnitude = f"({rounded} & 0xffu) + (({binade} - {smallest_normal}) >> {dropped})"
        sign = f"__float_as_uint({value}) >> 31 << {dst.nbits - 1}"
        return let(f"{value} != {value} ? {(1 << dst.nbits - 1) - 1}u : ({magnitude}) | {sign}")

    def integer(self, index: int) -> str:
        dst, value = self.dst, self.value(index)
        if dst.is_boolean():
            return f"(unsigned)({value} != 0)"
        if self.src.is_float():
            ctype, source = _ctype(dst) if dst.nbits >= 32 else "int", _ctype(self.src)
            opcode = f"cvt.rzi.{_PTX_TYPES[ctype]}.{_PTX_TYPES.get(source, 'f32')}"
            whole = self.code.ptx(opcode, value, ctype=ctype, takes=_CONSTRAINTS[source])
            if 64 in (dst.nbits, self.src.nbits):  # These conversions give NaN the lowest integer, the others zero.
                whole = self.code.let(f"{value} != {value} ? 0 : {whole}", ctype)
            value = f"min(max({whole}, {dst.min_value}), {dst.max_value})" if dst.nbits in (8, 16) else whole
        if dst.nbits >= 32:
            return f"({'unsigned long long' if dst.nbits == 64 else 'unsigned'}){value}"
        return f"((unsigned){value} & {hex32((1 << dst.nbits) - 1)})"

    def element(self, index: int) -> str:
        """The result's bits, with zeros above them."""
        if self.dst.is_integer():
            return self.integer(index)
        if self.dst == dtypes.float64:
            return f"(unsigned long long)__double_as_longlong((double){self.value(index)})"
        if self.dst == dtypes.float32:
            return f"__float_as_uint((float){self.value(index)})"
        if self.dst == dtypes.tfloat32:
            value = self.single(index)
            bits = self.code.let(f"__float_as_uint({value})")
            return f"({value} != {value} ? 0x7fffe000u : ({bits} + 0xfffu + ({bits} >> 13 & 1u)) & 0xffffe000u)"
        return self.narrow_float(index)

    def pair(self, first: int, second: int) -> str:
        """Two results side by side."""
        src, dst = self.src, self.dst
        if dst.nbits == 16 and src in dtypes.NARROW_TYPES:
            return unpack_pair(self.code, src, dst, first, second, self.native)
        operands = self.single(second), self.single(first)
        if dst.nbits == 16:
            return self.code.ptx(f"cvt.rn.{dst.short_name}x2.f32", *operands, takes="f")
        return narrow_pair(self.code, dst, *operands[::-1])

    def pieces(self) -> list[tuple[str, int]]:
        """The output stream as (bits, how many)."""
        width = self.dst.nbits
        if self.src == self.dst:
            total = self.count * width
            return [(self.code.field(at, n := min(32, total - at), False), n) for at in range(0, total, 32)]
        if self.dst.is_any_float16() or self.dst in self.native:
            pieces = [(self.pair(index, index + 1), 2 * width) for index in range(0, self.count - 1, 2)]
            if self.count % 2:
                pieces.append((f"({self.pair(self.count - 1, self.count - 1)} & {hex32((1 << width) - 1)})", width))
            return pieces
        return [(self.element(index), width) for index in range(self.count)]

    def lines(self) -> list[str]:
        words: list[list[str]] = [[] for _ in range(-(-self.count * self.dst.nbits // 32))]
        position = 0
        for bits, width in self.pieces():
            word, shift = divmod(position, 32)
            words[word].append(f"{bits} << {shift}" if shift else bits)
            if shift + width > 32:
                words[word + 1].append(f"{bits} >> {32 - shift}")
            position += width
        return self.code.lines + [f"out[{at}] = {' | '.join(parts)};" for at, parts in enumerate(words)]


def _body(src: DataType, dst: DataType, count: int, indent: str) -> list[str]:
    def lines(native: Native) -> list[str]:
        return [indent + line for line in _Cast(src, dst, count, native).lines()]

    older, branches = lines(()), list[str]()
    fallback = older
    for test, native in reversed(GENERATIONS.items()):
        if (newer := lines(native)) != older:
            older, branches = newer, [f"#elif {test}", *newer, *branches]
    return [branches[0].replace("#elif", "#if"), *branches[1:], "#else", *fallback, "#endif"] if branches else fallback


@cache
def tile_cast(src: DataType, dst: DataType, count: int) -> DeviceFunction:
    """`void name(const unsigned* from, unsigned* to)` on `count` elements packed in words that do not overlap.

    Bits after the last element are ignored in the input and zero in the output.
    """
    name = f"cast_{src.short_name}_to_{dst.short_name}_x{count}"
    period = max(32 // math.gcd(src.nbits, dst.nbits, 32), 2)
    repeats, rest = divmod(count, period)
    words_in, words_out = period * src.nbits // 32, period * dst.nbits // 32
    lines = [f"static __device__ __forceinline__ void {name}(const unsigned* from, unsigned* to) {{"]
    if repeats:
        lines += ["#pragma unroll", f"  for (int i = 0; i < {repeats}; ++i) {{"]
        lines += [f"    const unsigned* in = from + i * {words_in};", f"    unsigned* out = to + i * {words_out};"]
        lines += [*_body(src, dst, period, "    "), "  }"]
    if rest:
        lines += [
            f"  const unsigned* in = from + {repeats * words_in};",
            f"  unsigned* out = to + {repeats * words_out};",
        ]
        lines += _body(src, dst, rest, "  ")
    return DeviceFunction(name, "\n".join([*lines, "}", ""]))


@cache
def scalar_cast(src: DataType, dst: DataType) -> DeviceFunction:
    """`unsigned name(unsigned bits)` on one element's bits; a 64-bit side is `unsigned long long`."""
    name = f"cast_{src.short_name}_to_{dst.short_name}"
    takes, gives = ("unsigned long long" if dtype.nbits == 64 else "unsigned" for dtype in (src, dst))
    words = "(unsigned)bits, (unsigned)(bits >> 32)" if src.nbits == 64 else "bits"
    result = "(unsigned long long)out[1] << 32 | out[0]" if dst.nbits == 64 else "out[0]"
    lines = [
        f"static __device__ __forceinline__ {gives} {name}({takes} bits) {{",
        f"  const unsigned in[] = {{{words}}};",
        f"  unsigned out[{-(-dst.nbits // 32)}];",
        *_body(src, dst, 1, "  "),
        f"  return {result};",
    ]
    return DeviceFunction(name, "\n".join([*lines, "}", ""]))

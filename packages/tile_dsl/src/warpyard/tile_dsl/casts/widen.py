"""Every type of 1 to 8 bits to float16 or bfloat16, two elements at a time, by bit operations."""

from warpyard.tile_dsl.casts.codec import bits_of
from warpyard.tile_dsl.casts.native import Native, widen_pair
from warpyard.tile_dsl.casts.words import Words, both_halves, hex32
from warpyard.tile_dsl.dtypes import DataType, float8_e5m2, float16


def _fma(code: Words, dst: DataType, *operands: str | int) -> str:
    """The only packed bfloat16 arithmetic on sm_80, and as fast as any other. It keeps subnormals."""
    return code.ptx(f"fma.rn.{dst.short_name}x2", *operands)


def _constant(value: float, dst: DataType) -> int:
    return both_halves(bits_of(value, dst))


def _integers(code: Words, src: DataType, dst: DataType, starts: tuple[int, int]) -> str:
    """Writes each code into the fraction of a power of two, and subtracts that power.

    The float16 64.0 is 0x5400 and its bit 4 weighs 1, so with a uint4b code c in bits 4 to 7 it is 64 + c. Flipping
    the top bit of an int4b code adds 8 to its value; the same `lop3` does that, and 72 is subtracted.
    """
    word, *offsets = code.pair(starts, src.nbits, range(dst.mantissa_nbits - src.nbits + 1))
    excess = 1 << src.nbits - 1 if src.is_signed_integer() else 0
    mask = magic = 0
    for half, offset in enumerate(offsets):
        mask |= (1 << src.nbits) - 1 << offset + 16 * half
        magic |= bits_of((1 << dst.mantissa_nbits - offset) + excess, dst) << 16 * half
    return _fma(code, dst, code.and_xor(word, mask, magic), _constant(1.0, dst), magic ^ both_halves(0x8000))


def _bytes_to_bfloat16(code: Words, src: DataType, dst: DataType, starts: tuple[int, int]) -> str:
    """The fraction holds seven bits, giving 128 + low. The top bit goes into the exponent of 128 or 256 to subtract."""
    word, _, _ = code.pair(starts, 8, range(1))
    low = code.and_xor(word, both_halves(0x7F), _constant(128.0, dst))
    top = code.and_xor(word, both_halves(0x80), _constant(128.0 if src.is_signed_integer() else 256.0, dst))
    signed = _fma(code, dst, top, _constant(-1.0, dst), low)
    return signed if src.is_signed_integer() else _fma(code, dst, signed, _constant(1.0, dst), _constant(128.0, dst))


def _floats(code: Words, src: DataType, dst: DataType, starts: tuple[int, int]) -> str:
    """Lines the fields up with those of `dst`, where subnormals stay subnormal, and corrects the bias by a product.

    float4_e2m1 0b1_01_1 becomes the float16 0b1_00001_1000000000 = -1.5 * 2^-14, and that times 2^14 is -1.5.
    """
    word, _, _ = code.pair(starts, src.nbits, range(16 - src.nbits, 17 - src.nbits))
    gap, lowest_bit = dst.exponent_nbits - src.exponent_nbits, dst.mantissa_nbits - src.mantissa_nbits
    mask, sign = both_halves((1 << src.nbits - 1) - 1 << lowest_bit), both_halves(0x8000)
    if gap == 0 and src.has_infinity:
        return code.let(f"{word} & {hex32(sign | mask)}")
    magnitude = code.let(f"{word} >> {gap} & {hex32(mask)}")
    if gap == 0:  # The top codes of float7_e5m1 overflow; `min` turns the one that reads as NaN into infinity.
        return code.and_xor(word, sign, code.ptx("min.f16x2", magnitude, both_halves(0x7C00)))
    if src.has_nan:  # A code that is not finite carries out of its exponent; the carry fills the wider exponent.
        carry = 1 << src.nbits - 1 + lowest_bit
        addend = carry - (src.max_code + 1 << lowest_bit)
        special = f"(({magnitude} + {hex32(both_halves(addend))}) & {hex32(both_halves(carry))})"
        magnitude = code.let(f"{magnitude} | {special} * {(1 << gap) - 1}u")
    scale = _constant(2.0 ** (dst.bias - src.bias), dst)
    return _fma(code, dst, code.and_xor(word, sign, magnitude), scale, sign)


def unpack_pair(code: Words, src: DataType, dst: DataType, first: int, second: int, native: Native) -> str:
    """Elements `first` and `second` of the stream as one word of two `dst`."""
    starts = first * src.nbits, second * src.nbits
    if src in native and src != float8_e5m2 and dst == float16:  # That one is a float16 with its low byte cut off.
        return widen_pair(code, src, starts)
    if src.is_float():
        return _floats(code, src, dst, starts)
    return (_integers if src.nbits <= dst.mantissa_nbits else _bytes_to_bfloat16)(code, src, dst, starts)

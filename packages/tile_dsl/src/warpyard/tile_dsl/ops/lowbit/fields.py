"""Where the bits of eight codes lie in as many bytes as a code has bits. The packer and the kernels both read this.

A thread multiplies eight tensor-core fragments per 128 columns. Their codes share bytes, called *planes*, and are
placed so that one mask usually turns a byte into a 16-bit float. With 3-bit integers, codes a to h lie like this:

    plane 0: g1 g0 b2 b1 b0 a2 a1 a0
    plane 1: h0 g2 d2 d1 d0 c2 c1 c0
    plane 2: h2 h1 f2 f1 f0 e2 e1 e0

Masking leaves b in bits 3 to 5, which read as float16 are the subnormal b * 2**(3 - 24). Only g and h need gathering.
A float keeps its sign in bit 7 and its exponent where the high byte of a float16 has it.

This arrangement is part of the stored format: changing it needs a new packing version.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

from ...dtypes import DataType

FRAGMENTS = 8

SPREAD_CODES = {
    (False, 0): (6, 7, 8, 15),
    (False, 1): (3, 4, 5, 12),
    (True, 0): (0, 1, 2, 9),
    (True, 1): (13, 14, 10, 11),
}
"""float4_e2m1 in small groups is MXFP4 or NVFP4, whose models run in bfloat16. There the four codes in every 16 bits
lie so that one shift puts three of them in place. A key is whether the code is a gathered one, and its byte."""

SPREAD = {
    8 * byte + bit: to
    for (gathered, byte), places in SPREAD_CODES.items()
    for bit, to in zip((0, 4, 5, 6) if gathered else (1, 2, 3, 7), places, strict=True)
}
"""Where each of the 16 bits goes."""


@dataclass(frozen=True)
class Move:
    """Shift word `source` left by `shift` (right if negative); `mask` then covers the bits that were wanted."""

    source: int
    shift: int
    mask: int


@dataclass(frozen=True)
class Field:
    """One of the eight codes. Both tuples run from the code's lowest bit to its highest."""

    stored: tuple[tuple[int, int], ...]
    """The plane, and the bit of that plane."""
    gathered: tuple[int, ...]
    """The bit, once the code is within one byte."""

    @property
    def gather(self) -> tuple[Move, ...]:
        """The moves that bring the code from its planes into one byte."""
        return moves((plane, bit, to) for (plane, bit), to in zip(self.stored, self.gathered, strict=True))


def moves(bits: Iterable[tuple[int, int, int]]) -> tuple[Move, ...]:
    """The fewest moves that take each (source, bit) to its destination."""
    masks: dict[tuple[int, int], int] = defaultdict(int)
    for source, bit, to in bits:
        masks[source, to - bit] |= 1 << to
    return tuple(Move(source, shift, mask) for (source, shift), mask in masks.items())


@cache
def fields(dtype: DataType) -> tuple[Field, ...]:
    """The eight codes of a type, in the order of the fragments."""
    bits = dtype.nbits
    if dtype.is_float():
        lowest = max(2 - dtype.mantissa_nbits, 0)
        homes = [(*range(lowest, lowest + bits - 1), 7)]
    else:
        homes = [tuple(range(start, start + bits)) for start in range(0, 9 - bits, bits)]
    whole = [Field(tuple((plane, bit) for bit in home), home) for plane in range(bits) for home in homes]
    spare = [(plane, bit) for plane in range(bits) for bit in range(8) if not any(bit in home for home in homes)]
    split = [Field(tuple(spare[start : start + bits]), homes[0]) for start in range(0, len(spare), bits)]
    return (*whole, *split)


def widen(dtype: DataType, field: Field, wide: DataType, byte: int) -> tuple[Move, ...]:
    """The moves that turn a gathered code in the low (0) or high (1) byte of 16 bits into a `wide` float."""
    if dtype.is_float():
        lowest = wide.mantissa_nbits - dtype.mantissa_nbits
        places = (*range(lowest, lowest + dtype.nbits - 1), 15)
    else:
        places = field.gathered
    return moves((0, 8 * byte + bit, to) for bit, to in zip(field.gathered, places, strict=True))

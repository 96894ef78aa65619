"""The stored form of a quantised weight, in the order in which threads consume it.

The weight is cut into *units* of 64 rows and 128 columns, which one warp group multiplies in eight steps. Units are
stored with the rows running fastest, so the units of one pipeline stage are a single run of memory. A unit holds

    planes  [bits][128 threads][2 rows] words    the codes (see `fields`), one byte for each of four columns
    tables  [tables][groups][64 rows] 16 bits    those of `Encoding.tables`, of which the first is the scales

Scales are divided by a number for each row, which is kept apart as its *gain*.

Thread t has rows 2 * (t // 4) and the next. In each step its bytes 0 to 3 are columns c, c + 8, c + 1 and c + 9 with
c = 2 * (t % 4), so the even and the odd bytes of two words are the four registers of a tensor-core A fragment.
Signed integers are stored with 2**(bits - 1) added. `Encoding.spread` and `Encoding.direct` rearrange the planes.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from ...dtypes import DataType
from ...utils import cdiv
from ..arrays import Array, library
from .fields import FRAGMENTS, SPREAD, fields, moves

UNIT_ROWS = 64
UNIT_COLUMNS = 128
LINE_WORDS = 32
"""A line is 128 bytes: an eighth of a plane, or one scale for each row."""
PLANE_LINES = 8
_PLANE_WORDS = PLANE_LINES * LINE_WORDS


@dataclass(frozen=True)
class Encoding:
    """All that a kernel must know, when it is compiled, to decode a unit."""

    dtype: DataType
    groups: int
    """Scales per row of a unit. Groups wider than a unit repeat their scale."""
    has_zeros: bool
    """Without stored zero points, integers are centred on 2**(bits - 1)."""
    has_remainders: bool = False
    """Whether each zero point has a second part, which is what bfloat16 cannot hold of it."""
    wide_scales: bool = False
    """Whether scales are float32, kept as two tables of halves, in place of float16."""
    spread: bool = False
    """Whether the bits of the planes are rearranged as `fields.SPREAD` says."""
    activations: DataType | None = None
    """The 8-bit type to which the product rounds its input."""
    values: tuple[float, ...] | None = None
    """What each code stands for, if not for itself."""
    direct: bool = False
    """Whether a plane is [4 warps][2 rows][32 lanes] words, which Hopper's tensor cores can read as it lies."""

    @property
    def tables(self) -> tuple[str, ...]:
        present = {"zeros": self.has_zeros, "remainders": self.has_remainders, "low_halves": self.wide_scales}
        return ("scales", *(name for name, stored in present.items() if stored))

    def line(self, table: str) -> int:
        """Where a table begins."""
        return self.dtype.nbits * PLANE_LINES + self.tables.index(table) * self.groups

    @property
    def unit_lines(self) -> int:
        return self.dtype.nbits * PLANE_LINES + len(self.tables) * self.groups

    @property
    def unit_words(self) -> int:
        return self.unit_lines * LINE_WORDS

    @property
    def scale_exponent(self) -> int:
        """Each row's largest stored scale is just below 2 to this power: as high as no product overflows float16."""
        return 0 if self.dtype.exponent_nbits == 5 else 15


def unit_grid(rows: int, columns: int) -> tuple[int, int]:
    """The number of units along the columns and along the rows, which is their order in memory."""
    return cdiv(columns, UNIT_COLUMNS), cdiv(rows, UNIT_ROWS)


# A matrix of codes seen as (row unit, row pair, row, column unit, fragment, +8, lane, +1), and the order stored.
_STORED_ORDER = (4, 3, 0, 1, 6, 2, 7, 5)


def pack(encoding: Encoding, codes: Array, tables: Mapping[str, Array]) -> Array:
    """int32 units from uint8 codes, and from 16-bit tables with `encoding.groups` entries for every 128 columns."""
    xp = library(codes)
    across, down = unit_grid(*codes.shape)
    split = padded(codes, down * UNIT_ROWS, across * UNIT_COLUMNS).reshape(down, 32, 2, across, FRAGMENTS, 2, 4, 2)
    fragments = xp.moveaxis(split, _STORED_ORDER, tuple(range(8))).flatten().view(xp.int32)
    fragments = fragments.reshape(FRAGMENTS, across, down, _PLANE_WORDS)
    units = xp.zeros((across, down, encoding.unit_words), dtype=xp.int32, device=codes.device)
    for fragment, field in zip(fragments, fields(encoding.dtype), strict=True):
        for move in moves((plane, source, bit) for source, (plane, bit) in enumerate(field.stored)):
            _plane(units, move.source)[...] |= _moved(fragment, move.shift, move.mask * 0x01010101)
    if encoding.spread:
        units[..., : 4 * _PLANE_WORDS] = _rearranged(units, SPREAD)
    if encoding.direct:
        units[..., : 8 * _PLANE_WORDS] = _turned(units, 32)
    for name in encoding.tables:
        split = padded(tables[name], down * UNIT_ROWS, across * encoding.groups).reshape(down, UNIT_ROWS, across, -1)
        words = xp.moveaxis(split, (2, 0, 3, 1), (0, 1, 2, 3)).flatten().view(xp.int32)
        _table(encoding, units, name)[...] = words.reshape(across, down, -1)
    return units


def unpack_codes(encoding: Encoding, units: Array) -> Array:
    """The uint8 codes of whole units, padding included."""
    xp = library(units)
    across, down, _ = units.shape
    planes = _rearranged(units, {to: bit for bit, to in SPREAD.items()}) if encoding.spread else units
    planes = _turned(units, 2) if encoding.direct else planes
    fragments = xp.zeros((FRAGMENTS, across, down, _PLANE_WORDS), dtype=xp.int32, device=units.device)
    for index, field in enumerate(fields(encoding.dtype)):
        for move in moves((plane, bit, to) for to, (plane, bit) in enumerate(field.stored)):
            fragments[index] |= _moved(_plane(planes, move.source), move.shift, move.mask * 0x01010101)
    split = fragments.view(xp.uint8).reshape(FRAGMENTS, across, down, 32, 4, 2, 2, 2)
    return xp.moveaxis(split, tuple(range(8)), _STORED_ORDER).reshape(down * UNIT_ROWS, across * UNIT_COLUMNS)


def unpack_table(encoding: Encoding, units: Array, name: str) -> Array:
    """One of the tables of whole units, as the bits of an int16."""
    xp = library(units)
    across, down, _ = units.shape
    halves = _table(encoding, units, name).flatten().view(xp.int16).reshape(across, down, encoding.groups, UNIT_ROWS)
    return xp.moveaxis(halves, (0, 1, 2, 3), (2, 0, 3, 1)).flatten().reshape(down * UNIT_ROWS, -1)


def padded(matrix: Array, rows: int, columns: int) -> Array:
    """With zeros after the rows and the columns, which are its last two axes."""
    if tuple(matrix.shape[-2:]) == (rows, columns):
        return matrix
    whole = library(matrix).zeros((*matrix.shape[:-2], rows, columns), dtype=matrix.dtype, device=matrix.device)
    whole[..., : matrix.shape[-2], : matrix.shape[-1]] = matrix
    return whole


def _plane(units: Array, plane: int) -> Array:
    return units[..., plane * _PLANE_WORDS : (plane + 1) * _PLANE_WORDS]


def _table(encoding: Encoding, units: Array, name: str) -> Array:
    return units[..., encoding.line(name) * LINE_WORDS : (encoding.line(name) + encoding.groups) * LINE_WORDS]


def _moved(words: Array, shift: int, mask: int) -> Array:
    signed_mask = (mask + 2**31) % 2**32 - 2**31
    return (words << shift if shift >= 0 else words >> -shift) & signed_mask


def _turned(units: Array, height: int) -> Array:
    """The eight planes, with each warp's 64 words seen as a matrix of this `height`, and transposed."""
    across, down, _ = units.shape
    warps = units[..., : 8 * _PLANE_WORDS].reshape(across, down, -1, height, 64 // height)
    return library(units).moveaxis(warps, 3, 4).reshape(across, down, -1)


def _rearranged(units: Array, places: Mapping[int, int]) -> Array:
    """The four planes, with each bit of every 16 moved to its place."""
    planes = units[..., : 4 * _PLANE_WORDS]
    result = library(units).zeros_like(planes)
    for move in moves((0, bit, to) for bit, to in places.items()):
        result |= _moved(planes, move.shift, move.mask * 0x10001)
    return result

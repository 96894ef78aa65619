"""The stored form of a quantised weight, in the order in which threads consume it.

The weight is cut into *units* of 64 rows and 128 columns, which one warp group multiplies in eight steps. Units are
stored with the rows running fastest, so the units of one pipeline stage are a single run of memory. A unit holds

    planes  [bits][128 threads][2 rows] words    the codes (see `fields`), one byte for each of four columns
    scales  [groups][64 rows] float16            scaled by a power of two per row, which is kept apart as its *gain*
    zeros   [groups][64 rows] float16            only if `Packing.has_zeros`

Thread t has rows 2 * (t // 4) and the next. In each step its bytes 0 to 3 are columns c, c + 8, c + 1 and c + 9 with
c = 2 * (t % 4), so the even and the odd bytes of two words are the four registers of a tensor-core A fragment.
Signed integers are stored with 2**(bits - 1) added.
"""

from __future__ import annotations

from dataclasses import dataclass

from ...dtypes import DataType
from ...utils import cdiv
from ..arrays import Array, convert, library
from .fields import FRAGMENTS, fields

VERSION = 1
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

    @property
    def scales_line(self) -> int:
        return self.dtype.nbits * PLANE_LINES

    @property
    def zeros_line(self) -> int:
        return self.scales_line + self.groups

    @property
    def unit_lines(self) -> int:
        return self.zeros_line + self.has_zeros * self.groups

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


def pack(encoding: Encoding, codes: Array, scales: Array, zeros: Array | None) -> Array:
    """int32 units from uint8 codes, and float16 scales and zero points with `encoding.groups` for every 128 columns."""
    xp = library(codes)
    across, down = unit_grid(*codes.shape)
    split = _padded(codes, down * UNIT_ROWS, across * UNIT_COLUMNS).reshape(down, 32, 2, across, FRAGMENTS, 2, 4, 2)
    fragments = xp.moveaxis(split, _STORED_ORDER, tuple(range(8))).flatten().view(xp.int32)
    fragments = fragments.reshape(FRAGMENTS, across, down, _PLANE_WORDS)
    units = xp.zeros((across, down, encoding.unit_words), dtype=xp.int32, device=codes.device)
    for fragment, field in zip(fragments, fields(encoding.dtype), strict=True):
        for source, (plane, bit) in enumerate(field.stored):
            units[..., plane * _PLANE_WORDS : (plane + 1) * _PLANE_WORDS] |= (fragment >> source & 0x01010101) << bit
    for table, line in ((scales, encoding.scales_line), (zeros, encoding.zeros_line)):
        if table is not None:
            split = _padded(table, down * UNIT_ROWS, across * encoding.groups).reshape(down, UNIT_ROWS, across, -1)
            words = xp.moveaxis(split, (2, 0, 3, 1), (0, 1, 2, 3)).flatten().view(xp.int32).reshape(across, down, -1)
            units[..., line * LINE_WORDS : (line + encoding.groups) * LINE_WORDS] = words
    return units


def unpack_codes(encoding: Encoding, units: Array) -> Array:
    """The uint8 codes of whole units, padding included."""
    xp = library(units)
    across, down, _ = units.shape
    fragments = xp.zeros((FRAGMENTS, across, down, _PLANE_WORDS), dtype=xp.int32, device=units.device)
    for index, field in enumerate(fields(encoding.dtype)):
        for to, (plane, bit) in enumerate(field.stored):
            words = units[..., plane * _PLANE_WORDS : (plane + 1) * _PLANE_WORDS]
            fragments[index] |= (words >> bit & 0x01010101) << to
    split = fragments.view(xp.uint8).reshape(FRAGMENTS, across, down, 32, 4, 2, 2, 2)
    return xp.moveaxis(split, tuple(range(8)), _STORED_ORDER).reshape(down * UNIT_ROWS, across * UNIT_COLUMNS)


def unpack_table(encoding: Encoding, units: Array, line: int) -> Array:
    """The scales or the zero points of whole units, as float32."""
    xp = library(units)
    across, down, _ = units.shape
    halves = units[..., line * LINE_WORDS : (line + encoding.groups) * LINE_WORDS].flatten().view(xp.float16)
    split = xp.moveaxis(halves.reshape(across, down, encoding.groups, UNIT_ROWS), (0, 1, 2, 3), (2, 0, 3, 1))
    return convert(split.reshape(down * UNIT_ROWS, -1), "float32")


def _padded(matrix: Array, rows: int, columns: int) -> Array:
    if tuple(matrix.shape) == (rows, columns):
        return matrix
    whole = library(matrix).zeros((rows, columns), dtype=matrix.dtype, device=matrix.device)
    whole[: matrix.shape[0], : matrix.shape[1]] = matrix
    return whole

"""Blackwell's tensor memory: where a tensor lies in it, and which thread gets each cell when it is loaded."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from warpyard.tile_dsl.layout.indexing import Shape
from warpyard.tile_dsl.layout.register import Digit, RegisterLayout

LANES, COLUMNS, CELL_BITS = 128, 512, 32
LANE_STEP = 1 << 16
"""An address is lane * LANE_STEP + column."""
_MOST_REGISTERS = 128


@dataclass(frozen=True)
class TMemoryLayout:
    """Axis 0 runs over the lanes from `lane_offset`. The strides of the others are in elements, along the columns."""

    shape: Shape
    column_strides: Shape
    lane_offset: int = 0


class Atom(NamedTuple):
    """What one warp moves in one repetition of `tcgen05.ld` or `st`. The digits step over lanes and cells."""

    name: str
    lanes: int
    cells: int
    threads: tuple[Digit, ...]
    registers: tuple[Digit, ...] = ()

    @property
    def words(self) -> int:
        return self.lanes * self.cells // 32


ATOMS = {
    atom.name: atom
    for atom in (
        Atom("16x256b", 16, 8, (Digit(8, 0, 1), Digit(4, 1, 2)), (Digit(2, 0, 8), Digit(2, 1, 1))),
        Atom("16x128b", 16, 4, (Digit(8, 0, 1), Digit(4, 1, 1)), (Digit(2, 0, 8),)),
        Atom("16x64b", 16, 2, (Digit(8, 0, 1), Digit(2, 1, 1), Digit(2, 0, 8))),
        Atom("32x32b", 32, 1, (Digit(32, 0, 1),)),
    )
}


class Piece(NamedTuple):
    """One instruction. It starts so far from the warp's first element, and moves these words of each thread."""

    lane: int
    element: int
    repeats: int
    words: list[int]


@dataclass(frozen=True)
class Holding:
    """How `groups` warp groups hold a tile that goes to or comes from tensor memory.

    The rows are cut into bands, which lie side by side in the same lanes. Each warp reaches `warp_rows` rows of a
    band. The groups share out the bands, or else the columns. So a 256 x 64 tile is two bands in 128 columns; of two
    groups the second holds rows 128 to 255, and its warp 1 finds rows 160 to 191 in lanes 32 to 63 from column 64.
    """

    atom: Atom
    rows: int
    columns: int
    nbits: int
    groups: int = 1
    warp_rows: int = 32
    """16 for the result of a product of 64 rows, which fills half of each warp's lanes."""

    @property
    def band_rows(self) -> int:
        return min(self.rows, 4 * self.warp_rows)

    @property
    def bands(self) -> int:
        return self.rows // self.band_rows

    @property
    def band_parts(self) -> int:
        return math.gcd(self.groups, self.bands)

    @property
    def column_parts(self) -> int:
        return self.groups // self.band_parts

    @property
    def atom_columns(self) -> int:
        return self.atom.cells * CELL_BITS // self.nbits

    @property
    def fits(self) -> bool:
        return self.atom.lanes <= self.warp_rows and self.columns % (self.column_parts * self.atom_columns) == 0

    @cached_property
    def layout(self) -> RegisterLayout:
        packed, width = CELL_BITS // self.nbits, self.columns // self.column_parts

        def in_elements(digits: tuple[Digit, ...]) -> list[Digit]:
            return [Digit(size, axis, step * packed if axis else step) for size, axis, step in digits]

        threads = [
            Digit(self.band_parts, 0, self.rows // self.band_parts),
            Digit(self.column_parts, 1, width),
            Digit(self.band_rows // self.warp_rows, 0, self.warp_rows),
            *in_elements(self.atom.threads),
        ]
        slots = [
            Digit(self.bands // self.band_parts, 0, self.band_rows),
            Digit(width // self.atom_columns, 1, self.atom_columns),
            Digit(self.warp_rows // self.atom.lanes, 0, self.atom.lanes),
            *in_elements(self.atom.registers),
            Digit(packed, 1, 1),
        ]
        return RegisterLayout.from_digits((self.rows, self.columns), threads, slots)

    def pieces(self) -> list[Piece]:
        atom, atoms = self.atom, self.columns // self.column_parts // self.atom_columns
        halves, repeats = self.warp_rows // atom.lanes, math.gcd(atoms, _MOST_REGISTERS // atom.words)
        return [
            Piece(
                half * atom.lanes,
                band * self.columns + first * self.atom_columns,
                repeats,
                [
                    ((band * atoms + at) * halves + half) * atom.words + word
                    for at in range(first, first + repeats)
                    for word in range(atom.words)
                ],
            )
            for band in range(self.bands // self.band_parts)
            for first in range(0, atoms, repeats)
            for half in range(halves)
        ]

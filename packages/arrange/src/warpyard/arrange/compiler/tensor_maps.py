"""Loads that Hopper's copy engine can make: boxes of an array, with zeros outside it.

The threads then compute no addresses and no masks. A tile `a[64 * i + rows, 32 * k + columns]` that is masked only by
`a`'s own sizes becomes `a_map.load([64 * i, 32 * k])`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from warpyard.core import Expr, expr

from ..symbolic.algebra import ONE, Term, call, term
from .facts import expression, on_host
from .printer import is_block

MAX_RANK = 5
EXTENTS = range(16, 257)
"""Of a box along its two wide dimensions."""


@dataclass(frozen=True)
class Dimension:
    """One of an argument's, or several that are contiguous, with the index along it."""

    index: Term
    stride: Term
    size: Term


@dataclass(frozen=True)
class Box:
    """Dimensions are outermost first, and the last is contiguous."""

    sizes: tuple[Term, ...]
    strides: tuple[Term, ...]
    extents: tuple[int, ...]

    def needs(self, argument: str, itemsize: int) -> Expr:
        """The hardware's rules."""
        strides = [expression(stride) * itemsize for stride in self.strides[:-1]]
        rules = [expr.alignment(argument) >= 16, *(expression(size) > 0 for size in self.sizes)]
        return expr.all_of(rules + [(stride > 0) & (stride < 2**40) & (stride % 16 == 0) for stride in strides])


@dataclass(frozen=True)
class BoxLoad:
    box: Box
    corner: tuple[Term, ...]
    transposed: bool
    """Whether the tile's first axis is the contiguous one."""


def match(
    dimensions: Sequence[Dimension], conditions: Sequence[tuple[Term, Term | None]], shape: Sequence[int], itemsize: int
) -> BoxLoad | None:
    """The load as a box, if the tile is one and every mask is an edge of the array."""
    wide = [at for at, extent in enumerate(shape) if extent > 1]
    rows = []
    for each in dimensions:
        lanes = [variable for variable in each.index.variables if variable.kind == "lane"]
        corner = each.index - sum(map(term, lanes), term(0))
        if len(lanes) > 1 or any(variable.kind == "lane" or is_block(variable) for variable in corner.variables):
            return None
        rows.append((lanes[0].detail if lanes else None, corner, each))
    rows.sort(key=lambda row: (row[0] is not None, row[2].stride == ONE))
    along = [at for at, _, _ in rows if at is not None]
    if len(wide) != 2 or sorted(along) != wide or len(rows) > MAX_RANK or any(shape[at] not in EXTENTS for at in wide):
        return None
    _, last_corner, last = rows[-1]
    if last.stride != ONE or last_corner.exact_quotient(term(16 // itemsize)) is None:  # A box starts on 16 bytes.
        return None

    sizes = [each.size for _, _, each in rows]
    for index, limit in conditions:
        shifts = [(at, each.index - index) for at, (_, _, each) in enumerate(rows) if on_host(each.index - index)]
        if not shifts or (shifts[0][1] != 0 if limit is None else not on_host(limit)):
            return None
        at, shift = shifts[0]
        sizes[at] = sizes[at] if limit is None else call("min", sizes[at], limit + shift)
    extents = tuple(1 if at is None else shape[at] for at, _, _ in rows)
    box = Box(tuple(sizes), tuple(each.stride for _, _, each in rows), extents)
    return BoxLoad(box, tuple(corner for _, corner, _ in rows), along != wide)

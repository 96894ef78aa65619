"""How the blocks of a persistent grid share out the tiles of a product.

Every block takes the same number of whole tiles. The tiles left over are cut along K, in one of three ways. With
2 tiles of 6 steps, and the workers' numbers:

                          tile 0        tile 1
    in equal parts        0 0 0 1 1 1   2 2 2 3 3 3
    with tails            0 0 0 0 2 2   1 1 1 1 2 2
    as one line           0 0 0 0 1 1   1 1 2 2 2 2

Equal parts may leave workers idle, whom the other two ways employ. A line has the fewest pieces. But with tails,
workers are at the same place along K at the same time, so what several tiles need leaves device memory only once.

The worker that has a tile's first step owns it, and adds the partial sums of the others in their order, so the result
never depends on timing. A worker starts with the pieces that it does not own, and workers are numbered against the
blocks, so an owner waits only for blocks that started before it and that are themselves waiting for nothing.
"""

# mypy: disable-error-code="valid-type, operator"

from collections.abc import Callable
from typing import Any, NamedTuple

from ...dtypes import int32
from ...instructions.block import precomputed
from ...surface import Class
from ...translate import inline
from ...utils import cdiv

_GAIN_UNITS = 6
"""Tails or a line must spare each worker so many units, to pay for the further piece."""

_SWEEP_BYTES = 2048
"""Tiles that run together cover this much of a column of the tokens, which keeps their operands in L2."""


class Cut(NamedTuple):
    parts: Any
    """Into how many equal parts each tile could be cut."""
    spare: Any
    """How many more workers could help."""
    lined: Any
    tail: Any
    """The steps of a tail, or 0."""
    tails: Any
    """How many of them a spare worker takes."""
    sharers: Any


@inline
def plan_cut(product: Any, tiles: int32, steps: int32, slots: int32, in_step: Any, known: Callable = int) -> Cut:
    """For the `tiles` left over, which stay `in_step` if they have weights in common. Quotients go through `known`."""
    units, join = steps * product.step_units, product.join_units
    finest = min(min(units // join, 4 + units // 16), steps) if units > 2 * join else 1
    parts = known(min(slots // max(tiles, 1), finest))
    spare = slots - parts * tiles if parts < finest else 0
    tails = known(max(tiles - 1, 0) // max(spare, 1) + 1)
    # A spare worker hands over sums after each tail, and should end when the others do.
    length = known(max(units - parts * (tails - min(parts - 1, 1)) * join, 0) // (parts * tails + 1))
    tail = length // product.step_units if in_step and spare > 0 and length >= _GAIN_UNITS * parts else 0
    lined = not in_step and spare * units > _GAIN_UNITS * slots * parts
    return Cut(parts, spare, lined, tail, tails, slots if lined or tail > 0 else parts * tiles)


class Schedule(Class):
    def __init__(self, product: Any, token_tiles: int32, row_tiles: int32, steps: int32, slots: int32, in_step: Any):
        """`slots` is how many workers the device runs at once."""
        self.product, self.steps, self.slots = product, steps, slots
        self.token_tiles, self.row_tiles = token_tiles, row_tiles
        # Beside the previous kernel, a quicker start would only put these weights ahead of that kernel's tokens.
        known = int32 if product.leaves_room else precomputed
        self.rounds = known(token_tiles * row_tiles // slots)
        self.left = token_tiles * row_tiles - self.rounds * slots
        self.cut = cut = plan_cut(product, self.left, steps, slots, in_step, known)
        self.workers = slots if self.rounds > 0 else cut.sharers

    def start(self, block: int32) -> None:
        """Blocks beyond the workers have no job."""
        cut, steps = self.cut, self.steps
        self.worker = worker = self.workers - 1 - block if block < self.workers else block
        self.share, self.longer = self.fast_divmod(self.left * steps, self.slots)
        if cut.lined:
            begin, end, earliest = self.border(worker), self.border(worker + 1), 0
        elif worker < cut.parts * self.left:
            tile, part = self.fast_divmod(worker, cut.parts)
            begin, end, earliest = tile * steps + self.part_start(part), tile * steps + self.part_start(part + 1), 0
        else:
            tile, earliest = (worker - cut.parts * self.left) * cut.tails, steps - cut.tail
            begin, end = tile * steps, min(tile + cut.tails, self.left) * steps if cut.tail > 0 else 0
        self.begin, self.end, self.earliest = begin, end, earliest
        self.first_tile = self.fast_divmod(begin, steps)[0]
        self.pieces = self.fast_divmod(end - 1, steps)[0] - self.first_tile + 1 if end > begin else 0
        self.jobs = self.pieces + self.rounds

    def border(self, worker: int32) -> int32:
        """Where a worker's share of the line begins. The first `longer` shares have one step more."""
        return worker * self.share + min(worker, self.longer)

    def part_start(self, part: int32) -> int32:
        """The owner's part is longer, since the others have yet to hand their sums over."""
        steps, parts = self.steps - self.cut.tail, self.cut.parts
        lead = min(self.product.lead_units // self.product.step_units, steps - parts)
        share, longer = self.fast_divmod(steps - lead, parts)
        return part * share + min(part, longer) + min(part, 1) * lead

    def job(self, index: int32) -> tuple[int32, int32, int32]:
        """A tile, and the steps at which this worker's part of it starts and stops."""
        is_piece = index < self.pieces
        tile = self.first_tile + index if is_piece else self.left + self.worker + (index - self.pieces) * self.workers
        start = max(self.begin - tile * self.steps, self.earliest) if is_piece else 0
        stop = min(self.end - tile * self.steps, self.steps) if is_piece else self.steps
        return tile, start, stop

    def place_of_sums(self, tile: int32) -> int32:
        """Each worker has a place, which an owner does not need. So a tail's sums go to that of the next owner."""
        return (tile + 1) * self.cut.parts if self.earliest > 0 else self.worker

    def others(self, tile: int32) -> int32:
        """How many pieces a tile has besides its owner's. Their sums follow the owner's place."""
        count = self.cut.parts - 1 + min(self.cut.tail, 1)
        if self.cut.lined:
            position = (tile + 1) * self.steps - 1
            count = max(position // (self.share + 1), (position - self.longer) // self.share) - self.worker
        return count

    def place(self, tile: int32) -> tuple[int32, int32]:
        """The tile's number along the tokens and along the rows."""
        token_tile, row_tile, height = int32(0), tile, cdiv(_SWEEP_BYTES, self.product.column_bytes)
        if self.token_tiles > 1:  # A product of few tokens is short enough for these divisions to show.
            sweep, within = self.fast_divmod(tile, height * self.row_tiles)
            row_tile, down = self.fast_divmod(within, min(self.token_tiles - sweep * height, height))
            token_tile = sweep * height + down
        return token_tile, row_tile

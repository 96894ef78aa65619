"""How the blocks of a persistent grid share out the tiles of a product.

Every block takes the same number of whole tiles. The tiles left over are laid end to end, step by step along K, and
that line is cut into equal shares. With 2 tiles of 6 steps and 3 workers:

    tile 0      tile 1
    0 0 0 0 1 1 1 1 2 2 2 2

The worker that has a tile's first step owns it, and adds the partial sums of the others in their order, so the result
never depends on timing. A worker starts with the piece that it does not own, and workers are numbered against the
blocks, so an owner waits only for blocks that started before it and that are themselves waiting for nothing.
"""

# mypy: disable-error-code="valid-type, operator"

from typing import Any

from ...dtypes import int32
from ...surface import Class
from ...translate import inline
from ...utils import cdiv

_JOIN_UNITS = 4
"""About as many units can be multiplied in the time that it takes to join a tile."""

_SWEEP_BYTES = 2048
"""Tiles that run together cover this much of a column of the tokens, which keeps their operands in L2."""


@inline
def count_sharers(cut: int32, steps: int32, step_units: int, slots: int32, in_step: Any) -> int32:
    """Among how many workers the `cut` tiles are shared. Workers that stay `in_step` share operands through L2."""
    units = steps * step_units
    # Cutting all tiles at the same places leaves some slots idle, but spares each worker a second piece.
    even = slots // max(cut, 1) * cut
    cheap = (slots - even) * cut * min(units, 4096) <= 6 * slots * even
    useful = even if cheap or (in_step and 4 * even >= 3 * slots) else slots
    sharers = min(useful, cut * max(min(min(units // 4, 4 + units // 16), steps), 1))
    return sharers if (sharers - cut) * units > _JOIN_UNITS * sharers else cut


class Schedule(Class):
    def __init__(self, token_tiles: int32, row_tiles: int32, steps: int32, step_units: int, slots: int32, hungry: bool):
        """`slots` is how many workers the device runs at once. `hungry` ones depend on finding weights in L2."""
        self.token_tiles, self.row_tiles, self.steps = token_tiles, row_tiles, steps
        self.rounds, self.cut = divmod(token_tiles * row_tiles, slots)
        self.sharers = count_sharers(self.cut, steps, step_units, slots, hungry and token_tiles > 1)
        self.workers = slots if self.rounds > 0 else self.sharers

    def start(self, block: int32) -> None:
        """Blocks beyond the workers have no job."""
        self.worker = self.workers - 1 - block if block < self.workers else block
        self.share, self.longer = self.fast_divmod(self.cut * self.steps, max(self.sharers, 1))
        self.begin, self.end = self.border(self.worker), self.border(self.worker + 1)
        self.first_tile = self.fast_divmod(self.begin, self.steps)[0]
        last_tile = self.fast_divmod(max(self.end - 1, 0), self.steps)[0]
        self.pieces = last_tile - self.first_tile + 1 if self.end > self.begin else 0
        self.jobs = self.pieces + self.rounds

    def border(self, worker: int32) -> int32:
        """Where a worker's share of the line begins. The first `longer` shares have one step more."""
        return min(worker, self.sharers) * self.share + min(worker, self.longer)

    def job(self, index: int32) -> tuple[int32, int32, int32]:
        """A tile, and the steps at which this worker's part of it starts and stops."""
        is_piece = index < self.pieces
        tile = self.first_tile + index if is_piece else self.cut + self.worker + (index - self.pieces) * self.workers
        start = max(self.begin - tile * self.steps, 0) if is_piece else 0
        stop = min(self.end - tile * self.steps, self.steps) if is_piece else self.steps
        return tile, start, stop

    def last_worker(self, tile: int32) -> int32:
        """The one that has the last step of a tile which is cut."""
        position = (tile + 1) * self.steps - 1
        return max(position // (self.share + 1), (position - self.longer) // self.share)

    def place(self, tile: int32, column_bytes: int) -> tuple[int32, int32]:
        """The tile's number along the tokens and along the rows. A column of its tokens has `column_bytes`."""
        height = cdiv(_SWEEP_BYTES, column_bytes)
        sweep, within = self.fast_divmod(tile, height * self.row_tiles)
        tall = min(self.token_tiles - sweep * height, height)
        return sweep * height + within % tall, within // tall

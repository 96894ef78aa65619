"""Cutting the tiles of a matrix product along K, where they are too few to keep the device busy.

Every tile is cut at the same places, and each piece is one job. With 3 tiles on 7 multiprocessors:

    job     0  1  2      3  4  5
    tile    0  1  2      0  1  2
    steps   first half   second half

Whoever has a tile's last piece adds the others to it in their order, so the result never depends on timing. It waits
only for blocks with lower numbers, which started before it and wait for nothing.
"""

# mypy: disable-error-code="valid-type, operator"

from typing import Any

from ...dtypes import float32, int32
from ...layout import local
from ...program import RegisterTensor
from ...surface import Class
from ...translate import inline

MOST_PIECES = 16

_FLAG_WORDS = 8
"""Each counter has a 32-byte sector to itself."""

_IN_FLIGHT = 80
"""How many partial sums a thread has the registers to fetch at once."""


@inline
def piece_count(tiles: Any, steps: Any, slots: Any, shortest: int) -> Any:
    """As many pieces of at least `shortest` steps as can run at once. Kernels and their cost models both call it."""
    return max(min(min(slots // max(tiles, 1), steps // shortest), MOST_PIECES), 1)


class Split(Class):
    def __init__(self, tiles: int32, steps: int32, slots: int32, shortest: int, team: int, threads: int, sums: int):
        """A job takes a `team` of blocks, whose `threads` hold as many `sums` each. `slots` jobs run at once."""
        self.tiles, self.steps, self.team, self.words = max(tiles, 1), steps, team, sums // 4
        self.pieces = piece_count(tiles, steps, slots, shortest)
        self.jobs = tiles * self.pieces
        self.by_thread = local(self.words, 1, 1).spatial(1, threads, 1).local(1, 1, 4)
        blocks = self.tiles * team if self.pieces > 1 else 1
        shape = [blocks, max(self.pieces - 1, 1), *self.by_thread.shape]
        self.partials = self.global_tensor(float32, shape, requires_clean=False)
        self.arrivals = self.global_tensor(int32, [blocks, _FLAG_WORDS], requires_clean=True)

    def job(self, index: int32) -> tuple[int32, int32, int32]:
        """A tile, and the steps at which this job starts and stops."""
        piece, tile = self.fast_divmod(index, self.tiles)
        start, stop = (self.fast_divmod(each * self.steps, self.pieces)[0] for each in (piece, piece + 1))
        return tile, start, stop

    def join(self, sums: RegisterTensor, index: int32, rank: int32) -> None:
        """Hands on the sums of a piece, or adds those of the others to the last."""
        if self.pieces > 1:
            piece, tile = self.fast_divmod(index, self.tiles)
            place, flat = tile * self.team + rank, self.view(sums, layout=self.by_thread)
            if piece < self.pieces - 1:
                self.store_global(self.partials[place, piece], flat, offsets=[0, 0, 0], cache="l2_only")
                self.sync()
                self.signal_semaphore(self.arrivals[place, 0])
            else:
                self.lock_semaphore(self.arrivals[place, 0], piece)
                self.arrivals[place, 0] = 0
                self.add(flat, self.partials[place], piece)

    def add(self, flat: RegisterTensor, partials: Any, count: int32) -> None:
        """Small partial sums are fetched several at a time, and those past the last read as zero."""
        together, parts = max(min(_IN_FLIGHT // (4 * self.words), 4), 1), -(-4 * self.words // _IN_FLIGHT)
        size = -(-self.words // parts)
        for first in self.range(0, count, together, unroll=1):
            for at in self.static_range(0, self.words, size):
                part = flat[at : min(at + size, self.words)]
                places = [[other, at, 0, 0] for other in range(together)]
                source = partials[first:] if together > 1 else partials[first : first + 1]
                loaded = [
                    self.load_global(source, offsets=place, dims=[1, 2, 3], shape=part.shape, cache="l2_only")
                    for place in places
                ]
                flat[at : at + part.shape[0]] = sum(loaded, part)


class Whole(Class):
    """In place of a `Split`: every job is a tile, and there is no workspace."""

    def __init__(self, tiles: int32, steps: int32):
        self.jobs, self.steps = tiles, steps

    def job(self, index: int32) -> tuple[int32, int, int32]:
        return index, 0, self.steps

    def join(self, sums: RegisterTensor, index: int32, rank: int32) -> None:
        pass

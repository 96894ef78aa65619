"""One tile's pass over a run of keys, with `cp.async` and `mma.sync`. It takes any alignment, from sm_80 on."""

# mypy: disable-error-code="valid-type, operator"

import math
from typing import Any

from ...dtypes import float32, int32
from ...layout import RegisterLayout, spatial
from ...program import RegisterTensor
from ...surface import Class
from ...utils import cdiv
from .form import power_of_two
from .online_softmax import OnlineSoftmax
from .problem import Tile

_LINE_BYTES = 128


def accumulator(rows: int, columns: int, warps: int) -> RegisterLayout:
    """Warps take 16 rows or more each. Those that are left over share out the columns."""
    down = min(rows // 16, warps)
    across = warps // down
    return (
        spatial(down, across).local(rows // (16 * down), columns // (8 * across)).local(2, 1).spatial(8, 4).local(1, 2)
    )


class Sweep(Class):
    def __init__(self, problem: Any, rows: int, keys: int, stages: int, warps: int, evict: str | None = None):
        form, self.evict = problem.form, evict
        self.problem, self.rows, self.keys, self.stages, self.warps = problem, rows, keys, stages, warps
        self.piece = min(form.page or keys, keys)
        """So many keys are copied together, and lie in one page."""
        self.k_stages = self.shared_tensor(dtype=form.stored, shape=[stages, keys, form.width])
        self.v_stages = self.shared_tensor(dtype=form.stored, shape=[stages, keys, form.width])

    def start(self, key: Any) -> Any:
        """Where the blocks begin that cover the keys from this one on."""
        return key & -self.piece if self.problem.form.page else key

    def pages(self, tile: Tile, key: int32) -> Any:
        """The table's entry for each piece of a block. They are read a step before they are needed."""
        paged = self.problem.form.page
        return self.problem.pages_of(tile.sequence, key, self.keys // self.piece, self.piece) if paged else None

    def fetch(self, tile: Tile, stage: int32, key: int32, low: int32, end: int32, pages: RegisterTensor) -> None:
        """Keys outside `low` to `end` arrive as zeros."""
        problem, page = self.problem, self.problem.form.page
        for source, stages in ((problem.k, self.k_stages), (problem.v, self.v_stages)):
            if page:
                for at, entry in enumerate(pages.tolist()):
                    number = problem.page(entry)
                    row = (key + at * self.piece) & (page - 1)
                    origin = key + at * self.piece - row
                    hidden = min(max(low - origin, 0), page) if problem.form.windowed else 0
                    shown = min(max(end - origin, hidden), page) if number >= 0 else hidden
                    rows = source[max(number, 0), tile.kv_head, hidden:shown]
                    self.copy_async(
                        rows,
                        stages[stage, at * self.piece : (at + 1) * self.piece],
                        [row - hidden, 0],
                        evict=self.evict,
                    )
            else:
                self.copy_async(
                    source[tile.sequence, tile.kv_head, :end], stages[stage], [max(key, 0), 0], evict=self.evict
                )

    def prefetch(self, tile: Tile, begin: int32, end: int32) -> None:
        """Asks L2 for some keys and values. That is harmless while another kernel writes them, or the table."""
        problem, form = self.problem, self.problem.form
        lines = power_of_two(cdiv(form.size * form.stored.nbytes, _LINE_BYTES))
        row, column = self.group_index(lines), self.group_index(1) % lines * (_LINE_BYTES // form.stored.nbytes)
        for key in self.range(begin + row, end, 32 * self.warps // lines):
            place = problem.page(problem.table[tile.sequence, key // form.page].item()) if form.page else tile.sequence
            if place >= 0 and column < form.size:
                for source in (problem.k, problem.v):
                    self.prefetch_global(source, [place, tile.kv_head, key % form.page if form.page else key, column])

    def run(self, tile: Tile, low: int32, begin: int32, end: int32) -> tuple[OnlineSoftmax, RegisterTensor]:
        """The softmax over the blocks from `begin` up to `end`, and its weighted values. No query sees below `low`."""
        form, rows, keys, ahead = self.problem.form, self.rows, self.keys, self.stages - 1
        first_pages = [self.pages(tile, begin + at * keys) for at in range(ahead)]
        pages = self.pages(tile, begin + ahead * keys)
        asking = tile.load(rows)
        self.sync()  # An earlier tile may still be reading the stages.
        for at in self.static_range(ahead):
            if begin + at * keys < end:
                self.fetch(tile, at, begin + at * keys, low, end, first_pages[at])
            self.copy_async_commit_group()
        logits = tile.logits()
        softmax = OnlineSoftmax(rows, logits.scale, 4 * cdiv(16 * self.warps, rows))
        total = self.register_tensor(dtype=float32, layout=accumulator(rows, form.width, self.warps), init=0.0)
        stage, free = int32(0), int32(ahead)
        for key in self.range(begin, end, keys, unroll=1):
            self.copy_async_wait_group(ahead - 1)
            self.sync()
            if key + ahead * keys < end:
                self.fetch(tile, free, key + ahead * keys, low, end, pages)
                if form.page:
                    pages = self.pages(tile, key + self.stages * keys)
            self.copy_async_commit_group()
            scores = self.register_tensor(dtype=float32, layout=accumulator(rows, keys, self.warps), init=0.0)
            self.dot(asking, self.load_shared(self.k_stages[stage].transpose()).to(form.dtype), scores, out=scores)
            scores = logits.of(scores)
            if tile.sight.hides_any(tile.query, min(rows // tile.fold, tile.sight.queries - tile.query), key, keys):
                scores = self.where(tile.sight.mask(scores.shape, tile.query, key, tile.fold), scores, -math.inf)
            weights = softmax.weigh(scores).to(form.dtype)
            total = self.dot(weights, self.load_shared(self.v_stages[stage]).to(form.dtype), total * softmax.fade)
            stage, free = 0 if stage == ahead else stage + 1, stage
        return softmax, total

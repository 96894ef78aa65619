"""Attention over prompts on sm_90a. Two warps issue TMA copies; each other warp group has 64 of a tile's queries.

A warp group starts two products at once: the scores of the next block of keys, and the values of the block before,
whose weights it already has. It computes the next weights while the second one runs. The tensor cores work for one
group while the other exponentiates: the two drift into that rhythm, or are held to it by taking turns.
"""

# mypy: disable-error-code="valid-type, operator"

import math
import statistics
from collections.abc import Mapping
from typing import Any

from ...dtypes import boolean, float32, int32
from ...program import RegisterTensor
from ...surface import Class
from ...utils import cdiv
from ..outlet import SHARED_BYTES, Outlet
from ..turns import Turns
from .feeds import Feed, register_budgets
from .form import Form
from .online_softmax import Logits, OnlineSoftmax
from .problem import STRIDES, AttentionScript, Tile
from .tiles import Tiles

_STEP_TIMES = {1: 0.69, 2: 1.0, 3: 1.37}
"""By the number of warp groups."""
_KEYS_OF_A_START = 150
"""Starting and ending a tile takes as long as so many keys."""


class Blocks(Class):
    """A tile's blocks of keys, from `begin` on. There is at least one, and they are taken last first."""

    def __init__(self, script: Any, tile: Tile):
        low, self.end = tile.sight.keys_of(tile.query, script.queries)
        self.begin, self.keys = low & -script.piece if script.form.page else low, script.keys
        self.count = max(cdiv(self.end - self.begin, script.keys), 1)

    def key(self, block: int32) -> int32:
        return self.begin + block * self.keys


class HopperAttention(AttentionScript):
    do_not_specialise = (*AttentionScript.do_not_specialise, *STRIDES)

    def __init__(self, form: Form, queries: int, keys: int, takes_turns: bool, overlaps: bool) -> None:
        """`overlaps` makes a group finish its weights before it waits for its values; else the assembler chooses."""
        super().__init__()
        self.form, self.queries, self.keys = form, queries, keys
        self.takes_turns, self.overlaps = takes_turns, overlaps
        self.groups, self.piece = queries // 64, math.gcd(form.page, keys)
        # In registers, the queries spare shared memory a third of a product.
        self.holds_queries = (
            form.width * 3 // 4 + keys * 3 // 4 + 40 <= register_budgets(self.groups, bool(form.page))[1]
        )
        room = SHARED_BYTES // form.dtype.nbytes - queries * form.width
        self.stages = min(max((room - queries * form.width) // (2 * keys * form.width), 2), 4)
        spare = (room - 2 * self.stages * keys * form.width) // queries
        self.staged = max(
            (each for each in (32, 64, 128, form.width) if each <= spare and form.width % each == 0), default=0
        )
        """The columns of the result that pass through shared memory at a time."""

    def tuning_cost(self, planes: int, q_length: int, k_length: int, device: Mapping[str, int]) -> float:
        """The time of the busiest block, in steps of 128 queries over one key."""
        processors, per_head = device["MULTIPROCESSOR_COUNT"], cdiv(q_length, self.queries)
        if self.form.starts:  # Neither the prompts nor their lengths are known here.
            return abs(self.queries - 128)
        hidden = [
            max(q_length - (at + 1) * self.queries, 0) * self.form.causal
            for at in range(0, per_head, cdiv(per_head, 64))
        ]
        tiles = [cdiv(max(k_length - each, 1), self.keys) * self.keys + _KEYS_OF_A_START for each in hidden]
        mean, rounds = statistics.mean(tiles), planes * per_head / processors
        busiest = max(tiles[-1], mean * rounds + tiles[0] / 2) if self.form.causal else mean * math.ceil(rounds)
        return _STEP_TIMES[self.groups] * busiest

    def compute(self, problem: Any) -> None:
        form, warps = self.form, 4 * self.groups
        tiles = Tiles(problem, self.queries)
        self.attrs.blocks, self.attrs.warps = min(tiles.most, self.multiprocessors), warps + 4
        queries = Feed(problem.q, self.queries, form.width, 1, warps)
        keys = Feed(problem.k, self.keys, form.width, self.stages, warps)
        values = Feed(problem.v, self.keys, form.width, self.stages, warps)
        outlet = Outlet(form.dtype, self.queries, self.staged, self.groups, 1) if self.staged else None
        budgets = register_budgets(self.groups, bool(form.page) or (form.causal and not self.holds_queries))
        self.dependent.wait()
        self.dependent.launch()

        with self.warp_group(warps, 4):
            if self.groups > 1:
                self.register_budget(budgets[0])
            with self.single_warp(0):
                self.supply(tiles, queries, keys)
            with self.single_warp(1):
                self.supply(tiles, None, values)
        with self.warp_group(0, warps):
            if self.groups > 1:
                self.register_budget(budgets[1])
            turns = Turns(self.groups, self.takes_turns)
            for round_ in self.range(tiles.rounds(), unroll=1):
                tile = tiles.dealt(round_)
                self.send(tile, self.attend(tile, queries, keys, values, turns).to(form.dtype), outlet)
            if outlet is not None:
                outlet.drain()

    def supply(self, tiles: Tiles, queries: Feed | None, feed: Feed) -> None:
        pieces = self.keys // self.piece
        for round_ in self.range(tiles.rounds(), unroll=1):
            tile = tiles.dealt(round_)
            blocks = Blocks(self, tile)
            if queries is not None:
                queries.fetch(tile.batch, tile.head, tile.row)
            if self.form.page:  # The table is read a step before it is needed.
                coming = self.entry(tile, blocks.key(blocks.count - 1))
            for block in self.range(blocks.count - 1, -1, -1, unroll=1):
                key = blocks.key(block)
                if self.form.page:
                    page, coming = tile.problem.page(coming), self.entry(tile, key - self.keys)
                    rows = [(key + at * self.piece) & (self.form.page - 1) for at in range(pieces)]
                    feed.fetch_pages(page, tile.kv_head, rows)
                else:
                    feed.fetch(tile.sequence, tile.kv_head, key)

    def entry(self, tile: Tile, key: int32) -> Any:
        """For each lane, the page of one piece of a block. Past the sequence any will do, and TMA is slow with none."""
        own, table = key + self.group_index(1) * self.piece, tile.problem.table
        found = table.dtype(0)
        if own >= 0 and own < min(tile.sight.last, key + self.keys):
            found = table[tile.sequence, own // self.form.page].item()
        return found

    def attend(self, tile: Tile, queries: Feed, keys: Feed, values: Feed, turns: Turns) -> RegisterTensor:
        form, sight, blocks, logits = self.form, tile.sight, Blocks(self, tile), tile.logits()
        softmax = OnlineSoftmax(self.queries, logits.scale)
        scores = self.register_tensor(dtype=float32, shape=[self.queries, self.keys])
        total = self.register_tensor(dtype=float32, shape=[self.queries, form.width], init=0.0)
        queries.ring.wait()
        asking = self.load_shared(queries.current()) if self.holds_queries else queries.stages[0]
        last = blocks.count - 1
        self.start_scores(asking, keys, scores, turns)
        turns.pass_on()
        self.wgmma.wait_group(0)
        keys.release()
        if self.holds_queries:
            queries.release()
        weights = softmax.weigh(self.masked(tile, logits, scores, blocks.key(last))).to(form.dtype)
        if form.ranges:
            if blocks.key(blocks.count) > sight.last:
                self.clear(values, sight.last - blocks.key(last))

        # All the tile's queries see the whole of the blocks from `lower` up to `upper`.
        upper = min(max(sight.high(tile.query) - blocks.begin, 0) // self.keys, last) if form.causal else last
        lower = (
            min(cdiv(sight.low(tile.query + self.queries - 1) - blocks.begin, self.keys), upper) if form.windowed else 0
        )
        runs = [(True, last, upper)] * form.causal + [(False, upper, lower)] + [(True, lower, 0)] * form.windowed
        for masks, begin, end in runs:
            for block in self.range(begin - 1, end - 1, -1, unroll=1):
                self.start_scores(asking, keys, scores, turns)
                self.start_values(weights, values, total)
                turns.pass_on()
                self.wgmma.wait_group(1)
                keys.release()
                fresh = softmax.weigh(
                    self.masked(tile, logits, scores, blocks.key(block)) if masks else logits.of(scores)
                )
                if self.overlaps:
                    values.ring.wait()  # Passes at once, but keeps the assembler from hoisting the next line.
                self.wgmma.wait_group(0)
                values.release()
                weights = fresh.to(form.dtype)
                total *= softmax.fade

        if not self.holds_queries:
            queries.release()
        self.start_values(weights, values, total)
        self.wgmma.wait_group(0)
        values.release()
        return tile.finish(softmax, total)

    def masked(self, tile: Tile, logits: Logits, scores: RegisterTensor, key: int32) -> RegisterTensor:
        return self.where(tile.sight.mask(scores.shape, tile.query, key), logits.of(scores), -math.inf)

    def clear(self, values: Feed, kept: int32) -> None:
        """Zeroes the values past the sequence's end, since a weight of zero does not hide a NaN."""
        values.ring.wait()
        rows = 8 * self.groups if self.keys % (8 * self.groups) == 0 else 16
        for row in self.range(max(kept, 0) // rows * rows, self.keys, rows, unroll=1):
            part = values.current()[row : row + rows]
            inside = self.register_tensor(dtype=boolean, shape=part.shape, init=lambda i, _: row + i < kept)  # noqa: B023
            cleared = self.where(inside, self.load_shared(part), 0.0)
            self.sync()
            self.store_shared(part, cleared)
        self.fence.proxy_async()
        self.sync()

    def start_scores(self, asking: Any, keys: Feed, scores: RegisterTensor, turns: Turns) -> None:
        keys.ring.wait()
        turns.take()
        self.wgmma.fence()
        self.wgmma.mma(asking, keys.current().transpose(), scores, accumulate=False)
        self.wgmma.commit_group()

    def start_values(self, weights: RegisterTensor, values: Feed, total: RegisterTensor) -> None:
        values.ring.wait()
        self.wgmma.fence()
        self.wgmma.mma(weights, values.current(), total)
        self.wgmma.commit_group()

    def send(self, tile: Tile, result: RegisterTensor, outlet: Outlet | None) -> None:
        """TMA knows only where the array ends, so it cannot store the last tile of a sequence that another follows."""
        out = tile.problem.out
        if outlet is None or (self.form.starts is not None and tile.row + self.queries > tile.rows_end):
            tile.store(out, result)
        else:
            for column in self.static_range(0, self.form.width, self.staged):
                outlet.store(
                    result[:, column : column + self.staged], 0, out, [tile.batch, tile.head, tile.row, column]
                )

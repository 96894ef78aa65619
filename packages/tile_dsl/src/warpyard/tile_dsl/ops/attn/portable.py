"""Attention over prompts for sm_80 and later: one block for each tile of queries."""

# mypy: disable-error-code="valid-type, operator"

from typing import Any

from .form import Form
from .problem import AttentionScript
from .sweep import Sweep
from .tiles import Tiles


class PortableAttention(AttentionScript):
    def __init__(self, form: Form, queries: int, keys: int, warps: int) -> None:
        super().__init__()
        self.form, self.queries, self.keys, self.warps = form, queries, keys, warps

    def compute(self, problem: Any) -> None:
        tiles = Tiles(problem, self.queries)
        self.attrs.blocks, self.attrs.warps = tiles.most, self.warps
        sweep = Sweep(problem, self.queries, self.keys, 2, self.warps)
        self.dependent.wait()
        self.dependent.launch()
        sequence, head, query = tiles.place(self.blockIdx.x)
        if sequence < problem.sequences.count:
            tile = tiles.tile(sequence, head, query)
            low, end = tile.sight.keys_of(query, self.queries)
            softmax, total = sweep.run(tile, low, sweep.start(low), end)
            tile.store(problem.out, tile.finish(softmax, total))

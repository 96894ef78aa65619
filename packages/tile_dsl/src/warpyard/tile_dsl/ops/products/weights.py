"""The two sources of weights, packed and plain: where they lie, and their stages in shared memory.

A stage has `depth` turns of `turn_units` units along K. The rows of a tile are one run of the weight, or a run of each
half. Where K ends within a stage, the rest is zeros or the next expert's weights, which meet zeros in the tokens.
"""

# mypy: disable-error-code="valid-type, operator"

from typing import Any

from ...dtypes import int32, uint32, void_p
from ...layout import shared_layout
from ...program import RegisterTensor, SharedTensor
from ...surface import Class
from ...utils import cdiv
from ..lowbit.packing import LINE_WORDS, UNIT_COLUMNS, UNIT_ROWS
from .decoding import ByteBand, PlainBand, Units, WideBand


class PackedWeights(Class):
    def __init__(self, product: Any, pointer: void_p, n: int32, k: int32):
        self.product, self.recipe, self.across = product, product.recipe, cdiv(k, UNIT_COLUMNS)
        halves, lines = self.recipe.halves, self.recipe.encoding.unit_lines
        self.run = product.block_units // halves
        shape = [max(self.recipe.experts, 1) * self.across, halves, cdiv(n, UNIT_ROWS * halves), lines, LINE_WORDS]
        self.memory = self.global_view(pointer, dtype=uint32, shape=shape)
        stage = [product.depth, product.turn_units, halves, self.run, lines, LINE_WORDS]
        self.ring = self.shared_tensor(dtype=uint32, shape=[product.stages, *stage])
        if product.direct:  # A plane has 16 bytes of every row.
            size, modes = self.recipe.unit_bytes, [product.stages, product.step_units, self.run, UNIT_ROWS, 8, 16]
            strides = [product.weight_bytes, self.run * size, size, 16, 16 * UNIT_ROWS, 1]
            layout = shared_layout([*modes[:2], product.band_rows, UNIT_COLUMNS], modes, strides)
            self.codes = self.view_shared(self.ring, dtype=self.recipe.operand_type, shape=layout.shape, layout=layout)
        # Threads share out a copy better when a tile's units are one run of words.
        self.flat_memory = self.global_view(pointer, dtype=uint32, shape=[*shape[:2], shape[2] * lines * LINE_WORDS])

    def pieces(self, stage: int32, expert: int32, row_tile: int32, step: int32) -> list[tuple[Any, ...]]:
        """The copies that fill a stage: where each goes, and its offsets in `memory`."""
        product = self.product
        first = expert * self.across + step * product.step_units
        return [
            (self.ring[stage, turn], [first + turn * product.turn_units, 0, row_tile * self.run, 0, 0])
            for turn in range(product.depth)
        ]

    def copy(self, stage: int32, expert: int32, row_tile: int32, step: int32) -> None:
        """With `cp.async`. What does not share out evenly among the threads goes by itself."""
        product, halves, words = self.product, self.recipe.halves, self.run * self.recipe.encoding.unit_words
        flat = self.reshape_shared(self.ring, [product.stages, product.step_units, halves, words])
        unit, first = max(expert * self.across + step * product.step_units, 0), max(row_tile, 0) * words
        even = words - words % (4 * product.threads // (product.step_units * halves))
        for start, stop in ((0, even), (even, words)):
            if stop > start:
                self.copy_async(self.flat_memory, flat[stage, :, :, start:stop], offsets=[unit, 0, first + start])

    def prefetch(self, row_tile: int32, step: int32) -> None:
        first, row = step * self.product.step_units, row_tile * self.run
        nbytes = min(self.memory.shape[2] - row, self.run) * self.recipe.unit_bytes
        if nbytes > 0:
            for unit in self.range(first, min(first + self.product.step_units, self.across), unroll=1):
                for half in self.static_range(self.recipe.halves):
                    self.tma.prefetch(self.memory, [unit, half, row, 0, 0], nbytes)

    def band(self, stage: int32, unit: int, band: int, planes: list[RegisterTensor] | None = None) -> Any:
        """`planes` are its codes, if they were loaded before."""
        groups, units = self.product.row_groups, self.ring[stage, :, unit]
        lines: SharedTensor = (
            units[:, :, band] if self.recipe.halves == 2 else units[:, 0, band * groups : (band + 1) * groups]
        )
        read = Units(lines, self.recipe, self.recipe.encoding, planes)
        return (ByteBand if self.recipe.quantises else WideBand)(read, self.recipe, self.recipe.encoding)


class PlainWeights(Class):
    def __init__(self, product: Any, pointer: void_p, n: int32, k: int32):
        self.product, self.halves, dtype = product, product.recipe.halves, product.recipe.dtype
        self.run = product.block_units * UNIT_ROWS // self.halves
        shape = [max(product.recipe.experts, 1) * self.halves, n // self.halves, k]
        self.memory = self.global_view(pointer, dtype=dtype, shape=shape)
        stage = [product.depth, self.halves, self.run, product.turn_units * UNIT_COLUMNS]
        self.ring = self.shared_tensor(dtype=dtype, shape=[product.stages, *stage])

    def pieces(self, stage: int32, expert: int32, row_tile: int32, step: int32) -> list[tuple[Any, ...]]:
        product = self.product
        columns = [(step * product.depth + turn) * product.turn_units * UNIT_COLUMNS for turn in range(product.depth)]
        return [
            (self.ring[stage, turn], [expert * self.halves, row_tile * self.run, column])
            for turn, column in enumerate(columns)
        ]

    def copy(self, stage: int32, expert: int32, row_tile: int32, step: int32) -> None:
        for target, offsets in self.pieces(stage, expert, row_tile, step):
            self.copy_async(self.memory, target, offsets=offsets)

    def band(self, stage: int32, unit: int, band: int) -> PlainBand:
        rows, column = self.run // self.product.bands, unit * UNIT_COLUMNS
        return PlainBand(self.ring[stage, :, :, band * rows : (band + 1) * rows, column : column + UNIT_COLUMNS])

"""Hopper's main loop for operands that cannot hold their scale: each group is summed by itself, and added in float32.

A warp group must wait for each such sum, and the tensor cores meanwhile serve another. So that this is enough, whatever
else it has to do is done while its own `wgmma`s run.
"""

# mypy: disable-error-code="valid-type, operator"

from typing import Any

from ...dtypes import float32, int32
from ...layout import wgmma_accumulator_layout
from ...pipeline import Ring
from ...program import RegisterTensor, SharedTensor
from ...surface import Class
from ..lowbit.packing import UNIT_COLUMNS


class GroupSums(Class):
    def __init__(self, product: Any, weights: Any, tokens: SharedTensor, ring: Ring):
        self.product, self.weights, self.tokens, self.ring = product, weights, tokens, ring

    def add_to(self, total: RegisterTensor, steps: int32) -> None:
        product, ring, left = self.product, self.ring, steps
        ring.wait()
        while True:  # If a path led around this loop, the assembler would run the `wgmma`s one at a time.
            left = left - 1
            for unit in self.static_range(product.turn_units):
                band = self.weights.band(ring.stage, unit, 0)
                fragments: list[RegisterTensor] = []
                scales = band.scales
                for group, scale in enumerate(scales):
                    for token in self.static_range(0, product.block_tokens, product.part_tokens):
                        part, fragments = self.start(band, fragments, unit, group, token)
                        ends_unit = group == len(scales) - 1 and token + product.part_tokens == product.block_tokens
                        ends_stage = ends_unit and unit == product.turn_units - 1
                        if ends_stage:
                            self.await_next(left > 0)
                        self.wgmma.wait_group(0, finished=[part, *fragments])
                        if ends_stage:
                            ring.free()
                        own = slice(token, token + product.part_tokens)
                        total[:, own] = self.fma(part.to(float32), scale, total[:, own])
            ring.advance()
            if left == 0:
                break

    def await_next(self, more: Any) -> None:
        """Without `more` stages it takes the present one again, which spares a branch."""
        ring = self.ring
        wraps = ring.stage == ring.stages - 1
        stage = (0 if wraps else ring.stage + 1) if more else ring.stage
        self.mbarrier.wait(ring.filled[stage], ring.phase ^ int32(wraps & more))
        self.fence.proxy_async()  # The ring would place it after the wait for the products.

    def start(self, band: Any, fragments: list[RegisterTensor], unit: int, group: int, token: int) -> tuple[Any, ...]:
        """Starts the sum of a group for part of the tokens. Each fragment that is missing is decoded just in time."""
        product, width = self.product, self.product.recipe.fragment_columns
        layout = wgmma_accumulator_layout(product.consumers // 2, product.part_tokens, product.consumers // 128)
        part, known = self.register_tensor(dtype=product.recipe.partial_type, layout=layout), fragments
        for place in self.static_range(product.group_fragments):
            index = group * product.group_fragments + place
            is_new = index == len(known)
            if is_new:
                known = [*known, band.fragment(index)]
            if is_new or place == 0:
                self.wgmma.fence()
            column = unit * UNIT_COLUMNS + width * index
            operand = self.tokens[self.ring.stage, token : token + product.part_tokens, column : column + width]
            self.wgmma.mma(known[index], operand.transpose(), part, accumulate=place > 0)
        self.wgmma.commit_group()
        return part, known

"""Hopper's main loop for operands that cannot hold their scale: each group is summed by itself, and added in float32.

A warp group must wait for each such sum, and the tensor cores meanwhile serve another. So that this is enough, the
loop is turned: the next unit is loaded before the last sum of a unit is added, and decoded along with that.

The additions compete with the tensor cores for the register file, and one with a scale reads more of it. So where a
row has one scale, the sums are added as they are, and scaled at the end.
"""

# mypy: disable-error-code="valid-type, operator"

from typing import Any

from ...dtypes import float32, int32
from ...pipeline import Ring
from ...program import RegisterTensor, SharedTensor
from ...surface import Class
from ..lowbit.packing import UNIT_COLUMNS

_FEW_TOKENS = 48
"""Up to this size of tile, all fragments but the first are decoded between the `wgmma`s."""


class GroupSums(Class):
    def __init__(self, product: Any, weights: Any, tokens: SharedTensor, ring: Ring, total: RegisterTensor):
        self.product, self.weights, self.tokens, self.ring, self.total = product, weights, tokens, ring, total
        self.part = product.zero_sums(product.recipe.partial_type, product.part_tokens)
        self.in_parts = product.part_tokens < product.block_tokens
        self.one_scale = product.recipe.one_scale and product.depth == 1
        tokens_at = range(0, product.block_tokens, product.part_tokens)
        self.pieces = [(group, token) for group in range(product.recipe.encoding.groups) for token in tokens_at]

    def run(self, steps: int32) -> RegisterTensor | None:
        """Gives the scale that the total still lacks, if it does."""
        # Told that the parts have nothing to do with each other, the assembler gives each its own registers.
        self.never = steps < 0 if self.in_parts else False
        self.ring.wait()
        scale = self.weights.band(self.ring.stage, 0, 0, []).scales[0] if self.one_scale else None
        self.loop(steps)
        return scale

    def loop(self, steps: int32) -> None:
        """A unit's last sum is added as the next turn begins. Tiles in parts measure faster if it ends its own."""
        product, ring, left = self.product, self.ring, steps
        loads_early = product.recipe.encoding.dtype.nbits < 8 and not self.in_parts
        first = self.weights.band(ring.stage, 0, 0)
        held = [*self.decoded(first), *first.scales] if self.in_parts else first.units.planes
        scale = self.register_tensor(dtype=float32, layout=first.units.by_row, init=0.0)
        while True:  # If a path led around this loop, the assembler would run the `wgmma`s one at a time.
            left = left - 1
            for unit in self.static_range(product.turn_units):
                if self.in_parts:
                    band, fragments, scales = None, held[: product.fragments], held[product.fragments :]
                else:
                    band = self.weights.band(ring.stage, unit, 0, held)
                    fragments, scales = self.decoded(band), band.scales
                    self.add(scale, self.pieces[-1][1])
                for group, token in self.pieces:
                    fragments = self.start(band, fragments, unit, group, token)
                    if (group, token) != self.pieces[-1]:
                        self.wgmma.wait_group(0, finished=[self.part])
                        self.add(scales[group], token)
                self.assign(scale, scales[-1])
                ends_stage = unit == product.turn_units - 1
                following = (self.await_next(left > 0), 0) if ends_stage else (ring.stage, unit + 1)
                if loads_early:
                    self.renew(held, following)
                if ends_stage:
                    self.fence.proxy_async()  # The ring would place it after the wait for the products.
                self.wgmma.wait_group(0, finished=[self.part, *fragments])
                if ends_stage:
                    ring.free(when=left > 0)
                if not loads_early:
                    self.renew(held, following)
                if self.in_parts:
                    self.add(scale, self.pieces[-1][1])
            if left == 0:
                break
            ring.advance()
        ring.free()
        ring.advance()
        if not self.in_parts:
            self.add(scale, self.pieces[-1][1])

    def decoded(self, band: Any) -> list[RegisterTensor]:
        count = 1 if self.product.block_tokens <= _FEW_TOKENS else self.product.fragments
        return [band.fragment(index) for index in range(count)]

    def renew(self, held: list[RegisterTensor], following: tuple[int32, int]) -> None:
        """`held` is what one unit hands to the next."""
        band = self.weights.band(*following, 0)
        values = [*self.decoded(band), *band.scales] if self.in_parts else band.units.planes
        for tile, value in zip(held, values, strict=True):
            self.assign(tile, value)

    def add(self, scale: RegisterTensor, token: int) -> None:
        own, part = slice(token, token + self.product.part_tokens), self.part.to(float32)
        self.total[:, own] = part + self.total[:, own] if self.one_scale else self.fma(part, scale, self.total[:, own])

    def await_next(self, more: Any) -> int32:
        """Without `more` stages it takes the present one again, which spares a branch."""
        ring = self.ring
        wraps = ring.stage == ring.stages - 1
        stage = (0 if wraps else ring.stage + 1) if more else ring.stage
        self.mbarrier.wait(ring.filled[stage], ring.phase ^ int32(wraps & more))
        return stage

    def start(self, band: Any, fragments: list[RegisterTensor], unit: int, group: int, token: int) -> list[Any]:
        """Starts the sum of a group for part of the tokens. Each fragment that is missing is decoded just in time."""
        product, width, known = self.product, self.product.recipe.fragment_columns, fragments
        for place in self.static_range(product.group_fragments):
            index = group * product.group_fragments + place
            is_new = index == len(known)
            if is_new:
                known = [*known, band.fragment(index)]
            if is_new or place == 0:
                self.wgmma.fence()
            column = unit * UNIT_COLUMNS + width * index
            operand = self.tokens[self.ring.stage, token : token + product.part_tokens, column : column + width]
            self.wgmma.mma(known[index], operand.transpose(), self.part, accumulate=place > 0 or self.never)
        self.wgmma.commit_group()
        return known


class DirectSums(GroupSums):
    """For weights that the tensor cores read from shared memory. A warp group loads only their scales.

    Warp groups that begin together stay together, and leave the tensor cores idle while they all add. So they start
    their first sums in turn, after which they stay apart by themselves. With a scale for each group, that costs most
    tiles more than it saves, and is left out.
    """

    def loop(self, steps: int32) -> None:
        product, ring, left = self.product, self.ring, steps
        product.turns.take()
        while True:
            left = left - 1
            for unit in self.static_range(product.turn_units):
                codes, scales = self.weights.codes[ring.stage, unit], []
                fragments = [codes[:, at : at + 32] for at in range(0, UNIT_COLUMNS, 32)]
                for group, token in self.pieces:
                    self.start(None, fragments, unit, group, token)
                    if (group, token) == self.pieces[0]:
                        scales = self.weights.band(ring.stage, unit, 0, []).scales
                    if (unit, group, token) == (0, 0, 0):
                        product.turns.pass_on(when=left == steps - 1)
                    ends_stage = unit == product.turn_units - 1 and (group, token) == self.pieces[-1]
                    if ends_stage:
                        self.await_next(left > 0)
                        self.fence.proxy_async()
                    self.wgmma.wait_group(0, finished=[self.part])
                    if ends_stage:
                        ring.free()
                    self.add(scales[group], token)
            ring.advance()
            if left == 0:
                break

"""The epilogue: turning the sums of a tile into results."""

# mypy: disable-error-code="valid-type, operator"

from typing import Any

from ...dtypes import float32, int32, void_p
from ...layout import RegisterLayout
from ...pipeline import Ring
from ...program import GlobalTensor, RegisterTensor
from ...surface import Class
from ...utils import cdiv
from ..lowbit.packing import UNIT_ROWS
from ..outlet import Outlet
from .decoding import result_factor
from .gating import Gating
from .tokens import Place

_EARLY_TOKENS = 32
"""Tiles up to this size have the registers to load all that the epilogue needs before the sums are made."""


class Output(Class):
    """Scales the sums, adds the bias, gates them, adds the residual and stores them.

    A thread's accumulator rows g and g + 8 are neighbours in the weight, so it stores two results as one word; or
    they are a gate and its up, which make one result.
    """

    def __init__(self, product: Any, pointers: list[void_p], m: int32, n: int32):
        gains, bias, token_scales, residual, out = pointers
        self.product, self.recipe, dtype = product, product.recipe, product.recipe.dtype
        self.gated, atoms = self.recipe.gate is not None, product.block_tokens // 8
        self.columns, width = (product.band_rows // 2, n // 2) if self.gated else (product.band_rows, n)
        self.out, self.residual = [self.global_view(each, dtype=dtype, shape=[m, width]) for each in (out, residual)]
        self.gains = self.per_row(gains, float32, n, cdiv(n, UNIT_ROWS) * UNIT_ROWS)
        self.bias = self.per_row(bias, dtype, n, n)
        self.token_scales = self.global_view(token_scales, dtype=float32, shape=[m, 1])
        shape, pairs = (product.block_tokens, self.columns), product.band_rows // 2
        if self.gated:
            threads = [(pairs, 1, 1), (4, 0, 2)]
            self.by_pair = RegisterLayout.from_digits((*shape, 2), threads, [(atoms, 0, 8), (2, 2, 1), (2, 0, 1)])
            self.by_token = self.by_word = RegisterLayout.from_digits(shape, threads, [(atoms, 0, 8), (2, 0, 1)])
        else:
            threads = [(pairs, 1, 2), (4, 0, 2)]
            self.by_token = RegisterLayout.from_digits(shape, threads, [(atoms, 0, 8), (2, 1, 1), (2, 0, 1)])
            self.by_word = RegisterLayout.from_digits(shape, threads, [(atoms, 0, 8), (2, 0, 1), (2, 1, 1)])
        self.early = product.block_tokens <= _EARLY_TOKENS

    def per_row(self, pointer: void_p, dtype: Any, n: int32, pitch: int32) -> list[GlobalTensor]:
        """A number for each expert and row: one matrix, or those of the gates and of the ups."""
        experts = max(self.recipe.experts, 1)
        if not self.gated:
            return [self.global_view(pointer, dtype=dtype, shape=[experts, pitch])]
        strides = [n // 2, pitch, 1] if self.recipe.halves == 2 else [1, pitch, 2]
        both = self.global_view(pointer, dtype=dtype, shape=[2, experts, n // 2], strides=strides)
        return [both[0], both[1]]

    def load_early(self, place: Place) -> tuple[Any, ...]:
        """What `store` needs besides the sums. Loading it before they are made hides the wait."""
        first, row_tile = place.first, place.row_tile
        rows = self.load_rows(place.expert, row_tile) if self.early or not self.recipe.scales_sums else None
        if not self.early:
            return rows, None, None
        return rows, self.load_token_scales(first), [self.load_residual(first, at) for at in self.starts(row_tile)]

    def starts(self, row_tile: int32) -> list[int32]:
        """The first output of each band. Places that are plainly not negative spare each access a comparison."""
        return [max((row_tile * self.product.bands + at) * self.columns, 0) for at in range(self.product.bands)]

    def load_rows(self, expert: int32, row_tile: int32) -> list[list[Any]]:
        """For each band the gains and the biases."""
        layout = self.by_token.reduce_to([1, self.columns])
        present = (self.gains, self.recipe.encoding is not None), (self.bias, self.recipe.has_bias)
        return [
            [
                [self.load_global(each, offsets=[expert, at], layout=layout) if used else None for each in matrices]
                for matrices, used in present
            ]
            for at in self.starts(row_tile)
        ]

    def load_token_scales(self, first: int32) -> Any:
        layout = self.by_token.reduce_to([self.product.block_tokens, 1])
        return self.load_global(self.token_scales, offsets=[first, 0], layout=layout) if self.recipe.quantises else None

    def load_residual(self, first: int32, column: int32) -> Any:
        if not self.recipe.has_residual:
            return None
        return self.load_global(self.residual[max(first, 0) :], offsets=[0, column], layout=self.by_word)

    def store(self, sums: list[RegisterTensor], early: tuple[Any, ...], place: Place) -> None:
        first, row_tile = place.first, place.row_tile
        rows = self.load_rows(place.expert, row_tile) if early[0] is None else early[0]
        token_scales = early[1] if self.early else self.load_token_scales(first)
        for band, column in enumerate(self.starts(row_tile)):
            if self.gated:
                pairs = self.view(sums[band], layout=self.by_pair)
                parts = [self.view(pairs[:, :, at], layout=self.by_token) for at in (0, 1)]
            else:
                parts = [self.view(sums[band], layout=self.by_token)]
            scaled = [self.affine(token_scales, *each) for each in zip(parts, *rows[band], strict=True)]
            if self.gated:
                result = Gating(self.recipe.gate).apply(*scaled)
            else:
                result = self.convert_layout(scaled[0], self.by_word)
            if self.recipe.has_residual:
                result += (early[2][band] if self.early else self.load_residual(first, column)).to(float32)
            self.write(result.to(self.recipe.dtype), place, band, column)

    def write(self, result: RegisterTensor, place: Place, band: int, column: int32) -> None:
        self.store_global(self.out[max(place.own, 0) : place.end], result, offsets=[place.first - place.own, column])

    def affine(self, token_scales: Any, sums: RegisterTensor, gains: Any, bias: Any) -> RegisterTensor:
        scaled = sums if gains is None else sums * (gains * result_factor(self.recipe.encoding))
        if token_scales is not None:
            scaled = scaled * token_scales
        return scaled if bias is None else scaled + bias.to(float32)


def staging_bytes(product: Any) -> int:
    """The shared memory that a `StagedOutput` would take."""
    outputs = product.bands * product.band_rows // (1 if product.recipe.gate is None else 2)
    return product.block_tokens * (2 * outputs + 4 * product.recipe.quantises)


class StagedOutput(Output):
    """For Hopper's large tiles. TMA brings the tokens' scales, and takes the results while the next tile begins."""

    def __init__(self, product: Any, pointers: list[void_p], m: int32, n: int32):
        super().__init__(product, pointers, m, n)
        self.outlet = Outlet(
            self.recipe.dtype, self.columns, product.block_tokens, product.row_groups, product.bands, turned=True
        )
        if self.recipe.quantises:
            self.source = self.global_view(pointers[2], dtype=float32, shape=[m])
            self.slot = self.shared_tensor(dtype=float32, shape=[product.block_tokens])
            self.ring = Ring(1, product.threads // 32)

    def fetch(self, place: Place) -> None:
        """The producer calls this for each tile that its block stores."""
        if self.recipe.quantises:
            filled = self.ring.claim(self.slot.nbytes)
            self.tma.global_to_shared(src=self.source, dst=self.slot, offsets=[place.first], mbarrier=filled)
            self.ring.advance()

    def load_token_scales(self, first: int32) -> Any:
        if not self.recipe.quantises:
            return None
        self.ring.wait()
        shape = [self.product.block_tokens, 1]
        scales = self.load_shared(self.reshape_shared(self.slot, shape), layout=self.by_token.reduce_to(shape))
        self.ring.free()
        self.ring.advance()
        return scales

    def write(self, result: RegisterTensor, place: Place, band: int, column: int32) -> None:
        skipped = (place.own - place.first) >> 3
        self.outlet.store(self.transpose(result), band, self.out, [place.own, column], band == 0, skipped)

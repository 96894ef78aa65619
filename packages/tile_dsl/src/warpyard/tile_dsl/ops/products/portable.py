"""The product for sm_80 and later, with `cp.async` and `mma.sync`. It takes activations of any width and alignment."""

# mypy: disable-error-code="valid-type, operator"

from collections.abc import Mapping
from math import inf
from typing import Any

from ...dtypes import int32, void_p
from ...layout import wgmma_operand_layout
from ...program import GlobalTensor, RegisterTensor, SharedTensor
from ...surface import Class
from ...utils import cdiv
from ..lowbit.packing import UNIT_COLUMNS
from .cost import LAGGING_RATES, PORTABLE_RATES
from .product import Jobs, Product
from .recipe import Recipe
from .tokens import Place

Feed = tuple[Any, GlobalTensor, SharedTensor, Place, int32]
"""The weights, the tokens and their stages, and the place and the last step of a job."""


class PortableProduct(Product):
    least_stages = 2

    def __init__(
        self,
        recipe: Recipe,
        block_tokens: int,
        warp_groups: int,
        bands: int,
        step_units: int,
        shared_kib: int,
        residents: int,
    ) -> None:
        super().__init__(recipe, block_tokens, warp_groups, bands, step_units, residents)
        self.stages = min((shared_kib * 1024 - self.table_bytes) // self.stage_bytes, 8)
        self.lags = block_tokens > 32 and step_units == 1 and not recipe.scales_sums
        self.rates = LAGGING_RATES if self.lags else PORTABLE_RATES
        self.lead_units = 1 if self.lags else 0

    def is_possible(self) -> bool:
        """Groups that are summed apart double the registers that a tile takes."""
        return super().is_possible() and (not self.recipe.scales_sums or self.bands * self.block_tokens <= 128)

    def tuning_cost(self, m: int, n: int, k: int, device: Mapping[str, int]) -> float:  # type: ignore[override]
        taken = self.residents * (self.stages * self.stage_bytes + self.table_bytes + 1024)
        return super().tuning_cost(m, n, k, device) if taken <= device["MAX_SHARED_MEMORY_PER_MULTIPROCESSOR"] else inf

    def __call__(
        self,
        x: void_p,
        weight: void_p,
        gains: void_p,
        bias: void_p,
        token_scales: void_p,
        residual: void_p,
        starts: void_p,
        out: void_p,
        m: int32,
        n: int32,
        k: int32,
    ) -> None:
        self.attrs.warps, self.attrs.min_blocks_per_sm = self.threads // 32, self.residents
        self.attrs.dependent_launch = self.recipe.dependent
        dtype, width = self.recipe.operand_type, cdiv(k, 16) * 16 if self.recipe.quantises else k
        activations = self.global_view(x, dtype=dtype, shape=[m, width])
        columns = self.step_units * UNIT_COLUMNS
        x_ring = self.shared_tensor(dtype=dtype, shape=[self.stages, self.block_tokens, columns])
        weights = self.weights(weight, n, k)
        jobs = Jobs(self, starts, [gains, bias, token_scales, residual, out], m, n, k)
        self.attrs.blocks = jobs.blocks
        self.dependent.wait()
        self.dependent.launch()

        for index in self.range(jobs.count, unroll=1):
            job = jobs.find(index)
            _, start, stop, place = job
            feed, ahead = (weights, activations, x_ring, place, stop), self.stages - 1
            if index > 0:
                self.sync()
            for stage in self.range(ahead, unroll=1):
                self.fetch(feed, stage, start + stage)
            early, sums = jobs.output.load_early(place), self.start_sums()
            stage, free, lagging = int32(0), int32(ahead), Lagging(self, sums) if self.lags else None
            for step in self.range(start, stop, unroll=1):
                self.copy_async_wait_group(ahead - 1)
                self.sync()
                if lagging is None:
                    self.fetch(feed, free, step + ahead)
                    for unit in self.static_range(self.step_units):
                        bands = [weights.band(stage, unit, band) for band in range(self.bands)]
                        self.multiply(sums, bands, x_ring[stage], unit * UNIT_COLUMNS)
                else:
                    lagging.step(feed, stage, free, step + ahead)
                free, stage = stage, 0 if stage == ahead else stage + 1
            if lagging is not None:
                lagging.multiply()
                self.copy_async_wait_all()
            jobs.finish(self.merged(sums), early, job)
        jobs.close()

    def fetch(self, feed: Feed, stage: int32, step: int32) -> None:
        weights, activations, x_ring, place, stop = feed
        if step < stop:
            weights.copy(stage, place.expert, place.row_tile, step)
            self.copy_async(activations, x_ring[stage], offsets=[place.first, max(step, 0) * x_ring.shape[2]])
        self.copy_async_commit_group()


class Lagging(Class):
    """The steps of a large tile. Each leaves its last fragment to the next, to run while the first loads arrive."""

    def __init__(self, product: PortableProduct, sums: list[RegisterTensor]):
        self.product, self.sums, dtype = product, sums, product.recipe.dtype
        layout = wgmma_operand_layout(product.band_rows, 16, dtype, product.row_groups)
        self.fragments = [self.register_tensor(dtype=dtype, layout=layout, init=0.0) for _ in sums]
        self.tokens = self.register_tensor(dtype=dtype, shape=[16, product.block_tokens], init=0.0)

    def step(self, feed: Feed, stage: int32, free: int32, coming: int32) -> None:
        """The copies lie among the products, where a branch would part them. So the last step is fetched again."""
        weights, activations, x_ring, place, stop = feed
        bands = [weights.band(stage, 0, band) for band in range(self.product.bands)]
        fetched = max(min(coming, stop - 1), 0)
        for index in self.static_range(self.product.fragments):
            self.multiply()
            if index == 1:
                weights.copy(free, place.expert, place.row_tile, fetched)
            if index == 2:
                self.copy_async(activations, x_ring[free], offsets=[place.first, fetched * UNIT_COLUMNS])
                self.copy_async_commit_group()
            self.load_shared(x_ring[stage, :, 16 * index : 16 * index + 16].transpose(), out=self.tokens)
            for fragment, band in zip(self.fragments, bands, strict=True):
                self.assign(fragment, band.fragment(index))

    def multiply(self) -> None:
        for fragment, total in zip(self.fragments, self.sums, strict=True):
            self.dot(fragment, self.tokens, total, out=total)

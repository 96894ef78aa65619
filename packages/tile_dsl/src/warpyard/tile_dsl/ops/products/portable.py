"""The product for sm_80 and later, with `cp.async` and `mma.sync`. It takes activations of any width and alignment."""

# mypy: disable-error-code="valid-type, operator"

from collections.abc import Mapping
from math import inf
from typing import Any

from ...dtypes import int32, void_p
from ...program import GlobalTensor, SharedTensor
from ...utils import cdiv
from ..lowbit.packing import UNIT_COLUMNS
from .cost import PORTABLE_RATES
from .product import Jobs, Product
from .recipe import Recipe
from .tokens import Place


class PortableProduct(Product):
    rates = PORTABLE_RATES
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
            early = jobs.output.load_early(place)
            sums = [self.zero_sums() for _ in range(self.bands)]
            feed, ahead = (weights, activations, x_ring, place, stop), self.stages - 1
            self.sync()
            for stage in self.range(ahead, unroll=1):
                self.fetch(feed, stage, start + stage)
            stage, free = int32(0), int32(ahead)
            for step in self.range(start, stop, unroll=1):
                self.copy_async_wait_group(ahead - 1)
                self.sync()
                self.fetch(feed, free, step + ahead)
                for unit in self.static_range(self.step_units):
                    bands = [weights.band(stage, unit, band) for band in range(self.bands)]
                    self.multiply(sums, bands, x_ring[stage], unit * UNIT_COLUMNS)
                free, stage = stage, 0 if stage == ahead else stage + 1
            jobs.finish(sums, early, job)
        jobs.close()

    def fetch(self, feed: tuple[Any, GlobalTensor, SharedTensor, Place, int32], stage: int32, step: int32) -> None:
        weights, activations, x_ring, place, stop = feed
        if step < stop:
            weights.copy(stage, place.expert, place.row_tile, step)
            self.copy_async(activations, x_ring[stage], offsets=[place.first, max(step, 0) * x_ring.shape[2]])
        self.copy_async_commit_group()

"""The product for sm_80 and later, with `cp.async` and `mma.sync`. It takes activations of any width and alignment."""

# mypy: disable-error-code="valid-type, operator"

from ...dtypes import int32, void_p
from ...utils import cdiv
from ..lowbit.packing import UNIT_COLUMNS
from .product import Jobs, Product
from .recipe import Recipe


class PortableProduct(Product):
    def __init__(
        self,
        recipe: Recipe,
        block_tokens: int,
        warp_groups: int,
        bands: int,
        step_units: int,
        shared_kib: int,
        residents: int,
        join_units: int = 4,
    ) -> None:
        super().__init__(recipe, block_tokens, warp_groups, bands, step_units, residents)
        self.stages = min((shared_kib * 1024 - self.table_bytes) // self.stage_bytes, 8)
        self.join_units, self.fills = join_units, False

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
        self.static_assert(self.stages >= 2, "two stages must fit in shared memory")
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
            ahead, free = self.stages - 1, int32(0)
            for step in self.range(start - ahead, stop, unroll=1):
                self.copy_async_wait_group(ahead - 1)
                self.sync()
                if step + ahead < stop:
                    weights.copy(free, place.expert, place.row_tile, step + ahead)
                    self.copy_async(activations, x_ring[free], offsets=[place.first, max(step + ahead, 0) * columns])
                self.copy_async_commit_group()
                free = 0 if free == ahead else free + 1  # The stage that is multiplied now is the next to be filled.
                if step >= start:
                    for unit in self.static_range(self.step_units):
                        bands = [weights.band(free, unit, band) for band in range(self.bands)]
                        self.multiply(sums, bands, x_ring[free], unit * UNIT_COLUMNS)
            jobs.finish(sums, early, job)
        jobs.close()

"""The product on sm_90a. One warp keeps a deep ring of TMA copies in flight; the others decode and issue `wgmma`."""

# mypy: disable-error-code="valid-type, operator"

from typing import Any

from ...dtypes import float32, int32, void_p
from ...layout import spatial, wgmma_accumulator_layout
from ...pipeline import Ring
from ...program import GlobalTensor, RegisterTensor, SharedTensor
from ...utils import cdiv
from ..lowbit.packing import UNIT_COLUMNS
from ..turns import Turns
from .cost import BYTE_RATES, Rates
from .group_sums import DirectSums, GroupSums
from .output import staging_bytes
from .partials import by_thread
from .product import Jobs, Product
from .recipe import Recipe
from .tokens import Place

_MAX_STAGES = 24
_STAGED_TOKENS = 64
"""From this size on, the results of a tile are worth sending through shared memory."""
_DIRECT_TOKENS = 64
"""From this size on, a tile gains by leaving its weights in shared memory."""


class HopperProduct(Product):
    least_stages = 3

    def __init__(
        self,
        recipe: Recipe,
        block_tokens: int,
        warp_groups: int,
        bands: int,
        step_units: int,
        batch: int,
        shared_kib: int,
        depth: int,
        residents: int,
    ) -> None:
        """A stage holds `step_units` units along K. `batch` fragments of each band are decoded between `wgmma`s, and
        0 asks for `mma.sync` instead. Where groups are summed apart, `GroupSums` decides.
        """
        super().__init__(recipe, block_tokens, warp_groups, bands, step_units, residents, depth)
        self.rates = BYTE_RATES if recipe.quantises else Rates()
        self.consumers, self.batch = 128 * warp_groups, batch
        self.chains = 1 if batch else self.chains
        self.height = recipe.height or block_tokens
        missing = (block_tokens - self.height) * step_units * UNIT_COLUMNS * recipe.operand_type.nbytes
        self.fetched_bytes = self.stage_bytes - missing
        exchanged = (depth > 1) * self.consumers * block_tokens * 2
        room = shared_kib * 1024 - 512 - exchanged - self.table_bytes
        outlet = staging_bytes(self)
        spared = room - outlet >= self.least_stages * self.stage_bytes
        self.staged = spared and block_tokens >= _STAGED_TOKENS and recipe.streams_out
        self.stages = min((room - self.staged * outlet) // self.stage_bytes, _MAX_STAGES)
        self.blocks_per_sm = 228 // (shared_kib + 1)
        self.leaves_room = self.blocks_per_sm > residents
        self.early_steps = self.stages if recipe.dependent and not recipe.experts else 0
        fits = depth == 1 and recipe.halves == 1 and block_tokens >= _DIRECT_TOKENS
        self.direct = fits and recipe.encoding is not None and recipe.encoding.direct
        # Groups that are summed apart need registers for that, so a wide tile takes them in two parts.
        self.part_tokens = block_tokens // 2 if block_tokens > 176 else block_tokens
        sums = (bands * block_tokens + recipe.scales_sums * self.part_tokens) // 2
        self.moves_registers = sums > (96 if warp_groups == 2 and bands == 1 else 64)
        self.budgets = (32, 160) if warp_groups > 2 else (24, 240) if recipe.scales_sums else (40, 232)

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
        self.attrs.warps = warps = self.consumers // 32 + (4 if self.moves_registers else 1)
        if self.batch:
            self.attrs.min_blocks_per_sm = self.blocks_per_sm
        else:  # Told only the number of blocks, the assembler saves registers by computing addresses in the loop.
            self.attrs.max_registers = 512 // cdiv(self.blocks_per_sm * warps, 4) // 8 * 8
        self.attrs.dependent_launch = self.recipe.dependent
        self.dependent.launch()
        dtype, width = self.recipe.operand_type, cdiv(k, 16) * 16 if self.recipe.quantises else k
        activations = self.global_view(x, dtype=dtype, shape=[m, width])
        stage = [self.depth, self.block_tokens, self.turn_units * UNIT_COLUMNS]
        x_ring = self.shared_tensor(dtype=dtype, shape=[self.stages, *stage])
        weights = self.weights(weight, n, k)
        ring = Ring(self.stages, self.consumers // 32)
        if self.height < self.block_tokens:
            for each in self.range(self.stages, unroll=1):
                x_ring[each] = 0.0
            self.fence.proxy_async()
            self.sync()
        jobs = Jobs(self, starts, [gains, bias, token_scales, residual, out], m, n, k)
        self.attrs.blocks = jobs.blocks

        with self.thread_group(self.consumers, self.current_num_threads - self.consumers):
            if self.moves_registers:
                self.register_budget(self.budgets[0])
            with self.single_thread():
                if self.early_steps:
                    self.start_early(jobs, weights, ring)
                self.produce(jobs, weights, activations, x_ring, ring)
                # A block with no job keeps its place, or the blocks of the next kernel would land unevenly.
                self.dependent.wait()
        with self.thread_group(0, self.consumers):
            if self.moves_registers:
                self.register_budget(self.budgets[1])
            self.turns = Turns(self.row_groups, self.recipe.one_scale) if self.direct else None
            for index in self.range(jobs.count, unroll=1):
                self.consume(jobs, jobs.find(index), weights, x_ring, ring)
            jobs.close()

    def start_early(self, jobs: Jobs, weights: Any, ring: Ring) -> None:
        """Fills the ring while the previous kernel ends. If that may write the weights, they go only as far as L2."""
        done = int32(0)
        for index in self.range(min(jobs.count, 2), unroll=1):
            _, start, stop, place = jobs.find(index)
            for step in self.range(start, min(stop, start + self.early_steps - done), unroll=1):
                if self.recipe.settled:
                    self.mbarrier.arrive_and_expect_tx(ring.filled[done], self.fetched_bytes)
                    self.fetch(weights, done, place, step, ring.filled[done])
                else:
                    weights.prefetch(place.row_tile, step)
                done += 1

    def fetch(self, weights: Any, stage: int32, place: Place, step: int32, filled: Any) -> None:
        policy = "evict_first" if self.block_tokens <= 64 else None
        for target, offsets in weights.pieces(stage, place.expert, place.row_tile, step):
            self.tma.global_to_shared(
                src=weights.memory, dst=target, offsets=offsets, mbarrier=filled, cache_policy=policy
            )

    def produce(self, jobs: Jobs, weights: Any, activations: GlobalTensor, x_ring: SharedTensor, ring: Ring) -> None:
        started = int32(self.early_steps)
        for index in self.range(jobs.count, unroll=1):
            _, start, stop, place = jobs.find(index)
            self.dependent.wait()  # As late as may be: what comes before it overlaps the previous kernel.
            for step in self.range(start, stop, unroll=1):
                if self.early_steps and self.recipe.settled and started > 0 and index < 2:
                    started -= 1
                else:
                    self.fetch(weights, ring.stage, place, step, ring.claim(self.fetched_bytes))
                for turn in self.static_range(self.depth):
                    self.tma.global_to_shared(
                        src=activations,
                        dst=x_ring[ring.stage, turn, : self.height],
                        offsets=[place.first, (step * self.step_units + turn * self.turn_units) * UNIT_COLUMNS],
                        mbarrier=ring.filled[ring.stage],
                    )
                ring.advance()
            if self.staged and start == 0:
                jobs.output.fetch(place)

    def consume(self, jobs: Jobs, job: tuple[Any, ...], weights: Any, x_ring: SharedTensor, ring: Ring) -> None:
        _, start, stop, place = job
        self.dependent.wait()
        early, sums = jobs.output.load_early(place), self.start_sums()
        tokens = x_ring[:, self.group_index(self.threads) if self.depth > 1 else 0]
        scale = None
        if self.recipe.scales_sums:
            scale = (DirectSums if self.direct else GroupSums)(self, weights, tokens, ring, sums[0]).run(stop - start)
        else:
            self.accumulate(sums, weights, tokens, ring, stop - start)
        sums = self.merged(sums)
        if self.depth > 1:
            self.fold(jobs, sums[0], early, job)
        else:
            jobs.finish(sums, early, job, scale)

    def accumulate(
        self, sums: list[RegisterTensor], weights: Any, tokens: SharedTensor, ring: Ring, steps: int32
    ) -> None:
        previous, step = ring.stage, int32(0)
        while True:  # If a path led around this loop, the assembler would run the `wgmma`s one at a time.
            ring.wait()
            for unit in self.static_range(self.turn_units):
                bands = [weights.band(ring.stage, unit, band) for band in range(self.bands)]
                if self.batch:
                    self.multiply_async(sums, bands, tokens[ring.stage], unit * UNIT_COLUMNS, ring, previous, step > 0)
                else:
                    self.multiply(sums, bands, tokens[ring.stage], unit * UNIT_COLUMNS)
            if not self.batch:
                ring.free()
            previous, step = ring.stage, step + 1
            ring.advance()
            if step == steps:
                break
        if self.batch:
            self.wgmma.wait_group(0)
            ring.free(previous)

    def fold(self, jobs: Jobs, sums: RegisterTensor, early: tuple[Any, ...], job: tuple[Any, ...]) -> None:
        """The warp groups of the first turn add up everyone's sums for their rows, and finish the tile."""
        own = by_thread(self)
        exchange = self.shared_tensor(dtype=float32, shape=[self.depth, *own.shape])
        self.sync()
        self.store_shared(exchange, self.view(sums, layout=spatial(self.depth, 1, 1, 1) * own))
        self.sync()
        with self.thread_group(0, self.threads):
            first, *others = [self.load_shared(exchange[turn], layout=own) for turn in range(self.depth)]
            for each in others:
                first += each
            layout = wgmma_accumulator_layout(self.band_rows, self.block_tokens, self.row_groups)
            jobs.finish([self.view(first, layout=layout)], early, job)

    def multiply_async(
        self,
        sums: list[RegisterTensor],
        bands: list[Any],
        x: SharedTensor,
        column: int,
        ring: Ring,
        previous: int32,
        follows: object,
    ) -> None:
        """One unit. Each batch is decoded while the one before it is multiplied, which frees the `previous` stage."""
        for first in self.static_range(0, self.fragments, self.batch):
            decoded = [[band.fragment(first + index) for band in bands] for index in range(self.batch)]
            self.wgmma.fence()
            for index, fragments in enumerate(decoded):
                at = column + 16 * (first + index)
                for fragment, total in zip(fragments, sums, strict=True):
                    self.wgmma.mma(fragment, x[:, at : at + 16].transpose(), total)
            self.wgmma.commit_group()
            self.wgmma.wait_group(1)
            if column == 0 and first == 0:
                ring.free(previous, when=follows)

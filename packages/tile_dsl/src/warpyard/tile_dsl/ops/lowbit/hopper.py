"""The product on sm_90a. One warp keeps a deep ring of TMA copies in flight; the others decode and issue `wgmma`."""

# mypy: disable-error-code="valid-type, operator"

from ...dtypes import DataType, int32, uint32, void_p
from ...layout import spatial, wgmma_accumulator_layout
from ...pipeline import Ring
from ...program import GlobalTensor, RegisterTensor, SharedTensor
from ...utils import cdiv
from .decoding import Band
from .fields import FRAGMENTS
from .packing import LINE_WORDS, UNIT_COLUMNS, UNIT_ROWS, Encoding
from .product import Output, Product
from .schedule import Schedule

_MAX_STAGES = 24


class HopperProduct(Product):
    def __init__(
        self,
        encoding: Encoding,
        dtype: DataType,
        has_bias: bool,
        dependent: bool,
        block_tokens: int,
        warp_groups: int,
        bands: int,
        step_units: int,
        batch: int,
        shared_kib: int,
        prefetch_kib: int,
        depth: int,
    ) -> None:
        """A stage holds `step_units` units along K. `batch` fragments of each band are decoded between `wgmma`s, and
        0 asks for `mma.sync` instead. With half the shared memory, the next launch can start beside this one.
        `depth` warp groups share the same rows and take turns along K, which spares a narrow layer a join in memory.
        """
        super().__init__(encoding, dtype, has_bias, block_tokens, warp_groups // depth, bands)
        self.depth, self.turn_units, self.consumers = depth, step_units // depth, 128 * warp_groups
        self.dependent_launch, self.step_units, self.batch = dependent, step_units, batch
        self.weight_bytes = step_units * self.block_units * encoding.unit_words * 4
        self.stage_bytes = self.weight_bytes + step_units * UNIT_COLUMNS * block_tokens * dtype.nbytes
        exchanged = (depth > 1) * self.consumers * block_tokens * 2
        self.stages = min((shared_kib * 1024 - 512 - exchanged) // self.stage_bytes, _MAX_STAGES)
        self.blocks_per_sm = 227 // shared_kib
        self.prefetched_steps = cdiv(prefetch_kib * 1024, self.weight_bytes) if dependent else 0
        self.moves_registers = bands * block_tokens > 128

    def __call__(
        self, x: void_p, units: void_p, gains: void_p, bias: void_p, out: void_p, m: int32, n: int32, k: int32
    ) -> None:
        self.static_assert(self.stages >= 3, "three stages must fit in shared memory")
        self.static_assert(self.depth == 1 or (self.block_units == 1 and self.batch > 0), "depth needs a single unit")
        schedule = self.schedule(m, n, k, self.step_units, self.multiprocessors)
        self.attrs.blocks = schedule.workers
        self.attrs.warps = self.consumers // 32 + (4 if self.moves_registers else 1)
        self.attrs.min_blocks_per_sm = self.blocks_per_sm
        self.attrs.dependent_launch = self.dependent_launch
        schedule.start(self.blockIdx.x)

        columns, lines = self.turn_units * UNIT_COLUMNS, self.encoding.unit_lines
        x_ring = self.shared_tensor(dtype=self.dtype, shape=[self.stages, self.depth, self.block_tokens, columns])
        ring = self.shared_tensor(
            dtype=uint32, shape=[self.stages, self.depth, self.turn_units, self.block_units, lines, LINE_WORDS]
        )
        at = Ring(self.stages, self.consumers // 32)
        activations = self.global_view(x, dtype=self.dtype, shape=[m, k])
        packed = self.global_view(
            units, dtype=uint32, shape=[cdiv(k, UNIT_COLUMNS), cdiv(n, UNIT_ROWS), lines, LINE_WORDS]
        )
        output = Output(self, schedule, out, gains, bias, m, n)

        with self.thread_group(self.consumers, self.current_num_threads - self.consumers):
            if self.moves_registers:
                self.register_budget(40)
            with self.single_thread():
                if self.prefetched_steps:
                    self.prefetch(schedule, packed)
                self.dependent.wait()
                # Now each multiprocessor has room for one more block. Later, some would take two and others none.
                self.dependent.launch()
                self.produce(schedule, activations, packed, x_ring, ring, at)
        with self.thread_group(0, self.consumers):
            if self.moves_registers:
                self.register_budget(232)
            self.dependent.wait()
            self.consume(schedule, output, x_ring, ring, at)

    def prefetch(self, schedule: Schedule, packed: GlobalTensor) -> None:
        """Keeps memory busy while the previous kernel ends. L2 is coherent, so that kernel may write the weights."""
        tile, start, stop = schedule.job(0)
        row = schedule.place(tile, self.block_tokens)[1] * self.block_units
        nbytes = min(packed.shape[1] - row, self.block_units) * self.encoding.unit_words * 4
        last = min(min(start + self.prefetched_steps, stop) * self.step_units, packed.shape[0])
        for unit in self.range(start * self.step_units, last, unroll=1):
            self.tma.prefetch(packed, [unit, row, 0, 0], nbytes)

    def produce(
        self,
        schedule: Schedule,
        activations: GlobalTensor,
        packed: GlobalTensor,
        x_ring: SharedTensor,
        ring: SharedTensor,
        at: Ring,
    ) -> None:
        for index in self.range(schedule.jobs, unroll=1):
            tile, start, stop = schedule.job(index)
            token_tile, row_tile = schedule.place(tile, self.block_tokens)
            for step in self.range(start, stop, unroll=1):
                filled = at.claim(self.stage_bytes)
                for turn in self.static_range(self.depth):
                    unit = step * self.step_units + turn * self.turn_units
                    self.tma.global_to_shared(
                        src=packed,
                        dst=ring[at.stage, turn],
                        offsets=[unit, row_tile * self.block_units, 0, 0],
                        mbarrier=filled,
                        cache_policy="evict_first" if self.block_tokens <= 64 else None,
                    )
                    self.tma.global_to_shared(
                        src=activations,
                        dst=x_ring[at.stage, turn],
                        offsets=[token_tile * self.block_tokens, unit * UNIT_COLUMNS],
                        mbarrier=filled,
                    )
                at.advance()

    def consume(
        self,
        schedule: Schedule,
        output: Output,
        x_ring: SharedTensor,
        ring: SharedTensor,
        at: Ring,
    ) -> None:
        for index in self.range(schedule.jobs, unroll=1):
            tile, start, stop = schedule.job(index)
            token_tile, row_tile = schedule.place(tile, self.block_tokens)
            gains, biases = output.load_rows(row_tile)
            sums = self.zero_sums(self.depth)
            previous, step = at.stage, start
            while True:  # If a path led around this loop, the assembler would run the `wgmma`s one at a time.
                at.wait()
                if self.batch:
                    self.multiply_async(sums, ring[at.stage], x_ring[at.stage], at, previous, step > start)
                else:
                    for unit in self.static_range(self.step_units):
                        self.multiply(sums, ring[at.stage, 0, unit], x_ring[at.stage, 0], unit * UNIT_COLUMNS)
                    at.free()
                previous, step = at.stage, step + 1
                at.advance()
                if step == stop:
                    break
            if self.batch:
                self.wgmma.wait_group(0)
                at.free(previous)
            totals = [self.fold(each) for each in sums] if self.depth > 1 else sums
            if start > 0:
                output.spill(totals, tile)
            else:
                if stop < schedule.steps:
                    output.join(totals, tile)
                output.store(totals, gains, biases, token_tile, row_tile)

    def fold(self, sums: RegisterTensor) -> RegisterTensor:
        """Adds up the warp groups' sums for the same rows. Each of them gets the total."""
        stacked = self.view(sums, layout=spatial(self.depth, 128, 1).local(1, 1, self.block_tokens // 2))
        return self.view(self.sum(stacked, dim=0), layout=wgmma_accumulator_layout(UNIT_ROWS, self.block_tokens))

    def multiply_async(
        self,
        sums: list[RegisterTensor],
        units: SharedTensor,
        x: SharedTensor,
        at: Ring,
        previous: int32,
        follows: object,
    ) -> None:
        """One stage. Each batch is decoded while the one before it is multiplied, which frees the `previous` stage."""
        turn = self.group_index(128) if self.depth > 1 else 0
        for unit in self.static_range(self.turn_units):
            if self.depth > 1:
                bands = [Band(units[:, unit, 0], self.encoding, self.dtype)]
            else:
                bands = self.load_bands(units[0, unit])
            for first in self.static_range(0, FRAGMENTS, self.batch):
                decoded = [[band.fragment(first + index) for band in bands] for index in range(self.batch)]
                self.wgmma.fence()
                for index, fragments in enumerate(decoded):
                    column = unit * UNIT_COLUMNS + 16 * (first + index)
                    for fragment, total in zip(fragments, sums, strict=True):
                        self.wgmma.mma(fragment, x[turn, :, column : column + 16].transpose(), total)
                self.wgmma.commit_group()
                self.wgmma.wait_group(1)
                if unit == 0 and first == 0:
                    at.free(previous, when=follows)

"""The product for sm_80 and later, with `cp.async` and `mma.sync`. It takes activations of any width and alignment."""

# mypy: disable-error-code="valid-type, operator"

from ...dtypes import DataType, int32, uint32, void_p
from ...program import GlobalTensor, SharedTensor
from ...utils import cdiv
from .packing import LINE_WORDS, UNIT_COLUMNS, UNIT_ROWS, Encoding
from .product import Output, Product

_SHARED_BYTES = 99 * 1024
"""What sm_86 and sm_89 allow a block."""


class AmpereProduct(Product):
    def __init__(
        self, encoding: Encoding, dtype: DataType, has_bias: bool, block_tokens: int, warp_groups: int, bands: int
    ) -> None:
        super().__init__(encoding, dtype, has_bias, block_tokens, warp_groups, bands)
        stage_bytes = self.block_units * encoding.unit_words * 4 + UNIT_COLUMNS * block_tokens * dtype.nbytes
        self.stages = min(_SHARED_BYTES // stage_bytes, 8)

    def __call__(
        self, x: void_p, units: void_p, gains: void_p, bias: void_p, out: void_p, m: int32, n: int32, k: int32
    ) -> None:
        self.static_assert(self.stages >= 2, "two stages must fit in shared memory")
        schedule = self.schedule(m, n, k, 1, self.multiprocessors)
        self.attrs.blocks = schedule.workers
        self.attrs.warps = self.threads // 32
        schedule.start(self.blockIdx.x)

        lines = self.encoding.unit_lines
        x_ring = self.shared_tensor(dtype=self.dtype, shape=[self.stages, self.block_tokens, UNIT_COLUMNS])
        ring = self.shared_tensor(dtype=uint32, shape=[self.stages, self.block_units, lines, LINE_WORDS])
        activations = self.global_view(x, dtype=self.dtype, shape=[m, k])
        packed = self.global_view(units, dtype=uint32, shape=[schedule.steps, cdiv(n, UNIT_ROWS), lines * LINE_WORDS])
        flat_ring = self.reshape_shared(ring, [self.stages, self.block_units, lines * LINE_WORDS])
        output = Output(self, schedule, out, gains, bias, m, n)

        for index in self.range(schedule.jobs, unroll=1):
            tile, start, stop = schedule.job(index)
            token_tile, row_tile = schedule.place(tile, self.block_tokens)
            gains_of_rows, biases = output.load_rows(row_tile)
            sums = self.zero_sums()
            ahead = self.stages - 1
            for step in self.range(start - ahead, stop, unroll=1):
                self.copy_async_wait_group(ahead - 1)
                self.sync()
                if step + ahead < stop:
                    free = (step + ahead) % self.stages
                    self.fetch(packed, activations, flat_ring[free], x_ring[free], step + ahead, token_tile, row_tile)
                self.copy_async_commit_group()
                if step >= start:
                    self.multiply(sums, ring[step % self.stages], x_ring[step % self.stages], 0)
            if start > 0:
                output.spill(sums, tile)
            else:
                if stop < schedule.steps:
                    output.join(sums, tile)
                output.store(sums, gains_of_rows, biases, token_tile, row_tile)

    def fetch(
        self,
        packed: GlobalTensor,
        activations: GlobalTensor,
        units: SharedTensor,
        x: SharedTensor,
        step: int32,
        token_tile: int32,
        row_tile: int32,
    ) -> None:
        self.copy_async(packed, units, offsets=[step, row_tile * self.block_units, 0], dims=[1, 2])
        self.copy_async(activations, x, offsets=[token_tile * self.block_tokens, step * UNIT_COLUMNS])

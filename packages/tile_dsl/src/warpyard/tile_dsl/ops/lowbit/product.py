"""What the Hopper and the portable kernel share. Both compute the transposed product, weights times activations,
so that the weights are the operand that tensor cores take from registers and the tokens are the narrow side.
"""

# mypy: disable-error-code="valid-type"

from ...dtypes import DataType, float32, int32, void_p
from ...layout import RegisterLayout, local, wgmma_accumulator_layout
from ...program import RegisterTensor, SharedTensor
from ...surface import Class, Script
from ...utils import cdiv
from .decoding import Band, result_factor
from .fields import FRAGMENTS
from .packing import UNIT_COLUMNS, UNIT_ROWS, Encoding
from .schedule import Schedule

_FLAG_WORDS = 8
"""Each counter has a 32-byte sector to itself."""


class Product(Script):
    """A block's tile is `block_tokens` by `bands` bands, and each warp group has 64 rows of every band."""

    do_not_specialise = ("m", "bias")
    tuning_on_first_call = False
    tuning_sizes = ("m", "n", "k")

    def __init__(
        self, encoding: Encoding, dtype: DataType, has_bias: bool, block_tokens: int, warp_groups: int, bands: int
    ) -> None:
        super().__init__()
        self.encoding, self.dtype, self.has_bias = encoding, dtype, has_bias
        self.block_tokens, self.warp_groups, self.bands = block_tokens, warp_groups, bands
        self.threads, self.band_rows = 128 * warp_groups, UNIT_ROWS * warp_groups
        self.block_units = bands * warp_groups

    def schedule(self, m: int32, n: int32, k: int32, step_units: int, slots: int32) -> Schedule:
        token_tiles, row_tiles = cdiv(m, self.block_tokens), cdiv(n, self.block_units * UNIT_ROWS)
        return Schedule(token_tiles, row_tiles, cdiv(k, step_units * UNIT_COLUMNS), step_units, slots)

    def zero_sums(self, depth: int = 1) -> list[RegisterTensor]:
        layout = wgmma_accumulator_layout(depth * self.band_rows, self.block_tokens, depth * self.warp_groups)
        return [self.register_tensor(dtype=float32, layout=layout, init=0.0) for _ in range(self.bands)]

    def load_bands(self, units: SharedTensor) -> list[Band]:
        starts = range(0, self.block_units, self.warp_groups)
        return [Band(units[start : start + self.warp_groups], self.encoding, self.dtype) for start in list(starts)]

    def multiply(self, sums: list[RegisterTensor], units: SharedTensor, x: SharedTensor, column: int) -> None:
        """Adds the product of a column of units with `x` from `column` onwards, using `mma.sync`."""
        bands = self.load_bands(units)
        for pair in self.static_range(0, FRAGMENTS, 2):
            tokens = self.load_shared(x[:, column + 16 * pair : column + 16 * pair + 32].transpose())
            for half in (0, 1):
                for band, total in zip(bands, sums, strict=True):
                    self.dot(band.fragment(pair + half), tokens[16 * half : 16 * half + 16], total, out=total)


class Output(Class):
    """Joins the partial sums of a tile, scales them and stores them."""

    def __init__(
        self, product: Product, schedule: Schedule, out: void_p, gains: void_p, bias: void_p, m: int32, n: int32
    ):
        self.product, self.schedule = product, schedule
        self.out = self.global_view(out, dtype=product.dtype, shape=[m, n])
        self.gains = self.global_view(gains, dtype=float32, shape=[1, cdiv(n, UNIT_ROWS) * UNIT_ROWS])
        self.bias = self.global_view(bias, dtype=product.dtype, shape=[1, n])
        atoms = product.block_tokens // 8
        self.by_thread = local(atoms, 1, 1).spatial(1, product.threads, 1).local(1, 1, 4)
        spilling = schedule.sharers if schedule.sharers > schedule.cut else 1
        self.partials = self.global_tensor(
            float32, [spilling, product.bands, *self.by_thread.shape], requires_clean=False
        )
        self.arrivals = self.global_tensor(int32, [max(schedule.cut, 1), _FLAG_WORDS], requires_clean=True)
        # A thread's accumulator rows g and g + 8 were packed from neighbours, so it stores two results as one word.
        shape, threads = (product.block_tokens, product.band_rows), [(product.band_rows // 2, 1, 2), (4, 0, 2)]
        self.by_token = RegisterLayout.from_digits(shape, threads, [(atoms, 0, 8), (2, 1, 1), (2, 0, 1)])
        self.by_word = RegisterLayout.from_digits(shape, threads, [(atoms, 0, 8), (2, 0, 1), (2, 1, 1)])

    def load_rows(self, row_tile: int32) -> tuple[list[RegisterTensor], list[RegisterTensor]]:
        """The gains and the biases of each band. Loading them before the sums are made hides the wait."""
        rows, bands = self.product.band_rows, self.product.bands
        layout = self.by_token.reduce_to([1, rows])
        places = [[0, (row_tile * bands + band) * rows] for band in range(bands)]
        gains = [self.load_global(self.gains, offsets=place, layout=layout) for place in places]
        biases = [
            self.load_global(self.bias, offsets=place, layout=layout) for place in places if self.product.has_bias
        ]
        return gains, biases

    def spill(self, sums: list[RegisterTensor], tile: int32) -> None:
        for band, each in enumerate(sums):
            place = [self.schedule.worker, band, 0, 0, 0]
            flat = self.view(each, layout=self.by_thread)
            self.store_global(self.partials, flat, offsets=place, dims=[2, 3, 4], cache="l2_only")
        self.sync()
        self.signal_semaphore(self.arrivals[tile, 0])

    def join(self, sums: list[RegisterTensor], tile: int32) -> None:
        worker, last = self.schedule.worker, self.schedule.last_worker(tile)
        self.lock_semaphore(self.arrivals[tile, 0], last - worker)
        self.arrivals[tile, 0] = 0
        # Small partial sums are fetched several at a time. Those past the last read as zero.
        together = max(min(64 // (self.product.bands * self.product.block_tokens), 4), 1)
        written = self.partials[: last + 1]
        for first in self.range(worker + 1, last + 1, together, unroll=1):
            for band, each in enumerate(sums):
                flat = self.view(each, layout=self.by_thread)
                places = [[first + other, band, 0, 0, 0] for other in range(together)]
                loaded = [
                    self.load_global(written, offsets=place, dims=[2, 3, 4], layout=self.by_thread, cache="l2_only")
                    for place in places
                ]
                for partial in loaded:
                    flat += partial

    def store(self, sums: list[RegisterTensor], gains: list, biases: list, token_tile: int32, row_tile: int32) -> None:
        product = self.product
        # Places that are plainly not negative spare each store a comparison.
        rest = self.out[max(token_tile * product.block_tokens, 0) :]
        for band, each in enumerate(sums):
            scaled = self.view(each, layout=self.by_token) * (gains[band] * result_factor(product.encoding))
            result = self.convert_layout(
                scaled + biases[band].to(float32) if product.has_bias else scaled, self.by_word
            )
            row = max((row_tile * product.bands + band) * product.band_rows, 0)
            self.store_global(rest, result.to(product.dtype), offsets=[0, row])

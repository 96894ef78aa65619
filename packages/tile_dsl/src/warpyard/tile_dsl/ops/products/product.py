"""What the Hopper and the portable kernel share. Both compute the transposed product, weights times activations,
so that the weights are the operand that tensor cores take from registers and the tokens are the narrow side.
"""

# mypy: disable-error-code="valid-type, operator"

from collections.abc import Mapping
from functools import reduce
from operator import add
from typing import Any

from ...dtypes import DataType, float32, int32, void_p
from ...layout import wgmma_accumulator_layout
from ...program import RegisterTensor, SharedTensor
from ...surface import Class, Script
from ...utils import cdiv
from ..lowbit.packing import UNIT_COLUMNS, UNIT_ROWS
from .cost import Rates, microseconds
from .output import Output, StagedOutput
from .partials import MailedPartials, Partials
from .recipe import Recipe
from .schedule import Schedule
from .tokens import AllTokens, ExpertTokens, Place, Starts
from .weights import PackedWeights, PlainWeights

_NARROW_TOKENS = 16
"""A tile up to this size has so few sums that its time goes into waiting for them."""


class Product(Script):
    """A block's tile is `block_tokens` by `bands` bands, and each warp group has 64 rows of every band.

    `depth` warp groups share the same rows and take turns along K, which spares a narrow layer a join in memory.
    `residents` blocks run on a multiprocessor. A band has `chains` sums, which take its fragments in turn, so that an
    `mma.sync` need not wait for the one before it.

    Handing over a tile's sums takes about as long as multiplying `join_units` units, and the owner's part is
    `lead_units` longer than the others. A tile that `mails` its sums does so with no counter.
    """

    do_not_specialise = ("m", "bias", "token_scales")
    stores_only_to = ("out",)
    tuning_on_first_call = False
    tuning_sizes = ("m", "n", "k")

    stages: int
    least_stages: int
    leaves_room = False
    """Whether a block of the next kernel fits beside those of this one."""
    batch = 0
    """0 if it multiplies with `mma.sync`."""
    direct = False
    """Whether the tensor cores read the weights from shared memory."""
    staged = False
    """Whether results leave through shared memory."""
    rates: Rates

    def __init__(
        self,
        recipe: Recipe,
        block_tokens: int,
        warp_groups: int,
        bands: int,
        step_units: int,
        residents: int,
        depth: int = 1,
    ) -> None:
        super().__init__()
        self.recipe, self.block_tokens, self.bands, self.step_units = recipe, block_tokens, bands, step_units
        self.residents, self.depth, self.part_tokens = residents, depth, block_tokens
        self.row_groups, self.turn_units = warp_groups // depth, step_units // depth
        self.threads, self.band_rows = 128 * self.row_groups, UNIT_ROWS * self.row_groups
        self.block_units = bands * self.row_groups
        self.weight_bytes = step_units * self.block_units * recipe.unit_bytes
        self.column_bytes = block_tokens * recipe.operand_type.nbytes
        self.stage_bytes = self.weight_bytes + step_units * UNIT_COLUMNS * self.column_bytes
        self.table_bytes = 12 * max(1 << (recipe.experts - 1).bit_length(), 32) if recipe.experts else 0
        self.fragments = UNIT_COLUMNS // recipe.fragment_columns
        self.group_fragments = self.fragments // (recipe.encoding.groups if recipe.encoding else 1)
        self.mails = block_tokens <= _NARROW_TOKENS
        self.join_units, self.lead_units = (2, 0) if self.mails else (4, 4)
        self.chains = 2 if block_tokens <= _NARROW_TOKENS and not recipe.scales_sums else 1

    @classmethod
    def planned(cls, *arguments: Any) -> Any:
        """The script of one configuration as a plain object, to be asked about."""
        script = object.__new__(cls)
        script.__init__(*arguments)  # type: ignore[misc]
        return script

    def is_possible(self) -> bool:
        """A gate and its up need two warp groups."""
        return self.stages >= self.least_stages and (self.recipe.halves == 1 or self.row_groups == 2)

    def tuning_cost(self, m: int, n: int, k: int, device: Mapping[str, int]) -> float:  # type: ignore[override]
        return microseconds(self, m, n, k, device, self.rates)

    def weights(self, pointer: void_p, n: int32, k: int32) -> Any:
        return (PlainWeights if self.recipe.encoding is None else PackedWeights)(self, pointer, n, k)

    def zero_sums(self, dtype: DataType = float32, tokens: int = 0) -> RegisterTensor:
        groups = self.depth * self.row_groups
        layout = wgmma_accumulator_layout(groups * UNIT_ROWS, tokens or self.block_tokens, groups)
        return self.register_tensor(dtype=dtype, layout=layout, init=0)

    def start_sums(self) -> list[RegisterTensor]:
        return [self.zero_sums() for _ in range(self.chains * self.bands)]

    def merged(self, sums: list[RegisterTensor]) -> list[RegisterTensor]:
        """One for each band."""
        return [reduce(add, sums[band :: self.bands]) for band in range(self.bands)]

    def multiply(self, sums: list[RegisterTensor], bands: list[Any], x: SharedTensor, column: int) -> None:
        """Adds the product of a column of units with `x` from `column` onwards, using `mma.sync`."""
        width, apart = self.recipe.fragment_columns, self.recipe.scales_sums
        targets = [self.zero_sums(self.recipe.partial_type) for _ in sums] if apart else sums
        together = 2 if self.block_tokens <= 32 else 1  # One `ldmatrix` brings up to 16 tokens of a fragment.
        for first in self.static_range(0, self.fragments, together):
            start = column + width * first
            tokens = self.load_shared(x[:, start : start + together * width].transpose())
            for at in self.static_range(together):
                group, place = divmod(first + at + 1, self.group_fragments)
                chain = slice(at % self.chains * self.bands, (at % self.chains + 1) * self.bands)
                for band, target, total in zip(bands, targets[chain], sums[chain], strict=True):
                    self.dot(band.fragment(first + at), tokens[width * at : width * at + width], target, out=target)
                    if apart and place == 0:
                        self.fma(target.to(float32), band.scales[group - 1], total, out=total)
                        self.assign(target, self.zero_sums(target.dtype))


class Jobs(Class):
    """A block's share of the product. Making it sets the size of the grid."""

    def __init__(self, product: Product, starts: void_p, pointers: list[void_p], m: int32, n: int32, k: int32):
        """The tiles of experts are counted on the device, so their grid is as large as it may need to be."""
        self.product, recipe, slots = product, product.recipe, self.multiprocessors * product.residents
        if recipe.experts:
            self.dependent.wait()
            self.tokens: Any = ExpertTokens(Starts(starts, recipe.starts_type, recipe.experts, m), product.block_tokens)
        else:
            self.tokens = AllTokens(m, product.block_tokens)
        row_tiles, steps = cdiv(n, product.block_units * UNIT_ROWS), cdiv(k, product.step_units * UNIT_COLUMNS)
        in_step = not recipe.experts and self.tokens.tiles > 1
        schedule = Schedule(product, self.tokens.tiles, row_tiles, steps, slots, in_step)
        left = slots if recipe.experts else schedule.left
        # The exact number of workers would take the launcher long to work out. Blocks beyond them have no job.
        places = slots if recipe.experts else schedule.cut.parts * left + schedule.cut.spare
        self.blocks = slots if recipe.experts or product.leaves_room or schedule.rounds > 0 else places
        block = self.blockIdx.x
        if product.leaves_room and not recipe.experts:
            # The first blocks go where the previous kernel has none, and may be joined by a second. So they idle.
            idle = slots - schedule.workers
            block = block - idle if block >= idle else schedule.workers + block
        schedule.start(block)
        self.schedule, self.count = schedule, schedule.jobs
        if product.mails:
            self.partials: Any = MailedPartials(product, schedule, places)
        else:
            self.partials = Partials(product, schedule, places, left)
        self.output: Any = (StagedOutput if product.staged else Output)(product, pointers, m, n)

    def find(self, index: int32) -> tuple[Any, ...]:
        """The tile's number, the steps at which this block starts and stops, and the tile's `Place`."""
        tile, start, stop = self.schedule.job(index)
        token_tile, row_tile = self.schedule.place(tile)
        expert, own, end = self.tokens.find(token_tile)
        # TMA is slow to make up rows beyond the last, so a tile that would have any begins earlier.
        m = self.output.out.shape[0]
        first = max(min(own, (cdiv(m, 8) * 8 if self.product.staged else m) - self.product.block_tokens), 0)
        return tile, start, stop, Place(expert, row_tile, first, own, end)

    def finish(
        self, sums: list[RegisterTensor], early: tuple[Any, ...], job: tuple[Any, ...], scale: Any = None
    ) -> None:
        """A `scale` comes last. Before the join, it would have the assembler place the sums in slower registers."""
        tile, start, stop, place = job
        if start > 0:
            self.partials.spill(sums, tile)
        else:
            if stop < self.schedule.steps:
                self.partials.join(sums, tile)
            self.output.store(sums if scale is None else [each * scale for each in sums], early, place)

    def close(self) -> None:
        if self.product.recipe.experts:
            self.tokens.clear_others(self.output.out)
        if self.product.staged:
            self.output.outlet.drain()

"""Attention on sm_90a. One warp issues TMA copies; each of the other warp groups has 64 of a tile's queries.

A warp group starts two products at once: the scores of the next block of keys, and the values of the block before,
whose weights it already has. It computes the next weights while the second one runs. The tensor cores work for one
group while the other exponentiates: the two drift into that rhythm, or are held to it by taking turns.
"""

# mypy: disable-error-code="valid-type, operator"

from typing import Any

from ...dtypes import DataType, float32, int32, int64, void_p
from ...pipeline import Ring
from ...program import GlobalTensor, RegisterTensor
from ...surface import Class, Script
from ...utils import cdiv
from ..outlet import SHARED_BYTES, Outlet
from .online_softmax import OnlineSoftmax


class Feed(Class):
    """Blocks of rows of q, k or v on their way through a ring."""

    def __init__(self, source: GlobalTensor, rows: int, stages: int, consumer_warps: int):
        self.source, self.ring = source, Ring(stages, consumer_warps)
        self.stages = self.shared_tensor(dtype=source.dtype, shape=[stages, rows, source.shape[3]])

    def fetch(self, batch: int32, head: int32, row: int32) -> None:
        stage = self.stages[self.ring.stage]
        barrier = self.ring.claim(stage.nbytes)
        self.tma.global_to_shared(
            src=self.source, dst=stage, offsets=[batch, head, row, 0], dims=[2, 3], mbarrier=barrier
        )
        self.ring.advance()

    def current(self) -> Any:
        return self.stages[self.ring.stage]

    def release(self) -> None:
        self.ring.free(self.ring.stage)
        self.ring.advance()


class Turns(Class):
    """Lets the warp groups through one after another, round and round."""

    def __init__(self, groups: int, enforced: bool):
        self.enforced = enforced
        self.barriers = self.mbarrier.alloc([4] * groups)
        self.own = self.group_index(128)
        self.following, self.phase = (self.own + 1) % groups, int32(self.own == 0)

    def take(self) -> None:
        if self.enforced:
            self.mbarrier.wait(self.barriers[self.own], self.phase)
            self.phase = self.phase ^ 1

    def pass_on(self) -> None:
        if self.enforced:
            self.mbarrier.arrive(self.barriers[self.following], per_warp=True)


class Tiles(Class):
    """Deals tiles of queries out to the blocks of a persistent grid, forwards and backwards in alternate rounds.

    Causal tiles differ in length, so they are sorted, longest first, which makes those rounds cancel. Only a section
    of the heads is sorted at a time, so that its keys stay in L2; sections rise and fall in turn, and the last falls.
    """

    def __init__(self, script: Any, planes: int32, heads: int32, q_length: int32, k_length: int32):
        self.script, self.heads, self.q_length, self.k_length = script, heads, q_length, k_length
        self.planes, self.per_head = max(planes, 1), max(cdiv(q_length, script.queries), 1)
        self.count = self.planes * self.per_head

    def rounds(self) -> int32:
        whole, rest = self.fast_divmod(self.count, self.gridDim.x)
        return whole + int32(self.seat(whole) < rest)

    def seat(self, round_: int32) -> int32:
        return self.gridDim.x - 1 - self.blockIdx.x if round_ % 2 == 1 else self.blockIdx.x

    def place(self, round_: int32) -> tuple[int32, int32, int32, int32]:
        """The batch, the head, the first query, and how many blocks of keys it needs."""
        script = self.script
        section, within = self.fast_divmod(round_ * self.gridDim.x + self.seat(round_), script.section * self.per_head)
        left = self.planes - section * script.section
        step, plane = self.fast_divmod(within, min(left, script.section))
        falls = (left - 1) // script.section % 2 == 0
        first = (self.per_head - 1 - step if falls else step) * script.queries
        batch, head = self.fast_divmod(section * script.section + plane, self.heads)
        unseen = max(self.q_length - first - script.queries, 0) if script.causal else 0
        return batch, head, first, cdiv(max(self.k_length - unseen, 1), script.keys)


class HopperAttention(Script):
    do_not_specialise = (
        *("planes", "heads", "kv_heads", "q_length", "k_length"),
        *(f"{name}_{axis}" for name in ("q", "k", "v", "out") for axis in ("batch", "head", "row")),
    )
    tuning_on_first_call = False
    tuning_sizes = ("planes", "q_length", "k_length")

    def __init__(
        self,
        dtype: DataType,
        size: int,
        causal: bool,
        dependent: bool,
        queries: int,
        keys: int,
        takes_turns: bool,
        section: int,
        overlaps: bool,
    ) -> None:
        """`overlaps` makes a group finish its weights before it waits for its values; else the assembler chooses."""
        super().__init__()
        self.dtype, self.size, self.causal, self.dependent_launch = dtype, size, causal, dependent
        self.queries, self.keys, self.section = queries, keys, section
        self.takes_turns, self.overlaps = takes_turns, overlaps
        self.groups = queries // 64
        self.stages = min((SHARED_BYTES // (size * dtype.nbytes) - 2 * queries) // (2 * keys), 4)

    def __call__(
        self,
        q: void_p,
        k: void_p,
        v: void_p,
        out: void_p,
        scale: float32,
        planes: int32,
        heads: int32,
        kv_heads: int32,
        q_length: int32,
        k_length: int32,
        q_batch: int64,
        q_head: int64,
        q_row: int64,
        k_batch: int64,
        k_head: int64,
        k_row: int64,
        v_batch: int64,
        v_head: int64,
        v_row: int64,
        out_batch: int64,
        out_head: int64,
        out_row: int64,
    ) -> None:
        """`planes` counts the heads of all batches, since that is what the best configuration depends on."""
        self.static_assert(self.stages >= 2, "two stages must fit in shared memory")
        tiles, warps = Tiles(self, planes, heads, q_length, k_length), 4 * self.groups
        self.attrs.blocks = min(tiles.count, self.multiprocessors)
        self.attrs.warps = warps + 4
        self.attrs.dependent_launch = self.dependent_launch
        batches = planes // max(heads, 1)
        q_shape, k_shape = [batches, heads, q_length, self.size], [batches, kv_heads, k_length, self.size]
        queries = Feed(self.array(q, q_shape, [q_batch, q_head, q_row]), self.queries, 1, warps)
        keys = Feed(self.array(k, k_shape, [k_batch, k_head, k_row]), self.keys, self.stages, warps)
        values = Feed(self.array(v, k_shape, [v_batch, v_head, v_row]), self.keys, self.stages, warps)
        result = self.array(out, q_shape, [out_batch, out_head, out_row])
        outlet = Outlet(self.dtype, self.queries, self.size, self.groups, 1)
        self.dependent.wait()
        self.dependent.launch()

        with self.warp_group(warps, 4):
            if self.groups > 1:
                self.register_budget(24)
            with self.single_thread():
                for round_ in self.range(tiles.rounds(), unroll=1):
                    batch, head, first, blocks = tiles.place(round_)
                    shared_head = self.fast_divmod(head, max(heads // max(kv_heads, 1), 1))[0]
                    queries.fetch(batch, head, first)
                    keys.fetch(batch, shared_head, (blocks - 1) * self.keys)
                    for block in self.range(blocks - 1, -1, -1, unroll=1):
                        if block > 0:
                            keys.fetch(batch, shared_head, (block - 1) * self.keys)
                        values.fetch(batch, shared_head, block * self.keys)
        with self.warp_group(0, warps):
            if self.groups > 1:
                self.register_budget(240)
            turns = Turns(self.groups, self.takes_turns)
            for round_ in self.range(tiles.rounds(), unroll=1):
                batch, head, first, blocks = tiles.place(round_)
                tile = self.attend(queries, keys, values, turns, scale, blocks, k_length, first + k_length - q_length)
                outlet.store(tile.to(self.dtype), 0, result, [batch, head, first, 0])
            outlet.drain()

    def array(self, pointer: void_p, shape: list[Any], strides: list[Any]) -> GlobalTensor:
        return self.global_view(pointer, dtype=self.dtype, shape=shape, strides=[*strides, 1])

    def attend(
        self,
        queries: Feed,
        keys: Feed,
        values: Feed,
        turns: Turns,
        scale: float32,
        blocks: int32,
        k_length: int32,
        diagonal: int32,
    ) -> RegisterTensor:
        """One tile, whose first query sees the keys up to `diagonal`. Keys go backwards, so masks come first."""
        softmax = OnlineSoftmax(self.queries, scale)
        scores = self.register_tensor(dtype=float32, shape=[self.queries, self.keys])
        total = self.register_tensor(dtype=float32, shape=[self.queries, self.size], init=0.0)
        queries.ring.wait()
        asking = self.load_shared(queries.current())  # In registers, they spare shared memory a third of a product.
        key = (blocks - 1) * self.keys
        self.start_scores(asking, keys, scores, turns)
        turns.pass_on()
        self.wgmma.wait_group(0)
        keys.release()
        queries.release()
        weights = softmax.weigh(softmax.mask(scores, k_length - key, diagonal - key, self.causal)).to(self.dtype)

        clear = min(max(diagonal + 1, 0) // self.keys, blocks - 1) if self.causal else blocks - 1
        for masked, begin, end in [(True, blocks - 1, clear), (False, clear, 0)][not self.causal :]:
            for block in self.range(begin - 1, end - 1, -1, unroll=1):
                self.start_scores(asking, keys, scores, turns)
                self.start_values(weights, values, total)
                turns.pass_on()
                self.wgmma.wait_group(1)
                keys.release()
                fresh = softmax.weigh(softmax.mask(scores, 0, diagonal - block * self.keys, True) if masked else scores)
                if self.overlaps:
                    values.ring.wait()  # Passes at once, but keeps the assembler from hoisting the next line.
                self.wgmma.wait_group(0)
                values.release()
                weights = fresh.to(self.dtype)
                total *= softmax.fade

        self.start_values(weights, values, total)
        self.wgmma.wait_group(0)
        values.release()
        return softmax.normalised(total)

    def start_scores(self, asking: RegisterTensor, keys: Feed, scores: RegisterTensor, turns: Turns) -> None:
        keys.ring.wait()
        turns.take()
        self.wgmma.fence()
        self.wgmma.mma(asking, keys.current().transpose(), scores, accumulate=False)
        self.wgmma.commit_group()

    def start_values(self, weights: RegisterTensor, values: Feed, total: RegisterTensor) -> None:
        values.ring.wait()
        self.wgmma.fence()
        self.wgmma.mma(weights, values.current(), total)
        self.wgmma.commit_group()

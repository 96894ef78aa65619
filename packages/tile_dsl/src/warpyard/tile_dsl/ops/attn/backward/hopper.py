"""The gradients on sm_90a, in five products for each step. A block keeps 128 keys and goes over the queries.

Each of two warp groups has 64 of the keys, and sums their dk and dv in registers. A block's share of dq is added to
float32 sums in global memory by TMA. So that these additions have one order, the blocks of keys take turns at each tile
of queries, first keys first. Blocks draw their keys by ticket, so a block waits only for others that already run.
"""

# mypy: disable-error-code="valid-type, operator"

from typing import Any

from ....dtypes import boolean, float32, int32
from ....layout import local, wgmma_accumulator_layout
from ....pipeline import Ring
from ....program import GlobalTensor, RegisterTensor
from ....surface import Class
from ....utils import cdiv
from ..feeds import Feed, register_budgets
from ..form import Form
from ..online_softmax import Logits
from .problem import STRIDES, TURN_QUERIES, BackwardScript, Weights

KEYS = 128
LARGEST_SIZE = 128
_PART = 64
"""The queries whose scores are in registers at a time."""
_ADDERS = 2
"""The warps that add shares of dq to global memory, one for each stage."""
_SHARE = 128 * 64
"""The elements of a tile of dq. It is transposed if the size exceeds 64, so that each warp group has 64 of its rows."""
_AS_HELD = local(_SHARE // 1024).spatial(256).local(4)
"""The sums lie as threads hold them, since only `QueryGradient` reads them."""


def tile_shape(size: int) -> tuple[int, int]:
    """The queries and the columns of a tile."""
    return (128, 64) if size <= 64 else (64, 128)


class Sums(Class):
    """The float32 sums of dq, and the counter of each tile."""

    def __init__(self, problem: Any):
        self.problem, self.queries = problem, tile_shape(problem.form.size)[0]
        self.per_head = problem.padded // self.queries
        tiles = problem.sequences.count * problem.heads * self.per_head
        self.tiles = self.global_view(problem.sums, dtype=float32, shape=[tiles, _SHARE])

    def number(self, sequence: int32, head: int32, tile: int32) -> int32:
        return (sequence * self.problem.heads + head) * self.per_head + tile

    def counter(self, number: int32) -> GlobalTensor:
        return self.problem.turns[1 + number * (self.queries // TURN_QUERIES)]


class Steps(Class):
    """A block's keys, and the tiles of queries that see them: for each head that shares the keys, the last first."""

    def __init__(self, problem: Any, ticket: int32, queries: int, section: int):
        """Tickets go round a section of the heads, which spaces out the blocks that wait for one another."""
        sequences, self.group, self.queries = problem.sequences, problem.group, queries
        sections, within = self.fast_divmod(ticket, section * max(cdiv(sequences.k_length, KEYS), 1))
        left = max(sequences.count * problem.kv_heads - sections * section, 1)
        self.block, plane = self.fast_divmod(within, min(left, section))
        self.sequence, self.kv_head = self.fast_divmod(sections * section + plane, max(problem.kv_heads, 1))
        self.key, self.sight = self.block * KEYS, sequences.sight(self.sequence)
        begin, end = self.sight.queries_of(self.key, KEYS)
        self.top = (end - 1) // queries
        self.per_head = self.top + 1 - begin // queries if begin < end else 0
        self.count = self.per_head * self.group

    def place(self, step: int32) -> tuple[int32, int32]:
        """The head and the tile."""
        member, down = self.fast_divmod(step, max(self.per_head, 1))
        return self.kv_head * self.group + member, self.top - down

    def turn(self, tile: int32) -> int32:
        """How many blocks of earlier keys add to a tile."""
        return self.block - self.sight.keys_of(tile * self.queries, self.queries)[0] // KEYS


class HopperGradients(BackwardScript):
    do_not_specialise = (*BackwardScript.do_not_specialise, *STRIDES)

    def __init__(self, form: Form, section: int) -> None:
        super().__init__()
        self.form, self.section = form, section
        self.queries, self.width = tile_shape(form.size)

    def compute(self, problem: Any) -> None:
        form, budgets = self.form, register_budgets(2, True)
        self.attrs.blocks = problem.sequences.count * problem.kv_heads * cdiv(problem.sequences.k_length, KEYS)
        self.attrs.warps = 12
        keys, values = [Feed(each, KEYS, self.width, 1, 8) for each in (problem.k, problem.v)]
        queries, grads = [Feed(each, self.queries, self.width, 2, 8) for each in (problem.q, problem.grad)]
        gradients = self.shared_tensor(dtype=form.dtype, shape=[2, KEYS, self.queries])
        shares, outgoing = self.shared_tensor(dtype=float32, shape=[2, _SHARE]), Ring(2, 1, producer_arrivals=8)
        rows = self.shared_tensor(dtype=float32, shape=[2, 2, self.queries])
        ticket = self.shared_tensor(dtype=int32, shape=[1])
        self.dependent.wait()
        self.dependent.launch()
        with self.single_thread(0):
            self.store_shared(ticket, self.atomic.global_add(problem.tickets, 1))
        self.sync()
        steps = Steps(problem, ticket[0].item(), self.queries, self.section)

        with self.warp_group(8, 4):
            self.register_budget(budgets[0])
            with self.single_warp(0):
                self.supply(problem, steps, keys, values, queries, grads, rows)
            for first in self.static_range(_ADDERS):
                with self.single_warp(1 + first):
                    self.add_shares(Sums(problem), steps, first, shares, outgoing)
        with self.warp_group(0, 8):
            self.register_budget(budgets[1])
            logits = Logits(form.capped, problem.scale, problem.softcap)
            dk, dv = [self.register_tensor(dtype=float32, shape=[KEYS, self.width], init=0.0) for _ in range(2)]
            keys.ring.wait()
            values.ring.wait()
            k, v, sight = keys.stages[0], values.stages[0], steps.sight
            if form.ranges:
                if steps.key < sight.first or steps.key + KEYS > sight.last:
                    self.clear([k, v], sight.first - steps.key, sight.last - steps.key)
            tile = int32(steps.top)
            for _ in self.range(steps.count, unroll=1):
                query, stage = tile * self.queries, queries.ring.stage
                tile = steps.top if tile == steps.top + 1 - steps.per_head else tile - 1
                for at in self.static_range(0, self.queries, _PART):
                    part = slice(at, at + _PART)
                    q, grad = queries.current()[part], grads.current()[part]
                    scores, pulls = [self.register_tensor(dtype=float32, shape=[KEYS, _PART]) for _ in range(2)]
                    if at == 0:
                        queries.ring.wait()
                    self.start(k, q.transpose(), scores, False)
                    if at == 0:
                        grads.ring.wait()
                    self.start(v, grad.transpose(), pulls, False)
                    levels = self.load_shared(rows[stage, 0:1, part])
                    self.wgmma.wait_group(1)
                    weights = Weights(logits, scores, levels)
                    if form.causal or form.ranges:
                        if sight.hides_any(query + at, _PART, steps.key, KEYS):
                            weights.hide(sight.mask(scores.shape, query + at, steps.key, transposed=True))
                    slopes = weights.slopes()
                    self.start(weights.values.to(form.dtype), grad, dv, True)
                    offsets = self.load_shared(rows[stage, 1:2, part])
                    self.wgmma.wait_group(1)
                    gradient = (slopes * (pulls - offsets)).to(form.dtype)
                    self.start(gradient, q, dk, True)
                    self.store_shared(gradients[stage, :, part], gradient)
                self.fence.proxy_async()
                self.sync()
                share = self.register_tensor(dtype=float32, shape=[128, 64])
                if self.width == 128:
                    self.start(k.transpose(), gradients[stage], share, False)
                else:
                    self.start(gradients[stage].transpose(), k, share, False)
                outgoing.claim()
                self.wgmma.wait_group(1)
                grads.release()
                queries.release()
                self.wgmma.wait_group(0)
                self.store_shared(shares[outgoing.stage], self.view(share, layout=_AS_HELD))
                outgoing.publish()
                outgoing.advance()
            self.send(steps, [(dk * problem.scale, k, problem.dk), (dv, v, problem.dv)])

    def start(self, a: Any, b: Any, total: RegisterTensor, accumulate: bool) -> None:
        self.wgmma.fence()
        self.wgmma.mma(a, b, total, accumulate=accumulate)
        self.wgmma.commit_group()

    def supply(
        self, problem: Any, steps: Steps, keys: Feed, values: Feed, queries: Feed, grads: Feed, rows: Any
    ) -> None:
        for feed in (keys, values):
            feed.fetch(steps.sequence, steps.kv_head, steps.key)
        for step in self.range(steps.count, unroll=1):
            head, tile = steps.place(step)
            place, beside = [steps.sequence, head, tile * self.queries, 0], rows[queries.ring.stage]
            with self.single_thread():
                barrier = queries.ring.claim(queries.current().nbytes + beside.nbytes)
                self.tma.global_to_shared(
                    src=problem.q, dst=queries.current(), offsets=place, dims=[2, 3], mbarrier=barrier
                )
                self.tma.bulk_to_shared(
                    src=problem.rows[steps.sequence, head], dst=beside, offsets=[0, place[2]], mbarrier=barrier
                )
            queries.ring.advance()
            grads.fetch(*place[:3])

    def add_shares(self, sums: Sums, steps: Steps, first: int, shares: Any, outgoing: Ring) -> None:
        """Waiting, adding and signalling take longer than a step, so each stage has a warp of its own."""
        for _ in self.static_range(first):
            outgoing.advance()
        for step in self.range(first, steps.count, _ADDERS, unroll=1):
            head, tile = steps.place(step)
            number, turn = sums.number(steps.sequence, head, tile), steps.turn(tile)
            counter = sums.counter(number).item_ptr()
            self.lock_semaphore(counter, turn)
            outgoing.wait()
            with self.single_thread(0):
                self.fence.proxy_async(space="global")
                if turn == 0:
                    self.tma.bulk_to_global(shares[outgoing.stage], sums.tiles[number], [0])
                else:
                    self.tma.bulk_to_global(shares[outgoing.stage], sums.tiles[number], [0], accumulate=True)
                self.tma.commit_group()
                self.tma.wait_group(0, read=True)
            self.sync()
            outgoing.free()
            with self.single_thread(0):
                self.tma.wait_group(0)
                self.release_semaphore(counter, turn + 1)
            for _ in self.static_range(_ADDERS):
                outgoing.advance()

    def clear(self, arrays: list[Any], first: int32, last: int32) -> None:
        """Zeroes the rows that are not the sequence's, since a weight of zero does not hide a NaN."""
        inside = self.register_tensor(
            dtype=boolean, shape=[KEYS, self.width], init=lambda i, _: (i >= first) & (i < last)
        )
        for array in arrays:
            cleared = self.where(inside, self.load_shared(array), 0.0)
            self.sync()
            self.store_shared(array, cleared)
        self.fence.proxy_async()
        self.sync()

    def send(self, steps: Steps, results: list[tuple[RegisterTensor, Any, GlobalTensor]]) -> None:
        """Each result leaves through the shared memory of the array whose gradient it is."""
        self.sync()
        for total, staging, _ in results:
            self.store_shared(staging, total.to(self.form.dtype))
        self.fence.proxy_async()
        self.sync()
        with self.single_thread(0):
            for _, staging, array in results:
                self.tma.shared_to_global(
                    staging, array, offsets=[steps.sequence, steps.kv_head, steps.key, 0], dims=[2, 3]
                )
            self.tma.commit_group()
            self.tma.wait_group(0)


class QueryGradient(BackwardScript):
    """Scales and rounds the sums of `HopperGradients`. A tile that no block added to is zero."""

    def __init__(self, form: Form) -> None:
        super().__init__()
        self.form = form

    def compute(self, problem: Any) -> None:
        sums, self.attrs.warps = Sums(problem), 8
        sequence, head, tile = self.tile_of(problem, problem.heads, sums.per_head)
        self.dependent.wait()
        self.dependent.launch()
        number = sums.number(sequence, head, tile)
        written = sums.tiles[number, : _SHARE if sums.counter(number).item() else 0]
        held = self.load_global(written, offsets=[0], shape=[_SHARE], layout=_AS_HELD)
        total = (self.view(held, layout=wgmma_accumulator_layout(128, 64, 2)) * problem.scale).to(self.form.dtype)
        staging = self.shared_tensor(dtype=self.form.dtype, shape=list(tile_shape(self.form.size)))
        self.store_shared(staging if sums.queries == 128 else staging.transpose(), total)
        self.sync()
        self.store_global(problem.dq[sequence, head], self.load_shared(staging), offsets=[tile * sums.queries, 0])

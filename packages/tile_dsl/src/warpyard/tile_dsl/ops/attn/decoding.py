"""Attention for a few queries over many keys, which the blocks share out by the lengths that they find on the device.

A tile has some queries of the heads that share keys. All tiles are laid end to end, step by step along their keys, and
that line is cut into equal shares. With tiles of 7, 7 and 2 steps, and shares of 4:

    tile 0          tile 1          tile 2
    0 0 0 0 1 1 1   1 2 2 2 2 3 3   3 3

The pieces of a tile that is cut are joined as `Pieces` says.
"""

# mypy: disable-error-code="valid-type, operator"

from collections.abc import Mapping
from typing import Any

from ...dtypes import float32, int32, uint32
from ...program import RegisterTensor
from ...utils import cdiv
from .form import Form
from .line import EvenLine, Line
from .online_softmax import OnlineSoftmax
from .pieces import Pieces
from .problem import AttentionScript, Tile
from .sweep import Sweep

_JOIN_STEPS = 4
"""Joining pieces takes about as long as so many steps."""


class DecodingAttention(AttentionScript):
    def __init__(
        self,
        form: Form,
        queries: int,
        fold: int,
        alike: bool,
        keys: int,
        stages: int,
        warps: int,
        resident: int,
        early: int,
    ) -> None:
        """A tile has `fold` heads of `queries` queries. A multiprocessor runs `resident` blocks.

        The sequences are `alike` if they must have one length.
        While the previous kernel ends, a block asks L2 for its first `early` steps.
        """
        super().__init__()
        self.form, self.queries, self.fold, self.early = form, queries, fold, early * form.dependent
        self.keys, self.stages, self.warps, self.resident = keys, stages, warps, resident
        self.alike = alike

    def tuning_cost(self, planes: int, q_length: int, k_length: int, device: Mapping[str, int]) -> float:
        """0 for the configuration that suits the call, as measured on Hopper."""
        processors, steps = device["MULTIPROCESSOR_COUNT"], cdiv(k_length, self.keys)
        tiles, light = cdiv(planes, self.fold), self.queries * self.fold <= 16 and not self.form.narrow
        load, work = tiles / processors, tiles * steps / processors
        resident, stages, warps, early = 2, 3, 4, work >= 16
        if steps <= 16 and 2 < load <= 3:
            resident, stages, early = 3, 2, False  # Every tile gets a block at once, and they spread evenly.
        elif self.form.page:  # Looking pages up twice, or in more warps, costs more than it saves.
            resident, early = 1 if light and load <= 1 and work <= (24 if tiles <= 16 else 16) else 2, False
        elif light and 0.45 < load <= 1 and steps <= min(work + _JOIN_STEPS, 32):
            resident, stages, early = 1, 6, False  # No tile is cut, so each block must keep more in flight.
        elif light and work <= (3 if self.form.ranges else 1.25):
            resident, early = 1, True  # With ranges, few of the steps may be there.
        elif light and tiles <= 24 and work <= (24 if tiles <= 16 else 12):
            resident, warps, early = 1, 8, False  # Fewer pieces are joined, by more threads.
        differences = self.stages != stages, self.warps != warps, bool(self.early) != early
        return abs(self.resident - resident) + sum(differences) / 4

    def compute(self, problem: Any) -> None:
        form, sequences, rows = self.form, problem.sequences, self.queries * self.fold
        folds = cdiv(problem.group, self.fold)
        runs = 1 if form.page else cdiv(sequences.q_length, self.queries)
        planes = max(problem.kv_heads * folds * runs, 1)  # The tiles of one sequence.
        most = sequences.count * planes * max(cdiv(sequences.k_length, self.keys), 1)
        blocks = max(min(most, self.resident * self.multiprocessors), 1)
        self.attrs.blocks, self.attrs.warps, self.attrs.min_blocks_per_sm = blocks, self.warps, self.resident
        sweep = Sweep(problem, max(rows, 16), self.keys, self.stages, self.warps, "evict_first")
        pieces = Pieces(blocks, rows, form.width, 32 * self.warps)
        early = self.early if self.compute_capability >= (9, 0) else 0
        # The previous kernel may yet change the lengths, so a share that is found before it ends is only a guess.
        rehearses = bool(early and form.ranges and not form.starts)
        for guessing in self.range(int(rehearses), -1, -1, unroll=1):
            if form.ranges and guessing == 0:
                self.begin(problem)
            line = (EvenLine if self.alike else Line)(sequences.count)
            share, grain = self.cut(line.measure(lambda each: self.steps(problem, sweep, each)), planes, blocks)
            position = int32(self.blockIdx.x * share)
            stop = position + share
            while position < stop:
                sequence, within = line.locate(
                    position,
                    lambda each: self.padded(self.steps(problem, sweep, each), grain) * planes,  # noqa: B023
                )
                if sequence >= sequences.count:
                    break
                steps = self.steps(problem, sweep, sequence)
                plane, step = self.fast_divmod(within, self.padded(steps, grain))
                heads, run = self.fast_divmod(plane, runs)
                kv_head, part = self.fast_divmod(heads, folds)
                head = kv_head * problem.group + part * self.fold
                tile = Tile(problem, sequence, kv_head, head, run * self.queries, self.fold)
                low, last = tile.sight.keys_of(0, tile.sight.queries)
                begin = sweep.start(low) + step * self.keys
                end = min(last, begin + min(stop - position, steps - step) * self.keys)
                if guessing == 1 if form.ranges else position == stop - share:
                    if early:
                        sweep.prefetch(tile, begin, min(end, begin + early * self.keys))
                    if form.ranges:
                        break
                    self.begin(problem)
                softmax, total = sweep.run(tile, low, begin, end)
                if form.starts:
                    self.dependent.wait()
                origin = position - step
                owner = self.fast_divmod(origin, share)[0]
                count = self.fast_divmod(origin + steps - 1, share)[0] - owner + 1
                if count == 1:
                    self.finish(tile, softmax, total)
                else:
                    pieces.contribute(owner, count, softmax, total, lambda *whole: self.finish(tile, *whole))  # noqa: B023
                position = origin + self.padded(steps, grain)
        if form.starts:
            self.dependent.wait()

    def begin(self, problem: Any) -> None:
        """The kernel for a call's prompts lets this one start only once the inputs are ready, and writes none.

        Behind it, reading can therefore begin at once, which fills the multiprocessors that it leaves idle.
        """
        if self.form.starts and problem.sequences.q_length > problem.few:
            self.fence.memory()
        else:
            self.dependent.wait()
        self.dependent.launch()

    def steps(self, problem: Any, sweep: Sweep, sequence: Any) -> Any:
        """A sequence that sees no key takes one step, which writes its zeros. One that is not ours takes none."""
        sight = problem.sequences.sight(sequence)
        low, end = sight.keys_of(0, sight.queries)
        steps = self.maximum((end - sweep.start(low) + (self.keys - 1)) // self.keys, 1)
        return self.where((sight.queries > 0) & (sight.queries <= problem.few), steps, 0) if self.form.starts else steps

    def padded(self, steps: Any, grain: int32) -> Any:
        return ((steps + (grain - 1)).to(uint32) // uint32(grain)).to(int32) * grain

    def cut(self, measured: tuple[int32, int32, int32], planes: int32, blocks: int32) -> tuple[int32, int32]:
        """The steps of a share, and the multiple to which tiles are padded.

        Padding tiles to whole shares leaves some blocks idle, but spares the others a second piece and its start.
        """
        total, longest, tiles = measured[0] * planes, measured[1], max(measured[2] * planes, 1)
        even = self.quotient(total, blocks)
        whole = self.quotient(longest, max(self.fast_divmod(blocks, tiles)[0], 1))
        whole = min(whole, self.quotient(total, max(blocks - tiles, 1)))
        # One block joins a tile, so more pieces than this cost more than they save.
        least = int32(self.sqrt(float32(longest) * (self.queries * self.fold / self.keys)) + 0.5)
        uncut = longest <= even + _JOIN_STEPS and 5 * tiles >= 2 * self.multiprocessors
        whole = longest if uncut or longest <= _JOIN_STEPS else max(whole, least)
        if tiles <= blocks and (uncut or whole <= max(even + 1, least)):
            return max(whole, 1), max(whole, 1)
        return max(even, 1), int32(1)

    def quotient(self, a: int32, b: int32) -> int32:
        """Rounded up."""
        return self.fast_divmod(a + b - 1, b)[0]

    def finish(self, tile: Tile, softmax: OnlineSoftmax, total: RegisterTensor) -> None:
        tile.store(tile.problem.out, tile.finish(softmax, total))

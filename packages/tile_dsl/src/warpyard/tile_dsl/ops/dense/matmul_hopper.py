"""The matrix product on sm_90a: a persistent grid, in which one warp issues TMA copies and the others `wgmma`.

It computes the transposed product. `wgmma` takes its first operand in runs of 64 rows but its second in runs of 8, and
in a model it is M, the number of tokens, that is small or ragged.

TMA takes five times as long to make up a missing row as to fetch one. So a tile that would reach past an edge is moved
back to end there, and so is each half of its rows: with M = 40, a tile of 48 covers rows 0 to 23 and 16 to 39. What is
computed twice is summed in the same order both times, so both stores write the same bits.
"""

# mypy: disable-error-code="valid-type, operator"

from collections.abc import Mapping
from typing import Any

from ...dtypes import DataType, float32, int32, int64, void_p
from ...layout import wgmma_accumulator_layout
from ...pipeline import Ring
from ...program import GlobalTensor, SharedTensor
from ...surface import Class, Script
from ...utils import cdiv
from ..outlet import SHARED_BYTES, Outlet
from . import matmul_cost
from .matmul_split import Split, Whole

_HALF_KIB = 113
"""The shared memory of a block that leaves room for another."""


class Operand(Class):
    """A matrix of `extent` x K, and its stages, which keep the order that it has in global memory."""

    def __init__(self, matrix: GlobalTensor, along_k: bool, stages: int, extent: int, depth: int):
        self.matrix, self.along_k = matrix, along_k
        shape = [stages, extent, depth] if along_k else [stages, depth, extent]
        self.stages = self.shared_tensor(dtype=matrix.dtype, shape=shape)

    def fetch(self, ring: Ring, barrier: Any, into: int32, first: int32, count: int, at: int32, mask: Any) -> None:
        """Copies `count` rows from row `first` and position `at` along K, for the blocks in `mask`."""
        whole = self.stages[ring.stage]
        self.tma.global_to_shared(
            src=self.matrix,
            dst=whole[into : into + count] if self.along_k else whole[:, into : into + count],
            offsets=[first, at] if self.along_k else [at, first],
            mbarrier=barrier,
            multicast_mask=mask,
        )

    def tile(self, stage: int32) -> SharedTensor:
        return self.stages[stage] if self.along_k else self.stages[stage].transpose()


class HopperMatmul(Script):
    do_not_specialise = ("m", "n", "k", "a_pitch", "b_pitch", "out_pitch")
    tuning_on_first_call = False
    tuning_sizes = ("m", "n", "k")

    def __init__(
        self,
        dtype: DataType,
        a_along_k: bool,
        b_along_k: bool,
        dependent: bool,
        rows: int,
        columns: int,
        depth: int,
        above: int,
        beside: int,
        splits: bool,
        kib: int,
    ) -> None:
        """A tile of the result is `rows` x `columns`. Two blocks `above` each other share B, and two `beside` share A.

        With `splits`, tiles may be cut along K. A block takes at most `kib` of shared memory: with half of what there
        is, the next kernel can move in before this one ends.
        """
        super().__init__()
        self.dtype, self.a_along_k, self.b_along_k, self.dependent_launch = dtype, a_along_k, b_along_k, dependent
        self.rows, self.columns, self.depth, self.splits = rows, columns, depth, splits
        self.above, self.beside, self.team, self.warp_groups = (
            above,
            beside,
            above * beside,
            2 if columns == 256 else columns // 64,
        )
        self.leaves_room = kib <= _HALF_KIB
        self.halves = 2 if beside > 1 or (a_along_k and above == 1 and rows % 16 == 0) else 1
        self.run = rows // self.halves
        self.piece = 8 * cdiv(self.run // 8, cdiv(self.run, min(8192 // columns // 8 * 8, 64)))
        self.buffers = min(self.halves * cdiv(self.run, self.piece), 2)
        self.stage_bytes = (rows + columns) * depth * dtype.nbytes
        spare = min(kib * 1024 - 256, SHARED_BYTES) - self.buffers * columns * self.piece * dtype.nbytes
        self.stages = min(spare // self.stage_bytes, 12)
        self.sums = rows * columns // (128 * self.warp_groups)
        self.budgets = {2: (40, 232), 3: (32, 160)}.get(self.warp_groups) if rows * columns > 128 * 128 else None
        self.shortest = matmul_cost.shortest_piece(rows, columns, depth)
        self.tallest = (4 if columns == 64 else 8) // above

    def tuning_cost(self, m: int, n: int, k: int, device: Mapping[str, int]) -> float:  # type: ignore[override]
        return matmul_cost.microseconds(self, m, n, k, device)

    def __call__(
        self,
        a: void_p,
        b: void_p,
        out: void_p,
        m: int32,
        n: int32,
        k: int32,
        a_pitch: int64,
        b_pitch: int64,
        out_pitch: int64,
    ) -> None:
        threads, slots = 128 * self.warp_groups, max(self.multiprocessors // self.team, 1)
        down, across = max(cdiv(m, self.rows * self.above), 1), max(cdiv(n, self.columns * self.beside), 1)
        steps = max(cdiv(k, self.depth), 1)
        tiles = down * across
        work = (
            Split(tiles, steps, slots, self.shortest, self.team, threads, self.sums)
            if self.splits
            else Whole(tiles, steps)
        )
        # As few teams as finish in the same number of rounds: idle multiprocessors leave their power to the rest.
        teams = cdiv(work.jobs, cdiv(work.jobs, slots))
        self.attrs.blocks, self.attrs.cluster_blocks = teams * self.team, self.team
        self.attrs.warps = threads // 32 + (4 if self.budgets else 1)
        self.attrs.min_blocks_per_sm = 1  # Else the assembler saves registers by fetching partial sums two at a time.
        self.attrs.dependent_launch = self.dependent_launch
        jobs = self.range(self.blockIdx.x // self.team, work.jobs, self.gridDim.x // self.team, unroll=1)
        rank = self.blockIdx.x % self.team

        first, second = self.matrix(a, m, k, a_pitch, self.a_along_k), self.matrix(b, n, k, b_pitch, self.b_along_k)
        left = Operand(first, self.a_along_k, self.stages, self.rows, self.depth)
        right = Operand(second, self.b_along_k, self.stages, self.columns, self.depth)
        result = self.matrix(out, m, n, out_pitch, True)
        outlet = Outlet(self.dtype, self.columns, self.piece, self.warp_groups, self.buffers, turned=True)
        ring = Ring(self.stages, threads // 32, self.team)
        if self.team > 1:
            self.cluster.sync(sem="relaxed")
        self.dependent.wait()
        # Else the next kernel's blocks would crowd onto the few idle multiprocessors, and share their way to memory.
        if self.leaves_room or 2 * self.gridDim.x <= self.multiprocessors:
            self.dependent.launch()

        with self.thread_group(threads, self.current_num_threads - threads):
            if self.budgets:
                self.register_budget(self.budgets[0])
            with self.single_thread():
                for job in jobs:
                    tile, start, stop = work.job(job)
                    rows, column = self.place(tile, down, across, rank, m, n)
                    for at in self.range(start * self.depth, stop * self.depth, self.depth, unroll=1):
                        self.fetch(ring, left, right, rows, column, at, rank)
                        ring.advance()
        with self.thread_group(0, threads):
            if self.budgets:
                self.register_budget(self.budgets[1])
            layout = wgmma_accumulator_layout(self.columns, self.rows, self.warp_groups)
            sums = self.register_tensor(dtype=float32, layout=layout, init=0.0)
            for job in jobs:
                tile, start, stop = work.job(job)
                previous, done = ring.stage, int32(0)
                while True:  # If a path led around this loop, the assembler would run the `wgmma`s one at a time.
                    ring.wait()
                    self.wgmma.fence()
                    self.wgmma.mma(right.tile(ring.stage), left.tile(ring.stage).transpose(), sums, accumulate=done > 0)
                    self.wgmma.commit_group()
                    self.wgmma.wait_group(1)
                    ring.free(previous, when=done > 0)
                    previous, done = ring.stage, done + 1
                    ring.advance()
                    if done >= stop - start:
                        break
                rows, column = self.place(tile, down, across, rank, m, n)
                self.wgmma.wait_group(0)
                ring.free(previous)
                work.join(sums, job, rank)
                if not self.splits or stop == steps:
                    self.store(outlet, sums, result, rows, column)
            self.dependent.launch()
            outlet.drain()
        if self.team > 1:  # A block's barriers must outlast the arrivals of the others.
            self.cluster.sync(sem="relaxed")

    def matrix(self, pointer: void_p, extent: int32, k: int32, pitch: int64, along_k: bool) -> GlobalTensor:
        shape = [extent, k] if along_k else [k, extent]
        return self.global_view(pointer, dtype=self.dtype, shape=shape, strides=[pitch, 1])

    def place(self, tile: int32, down: int32, across: int32, rank: int32, m: int32, n: int32) -> tuple[list, int32]:
        """Where each run of this block's rows starts, and its first column.

        Tiles run in strips a few tiles tall, since neighbouring blocks fetch fastest if they share both operands.
        Odd strips run backwards, and so start on columns that L2 still has.
        """
        tall = cdiv(down, cdiv(down, self.tallest))
        strip, within = self.fast_divmod(tile, tall * across)
        step, row = self.fast_divmod(within, min(down - strip * tall, tall))
        row = ((strip * tall + row) * self.above + rank // self.beside) * self.rows
        column = ((across - 1 - step if strip % 2 == 1 else step) * self.beside + rank % self.beside) * self.columns
        lowest = max((m if self.a_along_k else cdiv(m, 8) * 8) - self.run, 0)  # A copy starts at 16 bytes.
        return [min(row + half * self.run, lowest) for half in range(self.halves)], min(
            column, max(n - self.columns, 0)
        )

    def fetch(
        self, ring: Ring, left: Operand, right: Operand, rows: list, column: int32, at: int32, rank: int32
    ) -> None:
        """Blocks that need the same operand each fetch half of it for both."""
        barrier, level, side = ring.claim(self.stage_bytes), rank // self.beside, rank % self.beside
        share, stack = self.columns // self.above, (1 + (1 << self.beside)) << side if self.above > 1 else None
        right.fetch(ring, barrier, level * share, column + level * share, share, at, stack)
        if self.beside > 1:
            left.fetch(ring, barrier, side * self.run, rows[1] if side else rows[0], self.run, at, 3 << 2 * level)
        else:
            for half, row in enumerate(rows):
                left.fetch(ring, barrier, half * self.run, row, self.run, at, None)

    def store(self, outlet: Outlet, sums: Any, result: GlobalTensor, rows: list, column: int32) -> None:
        pieces = [(half, at) for half in range(self.halves) for at in range(0, self.run, self.piece)]
        for index, (half, at) in enumerate(pieces):
            piece = sums[:, half * self.run + at : half * self.run + min(at + self.piece, self.run)].to(self.dtype)
            outlet.store(piece, index % self.buffers, result, [rows[half] + at, column], anew=index == 0)

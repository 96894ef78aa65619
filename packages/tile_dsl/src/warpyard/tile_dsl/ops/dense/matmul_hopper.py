"""The matrix product on sm_90a: a persistent grid, in which one warp issues TMA copies and the others `wgmma`."""

# mypy: disable-error-code="valid-type, operator"

from ...dtypes import DataType, float32, int32, int64, void_p
from ...pipeline import Ring
from ...program import GlobalTensor, SharedTensor
from ...surface import Class, Script
from ...utils import cdiv
from ..outlet import SHARED_BYTES, Outlet

DEPTH = 64
"""The part of K in one stage: 128 bytes, the widest swizzle."""


class Operand(Class):
    """A matrix of `extent` x K, and its stages, which keep the order that it has in global memory."""

    def __init__(self, matrix: GlobalTensor, along_k: bool, stages: int, extent: int, team: int, share: int):
        """A `team` of blocks needs the same tile, and each fetches its `share` of the rows for all."""
        self.matrix, self.along_k, self.team, self.share = matrix, along_k, team, share
        shape = [stages, extent, DEPTH] if along_k else [stages, DEPTH, extent]
        self.stages = self.shared_tensor(dtype=matrix.dtype, shape=shape)
        if team * share < extent:
            for stage in self.range(stages):
                self.stages[stage] = 0.0
            self.fence.proxy_async()
            self.sync()

    def fetch(self, stage: int32, first: int32, depth: int32, rank: int32, barrier: object) -> None:
        own = rank * self.share if self.team > 1 else 0
        whole = self.stages[stage]
        self.tma.global_to_shared(
            src=self.matrix,
            dst=whole[own : own + self.share] if self.along_k else whole[:, own : own + self.share],
            offsets=[first + own, depth] if self.along_k else [depth, first + own],
            mbarrier=barrier,
            multicast_mask=(1 << self.team) - 1 if self.team > 1 else None,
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
        height: int | None,
        rows: int,
        columns: int,
        team: int,
        sweep: int,
    ) -> None:
        """The blocks of a `team` lie one above the other and share B. Tiles run in strips, `sweep` teams high.

        With a `height`, A has at most so many rows, and no more are fetched: TMA is slow to make up missing ones.
        """
        super().__init__()
        self.dtype, self.a_along_k, self.b_along_k, self.dependent_launch = dtype, a_along_k, b_along_k, dependent
        self.rows, self.columns, self.team, self.sweep = rows, columns, team, sweep
        self.warp_groups = min(rows // 64, 2)
        self.piece = min(8192 // rows, columns, 64)
        self.buffers = 2 - columns // self.piece % 2
        self.height = height or rows
        self.fetched_bytes = (self.height + columns) * DEPTH * dtype.nbytes
        spare = SHARED_BYTES - self.buffers * rows * self.piece * dtype.nbytes
        self.stages = min(spare // ((rows + columns) * DEPTH * dtype.nbytes), 12)
        self.moves_registers = rows * columns > 128 * 128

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
        threads = 128 * self.warp_groups
        down, across = max(cdiv(m, self.rows * self.team), 1), max(cdiv(n, self.columns), 1)
        # As few teams as finish in the same number of rounds: idle multiprocessors leave their power to the rest.
        teams = cdiv(down * across, cdiv(down * across, max(self.multiprocessors // self.team, 1)))
        self.attrs.blocks, self.attrs.cluster_blocks = teams * self.team, self.team
        self.attrs.warps = threads // 32 + (4 if self.moves_registers else 1)
        self.attrs.dependent_launch = self.dependent_launch
        tiles = self.range(self.blockIdx.x // self.team, down * across, self.gridDim.x // self.team, unroll=1)
        rank = self.blockIdx.x % self.team

        first, second = self.matrix(a, m, k, a_pitch, self.a_along_k), self.matrix(b, n, k, b_pitch, self.b_along_k)
        left = Operand(first, self.a_along_k, self.stages, self.rows, 1, self.height)
        right = Operand(second, self.b_along_k, self.stages, self.columns, self.team, self.columns // self.team)
        result = self.matrix(out, m, n, out_pitch, True)
        outlet = Outlet(self.dtype, self.rows, self.piece, self.warp_groups, self.buffers)
        ring = Ring(self.stages, threads // 32, self.team)
        if self.team > 1:
            self.cluster.sync(sem="relaxed")
        self.dependent.wait()
        self.dependent.launch()

        with self.thread_group(threads, self.current_num_threads - threads):
            if self.moves_registers:
                self.register_budget(40)
            with self.single_thread():
                for tile in tiles:
                    row, column = self.place(tile, down, across, rank)
                    for depth in self.range(0, k, DEPTH, unroll=1):
                        barrier = ring.claim(self.fetched_bytes)
                        left.fetch(ring.stage, row, depth, rank, barrier)
                        right.fetch(ring.stage, column, depth, rank, barrier)
                        ring.advance()
        with self.thread_group(0, threads):
            if self.moves_registers:
                self.register_budget(232)
            sums = self.register_tensor(dtype=float32, shape=[self.rows, self.columns], init=0.0)
            for tile in tiles:
                previous, depth = ring.stage, int32(0)
                while True:  # If a path led around this loop, the assembler would run the `wgmma`s one at a time.
                    ring.wait()
                    self.wgmma.fence()
                    self.wgmma.mma(
                        left.tile(ring.stage), right.tile(ring.stage).transpose(), sums, accumulate=depth > 0
                    )
                    self.wgmma.commit_group()
                    self.wgmma.wait_group(1)
                    ring.free(previous, when=depth > 0)
                    previous, depth = ring.stage, depth + DEPTH
                    ring.advance()
                    if depth >= k:
                        break
                row, column = self.place(tile, down, across, rank)
                self.wgmma.wait_group(0)
                ring.free(previous)
                for index, at in enumerate(self.static_range(0, self.columns, self.piece)):
                    piece = sums[:, at : at + self.piece].to(self.dtype)
                    outlet.store(piece, index % self.buffers, result, [row, column + at])
            outlet.drain()
        if self.team > 1:  # A block's barriers must outlast the arrivals of the other.
            self.cluster.sync(sem="relaxed")

    def matrix(self, pointer: void_p, extent: int32, k: int32, pitch: int64, along_k: bool) -> GlobalTensor:
        shape = [extent, k] if along_k else [k, extent]
        return self.global_view(pointer, dtype=self.dtype, shape=shape, strides=[pitch, 1])

    def place(self, tile: int32, down: int32, across: int32, rank: int32) -> tuple[int32, int32]:
        """This block's first row and column. Odd strips run backwards, and so start on columns that L2 still has."""
        strip, within = self.fast_divmod(tile, self.sweep * across)
        step, row = self.fast_divmod(within, min(down - strip * self.sweep, self.sweep))
        column = across - 1 - step if strip % 2 == 1 else step
        return ((strip * self.sweep + row) * self.team + rank) * self.rows, column * self.columns

"""C = A B^T on Blackwell: pairs of blocks share each product, and take over the tiles of pairs that have not started.

Each warp has one job, and hands its work to the next through a pipeline of barriers:

    scheduler --jobs--> all others        loader --stages--> multiplier --sums--> four storing warps

This has been checked on the emulator only. Without such a card it runs there.
"""

import numpy as np

from warpyard import launcher
from warpyard import tile_dsl as td
from warpyard.tile_dsl import float16, float32, int32
from warpyard.tile_dsl.utils import cdiv

ROWS, TILE_K, PIECE = 128, 64, 64
"""Each block of a pair has `ROWS` rows of the tile, and stores them `PIECE` columns at a time."""
BOTH = 0b11
READERS = 2 * 6 + 1
"""The warps that follow the jobs: six in each block, and the even block's multiplier."""


class Jobs(td.Class):
    """The tile that a warp is working on. It begins as that of its own pair."""

    def __init__(self, tile_n: int):
        self.tile_n, self.rank = tile_n, self.cluster.blockRank
        self.answers = self.shared_tensor(dtype=int32, shape=[2, 4])
        self.pipe = td.Pipeline(2, producer_arrive_count=1, consumer_arrive_count=READERS)
        self.row, self.column = self.blockIdx.x * ROWS, self.blockIdx.y * tile_n

    def ask(self):
        self.pipe.producer_acquire()
        landed = self.pipe.producer_release_barrier()
        self.mbarrier.arrive_and_expect_tx_multicast(landed, 16, BOTH)
        self.clc.try_cancel(self.answers[self.pipe.producer_stage], landed, multicast=True)
        self.pipe.producer_advance()

    def advance(self):
        """Moves on to the next tile, and says whether there is one."""
        self.pipe.consumer_acquire()
        found, first = self.clc.query_response(self.answers[self.pipe.consumer_stage])
        self.mbarrier.arrive(self.pipe.consumer_release_barrier(), scope="cluster", per_warp=True, rank=0)
        self.pipe.consumer_advance()
        self.row, self.column = (first.x + self.rank) * ROWS, first.y * self.tile_n
        return found


@td.autotune("tile_n, stages", [(128, 4), (256, 5)])
class BlackwellMatmul(td.Script):
    def __init__(self, tile_n: int, stages: int):
        super().__init__()
        self.tile_n, self.stages = tile_n, stages

    def __call__(self, m: int32, n: int32, k: int32, a_ptr: ~float16, b_ptr: ~float16, c_ptr: ~float16):
        self.attrs.warps = 8
        self.attrs.cluster_blocks = 2
        self.attrs.blocks = [2 * cdiv(m, 2 * ROWS), cdiv(n, self.tile_n)]
        a = self.global_view(a_ptr, dtype=float16, shape=[m, k])
        b = self.global_view(b_ptr, dtype=float16, shape=[n, k])
        c = self.global_view(c_ptr, dtype=float16, shape=[m, n])
        half = self.tile_n // 2
        a_stages = self.shared_tensor(dtype=float16, shape=[self.stages, ROWS, TILE_K])
        b_stages = self.shared_tensor(dtype=float16, shape=[self.stages, half, TILE_K])
        outlet = self.shared_tensor(dtype=float16, shape=[ROWS, PIECE])
        stages = td.Pipeline(self.stages, producer_arrive_count=1, consumer_arrive_count=1)
        sums = td.Pipeline(2, producer_arrive_count=1, consumer_arrive_count=2 * 4)
        jobs = Jobs(self.tile_n)
        # Two sums, so that one tile is stored while the next is multiplied.
        totals = self.tcgen05.alloc(float32, [ROWS, 2, self.tile_n], cta_group=2)

        with self.single_warp(0):
            while True:
                for depth in range(0, k, TILE_K):
                    stages.producer_acquire()
                    a_stage, b_stage = a_stages[stages.producer_stage], b_stages[stages.producer_stage]
                    filled = stages.producer_release_barrier()
                    if jobs.rank == 0:  # The copies of both blocks land on the even block's barrier.
                        with self.single_thread():
                            self.mbarrier.arrive_and_expect_tx(filled, 2 * (a_stage.nbytes + b_stage.nbytes))
                    filled = self.cluster.map_shared_addr(filled, 0)
                    for array, stage, first in [(a, a_stage, jobs.row), (b, b_stage, jobs.column + jobs.rank * half)]:
                        self.tma.global_to_shared(
                            src=array, dst=stage, offsets=[first, depth], mbarrier=filled, cta_group=2
                        )
                    stages.producer_advance()
                if not jobs.advance():
                    break

        with self.single_warp(1):
            while jobs.rank == 0:
                sums.producer_acquire()
                for depth in range(0, k, TILE_K):
                    stages.consumer_acquire()
                    a_stage, b_stage = a_stages[stages.consumer_stage], b_stages[stages.consumer_stage]
                    total = totals[:, sums.producer_stage, :]
                    self.tcgen05.mma(a_stage, b_stage.transpose(), total, enable_input_d=depth > 0, cta_group=2)
                    self.tcgen05.commit(stages.consumer_release_barrier(), cta_group=2, multicast_mask=BOTH)
                    stages.consumer_advance()
                self.tcgen05.commit(sums.producer_release_barrier(), cta_group=2, multicast_mask=BOTH)
                sums.producer_advance()
                if not jobs.advance():
                    break

        with self.single_warp(2):
            while True:
                if jobs.rank == 0:
                    jobs.ask()
                if not jobs.advance():
                    break

        with self.warp_group(4, 4):
            while True:
                sums.consumer_acquire()
                for at in range(0, self.tile_n, PIECE):
                    piece = self.tcgen05.load(totals[:, sums.consumer_stage, at : at + PIECE])
                    self.store_shared(outlet, piece.to(float16))
                    self.sync()
                    with self.single_thread():
                        self.tma.shared_to_global(outlet, c, offsets=[jobs.row, jobs.column + at])
                        self.tma.commit_group()
                        self.tma.wait_group(0, read=True)
                    self.sync()
                self.mbarrier.arrive(sums.consumer_release_barrier(), scope="cluster", per_warp=True, rank=0)
                sums.consumer_advance()
                if not jobs.advance():
                    break
            with self.single_thread():
                self.tma.wait_group(0)

        self.tcgen05.dealloc(totals)


def main(m: int = 600, n: int = 328, k: int = 136) -> None:
    random = np.random.default_rng(0)
    a, b = (random.standard_normal(shape).astype(np.float16) for shape in [(m, k), (n, k)])
    c, kernel = np.zeros((m, n), np.float16), BlackwellMatmul()
    if td.get_current_target() in (td.target.nvgpu_sm100a, td.target.nvgpu_sm103a):
        kernel(m, n, k, launcher.to_device(a), launcher.to_device(b), placed := launcher.to_device(c))
        c = placed.numpy()
    else:
        kernel.using(target="sm_100a", device="emulator")(m, n, k, a, b, c)
    np.testing.assert_allclose(c, a.astype(np.float64) @ b.T.astype(np.float64), rtol=1e-3, atol=1e-3)
    print(f"Blackwell matmul: {m} x {n} x {k} matches NumPy")


if __name__ == "__main__":
    main()

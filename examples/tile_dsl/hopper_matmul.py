"""C = A B^T on Hopper: one warp feeds a ring of stages by TMA while two warp groups multiply with `wgmma`."""

import numpy as np

from warpyard import launcher
from warpyard import tile_dsl as td
from warpyard.tile_dsl import float16, float32, int32
from warpyard.tile_dsl.utils import cdiv

TILE_M, TILE_K, CONSUMERS = 128, 64, 256


@td.autotune("tile_n, stages", [(64, 3), (128, 4), (256, 3)])
class HopperMatmul(td.Script):
    def __init__(self, tile_n: int, stages: int):
        super().__init__()
        self.tile_n, self.stages = tile_n, stages

    def __call__(self, m: int32, n: int32, k: int32, a_ptr: ~float16, b_ptr: ~float16, c_ptr: ~float16):
        self.attrs.warps = CONSUMERS // 32 + 1
        self.attrs.blocks = [cdiv(m, TILE_M), cdiv(n, self.tile_n)]
        row, column = self.blockIdx.x * TILE_M, self.blockIdx.y * self.tile_n
        a = self.global_view(a_ptr, dtype=float16, shape=[m, k])
        b = self.global_view(b_ptr, dtype=float16, shape=[n, k])
        c = self.global_view(c_ptr, dtype=float16, shape=[m, n])
        a_ring = self.shared_tensor(dtype=float16, shape=[self.stages, TILE_M, TILE_K])
        b_ring = self.shared_tensor(dtype=float16, shape=[self.stages, self.tile_n, TILE_K])
        c_shared = self.shared_tensor(dtype=float16, shape=[TILE_M, self.tile_n])
        ring = td.Ring(self.stages, consumer_warps=CONSUMERS // 32)

        with self.single_thread(CONSUMERS):
            for depth in range(0, k, TILE_K):
                a_stage, b_stage = a_ring[ring.stage], b_ring[ring.stage]
                filled = ring.claim(a_stage.nbytes + b_stage.nbytes)
                self.tma.global_to_shared(src=a, dst=a_stage, offsets=[row, depth], mbarrier=filled)
                self.tma.global_to_shared(src=b, dst=b_stage, offsets=[column, depth], mbarrier=filled)
                ring.advance()

        with self.thread_group(0, CONSUMERS):
            acc = self.register_tensor(dtype=float32, shape=[TILE_M, self.tile_n], init=0.0)
            for _ in range(0, k, TILE_K):
                ring.wait()
                self.wgmma.fence()
                self.wgmma.mma(a_ring[ring.stage], b_ring[ring.stage].transpose(), acc)
                self.wgmma.commit_group()
                self.wgmma.wait_group(0)
                ring.free()
                ring.advance()

            self.store_shared(c_shared, acc.to(float16))
            self.fence.proxy_async()  # The copy engine must see these ordinary stores.
            self.sync()
            with self.single_thread():
                self.tma.shared_to_global(c_shared, c, offsets=[row, column])
                self.tma.commit_group()
                self.tma.wait_group(0)


def main(m: int = 150, n: int = 72, k: int = 328) -> None:
    random = np.random.default_rng(0)
    a, b = (random.standard_normal(shape).astype(np.float16) for shape in [(m, k), (n, k)])
    c = launcher.empty((m, n), "float16")
    HopperMatmul()(m, n, k, launcher.to_device(a), launcher.to_device(b), c)
    np.testing.assert_allclose(c.numpy(), a.astype(np.float64) @ b.T.astype(np.float64), rtol=1e-3, atol=1e-3)
    print(f"Hopper matmul: {m} x {n} x {k} matches NumPy")


if __name__ == "__main__":
    main()

"""C = A B in float16, in four steps from the plainest kernel to a pipelined one that splits K over blocks."""

import numpy as np

from warpyard import launcher
from warpyard import tile_dsl as td
from warpyard.tile_dsl import float16, float32, int32
from warpyard.tile_dsl.utils import cdiv


class Naive(td.Script):
    """Operands go from global memory straight to the tensor cores."""

    def __init__(self, tile_m: int = 64, tile_n: int = 64, tile_k: int = 32):
        super().__init__()
        self.tile_m, self.tile_n, self.tile_k = tile_m, tile_n, tile_k

    def accumulate(
        self, acc: td.RegisterTensor, a: td.GlobalTensor, b: td.GlobalTensor, row: int32, column: int32, k: int32
    ):
        for depth in range(0, k, self.tile_k):
            a_tile = self.load_global(a, offsets=[row, depth], shape=[self.tile_m, self.tile_k])
            b_tile = self.load_global(b, offsets=[depth, column], shape=[self.tile_k, self.tile_n])
            self.dot(a_tile, b_tile, acc, out=acc)

    def __call__(self, m: int32, n: int, k: int, a_ptr: ~float16, b_ptr: ~float16, c_ptr: ~float16):
        self.attrs.warps = 4
        self.attrs.blocks = [cdiv(m, self.tile_m), cdiv(n, self.tile_n)]
        row, column = self.blockIdx.x * self.tile_m, self.blockIdx.y * self.tile_n
        a = self.global_view(a_ptr, dtype=float16, shape=[m, k])
        b = self.global_view(b_ptr, dtype=float16, shape=[k, n])
        c = self.global_view(c_ptr, dtype=float16, shape=[m, n])
        acc = self.register_tensor(dtype=float32, shape=[self.tile_m, self.tile_n], init=0.0)
        self.accumulate(acc, a, b, row, column, k)
        self.store_global(c, acc.to(float16), offsets=[row, column])


class ThroughShared(Naive):
    """The block loads each tile once, 16 bytes a thread, and its warps share it."""

    def accumulate(
        self, acc: td.RegisterTensor, a: td.GlobalTensor, b: td.GlobalTensor, row: int32, column: int32, k: int32
    ):
        a_shared = self.shared_tensor(dtype=float16, shape=[self.tile_m, self.tile_k])
        b_shared = self.shared_tensor(dtype=float16, shape=[self.tile_k, self.tile_n])
        for depth in range(0, k, self.tile_k):
            self.store_shared(a_shared, self.load_global(a, offsets=[row, depth], shape=a_shared.shape))
            self.store_shared(b_shared, self.load_global(b, offsets=[depth, column], shape=b_shared.shape))
            self.sync()
            self.dot(self.load_shared(a_shared), self.load_shared(b_shared), acc, out=acc)
            self.sync()


class Pipelined(Naive):
    """Asynchronous copies run `stages - 1` tiles ahead of the tensor cores."""

    def __init__(self, tile_m: int = 64, tile_n: int = 64, tile_k: int = 32, stages: int = 3):
        super().__init__(tile_m, tile_n, tile_k)
        self.stages = stages

    def accumulate(
        self,
        acc: td.RegisterTensor,
        a: td.GlobalTensor,
        b: td.GlobalTensor,
        row: int32,
        column: int32,
        k: int32,
        start: int32 = 0,
    ):
        a_ring = self.shared_tensor(dtype=float16, shape=[self.stages, self.tile_m, self.tile_k])
        b_ring = self.shared_tensor(dtype=float16, shape=[self.stages, self.tile_k, self.tile_n])
        ahead = self.stages - 1
        for step in range(ahead):
            self.copy_async(src=a, dst=a_ring[step], offsets=[row, start + step * self.tile_k])
            self.copy_async(src=b, dst=b_ring[step], offsets=[start + step * self.tile_k, column])
            self.copy_async_commit_group()
        for step in range(cdiv(k, self.tile_k)):
            self.copy_async_wait_group(ahead - 1)
            self.sync()  # This step's tiles have landed, and everyone has left the stage that is refilled next.
            depth = start + (step + ahead) * self.tile_k
            self.copy_async(src=a, dst=a_ring[(step + ahead) % self.stages], offsets=[row, depth])
            self.copy_async(src=b, dst=b_ring[(step + ahead) % self.stages], offsets=[depth, column])
            self.copy_async_commit_group()
            stage = step % self.stages
            self.dot(self.load_shared(a_ring[stage]), self.load_shared(b_ring[stage]), acc, out=acc)
        self.copy_async_wait_all()


@td.autotune("tile_m, tile_n", [(64, 64), (128, 128)])
@td.autotune("splits", [3, 1])
class SplitK(Pipelined):
    """Several blocks share one tile of C. A semaphore has them add their parts in order, so every run agrees."""

    def __init__(self, tile_m: int, tile_n: int, splits: int):
        super().__init__(tile_m, tile_n)
        self.splits = splits

    def __call__(self, m: int32, n: int, k: int, a_ptr: ~float16, b_ptr: ~float16, c_ptr: ~float16):
        tiles = [cdiv(m, self.tile_m), cdiv(n, self.tile_n)]
        self.attrs.warps = 4
        self.attrs.blocks = [*tiles, self.splits]
        row, column, part = self.blockIdx.x * self.tile_m, self.blockIdx.y * self.tile_n, self.blockIdx.z
        a = self.global_view(a_ptr, dtype=float16, shape=[m, k])
        b = self.global_view(b_ptr, dtype=float16, shape=[k, n])
        c = self.global_view(c_ptr, dtype=float16, shape=[m, n])
        share = cdiv(k, self.splits * self.tile_k) * self.tile_k
        acc = self.register_tensor(dtype=float32, shape=[self.tile_m, self.tile_n], init=0.0)
        self.accumulate(acc, a, b, row, column, share, start=part * share)

        partial = self.global_tensor(float32, [m, n], requires_clean=False)
        turn = self.global_tensor(int32, tiles, requires_clean=True)[self.blockIdx.x, self.blockIdx.y].item_ptr()
        if part > 0:
            self.lock_semaphore(turn, part)
            acc += self.load_global(partial, offsets=[row, column], shape=acc.shape)
        if part < self.splits - 1:
            self.store_global(partial, acc, offsets=[row, column])
        else:
            self.store_global(c, acc.to(float16), offsets=[row, column])
        self.sync()
        self.release_semaphore(turn, (part + 1) % self.splits)  # The last block leaves it zero for the next launch.


def main(m: int = 70, n: int = 72, k: int = 168) -> None:
    random = np.random.default_rng(0)
    a, b = (random.standard_normal(shape).astype(np.float16) for shape in [(m, k), (k, n)])
    for script in (Naive, ThroughShared, Pipelined, SplitK):
        c = launcher.to_device(np.full((m, n), np.nan, np.float16))
        script()(m, n, k, launcher.to_device(a), launcher.to_device(b), c)
        np.testing.assert_allclose(c.numpy(), a.astype(np.float64) @ b.astype(np.float64), rtol=1e-3, atol=1e-3)
        print(f"{script.__name__}: {m} x {n} x {k} matches NumPy")


if __name__ == "__main__":
    main()

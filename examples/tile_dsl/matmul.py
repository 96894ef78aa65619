"""C = A B^T in float16, as a plain loop that the compiler pipelines."""

import numpy as np

from warpyard import launcher
from warpyard import tile_dsl as td
from warpyard.tile_dsl import float16, float32, int32
from warpyard.tile_dsl.utils import cdiv


@td.autotune("warps, tile_m, tile_n", [(4, 64, 64), (4, 128, 128), (8, 128, 256)])
@td.autotune("strip", [8, 16])
class Matmul(td.Script):
    """One block stays on each multiprocessor and takes tile after tile, down strips that share their columns in L2."""

    def __init__(self, warps: int, tile_m: int, tile_n: int, strip: int):
        super().__init__()
        self.warps, self.tile_m, self.tile_n, self.strip = warps, tile_m, tile_n, strip

    def __call__(self, m: int32, n: int32, k: int32, a_ptr: ~float16, b_ptr: ~float16, c_ptr: ~float16):
        down, across = cdiv(m, self.tile_m), cdiv(n, self.tile_n)
        self.attrs.warps = self.warps
        self.attrs.blocks = min(down * across, self.multiprocessors)
        a = self.global_view(a_ptr, dtype=float16, shape=[m, k])
        b = self.global_view(b_ptr, dtype=float16, shape=[n, k])
        c = self.global_view(c_ptr, dtype=float16, shape=[m, n])
        for tile in range(self.blockIdx.x, down * across, self.gridDim.x):
            i, j = self.grouped_order(down, across, self.strip, tile)
            row, column = i * self.tile_m, j * self.tile_n
            acc = self.register_tensor(dtype=float32, shape=[self.tile_m, self.tile_n], init=0.0)
            for depth in self.range(0, k, 64, stages="auto"):
                a_tile = self.load_global(a, offsets=[row, depth], shape=[self.tile_m, 64])
                b_tile = self.load_global(b, offsets=[column, depth], shape=[self.tile_n, 64])
                acc = self.dot(a_tile, b_tile.transpose(), acc)
            self.store_global(c, acc.to(float16), offsets=[row, column])


def main(m: int = 150, n: int = 72, k: int = 328) -> None:
    random = np.random.default_rng(0)
    a, b = (random.standard_normal(shape).astype(np.float16) for shape in [(m, k), (n, k)])
    c = launcher.empty((m, n), "float16")
    Matmul()(m, n, k, launcher.to_device(a), launcher.to_device(b), c)
    np.testing.assert_allclose(c.numpy(), a.astype(np.float64) @ b.T.astype(np.float64), rtol=1e-3, atol=1e-3)
    print(f"matmul: {m} x {n} x {k} matches NumPy")


if __name__ == "__main__":
    main()

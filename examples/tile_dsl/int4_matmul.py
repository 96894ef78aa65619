"""C = A (W * scales)^T with int4 weights, two to a byte in their natural order, and a scale for every 128 of a row."""

import numpy as np

from warpyard import launcher
from warpyard import tile_dsl as td
from warpyard.tile_dsl import float16, float32, int4b, int32, uint8
from warpyard.tile_dsl.utils import cdiv

GROUP = 128


@td.autotune("warps, tile_m, tile_n, groups", [(4, 16, 64, 4), (4, 16, 32, 4), (8, 128, 128, 1), (8, 256, 128, 1)])
class Int4Matmul(td.Script):
    def __init__(self, warps: int, tile_m: int, tile_n: int, groups: int):
        super().__init__()
        self.warps, self.tile_m, self.tile_n, self.groups = warps, tile_m, tile_n, groups

    def __call__(self, m: int32, n: int32, k: int, a_ptr: ~float16, w_ptr: ~uint8, s_ptr: ~float16, c_ptr: ~float16):
        self.static_assert(k % GROUP == 0, "K must be whole groups")
        self.attrs.warps = self.warps
        self.attrs.blocks = [cdiv(n, self.tile_n), cdiv(m, self.tile_m)]
        row, column, tile_k = self.blockIdx.y * self.tile_m, self.blockIdx.x * self.tile_n, self.groups * GROUP
        a = self.global_view(a_ptr, dtype=float16, shape=[m, k])
        w = self.global_view(w_ptr, dtype=uint8, shape=[n, k // 2])
        s = self.global_view(s_ptr, dtype=float16, shape=[n, k // GROUP])
        c = self.global_view(c_ptr, dtype=float16, shape=[m, n])
        acc = self.register_tensor(dtype=float32, shape=[self.tile_m, self.tile_n], init=0.0)
        for step in self.range(cdiv(k, tile_k), stages="auto"):
            a_tile = self.load_global(a, offsets=[row, step * tile_k], shape=[self.tile_m, tile_k])
            pairs = self.load_global(w, offsets=[column, step * tile_k // 2], shape=[self.tile_n, tile_k // 2])
            scales = self.load_global(s, offsets=[column, step * self.groups], shape=[self.tile_n, self.groups])
            codes = self.view(pairs, dtype=int4b).to(float16).reshape([self.tile_n, self.groups, GROUP])
            weights = (codes * scales.unsqueeze(2)).reshape([self.tile_n, tile_k])
            acc = self.dot(a_tile, weights.transpose(), acc)
        self.store_global(c, acc.to(float16), offsets=[row, column])


def main(m: int = 5, n: int = 72, k: int = 640) -> None:
    random = np.random.default_rng(0)
    a = random.standard_normal((m, k)).astype(np.float16)
    codes = random.integers(-8, 8, (n, k))
    scales = random.uniform(0.01, 0.1, (n, k // GROUP)).astype(np.float16)
    pairs = (codes[:, ::2] & 15 | (codes[:, 1::2] & 15) << 4).astype(np.uint8)
    c = launcher.empty((m, n), "float16")
    Int4Matmul()(m, n, k, *map(launcher.to_device, (a, pairs, scales)), c)
    weights = codes.astype(np.float16) * scales.repeat(GROUP, axis=1)
    np.testing.assert_allclose(c.numpy(), a.astype(np.float64) @ weights.T.astype(np.float64), rtol=1e-3, atol=1e-3)
    print(f"int4 matmul: {m} x {n} x {k} matches NumPy")


if __name__ == "__main__":
    main()

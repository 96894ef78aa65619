"""C = A (W * scales) with weights of any type from 1 to 8 bits.

`Repack` runs once and stores each tile of W in the order in which threads hold it for the tensor cores. The matmul
then loads plain bytes, and `view` reads the same registers as weights at no cost.
"""

import numpy as np

from warpyard import launcher
from warpyard import tile_dsl as td
from warpyard.tile_dsl import float16, float32, int32, uint8
from warpyard.tile_dsl.layout import reduce, spatial
from warpyard.tile_dsl.utils import cdiv

TILE_M, TILE_N, TILE_K, WARPS = 16, 64, 64, 4


class LowBitScript(td.Script):
    def __init__(self, dtype: td.DataType):
        super().__init__()
        self.dtype = dtype
        config = self.cuda.resolve_dot_config(float16, float32, m=TILE_M, n=TILE_N, k=TILE_K, warp_m=1, warp_n=WARPS)
        self.weight_layout = config.lb
        self.scale_layout = reduce(config.lb, [0], keepdims=True)
        self.byte_layout = spatial(32 * WARPS).local(config.lb.local_size * dtype.nbits // 8)

    def packed_view(self, pointer: ~uint8, n: int, k: int) -> td.GlobalTensor:
        return self.global_view(pointer, dtype=uint8, shape=[n // TILE_N, k // TILE_K, self.byte_layout.size])


class Repack(LowBitScript):
    def __call__(self, n: int, k: int, w_ptr: td.void_p, packed_ptr: ~uint8):
        self.attrs.warps = WARPS
        self.attrs.blocks = [n // TILE_N, k // TILE_K]
        column, step = self.blockIdx.x, self.blockIdx.y
        w = self.global_view(w_ptr, dtype=self.dtype, shape=[k, n])
        tile = self.load_global(w, offsets=[step * TILE_K, column * TILE_N], shape=[TILE_K, TILE_N])
        self.annotate_layout(tile, self.weight_layout)
        packed = self.view(tile, dtype=uint8, layout=self.byte_layout)
        self.store_global(self.packed_view(packed_ptr, n, k), packed, offsets=[column, step, 0], dims=[2])


class LowBitMatmul(LowBitScript):
    """Each column has one scale for every TILE_K weights."""

    def __call__(
        self, m: int32, n: int, k: int, a_ptr: ~float16, packed_ptr: ~uint8, scales_ptr: ~float16, c_ptr: ~float16
    ):
        self.static_assert(n % TILE_N == 0 and k % TILE_K == 0, "N and K must be multiples of 64")
        self.attrs.warps = WARPS
        self.attrs.blocks = [n // TILE_N, cdiv(m, TILE_M)]
        column, row = self.blockIdx.x, self.blockIdx.y * TILE_M
        a = self.global_view(a_ptr, dtype=float16, shape=[m, k])
        packed = self.packed_view(packed_ptr, n, k)
        scales = self.global_view(scales_ptr, dtype=float16, shape=[k // TILE_K, n])

        acc = self.register_tensor(dtype=float32, shape=[TILE_M, TILE_N], init=0.0)
        for step in range(k // TILE_K):
            raw = self.load_global(packed, offsets=[column, step, 0], shape=self.byte_layout.shape, dims=[2])
            self.annotate_layout(raw, self.byte_layout)
            scale = self.load_global(scales, offsets=[step, column * TILE_N], shape=[1, TILE_N])
            self.annotate_layout(scale, self.scale_layout)
            weights = self.view(raw, dtype=self.dtype, layout=self.weight_layout).to(float16) * scale
            self.dot(self.load_global(a, offsets=[row, step * TILE_K], shape=[TILE_M, TILE_K]), weights, acc, out=acc)
        c = self.global_view(c_ptr, dtype=float16, shape=[m, n])
        self.store_global(c, acc.to(float16), offsets=[row, column * TILE_N])


def main(m: int = 5, n: int = 128, k: int = 128) -> None:
    random = np.random.default_rng(0)
    a = random.standard_normal((m, k)).astype(np.float16)
    scales = random.uniform(0.1, 0.5, (k // TILE_K, n)).astype(np.float16)
    for dtype in (td.int3b, td.uint4b, td.float6_e3m2):
        w = td.from_numpy(random.uniform(dtype.min_value, dtype.max_value, (k, n))).to(dtype)
        packed, c = launcher.empty([k * n * dtype.nbits // 8], "uint8"), launcher.empty([m, n], "float16")
        Repack(dtype)(n, k, w.storage, packed)
        LowBitMatmul(dtype)(m, n, k, launcher.to_device(a), packed, launcher.to_device(scales), c)
        weights = w.numpy().astype(np.float16) * scales.repeat(TILE_K, axis=0)
        np.testing.assert_allclose(c.numpy(), a.astype(np.float64) @ weights.astype(np.float64), rtol=1e-3, atol=1e-3)
        print(f"low-bit matmul: {dtype} weights match NumPy")


if __name__ == "__main__":
    main()

"""Attention that never stores the score matrix, as a plain loop. Q, K, V and the result are (heads, length, size)."""

import math

import numpy as np

from warpyard import launcher
from warpyard import tile_dsl as td
from warpyard.tile_dsl import float16, float32, int32
from warpyard.tile_dsl.utils import cdiv


@td.autotune("warps, queries, keys", [(4, 64, 64), (8, 128, 128), (12, 192, 64)])
class FlashAttention(td.Script):
    def __init__(self, causal: bool, warps: int, queries: int, keys: int):
        super().__init__()
        self.causal, self.warps, self.queries, self.keys = causal, warps, queries, keys

    def __call__(
        self, heads: int32, length: int32, size: int, q_ptr: ~float16, k_ptr: ~float16, v_ptr: ~float16, o_ptr: ~float16
    ):
        self.attrs.warps = self.warps
        self.attrs.blocks = heads * cdiv(length, self.queries)
        # Blocks that run together share the keys of 16 heads in L2, and the longest causal rows start first.
        head, place = self.grouped_order(heads, cdiv(length, self.queries), 16)
        first = max(cdiv(length, self.queries) - 1 - place, 0) * self.queries
        q, k, v, o = [
            self.global_view(pointer, dtype=float16, shape=[heads, length, size])[head]
            for pointer in (q_ptr, k_ptr, v_ptr, o_ptr)
        ]
        scale = math.log2(math.e) / math.sqrt(size)
        q_tile = self.load_global(q, offsets=[first, 0], shape=[self.queries, size])
        peak = self.register_tensor(dtype=float32, shape=[self.queries, 1], init=-1e30)
        total = self.register_tensor(dtype=float32, shape=[self.queries, 1], init=0.0)
        acc = self.register_tensor(dtype=float32, shape=[self.queries, size], init=0.0)
        slant = self.register_tensor(int32, [self.queries, self.keys], init=lambda i, j: j - i if self.causal else j)
        end = min(first + self.queries, length) if self.causal else length
        for key in self.range(0, end, self.keys, stages="auto"):
            k_tile = self.load_global(k, offsets=[key, 0], shape=[self.keys, size])
            v_tile = self.load_global(v, offsets=[key, 0], shape=[self.keys, size])
            scores = self.dot(q_tile, k_tile.transpose(), acc_dtype=float32)
            last = (first if self.causal else length - 1) - key  # The last column that the first row sees.
            if last < self.keys - 1:
                scores = self.where(slant <= last, scores, -math.inf)
            higher = self.maximum(peak, self.max(scores, dim=1, keepdim=True))
            weights, fade = self.exp2((scores - higher) * scale), self.exp2((peak - higher) * scale)
            total = total * fade + self.sum(weights, dim=1, keepdim=True)
            acc = self.dot(weights.to(float16), v_tile, acc * fade)
            peak = higher
        self.store_global(o, (acc * (1.0 / total)).to(float16), offsets=[first, 0])


def main(heads: int = 2, length: int = 100, size: int = 64) -> None:
    q, k, v = np.random.default_rng(0).standard_normal((3, heads, length, size)).astype(np.float16)
    for causal in (False, True):
        o = launcher.empty(q.shape, "float16")
        FlashAttention(causal)(heads, length, size, *map(launcher.to_device, (q, k, v)), o)
        weights = np.exp(q.astype(np.float64) @ k.swapaxes(1, 2) / math.sqrt(size))
        weights = np.tril(weights) if causal else weights
        np.testing.assert_allclose(o.numpy(), weights / weights.sum(2, keepdims=True) @ v, rtol=2e-3, atol=1e-3)
        print(f"flash attention{', causal' * causal}: {heads} heads of length {length} match NumPy")


if __name__ == "__main__":
    main()

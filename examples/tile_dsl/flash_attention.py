"""Causal attention that never stores the score matrix. Q, K, V and the result are (heads, length, size)."""

import math

import numpy as np

from warpyard import launcher
from warpyard import tile_dsl as td
from warpyard.tile_dsl import boolean, float16, float32, int32
from warpyard.tile_dsl.utils import cdiv


@td.autotune("queries, keys", [(64, 32), (64, 64), (128, 64)])
class FlashAttention(td.Script):
    def __init__(self, queries: int, keys: int):
        super().__init__()
        self.queries, self.keys = queries, keys

    def __call__(
        self, heads: int32, length: int32, size: int, q_ptr: ~float16, k_ptr: ~float16, v_ptr: ~float16, o_ptr: ~float16
    ):
        warps = self.queries // 16
        self.attrs.warps = warps
        self.attrs.blocks = [cdiv(length, self.queries), heads]
        first, head = self.blockIdx.x * self.queries, self.blockIdx.y
        q, k, v, o = [
            self.global_view(pointer, dtype=float16, shape=[heads, length, size])
            for pointer in (q_ptr, k_ptr, v_ptr, o_ptr)
        ]
        k_shared = self.shared_tensor(dtype=float16, shape=[self.keys, size])
        v_shared = self.shared_tensor(dtype=float16, shape=[self.keys, size])
        # With whole rows of scores in one warp, reductions stay within it and the scores feed the next dot in place.
        by_rows = self.cuda.resolve_dot_config(
            float16, float32, m=self.queries, n=self.keys, k=size, warp_m=warps, warp_n=1
        )

        q_tile = self.load_global(q, offsets=[head, first, 0], shape=[self.queries, size], dims=[1, 2])
        peak = self.register_tensor(dtype=float32, shape=[self.queries, 1], init=-1e30)
        total = self.register_tensor(dtype=float32, shape=[self.queries, 1], init=0.0)
        acc = self.register_tensor(dtype=float32, shape=[self.queries, size], init=0.0)
        for key in range(0, min(first + self.queries, length), self.keys):
            self.copy_async(src=k, dst=k_shared, offsets=[head, key, 0], dims=[1, 2])
            self.copy_async(src=v, dst=v_shared, offsets=[head, key, 0], dims=[1, 2])
            self.copy_async_wait_all()
            self.sync()
            scores = self.dot(q_tile, self.load_shared(k_shared).transpose(), acc_dtype=float32)
            self.annotate_layout(scores, by_rows.lc)
            visible = self.register_tensor(dtype=boolean, shape=scores.shape, init=lambda i, j: key + j <= first + i)  # noqa: B023
            logits = self.where(visible, scores * (math.log2(math.e) / math.sqrt(size)), -1e30)
            higher = self.maximum(peak, self.max(logits, dim=1, keepdim=True))
            weights, fade = self.exp2(logits - higher), self.exp2(peak - higher)
            total = total * fade + self.sum(weights, dim=1, keepdim=True)
            acc = self.dot(weights.to(float16), self.load_shared(v_shared), acc * fade)
            peak = higher
            self.sync()
        self.store_global(o, (acc / total).to(float16), offsets=[head, first, 0], dims=[1, 2])


def main(heads: int = 2, length: int = 100, size: int = 64) -> None:
    q, k, v = np.random.default_rng(0).standard_normal((3, heads, length, size)).astype(np.float16)
    o = launcher.empty(q.shape, "float16")
    FlashAttention()(heads, length, size, *map(launcher.to_device, (q, k, v)), o)
    weights = np.tril(np.exp(q.astype(np.float64) @ k.swapaxes(1, 2) / math.sqrt(size)))
    np.testing.assert_allclose(o.numpy(), weights / weights.sum(2, keepdims=True) @ v, rtol=2e-3, atol=1e-3)
    print(f"flash attention: {heads} heads of length {length} match NumPy")


if __name__ == "__main__":
    main()

"""Attention for sm_80 and later, with `cp.async` and `mma.sync`. It takes any alignment."""

# mypy: disable-error-code="valid-type, operator"

from typing import Any

from ...dtypes import DataType, float32, int32, int64, void_p
from ...program import GlobalTensor
from ...surface import Script
from ...utils import cdiv
from .online_softmax import OnlineSoftmax


class PortableAttention(Script):
    do_not_specialise = ("planes", "heads", "kv_heads", "q_length", "k_length")
    tuning_on_first_call = False
    tuning_sizes = ("planes", "q_length", "k_length")

    def __init__(self, dtype: DataType, size: int, causal: bool, queries: int, keys: int, warps: int) -> None:
        super().__init__()
        self.dtype, self.size, self.causal = dtype, size, causal
        self.queries, self.keys, self.warps = queries, keys, warps

    def __call__(
        self,
        q: void_p,
        k: void_p,
        v: void_p,
        out: void_p,
        scale: float32,
        planes: int32,
        heads: int32,
        kv_heads: int32,
        q_length: int32,
        k_length: int32,
        q_batch: int64,
        q_head: int64,
        q_row: int64,
        k_batch: int64,
        k_head: int64,
        k_row: int64,
        v_batch: int64,
        v_head: int64,
        v_row: int64,
        out_batch: int64,
        out_head: int64,
        out_row: int64,
    ) -> None:
        batches, per_head = planes // max(heads, 1), cdiv(q_length, self.queries)
        self.attrs.blocks, self.attrs.warps = planes * per_head, self.warps
        plane, step = self.fast_divmod(self.blockIdx.x, per_head)
        batch, head = self.fast_divmod(plane, heads)
        shared_head = self.fast_divmod(head, heads // max(kv_heads, 1))[0]
        first = (per_head - 1 - step) * self.queries  # The longest causal tiles start first.
        keys = self.plane(k, [batches, kv_heads, k_length], [k_batch, k_head, k_row], batch, shared_head)
        values = self.plane(v, [batches, kv_heads, k_length], [v_batch, v_head, v_row], batch, shared_head)
        queries = self.plane(q, [batches, heads, q_length], [q_batch, q_head, q_row], batch, head)
        result = self.plane(out, [batches, heads, q_length], [out_batch, out_head, out_row], batch, head)
        k_shared = self.shared_tensor(dtype=self.dtype, shape=[self.keys, self.size])
        v_shared = self.shared_tensor(dtype=self.dtype, shape=[self.keys, self.size])
        by_rows = self.cuda.resolve_dot_config(
            self.dtype, float32, m=self.queries, n=self.keys, k=self.size, warp_m=self.warps, warp_n=1
        )

        self.copy_async(keys, k_shared, offsets=[0, 0])
        asking = self.load_global(queries, offsets=[first, 0], shape=[self.queries, self.size])
        softmax = OnlineSoftmax(self.queries, scale)
        total = self.register_tensor(dtype=float32, shape=[self.queries, self.size], init=0.0)
        diagonal = first + k_length - q_length
        end = min(diagonal + self.queries, k_length) if self.causal else k_length
        # The values of a block arrive during its first product, and the keys of the next during its second.
        for key in self.range(0, end, self.keys, unroll=1):
            self.copy_async_wait_all()
            self.sync()
            self.copy_async(values, v_shared, offsets=[key, 0])
            scores = self.dot(asking, self.load_shared(k_shared).transpose(), acc_dtype=float32)
            self.annotate_layout(scores, by_rows.lc)
            if key + self.keys > (diagonal + 1 if self.causal else k_length):
                scores = softmax.mask(scores, k_length - key, diagonal - key, self.causal)
            self.copy_async_wait_all()
            self.sync()
            if key + self.keys < end:
                self.copy_async(keys, k_shared, offsets=[key + self.keys, 0])
            weights = softmax.weigh(scores).to(self.dtype)
            total = self.dot(weights, self.load_shared(v_shared), total * softmax.fade)
        self.store_global(result, softmax.normalised(total).to(self.dtype), offsets=[first, 0])

    def plane(self, pointer: void_p, shape: list[Any], strides: list[Any], batch: int32, head: int32) -> GlobalTensor:
        whole = self.global_view(pointer, dtype=self.dtype, shape=[*shape, self.size], strides=[*strides, 1])
        return whole[batch, head]

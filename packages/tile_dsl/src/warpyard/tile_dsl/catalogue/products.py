# mypy: disable-error-code="valid-type, call-arg"
"""Operators on the tensor cores, for sm_80 and later. Each is a plain loop, which the compiler pipelines."""

import math
from typing import Any

from warpyard.tile_dsl.dtypes import DataType, float32, int4b, int32, tfloat32, uint8
from warpyard.tile_dsl.surface import Script, autotune
from warpyard.tile_dsl.utils import cdiv

GROUP = 128


def matmul(dtype: DataType) -> Any:
    operand, depth = tfloat32 if dtype == float32 else dtype, 128 // dtype.nbytes

    @autotune("warps, tile_m, tile_n", [(4, 128, 128), (8, 128, 256), (8, 128, 128), (4, 64, 64)])
    class Matmul(Script):
        def __init__(self, warps: int, tile_m: int, tile_n: int) -> None:
            super().__init__()
            self.warps, self.tile_m, self.tile_n = warps, tile_m, tile_n

        def __call__(self, a: ~dtype, b: ~dtype, out: ~dtype, m: int32, n: int32, k: int32) -> None:
            down, across = cdiv(m, self.tile_m), cdiv(n, self.tile_n)
            self.attrs.warps, self.attrs.blocks = self.warps, down * across
            i, j = self.grouped_order(down, across)
            row, column = i * self.tile_m, j * self.tile_n
            left, right = self.global_view(a, dtype=dtype, shape=[m, k]), self.global_view(b, dtype=dtype, shape=[k, n])
            acc = self.register_tensor(dtype=float32, shape=[self.tile_m, self.tile_n], init=0.0)
            for at in self.range(0, k, depth, stages="auto"):
                a_tile = self.load_global(left, offsets=[row, at], shape=[self.tile_m, depth])
                b_tile = self.load_global(right, offsets=[at, column], shape=[depth, self.tile_n])
                acc = self.dot(a_tile.to(operand), b_tile.to(operand), acc)
            self.store_global(self.global_view(out, dtype=dtype, shape=[m, n]), acc.to(dtype), offsets=[row, column])

    return Matmul()


def int4_matmul(dtype: DataType) -> Any:
    @autotune("warps, tile_m, tile_n, groups", [(4, 16, 64, 4), (4, 16, 32, 4), (4, 64, 64, 2), (8, 128, 128, 1)])
    class Int4Matmul(Script):
        def __init__(self, warps: int, tile_m: int, tile_n: int, groups: int) -> None:
            super().__init__()
            self.warps, self.tile_m, self.tile_n, self.groups = warps, tile_m, tile_n, groups

        def __call__(self, x: ~dtype, codes: ~uint8, scales: ~dtype, out: ~dtype, m: int32, n: int32, k: int32) -> None:
            self.attrs.warps = self.warps
            self.attrs.blocks = [cdiv(n, self.tile_n), cdiv(m, self.tile_m)]
            self.assume(k % GROUP == 0)
            row, column, depth = self.blockIdx.y * self.tile_m, self.blockIdx.x * self.tile_n, self.groups * GROUP
            inputs = self.global_view(x, dtype=dtype, shape=[m, k])
            packed = self.global_view(codes, dtype=uint8, shape=[n, k // 2])
            all_gains = self.global_view(scales, dtype=dtype, shape=[n, k // GROUP])
            acc = self.register_tensor(dtype=float32, shape=[self.tile_m, self.tile_n], init=0.0)
            for at in self.range(0, k, depth, stages="auto"):
                x_tile = self.load_global(inputs, offsets=[row, at], shape=[self.tile_m, depth])
                pairs = self.load_global(packed, offsets=[column, at // 2], shape=[self.tile_n, depth // 2])
                gains = self.load_global(all_gains, offsets=[column, at // GROUP], shape=[self.tile_n, self.groups])
                by_group = self.view(pairs, dtype=int4b).to(dtype).reshape([self.tile_n, self.groups, GROUP])
                weights = (by_group * gains.unsqueeze(2)).reshape([self.tile_n, depth])
                acc = self.dot(x_tile, weights.transpose(), acc)
            self.store_global(self.global_view(out, dtype=dtype, shape=[m, n]), acc.to(dtype), offsets=[row, column])

    return Int4Matmul()


def attention(dtype: DataType) -> Any:
    @autotune("warps, queries, keys", [(4, 64, 64), (8, 128, 128), (4, 64, 128), (12, 192, 128), (4, 128, 64)])
    class Attention(Script):
        def __init__(self, warps: int, queries: int, keys: int) -> None:
            super().__init__()
            self.warps, self.queries, self.keys = warps, queries, keys

        def __call__(
            self, q: ~dtype, k: ~dtype, v: ~dtype, out: ~dtype, scale: float32, heads: int32, length: int32, dim: int
        ) -> None:
            self.attrs.warps = self.warps
            self.attrs.blocks = [cdiv(length, self.queries), heads]
            first, tile = self.blockIdx.x * self.queries, [self.queries, self.keys]
            queries, keys, values, result = [
                self.global_view(array, dtype=dtype, shape=[heads, length, dim])[self.blockIdx.y]
                for array in (q, k, v, out)
            ]
            # With a positive gain the greatest score stays the greatest, so scores are compared as they come.
            gain, sign = max(abs(scale) * math.log2(math.e), 1e-30), dtype(-1) if scale < 0 else dtype(1)
            q_tile = self.load_global(queries, offsets=[first, 0], shape=[self.queries, dim]) * sign
            peak = self.register_tensor(dtype=float32, shape=[self.queries, 1], init=float32.min_value)
            total = self.register_tensor(dtype=float32, shape=[self.queries, 1], init=0.0)
            acc = self.register_tensor(dtype=float32, shape=[self.queries, dim], init=0.0)
            places = self.register_tensor(dtype=int32, shape=tile, init=lambda _, j: j)
            for key in self.range(0, length, self.keys, stages="auto"):
                k_tile = self.load_global(keys, offsets=[key, 0], shape=[self.keys, dim])
                v_tile = self.load_global(values, offsets=[key, 0], shape=[self.keys, dim])
                scores = self.dot(q_tile, k_tile.transpose(), acc_dtype=float32)
                if key + self.keys > length:
                    scores = self.where(places < length - key, scores, -math.inf)
                higher = self.maximum(peak, self.max(scores, dim=1, keepdim=True))
                weights, fade = self.exp2((scores - higher) * gain), self.exp2((peak - higher) * gain)
                total = total * fade + self.sum(weights, dim=1, keepdim=True)
                acc = self.dot(weights.to(dtype), v_tile, acc * fade)
                peak = higher
            self.store_global(result, (acc * (1.0 / total)).to(dtype), offsets=[first, 0])

    return Attention()

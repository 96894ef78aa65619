# mypy: disable-error-code="valid-type, call-arg"
"""Operators on the tensor cores, for sm_80 and later."""

import math
from typing import Any

from warpyard.tile_dsl.dtypes import DataType, float32, int4b, int32, tfloat32, uint8
from warpyard.tile_dsl.layout import register_layout, spatial
from warpyard.tile_dsl.surface import Script, autotune
from warpyard.tile_dsl.utils import cdiv

GROUP = 128


def matmul(dtype: DataType) -> Any:
    operand = tfloat32 if dtype == float32 else dtype

    @autotune("warps, tile_m, tile_n, stages", [(4, 128, 128, 3), (8, 128, 256, 3), (8, 128, 128, 4), (4, 64, 64, 3)])
    class Matmul(Script):
        def __init__(self, warps: int, tile_m: int, tile_n: int, stages: int) -> None:
            super().__init__()
            self.warps, self.tile_m, self.tile_n, self.stages = warps, tile_m, tile_n, stages
            self.tile_k = 64 // dtype.nbytes

        def fetch(self, a: Any, b: Any, a_ring: Any, b_ring: Any, step: int32) -> None:
            stage, depth = step % self.stages, step * self.tile_k
            self.copy_async(src=a, dst=a_ring[stage], offsets=[self.blockIdx.x * self.tile_m, depth])
            self.copy_async(src=b, dst=b_ring[stage], offsets=[depth, self.blockIdx.y * self.tile_n])
            self.copy_async_commit_group()

        def __call__(self, a: ~dtype, b: ~dtype, out: ~dtype, m: int32, n: int32, k: int32) -> None:
            self.attrs.warps = self.warps
            self.attrs.blocks = [cdiv(m, self.tile_m), cdiv(n, self.tile_n)]
            left, right = self.global_view(a, dtype=dtype, shape=[m, k]), self.global_view(b, dtype=dtype, shape=[k, n])
            a_ring = self.shared_tensor(dtype=dtype, shape=[self.stages, self.tile_m, self.tile_k])
            b_ring = self.shared_tensor(dtype=dtype, shape=[self.stages, self.tile_k, self.tile_n])
            acc = self.register_tensor(dtype=float32, shape=[self.tile_m, self.tile_n], init=0.0)
            for step in range(self.stages - 1):
                self.fetch(left, right, a_ring, b_ring, step)
            for step in range(cdiv(k, self.tile_k)):
                self.copy_async_wait_group(self.stages - 2)
                self.sync()
                a_tile, b_tile = (
                    self.load_shared(a_ring[step % self.stages]),
                    self.load_shared(b_ring[step % self.stages]),
                )
                self.fetch(left, right, a_ring, b_ring, step + self.stages - 1)
                self.dot(a_tile.to(operand), b_tile.to(operand), acc, out=acc)
            self.copy_async_wait_all()
            corner = [self.blockIdx.x * self.tile_m, self.blockIdx.y * self.tile_n]
            self.store_global(self.global_view(out, dtype=dtype, shape=[m, n]), acc.to(dtype), offsets=corner)

    return Matmul()


def int4_matmul(dtype: DataType) -> Any:
    @autotune("warps, atoms, groups, stages", [(4, 2, 4, 4), (4, 1, 4, 4), (8, 1, 4, 4), (2, 2, 2, 4), (4, 1, 2, 3)])
    class Int4Matmul(Script):
        """The order of K does not matter to a sum, provided that both operands have the same.

        So each thread loads 32 neighbouring weights of a group, 16 bytes, with the matching activations, and both are
        viewed as the tensor cores' fragments without moving.
        """

        def __init__(self, warps: int, atoms: int, groups: int, stages: int) -> None:
            super().__init__()
            self.warps, self.stages, self.tile_n, self.groups = warps, stages, 8 * warps * atoms, groups
            atom = self.cuda.atomic_mma_configs.from_dtypes(dtype, float32)
            self.mma = self.cuda.mma_dot_config(atom, (1, warps), (1, atoms, GROUP // 16))
            self.byte_layout = spatial(warps, 1).local(atoms, 1).spatial(8, 4).local(1, 16)
            self.weight_layout = register_layout([self.tile_n, GROUP], [warps, atoms, 8, 4, 8, 4], [0, 2, 3], [4, 1, 5])
            self.x_layout = register_layout([16, GROUP], [2, 8, 4, 16, 2], [-warps, 1, 2], [3, 0, 4])

        def fetch(self, sources: Any, rings: Any, step: int32) -> None:
            for source, ring, row in zip(
                sources, rings, [self.blockIdx.y * 16, self.blockIdx.x * self.tile_n], strict=True
            ):
                self.copy_async(src=source, dst=ring[step % self.stages], offsets=[row, step * ring.shape[2]])
            self.copy_async_commit_group()

        def __call__(self, x: ~dtype, codes: ~uint8, scales: ~dtype, out: ~dtype, m: int32, n: int32, k: int32) -> None:
            self.attrs.warps = self.warps
            self.attrs.blocks = [cdiv(n, self.tile_n), cdiv(m, 16)]
            self.assume(k % GROUP == 0)
            column, tile_k = self.blockIdx.x * self.tile_n, self.groups * GROUP
            sources = [
                self.global_view(x, dtype=dtype, shape=[m, k]),
                self.global_view(codes, dtype=uint8, shape=[n, k // 2]),
            ]
            all_gains = self.global_view(scales, dtype=dtype, shape=[n, k // GROUP])
            x_ring = self.shared_tensor(dtype=dtype, shape=[self.stages, 16, tile_k])
            w_ring = self.shared_tensor(dtype=uint8, shape=[self.stages, self.tile_n, tile_k // 2])
            acc = self.register_tensor(dtype=float32, shape=[16, self.tile_n], init=0.0)
            for step in range(self.stages - 1):
                self.fetch(sources, [x_ring, w_ring], step)
            gains = self.load_global(all_gains, offsets=[column, 0], shape=[self.tile_n, self.groups])
            self.annotate_layout(gains, self.byte_layout.reduce_to([self.tile_n, 1]).local(1, self.groups))
            for step in range(cdiv(k, tile_k)):
                self.copy_async_wait_group(self.stages - 2)
                self.sync()
                self.fetch(sources, [x_ring, w_ring], step + self.stages - 1)
                next_gains = self.load_global(all_gains, offsets=[column, (step + 1) * self.groups], shape=gains.shape)
                x_stage, w_stage = x_ring[step % self.stages], w_ring[step % self.stages]
                for group in self.static_range(self.groups):
                    start = group * GROUP
                    a = self.load_shared(x_stage[:, start : start + GROUP], layout=self.x_layout)
                    raw = self.load_shared(w_stage[:, start // 2 : (start + GROUP) // 2], layout=self.byte_layout)
                    scaled = self.view(raw, dtype=int4b).to(dtype) * gains[:, group : group + 1]
                    b = self.view(self.convert_layout(scaled, self.weight_layout), layout=self.mma.lb)
                    self.dot(self.view(a, layout=self.mma.la), b, acc, out=acc)
                gains = next_gains
            self.copy_async_wait_all()
            result = self.global_view(out, dtype=dtype, shape=[m, n])
            self.store_global(result, acc.to(dtype), offsets=[self.blockIdx.y * 16, column])

    return Int4Matmul()


def attention(dtype: DataType) -> Any:
    @autotune("warps, queries, keys", [(4, 128, 64), (4, 64, 64), (8, 128, 64), (4, 64, 32)])
    class Attention(Script):
        """V is fetched during the first product, and the next K during the second."""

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
            k_shared, v_shared = [self.shared_tensor(dtype=dtype, shape=[self.keys, dim]) for _ in range(2)]
            by_rows = self.cuda.resolve_dot_config(
                dtype, float32, m=self.queries, n=self.keys, k=16, warp_m=self.warps, warp_n=1
            )
            self.copy_async(src=keys, dst=k_shared, offsets=[0, 0])
            q_tile = self.load_global(queries, offsets=[first, 0], shape=[self.queries, dim])
            peak = self.register_tensor(dtype=float32, shape=[self.queries, 1], init=float32.min_value)
            total = self.register_tensor(dtype=float32, shape=[self.queries, 1], init=0.0)
            acc = self.register_tensor(dtype=float32, shape=[self.queries, dim], init=0.0)
            places = self.register_tensor(dtype=int32, shape=tile, init=lambda _, j: j)
            for key in range(0, length, self.keys):
                self.copy_async_wait_all()
                self.sync()
                self.copy_async(src=values, dst=v_shared, offsets=[key, 0])
                scores = self.dot(q_tile, self.load_shared(k_shared).transpose(), acc_dtype=float32)
                self.annotate_layout(scores, by_rows.lc)
                scores *= scale * math.log2(math.e)
                if key + self.keys > length:
                    scores = self.where(places < length - key, scores, float32.min_value)
                higher = self.maximum(peak, self.max(scores, dim=1, keepdim=True))
                weights, fade = self.exp2(scores - higher), self.exp2(peak - higher)
                total = total * fade + self.sum(weights, dim=1, keepdim=True)
                peak = higher
                self.copy_async_wait_all()
                self.sync()
                self.copy_async(src=keys, dst=k_shared, offsets=[key + self.keys, 0])
                acc = self.dot(weights.to(dtype), self.load_shared(v_shared), acc * fade)
            self.copy_async_wait_all()
            self.store_global(result, (acc / total).to(dtype), offsets=[first, 0])

    return Attention()

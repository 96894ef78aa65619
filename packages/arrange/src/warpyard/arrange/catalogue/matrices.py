"""Operators built on the matrix product."""

from typing import Any

from warpyard.launcher import Kernel

from .. import Tensor, block_size, make
from .. import language as ntl

GROUP = 128
LOG2_E = 1.4426950408889634


def _row_of_tiles(matrix: Tensor, tile: tuple[Any, Any], columns: Any) -> Tensor:
    """Program `(i, j)` sees the tiles of row `i`, whatever `j`."""
    tiles = matrix.tile(tile).tile((1, -1)).expand((-1, columns))
    tiles.dtype = tiles.dtype.squeeze(0)
    return tiles


def matmul(a: Any, b: Any, out: Any) -> None:
    total = ntl.zeros(out.shape, ntl.float32)
    for k in range(a.shape[0]):
        total += ntl.dot(a[k], b[k])
    out = total  # noqa: F841


def make_matmul() -> Kernel:
    block_n = block_size(128, 256)

    def arrangement(a: Tensor, b: Tensor, out: Tensor) -> tuple[Tensor, ...]:
        out = out.tile((128, block_n))
        b = b.tile((64, block_n)).tile((-1, 1)).expand((out.shape[0], -1))
        b.dtype = b.dtype.squeeze(1)
        return _row_of_tiles(a, (128, 64), out.shape[1]), b, out

    return make(arrangement, matmul, (Tensor(2), Tensor(2), Tensor(2)), num_warps=8)


def int4_matmul(x: Any, codes: Any, scales: Any, out: Any) -> None:
    # The product is taken transposed: the many weights, not the few rows of x, fill the matrix unit's long side.
    total = ntl.zeros(out.shape, ntl.float32)
    for g in range(x.shape[0]):
        packed = codes[g].to(ntl.int8, bitcast=True)
        weights = ntl.interleave((packed << 4) >> 4, packed >> 4).to(x.dtype.dtype)
        total += ntl.dot(weights, ntl.trans(x[g])) * scales[g]
    out = total  # noqa: F841


def make_int4_matmul() -> Kernel:
    block_m, block_n = block_size(16, 32), block_size(32, 64)

    def arrangement(x: Tensor, codes: Tensor, scales: Tensor, out: Tensor) -> tuple[Tensor, ...]:
        out = out.permute((1, 0)).tile((block_n, block_m))
        return (
            _row_of_tiles(x, (block_m, GROUP), out.shape[0]).permute((1, 0)),
            _row_of_tiles(codes, (block_n, GROUP // 2), out.shape[1]),
            _row_of_tiles(scales, (block_n, 1), out.shape[1]),
            out,
        )

    return make(arrangement, int4_matmul, [Tensor(2) for _ in range(4)], num_warps=4, num_stages=4)


def attention(q: Any, k: Any, v: Any, out: Any, scale: Any) -> None:
    queries = q
    top = ntl.full((q.shape[0],), float("-inf"), ntl.float32)
    total = ntl.zeros((q.shape[0],), ntl.float32)
    mixed = ntl.zeros(out.shape, ntl.float32)
    for j in range(k.shape[0]):
        scores = ntl.dot(queries, ntl.trans(k[j])) * (scale * LOG2_E)
        scores = ntl.where(k[j].offsets(1)[None, :] < k.source.shape[1], scores, float("-inf"))
        new_top = ntl.maximum(top, ntl.max(scores, 1))
        powers, fade = ntl.exp2(scores - new_top[:, None]), ntl.exp2(top - new_top)
        mixed = ntl.dot(powers.to(v.dtype.dtype), v[j], mixed * fade[:, None])
        top, total = new_top, total * fade + ntl.sum(powers, 1)
    out = mixed / total[:, None]  # noqa: F841


def make_attention() -> Kernel:
    block_m, block_n = block_size(64, 128), block_size(64, 128)

    def blocks(heads: Tensor, rows: Any) -> Tensor:
        tiles = heads.tile((1, rows, -1)).squeeze(2)
        tiles.dtype = tiles.dtype.squeeze(0)
        return tiles

    def arrangement(q: Tensor, k: Tensor, v: Tensor, out: Tensor, scale: Tensor) -> tuple[Tensor, ...]:
        q = blocks(q, block_m)
        k, v = (blocks(each, block_n).tile((1, -1)).expand((-1, q.shape[1])) for each in (k, v))
        k.dtype, v.dtype = k.dtype.squeeze(0), v.dtype.squeeze(0)
        return q, k, v, blocks(out, block_m), scale

    heads = [Tensor(3, shape_options=(None, None, {"constexpr": True, "upper_bound": 128})) for _ in range(4)]
    return make(arrangement, attention, (*heads, Tensor(0)), num_warps=(4, 8), num_stages=3)

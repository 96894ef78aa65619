"""Whole kernels of the usual kinds, against NumPy."""

import ml_dtypes
import numpy as np
import pytest

import warpyard.tile_dsl as td
from warpyard.core import ArraySpec
from warpyard.tile_dsl import bfloat16, float16, float32, int8, int32, void_p
from warpyard.tile_dsl.utils import cdiv

HOST = {float16: np.float16, bfloat16: ml_dtypes.bfloat16, float32: np.float32, int8: np.int8, int32: np.int32}


class Axpy(td.Script):
    def __call__(self, n: int32, a: float32, x: ~float32, y: ~float32):
        self.attrs.warps = 4
        self.attrs.blocks = cdiv(n, 512)
        gx, gy = (self.global_view(p, dtype=float32, shape=[n]) for p in (x, y))
        at = [self.blockIdx.x * 512]
        total = a * self.load_global(gx, offsets=at, shape=[512]) + self.load_global(gy, offsets=at, shape=[512])
        self.store_global(gy, total, offsets=at)


@pytest.mark.parametrize("n", [1, 1027, 1024])
def test_axpy(run, rng, n):
    x, y = rng.integers(-99, 99, (2, n)).astype(np.float32)
    expected = 2 * x + y
    run(Axpy(), n, 2.0, x, y)
    np.testing.assert_array_equal(y, expected)


class Matmul(td.Script):
    def __init__(self, dtype, total, stages, tile=(64, 64, 32), warps=4):
        super().__init__()
        self.dtype, self.total, self.stages, self.tile, self.warps = dtype, total, stages, tile, warps

    def __call__(self, m: int32, n: int32, k: int32, a: void_p, b: void_p, c: void_p):
        bm, bn, bk = self.tile
        self.attrs.warps = self.warps
        self.attrs.blocks = cdiv(m, bm), cdiv(n, bn)
        row, column = self.blockIdx.x * bm, self.blockIdx.y * bn
        ga = self.global_view(a, dtype=self.dtype, shape=[m, k])
        gb = self.global_view(b, dtype=self.dtype, shape=[k, n])
        acc = self.register_tensor(dtype=self.total, shape=[bm, bn], init=0)
        if self.stages == 0:
            for at in range(0, k, bk):
                left = self.load_global(ga, offsets=[row, at], shape=[bm, bk])
                acc = self.dot(left, self.load_global(gb, offsets=[at, column], shape=[bk, bn]), acc)
        else:
            sa = self.shared_tensor(dtype=self.dtype, shape=[self.stages, bm, bk])
            sb = self.shared_tensor(dtype=self.dtype, shape=[self.stages, bk, bn])
            for step in range(1 - self.stages, cdiv(k, bk)):
                ahead = step + self.stages - 1
                self.copy_async(ga, sa[ahead % self.stages], [row, ahead * bk])
                self.copy_async(gb, sb[ahead % self.stages], [ahead * bk, column])
                self.copy_async_commit_group()
                self.copy_async_wait_group(self.stages - 1)
                self.sync()
                if step >= 0:
                    stage = step % self.stages
                    self.dot(self.load_shared(sa[stage]), self.load_shared(sb[stage]), acc, out=acc)
                self.sync()
            self.copy_async_wait_all()
        self.store_global(self.global_view(c, dtype=self.total, shape=[m, n]), acc, offsets=[row, column])


@pytest.mark.parametrize(
    ("dtype", "total", "stages", "size", "options"),
    [
        (float16, float32, 0, (70, 72, 40), {}),
        (float16, float32, 3, (128, 128, 128), {}),
        (float16, float32, 2, (65, 67, 33), {}),
        (float16, float16, 2, (64, 64, 32), {}),
        (bfloat16, float32, 2, (100, 72, 104), {"tile": (48, 24, 16), "warps": 3}),
        (float16, float32, 2, (16, 8, 64), {"tile": (16, 8, 16)}),
        (int8, int32, 2, (64, 80, 96), {}),
        (float32, float32, 2, (50, 36, 20), {"tile": (32, 32, 8)}),
        (float32, float32, 0, (70, 64, 40), {}),
        (float16, float32, 0, (9, 9, 9), {"tile": (4, 8, 4), "warps": 1}),
    ],
)
def test_matmul(run, rng, dtype, total, stages, size, options):
    m, n, k = size
    a, b = (rng.integers(-3, 4, shape).astype(HOST[dtype]) for shape in ((m, k), (k, n)))
    c = np.zeros((m, n), HOST[total])
    run(Matmul(dtype, total, stages, **options), m, n, k, a, b, c)
    np.testing.assert_array_equal(c, a.astype(np.float64) @ b.astype(np.float64))


def ptx_of(kernel, *args, target="sm_90a"):
    return kernel.using(target=target).compile(*args).compiled_programs[0].ptx


def test_a_pipelined_matmul_gets_the_wide_instructions():
    arrays = [ArraySpec((256, 256), dtype) for dtype in ("float16", "float16", "float32")]
    ptx = ptx_of(Matmul(float16, float32, 3), 256, 256, 256, *arrays)
    assert "ldmatrix.sync.aligned.m8n8.x4.shared" in ptx and "ldmatrix.sync.aligned.m8n8.x4.trans" in ptx
    assert "cp.async.cg.shared.global" in ptx and "ld.shared" not in ptx and ".local" not in ptx
    assert "st.global.v2" in ptx and "@p st.global" not in ptx


class Softmax(td.Script):
    def __init__(self, rows, width, warps):
        super().__init__()
        self.rows, self.width, self.warps = rows, width, warps

    def __call__(self, m: int32, n: int32, x: ~float16):
        self.attrs.warps, self.attrs.blocks = self.warps, cdiv(m, self.rows)
        matrix, at = self.global_view(x, dtype=float16, shape=[m, n]), [self.blockIdx.x * self.rows, 0]
        tile = self.load_global(matrix, offsets=at, shape=[self.rows, self.width]).to(float32)
        columns = self.register_tensor(dtype=int32, shape=[self.width], init=lambda j: j)
        tile = self.where(columns < n, tile, float("-inf"))
        powers = self.exp(tile - self.max(tile, dim=1, keepdim=True))
        self.store_global(matrix, (powers / self.sum(powers, dim=1, keepdim=True)).to(float16), offsets=at)


@pytest.mark.parametrize(("rows", "width", "warps", "n"), [(4, 128, 4, 100), (1, 1024, 4, 1000), (2, 96, 3, 77)])
def test_softmax(run, rng, rows, width, warps, n):
    x = rng.normal(size=(7, n)).astype(np.float16)
    powers = np.exp(x.astype(np.float64))
    run(Softmax(rows, width, warps), 7, n, x)
    np.testing.assert_allclose(x, powers / powers.sum(1, keepdims=True), rtol=1e-3, atol=1e-7)


class Attention(td.Script):
    def __call__(self, n: int32, q: ~float16, k: ~float16, v: ~float16, o: ~float16):
        self.attrs.warps, self.attrs.blocks = 4, cdiv(n, 64)
        gq, gk, gv, go = [self.global_view(p, dtype=float16, shape=[n, 32]) for p in (q, k, v, o)]
        first = self.blockIdx.x * 64
        queries = self.load_global(gq, offsets=[first, 0], shape=[64, 32])
        sk, sv = [self.shared_tensor(dtype=float16, shape=[32, 32]) for _ in range(2)]
        top = self.register_tensor(dtype=float32, shape=[64, 1], init=float("-inf"))
        total = self.register_tensor(dtype=float32, shape=[64, 1], init=0)
        acc = self.register_tensor(dtype=float32, shape=[64, 32], init=0)
        for at in range(0, min(first + 64, n), 32):
            self.copy_async(gk, sk, [at, 0])
            self.copy_async(gv, sv, [at, 0])
            self.copy_async_wait_all()
            self.sync()
            scores = self.dot(queries, self.load_shared(sk.transpose()), acc_dtype=float32)
            visible = self.register_tensor(dtype=int32, shape=[64, 32], init=lambda i, j, at=at: first + i >= at + j)
            scores = self.where(visible != 0, scores * 0.25, -1e30)
            new_top = self.maximum(top, self.max(scores, dim=1, keepdim=True))
            weights, fade = self.exp(scores - new_top), self.exp(top - new_top)
            total = total * fade + self.sum(weights, dim=1, keepdim=True)
            acc = self.dot(weights.to(float16), self.load_shared(sv), acc * fade)
            top = new_top
            self.sync()
        self.store_global(go, (acc / total).to(float16), offsets=[first, 0])


def test_attention_needs_no_annotations_and_no_conversions(run, rng):
    n = 100
    q, k, v, o = rng.normal(size=(4, n, 32)).astype(np.float16)
    weights = np.tril(np.exp(q.astype(np.float64) @ k.T.astype(np.float64) / 4))
    run(Attention(), n, q, k, v, o)
    np.testing.assert_allclose(o, weights @ v / weights.sum(1, keepdims=True), atol=2e-3)
    assert Attention().compile(n, q, k, v, o).compiled_programs[0].notes == ()

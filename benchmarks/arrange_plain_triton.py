"""The operators of `arrange.py` as one would write them directly in Triton, for contiguous fp16 tensors, autotuned."""

import itertools

import triton
import triton.language as tl


def tuned(warps, stages=(3,), **meta):
    rows = itertools.product(*meta.values(), warps, stages)
    configs = [triton.Config(dict(zip(meta, row, strict=True)), warps, stages) for *row, warps, stages in rows]
    return triton.autotune(
        configs, key=[], do_bench=lambda fn, quantiles: triton.testing.do_bench(fn, 2, 10, None, quantiles)
    )


@tuned((4, 8), BLOCK=(1024, 2048, 4096))
@triton.jit
def _add(x, y, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at, at < n) + tl.load(y + at, at < n), at < n)


def add(x, y, out):
    _add[lambda meta: (triton.cdiv(x.numel(), meta["BLOCK"]),)](x, y, out, x.numel())


@tuned((4, 8, 16))
@triton.jit
def _softmax(x, out, width, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    at = tl.program_id(0) * width + column
    row = tl.load(x + at, column < width, float("-inf")).to(tl.float32)
    powers = tl.exp(row - tl.max(row))
    tl.store(out + at, powers / tl.sum(powers), column < width)


def softmax(x, out):
    _softmax[(len(x),)](x, out, x.shape[1], triton.next_power_of_2(x.shape[1]))


@tuned((4, 8, 16))
@triton.jit
def _rms_norm(x, weight, eps, out, width, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    at = tl.program_id(0) * width + column
    row = tl.load(x + at, column < width, 0.0).to(tl.float32)
    scaled = row * tl.rsqrt(tl.sum(row * row) / width + eps) * tl.load(weight + column, column < width)
    tl.store(out + at, scaled, column < width)


def rms_norm(x, weight, eps, out, WIDTH):
    _rms_norm[(len(x),)](x, weight, eps, out, x.shape[1], triton.next_power_of_2(WIDTH))


@triton.jit
def _tile_of(rows, columns, BM: tl.constexpr, BN: tl.constexpr):
    down, across = tl.cdiv(rows, BM), tl.cdiv(columns, BN)
    i, j = tl.swizzle2d(tl.program_id(0) // across, tl.program_id(0) % across, down, across, 8)
    return i * BM + tl.arange(0, BM), j * BN + tl.arange(0, BN)


@tuned((4, 8), (3, 4), BM=(128,), BN=(128, 256), BK=(64,))
@triton.jit
def _matmul(a, b, out, m, n, k, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    """The sizes must be multiples of the blocks."""
    i, j = _tile_of(m, n, BM, BN)
    depth = tl.arange(0, BK)
    a += i[:, None] * k + depth[None, :]
    b += depth[:, None] * n + j[None, :]
    total = tl.zeros((BM, BN), tl.float32)
    for _ in range(k // BK):
        total = tl.dot(tl.load(a), tl.load(b), total)
        a += BK
        b += BK * n
    tl.store(out + i[:, None] * n + j[None, :], total)


def matmul(a, b, out):
    (m, k), n = a.shape, b.shape[1]
    _matmul[lambda meta: (m // meta["BM"] * (n // meta["BN"]),)](a, b, out, m, n, k)


@tuned((4, 8), (3,), BM=(128,), BN=(128, 256), BK=(32, 64))
@triton.jit
def _conv2d(images, filters, out, SHAPE: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    """3 x 3 filters and a padding of 1. The sizes of the product must be multiples of the blocks."""
    N: tl.constexpr = SHAPE[0]
    C: tl.constexpr = SHAPE[1]
    H: tl.constexpr = SHAPE[2]
    W: tl.constexpr = SHAPE[3]
    K: tl.constexpr = SHAPE[4]
    pixel, j = _tile_of(N * H * W, K, BM, BN)
    image, within = pixel // (H * W), pixel % (H * W)
    total = tl.zeros((BM, BN), tl.float32)
    for start in range(0, C * 9, BK):
        depth = start + tl.arange(0, BK)
        down, across = depth // 3 % 3 - 1, depth % 3 - 1
        y, x = (within // W)[:, None] + down[None, :], (within % W)[:, None] + across[None, :]
        at = (image * C * H * W + within)[:, None] + (depth // 9 * H * W + down * W + across)[None, :]
        windows = tl.load(images + at, (y >= 0) & (y < H) & (x >= 0) & (x < W), 0.0)
        total = tl.dot(windows, tl.load(filters + j[None, :] * (C * 9) + depth[:, None]), total)
    tl.store(out + (image * K * H * W + within)[:, None] + j[None, :] * (H * W), total)


def conv2d(images, filters, out):
    def grid(meta):
        return (out[:, 0].numel() // meta["BM"] * (len(filters) // meta["BN"]),)

    _conv2d[grid](images, filters, out, (*images.shape, len(filters)))


@tuned((4, 8), (3,), BQ=(64, 128), BK=(64, 128))
@triton.jit
def _attention(q, k, v, scale, out, length, DIM: tl.constexpr, BQ: tl.constexpr, BK: tl.constexpr):
    """Not causal. The length must be a multiple of the blocks."""
    head = tl.program_id(1) * length * DIM + tl.arange(0, DIM)[None, :]
    mine = head + (tl.program_id(0) * BQ + tl.arange(0, BQ))[:, None] * DIM
    theirs = head + tl.arange(0, BK)[:, None] * DIM
    queries = tl.load(q + mine)
    top = tl.full((BQ,), float("-inf"), tl.float32)
    total = tl.zeros((BQ,), tl.float32)
    mixed = tl.zeros((BQ, DIM), tl.float32)
    for start in range(0, length, BK):
        scores = tl.dot(queries, tl.load(k + theirs + start * DIM).T) * (scale * 1.4426950408889634)
        new_top = tl.maximum(top, tl.max(scores, 1))
        powers = tl.exp2(scores - new_top[:, None])
        fade = tl.exp2(top - new_top)
        mixed = tl.dot(powers.to(tl.float16), tl.load(v + theirs + start * DIM), mixed * fade[:, None])
        total = total * fade + tl.sum(powers, 1)
        top = new_top
    tl.store(out + mine, mixed / total[:, None])


def attention(q, k, v, scale, causal, out):
    batch, heads, length, dim = q.shape
    _attention[lambda meta: (length // meta["BQ"], batch * heads)](q, k, v, scale, out, length, dim)

"""The operators of `arrange.py` as one would write them directly in Triton, for contiguous fp16 tensors, autotuned."""

import itertools

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor


def tuned(warps, stages=(3,), boxes=None, **meta):
    """`boxes` names, for each tensor descriptor, the constants that are its block's sizes."""

    def set_boxes(arguments):
        for name, sizes in (boxes or {}).items():
            arguments[name].block_shape = [arguments[size] for size in sizes]

    rows = itertools.product(*meta.values(), warps, stages)
    configs = [
        triton.Config(dict(zip(meta, row, strict=True)), warps, stages, pre_hook=set_boxes)
        for *row, warps, stages in rows
    ]
    return triton.autotune(
        configs, key=[], do_bench=lambda fn, quantiles: triton.testing.do_bench(fn, 2, 10, None, quantiles)
    )


def described(tensor):
    return TensorDescriptor.from_tensor(tensor.view(-1, tensor.shape[-1]), [16, 16])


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


@tuned((8,), (3, 4), {"a": ("BM", "BK"), "b": ("BK", "BN"), "out": ("BM", "BN")}, BM=(128,), BN=(128, 256), BK=(64,))
@triton.jit
def _matmul(a, b, out, m, n, k, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    """Persistent, with every access through the copy engine."""
    down, across = tl.cdiv(m, BM), tl.cdiv(n, BN)
    for tile in tl.range(tl.program_id(0), down * across, tl.num_programs(0), flatten=True):
        i, j = tl.swizzle2d(tile // across, tile % across, down, across, 8)
        total = tl.zeros((BM, BN), tl.float32)
        for step in range(tl.cdiv(k, BK)):
            total = tl.dot(a.load([i * BM, step * BK]), b.load([step * BK, j * BN]), total)
        out.store([i * BM, j * BN], total.to(tl.float16))


def matmul(a, b, out):
    programs = torch.cuda.get_device_properties(a.device).multi_processor_count
    _matmul[(programs,)](*map(described, (a, b, out)), *out.shape, a.shape[1])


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


@tuned((4, 8), (2, 3), {"k": ("BK", "DIM"), "v": ("BK", "DIM")}, BQ=(64, 128), BK=(64, 128))
@triton.jit
def _attention(q, k, v, scale, out, length, DIM: tl.constexpr, BQ: tl.constexpr, BK: tl.constexpr):
    """Not causal. The length must be a multiple of the blocks."""
    head = tl.program_id(1) * length
    mine = (head + tl.program_id(0) * BQ + tl.arange(0, BQ))[:, None] * DIM + tl.arange(0, DIM)[None, :]
    queries = tl.load(q + mine)
    top = tl.full((BQ,), float("-inf"), tl.float32)
    total = tl.zeros((BQ,), tl.float32)
    mixed = tl.zeros((BQ, DIM), tl.float32)
    for start in range(0, length, BK):
        scores = tl.dot(queries, k.load([head + start, 0]).T) * (scale * 1.4426950408889634)
        new_top = tl.maximum(top, tl.max(scores, 1))
        powers = tl.exp2(scores - new_top[:, None])
        fade = tl.exp2(top - new_top)
        mixed = tl.dot(powers.to(tl.float16), v.load([head + start, 0]), mixed * fade[:, None])
        total = total * fade + tl.sum(powers, 1)
        top = new_top
    tl.store(out + mine, mixed / total[:, None])


def attention(q, k, v, scale, causal, out):
    batch, heads, length, dim = q.shape
    _attention[lambda meta: (length // meta["BQ"], batch * heads)](
        q, described(k), described(v), scale, out, length, dim
    )

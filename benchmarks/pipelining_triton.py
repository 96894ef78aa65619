"""The three kernels of `pipelining.py` in plain Triton: pointers, loops and `tl.dot`, each with its tuning space."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import triton
import triton.language as tl


@triton.jit
def _corner(m, n, TILE_M: tl.constexpr, TILE_N: tl.constexpr):
    down, across = tl.cdiv(m, TILE_M), tl.cdiv(n, TILE_N)
    top, within = tl.program_id(0) // (8 * across) * 8, tl.program_id(0) % (8 * across)
    height = tl.minimum(down - top, 8)
    return (top + within % height) * TILE_M, within // height * TILE_N


@triton.jit
def _matmul(m, n, k, a, b, c, TILE_M: tl.constexpr, TILE_N: tl.constexpr, TILE_K: tl.constexpr):
    row, column = _corner(m, n, TILE_M, TILE_N)
    rows, columns, along = row + tl.arange(0, TILE_M), column + tl.arange(0, TILE_N), tl.arange(0, TILE_K)
    a += rows[:, None] * k + along[None, :]
    b += columns[None, :] * k + along[:, None]
    acc = tl.zeros((TILE_M, TILE_N), tl.float32)
    for _ in range(0, k, TILE_K):
        acc = tl.dot(tl.load(a), tl.load(b), acc)
        a += TILE_K
        b += TILE_K
    tl.store(c + rows[:, None] * n + columns[None, :], acc.to(tl.float16))


@triton.jit
def _attend(q_tile, k, v, rows, state, begin, end, scale, SIZE: tl.constexpr, KEYS: tl.constexpr, MASKED: tl.constexpr):
    peak, total, acc = state
    for key in range(begin, end, KEYS):
        keys = key + tl.arange(0, KEYS)
        places = keys[:, None] * SIZE + tl.arange(0, SIZE)[None, :]
        scores = tl.dot(q_tile, tl.trans(tl.load(k + places)))
        if MASKED:
            scores = tl.where(keys[None, :] <= rows[:, None], scores, float("-inf"))
        higher = tl.maximum(peak, tl.max(scores, 1) * scale)
        weights, fade = tl.exp2(scores * scale - higher[:, None]), tl.exp2(peak - higher)
        total = total * fade + tl.sum(weights, 1)
        acc = tl.dot(weights.to(tl.float16), tl.load(v + places), acc * fade[:, None])
        peak = higher
    return peak, total, acc


@triton.jit
def _attention(
    length, q, k, v, o, scale, CAUSAL: tl.constexpr, SIZE: tl.constexpr, QUERIES: tl.constexpr, KEYS: tl.constexpr
):
    head, first = tl.program_id(1) * length * SIZE, (tl.num_programs(0) - 1 - tl.program_id(0)) * QUERIES
    rows = first + tl.arange(0, QUERIES)
    places = head + rows[:, None] * SIZE + tl.arange(0, SIZE)[None, :]
    q_tile, total = tl.load(q + places), tl.zeros((QUERIES,), tl.float32)
    state = total - 1e30, total, tl.zeros((QUERIES, SIZE), tl.float32)
    state = _attend(q_tile, k + head, v + head, rows, state, 0, first if CAUSAL else length, scale, SIZE, KEYS, False)
    if CAUSAL:
        state = _attend(q_tile, k + head, v + head, rows, state, first, first + QUERIES, scale, SIZE, KEYS, True)
    tl.store(o + places, (state[2] / state[1][:, None]).to(tl.float16))


@triton.jit
def _int4_matmul(
    m, n, k, a, w, s, c, TILE_M: tl.constexpr, TILE_N: tl.constexpr, TILE_K: tl.constexpr, TURNED: tl.constexpr
):
    """If TURNED, the weights are the first operand, which Triton can then keep in registers."""
    row, column = _corner(m, n, TILE_M, TILE_N)
    rows, columns = row + tl.arange(0, TILE_M), column + tl.arange(0, TILE_N)
    a += rows[:, None] * k + tl.arange(0, TILE_K)[None, :]
    w += columns[:, None] * (k // 2) + tl.arange(0, TILE_K // 2)[None, :]
    acc = tl.zeros((TILE_N, TILE_M) if TURNED else (TILE_M, TILE_N), tl.float32)
    for depth in range(0, k, TILE_K):
        pairs = tl.load(w + depth // 2).to(tl.int8)
        codes = tl.interleave(pairs << 4 >> 4, pairs >> 4).to(tl.float16)
        if TILE_K <= 128:
            weights = codes * tl.load(s + columns * (k // 128) + depth // 128)[:, None]
        else:
            scales = tl.load(s + columns[:, None] * (k // 128) + depth // 128 + tl.arange(0, TILE_K // 128)[None, :])
            weights = tl.reshape(tl.reshape(codes, (TILE_N, TILE_K // 128, 128)) * scales[:, :, None], (TILE_N, TILE_K))
        a_tile = tl.load(a + depth)
        acc = tl.dot(weights, tl.trans(a_tile), acc) if TURNED else tl.dot(a_tile, tl.trans(weights), acc)
    tl.store(c + rows[:, None] * n + columns[None, :], (tl.trans(acc) if TURNED else acc).to(tl.float16))


Schedules = dict[Any, Callable[..., Any]]
"""The sizes must be multiples of the tiles: these kernels are spared all masks at the edges."""


def _product(kernel: Any, schedule: tuple[int, ...], m: int, n: int, k: int, *arrays: Any) -> None:
    warps, stages, tile_m, tile_n, *rest = schedule
    kernel[(m // tile_m * (n // tile_n),)](m, n, k, *arrays, tile_m, tile_n, *rest, num_warps=warps, num_stages=stages)


def matmul() -> Schedules:
    tiles = [(8, 128, 256, 64), (8, 256, 128, 64), (4, 128, 128, 64), (8, 128, 128, 64)]
    schedules = [(warps, stages, *tile) for warps, *tile in tiles for stages in (3, 4)]
    return {each: partial(_product, _matmul, each) for each in schedules}


def int4_matmul(m: int) -> Schedules:
    if m <= 16:
        tiles = [(4, 16, 64, 128), (4, 16, 32, 256), (4, 16, 32, 512), (8, 16, 64, 512)]
        schedules = [(warps, stages, *tile, turned) for warps, *tile in tiles for stages in (3, 5) for turned in (0, 1)]
    else:
        tiles = [(8, 256, 128, 64), (8, 256, 128, 128), (8, 128, 128, 128), (4, 128, 128, 64), (8, 128, 256, 64)]
        schedules = [(warps, 3, *tile, turned) for warps, *tile in tiles for turned in (0, 1)]
    return {each: partial(_product, _int4_matmul, each) for each in schedules}


def attention(causal: bool) -> Schedules:
    def launch(schedule: tuple[int, ...], heads: int, length: int, size: int, *arrays: Any) -> None:
        (warps, stages, queries, keys), scale = schedule, math.log2(math.e) / math.sqrt(size)
        grid = length // queries, heads
        _attention[grid](length, *arrays, scale, causal, size, queries, keys, num_warps=warps, num_stages=stages)

    tiles = [(8, 128, 128), (8, 128, 64), (4, 64, 64)]
    schedules = [(warps, stages, *tile) for warps, *tile in tiles for stages in (2, 3)]
    return {each: partial(launch, each) for each in schedules}

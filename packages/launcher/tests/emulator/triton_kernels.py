"""Triton kernels for the comparison with hardware. Only Triton's compiler is used."""

import numpy as np
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

from .runners import Program


@triton.jit
def matmul(a, b, c, N: tl.constexpr):
    rows, columns, k = tl.program_id(0) * 64 + tl.arange(0, 64), tl.arange(0, 64), tl.arange(0, 32)
    total = tl.zeros((64, 64), tl.float32)
    for start in range(0, N, 32):
        x = tl.load(a + rows[:, None] * N + (start + k)[None, :], rows[:, None] < 100, 0.0)
        total = tl.dot(x, tl.load(b + (start + k)[:, None] * N + columns[None, :]), total)
    tl.store(c + rows[:, None] * 64 + columns[None, :], total.to(tl.float16))


@triton.jit
def tma_matmul(a, b, c, N: tl.constexpr):
    left = tl.make_tensor_descriptor(a, [100, N], [N, 1], [64, 32])
    right = tl.make_tensor_descriptor(b, [N, 64], [N, 1], [32, 64])
    result = tl.make_tensor_descriptor(c, [128, 64], [64, 1], [64, 64])
    total = tl.zeros((64, 64), tl.float32)
    for start in range(0, N, 32):
        total = tl.dot(left.load([tl.program_id(0) * 64, start]), right.load([start, 0]), total)
    result.store([tl.program_id(0) * 64, 0], total.to(tl.float16))


@triton.jit
def attention(a, b, c, N: tl.constexpr):
    rows, depth = tl.program_id(0) * 64 + tl.arange(0, 64), tl.arange(0, 64)
    query = tl.load(a + rows[:, None] * N + depth[None, :])
    peak, weight, total = tl.full((64,), -1e9, tl.float32), tl.zeros((64,), tl.float32), tl.zeros((64, 64), tl.float32)
    for start in range(0, N, 32):
        keys = b + (start + tl.arange(0, 32))[:, None] * N + depth[None, :]
        scores = tl.dot(query, tl.trans(tl.load(keys))) * 0.03
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        chances, fade = tl.exp(scores - new_peak[:, None]), tl.exp(peak - new_peak)
        total = tl.dot(chances.to(tl.float16), tl.load(keys + 64), total * fade[:, None])
        peak, weight = new_peak, weight * fade + tl.sum(chances, 1)
    tl.store(c + rows[:, None] * 64 + depth[None, :], (total / weight[:, None]).to(tl.float16))


@triton.jit
def sort_and_scan(a, b, c, N: tl.constexpr):
    rows, columns = tl.program_id(0) * 64 + tl.arange(0, 64), tl.arange(0, 64)
    x = tl.load(a + rows[:, None] * N + columns[None, :]).to(tl.float32)
    y = tl.cumsum(tl.trans(x), 0) + tl.sort(tl.sum(x, 0))[None, :] + tl.argmax(x, 0)[:, None]
    tl.store(c + rows[:, None] * 64 + columns[None, :], y.to(tl.float16))


def program(name, capability):
    signature = {"a": "*fp16", "b": "*fp16", "c": "*fp16", "N": "constexpr"}
    aligned = {(position,): [["tt.divisibility", 16]] for position in range(3)}
    source = triton.compiler.ASTSource(globals()[name], signature, {"N": 128}, aligned)
    compiled = triton.compile(source, GPUTarget("cuda", capability, 32), {"num_stages": 3, "ptx_version": 87})
    a, b = np.random.RandomState(0).randint(-3, 4, (2, 128, 128)).astype(np.float16)
    arguments = [a, b, np.zeros((128, 64), np.float16), np.zeros(4096, np.uint8), np.uint64(0)]
    return Program(compiled.asm["ptx"], arguments, (2,), (128,), shared=compiled.metadata.shared, entry=name)

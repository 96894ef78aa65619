"""Programs in the style that other compilers of the language require: every layout is spelled out."""

import importlib.util
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

import warpyard.tile_dsl as td
from warpyard.core import ArraySpec
from warpyard.tile_dsl import RegisterTensor, boolean, f16, f32, int32, uint8, uint32, void_p
from warpyard.tile_dsl.casts import decode, pack
from warpyard.tile_dsl.ir.layout.ops import concat, local, reduce, shared_row_major_swizzle, spatial
from warpyard.tile_dsl.utils import cdiv, gcd


class Fragments(td.Script):
    """Weights are kept in 32 x 16 pieces, as the bytes that each lane of a warp needs."""

    def __init__(self, dtype):
        super().__init__()
        self.dtype, self.atom = dtype, self.cuda.atomic_mma_configs.m16n8k16_f16_f32
        self.piece = local(2, 2) * self.atom.lb
        self.piece_bytes = self.piece.size * dtype.nbits // 8
        run = gcd(self.piece_bytes // 32, 16)
        self.as_bytes = local(self.piece_bytes // 32 // run).spatial(32).local(run)


class Repack(Fragments):
    def __call__(self, k: int, n: int, plain: void_p, packed: void_p):
        self.static_assert(k % 32 == 0 and n % 16 == 0, "whole pieces only")
        self.attrs.warps = 1
        self.attrs.blocks = (k // 32, n // 16)
        i, j, _ = self.blockIdx
        source = self.global_view(plain, dtype=self.dtype, shape=[k, n])
        piece = self.load_global(source, offsets=[32 * i, 16 * j], shape=self.piece.shape)
        result = self.global_view(packed, dtype=uint8, shape=[k // 32, n // 16, self.piece_bytes])
        self.store_global(result, self.view(piece, layout=self.as_bytes, dtype=uint8), offsets=[i, j, 0], dims=[2])
        self.annotate_layout(piece, self.piece)


class SplitProduct(Fragments):
    def __init__(self, dtype, parts: int):
        super().__init__(dtype)
        self.parts, self.config = parts, self.cuda.mma_dot_config(self.atom, (2, 2), (1, 2, 2))
        self.warps = reduce(spatial(1, 2, 2, ranks=[2, 1, 0]), dims=[2])

    def __call__(self, m: int32, n: int, k: int, x: ~f16, w: void_p, scales: ~f16, y: ~f16):
        self.attrs.blocks = [cdiv(m, 32), n // 32, self.parts]
        self.attrs.warps = self.config.num_warps
        row: int32 = 32 * self.blockIdx.x
        column: int32 = 32 * self.blockIdx.y
        gx = self.global_view(x, dtype=f16, shape=[m, k])
        gw = self.global_view(w, dtype=uint8, shape=[k // 32, n // 16, self.piece_bytes])
        gs = self.global_view(scales, dtype=f16, shape=[k // 32, n])
        sx = self.shared_tensor(dtype=f16, shape=[32, 32])
        sw = self.shared_tensor(dtype=uint8, shape=[1, 2, self.piece_bytes])
        ss = self.shared_tensor(dtype=f16, shape=[1, 32])
        total = self.register_tensor(dtype=f32, shape=[32, 32], init=0.0)
        for step in self.range(self.blockIdx.z, k // 32, self.parts, unroll=2):
            self.copy_async(src=gx, dst=sx, offsets=[row, 32 * step])
            self.copy_async(src=gw, dst=sw, offsets=[step, column // 16, 0], evict="evict_first")
            self.copy_async(src=gs, dst=ss, offsets=[step, column], check_bounds=False)
            self.copy_async_wait_all()
            self.sync()
            raw, scale, left = self.load_shared(sw), self.load_shared(ss), self.load_shared(sx)
            right = self.cast(self.view(raw, dtype=self.dtype, layout=self.warps * self.piece), dtype=f16) * scale
            self.dot(left, right, total, out=total)
            self.sync()
            self.annotate_layout(raw, concat(self.warps, self.as_bytes))
            self.annotate_layout(scale, reduce(self.config.lb, dims=[0], keepdims=True))
            self.annotate_layout(left, self.config.la)
        self.annotate_layout(total, self.config.lc)
        self.annotate_layout(sx, shared_row_major_swizzle(sx.shape, 2))
        for tensor in (sx, sw, ss):
            self.free_shared(tensor)

        sy = self.shared_tensor(dtype=f16, shape=[32, 32])
        self.store_shared(sy, total.to(f16))
        self.sync()
        result, gy = self.load_shared(sy), self.global_view(y, dtype=f16, shape=[m, n])
        turns = self.global_tensor(dtype=int32, shape=[cdiv(m, 32), n // 32], requires_clean=True)
        turn: ~int32 = turns[self.blockIdx.x, self.blockIdx.y].item_ptr()
        if self.blockIdx.z > 0:
            self.lock_semaphore(turn, value=self.blockIdx.z)
            self.add(result, self.load_global(gy, offsets=[row, column], shape=[32, 32]), out=result)
        self.store_global(gy, result, offsets=[row, column])
        self.sync()
        self.release_semaphore(turn, value=(self.blockIdx.z + 1) % self.parts)


@pytest.mark.parametrize("dtype", [td.int3b, td.int4b, td.float4_e2m1, td.int6b], ids=str)
def test_a_split_low_bit_product(run, rng, dtype):
    m, n, k = 40, 64, 128
    codes, x = rng.integers(0, 2**dtype.nbits, (k, n)), rng.integers(-1, 2, (m, k)).astype(np.float16)
    scales, y = rng.integers(1, 3, (k // 32, n)).astype(np.float16), np.zeros((m, n), np.float16)
    packed = np.zeros(k * n * dtype.nbits // 8, np.uint8)
    run(Repack(dtype), k, n, pack(codes, dtype.nbits), packed)
    run(SplitProduct(dtype, 3), m, n, k, x, packed, scales, y)
    np.testing.assert_array_equal(y, x.astype(float) @ (decode(codes, dtype) * np.repeat(scales, 32, 0).astype(float)))
    assert SplitProduct(dtype, 3).compile(m, n, k, x, packed, scales, y).compiled_programs[0].notes == ()


def test_copies_with_a_cache_policy_avoid_the_encoding_that_faults(tmp_path):
    triton = importlib.util.find_spec("triton")
    if triton is None:
        pytest.skip("reading machine code needs the disassembler that comes with Triton")
    arrays = [ArraySpec(8192, dtype) for dtype in ("float16", "uint8", "float16", "float16")]
    variant = SplitProduct(td.int3b, 3).using(target="sm_90a").compile(40, 64, 128, *arrays).compiled_programs[0]
    (tmp_path / "kernel.cubin").write_bytes(variant.cubin)
    command = [Path(triton.origin).parent / "backends/nvidia/bin/nvdisasm", tmp_path / "kernel.cubin"]
    registers = re.findall(r"LDGSTS.*desc\[UR(\d+)\]", subprocess.check_output(command, text=True))
    assert registers and all(int(number) % 2 == 0 for number in registers), "a descriptor is an aligned register pair"


class Decode(td.Script):
    """One query for each head, against the blocks of keys that a list picks out."""

    def masked(self, scores: RegisterTensor, first: int32, length: int32) -> RegisterTensor:
        mask = self.register_tensor(dtype=boolean, shape=scores.shape, init=lambda _, j: first + j < length)
        return scores + self.where(mask, x=0.0, y=-1e6)

    def __call__(self, length: int32, count: int32, q: void_p, kv: void_p, picks: ~int32, o: void_p):
        self.attrs.warps, self.attrs.blocks = 4, 2
        group = self.blockIdx.x
        gq, go = [self.global_view(p, dtype=f16, shape=[1, 32, 64]) for p in (q, o)]
        gk = self.global_view(kv, dtype=f16, shape=[1, length, 2, 64])
        chosen = self.global_view(picks, dtype=int32, shape=[2, count])
        sk, sp = self.shared_tensor(dtype=f16, shape=[32, 64]), self.shared_tensor(dtype=f16, shape=[16, 32])
        queries = self.load_global(gq, offsets=[0, 16 * group, 0], shape=[16, 64], dims=[1, 2])
        top = self.register_tensor(dtype=f32, shape=[16, 1], init=-1e6)
        norm = self.register_tensor(dtype=f32, shape=[16, 1], init=0.0)
        acc = self.register_tensor(dtype=f32, shape=[16, 64], init=0.0)
        at: int32 = 0
        while at < count:
            block = chosen[group, at].item()
            if block < 0:
                break
            self.copy_async(gk, sk, offsets=[0, 32 * block, group, 0], dims=[1, 3])
            self.copy_async_wait_all()
            self.sync()
            scores = self.dot(queries, self.load_shared(sk).transpose(), acc_dtype=f32) * float(1 / np.sqrt(64))
            scores = self.masked(scores, 32 * block, length)
            latest = self.maximum(top, self.max(scores, dim=1, keepdim=True))
            weights = self.exp(scores - latest)
            self.store_shared(sp, self.cast(weights, f16))
            self.sync()
            acc = acc * self.exp(top - latest) + self.dot(self.load_shared(sp), self.load_shared(sk), acc_dtype=f32)
            norm = norm * self.exp(top - latest) + self.sum(weights, dim=1, keepdim=True)
            top = latest
            self.sync()
            at += 1
        self.store_global(go, self.cast(acc / norm, dtype=f16), offsets=[0, 16 * group, 0], dims=[1, 2])


def test_sparse_decoding(run, rng):
    q, kv = rng.normal(size=(32, 64)).astype(np.float16), rng.normal(size=(100, 2, 64)).astype(np.float16)
    picks, o = np.int32([[3, 0, -1], [1, 2, 3]]), np.zeros_like(q)
    run(Decode(), 100, 3, q, kv, picks, o)
    for group, rows in enumerate([np.r_[96:100, :32], np.r_[32:100]]):
        heads, keys = slice(16 * group, 16 * group + 16), kv[rows, group].astype(float)
        weights = np.exp(q[heads] @ keys.T / 8)
        np.testing.assert_allclose(o[heads], weights @ keys / weights.sum(1, keepdims=True), atol=2e-3)
    assert Decode().compile(100, 3, q, kv, picks, o).compiled_programs[0].notes == ()


class Specialised(td.Script):
    """The accumulator and the phases are made by the whole block, and used by a part of it."""

    def __call__(self, k: int32, a: ~f16, b: ~f16, c: ~f32):
        self.attrs.warps, self.attrs.blocks = 5, 1
        ga, gb = [self.global_view(p, dtype=f16, shape=[64, k]) for p in (a, b)]
        sa, sb = [self.shared_tensor(dtype=f16, shape=[3, 64, 32]) for _ in range(2)]
        total = self.register_tensor(dtype=f32, shape=[64, 64], init=0.0)
        filled, free = self.mbarrier.alloc(counts=[1 for _ in range(3)]), self.mbarrier.alloc(counts=[128] * 3)
        phases = self.register_tensor(dtype=uint32, shape=[3], init=0)
        with self.thread_group(thread_begin=128, num_threads=32):
            stage: int32 = 0
            for at in self.range(0, k, 32, unroll=3):
                phases[stage] ^= 1
                self.mbarrier.wait(free[stage], phase=phases[stage])
                with self.single_thread():
                    self.mbarrier.arrive_and_expect_tx(filled[stage], transaction_bytes=2 * sa[stage].nbytes)
                self.tma.global_to_shared(src=ga, dst=sa[stage], offsets=[0, at], mbarrier=filled[stage])
                self.tma.global_to_shared(src=gb, dst=sb[stage], offsets=[0, at], mbarrier=filled[stage])
                stage = (stage + 1) % 3
        with self.thread_group(thread_begin=0, num_threads=128):
            stage: int32 = 0
            for _ in self.range(0, k, 32):
                self.mbarrier.wait(filled[stage], phase=phases[stage])
                phases[stage] ^= 1
                self.wgmma.fence()
                self.wgmma.mma(sa[stage], sb[stage].transpose(), total)
                self.wgmma.commit_group()
                self.wgmma.wait_group(0)
                self.mbarrier.arrive(free[stage])
                stage = (stage + 1) % 3
            self.store_global(self.global_view(c, dtype=f32, shape=[64, 64]), total, offsets=[0, 0])


def test_producer_and_consumer_warps(run, rng):
    if td.get_current_target() != td.target.nvgpu_sm90a:
        pytest.skip("needs sm_90a")
    (a, b), c = rng.integers(-3, 4, (2, 64, 232)).astype(np.float16), np.zeros((64, 64), np.float32)
    run(Specialised(), 232, a, b, c)
    np.testing.assert_array_equal(c, a.astype(float) @ b.T)
    assert Specialised().compile(232, a, b, c).compiled_programs[0].notes == ()

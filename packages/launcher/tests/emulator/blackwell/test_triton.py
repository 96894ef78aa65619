"""Triton's kernels for sm_100 are right on the hardware, so they must match NumPy on the emulator."""

import re

import ml_dtypes
import numpy as np
import pytest

from warpyard.launcher.emulator import KernelError

from ..runners import emulate
from .compilers import Tiled, compiled, integers, product, run

triton = pytest.importorskip("triton", minversion="3.9")
tl = triton.language
pytestmark = pytest.mark.blackwell
E4M3, E5M2, BF16 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.bfloat16


def full(*values):
    return pytest.param(*values, marks=pytest.mark.full)


@triton.jit
def matmul(a, b, c, k, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr, TURN_A: tl.constexpr, TURN_B: tl.constexpr):
    rows, columns, depth = tl.program_id(0) * M + tl.arange(0, M), tl.arange(0, N), tl.arange(0, K)
    total = tl.zeros((M, N), c.dtype.element_ty)
    for step in range(k):
        at = step * K + depth
        x = tl.load(a + (rows[:, None] + at[None, :] * 2 * M if TURN_A else rows[:, None] * 3 * K + at[None, :]))
        y = tl.load(b + (at[:, None] + columns[None, :] * 3 * K if TURN_B else at[:, None] * N + columns[None, :]))
        total = tl.dot(x, y, total, out_dtype=c.dtype.element_ty)
    tl.store(c + rows[:, None] * N + columns[None, :], total)


def matmul_program(dtype, result, m, n, k, turned="", **options):
    a, b = integers((2 * m, 3 * k), dtype), integers((3 * k, n), dtype, 1)
    stored = [each.T.copy() if name in turned else each for name, each in (("a", a), ("b", b))]
    arguments, turns = [*stored, np.zeros((2 * m, n), result), 3], {"TURN_A": "a" in turned, "TURN_B": "b" in turned}
    return compiled(matmul, arguments, (2,), options=options, M=m, N=n, K=k, **turns), product(a, b)


@pytest.mark.parametrize(
    "dtype, result, m, n, k, turned, kind",
    [
        (np.float16, np.float32, 128, 128, 64, "", "f16"),
        (np.float16, np.float16, 64, 32, 16, "b", "f16"),
        (BF16, np.float32, 64, 64, 32, "a", "f16"),
        (np.float32, np.float32, 128, 16, 16, "b", "tf32"),
        (E4M3, np.float32, 128, 64, 128, "a", "f8f6f4"),
        (np.int8, np.int32, 128, 32, 32, "b", "i8"),
        *(
            full(dtype, result, m, n, k * 2 // np.dtype(dtype).itemsize, turned, kind)
            for dtype, result, kind in [
                (np.float16, np.float32, "f16"),
                (np.float32, np.float32, "tf32"),
                (E5M2, np.float16, "f8f6f4"),
                (np.int8, np.int32, "i8"),
            ]
            for m, n, k in [(64, 16, 32), (128, 256, 16), (256, 64, 64)]
            for turned in ("", "a", "b", "ab")
        ),
    ],
)
def test_products(dtype, result, m, n, k, turned, kind):
    program, expected = matmul_program(dtype, result, m, n, k, turned)
    np.testing.assert_array_equal(run(program, f"tcgen05.mma.cta_group::1.kind::{kind}")[2], expected)


@pytest.mark.full
@pytest.mark.parametrize("m, options", [(256, {"num_ctas": 2}), (64, {"num_warps": 8})])
def test_other_numbers_of_warps_and_blocks(m, options):
    program, expected = matmul_program(np.float16, np.float32, m, 64, 32, **options)
    np.testing.assert_array_equal(run(program, "tcgen05.mma")[2], expected)


@triton.jit
def tiled_matmul(a, b, c, k, SPECIALISED: tl.constexpr):
    for row in tl.range(0, 256, 128, warp_specialize=SPECIALISED):
        total = tl.zeros((128, 64), tl.float32)
        for at in range(0, k, 64):
            total = tl.dot(a.load([row, at]), b.load([0, at]).T, total)
        c.store([row, 0], total.to(tl.float16))


@pytest.mark.parametrize("specialised", [False, True])
def test_tensor_descriptors(specialised):
    a, b = integers((200, 328), np.float16), integers((56, 328), np.float16)
    arguments = [Tiled(a, (128, 64)), Tiled(b, (64, 64)), Tiled(np.zeros((200, 56), np.float16), (128, 64)), 328]
    program = compiled(tiled_matmul, arguments, SPECIALISED=specialised)
    assert (program.block[0] > 128) == specialised
    np.testing.assert_array_equal(run(program, "tcgen05.mma", "cp.async.bulk.tensor")[2], product(a, b.T))


@triton.jit
def attention(q, k, v, out, length, M: tl.constexpr):
    rows, depth = tl.arange(0, M)[:, None] * 64, tl.arange(0, 64)
    query = tl.load(q + rows + depth[None, :])
    peak, weight, total = tl.full((M,), -1e9, tl.float32), tl.zeros((M,), tl.float32), tl.zeros((M, 64), tl.float32)
    for start in range(0, length, 64):
        keys = (start + depth)[:, None] * 64 + depth[None, :]
        scores = tl.dot(query, tl.load(k + keys).T) * 0.125
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        chances, fade = tl.exp(scores - new_peak[:, None]), tl.exp(peak - new_peak)
        total = tl.dot(chances.to(tl.float16), tl.load(v + keys), total * fade[:, None])
        peak, weight = new_peak, weight * fade + tl.sum(chances, 1)
    tl.store(out + rows + depth[None, :], total / weight[:, None])


@pytest.mark.parametrize("m, capability", [(128, 100), full(64, 100), full(128, 103)])
def test_attention_with_an_operand_in_tensor_memory(m, capability):
    q, k, v = (np.random.default_rng(n).standard_normal((n, 64)).astype(np.float16) for n in (m, 192, 193))
    program = compiled(attention, [q, k, v, np.zeros((m, 64), np.float32), 192], capability=capability, M=m)
    assert re.search(r"tcgen05.mma\S* \[[^]]*\], \[", program.ptx)
    chances = np.exp(product(q, k.T) / 8)
    expected = product(chances, v[:192]) / chances.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(run(program)[3], expected, rtol=0, atol=2.0**-11)


@triton.jit
def scaled(a, b, c, a_scales, b_scales, A: tl.constexpr, B: tl.constexpr, N: tl.constexpr, GROUP: tl.constexpr):
    A_BYTES: tl.constexpr = 128 if A == "e2m1" else 256
    B_BYTES: tl.constexpr = 128 if B == "e2m1" else 256
    rows, columns, groups = tl.arange(0, 128)[:, None], tl.arange(0, N)[:, None], tl.arange(0, 256 // GROUP)[None, :]
    x = tl.load(a + rows * A_BYTES + tl.arange(0, A_BYTES)[None, :])
    y = tl.load(b + columns * B_BYTES + tl.arange(0, B_BYTES)[None, :])
    x_scales = tl.load(a_scales + rows * (256 // GROUP) + groups)
    y_scales = tl.load(b_scales + columns * (256 // GROUP) + groups)
    tl.store(c + rows * N + columns.T, tl.dot_scaled(x, x_scales, A, y.T, y_scales, B))


def scaled_operand(rows, name, group, seed):
    """The stored codes and scales, and the numbers that they stand for."""
    random = np.random.default_rng(seed)
    if name == "e2m1":
        codes = random.integers(0, 16, (rows, 256), np.uint8)
        values, codes = codes.view(ml_dtypes.float4_e2m1fn), codes[:, ::2] | codes[:, 1::2] << 4
    else:
        values = codes = integers((rows, 256), E4M3 if name == "e4m3" else E5M2, seed)
    if group == 16:
        factors = scales = random.integers(1, 5, (rows, 16)).astype(E4M3)
    else:
        scales = random.integers(126, 130, (rows, 8), np.uint8)
        factors = 2.0 ** (scales - 127.0)
    return codes, scales, values.astype(np.float64) * factors.astype(np.float64).repeat(group, axis=1)


@pytest.mark.parametrize(
    "left, right, n, group, kind",
    [
        ("e4m3", "e2m1", 128, 32, "mxf8f6f4"),
        ("e2m1", "e2m1", 128, 16, "mxf4nvf4"),
        full("e4m3", "e5m2", 256, 32, "mxf8f6f4"),
        full("e2m1", "e5m2", 64, 32, "mxf8f6f4"),
        full("e2m1", "e2m1", 256, 32, "mxf4"),
    ],
)
def test_block_scaling(left, right, n, group, kind):
    (a, a_scales, x), (b, b_scales, y) = scaled_operand(128, left, group, 0), scaled_operand(n, right, group, 1)
    arguments = [a, b, np.zeros((128, n), np.float32), a_scales, b_scales]
    program = compiled(scaled, arguments, A=left, B=right, N=n, GROUP=group)
    np.testing.assert_array_equal(run(program, f"kind::{kind}.block_scale")[2], x @ y.T)


@pytest.mark.parametrize(
    "pattern, replacement, kind, message",
    [
        (r"tcgen05.wait::ld[^;]*;", "", "async", "no tcgen05.wait::ld"),
        (r"mbarrier.try_wait\S* +([\w%]+),[^;]*;", r"setp.eq.u32 \1, 0, 0;", "async", "may still be"),
        (r"(@\S+ )?tcgen05.dealloc[^;]*;", "", "tensor memory", "without freeing"),
        (r"(tcgen05.ld[^[]*\[\s*[\w%]+)[^]]*", r"\1 + 2097152", "tensor memory", "lanes 32 to 63 .* only 0 to 31"),
        (r"(tcgen05.ld[^[]*\[\s*[\w%]+)[^]]*", r"\1 + 500", "bounds", "not all allocated"),
        (r"fence.proxy.async[^;]*;", "", "proxy", "no fence.proxy.async"),
    ],
)
def test_a_spoilt_kernel_is_reported(pattern, replacement, kind, message):
    program, _ = matmul_program(np.float32, np.float32, 128, 16, 16, "b", num_stages=1)
    program.ptx, count = re.subn(pattern, replacement, program.ptx)
    assert count
    with pytest.raises(KernelError, match=message) as caught:
        emulate(program, check=True)
    assert caught.value.kind == kind


def test_a_product_lands_only_at_its_wait():
    program, expected = matmul_program(np.float32, np.float32, 128, 16, 16, "b", num_stages=1)
    program.ptx = re.sub(r"mbarrier.try_wait\S* +([\w%]+),[^;]*;", r"setp.eq.u32 \1, 0, 0;", program.ptx)
    assert (emulate(program)[2] != expected).mean() > 0.9


@triton.jit
def move_rows(x, y, sources, targets):
    rows = tl.arange(0, 32)
    y.scatter(x.gather(tl.load(sources + rows), 8) + 1, tl.load(targets + rows), 0)


def test_rows_gathered_and_scattered_by_the_copy_engine():
    x, random = integers((50, 72), np.float16), np.random.default_rng(0)
    sources, targets = random.integers(0, 60, 32, np.int32), random.permutation(40)[:32].astype(np.int32)
    arguments = [Tiled(x, (1, 64)), Tiled(np.zeros((36, 64), np.float16), (1, 64)), sources, targets]
    expected = np.zeros((40, 64))
    expected[targets] = np.pad(x, ((0, 10), (0, 0)))[sources, 8:] + 1
    np.testing.assert_array_equal(run(compiled(move_rows, arguments), "gather4", "scatter4")[1], expected[:36])


@triton.jit
def scaled_through_maps(a, b, c, a_scales, b_scales):
    rows, groups = tl.arange(0, 128)[:, None], tl.arange(0, 8)[None, :]
    x = tl.make_tensor_descriptor(a, [128, 256], [256, 1], [128, 256]).load([0, 0])
    y = tl.make_tensor_descriptor(b, [100, 128], [128, 1], [128, 128]).load([0, 0])
    x_scales, y_scales = tl.load(a_scales + rows * 8 + groups), tl.load(b_scales + rows * 8 + groups)
    tl.store(c + rows * 128 + rows.T, tl.dot_scaled(x, x_scales, "e4m3", y.T, y_scales, "e2m1"))


@pytest.mark.full
def test_the_copy_engine_pads_four_bit_operands():
    (a, a_scales, x), (b, b_scales, y) = scaled_operand(128, "e4m3", 32, 0), scaled_operand(128, "e2m1", 32, 1)
    program = compiled(scaled_through_maps, [a, b, np.zeros((128, 128), np.float32), a_scales, b_scales])
    np.testing.assert_array_equal(run(program, "tensormap.replace")[2], x @ y.T * (np.arange(128) < 100))

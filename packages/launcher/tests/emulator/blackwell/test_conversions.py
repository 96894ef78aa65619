"""Narrow floats. For Hopper, CUDA's headers convert them in software, which is the reference for the instructions."""

import numpy as np
import pytest

from warpyard.core import Target

from ..runners import Program, cuda, emulate
from .compilers import run

pytestmark = pytest.mark.blackwell
SOURCE = """#include <cuda_fp4.h>
#include <cuda_fp6.h>
#include <cuda_fp8.h>
template <class T> __device__ unsigned bits(T pair) { return *(unsigned*)&pair; }
extern "C" __global__ void k(const float2* in, unsigned* out) {
    int at = blockIdx.x * 128 + threadIdx.x, code = at % 64 | at / 64 % 64 << 8;
    out += 14 * at;
    *out++ = __nv_cvt_float2_to_fp4x2(in[at], __NV_E2M1, cudaRoundNearest);
    *out++ = bits(__nv_cvt_fp4x2_to_halfraw2(at, __NV_E2M1));
    for (auto format : {__NV_E2M3, __NV_E3M2}) {
        *out++ = __nv_cvt_float2_to_fp6x2(in[at], format, cudaRoundNearest);
        *out++ = bits(__nv_cvt_fp6x2_to_halfraw2(code, format));
    }
    for (auto mode : {cudaRoundZero, cudaRoundPosInf}) {
        *out++ = __nv_cvt_float2_to_e8m0x2(in[at], __NV_SATFINITE, mode);
        *out++ = __nv_cvt_float2_to_e8m0x2(in[at], __NV_NOSAT, mode);
        *out++ = __nv_cvt_bfloat162raw_to_e8m0x2(__float22bfloat162_rn(in[at]), __NV_NOSAT, mode);
    }
    *out++ = bits(__nv_cvt_e8m0x2_to_bf162raw(at * 257 + 5));
}"""


def test_narrow_conversions_match_cudas_software():
    random = np.random.default_rng(0)
    ties = np.arange(-1024, 1024) / 32
    edges = [np.nan, np.inf, -np.inf, -0.0, 2.0**-127, 1.5 * 2.0**-127, 2.0**-149, 2.0**127, 1.5 * 2.0**127]
    anything = random.integers(0, 2**32, 2048 - len(edges), np.uint32).view(np.float32)
    near = [np.nextafter(ties.astype(np.float32), np.float32(way)) for way in (-99, 99)]
    values = random.permutation(np.concatenate([np.float32(ties), *near, np.float32(edges), anything]))
    software, hardware = (
        Program(cuda(SOURCE, target=Target.parse(name)), [values, np.zeros((4096, 14), np.uint32)], (32,), (128,))
        for name in ("sm_90a", "sm_100a")
    )
    forms = [f".{name}x2." for name in ("e2m1", "e2m3", "e3m2", "ue8m0")]
    assert not any(form in software.ptx for form in forms)
    np.testing.assert_array_equal(run(hardware, *forms)[1], emulate(software)[1])


@pytest.mark.parametrize(
    "text, expected",
    [
        (
            "{.reg .b64 p, q; mov.b64 p, {%1, %2}; mov.b64 q, {%2, %3}; fma.rn.f32x2 p, p, q, p; mov.b64 {_, %0}, p;}",
            lambda a, b, c: b * c + b,
        ),
        ("max.abs.f32 %0, %1, %2, %3;", lambda a, b, c: np.abs([a, b, c]).max(axis=0)),
        ("min.f32 %0, %1, %2, %3;", lambda a, b, c: np.min([a, b, c], axis=0)),
        ("redux.sync.max.abs.f32 %0, %1, -1;", lambda a, b, c: np.abs(a).max()),
        ("{.reg .b16 h; cvt.rn.f16.f32 h, %1; fma.rn.f32.f16 %0, h, h, %3;}", lambda a, b, c: a * a + c),
        ("{.reg .b16 h; cvt.rn.bf16.f32 h, %1; sub.rn.f32.bf16 %0, h, %2;}", lambda a, b, c: a - b),
    ],
)
def test_arithmetic_that_blackwell_adds(text, expected):
    source = f"""extern "C" __global__ void k(float* x) {{ x += threadIdx.x;
        asm("{text}" : "=f"(x[96]) : "f"(x[0]), "f"(x[32]), "f"(x[64])); }}"""
    a, b, c, _ = x = np.random.default_rng(0).integers(-99, 99, (4, 32)).astype(np.float32)
    program = Program(cuda(source, target=Target.parse("sm_100a")), [x])
    np.testing.assert_array_equal(run(program)[0][3], expected(a, b, c))


def test_wide_accesses_and_bulk_clearing():
    source = """extern "C" __global__ void k(long long* x) {
        __shared__ long long zeros[32];
        long long a, b, c, d, *own = x + 4 * threadIdx.x;
        if (threadIdx.x == 0) asm volatile("st.bulk.weak [%0], 256, 0;" :: "l"(zeros) : "memory");
        __syncwarp();
        asm volatile("ld.global.v4.b64 {%0, %1, %2, %3}, [%4];" : "=l"(a), "=l"(b), "=l"(c), "=l"(d) : "l"(own));
        a += zeros[threadIdx.x];
        asm volatile("st.global.v4.b64 [%4], {%3, %2, %1, %0};" :: "l"(a), "l"(b), "l"(c), "l"(d), "l"(own)); }"""
    x = np.arange(128).reshape(32, 4)
    np.testing.assert_array_equal(run(Program(cuda(source, target=Target.parse("sm_100a")), [x]))[0], x[:, ::-1])

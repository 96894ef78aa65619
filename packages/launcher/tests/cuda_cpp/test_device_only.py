"""What compiles with NVRTC alone, and the arguments that it takes."""

from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from warpyard import launcher
from warpyard.core import ArgumentError, ArraySpec, Target
from warpyard.launcher import to_device
from warpyard.launcher.toolchain import compile_cuda, cuda_include_directories
from warpyard.launcher.toolchain.headers import standard_headers

pytestmark = pytest.mark.usefixtures("without_nvcc")


def test_names_that_nvcc_gives_without_an_include(cuda):
    text = """__global__ void k(float *x) {
        const uint t = threadIdx.x;
        const float values[] = {M_PI, -INFINITY, std::sqrt(16.f), (float)(int64_t(INT_MAX) + (ushort)1)};
        x[t] = values[t];
    }"""
    cuda(text)(x := launcher.zeros(4))
    np.testing.assert_array_equal(x.numpy(), np.float32([np.pi, -np.inf, 4, 2**31]))
    cuda("typedef char uint; __global__ void k(float *x) { *x = sizeof(uint); }")(x)
    assert x.numpy()[0] == 1


def test_the_standard_headers_that_libcudacxx_covers():
    has_views = any((Path(at) / "cuda/std/string_view").exists() for at in cuda_include_directories())
    names = [name for name in standard_headers() if has_views or name != "string_view"]
    text = (
        "".join(f"#include <{name}>\n" for name in names)
        + """
    #define M_PI 3.14
    using namespace std;
    __global__ void k(float *x) {
        std::optional<int> count = std::gcd(8, 12);
        span<float> row(x, *count);
        x[9] = std::accumulate(row.begin(), row.end(), sqrt(FLT_MAX), std::plus<float>()) + std::popcount(7u);
    }"""
    )
    compiled = compile_cuda(text, Target.parse("sm_90a"), entry="k", options=["--std=c++20", "-default-device"])
    assert compiled.log == "" and "add.f32" in compiled.ptx


def test_a_macro_that_the_user_defines_twice_is_still_reported():
    text = "#define A 1\n#define A 2\n__global__ void k() {}"
    assert "redefinition" in compile_cuda(text, Target.parse("sm_80"), entry="k").log


def test_cubs_umbrella_header(cuda):
    text = """#include <cub/cub.cuh>
    __global__ void k(int *x) {
        __shared__ cub::BlockScan<int, 32>::TempStorage room;
        cub::BlockScan<int, 32>(room).InclusiveSum((int)threadIdx.x, x[threadIdx.x]);
    }"""
    cuda(text).using(block=32)(x := launcher.zeros(32, "int32"))
    np.testing.assert_array_equal(x.numpy(), np.arange(32).cumsum())


@pytest.mark.parametrize("vector", ["int4", "float4", "ulonglong2"])
def test_a_16_byte_vector_carries_any_array(cuda, vector):
    text = (
        f"#pragma kernel problem_size(4) block_size(4) buffers(y[4])\n__global__ void k(const {vector} *x, {vector} *y)"
    )
    kernel = cuda(text + "{ y[threadIdx.x] = x[threadIdx.x]; }")
    for element in (ml_dtypes.bfloat16, np.uint8, np.float64):
        x = np.arange(64 // np.dtype(element).itemsize).astype(element)
        kernel(to_device(x), y := launcher.zeros(x.size, element))
        np.testing.assert_array_equal(y.numpy(), x)
    with pytest.raises(ArgumentError, match="y must hold"):
        kernel(y, launcher.zeros(31, "float16"))
    with pytest.raises(ArgumentError, match="aligned to 16"):
        kernel.offline_call(ArraySpec(32, "float16", address=8), y)


def test_arguments_as_cupy_passes_them(cuda):
    text = """#include <complex>
    __global__ void k(float *out, const unsigned *bits, std::complex<float> z, double2 w, float4 v, short n) {
        out[0] = z.imag(), out[1] = w.x, out[2] = v.w, out[3] = n + bits[0];
    }"""
    out, bits = launcher.zeros(4), to_device(np.int32([40]))
    vector = np.float32([1, 2, 3, 4]).view([(name, "f4") for name in "xyzw"])
    cuda(text)(out.address, bits, np.complex64(1 + 2j), 3 + 4j, vector, np.array([2], np.int16))
    assert out.numpy().tolist() == [2, 3, 4, 42]


@pytest.mark.gpu
def test_cupys_own_objects_and_header(cuda):
    cupy = pytest.importorskip("cupy")
    text = "#include <cupy/complex.cuh>\n__global__ void k(complex<float> *x, const float *y, complex<float> z)"
    x, y = cupy.ones(4, cupy.complex64), cupy.arange(4, dtype=cupy.float32)
    kernel = cuda(text + "{ x[threadIdx.x] *= z * y[threadIdx.x]; }")
    for _ in range(2):
        kernel(x, y.data, cupy.complex64(1j))
    assert x.get().tolist() == [0, -1, -4, -9]


def test_torch_behind_an_if_changes_nothing(cuda):
    text = """#ifdef WITH_TORCH
    #include <torch/extension.h>
    #endif
    #include <cuda_fp16.h>
    template <class T> __global__ void k(T *x) { x[threadIdx.x] = x[threadIdx.x] + T(2); }"""
    cuda(text)(x := launcher.zeros(4, "float16"))
    assert x.numpy().tolist() == [2] * 4

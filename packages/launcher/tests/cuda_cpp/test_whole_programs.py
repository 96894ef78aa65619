"""Files with host code, which nvcc compiles."""

import subprocess
import sys

import numpy as np
import pytest

from warpyard import launcher
from warpyard.core import ArgumentError, ArraySpec, CompileError, UnsupportedError, WarpyardError
from warpyard.launcher import PragmaKernel, cli
from warpyard.launcher.capture.reader import Capture

PROGRAM = """#include <iostream>
#include <vector>
#include <cublas_v2.h>
#include <cuda_profiler_api.h>
#include "parts/kernels.cuh"
void scale(float *x, int n) { maths::scale<float><<<(n + BLOCK - 1) / BLOCK, BLOCK>>>(x, n); }
__global__ void other() { extern __device__ void elsewhere(); }
int main() {
    std::vector<float> host(8);
    cublasHandle_t handle;
    float *x;
    cudaMalloc(&x, 32);
    scale(x, 8);
    std::cout << cudaProfilerStop();
}
"""
HEADER = """#pragma once
#define BLOCK 32
namespace maths { namespace {
inline void scale(std::vector<float> &) {}
#pragma kernel tune(BLOCK = 32, 64) problem_size(n) block_size(BLOCK)
template <typename T>
__global__ void scale(T *x, size_t n) {
    const uint i = blockIdx.x * BLOCK + threadIdx.x;
    if (i < n) x[i] = x[i] * 2 + BLOCK;
}
} }
"""


@pytest.fixture
def program(tmp_path):
    root = tmp_path / "my $(projéct)"
    (root / "parts").mkdir(parents=True)
    for name, text in {"main.cu": PROGRAM, "parts/kernels.cuh": HEADER}.items():
        (root / name).write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    return root / "main.cu"


def test_a_program_runs_as_it_was_saved(program, tmp_path, monkeypatch):
    kernel, x = PragmaKernel("scale", program, ["float"]), launcher.to_device(np.arange(100, dtype=np.float32))
    monkeypatch.setenv("KERNEL_LAUNCHER_CAPTURE_DIR", str(tmp_path))
    kernel.capture_next_launch()
    kernel.using(config={"BLOCK": 64})(x, n=100)
    np.testing.assert_array_equal(x.numpy(), np.arange(100) * 2 + 64)
    with pytest.raises(ArgumentError, match="must hold float32"):
        kernel(launcher.zeros(4, "float64"), 4)
    variant = kernel.variant(x, 100)
    assert variant.resources.registers > 0 and "other" not in variant.ptx and "stand_in" not in str(variant.notes)

    script = (
        f"import subprocess; from warpyard import launcher; subprocess.run = None; x = launcher.zeros(1);"
        f"launcher.PragmaKernel('scale', {str(program)!r}, ['float'])(x, 1); print(x.numpy()[0])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "32.0\n"

    (program.parent / "parts/kernels.cuh").unlink()
    capture = Capture(next(tmp_path.glob("*.json")))
    saved, n = capture.arguments()
    capture.kernel().using(config={"BLOCK": 64})(again := launcher.to_device(saved), n)
    np.testing.assert_array_equal(again.numpy(), x.numpy())


@pytest.mark.emulator
def test_a_fault_names_the_line_of_the_header(program):
    with pytest.raises(WarpyardError, match=r"parts/kernels\.cuh:9"):
        PragmaKernel("scale", program, ["float"])(np.zeros(4, np.float32), 5)


def test_the_same_inputs_give_the_same_bytes(cuda, tmp_path, monkeypatch):
    text = "#include <cassert>\nnamespace { __global__ void k(int *x) { assert(*x); } } static __device__ int v;"
    built = []
    for cache in ("a", "b"):
        monkeypatch.setenv("WARPYARD_CACHE_DIR", str(tmp_path / cache))
        built.append(cuda(text, compiler="nvcc").build(ArraySpec(4, "int32")).to_bytes())
    assert built[0] == built[1]


def test_macros_and_flags_stay_text(cuda, tmp_path):
    text, mark = "__global__ void k(int *x) { *x = sizeof(A) + sizeof(B); }", tmp_path / "ran"
    command = f'"$(touch {mark})"'
    x = launcher.zeros(1, "int32")
    cuda(text, defines={"A": command}, flags=[f"-DB={command}", "-O3", "-Xcompiler", "-fPIC"], compiler="nvcc")(x)
    assert x.numpy()[0] == 2 * (len(command) - 1) and not mark.exists()
    with pytest.raises(CompileError, match="'-ccbin=other' is not among"):
        cuda(text, flags=["-ccbin=other"], compiler="nvcc")(x)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("#include <vector>\n__global__ void k() {\n  oops;\n}", r"with nvcc:\nk\.cu\(3\): error: .*oops"),
        ("#include <helper_cuda.h>\n__global__ void k() {}", "helper_cuda.h was not found; .* -I"),
        ("__global__ void k();\nint main() { k<<<1, 1>>>(); }", "only declares k"),
        ("int f() { return oops; }\n__global__ void k() { f(); }", r"sm_\w+:\nk\.cu\(1\): error: .*oops"),
    ],
)
def test_errors(cuda, text, message):
    with pytest.raises(CompileError, match=message):
        cuda(text)()


def test_a_library_that_is_called_must_be_installed(cuda, monkeypatch):
    monkeypatch.setitem(launcher.toolchain.libraries.HOST_LIBRARIES, "cuabsent.h", ("cuabsent", ""))
    with pytest.raises(CompileError, match=r"pip install 'cuda-toolkit\[cuabsent\]"):
        cuda("#include <cuabsent.h>\n__global__ void k() {}\nint main() { cuabsentRun(); }")()


def test_the_choice_of_compiler(cuda, without_nvcc):
    text = "#include <iostream>\n__global__ void k(short) {}"
    with pytest.raises(CompileError, match=r"need nvcc, but nvcc was not found; .*cuda-toolkit\[nvcc\]"):
        cuda(text)(1)
    with pytest.raises(CompileError, match="fixed to NVRTC"):
        cuda(text, compiler="nvrtc")(1)
    with pytest.raises(CompileError, match="nvcc was not found"):
        cuda("__global__ void k() {}", compiler="nvcc")()
    with pytest.raises(ArgumentError, match="compiler is 'gcc'"):
        cuda(text, compiler="gcc")


def test_the_builder_and_the_command_take_a_compiler(tmp_path):
    path = tmp_path / "k.cuh"
    path.write_text("__global__ void k(int *x) {\n#ifndef __CUDACC_RTC__\n*x = 7;\n#endif\n}")
    x = launcher.zeros(1, "int32")
    launcher.WisdomKernel(launcher.KernelBuilder("k", path, compiler="nvcc").problem_size(1))(x)
    with pytest.raises(SystemExit, match="0"):
        cli.main(["compile", str(path), "--compiler=nvcc", "--grid=1", "--block=1", "-o", str(tmp_path / "k.wyk")])
    launcher.load(tmp_path / "k.wyk")(y := launcher.zeros(1, "int32"))
    assert (x.numpy()[0], y.numpy()[0]) == (7, 7)


EXTENSION = """
template <typename scalar_t>
__global__ void k(const at::PackedTensorAccessor32<scalar_t, 2, at::RestrictPtrTraits> x, scalar_t *out) {
    out[threadIdx.x] = x[threadIdx.x][1] * scalar_t(x.size(1));
}
"""


@pytest.mark.parametrize(
    "headers",
    [
        ["ATen/core/TensorAccessor.h", "ATen/core/TensorBase.h"],
        pytest.param(["torch/extension.h", "ATen/cuda/CUDAContext.h", "c10/cuda/CUDAGuard.h"], marks=pytest.mark.full),
    ],
)
def test_a_torch_extension(cuda, headers):
    torch = pytest.importorskip("torch")
    x = torch.arange(12.0, device="cuda" if launcher.devices.gpu_count() else "cpu").half().reshape(3, 4).T
    kernel, out = cuda("".join(f"#include <{name}>\n" for name in headers) + EXTENSION), x.new_zeros(4)
    kernel(x, out)
    assert torch.equal(out, x[:, 1] * 3)
    with pytest.raises(ArgumentError, match="rank 2"):
        kernel(out, out)


def test_the_body_of_a_template_may_be_what_needs_nvcc(cuda):
    text = """#include <algorithm>
    #pragma kernel tune(STEP = 5) problem_size(1)
    template <class T> __global__ void k(T *x, int64_t n) { *x = std::minmax<T>({T(n), STEP, 9}).first; }"""
    cuda(text, "k", "int")(x := launcher.zeros(1, "int32"), 7)
    assert x.numpy()[0] == 5


def test_a_neighbour_may_launch_kernels(cuda):
    text = "__global__ void k(int *x) { *x = 3; }\n__global__ void parent(int *x) { k<<<1, 1>>>(x); }"
    cuda(text)(x := launcher.zeros(1, "int32"))
    assert x.numpy()[0] == 3
    with pytest.raises(UnsupportedError, match="launches kernels"):
        cuda(text, "parent")(x)

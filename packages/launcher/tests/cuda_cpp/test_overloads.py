import numpy as np
import pytest

from warpyard import launcher
from warpyard.core import ArgumentError, CompileError
from warpyard.launcher.capture.reader import Capture

OVERLOADS = """
namespace a {
typedef float real;
__global__ void k(real *x, int n);
#pragma kernel problem_size(1)
__global__ void k(float *x, int n) { *x = 1; }
__global__ void k(float *x, double gain) { *x = 2; }
__global__ void k(float *x, float gain) { *x = 3; }
#pragma kernel grid_size(1) block_size(2)
template <class T> __global__ void k(T *y, int n = 0) { *y = 2 + blockDim.x; }
#ifdef NEVER
__global__ void k(Unknown *x) {}
#endif
}
"""


def first(kernel, element, *args, **named):
    x = launcher.zeros(4, element)
    kernel(x, *args, **named)
    return x.numpy()[0]


def test_arguments_choose_the_overload(cuda):
    kernel = cuda(OVERLOADS.replace("grid_size(1) block_size(2)", 'grid_size(1) block_size(2) set(T = "int")'))
    assert [first(kernel, "float32", value) for value in (1, 0.5, np.float32(0.5))] == [1, 2, 3]
    assert (first(kernel, "int32", 1), first(kernel, "float32", gain=0.5)) == (4, 2)
    with pytest.raises(ArgumentError, match=r"no overload of k takes(?s:.*)a::k\(float \*, double\)"):
        first(kernel, "float64", 1)


@pytest.mark.parametrize("compiler", ["nvrtc", "nvcc"])
def test_a_signature_chooses_it_and_a_capture_remembers(cuda, compiler, tmp_path, monkeypatch):
    text = "__global__ void k(int *x, const void *) { *x = 1; }\n__global__ void k(int *x, void *) { *x = 2; }"
    with pytest.raises(ArgumentError, match=r'name the kernel as "k\(int \*, const void \*\)" or'):
        first(cuda(text, compiler=compiler), "int32", None)
    monkeypatch.setenv("KERNEL_LAUNCHER_CAPTURE_DIR", str(tmp_path))
    kernel = cuda(text, "k(int*, void*)", compiler=compiler)
    kernel.capture_next_launch()
    assert first(kernel, "int32", None) == first(Capture(next(tmp_path.glob("*.json"))).kernel(), "int32", None) == 2
    with pytest.raises(CompileError, match=r"its kernels are: k\(int"):
        cuda(text, "k(float)")


def test_each_branch_of_an_if_may_declare_it(cuda):
    text = "#if WIDE\n__global__ void k(wide *a) {\n#else\n__global__ void k(int *b) {\n#endif\n*b = 5; }"
    assert first(cuda(text), "int32") == 5


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("#define KERNEL(name) __global__ void name##_kernel(int *x)\nKERNEL(fill) { *x = 5; }", "fill_kernel"),
        ("#define OPEN namespace a {\nOPEN\n__global__ void k(int *x) { *x = 5; }\n}", "a::k"),
        ("namespace a { __global__ void k(int *x) {} }\n__global__ void k(int *x) { *x = 5; }", "::k"),
    ],
)
def test_kernels_that_the_text_does_not_show(cuda, text, name):
    assert first(cuda(text, name), "int32") == 5

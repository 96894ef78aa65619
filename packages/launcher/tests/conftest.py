"""A frontend of a few lines, so that the launcher is tested apart from the real ones."""

from functools import partial

import pytest

from warpyard import launcher
from warpyard.core import Argument, Guard, Launch, Pointer, Scalar, Space, Variant, expr
from warpyard.launcher import toolchain

SCALE = """
extern "C" __global__ void scale(const float* x, float* y, float gain, int bias, int n) {
#if BLOCK == 96
#error no such block
#endif
    int i = (blockIdx.x * BLOCK + threadIdx.x) * WIDTH;
    if (i >= n) return;
#if WIDTH == 4
    float4 v = *(const float4*)(x + i);
    *(float4*)(y + i) = make_float4(v.x * gain + bias, v.y * gain + bias, v.z * gain + bias, v.w * gain + bias);
#else
    y[i] = x[i] * gain + bias;
#endif
}
"""


def compile_scale(text, config, target, width):
    compiled = toolchain.compile_cuda(text, target, file_name="scale.cu", entry="scale")
    count = expr.numel("x")
    params = [Pointer("x"), Pointer("y"), Scalar("float32", expr.argument("gain"))]
    params += [Scalar("int32", expr.argument("bias")), Scalar("int32", count)]
    launch = Launch(expr.div_ceil(count, config["BLOCK"] * width), config["BLOCK"], params=params)
    wide = (count % 4 == 0) & (expr.alignment("x") >= 16) & (expr.alignment("y") >= 16)
    guards = [Guard(wide)] * (width == 4)
    return Variant(target, config, "scale", compiled.ptx, compiled.cubin, launch, guards, compiled.resources, text)


class ScaleSource(launcher.Source):
    name, frontend, parameters, skips_failures = "scale", "test", ["x", "y", "gain", "bias"], True
    defaults = {"bias": 0}

    def __init__(self, blocks):
        self.space = Space()
        self.space.tune("BLOCK", blocks)

    def specialise(self, values, target, general):
        wide = not general and all(
            isinstance(array, launcher.ArraySpec) and array.alignment >= 16 and array.numel % 4 == 0
            for array in values[:2]
        )
        signature = [
            Argument("x", "array", "float32", access="r"),
            Argument("y", "array", "float32", access="w"),
            Argument("gain", "scalar", "float32"),
            Argument("bias", "scalar", "int32"),
        ]
        same = Guard(expr.numel("x") == expr.numel("y"), "x and y must be equally long")
        return launcher.Specialisation(signature, self.space, problem_size=expr.numel("x"), key=wide, guards=[same])

    def build(self, specialisation, config, target):
        width = 4 if specialisation.key else 1
        text = f"#define BLOCK {config['BLOCK']}\n#define WIDTH {width}\n{SCALE}"
        return launcher.Job(text, partial(compile_scale, text, config, target, width))


@pytest.fixture
def make_scale():
    return lambda blocks=(32, 64, 128, 256): launcher.Kernel(ScaleSource(blocks))


@pytest.fixture
def scale(make_scale):
    return make_scale()


@pytest.fixture
def from_cuda():
    """A `PtxKernel` for CUDA C++ that defines the kernel `k`."""

    def make(text, target="sm_80", **options):
        ptx = toolchain.compile_cuda(text, launcher.devices.Target.parse(target), file_name="k.cu", entry="k").ptx
        return launcher.PtxKernel("k", text=ptx, **options)

    return make

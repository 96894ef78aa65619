"""torch learns of the tensors that a launch stores to, and of no others."""

import numpy as np
import pytest

from warpyard import launcher
from warpyard.core import Argument, ArgumentError, Artifact, Field

torch = pytest.importorskip("torch")

HEAD = """struct Pair { float *first, *second; };
__noinline__ __device__ void put(float* to, float* from) { *to = *from; }
__noinline__ __device__ float* after(float* p) { return p + 1; }
"""

# No pointer is const, so only the code tells.
BODIES = {
    "b[t] = a[t];": "b",
    "c[(int)a[t]] = b[t];": "c",
    "((char*)c)[((long*)a)[0]] = b[t];": "c",
    "atomicAdd(a, b[t]);": "a",
    "c[t] = atomicExch(b, a[t]);": "bc",
    "(a[0] > 1 ? b : c)[t] = 1;": "bc",
    "for (float* p = b + t; p < b + 8 + (int)a[0]; p += 4) *p += c[t];": "b",
    "if (t == 0) put(c, a), put(b, a + 1);": "bc",
    "if (t == 0) *after(b) = *a;": "b",
    "__shared__ float s[4]; s[t] = a[t]; __syncthreads(); c[t] = s[3 - t];": "c",
    "__shared__ float* p; if (t == 0) p = b; __syncthreads(); p[t] = a[t];": "b",
    "float* all[] = {b, c, b + 4}; all[(int)a[t]][t] = 1;": "bc",
    "*(float4*)(((size_t)b + 15) & ~15ul) = *(float4*)a;": "b",
    "if (t == 0) *(float**)c = a;": "c",
    'asm volatile("{ .reg .u64 p; mov.u64 p, %0; st.f32 [p], %1; }" :: "l"(b + t), "f"(a[t]));': "b",
}


def cuda(parameters, body):
    source = launcher.KernelSource("k.cu", f"{HEAD}__global__ void k({parameters}) {{ int t = threadIdx.x; {body} }}")
    return launcher.PragmaKernel("k", source).using(grid=1, block=4)


def zeros(count):
    return [torch.zeros(8, device="cpu" if launcher.devices.named().is_emulator else "cuda") for _ in range(count)]


@pytest.mark.parametrize("body", BODIES)
def test_versions_rise_for_the_pointers_that_are_stored_through(body):
    kernel, tensors = cuda("float* a, float* b, float* c", body), zeros(3)
    for launches in 1, 2, 3:
        kernel(*tensors)
        assert [tensor._version for tensor in tensors] == [launches * (name in BODIES[body]) for name in "abc"]


def test_a_member_of_a_struct():
    first, second = zeros(2)
    variant = cuda("Pair pair", "pair.second[t] = pair.first[t] + 1;").variant(bytes(16))
    members = [Field("first", "pointer", 0), Field("second", "pointer", 8)]
    signature = [Argument("pair", "struct", size=16, fields=members)]
    launcher.load(Artifact("k", "test", signature, [variant])).using(grid=1, block=4)([first, second])
    assert (first._version, second._version, second[0].item()) == (0, 1, 1)


def test_autograd_refuses_a_saved_tensor_that_was_overwritten_and_takes_one_that_was_read(scale):
    kernel, (weight, saved, other) = cuda("float* a, float* b", "b[t] = a[t] + 3;"), zeros(3)
    loss = (weight.requires_grad_() * saved).sum()
    kernel(saved, other)
    scale(saved, other, 2.0)
    loss.backward(retain_graph=True)
    kernel(other, saved[2:])  # A view shares its base's version.
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_tuning_counts_as_one_launch_and_a_refusal_as_none(scale):
    x, y = zeros(2)
    scale.tune(x, y, 2.0, isolate=False, budget=2)
    with pytest.raises(ArgumentError):
        scale(x[:4], y, 2.0)
    assert (x._version, y._version) == (0, 1)


def test_inference_tensors_have_no_version(scale):
    with torch.inference_mode():
        x, y = zeros(2)
        scale(x, y, 1.0, 2)
    scale(y, x, 1.0, 2)
    assert np.array_equal(launcher.to_numpy(x), [4] * 8)

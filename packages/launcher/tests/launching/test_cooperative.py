import numpy as np
import pytest

from warpyard import launcher
from warpyard.core import ArgumentError, ArraySpec

SOURCE = launcher.KernelSource(
    "grid.cu",
    """#include <cooperative_groups.h>
namespace cg = cooperative_groups;
__noinline__ __device__ void meet() { cg::this_grid().sync(); }
__global__ void reverse(int *x) {
    if (threadIdx.x == 0) x[blockIdx.x] = blockIdx.x;
    meet();
    if (threadIdx.x == 0) x[gridDim.x + blockIdx.x] = x[gridDim.x - 1 - blockIdx.x];
}
__global__ void count(int *x) { if (cg::this_grid().thread_rank() % 1024 == 0) atomicAdd(x, 1); }
""",
)


@pytest.fixture(autouse=True)
def checked(monkeypatch):
    monkeypatch.setenv("WARPYARD_CHECK", "1")


@pytest.mark.parametrize("form", ["source", "artifact", "ptx"])
def test_a_grid_barrier_makes_the_launch_cooperative(form):
    kernel = launcher.PragmaKernel("reverse", SOURCE).using(grid=6, block=64)
    artifact = kernel.build(ArraySpec(12, "int32"))
    (variant,) = artifact.variants
    assert variant.launch.flags == ("cooperative",)
    if form != "source":
        kernel = launcher.load(artifact) if form == "artifact" else launcher.PtxKernel(variant.entry, text=variant.ptx)
    for _ in range(2):
        kernel.using(grid=6, block=64)(x := launcher.zeros(12, "int32"))
        np.testing.assert_array_equal(x.numpy(), [*range(6), *reversed(range(6))])


def test_a_grid_that_cannot_run_at_once_is_refused_with_the_limit():
    x = launcher.zeros(2000, "int32")
    with pytest.raises(ArgumentError, match=r"at most \d+ blocks, not 1000"):
        launcher.PragmaKernel("reverse", SOURCE).using(grid=1000, block=1024)(x)
    count = launcher.PragmaKernel("count", SOURCE).using(grid=300, block=1024)
    with pytest.raises(ArgumentError, match=r"at most \d+ blocks, not 300"):
        count.using(cooperative=True)(x)
    count(x)
    assert x.numpy().tolist() == [300] + [0] * 1999

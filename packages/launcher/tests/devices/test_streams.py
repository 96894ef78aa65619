"""On a GPU: a launch follows the work on its arrays, and is followed by it, whichever streams are involved."""

import threading

import numpy as np
import pytest

from warpyard import launcher
from warpyard.core import Argument, ArgumentError, Artifact, Launch, Pointer, Variant, Workspace
from warpyard.launcher import toolchain

pytestmark = pytest.mark.gpu
torch = pytest.importorskip("torch")

CYCLES = 20_000_000
SLOW = """__global__ void slow(float* x, float* y, long cycles) {
    float value = x[threadIdx.x];
    for (long end = clock64() + cycles; clock64() < end;) {}
    y[threadIdx.x] = 2 * value;
}"""


@pytest.fixture(scope="module")
def slow():
    """Reads at once and stores late, so that either missing wait shows."""
    return launcher.PragmaKernel("slow", launcher.KernelSource("slow.cu", SLOW)).using(grid=1, block=32)


class Interfaced:
    def __init__(self, tensor):
        stream = torch.cuda.current_stream().cuda_stream or 1
        self.__cuda_array_interface__ = tensor.__cuda_array_interface__ | {"version": 3, "stream": stream}


class Packed:
    def __init__(self, tensor):
        self.tensor = tensor

    def __dlpack__(self, **options):
        return self.tensor.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.tensor.__dlpack_device__()


@pytest.mark.parametrize("wrap", [lambda tensor: tensor, Interfaced, Packed], ids=["torch", "interface", "dlpack"])
@pytest.mark.parametrize("own, other", [("default", "side"), ("side", "side"), ("side", 0), ("side", 2)])
def test_a_launch_on_another_stream(slow, wrap, own, other):
    kernel = slow.using(stream=torch.cuda.Stream() if other == "side" else other)
    with torch.cuda.stream(torch.cuda.Stream() if own == "side" else None):
        x, y = torch.zeros(2, 32, device="cuda")
        for value in range(1, 5):
            torch.cuda._sleep(CYCLES)
            x.fill_(value)
            kernel(wrap(x), wrap(y), CYCLES)
            assert y.tolist() == [2 * value] * 32


def test_cupy_alone_and_beside_torch(slow):
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True), torch.cuda.stream(torch.cuda.Stream()):
        x, y, z = cupy.zeros(32, "f"), cupy.zeros(32, "f"), torch.zeros(32, device="cuda")
        elsewhere = slow.using(stream=torch.cuda.Stream())
        for value in range(1, 5):
            slow(cupy.asarray(np.full(32, value, "f")), x, CYCLES)
            elsewhere(x, y, CYCLES)
            assert y.get().tolist() == [4 * value] * 32
            slow(y, z, CYCLES)
            assert z.tolist() == [8 * value] * 32


def test_another_stream_joins_the_graph_that_is_being_captured(slow):
    kernel, (x, y) = slow.using(stream=torch.cuda.Stream()), torch.zeros(2, 32, device="cuda")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        for _ in range(2):
            x += 1
            kernel(x, y, CYCLES)
            x += y
    graph.replay()
    assert x.tolist() == [12] * 32


def test_each_thread_has_its_own_workspace_on_the_per_thread_stream():
    target, text = launcher.devices.gpu().target, 'extern "C" __global__ void k(long* out, long w) { *out = w; }'
    compiled = toolchain.compile_cuda(text, target, entry="k")
    launch = Launch(1, 1, params=[Pointer("out"), Workspace(4, zeroed=True)])
    variant = Variant(target, {}, "k", compiled.ptx, compiled.cubin, launch)
    kernel = launcher.load(Artifact("k", "test", [Argument("out", "array", "int64")], [variant])).using(stream=2)
    seen, all_ran = [], threading.Barrier(3, timeout=60)

    def run():
        out = launcher.zeros(1, "int64")
        seen.append({kernel(out) or out.numpy().item() for _ in range(3)})
        all_ran.wait()

    threads = [threading.Thread(target=run) for _ in range(3)]
    for step in threading.Thread.start, threading.Thread.join:
        for thread in threads:
            step(thread)
    assert [len(each) for each in seen] == [1, 1, 1] and len(set.union(*seen)) == 3


def test_a_warm_launch_refuses_freed_storage(slow):
    x, y = torch.zeros(32, device="cuda"), torch.zeros(32, device="cuda")
    for _ in range(2):
        slow(x, y, 0)
    x.untyped_storage().resize_(0)
    with pytest.raises(ArgumentError, match="storage was freed"):
        slow(x, y, 0)


def test_a_warm_launch_within_a_compiled_function(slow):
    def step(x):
        y = torch.empty_like(x)
        slow(x + 1, y, 0)
        return y + 1

    x = torch.ones(32, device="cuda")
    for run in step, step, *[torch.compile(step, backend="aot_eager")] * 3:
        assert run(x).tolist() == [5] * 32

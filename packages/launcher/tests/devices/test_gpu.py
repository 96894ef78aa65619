"""What only a GPU has: streams, graphs, tensor maps and time."""

import numpy as np
import pytest

from warpyard import launcher
from warpyard.core import (
    Argument,
    ArgumentError,
    Artifact,
    Launch,
    Pointer,
    Target,
    TensorMap,
    Variant,
    Workspace,
    expr,
)
from warpyard.launcher import toolchain

pytestmark = pytest.mark.gpu


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def assembled(text, signature, launch):
    target = Target.parse("sm_90a")
    if launcher.devices.gpu().target != target:
        pytest.skip("needs Hopper")
    compiled = toolchain.compile_cuda(text, target, file_name="k.cu", entry="k")
    return launcher.load(
        Artifact("k", "test", signature, [Variant(target, {}, "k", compiled.ptx, compiled.cubin, launch)])
    )


def test_host_arrays_beside_a_gpu_name_both_remedies(scale):
    host = np.zeros(4, np.float32)
    with pytest.raises(ArgumentError, match="to_device.*WARPYARD_DEVICE=emulator"):
        scale(host, host, 1.0)
    with pytest.raises(ArgumentError, match="x is on cuda:0, y is on the host"):
        scale(launcher.to_device(host), host, 1.0)


def test_a_warm_launch_still_sees_alignment_and_strides(scale, torch):
    x, y = torch.arange(130.0, device="cuda"), torch.zeros(130, device="cuda")
    for start in (0, 4, 1, 0, 1):
        scale(x[start : start + 64], y[start : start + 64], start + 1.0, 0)
        assert torch.equal(y[start : start + 64], x[start : start + 64] * (start + 1))
    with pytest.raises(ArgumentError, match="contiguous"):
        scale(x[:128:2], y[:64], 1.0, 0)
    with pytest.raises(ArgumentError, match="host"):
        scale(x[:64].cpu(), y[:64].cpu(), 1.0, 0)


def test_the_launch_follows_work_on_the_current_stream(scale, torch):
    x, y = torch.zeros(64, device="cuda"), torch.zeros(64, device="cuda")
    scale(x, y, 1.0, 0)
    with torch.cuda.stream(torch.cuda.Stream()):
        for value in (3.0, 4.0):
            torch.cuda._sleep(20_000_000)
            x.fill_(value)
            scale(x, y, 2.0, 0)
            assert y.tolist() == [2 * value] * 64


def test_cupy_and_the_array_interface(scale):
    cupy = pytest.importorskip("cupy")

    class Bare:
        def __init__(self, array):
            self.array, self.__cuda_array_interface__ = array, array.__cuda_array_interface__

    with cupy.cuda.Stream(non_blocking=True):
        x, y = cupy.arange(64, dtype="float32"), cupy.zeros(64, "float32")
        for gain, wrap in [(2.0, lambda a: a), (3.0, lambda a: a), (4.0, Bare)]:
            scale(wrap(x), wrap(y), gain, 0)
            assert y.get().tolist() == [gain * i for i in range(64)]
    assert cupy.asarray(launcher.to_device(np.arange(3))).get().tolist() == [0, 1, 2]


def test_a_first_launch_with_a_workspace_can_be_captured_in_a_graph(torch):
    text = """extern "C" __global__ void k(int* out, int* count) {
        asm volatile("griddepcontrol.wait;");
        if (atomicAdd(count, 1) == gridDim.x - 1) { *count = 0; *out += gridDim.x; } }"""
    launch = Launch(8, 1, cluster=2, flags=["dependent"], params=[Pointer("out"), Workspace(4, zeroed=True)])
    kernel = assembled(text, [Argument("out", "array", "int32")], launch)
    out, graph = torch.zeros(1, dtype=torch.int32, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        kernel(out)
        kernel(out)
    assert out.item() == 0
    graph.replay()
    graph.replay()
    assert out.item() == 32


def test_a_tensor_map_follows_its_array():
    text = r"""struct alignas(64) Map { char bytes[128]; };
    extern "C" __global__ void k(const __grid_constant__ Map map) {
        __shared__ alignas(128) float tile[8];
        for (int i = 0; i < 8; ++i) tile[i] = i;
        asm volatile("fence.proxy.async; cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {0, 1}], [%1];"
                     "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"
                     :: "l"(&map), "r"((unsigned)__cvta_generic_to_shared(tile)) : "memory"); }"""
    sizes = (expr.size("a", 1), expr.size("a", 0))
    launch = Launch(1, 1, params=[TensorMap("a", "float32", sizes, (expr.stride("a", 0) * 4,), (4, 2))])
    kernel = assembled(text, [Argument("a", "array", "float32", 2)], launch)
    arrays = [launcher.zeros((3, 4)) for _ in range(3)]
    for array in arrays:
        kernel(array)
    assert all(array.numpy().ravel().tolist() == [0] * 4 + list(range(8)) for array in arrays)
    with pytest.raises(ArgumentError, match="strides that are multiples of 16"):
        kernel(launcher.zeros((3, 5)))


def test_the_timer_runs_as_often_as_it_says(scale):
    x, order = launcher.zeros(1 << 20), []
    timing = launcher.benchmark(lambda: scale(x, x, 1.0, 1), warmup=1, repeat=130, before=lambda: order.append(1))
    assert (len(timing.samples), len(order), x.numpy()[0]) == (130, 131, 131)
    assert timing == np.median(timing.samples)


def test_each_live_graph_has_its_own_workspace(torch):
    text = 'extern "C" __global__ void k(long* out, long workspace) { *out = workspace; }'
    launch = Launch(1, 1, params=[Pointer("out"), Workspace(4, zeroed=True)])
    kernel = assembled(text, [Argument("out", "array", "int64")], launch)
    out, stream = torch.zeros(1, dtype=torch.int64, device="cuda"), torch.cuda.Stream()

    def captured():
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=stream):
            kernel(out)
        graph.replay()
        return graph, out.item()

    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        kernel(out)
        eager = out.item()
    alive = [captured() for _ in range(3)]
    assert len({eager, *(address for _, address in alive)}) == 4
    assert len({captured()[1] for _ in range(30)}) < 10  # These graphs die, and their workspaces are used again.


def test_ptx_that_is_too_new_names_both_versions():
    kernel = launcher.PtxKernel("k", text=".version 19.9\n.target sm_80\n.address_size 64\n.entry k() { ret; }")
    with pytest.raises(launcher.WarpyardError, match=r"PTX 19\.9, but this driver \(CUDA 1\d\.\d\)"):
        kernel.using(grid=1, block=1)()

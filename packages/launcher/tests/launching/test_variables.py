import warnings

import numpy as np
import pytest

from warpyard import launcher
from warpyard.core import ArgumentError, ArraySpec
from warpyard.launcher import capture, to_device

FILTER = """
typedef float real;
struct Range { short low; float high; };
namespace filter { static __constant__ real taps[2][2]; }
__constant__ int bias = 0;
__constant__ Range range = {0, 1000};
__constant__ float unused[4];
__device__ unsigned launches;
#pragma kernel tune(BLOCK = 4, 2) problem_size(4) block_size(BLOCK)
__global__ void k(float *x) {
    int i = blockIdx.x * BLOCK + threadIdx.x;
    x[i] = min(filter::taps[i / 2][i % 2] + bias, range.high);
    if (i == 0) x[4] = launches++;
}
"""
TAPS = np.float32([[1, 2], [3, 4]])


@pytest.fixture
def make(request):
    """Kernels of equal code share their variables, so each test has its own code."""

    def kernel(**options):
        name = "".join(filter(str.isalnum, request.node.name))
        return launcher.PragmaKernel("k", launcher.KernelSource(f"{name}.cu", FILTER), **options)

    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        yield kernel


def run(kernel):
    kernel(x := launcher.zeros(5))
    return x.numpy().tolist()


@pytest.mark.parametrize("compiler", ["nvrtc", "nvcc"])
def test_variables_are_filled_kept_and_read_back(make, compiler):
    kernel, taps = make(compiler=compiler), TAPS.copy()
    filled = kernel.using(variables={"taps": taps, "bias": 10})
    assert run(filled) == [11, 12, 13, 14, 0]
    taps *= 2
    assert run(filled) == [12, 14, 16, 18, 1]
    assert run(kernel.using(config={"BLOCK": 2})) == [12, 14, 16, 18, 2]
    limit = np.array((0, 15), np.dtype([("low", "i2"), ("high", "f4")], align=True))
    assert run(kernel.using(variables={"filter::taps": to_device(TAPS[1]), "range": limit})) == [13, 14, 15, 15, 3]
    np.testing.assert_array_equal(kernel.variable("taps"), np.float32([[3, 4], [6, 8]]), strict=True)
    assert (kernel.variable("launches"), kernel.variable("range", limit.dtype)["high"]) == (4, 15)


def test_a_constant_that_nobody_set_draws_a_warning(make, tmp_path):
    with pytest.warns(RuntimeWarning, match="reads the constant filter::taps") as caught:
        assert run(make())[:4] == [0] * 4
    assert len(caught) == 1
    with pytest.warns(UserWarning, match="cannot fill the constant filter::taps"):
        launcher.export_c(make().build(ArraySpec(5, "float32")), tmp_path)


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"tap": TAPS}, "no variable tap; it has .*filter::taps"),
        ({"taps": np.int32([1, 2])}, "holds float32, but was given int32"),
        ({"taps": [1, 2, 3, 4, 5]}, "has 16 bytes, but was given 20"),
        ({"bias": 0.5}, "bias must be an integer"),
        ({"range": 1}, "numbers cannot fill"),
        ({"taps": "text"}, "cannot be filled from a str"),
        ([TAPS], "must map"),
    ],
)
def test_wrong_values_launch_nothing(variables, message):
    kernel, x = launcher.PragmaKernel("k", launcher.KernelSource("k.cu", FILTER)), launcher.zeros(5)
    with pytest.raises(ArgumentError, match=message):
        kernel.using(variables=variables)(x)
    with pytest.raises(ArgumentError, match="not been launched"):
        kernel.variable("taps")


def test_artifacts_captures_and_tuning_carry_them(make, tmp_path, monkeypatch):
    kernel = launcher.load(make().build(ArraySpec(5, "float32")).save(tmp_path / "k.wyk"))
    assert run(kernel.using(variables={"taps": TAPS, "launches": 7})) == [1, 2, 3, 4, 7]
    results = kernel.tune(launcher.zeros(5), reference=np.float32([1, 2, 3, 4, 8]), wisdom=False)
    assert (len(results), kernel.variable("launches")) == (2, 9)

    monkeypatch.setenv("KERNEL_LAUNCHER_CAPTURE_DIR", str(tmp_path))
    kernel.capture_next_launch()
    assert run(kernel.using(variables={"taps": [5]})) == [5, 2, 3, 4, 9]
    run(kernel.using(variables={"taps": TAPS * 0}))
    path = next(tmp_path.glob("*.json"))
    assert run(capture.load(path).kernel()) == [5, 2, 3, 4, 9]
    assert len(launcher.load_tuning_problem(path).search(wisdom=False)) == 2


@pytest.mark.gpu
def test_they_are_ordered_on_the_stream_and_replayed_by_a_graph(make):
    torch = pytest.importorskip("torch")
    taps, rows = torch.zeros(4, device="cuda"), torch.zeros(50, 5, device="cuda")
    kernel = make().using(variables={"taps": taps, "bias": 100})
    with torch.cuda.stream(side := torch.cuda.Stream()):
        side.wait_stream(torch.cuda.default_stream())
        for row in rows:
            taps += 1
            kernel(row)
    side.synchronize()
    assert rows[:, 0].tolist() == list(range(101, 151))
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        kernel(rows[0])
    kernel.using(variables={"bias": 0})(rows[1])
    taps.fill_(7)
    graph.replay()
    assert rows[0, :4].tolist() == [107] * 4

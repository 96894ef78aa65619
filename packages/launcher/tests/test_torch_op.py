import pytest

from warpyard import launcher
from warpyard.core import ArgumentError, ArraySpec
from warpyard.launcher import KernelSource, PragmaKernel, devices, register_torch_op

torch = pytest.importorskip("torch")

SOURCE = KernelSource(
    "k.cu",
    """
    #pragma kernel problem_size(n) block_size(32) buffers(in[n], out[n])
    __global__ void axpy(int n, float factor, const float *in, float *out) {
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        if (i < n) out[i] += factor * in[i];
    }""",
)


@pytest.fixture
def device():
    return "cpu" if devices.named().is_emulator else "cuda"


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.full)])
def test_the_operator_survives_compilation(device, backend):
    axpy = register_torch_op(f"warpyard_test::axpy_{backend}", PragmaKernel("axpy", SOURCE))

    def model(x):
        y = x.cos()
        before = y * 1
        axpy(x.numel(), 3.0, x.sin(), y)
        return y + before

    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend=backend)
    for n in (5, 70):
        x = torch.linspace(0, 1, n, device=device)
        torch.testing.assert_close(compiled(x), 2 * x.cos() + 3 * x.sin())


@pytest.mark.full
def test_inductor_keeps_a_written_view_and_a_ragged_matrix_contiguous(device):
    axpy = register_torch_op("warpyard_test::axpy_view", PragmaKernel("axpy", SOURCE))

    def model(x):
        y = x.T.contiguous() + 1
        axpy(y[1:].numel(), 2.0, x.T[1:].contiguous().sin(), y[1:])
        return y

    x = torch.rand(1027, 3, device=device)
    torch.testing.assert_close(torch.compile(model, fullgraph=True)(x), model(x))


def test_the_schema_follows_the_signature(device):
    kernel, spec = PragmaKernel("axpy", SOURCE), ArraySpec(4, "float32")
    register_torch_op("warpyard_test::loaded", launcher.load(kernel.build(4, 1, spec, spec)))
    register_torch_op("warpyard_test::by_example", kernel, 4, 1, spec, out=spec)
    for operator in (torch.ops.warpyard_test.loaded.default, torch.ops.warpyard_test.by_example.default):
        assert str(operator._schema).endswith("(SymInt n, float factor, Tensor? in_, Tensor(a3!)? out) -> ()")
        x, y = torch.ones(4, device=device), torch.zeros(4, device=device)
        torch.library.opcheck(operator, (4, 0.5, x, y), test_utils=("test_schema", "test_faketensor"))
        operator(4, 0.5, x, out=y)
        assert y.tolist() == [0.5] * 4
        with pytest.raises(ArgumentError, match="float32"):
            operator(4, 0.5, x.double(), y)


def test_refusals():
    kernel = PragmaKernel("axpy", SOURCE)
    with pytest.raises(ArgumentError, match="namespace::name"):
        register_torch_op("axpy", kernel)
    with pytest.raises(ArgumentError, match=r"its arrays \(in, out\)"):
        register_torch_op("warpyard_test::wrong", kernel, mutates=["n"])


def test_a_kernel_that_is_not_registered_runs_between_graphs(device):
    kernel = PragmaKernel("axpy", SOURCE)

    def model(x):
        y = x.cos()
        kernel(40, 3.0, x + 1, y)
        return y * 2

    x = torch.arange(40.0, device=device)
    torch.testing.assert_close(torch.compile(model, backend="eager")(x), 2 * (x.cos() + 3 * (x + 1)))

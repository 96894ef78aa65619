"""Every operator survives each of torch's ways to capture a program."""

import inspect
import io
import pickle
import subprocess
import sys
from functools import partial

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode

from warpyard.tile_dsl import ops
from warpyard.tile_dsl.ops import torch_ops

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@pytest.fixture(autouse=True)
def quick_to_compile(monkeypatch):
    """What is traced does not depend on the target, and the kernels of sm_80 compile soonest."""
    if DEVICE == "cpu":
        monkeypatch.setenv("WARPYARD_TARGET", "sm_80")


def normal(*shape):
    return torch.randn(shape, dtype=torch.float16, device=DEVICE)


def indices(*values):
    return torch.tensor(values, device=DEVICE)


class Everything(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.matrix, self.vector = torch.nn.Parameter(normal(64, 64) / 8), torch.nn.Parameter(normal(64))
        self.square, self.experts = (
            ops.quantize(normal(64, 64) / 8, "int4"),
            ops.quantize(normal(2, 128, 64) / 8, "int4"),
        )
        self.down = normal(2, 64, 64) / 8
        self.starts, self.choices = indices(0, 5, 99), indices([0, 1], [1, 0]).repeat(10, 1)

    def trainable(self, x):
        y, total = ops.rms_norm(ops.matmul(x, self.matrix), self.vector, residual=x)
        y = ops.grouped_matmul(ops.quantized_matmul(y, self.square), self.experts, self.starts, activation="silu")
        y = ops.moe(y, self.experts, self.down, self.choices, x[:, :2])
        y = ops.layer_norm(ops.rms_norm(y, self.vector), self.vector, self.vector)
        return ops.softmax(ops.attention(y[None, None], total[None, None], x[None, None], causal=True)[0, 0])

    def forward(self, x, pages, table, lengths):
        y, pages = self.trainable(x)[-1:, None], pages.clone()
        q = ops.rotate_and_append(y, y, y, x[:, :32], x[:, 32:], pages[0], pages[1], lengths, table)
        return ops.paged_attention(q, pages[0], pages[1], table, lengths, k_scale=2.0), pages


def inputs(tokens=20):
    return normal(tokens, 64), normal(2, 3, 16, 1, 64), indices([2, 0]), indices(19)


def exported(model, given):
    saved = io.BytesIO()
    torch.export.save(torch.export.export(model, given), saved)
    return torch.export.load(saved).module()


CAPTURES = {
    "dynamo": lambda model, _: torch.compile(model, fullgraph=True, backend="aot_eager", dynamic=True),
    "make_fx": lambda model, given: make_fx(model)(*given),
    "make_fx before dispatch": lambda model, given: make_fx(model, pre_dispatch=True)(*given),
    "jit.trace": lambda model, given: torch.jit.trace(model, given, check_trace=False),
    "export": exported,
    "inductor": lambda model, _: torch.compile(model, fullgraph=True),
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize(
    "way",
    [
        pytest.param(each, marks=pytest.mark.full if each in ("inductor", "make_fx before dispatch") else ())
        for each in CAPTURES
    ],
)
def test_a_captured_program_gives_the_eager_bits_on_other_inputs(way):
    model = Everything()
    with torch.no_grad():
        captured, others = CAPTURES[way](model, inputs()), inputs()
        torch.testing.assert_close(captured(*others), model(*others), rtol=0, atol=0)


def test_a_compiled_backward_pass_gives_the_eager_bits():
    model, x, grad = Everything(), normal(20, 64).requires_grad_(), normal(20, 64)
    compiled = torch.compile(model.trainable, fullgraph=True, backend="aot_eager")
    found, expected = (torch.autograd.grad(f(x), [x, *model.parameters()], grad) for f in (compiled, model.trainable))
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def leaf(tracks, x):
    return x.detach().clone().requires_grad_(tracks and x.dtype == torch.float16)


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = {}

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        if operator.namespace == "warpyard":
            self.calls[operator] = arguments
        return operator(*arguments, **keywords or {})


@pytest.mark.parametrize(
    "tests",
    [
        "test_schema,test_faketensor",
        pytest.param("test_autograd_registration,test_aot_dispatch_dynamic", marks=pytest.mark.full),
    ],
)
def test_opcheck(tests):
    model = Everything()
    with Recorder() as recorder:
        model.trainable(normal(20, 64)).sum().backward()
        with torch.no_grad():
            model(*inputs())
    public = set(torch_ops.__all__) & set(ops.__all__)
    assert {each.__name__.split(".")[0] for each in recorder.calls} > public
    for operator, arguments in recorder.calls.items():
        tracks = operator.__name__.split(".")[0] in public - {"paged_attention", "rotate_and_append"}
        leaves = torch.utils._pytree.tree_map_only(torch.Tensor, partial(leaf, tracks), arguments)
        torch.library.opcheck(operator, leaves, test_utils=tests.split(","))


def test_both_paths_take_the_same_arguments_and_the_functions_can_be_pickled():
    for name in set(ops.__all__) - {"QuantizedWeight", "from_codes", "quantize", "tune_quantized_matmul"}:
        ways = [inspect.signature(getattr(each, name)).parameters.values() for each in (ops, torch_ops)]
        eager, traced = ([(each.name, each.kind, each.default) for each in way] for way in ways)
        assert eager == traced
        assert pickle.loads(pickle.dumps(getattr(ops, name))) is getattr(ops, name)


def test_a_plain_call_skips_the_dispatcher_and_a_meta_tensor_gives_the_shape():
    weight = torch.nn.Parameter(normal(64))
    assert torch_ops.needs_operator((normal(64), weight), {})
    with torch.no_grad(), torch.device(DEVICE):
        assert not torch_ops.needs_operator((normal(64), weight), {})
    assert ops.matmul(normal(3, 5, 8).to("meta"), normal(8, 7).to("meta")).shape == (3, 5, 7)


def test_operators_are_registered_even_if_torch_is_imported_last():
    program = """
import importlib.util, sys
from warpyard.tile_dsl import ops
assert importlib.util.find_spec("torch") and "torch" not in sys.modules
import torch
print(torch.ops.warpyard.attention.default, torch.ops.warpyard.quantized_linear.default)"""
    found = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert found.stdout.split() == ["warpyard.attention.default", "warpyard.quantized_linear.default"], found.stderr


def test_a_compiled_product_tells_weights_of_one_size_apart():
    x, compiled = normal(3, 128), torch.compile(ops.quantized_matmul, fullgraph=True, backend="eager")
    for dtype in ("int4", "float4_e2m1"):
        weight = ops.quantize(normal(64, 128), dtype)
        assert torch.equal(compiled(x, weight), ops.quantized_matmul(x, weight))

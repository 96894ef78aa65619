"""Gradients through the public functions, against autograd on their definitions in float64."""

import pytest
import torch
from torch.nn import functional

from warpyard.core import ArgumentError, UnsupportedError
from warpyard.tile_dsl import ops

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def normal(*shape, dtype=torch.float16):
    return torch.randn(shape, dtype=dtype, device=DEVICE)


def gradients(function, inputs):
    leaves = [each.detach().requires_grad_() for each in inputs]
    results = function(*leaves)
    results, seeds = results if isinstance(results, tuple) else (results,), torch.Generator().manual_seed(1)
    pulls = [torch.randn(each.shape, generator=seeds).bfloat16().to(each) for each in results]
    return *results, *torch.autograd.grad(results, leaves, pulls)


def check(ours, definition, *inputs, roundings=2):
    """Each rounding on the way may add half of eps to the relative error."""
    for found, expected in zip(
        gradients(ours, inputs), gradients(definition, [x.double() for x in inputs]), strict=True
    ):
        assert found.shape == expected.shape
        assert (found - expected).norm() <= roundings * max(
            torch.finfo(inputs[0].dtype).eps / 2, 3e-7
        ) * expected.norm()


@pytest.mark.parametrize("shape", [(2, 20, 40), pytest.param((40,), marks=pytest.mark.full)])
def test_matmul(shape):
    check(ops.matmul, torch.matmul, normal(*shape), normal(40, 24))


SHAPES = [((3, 50, 100), torch.float16), ((2, 9000), torch.float32)]


@pytest.mark.parametrize(
    ("shape", "dtype"), [*SHAPES, pytest.param((70, 4096), torch.bfloat16, marks=pytest.mark.full)]
)
def test_softmax_and_the_norms(shape, dtype):
    x, (weight, bias) = normal(*shape, dtype=dtype) + 1, normal(2, shape[-1], dtype=dtype)
    check(ops.softmax, lambda x: x.softmax(-1), x)
    check(ops.rms_norm, lambda x, w: functional.rms_norm(x, w.shape, w, 1e-6), x, weight)
    check(ops.layer_norm, lambda x, w, b: functional.layer_norm(x, w.shape, w, b), x, weight, bias)


def test_a_norm_with_a_residual_and_an_offset_or_in_place():
    x, residual, weight = normal(5, 100), normal(5, 100), normal(100)
    check(
        lambda x, r, w: ops.rms_norm(x, w, residual=r, weight_offset=1.0),
        lambda x, r, w: (functional.rms_norm(x + r, w.shape, w + 1, 1e-6), x + r),
        *(x, residual, weight),
    )
    check(lambda x: ops.layer_norm(y := x.clone(), out=y), lambda x: functional.layer_norm(x, [100]), x)
    with pytest.raises(ArgumentError, match=r"out must be torch.float16 of shape \(1, 100\)"):
        ops.softmax(x[:1].requires_grad_(), out=residual)


def test_attention_with_sinks_and_its_logarithms(monkeypatch):
    monkeypatch.setenv("WARPYARD_TARGET", "sm_90a" if DEVICE == "cuda" else "sm_80")

    def definition(q, k, v, sinks):
        scores = (q @ k.mT / 8).masked_fill(torch.ones(40, 70, device=DEVICE).triu(31).bool(), -torch.inf)
        scores = torch.cat([scores, sinks[:, None, None].expand(2, 3, 40, 1)], 3)
        return scores.softmax(3)[..., :-1] @ v, scores.logsumexp(3)

    def ours(q, k, v, sinks):
        return ops.attention(q, k, v, causal=True, sinks=sinks, return_lse=True)

    check(ours, definition, normal(2, 40, 3, 64).transpose(1, 2), *normal(2, 2, 1, 70, 64), normal(3) + 2)


GATES = {
    "silu": lambda gate, up: functional.silu(gate) * up,
    "gelu": lambda gate, up: functional.gelu(gate) * up,
    "gelu_tanh": lambda gate, up: functional.gelu(gate, approximate="tanh") * up,
    "clamped_silu": lambda gate, up: gate.clamp(max=7) * (1.702 * gate.clamp(max=7)).sigmoid() * (up.clamp(-7, 7) + 1),
}


def test_the_input_and_the_bias_of_a_quantised_product():
    weight = ops.quantize(normal(72, 128), "int4")
    exact = weight.dequantize().double()
    check(lambda x, b: ops.quantized_matmul(x, weight, b), lambda x, b: x @ exact.T + b, normal(2, 3, 128), normal(72))


@pytest.mark.parametrize(
    "activation", [*(pytest.param(each, marks=pytest.mark.full) for each in list(GATES)[:3]), "clamped_silu"]
)
def test_a_gated_product_with_a_residual(activation):
    weight = ops.quantize(normal(128, 128) / 2, "int4")
    exact = weight.dequantize().double()
    check(
        lambda x, r: ops.quantized_matmul(x, weight, activation=activation, interleaved=True, residual=r),
        lambda x, r: GATES[activation](x @ exact[::2].T, x @ exact[1::2].T) + r,
        *(normal(6, 128), normal(6, 64)),
        roundings=4,
    )


def test_experts_that_are_quantised_or_not():
    gate_up, choices = (
        ops.quantize(normal(3, 128, 64) / 8, "int4"),
        torch.tensor([[2, 0], [0, -1], [1, 3], [2, 1]]).to(DEVICE),
    )
    exact, starts = gate_up.dequantize().double(), torch.tensor([1, 3, 3, 7], device=DEVICE)

    def layer(x, down, bias, shares):
        hidden = GATES["silu"](*(x @ exact.mT).chunk(2, -1))
        weights = ((choices == torch.arange(3, device=DEVICE)[:, None, None]) * shares).sum(2, keepdim=True)
        return ((hidden @ down.mT + bias[:, None]) * weights).sum(0)

    def grouped(x, weight, bias):
        return functional.pad(torch.cat([x[1:3] @ weight[0].T + bias[0], x[3:7] @ weight[2].T + bias[2]]), (0, 0, 1, 1))

    down, bias = normal(3, 64, 64) / 8, normal(3, 64)
    check(lambda x, w, b: ops.grouped_matmul(x, w, starts, b), grouped, normal(8, 64), down, bias)
    check(
        lambda x, w, b, shares: ops.moe(x, gate_up, w, choices, shares, down_bias=b),
        layer,
        *(normal(4, 64), down, bias, normal(4, 2)),
        roundings=4,
    )


def test_what_has_no_gradient_says_so_in_the_backward_pass():
    q, pages = normal(1, 2, 64).requires_grad_(), normal(2, 1, 16, 2, 64)
    table, lengths = torch.tensor([[0]], device=DEVICE), torch.tensor([9], device=DEVICE)
    for name, result in {
        "paged_attention": ops.paged_attention(q, *pages, table, lengths),
        "rotate_and_append": ops.rotate_and_append(q, q, q, None, None, *pages, lengths, table),
    }.items():
        with pytest.raises(UnsupportedError, match=f"{name} has no gradient"):
            result.sum().backward()
    with torch.autograd.forward_ad.dual_level(), pytest.raises(UnsupportedError, match="no forward-mode"):
        ops.softmax(torch.autograd.forward_ad.make_dual(q.detach(), torch.ones_like(q)))

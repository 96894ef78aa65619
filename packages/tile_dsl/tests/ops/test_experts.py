"""`grouped_matmul` and `moe`, against a loop over the experts in float64."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from warpyard import launcher
from warpyard.core import ArgumentError
from warpyard.tile_dsl import ops
from warpyard.tile_dsl.dtypes import data_type
from warpyard.tile_dsl.ops.calls import prepared
from warpyard.tile_dsl.ops.products.experts import prepare_grouped
from warpyard.tile_dsl.ops.products.routing import Ranking

BF16 = ml_dtypes.bfloat16


@pytest.fixture(params=["hopper", "portable"])
def path(request, monkeypatch):
    if request.param == "portable":
        monkeypatch.setenv("WARPYARD_TARGET", "sm_80")


def normal(*shape, dtype=np.float16, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def call(operator, *arguments, **options):
    def placed(each):
        return launcher.to_device(each) if isinstance(each, np.ndarray) else each

    return operator(*map(placed, arguments), **{name: placed(each) for name, each in options.items()}).numpy()


def exact(weight):
    return (weight if isinstance(weight, np.ndarray) else weight.dequantize()).astype(np.float64)


def error(found, expected):
    return np.linalg.norm(found.astype(np.float64) - expected) / max(np.linalg.norm(expected), 1e-30)


def grouped(x, weight, borders, bias=None):
    matrices = exact(weight)
    expected = np.zeros((len(x), matrices.shape[1]))
    for expert, (first, end) in enumerate(zip(borders, borders[1:], strict=False)):
        expected[first:end] = x[first:end].astype(np.float64) @ matrices[expert].T + (
            0 if bias is None else bias[expert]
        )
    return expected


def check_grouped(x, weight, starts, bias=None, bound=2e-3):
    borders = np.maximum.accumulate(np.clip(starts, 0, len(x)))
    expected = grouped(x, weight, borders, bias)
    found = call(ops.grouped_matmul, x, weight, starts, bias, out=np.full(expected.shape, np.nan, x.dtype))
    assert error(found, expected) <= bound
    assert not found[: borders[0]].any() and not found[borders[-1] :].any()


@pytest.mark.parametrize("dtype", ["int4", pytest.param(None, marks=pytest.mark.full)])
def test_grouped(path, dtype):
    """Some experts are empty, one has several tiles, and K ends within a stage and is cut among blocks."""
    weight = normal(6, 70, 1160, seed=1)
    starts = np.array([0, 0, 1, 20, 20, 23, 23], np.int32)
    check_grouped(normal(23, 1160), ops.quantize(weight, dtype) if dtype else weight, starts, normal(6, 70))


@settings(max_examples=12, derandomize=True, deadline=None)
@given(st.lists(st.integers(-3, 12) | st.sampled_from([-(2**63), 2**32 + 3, 2**63 - 1]), min_size=4, max_size=4))
def test_any_starts_stay_inside_the_arrays(starts):
    """The emulator refuses an access outside an array."""
    check_grouped(normal(9, 128), ops.quantize(normal(3, 64, 128), "int4"), np.array(starts, np.int64))


def test_each_expert_has_its_own_order_and_global_scale(rng):
    orders = np.stack([rng.permutation(96) for _ in range(40)])
    codes, scales = rng.integers(0, 16, (40, 10, 96)), rng.uniform(1, 2, (40, 10, 6))
    weight = ops.from_codes(codes, scales, None, "float4_e2m1", 16, order=orders, global_scale=rng.random((40, 1)))
    check_grouped(normal(30, 96, dtype=BF16), weight, np.sort(rng.integers(0, 31, 41)), bound=1e-2)


def test_grouped_with_eight_bit_activations(path):
    """Each token holds whole numbers up to 127, which int8 keeps exactly."""
    x = np.random.default_rng(0).integers(-127, 128, (40, 256)).astype(np.float16)
    x[:, 0] = 127
    check_grouped(x, ops.quantize(normal(3, 70, 256), "int4", activations="int8"), np.array([0, 33, 33, 40]))


@pytest.mark.parametrize("m", [9, pytest.param(600, marks=pytest.mark.full)])
def test_grouped_in_fp8(m):
    """Each token holds halves up to 3.5, which fp8 keeps exactly."""
    x = np.random.default_rng(0).integers(-7, 8, (m, 300)).astype(np.float16) / 2
    x[:, 0] = 3.5
    weight = ops.quantize(normal(3, 70, 300), "float8_e4m3", activations="float8_e4m3")
    check_grouped(x, weight, np.array([0, m - 2, m - 2, m]))


@pytest.mark.parametrize(
    ("dtype", "activations", "m"),
    [
        ("float4_e2m1", None, 7),
        *(
            pytest.param(*case, marks=pytest.mark.full)
            for case in [("float4_e2m1", None, 19), (None, None, 19), ("int4", "int8", 19)]
        ),
    ],
)
def test_each_configuration_for_few_tokens_follows_new_starts(path, dtype, activations, m):
    """The starts decide where K is cut, so each launch meets a workspace that other cuts have used.

    The tokens are whole numbers up to 127, which int8 keeps exactly.
    """
    x, weight = np.random.default_rng(0).integers(-127, 128, (m, 1024)).astype(np.float16), normal(4, 130, 1024) / 8
    x[:, 0] = 127
    weight = ops.quantize(weight, dtype, 32, activations=activations) if dtype else weight
    held, spread, lone = weight if dtype else launcher.to_device(weight), [0, 1, 1, 3, m], [0, 0, m, m, m]
    tokens, starts = launcher.to_device(x), [launcher.to_device(np.int32(each)) for each in (spread, lone)]
    kernel, arguments = prepared(prepare_grouped, tokens, held, starts[0]).launches[-1]

    def product(config, starts):
        work = prepared(prepare_grouped, tokens, held, starts)
        *before, (usual, last) = work.launches
        for each, values in (*before, (usual.using(config=config), last)):
            each(*values)
        return work.result.numpy()

    configs = list(kernel.call(*arguments).configs())
    assert len(configs) > 1
    for config in configs:
        first, other, again = (product(config, starts[at]) for at in (0, 1, 0))
        assert error(first, grouped(x, weight, spread)) <= 2e-3
        assert error(other, grouped(x, weight, lone)) <= 2e-3
        assert first.tobytes() == again.tobytes()


def layer(x, gate_up, down, experts, shares, biases=(None, None), clamped=False):
    firsts, seconds, result = exact(gate_up), exact(down), np.zeros(x.shape)
    for (token, slot), expert in np.ndenumerate(experts):
        if 0 <= expert < len(firsts):
            both = firsts[expert] @ x[token].astype(np.float64) + (0 if biases[0] is None else biases[0][expert])
            if clamped:
                gate, up = np.minimum(both[::2], 7), np.clip(both[1::2], -7, 7)
                inner = gate / (1 + np.exp(-1.702 * gate)) * (up + 1)
            else:
                gate, up = np.split(both, 2)
                inner = gate / (1 + np.exp(-gate)) * up
            made = seconds[expert] @ inner + (0 if biases[1] is None else biases[1][expert])
            result[token] += float(shares[token, slot]) * made
    return result


@pytest.mark.parametrize(
    ("dtype", "inner", "activations"),
    [
        pytest.param("int4", 64, None, marks=pytest.mark.full),
        (None, 40, None),
        pytest.param("uint4", 40, "int8", marks=pytest.mark.full),
    ],
)
def test_moe(path, dtype, inner, activations, rng):
    """Choices repeat, and some name no expert; those have shares that would spoil the result."""
    weights = [normal(5, 2 * inner, 136, seed=1) / 8, normal(5, 136, inner, seed=2) / 8]
    weights = [ops.quantize(each, dtype, 32, activations=activations) if dtype else each for each in weights]
    x, experts, shares = normal(7, 136), rng.integers(0, 4, (7, 3)), rng.random((7, 3), np.float32)
    experts[2], experts[4, 1], shares[2] = (-1, 5, 2**32 + 1), 2**40, np.nan
    found = call(ops.moe, x, *weights, experts, shares)
    assert error(found, layer(x, *weights, experts, shares)) <= (2e-2 if activations else 2e-3)
    assert not found[2].any()


def test_moe_as_gpt_oss_has_it(rng):
    gate_up, down = (ops.quantize(normal(*shape) / 2, "float4_e2m1", 32) for shape in [(4, 192, 96), (4, 96, 96)])
    x, residual, first, second = (
        normal(*shape, dtype=BF16, seed=at) for at, shape in enumerate([(5, 96), (5, 96), (4, 192), (4, 96)])
    )
    experts, shares = rng.integers(0, 4, (5, 2), np.int32), rng.random((5, 2)).astype(BF16)
    options = {"gate_up_bias": first, "down_bias": second, "interleaved": True, "residual": residual * BF16(16)}
    found = call(ops.moe, x, gate_up, down, experts, shares, "clamped_silu", **options)
    expected = layer(x, gate_up, down, experts, shares, (exact(first), exact(second)), True) + 16 * exact(residual)
    assert error(found, expected) <= 1e-2


@pytest.mark.parametrize(
    ("span", "count", "dtype"),
    [(256, 1, np.int32), (256, 700, np.int64), (2048, 2047, np.int32), (16384, 33001, np.int64)],
)
def test_each_choice_of_an_expert_gets_a_place_of_its_own(span, count, dtype, rng):
    """Expert 1 has all the early choices, 3 has none, and some choices name no expert."""
    limits = np.iinfo(dtype)
    chosen = rng.choice(np.array([0, 1, 2, 4, 4, 5, -1, limits.min, limits.max // 2 + 2], dtype), count)
    chosen[: count // 2 + 1] = 1
    starts, ranks = launcher.empty((6,), "int32"), launcher.to_device(np.full(count, -7, np.int32))
    Ranking(data_type(chosen.dtype.name), 5, span, True)(launcher.to_device(chosen), starts, ranks, count)
    sizes = [np.count_nonzero(chosen == expert) for expert in range(5)]
    assert starts.numpy().tolist() == np.cumsum([0, *sizes]).tolist()
    for expert, size in enumerate(sizes):
        assert sorted(ranks.numpy()[chosen == expert]) == list(range(size))


@pytest.mark.full
def test_moe_with_more_choices_than_one_pass_ranks(rng):
    weights = normal(3, 16, 8, seed=1), normal(3, 8, 8, seed=2)
    x, experts, shares = normal(2100, 8), rng.integers(-1, 4, (2100, 8)), rng.random((2100, 8))
    assert error(call(ops.moe, x, *weights, experts, shares), layer(x, *weights, experts, shares)) <= 2e-3


def test_no_tokens():
    weights, none = (normal(2, 16, 8), normal(2, 8, 8)), np.zeros((0, 2), np.int32)
    assert call(ops.moe, normal(0, 8), *weights, none, none.astype(np.float32)).shape == (0, 8)
    assert call(ops.grouped_matmul, normal(0, 8), weights[0], np.zeros(3, np.int32)).shape == (0, 16)


@pytest.mark.gpu
def test_a_captured_layer_follows_new_choices(rng):
    torch = pytest.importorskip("torch")
    weights = [ops.quantize(each / 16, "int4") for each in (normal(16, 512, 1024), normal(16, 1024, 256))]
    x, shares = normal(33, 1024), rng.random((33, 4), np.float32)
    experts, graph = torch.zeros(33, 4, dtype=torch.int64, device="cuda"), torch.cuda.CUDAGraph()
    arguments = torch.from_numpy(x).cuda(), *(each.to("cuda") for each in weights), experts, torch.tensor(shares).cuda()
    ops.moe(*arguments)
    with torch.cuda.graph(graph):
        found = ops.moe(*arguments)
    for most in (16, 2, 20):
        chosen = rng.integers(0, most, (33, 4))
        experts.copy_(torch.from_numpy(chosen))
        graph.replay()
        assert error(found.cpu().numpy(), layer(x, *weights, chosen, shares)) <= 2e-3


def test_bad_arguments_are_refused():
    x, gate_up, down = normal(4, 8), normal(2, 16, 8), normal(2, 8, 8)
    starts, experts, shares = np.array([0, 2, 4]), np.zeros((4, 2), np.int32), np.ones((4, 2), np.float32)
    for operator, arguments, message in [
        (ops.grouped_matmul, (x, gate_up, starts[:2]), r"starts must be int32 or int64 of shape \(3,\)"),
        (ops.grouped_matmul, (x, gate_up, starts / 1), "starts must be"),
        (ops.grouped_matmul, (x, gate_up.astype(BF16), starts), "weight must be float16"),
        (ops.grouped_matmul, (x, gate_up[0], starts), "must be E x N x K"),
        (ops.grouped_matmul, (x, normal(1025, 1, 8), starts), "1 to 1024 experts"),
        (ops.grouped_matmul, (normal(4, 16), gate_up, starts), "K = 8"),
        (ops.grouped_matmul, (x, gate_up, starts, normal(16)), "bias must be"),
        (ops.quantized_matmul, (x, ops.quantize(gate_up, "int4")), "experts go to grouped_matmul"),
        (ops.moe, (x, gate_up, gate_up, experts, shares), r"it must be \(2, 8, 8\)"),
        (ops.moe, (x, gate_up, down, experts, experts), "shares has type int32"),
        (ops.moe, (x, gate_up, down, experts[:3], shares), "experts must be"),
        (ops.moe, (x, gate_up, down, experts, normal(4, 65)), "top_k"),
        (ops.moe, (x, gate_up, down, experts, shares, None), "needs an activation"),
    ]:
        with pytest.raises(ArgumentError, match=message):
            call(operator, *arguments)

import ml_dtypes
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from warpyard import launcher
from warpyard.core import ArgumentError
from warpyard.tile_dsl import ops
from warpyard.tile_dsl.dtypes import NARROW_TYPES, data_type

BF16 = ml_dtypes.bfloat16
TOLERANCE = {np.float16: 2e-3, BF16: 1e-2}


@pytest.fixture(params=["hopper", "ampere"])
def path(request, monkeypatch):
    if request.param == "ampere":
        monkeypatch.setenv("WARPYARD_TARGET", "sm_80")


def normal(*shape, dtype=np.float16, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def multiply(x, weight, bias=None):
    out = launcher.to_device(np.full((*x.shape[:-1], weight.shape[0]), np.nan, x.dtype))
    on_device = None if bias is None else launcher.to_device(bias)
    assert ops.quantized_matmul(launcher.to_device(x), weight, on_device, out=out) is out
    return out.numpy()


def check(x, weight, bias=None):
    expected = x.astype(np.float64) @ weight.dequantize().astype(np.float64).T
    expected += 0 if bias is None else bias.astype(np.float64)
    error = np.linalg.norm(multiply(x, weight, bias).astype(np.float64) - expected) / np.linalg.norm(expected)
    assert error <= TOLERANCE[x.dtype.type]


QUICK = {("int3b", np.float16), ("uint4b", BF16), ("float6_e3m2", np.float16), ("int8", BF16), ("float4_e2m1", BF16)}


@pytest.mark.parametrize(
    ("dtype", "wide"),
    [
        pytest.param(dtype, wide, marks=() if (dtype.name, wide) in QUICK else pytest.mark.full)
        for dtype in NARROW_TYPES
        for wide in TOLERANCE
    ],
    ids=lambda value: getattr(value, "__name__", str(value)),
)
def test_every_code_is_decoded_exactly(dtype, wide):
    """With scales that are powers of two, the identity picks out each weight and nothing needs rounding."""
    rng = np.random.default_rng(0)
    zeros = rng.integers(0, 2**dtype.nbits, (64, 4)) if dtype.is_unsigned_integer() else None
    if dtype.is_float():
        codes = rng.integers(0, dtype.max_code + 1, (64, 128)) | rng.integers(0, 2, (64, 128)) << dtype.nbits - 1
    else:
        codes = rng.integers(dtype.min_value, dtype.max_value + 1, (64, 128))
    scales = 2.0 ** rng.integers(-1, 1, (64, 4)) if dtype.exponent_nbits < 5 else np.ones((64, 4))
    weight = ops.from_codes(codes, scales, zeros, dtype, 32)
    for first in range(0, 128, 32):
        found = multiply(np.eye(128, dtype=wide)[first : first + 32], weight)
        np.testing.assert_array_equal(found.astype(np.float32), weight.dequantize().T[first : first + 32])


@pytest.mark.parametrize(
    ("m", "n", "k"), [(1, 192, 2048), (5, 33, 128), (16, 700, 1152), (64, 256, 1024), (300, 130, 1024)], ids=str
)
def test_shapes(path, m, n, k):
    check(normal(m, k), ops.quantize(normal(n, k, seed=1), "int4"))


@pytest.mark.parametrize(("group_size", "k"), [(32, 96), (64, 320), (256, 512), (None, 200), (None, 77)])
def test_groups_with_zero_points_bias_and_batches(group_size, k):
    weight = ops.quantize(normal(72, k, seed=1) + 0.5, "uint4", group_size)
    check(normal(2, 3, k, dtype=BF16), weight, normal(72, dtype=BF16) * BF16(8))


@pytest.mark.emulator
@pytest.mark.parametrize(("target", "dtype"), [("sm_80", "int3"), ("sm_86", "uint8"), ("sm_120", "float8_e4m3")])
def test_bfloat16_on_other_targets(target, dtype, monkeypatch):
    monkeypatch.setenv("WARPYARD_TARGET", target)
    check(normal(40, 256, dtype=BF16), ops.quantize(normal(70, 256, seed=1), dtype, 32))


@pytest.mark.full
def test_tuning_accepts_every_candidate():
    results = ops.tune_quantized_matmul(launcher.to_device(normal(3, 1024)), ops.quantize(normal(256, 1024), "int4"))
    assert len(results) == len(results.trials) > 1


@pytest.mark.emulator
def test_a_stored_weight_may_lie_at_any_address():
    torch = pytest.importorskip("torch")
    weight, x = ops.quantize(torch.from_numpy(normal(64, 128)), "int4"), torch.from_numpy(normal(3, 128))
    state = weight.state_dict()
    state["units"] = torch.cat([state["header"][:1], state["units"].flatten()])[1:].view_as(state["units"])
    moved = ops.QuantizedWeight.from_state_dict(state)
    assert torch.equal(ops.quantized_matmul(x, moved), ops.quantized_matmul(x, weight))


@pytest.mark.emulator
def test_out_with_gaps_is_refused():
    out = np.zeros((4, 128), np.float16)
    with pytest.raises(ArgumentError, match="contiguous"):
        ops.quantized_matmul(normal(4, 128), ops.quantize(normal(64, 128), "int4"), out=out[:, ::2])
    assert not out.any()


def test_more_tiles_than_blocks(path):
    check(normal(3, 1024), ops.quantize(normal(128 * 135, 1024, seed=1), "int2"))


@pytest.mark.full
@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    dtype=st.sampled_from(NARROW_TYPES),
    wide=st.sampled_from(list(TOLERANCE)),
    m=st.integers(1, 280),
    n=st.integers(1, 600),
    groups=st.integers(1, 12),
    group_size=st.sampled_from([32, 64, 128, None]),
)
@example(dtype=data_type("float4_e1m2"), wide=np.float16, m=1, n=1, groups=1, group_size=128)
def test_random_problems(dtype, wide, m, n, groups, group_size):
    """The terms of a lone sum may mostly cancel. It is held to their size, and to its own once they share a sign."""
    k = groups * (group_size or 101)
    x, weight = normal(m, k, dtype=wide), ops.quantize(normal(n, k, seed=1), dtype, group_size)
    bias = normal(n, dtype=wide)
    if m * n < 4:
        terms = x.astype(np.float64)[:, None] * weight.dequantize()
        exact = terms.sum(-1) + bias.astype(np.float64)
        error = np.linalg.norm(multiply(x, weight, bias).astype(np.float64) - exact)
        assert error <= TOLERANCE[wide] * max(np.linalg.norm(terms), np.linalg.norm(exact))
        x = np.copysign(x, weight.dequantize()[0]).astype(wide)
    check(x, weight, bias)


@pytest.mark.parametrize("dtype", ["int2", "uint4", "float4_e2m1"])
@pytest.mark.parametrize("spread", [60, 3000])
def test_small_groups_beside_an_outlier_stay_accurate(dtype, spread):
    """Only the small groups meet activations, and those are all positive, so that errors of a group add up."""
    weight, x = normal(64, 512, dtype=np.float32), np.abs(normal(4, 512))
    weight[:, :128] *= spread / 2
    x[:, :128] = 0
    check(x, ops.quantize(weight, dtype))


def test_rows_of_very_different_sizes():
    weight = ops.quantize(normal(64, 256, dtype=np.float32) * np.logspace(-20, 20, 64)[:, None], "int8")
    x = normal(8, 256, dtype=BF16)
    expected = x.astype(np.float64) @ weight.dequantize().astype(np.float64).T
    errors = np.linalg.norm(multiply(x, weight).astype(np.float64) - expected, axis=0)
    assert (errors <= 1e-2 * np.linalg.norm(expected, axis=0)).all()


def test_split_products_repeat_bit_for_bit(path):
    x, weight = normal(16, 4096), ops.quantize(normal(192, 4096), "int4")
    first = multiply(x, weight)
    for _ in range(3):
        np.testing.assert_array_equal(multiply(x, weight), first)


@pytest.mark.emulator
@pytest.mark.parametrize("m", [16, pytest.param(300, marks=pytest.mark.full)])
def test_no_races(path, m, monkeypatch):
    monkeypatch.setenv("WARPYARD_CHECK", "1")
    check(normal(m, 1024), ops.quantize(normal(130, 1024, seed=1), "int4"))


@pytest.mark.emulator
def test_numpy_views_and_empty_batches():
    weight, x = ops.quantize(normal(40, 128), "int4"), normal(5, 300)
    expected = ops.quantized_matmul(x[:, 1:129].copy(), weight)
    np.testing.assert_array_equal(ops.quantized_matmul(x[:, 1:129], weight), expected)
    np.testing.assert_allclose(ops.quantized_matmul(x[0, 1:129], weight), expected[0], rtol=2e-3, atol=1e-3)
    assert ops.quantized_matmul(np.zeros((2, 0, 128), np.float16), weight).shape == (2, 0, 40)


@pytest.mark.parametrize(
    "device", [pytest.param("cpu", marks=pytest.mark.emulator), pytest.param("cuda", marks=pytest.mark.gpu)]
)
def test_torch_tensors(device):
    torch = pytest.importorskip("torch")
    weight, x = torch.from_numpy(normal(96, 256)).to(device), torch.from_numpy(normal(256, 7)).to(device).T
    quantized = ops.quantize(weight, "int4")
    found = ops.quantized_matmul(x, quantized)
    assert (found.dtype, found.device.type) == (torch.float16, device)
    torch.testing.assert_close(found.float(), x.float() @ quantized.dequantize().T, rtol=2e-3, atol=3e-2)
    bias, dense = x[0, :96].contiguous(), x.contiguous()
    for scale in (1, 2, 4):  # Calls after the first skip the checks, but must see their own arguments.
        assert torch.equal(ops.quantized_matmul(dense * scale, quantized), found * scale)
    with pytest.raises(ArgumentError, match="bias must be"):
        ops.quantized_matmul(dense, quantized, bias[1:])
    memory = torch.cat([dense.flatten(), dense.new_zeros(found.numel())])
    inside, end = memory[: dense.numel()].view_as(dense), dense.numel()
    for _ in range(2):
        assert torch.equal(ops.quantized_matmul(inside, quantized, out=memory[end:].zero_().view_as(found)), found)
    with pytest.raises(ArgumentError, match="overlaps"):
        ops.quantized_matmul(inside, quantized, out=memory[end - 1 : -1].view_as(found))


@pytest.mark.gpu
@pytest.mark.parametrize("captured", [False, True])
def test_chains_on_two_streams_at_once(captured):
    """Each product reads the one before it, and cuts its tiles, so both dependent launch and the workspace matter."""
    torch = pytest.importorskip("torch")
    weight = ops.quantize(torch.from_numpy(normal(4096, 4096)).cuda() / 64, "int4")
    inputs = [torch.from_numpy(normal(16, 4096, seed=seed)).cuda() for seed in (0, 1)]

    def chain(x, pause=lambda: None):
        for _ in range(40):
            x = ops.quantized_matmul(x, weight)
            pause()
        return x

    expected = [chain(x, torch.cuda.synchronize) for x in inputs]
    streams, graphs, found = [torch.cuda.Stream() for _ in inputs], [torch.cuda.CUDAGraph() for _ in inputs], []
    for stream, graph, x in zip(streams, graphs, inputs, strict=True):
        with torch.cuda.graph(graph) if captured else torch.cuda.stream(stream):
            if not captured:
                torch.cuda._sleep(20_000_000)
            found.append(chain(x))
    for stream, graph in list(zip(streams, graphs, strict=True)) * 20 * captured:
        with torch.cuda.stream(stream):
            graph.replay()
    torch.cuda.synchronize()
    assert all(map(torch.equal, found, expected))


def test_bad_arguments_are_refused():
    weight, x = ops.quantize(normal(128, 128), "int4"), launcher.to_device(normal(4, 128))
    for arguments, message in [
        ({"x": launcher.empty((4, 128), "float32")}, "float16 or bfloat16"),
        ({"x": launcher.empty((4, 64), "float16")}, "K = 128"),
        ({"x": [1.0]}, "must be an array"),
        ({"weight": x}, "quantize or from_codes"),
        ({"bias": launcher.empty(5, "float16")}, "bias must be"),
        ({"bias": launcher.empty(128, "bfloat16")}, "bias must be"),
        ({"out": launcher.empty((4, 64), "float16")}, "out must be"),
        ({"out": x}, "overlaps"),
    ]:
        with pytest.raises(ArgumentError, match=message):
            ops.quantized_matmul(**{"x": x, "weight": weight, **arguments})

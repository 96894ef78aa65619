"""Products with each weight format, activation type and epilogue, against NumPy in float64."""

import math

import ml_dtypes
import numpy as np
import pytest

from warpyard import launcher
from warpyard.core import ArgumentError
from warpyard.tile_dsl import ops

BF16 = ml_dtypes.bfloat16
TOLERANCE = {np.float16: 2e-3, BF16: 1e-2}
NF4 = np.tan(np.linspace(-1.1, 1.2, 16)).astype(np.float32)
"""Like NF4, uneven and lopsided."""
QUICK = {("nvfp4", BF16), ("mxfp4", np.float16), ("distant zeros", BF16), ("table", BF16), ("order", np.float16)}
full = pytest.mark.full


@pytest.fixture(params=["hopper", "portable"])
def path(request, monkeypatch):
    if request.param == "portable":
        monkeypatch.setenv("WARPYARD_TARGET", "sm_89")


def normal(*shape, dtype=np.float16, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def multiply(x, weight, **options):
    placed = {name: launcher.to_device(v) if isinstance(v, np.ndarray) else v for name, v in options.items()}
    return ops.quantized_matmul(launcher.to_device(x), weight, **placed).numpy().astype(np.float64)


def assert_close(found, expected, wide, factor=1):
    assert found.shape == expected.shape
    assert np.linalg.norm(found - expected) <= factor * TOLERANCE[wide] * np.linalg.norm(expected)


def check(x, weight):
    assert_close(multiply(x, weight), x.astype(np.float64) @ weight.dequantize().astype(np.float64).T, x.dtype.type)


def formats(rng, n, k):
    def table(group_size, low=0.5, high=2):
        return rng.uniform(low, high, (n, -(-k // group_size))).astype(np.float32)

    codes = rng.integers(0, 16, (n, k))
    return {
        "short group": lambda: ops.from_codes(codes - 8, table(128), None, "int4"),
        "nvfp4": lambda: ops.from_codes(codes, table(16), None, "float4_e2m1", 16, global_scale=0.37),
        "mxfp4": lambda: ops.from_codes(codes, 2 ** table(32, -9, 0).round(), None, "float4_e2m1", 32),
        "fractional zeros": lambda: ops.from_codes(codes, table(64), table(64, 6, 9), "uint4", 64),
        "distant zeros": lambda: ops.from_codes(codes, table(32), table(32, -400, 400), "uint4", 32),
        "table": lambda: ops.from_codes(codes, table(64), None, "uint4", 64, table=NF4 * 3),
        "order": lambda: ops.from_codes(
            codes, table(32), table(32, 0, 16).round(), "uint4", 32, order=rng.permutation(k)
        ),
        "searched": lambda: ops.quantize(normal(n, k), "uint2", 16, "search"),
    }


@pytest.mark.parametrize(
    ("name", "wide"),
    [
        pytest.param(name, wide, marks=() if (name, wide) in QUICK else full)
        for name in formats(np.random.default_rng(0), 1, 1)
        for wide in TOLERANCE
    ],
)
def test_formats(name, wide, rng):
    check(normal(5, 328, dtype=wide), formats(rng, 70, 328)[name]())


@pytest.mark.parametrize("name", [pytest.param("nvfp4", marks=full), pytest.param("table", marks=full), "order"])
def test_formats_with_rows_that_tma_cannot_copy(name, rng):
    check(normal(5, 131, dtype=BF16), formats(rng, 70, 131)[name]())


@pytest.mark.parametrize(
    ("dtype", "spread", "wide"),
    [
        ("float8_e5m2", 1e6, np.float16),
        ("float4_e2m1", 1e6, np.float16),
        ("uint4", 1e20, BF16),
        *[
            pytest.param(dtype, 10.0**power, wide, marks=full)
            for dtype in ("int2", "int8", "uint3", "float4_e2m1", "float6_e3m2", "float8_e4m3", "float8_e5m2")
            for power in (3, 4, 5, 6, 9, 20)
            for wide in TOLERANCE
        ],
    ],
)
def test_the_bound_holds_however_far_apart_the_scales_of_a_row_lie(dtype, spread, wide):
    """Only the small groups meet activations."""
    weight, x = normal(64, 256, dtype=np.float32), normal(4, 256, dtype=wide)
    weight[:, 128:] *= spread
    x[:, 128:] = 0
    check(x, ops.quantize(weight, dtype, 32))


def rounded_tokens(x, activations):
    """Each token as the product sees it."""
    x, top = x.astype(np.float32), np.float32(127 if activations == "int8" else 448)
    peaks = np.maximum(np.abs(x).max(-1, keepdims=True), np.float32(1e-30))
    steps = x * (top / peaks)
    codes = np.rint(steps) if activations == "int8" else steps.astype(ml_dtypes.float8_e4m3fn)
    return codes.astype(np.float64) * (peaks / top)


@pytest.mark.parametrize(
    ("activations", "dtype", "group_size"),
    [
        ("float8_e4m3", "int4", 128),
        ("int8", "uint4", 64),
        pytest.param("float8_e4m3", "float8_e4m3", None, marks=full),
        pytest.param("int8", "int8", None, marks=full),
        *[
            pytest.param("float8_e4m3", dtype, group_size, marks=full)
            for dtype in ("float8_e4m3", "float4_e2m1", "float6_e2m3", "float6_e3m2", "uint4", "int3", "uint1")
            for group_size in (32, 128)
        ],
        *[pytest.param("int8", dtype, 32, marks=full) for dtype in ("int2", "int3", "int4", "int6", "uint7")],
    ],
)
def test_eight_bit_activations(path, activations, dtype, group_size):
    """Against the rounded tokens the usual bound holds, and rounding them costs what the manual says."""
    x, weight = normal(11, 331), ops.quantize(normal(70, 331, seed=1), dtype, group_size, activations=activations)
    x *= np.logspace(-2, 2, 11, dtype=np.float16)[:, None]
    x[3] = 0
    found, exact = multiply(x, weight), weight.dequantize().astype(np.float64)
    for row, expected in zip(found, rounded_tokens(x, activations) @ exact.T, strict=True):
        assert_close(row, expected, np.float16)
    x = x.astype(np.float64)
    peaks = np.abs(x).max(-1, keepdims=True)
    slips = peaks / 254 + 0 * x if activations == "int8" else np.maximum(np.abs(x) / 16, peaks / 448 / 1024)
    assert (np.abs(found - x @ exact.T) <= (slips + 2e-3 * np.abs(x)) @ np.abs(exact.T)).all()


@pytest.mark.parametrize("activations", ["float8_e4m3", "int8"])
def test_long_positive_sums_keep_their_bits(activations):
    """Hopper's fp8 tensor cores drop low bits as a sum grows, which terms of one sign show best."""
    k = 16384 + 256
    dtype = "int8" if activations == "int8" else "float8_e4m3"
    x, weight = np.abs(normal(2, k)), ops.quantize(np.abs(normal(8, k)), dtype, None, activations=activations)
    assert_close(multiply(x, weight), rounded_tokens(x, activations) @ weight.dequantize().T, np.float16)


@pytest.mark.parametrize(("m", "group_size", "activation"), [(5, None, None), (70, 32, None), (70, None, "silu")])
def test_fp8_weights_meet_fp8_tokens(path, m, group_size, activation):
    """Large tiles on Hopper leave the weights in shared memory, and all others load them."""
    weight = ops.quantize(normal(256, 331, seed=1) / 8, "float8_e4m3", group_size, activations="float8_e4m3")
    x = normal(m, 331)
    both = rounded_tokens(x, "float8_e4m3") @ weight.dequantize().T
    expected = gated(both, activation, False) if activation else both
    assert_close(multiply(x, weight, activation=activation), expected, np.float16)


def test_a_token_that_is_not_finite_spoils_only_itself():
    x, weight = normal(11, 331), ops.quantize(normal(70, 331), "int8", None, activations="int8")
    x[1, 5], x[4, 300] = np.nan, np.inf
    assert np.isfinite(multiply(x, weight)).any(1).tolist() == [row not in (1, 4) for row in range(11)]


@pytest.mark.emulator
def test_fp8_is_refused_where_there_are_no_such_tensor_cores(monkeypatch):
    monkeypatch.setenv("WARPYARD_TARGET", "sm_80")
    with pytest.raises(ArgumentError, match="sm_80 has no fp8"):
        multiply(normal(1, 128), ops.quantize(normal(8, 128), "int4", activations="float8_e4m3"))


def gated(both, activation, interleaved, limit=7.0, alpha=1.702):
    gate, up = (both[..., ::2], both[..., 1::2]) if interleaved else np.split(both, 2, -1)
    if activation == "clamped_silu":
        gate, up = np.minimum(gate, limit), np.clip(up, -limit, limit) + 1
    share = {
        "silu": lambda: (1 + np.tanh(gate / 2)) / 2,
        "gelu": lambda: (1 + np.vectorize(math.erf)(gate / math.sqrt(2))) / 2,
        "gelu_tanh": lambda: (1 + np.tanh(math.sqrt(2 / math.pi) * (gate + 0.044715 * gate**3))) / 2,
        "clamped_silu": lambda: (1 + np.tanh(alpha * gate / 2)) / 2,
    }
    return gate * share[activation]() * up


@pytest.mark.parametrize(
    ("activation", "interleaved", "m", "n", "dtype"),
    [
        ("silu", False, 3, 384, "uint4"),
        ("gelu", True, 3, 70, "int4"),
        ("gelu_tanh", False, 3, 70, "int4"),
        pytest.param("clamped_silu", False, 70, 128, "float4_e2m1", marks=full),
        pytest.param(None, False, 70, 131, "int4", marks=full),
    ],
)
def test_epilogues(path, activation, interleaved, m, n, dtype):
    x, weight, bias = normal(m, 1024), ops.quantize(normal(n, 1024, seed=1) / 16, dtype, 32), normal(n)
    expected = x.astype(np.float64) @ weight.dequantize().T + bias
    if activation:
        expected = gated(expected, activation, interleaved, 2.5, 1.3)
    residual = normal(*expected.shape)
    options = {"activation": activation, "interleaved": interleaved, "limit": 2.5, "alpha": 1.3}
    assert_close(multiply(x, weight, bias=bias, residual=residual, **options), expected + residual, np.float16)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"activation": "relu"}, "use one of 'silu'"),
        ({"interleaved": True}, "needs an activation"),
        ({"activation": "clamped_silu", "limit": -1}, "positive numbers"),
        ({"activation": "silu"}, "has 7 rows"),
        ({"residual": np.zeros((2, 8), np.float16)}, "residual must be"),
    ],
)
def test_bad_epilogues_are_refused(options, message):
    with pytest.raises(ArgumentError, match=message):
        multiply(normal(2, 128), ops.quantize(normal(7, 128), "int4"), **options)

import hashlib

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from warpyard.core import ArgumentError, ArtifactError
from warpyard.tile_dsl import ops
from warpyard.tile_dsl.dtypes import NARROW_TYPES, data_type

INTEGERS = [t for t in NARROW_TYPES if t.is_integer()]
FLOATS = [t for t in NARROW_TYPES if t.is_float()]


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float16)


def magnitudes(dtype):
    """The non-negative values of a narrow float, from its definition."""
    bias, steps = 2 ** (dtype.exponent_nbits - 1) - 1, 2**dtype.mantissa_nbits
    values = [
        (f / steps + (e > 0)) * 2.0 ** (max(e, 1) - bias) for e in range(2**dtype.exponent_nbits) for f in range(steps)
    ]
    return np.array([value for value in values if value <= float(dtype.max_value)])


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
@pytest.mark.parametrize("group_size", [32, 128, None])
def test_integers_round_to_nearest(dtype, group_size):
    weight = normal(70, 384)
    groups = weight.astype(np.float32).reshape(70, -1, group_size or 384)
    if dtype.is_signed_integer():
        low, high = -(2 ** (dtype.nbits - 1)), 2 ** (dtype.nbits - 1) - 1
        scale = (np.abs(groups).max(-1, keepdims=True).astype(float) / max(high, 1)).astype(np.float16)
        zero = 0
    else:
        low, high = 0, 2**dtype.nbits - 1
        scale = (np.ptp(groups.astype(float), axis=-1, keepdims=True) / high).astype(np.float16)
        zero = np.rint(-groups.min(-1, keepdims=True) / scale)
    expected = (np.clip(np.rint(groups / scale) + zero, low, high) - zero) * scale
    np.testing.assert_array_equal(ops.quantize(weight, dtype, group_size).dequantize(), expected.reshape(70, 384))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_floats_round_to_nearest(dtype):
    weight = normal(9, 256).astype(np.float32)
    quantized = ops.quantize(weight, dtype, 64)
    scales = np.repeat(quantized.scales(), 64, axis=1)
    largest = np.abs(weight).reshape(9, 4, 64).max(-1)
    np.testing.assert_allclose(quantized.scales() * float(dtype.max_value), largest, rtol=2**-11)
    steps, levels = weight / scales, magnitudes(dtype)
    np.testing.assert_array_equal(
        np.abs(quantized.dequantize() / scales - steps), np.abs(np.abs(steps)[..., None] - levels).min(-1)
    )


@pytest.mark.parametrize("name", ["float4_e2m1", "float6_e3m2", "float6_e2m3", "float8_e4m3"])
def test_float_ties_agree_with_ml_dtypes(name):
    levels = magnitudes(data_type(name))
    ties = (levels[1:] + levels[:-1]) / 2
    weight = np.concatenate([levels, ties, -ties])[None].astype(np.float32)
    expected = weight.astype(getattr(ml_dtypes, name + "fn")).astype(np.float32)
    np.testing.assert_array_equal(ops.quantize(weight, name, None).dequantize(), expected)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    dtype=st.sampled_from(NARROW_TYPES),
    rows=st.integers(1, 130),
    count=st.integers(1, 5),
    group_size=st.sampled_from([32, 64, 128, 256, None]),
    scale_type=st.sampled_from([np.float16, ml_dtypes.bfloat16, np.float32]),
    with_zeros=st.booleans(),
)
def test_codes_are_taken_unchanged(dtype, rows, count, group_size, scale_type, with_zeros):
    rng = np.random.default_rng(rows)
    columns, groups = (count * group_size, count) if group_size else (count * 61, 1)
    scales = (rng.standard_normal((rows, groups)) * 0.01).astype(scale_type)
    zeros = None
    if dtype.is_float():
        levels = magnitudes(dtype)
        sizes, signs = rng.integers(0, len(levels), (rows, columns)), rng.integers(0, 2, (rows, columns))
        codes, values = sizes | signs << dtype.nbits - 1, levels[sizes] * (1 - 2 * signs)
    else:
        codes = values = rng.integers(dtype.min_value, dtype.max_value + 1, (rows, columns))
        if with_zeros:
            zeros = rng.integers(dtype.min_value, dtype.max_value + 2, (rows, groups))
            values = codes - np.repeat(zeros, columns // groups, axis=1)
    quantized = ops.from_codes(codes, scales, zeros, dtype, group_size)
    for weight in (quantized, ops.QuantizedWeight.from_state_dict(quantized.state_dict())):
        np.testing.assert_array_equal(weight.codes(), codes)
        np.testing.assert_array_equal(weight.scales(), scales.astype(np.float32))
        expected = values.astype(np.float32) * np.repeat(scales.astype(np.float32), columns // groups, axis=1)
        np.testing.assert_array_equal(weight.dequantize(), expected)


@pytest.mark.parametrize("dtype", ["int3", "uint4", "float6_e3m2"])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_torch_packs_the_same_bits_as_numpy(dtype, device):
    torch = pytest.importorskip("torch")
    weight = normal(256, 100).T
    expected, found = ops.quantize(weight, dtype, 64), ops.quantize(torch.from_numpy(weight).to(device), dtype, 64)
    for name, array in expected.state_dict().items():
        np.testing.assert_array_equal(found.state_dict()[name].cpu().numpy(), array)
    assert found.dequantize(torch.float16).device.type == device
    np.testing.assert_array_equal(found.dequantize().cpu().numpy(), expected.dequantize())


@pytest.mark.parametrize("dtype", ["int4", "uint4", "float4_e2m1"])
@pytest.mark.parametrize("size", [0.0, 1e-30, 1e30])
def test_weights_of_any_magnitude(dtype, size):
    weight = normal(4, 128).astype(np.float32) * np.float32(size)
    np.testing.assert_allclose(ops.quantize(weight, dtype).dequantize(), weight, atol=0.6 * size, rtol=0)


@pytest.mark.parametrize(
    ("given", "name"),
    [("int4", "int4b"), ("u3", "uint3b"), (np.int8, "int8"), (ml_dtypes.float8_e4m3fn, "float8_e4m3")],
    ids=str,
)
def test_types_have_several_spellings(given, name):
    assert ops.quantize(normal(1, 128), given).dtype == data_type(name)


def test_state_dict_goes_through_safetensors(tmp_path):
    safetensors = pytest.importorskip("safetensors.numpy")
    quantized = ops.quantize(normal(33, 192), "uint5", 64)
    safetensors.save_file(quantized.state_dict(), tmp_path / "poids é.safetensors")
    loaded = ops.QuantizedWeight.from_state_dict(safetensors.load_file(tmp_path / "poids é.safetensors"))
    assert repr(loaded) == "QuantizedWeight(33 x 192, uint5b, group_size=64)"
    np.testing.assert_array_equal(loaded.dequantize(), quantized.dequantize())


def test_packing_version_1_never_changes():
    """Stored weights depend on these bytes. A different packing needs a new version, and a migration from this one."""
    digest = hashlib.sha256()
    counting = np.arange(70 * 192).reshape(70, 192) * 7919 % 65521
    scales = (1 + counting[:, :3] % 50).astype(np.float16) / 64
    for dtype in sorted(NARROW_TYPES, key=str):
        if dtype.is_float():
            codes = counting % (dtype.max_code + 1) | counting % 3 // 2 << dtype.nbits - 1
        else:
            codes = counting % 2**dtype.nbits + dtype.min_value
        zeros = codes[:, :3] if dtype.is_unsigned_integer() else None
        for name, array in ops.from_codes(codes, scales, zeros, dtype, 64).state_dict().items():
            digest.update(name.encode() + array.tobytes())
    assert digest.hexdigest() == "f77c8fabb0f79b71a92753d771bc4df371549633a659f6059fae90bc8a85a345"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: state.pop("gains"), "no 'gains'"),
        (lambda state: state["header"].__setitem__(0, 2), "version 2"),
        (lambda state: state["header"].__setitem__(2, 9), "damaged"),
        (lambda state: state.update(header=state["header"][:3]), "damaged"),
        (lambda state: state.update(units=state["units"][..., :-1]), "damaged"),
    ],
)
def test_bad_state_is_refused(change, message):
    state = ops.quantize(normal(8, 128), "int4").state_dict()
    change(state)
    with pytest.raises(ArtifactError, match=message):
        ops.QuantizedWeight.from_state_dict(state)


CODES, ONES = np.zeros((4, 128), np.int32), np.ones((4, 1))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.quantize(normal(4, 128), "float16"), "1 to 8 bits"),
        (lambda: ops.quantize(normal(4, 192), "int4"), "does not divide K = 192"),
        (lambda: ops.quantize(normal(4, 192), "int4", 48), "group_size is 48"),
        (lambda: ops.quantize(normal(128), "int4"), "N x K"),
        (lambda: ops.quantize(normal(0, 128), "int4"), "N x K"),
        (lambda: ops.quantize(np.full((4, 128), np.nan), "int4"), "NaN"),
        (lambda: ops.quantize(CODES, "int4"), "from_codes"),
        (lambda: ops.quantize([[1.0]], "int4"), "must be an array"),
        (lambda: ops.from_codes(CODES + 8, ONES, None, "int4"), "-8 to 7"),
        (lambda: ops.from_codes(CODES + 0.5, ONES, None, "int4"), "give integers"),
        (lambda: ops.from_codes(CODES + 127, ONES, None, "float8_e4m3"), "NaN"),
        (lambda: ops.from_codes(CODES, ONES.T, None, "int4"), "scales has shape"),
        (lambda: ops.from_codes(CODES, ONES * np.inf, None, "int4"), "infinity"),
        (lambda: ops.from_codes(CODES, ONES, ONES / 2, "uint4"), "whole numbers"),
        (lambda: ops.from_codes(CODES, ONES, ONES * 17, "uint4"), "0 to 16"),
        (lambda: ops.from_codes(CODES, ONES, ONES, "float4_e2m1"), "no zero points"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ArgumentError, match=message):
        call()

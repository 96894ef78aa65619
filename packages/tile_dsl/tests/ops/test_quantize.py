import hashlib

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from warpyard.core import ArgumentError, ArtifactError
from warpyard.tile_dsl import ops
from warpyard.tile_dsl.dtypes import NARROW_TYPES, data_type
from warpyard.tile_dsl.ops.lowbit.quantize import concatenate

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


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    kind=st.sampled_from(["int3", "uint4", "float4_e2m1", "table"]),
    shape=st.tuples(st.integers(0, 3), st.integers(1, 70), st.integers(1, 600)),
    group_size=st.sampled_from([16, 32, 128, 256]),
    spread=st.sampled_from([1, 12]),
    ordered=st.booleans(),
    as_torch=st.booleans(),
)
def test_every_format_is_held_exactly(kind, shape, group_size, spread, ordered, as_torch):
    """Experts, short groups, tables, fractional zeros, far-flung scales and orders, in any mixture."""
    rng, shape = np.random.default_rng(shape), shape if shape[0] else shape[1:]
    by_group, group = (*shape[:-1], -(-shape[-1] // group_size)), np.arange(shape[-1]) // group_size
    scales = (rng.choice([-1, 1], by_group) * 10 ** rng.uniform(-spread, spread, by_group)).astype(np.float32)
    codes = rng.integers(-4, 4, shape) if kind == "int3" else rng.integers(0, 16, shape)
    zeros = rng.uniform(-3, 20, by_group).astype(np.float32) if "int" in kind else None
    table = rng.standard_normal(16).astype(np.float32) if kind == "table" else None
    levels = np.arange(16, dtype=np.uint8).view(ml_dtypes.float4_e2m1fn).astype(np.float32) if table is None else table
    expected = (levels[codes] if zeros is None else codes.astype(np.float32) - zeros[..., group]) * scales[..., group]
    order = rng.permuted(np.broadcast_to(np.arange(shape[-1]), shape[:-2] + shape[-1:]), axis=-1) if ordered else None
    if ordered:
        np.put_along_axis(expected, order[..., None, :], expected.copy(), -1)
    given_codes = pytest.importorskip("torch").from_numpy(codes) if as_torch else codes
    made = ops.from_codes(given_codes, scales, zeros, kind.replace("table", "uint4"), group_size, None, table, order)
    stored = ops.QuantizedWeight.from_state_dict(made.state_dict())
    for weight in (made, stored, ops.QuantizedWeight.rebuilt(made.form, made.arrays)):
        np.testing.assert_array_equal(weight.codes(), codes)
        np.testing.assert_array_equal(weight.dequantize(), expected)


def test_nvfp4_needs_no_second_copy_of_its_scales():
    scales = np.random.default_rng(0).uniform(8, 448, (5, 4)).astype(ml_dtypes.float8_e4m3fn)
    weight = ops.from_codes(np.full((5, 64), 2), scales, None, "float4_e2m1", 16, global_scale=0.0123)
    assert set(weight.arrays) == {"units", "gains"}
    np.testing.assert_array_equal(weight.dequantize()[:, ::16], scales.astype(np.float32) * np.float32(0.0123))


def test_experts_and_short_groups_round_as_their_parts_do():
    weight = normal(3, 10, 200)
    parts = [[ops.quantize(part, "uint3", None).dequantize() for part in np.split(e, [128], 1)] for e in weight]
    np.testing.assert_array_equal(ops.quantize(weight, "uint3").dequantize(), [np.hstack(each) for each in parts])


@pytest.mark.parametrize(("rows", "sizes"), [(64, (1, 1)), (10, (1, 1)), (64, (1, 1000))])
def test_joined_weights_keep_their_values(rows, sizes):
    """The last pair differ in their encoding, since one of them needs zero points."""
    parts = [ops.quantize(normal(rows, 256, seed=size) * np.repeat([1, size], 128), "int4") for size in sizes]
    np.testing.assert_array_equal(concatenate(parts).dequantize(), np.vstack([each.dequantize() for each in parts]))
    with pytest.raises(ArgumentError, match="cannot be joined"):
        concatenate([parts[0], ops.quantize(normal(rows, 256), "int4", 64)])


def squared_errors(weight, quantized, group_size):
    return ((quantized.dequantize() - weight.astype(np.float64)) ** 2).reshape(-1, group_size).sum(-1)


@pytest.mark.parametrize("dtype", NARROW_TYPES, ids=str)
def test_search_is_never_worse_than_nearest(dtype):
    weight = np.random.default_rng(0).standard_t(3, (24, 128)).astype(np.float32)
    weight[0], weight[1], weight[2], weight[3], weight[4] = (
        0,
        3,
        np.abs(weight[2]) + 9,
        weight[3] / 1e30,
        weight[4] * 1e30,
    )
    plain, found = (squared_errors(weight, ops.quantize(weight, dtype, 32, way), 32) for way in ("nearest", "search"))
    assert (found <= plain * 1.0001).all()
    assert found[20:].sum() < 0.98 * plain[20:].sum()


@pytest.mark.parametrize("dtype", ["int2", "int4", "uint1", "uint2"])
def test_search_comes_near_the_best_of_a_fine_grid(dtype):
    weight, narrow = normal(16, 64).astype(np.float32), data_type(ops.quantize(normal(1, 8), dtype).dtype.name)
    scales = np.linspace(-2.5, 2.5, 500)[:, None, None, None]
    zeros = np.linspace(0, narrow.max_value, 25)[:, None, None] if dtype[0] == "u" else np.zeros((1, 1, 1))
    levels = np.clip(np.rint(weight / scales + zeros), narrow.min_value, narrow.max_value)
    best = (((levels - zeros) * scales - weight) ** 2).sum(-1).min((0, 1))
    assert squared_errors(weight, ops.quantize(weight, dtype, 64, "search"), 64).sum() <= 1.04 * best.sum()


def test_version_1_with_far_flung_scales_is_packed_again():
    """That version kept 11 bits of such scales, or none, beside the exact ones."""
    codes, scales = np.random.default_rng(0).integers(0, 16, (8, 256)), np.ones((8, 2), np.float32)
    state = ops.from_codes(codes, scales, None, "float4_e2m1").state_dict()
    state["fine_scales"] = scales * np.float32([1e-12, 1])
    state["units"][0, :, -32:] = 0
    weight = ops.QuantizedWeight.from_state_dict(state)
    assert state["header"][0] == 1 and weight.encoding.wide_scales
    expected = codes.astype(np.uint8).view(ml_dtypes.float4_e2m1fn) * np.repeat(state["fine_scales"], 128, 1)
    np.testing.assert_array_equal(weight.dequantize(), expected)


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


def test_packing_version_2_never_changes():
    digest = hashlib.sha256()
    counting = np.arange(2 * 70 * 200).reshape(2, 70, 200) * 7919 % 65521
    codes, numbers = counting % 16, (1 + counting % 50).astype(np.float32)
    for weight in [
        ops.from_codes(codes, numbers[..., :13], None, "float4_e2m1", 16, global_scale=0.375),
        ops.from_codes(
            codes[0], np.ldexp(1.0, counting[0, :, :2] % 50), numbers[1, :, :2] / 7, "uint4", order=np.arange(200)[::-1]
        ),
        ops.from_codes(codes[0], numbers[0, :, :4], None, "uint4", 64, table=np.arange(16) ** 2 - 70),
        ops.from_codes(codes - 8, numbers[..., :2], None, "int4", activations="int8"),
    ]:
        for name, array in weight.state_dict().items():
            digest.update(name.encode() + array.tobytes())
    assert digest.hexdigest() == "6b86bbc70c014d078b532cb99968919aba7ab9fd4517f6851c818c53806709c4"


def test_packing_version_3_lies_as_tensor_cores_read_it():
    """Every 16 bytes are of one row, and every line has the even or the odd rows of 16."""
    codes = np.arange(70 * 200).reshape(70, 200) * 7919 % 65521 % 127
    state = ops.from_codes(codes, np.ones((70, 2)), None, "float8_e4m3", activations="float8_e4m3").state_dict()
    assert state["header"].tolist() == [3, 2, 8, 4, 70, 200, 128, 0, 0, 0, 0, 0, 1, 0, 0, 1]
    planes = np.ascontiguousarray(state["units"][0, 0, :2048]).view(np.uint8).reshape(8, 4, 2, 8, 4, 4)
    plane, warp, odd, pair, lane, byte = np.indices(planes.shape)
    np.testing.assert_array_equal(
        planes, codes[16 * warp + 2 * pair + odd, 16 * plane + 2 * lane + byte // 2 + byte % 2 * 8]
    )
    np.testing.assert_array_equal(ops.QuantizedWeight.from_state_dict(state).codes(), codes)
    state["header"][12] = 0
    with pytest.raises(ArtifactError, match="damaged"):
        ops.QuantizedWeight.from_state_dict(state)


@pytest.mark.parametrize(
    ("name", "at", "value"),
    [("order", 0, 1), ("table", 3, np.nan), ("header", 11, 1), ("header", 12, 2), ("header", 8, -1)],
)
def test_damage_to_what_version_2_adds_is_refused(name, at, value):
    state = ops.from_codes(CODES, ONES, None, "uint4", table=range(16), order=np.arange(128)).state_dict()
    state[name][at] = value
    with pytest.raises(ArtifactError, match="damaged"):
        ops.QuantizedWeight.from_state_dict(state)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: state.pop("gains"), "no 'gains'"),
        (lambda state: state["header"].__setitem__(0, 4), "version 4"),
        (lambda state: state["header"].__setitem__(0, 3), "damaged"),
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
        (lambda: ops.quantize(normal(4, 128), "int4", method="best"), "method is 'best'"),
        (lambda: ops.quantize(normal(4, 128), "int4", activations="int4"), "activations is 'int4'"),
        (lambda: ops.quantize(normal(4, 128), "int5", activations="float8_e4m3"), "up to 4 bits"),
        (lambda: ops.quantize(normal(4, 128), "uint8", activations="int8"), "without zero points"),
        (lambda: ops.quantize(normal(4, 128), "int4", 16, activations="int8"), "at least 32"),
        (lambda: ops.quantize(normal(1025, 1, 8), "int4"), "1025 experts"),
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
        (lambda: ops.from_codes(CODES, ONES, ONES / 2, "uint4", activations="int8"), "whole numbers"),
        (lambda: ops.from_codes(CODES, ONES, ONES * 517, "uint4"), "-500 to 516"),
        (lambda: ops.from_codes(CODES, ONES, None, "int4", table=range(16)), "needs the type uint4"),
        (lambda: ops.from_codes(CODES, ONES, None, "uint4", table=[1.0] * 8), "16 values"),
        (lambda: ops.from_codes(CODES, ONES, ONES, "uint4", table=range(16)), "no zero points"),
        (lambda: ops.from_codes(CODES, ONES, None, "int4", order=CODES[0]), "each column"),
        (lambda: ops.from_codes(CODES, ONES, None, "int4", order=np.arange(4)), "order must be"),
        (lambda: ops.from_codes(CODES, ONES, None, "int4", global_scale=np.ones(3)), "does not broadcast"),
        (lambda: ops.from_codes(CODES, ONES, None, "int4", global_scale="2"), "must hold numbers"),
        (lambda: ops.from_codes(CODES, ONES, ONES, "float4_e2m1"), "no zero points"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ArgumentError, match=message):
        call()

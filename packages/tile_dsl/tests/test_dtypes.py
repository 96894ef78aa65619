import pickle

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from warpyard.tile_dsl import casts
from warpyard.tile_dsl import dtypes as t

PEERS = {
    t.f8e4m3: ml_dtypes.float8_e4m3fn,
    t.f8e5m2: ml_dtypes.float8_e5m2,
    t.f6e3m2: ml_dtypes.float6_e3m2fn,
    t.f6e2m3: ml_dtypes.float6_e2m3fn,
    t.f4e2m1: ml_dtypes.float4_e2m1fn,
    t.f16: np.float16,
    t.bf16: ml_dtypes.bfloat16,
}


@pytest.mark.parametrize(
    ("name", "largest", "least"),
    [
        ("f8e5m2", 57344, 2**-16),
        ("f8e4m3", 448, 2**-9),
        ("f7e5m1", 49152, 2**-15),
        ("f7e4m2", 448, 2**-8),
        ("f7e3m3", 30, 2**-5),
        ("f7e2m4", 7.75, 2**-4),
        ("f6e4m1", 384, 2**-7),
        ("f6e3m2", 28, 2**-4),
        ("f6e2m3", 7.5, 2**-3),
        ("f5e3m1", 24, 2**-3),
        ("f5e2m2", 7, 2**-2),
        ("f4e2m1", 6, 0.5),
        ("f3e1m1", 3, 1),
    ],
)
def test_ranges_of_narrow_floats(name, largest, least):
    dtype = t.data_type(name)
    assert (float(dtype.max_value), float(dtype.min_value), casts.decode(1, dtype)) == (largest, -largest, least)


def test_members():
    assert (t.u4.max_value, t.i1.min_value, t.i1.max_value, t.i64.max_value) == (15, -1, 0, 2**63 - 1)
    assert t.f32.finfo().max == np.finfo(np.float32).max
    assert (t.i32(3).dtype, t.boolean.is_integer(), (~t.f16).base, t.i8.nbytes) == (t.int32, True, t.float16, 1)
    assert pickle.loads(pickle.dumps(t.boolean)) is t.boolean
    with pytest.raises(TypeError, match="nbits"):
        _ = t.i4.nbytes


def test_literals_clamp_or_are_refused():
    with pytest.warns(UserWarning, match="clamped"):
        assert t.f32(float("-inf")) == np.finfo(np.float32).min
    with pytest.raises(ValueError, match="-8 to 7"):
        t.i4(8)


def test_promotion():
    for a, b, result in [
        (t.i64, t.f16, t.f16),
        (t.boolean, t.u8, t.u8),
        (t.i8, t.i32, t.i32),
        (t.i32, t.u32, t.i64),
        (t.i32, t.u8, t.i32),
        (t.f16, t.bf16, t.bf16),
        (t.tf32, t.f32, t.f32),
    ]:
        assert t.promote(a, b) == t.promote(b, a) == result
    with pytest.raises(TypeError, match="cast"):
        t.promote(t.f8e4m3, t.f16)


@pytest.mark.parametrize("dtype", PEERS, ids=str)
def test_the_host_codec_agrees_with_ml_dtypes(dtype):
    codes = np.arange(1 << dtype.nbits).astype(np.uint8 if dtype.nbits <= 8 else np.uint16)
    with np.errstate(invalid="ignore"):
        values = codes.view(PEERS[dtype]).astype(np.float32)
    np.testing.assert_array_equal(casts.decode(codes, dtype), values)
    grid = np.sort(values[np.isfinite(values)]).astype(np.float64)
    ties = ((grid[1:] + grid[:-1]) / 2).astype(np.float32)
    probes = np.concatenate([grid.astype(np.float32), ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)])
    np.testing.assert_array_equal(casts.encode(probes, dtype), probes.astype(PEERS[dtype]).view(codes.dtype))


def test_overflow_and_truncation_on_the_host():
    def cast(values, dtype):
        return casts.decode(casts.encode(values, dtype), dtype).tolist()

    assert cast([2.5, 3.5, 100, 0.75, 0.4, np.inf, -np.inf, np.nan], t.f4e2m1) == [2, 4, 6, 1, 0.5, 6, -6, 6]
    assert cast([1e9, -np.inf], t.f8e5m2) == [57344, -57344]
    assert cast([65520.0, 65519.0], t.f16) == [np.inf, 65504]
    assert cast([9, 9.7, -0.9], t.i4) == [-7, -7, 0]
    assert cast([300.0, -1e30, np.nan], t.i8) == [127, -128, 0]
    assert cast([1e30, -1e30], t.i64) == [2**63 - 1, -(2**63)]
    assert cast(np.array([2**60 + 2**52 + 1]), t.bf16) == [2**60 + 2**53]


@given(st.integers(1, 8), st.lists(st.integers(0, 255), max_size=20))
def test_packing_is_one_little_endian_number(nbits, numbers):
    codes = [number % (1 << nbits) for number in numbers]
    stream = sum(code << at * nbits for at, code in enumerate(codes)).to_bytes(-(-len(codes) * nbits // 8), "little")
    assert casts.pack(np.array(codes, np.uint8), nbits).tobytes() == stream
    assert casts.unpack(np.frombuffer(stream, np.uint8), nbits, len(codes)).tolist() == codes

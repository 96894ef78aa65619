"""Casts in kernels, against tables written out from the definition of each type."""

import itertools

import ml_dtypes
import numpy as np
import pytest

from warpyard import launcher
from warpyard import tile_dsl as td
from warpyard.tile_dsl import casts, dtypes, uint8
from warpyard.tile_dsl.layout import spatial

WIDE = {td.float16: np.float16, td.bfloat16: ml_dtypes.bfloat16, td.float32: np.float32}
RUNS = (1, 2, 4, 8)
COUNT = 1024


def values_of(dtype):
    """The value of every code."""
    codes = np.arange(1 << dtype.nbits)
    if dtype.is_integer():
        return np.where(dtype.signedness() & (2 * codes >= codes.size), codes - codes.size, codes).astype(np.float64)
    if dtype.nbits == 8:
        peer = ml_dtypes.float8_e4m3fn if dtype == td.float8_e4m3 else ml_dtypes.float8_e5m2
        return codes.astype(np.uint8).view(peer).astype(np.float64)
    steps, bias = 2**dtype.mantissa_nbits, 2 ** (dtype.exponent_nbits - 1) - 1
    magnitudes = [
        (1 + f / steps) * 2.0 ** (e - bias) if e else f / steps * 2.0 ** (1 - bias)
        for e, f in itertools.product(range(2**dtype.exponent_nbits), range(steps))
    ]
    return np.array(magnitudes + [-magnitude for magnitude in magnitudes])


@np.errstate(invalid="ignore")
def assert_identical(actual, expected):
    actual, expected = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(np.signbit(actual[expected == 0]), np.signbit(expected[expected == 0]))


class RoundTrip(td.Script):
    def __init__(self, dtype):
        super().__init__()
        self.dtype = dtype

    def __call__(self, codes: td.void_p, f16: td.void_p, bf16: td.void_p, f32: td.void_p, back: td.void_p):
        self.attrs.warps = 1
        self.attrs.blocks = 1
        source = self.global_view(codes, dtype=self.dtype, shape=[COUNT])
        returned = self.global_view(back, dtype=self.dtype, shape=[len(WIDE), len(RUNS), COUNT])
        for row, run in enumerate(RUNS):
            for start in self.range(0, COUNT, 32 * run, unroll=1):
                narrow = self.load_global(source, offsets=[start], shape=[32 * run])
                self.annotate_layout(narrow, spatial(32).local(run))
                for plane, (wide, pointer) in enumerate(zip(WIDE, [f16, bf16, f32], strict=True)):
                    widened = narrow.to(wide)
                    view = self.global_view(pointer, dtype=wide, shape=[len(RUNS), COUNT])
                    self.store_global(view, widened, offsets=[row, start], dims=[1])
                    self.store_global(returned, widened.to(self.dtype), offsets=[plane, row, start], dims=[2])


def check_every_code(kernel, dtype):
    random = np.random.default_rng(0)
    codes = random.permutation(COUNT) % (1 << dtype.nbits)
    outputs = [launcher.empty((len(RUNS), COUNT), wide.name) for wide in WIDE]
    back = launcher.to_device(np.zeros(len(WIDE) * len(RUNS) * COUNT * dtype.nbits // 8, np.uint8))
    kernel(launcher.to_device(casts.pack(codes, dtype.nbits)), *outputs, back)
    returned = casts.unpack(back.numpy(), dtype.nbits, len(WIDE) * len(RUNS) * COUNT).reshape(len(WIDE), len(RUNS), -1)
    table = values_of(dtype)
    for host_type, output, plane in zip(WIDE.values(), outputs, returned, strict=True):
        with np.errstate(over="ignore"):
            expected = table[codes].astype(host_type).astype(np.float64)
        largest = table[np.isfinite(table)].max()
        saturated = np.where(np.isinf(expected), np.copysign(largest, expected), expected)
        for widened, narrowed in zip(output.numpy(), plane, strict=True):
            assert_identical(widened, expected)
            assert_identical(table[narrowed], saturated)


@pytest.mark.parametrize("dtype", dtypes.NARROW_TYPES, ids=str)
def test_every_code_widens_exactly_and_comes_back(dtype):
    check_every_code(RoundTrip(dtype), dtype)


@pytest.mark.parametrize("dtype", [td.float8_e4m3, td.float8_e5m2], ids=str)
def test_fp8_without_the_hardware_conversions(dtype):
    check_every_code(RoundTrip(dtype).using(target="sm_80"), dtype)


@pytest.mark.blackwell
@pytest.mark.parametrize(
    "dtype", [td.float4_e2m1, td.float6_e2m3, pytest.param(td.float6_e3m2, marks=pytest.mark.full)], ids=str
)
def test_blackwell_converts_narrow_floats_itself(dtype, aim):
    aim()
    check_every_code(RoundTrip(dtype), dtype)
    ptx = RoundTrip(dtype).variant(*[launcher.empty(4 * COUNT, "float32")] * 5).ptx
    pair = dtype.name.partition("_")[2] + "x2"
    assert f"cvt.rn.f16x2.{pair}" in ptx and f"cvt.rn.satfinite.{pair}.f32" in ptx


class CastToEach(td.Script):
    """Row k of the result, 8 bytes an element, starts with the values cast to type k."""

    def __init__(self, src, targets):
        super().__init__()
        self.src, self.targets = src, targets

    def __call__(self, count: int, values: td.void_p, results: ~uint8):
        self.attrs.warps = 1
        self.attrs.blocks = count // 256
        start = self.blockIdx.x * 256
        tile = self.load_global(self.global_view(values, dtype=self.src, shape=[count]), offsets=[start], shape=[256])
        for row, dst in enumerate(self.targets):
            view = self.global_view(results + row * count * 8, dtype=dst, shape=[count])
            self.store_global(view, tile.to(dst), offsets=[start])


def cast_on_device(codes, src, targets, target=None):
    count = -(-len(codes) // 256) * 256
    results = launcher.to_device(np.zeros((len(targets), count * 8), np.uint8))
    kernel = CastToEach(src, targets)
    data = launcher.to_device(casts.pack(np.resize(codes, count), src.nbits))
    (kernel.using(target=target) if target else kernel)(count, data, results)
    return [casts.unpack(row, dst.nbits, len(codes)) for row, dst in zip(results.numpy(), targets, strict=True)]


@pytest.mark.parametrize("target", [None, "sm_80", pytest.param("sm_100a", marks=pytest.mark.blackwell)])
def test_narrowing_picks_the_nearest_value_and_on_a_tie_the_even_code(target, aim):
    if target == "sm_100a":
        target = aim()
    types = [dtype for dtype in dtypes.NARROW_TYPES if dtype.is_float()]
    grids = [table[np.isfinite(table) & ~np.signbit(table)] for table in map(values_of, types)]
    ties = np.unique(np.concatenate([(grid[1:] + grid[:-1]) / 2 for grid in grids])).astype(np.float32)
    probes = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), np.float32([1e-40, 1e6, np.inf])])
    probes = np.concatenate([probes, -probes])
    for dtype, grid, codes in zip(
        types, grids, cast_on_device(probes.view(np.uint32), td.float32, types, target), strict=True
    ):
        distance = np.abs(np.minimum(np.abs(probes), grid[-1])[:, None] - grid)
        nearest = distance == distance.min(1, keepdims=True)
        chosen = np.argmax(nearest * (2 - np.arange(len(grid)) % 2), axis=1)
        assert_identical(values_of(dtype)[codes], np.copysign(grid[chosen], probes))


QUICK_SOURCES = [td.float32, td.uint32, td.int5b]


@pytest.mark.parametrize(
    "src",
    [dtype if dtype in QUICK_SOURCES else pytest.param(dtype, marks=pytest.mark.full) for dtype in dtypes.ALL_TYPES],
    ids=str,
)
def test_kernels_and_the_host_agree_on_every_pair_of_types(src):
    random = np.random.default_rng(1)
    values = random.standard_normal(250) * 2.0 ** random.choice([-12, -3, 0, 2, 5, 9, 17, 30, 62], 250)
    codes = casts.encode(np.concatenate([values, [0.0, -0.0, np.inf, -np.inf, np.nan, 9.7]]), src)
    if src.is_integer() and not src.is_boolean():
        codes[::2] = random.integers(0, 1 << src.nbits, 128, dtype=np.uint64)
    targets = [dst for dst in dtypes.ALL_TYPES if dst != src]
    for dst, result in zip(targets, cast_on_device(codes, src, targets), strict=True):
        expected = casts.encode(casts.decode(codes, src), dst)
        np.testing.assert_array_equal(casts.decode(result, dst), casts.decode(expected, dst), err_msg=f"to {dst}")


@pytest.mark.parametrize("wide", [td.float16, td.bfloat16], ids=str)
def test_widening_never_goes_through_float32(wide):
    for dtype in dtypes.NARROW_TYPES:
        source = casts.tile_cast(dtype, wide, 32).source
        assert "prmt" in source and "float" not in source and ".f32" not in source

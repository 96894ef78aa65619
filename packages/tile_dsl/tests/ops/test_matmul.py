import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from warpyard import launcher
from warpyard.core import ArgumentError, ArraySpec
from warpyard.launcher.launching import selection
from warpyard.tile_dsl import ops
from warpyard.tile_dsl.ops.calls import prepared
from warpyard.tile_dsl.ops.dense import kernels
from warpyard.tile_dsl.ops.dense.matmul import prepare

BF16 = ml_dtypes.bfloat16


def normal(*shape, dtype=np.float16):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def assert_product(found, a, b):
    """One rounding to the result's type, and float32 sums."""
    a, b, rounding = a.astype(np.float64), b.astype(np.float64), float(ml_dtypes.finfo(found.dtype).eps) / 2
    assert np.all(
        np.abs(found.astype(np.float64) - a @ b) <= rounding * np.abs(a @ b) + 1e-6 * (abs(a) @ abs(b)) + 1e-7
    )


@pytest.mark.parametrize("target", [None, "sm_80"])
@pytest.mark.parametrize("dtype", [np.float16, BF16])
@pytest.mark.parametrize(
    "shapes",
    [((2, 70, 328), (328, 264)), ((33, 67), (67, 131)), pytest.param(((40,), (40, 8)), marks=pytest.mark.full)],
)
def test_matches_numpy(shapes, dtype, target, monkeypatch):
    if target:
        monkeypatch.setenv("WARPYARD_TARGET", target)
    a, b = (normal(*shape, dtype=dtype) for shape in shapes)
    assert_product(ops.matmul(launcher.to_device(a), launcher.to_device(b)).numpy(), a, b)


def launched(config, a, b):
    """The result, the kernel and its arguments."""
    work = prepared(prepare, a, b)
    ((kernel, arguments),) = work.launches
    kernel = kernel.using(config=config)
    kernel(*arguments)
    return launcher.to_numpy(work.result), kernel, arguments


CONFIGS = [dict(zip(kernels.MATMUL_NAMES.split(", "), each, strict=True)) for each in kernels.MATMUL]
ONE_OF_EACH_KIND = list({(each["rows"] % 16, *list(each.values())[1:]): each for each in CONFIGS}.values())


@pytest.mark.parametrize(
    "config",
    [pytest.param(each, marks=() if each in ONE_OF_EACH_KIND else pytest.mark.full) for each in CONFIGS],
    ids=lambda config: str(tuple(config.values())),
)
def test_every_hopper_configuration_is_right_and_free_of_races(config):
    m, k = config["rows"] * config["above"] + 5, 1704 if config["splits"] else 328
    a, b = normal(m, k), normal(k, 200)
    found, kernel, arguments = launched(config, launcher.to_device(a), launcher.to_device(b))
    assert kernel.name == "HopperMatmul"
    assert_product(found, a, b)
    variant = kernel.variant(*arguments)
    assert not variant.notes and not variant.resources.spill_stores


@pytest.mark.parametrize(("rows", "columns", "m", "n"), [(32, 64, 330, 2200), (256, 128, 2700, 2200)])
def test_blocks_take_several_tiles_over_uneven_strips(rows, columns, m, n, monkeypatch):
    monkeypatch.delenv("WARPYARD_CHECK")
    a, b = normal(m, 72), normal(72, n)
    config = next(each for each in CONFIGS if (each["rows"], each["columns"]) == (rows, columns))
    assert_product(launched(config, launcher.to_device(a), launcher.to_device(b))[0], a, b)


@pytest.mark.emulator
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("m", [2, 23, 40, 70])
def test_tiles_are_moved_back_from_the_edges(m, transposed):
    a, b = normal(m, 72), normal(72, 72)
    config = next(each for each in CONFIGS if (each["rows"], each["columns"]) == (48, 64))
    found, kernel, _ = launched(config, placed(a, (transposed, -m % 8 * transposed, 1), at_start=True)[0], b)
    assert kernel.name == "HopperMatmul"
    assert_product(found, a, b)


@pytest.mark.parametrize("target", ["sm_90a", "sm_80"])
@pytest.mark.emulator
def test_a_long_sum_is_cut_between_blocks_and_leaves_its_counters_clean(target, monkeypatch):
    monkeypatch.setenv("WARPYARD_TARGET", target)
    a, b = normal(3, 9000), normal(9000, 72)
    first, kernel, arguments = launched(None, a, b)
    assert kernel.call(*arguments).plan(kernel.variant(*arguments)).grid[0] >= 8
    assert_product(first, a, b)
    assert np.array_equal(ops.matmul(a, b), first)


def placed(matrix, form, at_start=False):
    """The matrix as a view of a larger array of NaNs, and that array."""
    transposed, margin, step = form
    inner = matrix.T if transposed else matrix
    whole = np.full((inner.shape[0] + 1, inner.shape[1] * abs(step) + margin), np.nan, matrix.dtype)
    window = (whole[:-1, : whole.shape[1] - margin] if at_start else whole[:-1, margin:])[:, ::step]
    window[...] = inner
    return window.T if transposed else window, whole


def check_layouts(m, n, k, forms):
    a, b = normal(m, k), normal(k, n)
    (left, _), (right, _), (out, whole) = map(placed, (a, b, np.full((m, n), np.nan, a.dtype)), forms)
    assert ops.matmul(left, right, out=out) is out
    assert_product(out, a, b)
    assert np.count_nonzero(~np.isnan(whole)) == m * n


@pytest.mark.emulator
@pytest.mark.parametrize("transposed", [(0, 1, 0), (1, 0, 0), (1, 1, 0), (0, 1, 1), (0, 0, 1)])
def test_transposed_and_padded_matrices(transposed):
    check_layouts(72, 40, 88, [(each, 8, 1) for each in transposed])


@pytest.mark.emulator
def test_rows_that_tma_would_overrun_are_left_to_the_portable_kernel():
    a, b, whole = normal(16, 64), normal(16, 64)[:12].T, np.zeros((16, 16), np.float16)
    ops.matmul(a, b, out=whole[:, :12])
    assert_product(whole[:, :12], a, b)
    assert not whole[:, 12:].any()


FORMS = st.tuples(st.booleans(), st.sampled_from([0, 3, 8]), st.sampled_from([1, 1, 2, -1]))


@pytest.mark.emulator
@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.integers(1, 70), st.integers(1, 70), st.integers(1, 140), st.tuples(FORMS, FORMS, FORMS))
def test_any_sizes_and_strides(m, n, k, forms):
    check_layouts(m, n, k, forms)


@pytest.mark.emulator
def test_uneven_batches_and_empty_arrays():
    a, b = normal(3, 5, 64)[:, :4], normal(64, 16)
    assert_product(ops.matmul(a, b), a, b)
    assert ops.matmul(a[:0], b).shape == (0, 4, 16)
    assert not ops.matmul(a[..., :0], b[:0], out=np.ones((3, 4, 16), np.float16)).any()


def test_bad_arguments_are_refused_before_anything_is_written():
    a = normal(8, 8)
    repeated = np.lib.stride_tricks.as_strided(normal(8), (8, 8), (0, 2))
    for arguments, out, message in [
        ((a, normal(9, 8)), None, r"not \(8, 8\) by \(9, 8\)"),
        ((a, a.astype(BF16)), None, "b has type bfloat16"),
        ((a.astype(np.float32), a), None, "float16 or bfloat16"),
        ((a, [1.0]), None, "must be an array"),
        ((a, a), a, "overlaps a"),
        ((a, a), normal(8, 9), "out must be float16 of shape"),
        ((a, a), repeated, "share memory"),
        ((np.broadcast_to(a[0], (2**31, 8)), a), None, "the limit is"),
    ]:
        with pytest.raises(ArgumentError, match=message):
            ops.matmul(*arguments, out=out)
    assert np.array_equal(a, normal(8, 8))


@pytest.mark.parametrize(
    ("m", "n", "k"), [(1, 4096, 4096), (200, 3584, 18944), (512, 512, 32768), (700, 4096, 4096), (5000, 6000, 4000)]
)
def test_the_chosen_tiles_keep_the_device_busy_and_waste_little(m, n, k):
    kernel = kernels.hopper_matmul("float16", True, True, True).using(target="sm_90a")
    call = kernel.offline_call(*(ArraySpec(shape, "float16") for shape in [(m, k), (n, k), (m, n)]), m, n, k, k, k, n)
    variant = selection.choose(call).variant
    height = variant.config["rows"] * variant.config["above"]
    assert -(-m // height) * height <= 1.15 * m + 8
    assert variant.launch.grid[0].evaluate(call.scope(variant.config)) >= (64 if m == 1 else 100)


@pytest.mark.gpu
def test_a_chain_of_dependent_launches_gives_the_bits_of_a_plain_one():
    b = launcher.to_device(normal(2048, 2048) / np.float16(45))

    def chain(dependent):
        x, y = launcher.to_device(normal(3000, 2048)), launcher.empty((3000, 2048), "float16")
        for _ in range(20):
            ops.matmul(x, b, out=y, dependent=dependent)
            ops.rms_norm(y, out=x, dependent=dependent)
        return x.numpy()

    plain = chain(False)
    assert np.isfinite(plain).all() and np.array_equal(chain(True), plain)

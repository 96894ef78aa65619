import ml_dtypes
import numpy as np
import pytest
import torch
from torch.nn import functional

from warpyard import launcher
from warpyard.core import ArgumentError
from warpyard.tile_dsl import ops

BF16 = ml_dtypes.bfloat16
REFERENCES = {
    "softmax": lambda x: x.softmax(-1),
    "rms_norm": lambda x, *vectors: functional.rms_norm(x, x.shape[-1:], *vectors, eps=1e-6),
    "layer_norm": lambda x, *vectors: functional.layer_norm(x, x.shape[-1:], *vectors),
}
VECTORS = {"softmax": 0, "rms_norm": 1, "layer_norm": 2}


def assert_close(found, name, *arrays, slack=2e-6):
    expected = REFERENCES[name](*(torch.from_numpy(each.astype(np.float64)) for each in arrays)).numpy()
    info = ml_dtypes.finfo(found.dtype)
    least = slack * np.abs(expected).max() + float(info.smallest_subnormal)
    np.testing.assert_allclose(found.astype(np.float64), expected, rtol=float(info.eps), atol=least)


@pytest.mark.parametrize("name", REFERENCES)
@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((3, 4096), np.float16),
        ((2, 70, 33), BF16),
        pytest.param((9, 768), np.float32, marks=pytest.mark.full),
        ((5, 1), np.float16),
        pytest.param((2, 32768), BF16, marks=pytest.mark.full),
        ((2, 50257), np.float16),
    ],
)
def test_matches_torch(name, shape, dtype):
    rng = np.random.default_rng(0)
    arrays = [(2 * rng.standard_normal(each) - 1).astype(dtype) for each in [shape, *[shape[-1]] * VECTORS[name]]]
    assert_close(getattr(ops, name)(*map(launcher.to_device, arrays)).numpy(), name, *arrays)


@pytest.mark.parametrize("columns", [100, 40000])
def test_softmax_of_masked_and_very_negative_rows(columns):
    x = np.random.default_rng(0).standard_normal((2, columns)).astype(np.float32) - 3000
    x[1, :-3] = -np.inf
    assert_close(ops.softmax(launcher.to_device(x)).numpy(), "softmax", x)


@pytest.mark.parametrize("name", REFERENCES)
@pytest.mark.parametrize(
    ("target", "columns", "dtype"),
    [
        ("sm_90a", 33000, BF16),
        ("sm_80", 33001, np.float32),
        pytest.param("sm_90a", 300000, np.float32, marks=pytest.mark.full),
    ],
)
def test_split_rows_in_place_under_the_checker(name, target, columns, dtype, monkeypatch):
    monkeypatch.setenv("WARPYARD_TARGET", target)
    monkeypatch.setenv("WARPYARD_CHECK", "1")
    x = (np.random.default_rng(0).standard_normal((2, columns)) + np.linspace(-9, 3, columns)).astype(dtype)
    placed = launcher.to_device(x)
    assert_close(getattr(ops, name)(placed, out=placed).numpy(), name, x)


@pytest.mark.parametrize(("target", "columns"), [("sm_90a", 896), ("sm_90a", 33000), ("sm_80", 33000)])
def test_rms_norm_adds_a_residual_and_an_offset(target, columns, monkeypatch):
    monkeypatch.setenv("WARPYARD_TARGET", target)
    monkeypatch.setenv("WARPYARD_CHECK", "1")
    x, residual, (weight, _) = np.random.default_rng(0).standard_normal((3, 2, columns)).astype(BF16)
    placed = [launcher.to_device(each) for each in (x, weight, residual)]
    normed, total = ops.rms_norm(*placed[:2], residual=placed[2], weight_offset=1.0)
    np.testing.assert_array_equal(total.numpy(), x + residual)
    assert_close(normed.numpy(), "rms_norm", x + residual, weight.astype(np.float64) + 1)


def test_layer_norm_keeps_a_small_variance_beside_a_large_mean():
    x = np.random.default_rng(0).standard_normal((3, 1000)).astype(np.float32) + 1000
    assert_close(ops.layer_norm(launcher.to_device(x)).numpy(), "layer_norm", x, slack=1e-4)


@pytest.mark.emulator
@pytest.mark.parametrize("name", REFERENCES)
def test_slices_transposes_in_place_and_empty(name):
    operator, whole = getattr(ops, name), np.random.default_rng(0).standard_normal((6, 50)).astype(np.float16)
    assert_close(operator(whole.T), name, whole.T)
    before, x = whole.copy(), whole[:, 3:44]
    assert operator(x, out=x) is x
    assert_close(x, name, before[:, 3:44])
    assert np.array_equal(whole[:, :3], before[:, :3]) and np.array_equal(whole[:, 44:], before[:, 44:])
    assert operator(whole[:0]).shape == (0, 50)


def test_bad_arguments_are_refused():
    x = np.ones((4, 8), np.float16)
    for arguments, options, message in [
        ((x.astype(np.float64),), {}, "x has type float64"),
        ((x[0, 0, ...],), {}, "x has none"),
        ((x, x[0, :7]), {}, r"weight must be float16 of shape \(8,\)"),
        ((x,), {"eps": -1}, "eps must be"),
        ((x[:3],), {"out": x[1:]}, "overlaps x"),
        ((x,), {"out": np.ones((8, 4), np.float16).T}, "rows must be contiguous"),
    ]:
        with pytest.raises(ArgumentError, match=message):
            ops.layer_norm(*arguments, **options)
    with pytest.raises(ArgumentError, match=r"residual must be float16 of shape \(4, 8\)"):
        ops.rms_norm(x, residual=x[:2])
    with pytest.raises(ArgumentError, match="needs a weight"):
        ops.rms_norm(x, weight_offset=1.0)

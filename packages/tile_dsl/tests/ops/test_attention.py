import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from warpyard import launcher
from warpyard.core import ArgumentError
from warpyard.tile_dsl import ops
from warpyard.tile_dsl.ops.calls import prepared
from warpyard.tile_dsl.ops.dense import kernels
from warpyard.tile_dsl.ops.dense.attention import prepare

BF16 = ml_dtypes.bfloat16


def inputs(batches, heads, kv_heads, q_length, k_length, size, dtype=np.float16):
    rng = np.random.default_rng(0)
    shapes = [(batches, heads, q_length, size), *[(batches, kv_heads, k_length, size)] * 2]
    return [rng.standard_normal(shape).astype(dtype) for shape in shapes]


def assert_attention(found, q, k, v, causal=False, scale=None):
    """The weights and the result are each rounded once."""
    q, k, v = (np.repeat(each.astype(np.float64), q.shape[1] // each.shape[1], 1) for each in (q, k, v))
    scores = q @ k.swapaxes(2, 3) * (scale or q.shape[3] ** -0.5)
    if causal:
        scores = np.where(np.tri(*scores.shape[2:], k.shape[2] - q.shape[2], dtype=bool), scores, -np.inf)
    weights = np.exp(scores - scores.max(3, keepdims=True))
    weights /= weights.sum(3, keepdims=True)
    bound = float(ml_dtypes.finfo(found.dtype).eps) * (weights @ np.abs(v)) + 1e-6
    assert np.all(np.abs(found.astype(np.float64) - weights @ v) <= bound)


def check(arrays, **options):
    assert_attention(ops.attention(*map(launcher.to_device, arrays), **options).numpy(), *arrays, **options)


@pytest.fixture(params=["hopper", "portable"])
def path(request, monkeypatch):
    if request.param == "portable":
        monkeypatch.setenv("WARPYARD_TARGET", "sm_80")


@pytest.mark.parametrize(
    ("size", "dtype", "causal"),
    [
        (64, np.float16, True),
        pytest.param(64, BF16, False, marks=pytest.mark.full),
        (128, np.float16, False),
        pytest.param(128, BF16, True, marks=pytest.mark.full),
        (64, BF16, True),
    ],
)
def test_matches_numpy_with_grouped_heads(size, dtype, causal, path):
    check(inputs(2, 4, 2, 150, 301, size, dtype), causal=causal)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(
    ("size", "config"),
    [
        pytest.param(size, config, marks=pytest.mark.full if size == 128 or place else ())
        for size, configs in kernels.ATTENTION.items()
        for place, config in enumerate(configs)
    ],
    ids=str,
)
def test_every_hopper_configuration_is_right_and_free_of_races(size, config, causal, monkeypatch):
    monkeypatch.setenv("WARPYARD_CHECK", "1")
    arrays = inputs(1, 1, 1, 200, 700, size)
    work = prepared(prepare, *map(launcher.to_device, arrays), causal)
    ((kernel, arguments),), out = work.launches, work.result
    chosen = kernel.using(config=dict(zip(kernels.ATTENTION_NAMES.split(", "), config, strict=True)))
    chosen(*arguments)
    assert kernel.name == "HopperAttention"
    assert_attention(out.numpy(), *arrays, causal)
    variant = chosen.variant(*arguments)
    assert not variant.notes and not variant.resources.spill_stores


@pytest.mark.parametrize("target", ["sm_90a", "sm_80"])
@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.integers(1, 270), st.sampled_from([0, 1, 63, 64, 127, 128, 130]), st.booleans(), st.sampled_from([1, 2]))
def test_any_lengths(target, q_length, cached, causal, kv_heads):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WARPYARD_TARGET", target)
        check(inputs(1, 2, kv_heads, q_length, q_length + cached, 64), causal=causal)


def test_more_tiles_than_multiprocessors_and_uneven_sections():
    check(inputs(3, 47, 1, 200, 200, 64), causal=True)


def test_more_queries_than_keys_and_single_queries(path):
    check(inputs(1, 2, 2, 140, 3, 64))
    check(inputs(2, 6, 2, 1, 150, 64), causal=True)


def test_large_scores_do_not_overflow(path):
    q, k, v = inputs(1, 1, 1, 130, 300, 64)
    check([np.round(q), np.round(k) - 4, v], causal=True, scale=4.0)


@pytest.mark.emulator
@pytest.mark.parametrize("margin", [0, 1])
def test_heads_sliced_from_one_projection(margin):
    fused = np.random.default_rng(0).standard_normal((2, 70, margin + 3 * 2 * 64)).astype(np.float16)
    q, k, v = fused[..., margin:].reshape(2, 70, 3, 2, 64).transpose(2, 0, 3, 1, 4)
    out = np.empty((2, 70, 2, 64), np.float16).transpose(0, 2, 1, 3)
    assert ops.attention(q, k, v, causal=True, out=out) is out
    assert_attention(out, q, k, v, True)


@pytest.mark.emulator
def test_broadcast_transposed_and_empty_inputs():
    q, k, v = inputs(2, 2, 1, 9, 64, 64)
    k, v = np.broadcast_to(k[:1], k.shape), v.swapaxes(2, 3)
    assert_attention(ops.attention(q, k, v), q, k, v)
    assert ops.attention(q[:, :, :0], k, v).shape == (2, 2, 0, 64)


def test_bad_arguments_are_refused():
    q, k, v = inputs(1, 4, 2, 8, 6, 64)
    for arguments, options, message in [
        ((q[0], k, v), {}, "q is .batch, heads"),
        ((q, k, v[:, :, :5]), {}, "k and v are both"),
        ((q[:, :3], k, v), {}, "3 heads of q must be a multiple of the 2"),
        ((q[..., :32], k[..., :32], v[..., :32]), {}, "head size is 32"),
        ((q, k, v), {"causal": True}, "would see no key"),
        ((q, k[:, :, :0], v[:, :, :0]), {}, "would see no key"),
        ((q, k, v), {"scale": -1.0}, "scale must be a positive"),
        ((q, k, v), {"out": q}, "overlaps q"),
    ]:
        with pytest.raises(ArgumentError, match=message):
            ops.attention(*arguments, **options)

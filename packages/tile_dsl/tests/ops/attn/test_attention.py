"""Attention over prompts. Tests share their options where they can, since each new set is compiled."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from warpyard import launcher
from warpyard.core import ArgumentError
from warpyard.tile_dsl import ops
from warpyard.tile_dsl.ops.attn import kernels, tiles
from warpyard.tile_dsl.ops.attn.attention import prepare
from warpyard.tile_dsl.ops.calls import prepared

BF16 = ml_dtypes.bfloat16
full = pytest.mark.full


@pytest.mark.parametrize(
    ("size", "dtype", "causal"),
    [
        (64, np.float16, True),
        pytest.param(128, BF16, False, marks=full),
        *(pytest.param(size, BF16, True, marks=full) for size in (8, 40, 96, 128, 160, 200, 256)),
        *(pytest.param(size, np.float16, False, marks=full) for size in (24, 80, 192, 256)),
    ],
)
def test_matches_numpy_with_grouped_heads(size, dtype, causal, target, reference):
    reference.check(reference.inputs(2, 4, 2, 150, 301, size, dtype), causal=causal)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(
    ("size", "config"),
    [pytest.param(size, config, marks=full) for size, configs in kernels.HOPPER.items() for config in configs],
    ids=str,
)
def test_every_hopper_configuration_is_right_and_free_of_races(size, config, causal, reference, overwritten_operands):
    arrays = reference.inputs(1, 1, 1, 200, 700, size)
    work = prepared(prepare, *map(launcher.to_device, arrays), causal)
    ((kernel, arguments),) = work.launches
    chosen = kernel.using(config=dict(zip(kernels.HOPPER_NAMES.split(", "), config, strict=True)))
    chosen(*arguments)
    assert kernel.name == "HopperAttention"
    reference.assert_batch(work.result.numpy(), *arrays, causal=causal)
    variant = chosen.variant(*arguments)
    assert not variant.notes and not variant.resources.spill_stores and not overwritten_operands(variant)


@settings(max_examples=8)
@given(q_length=st.integers(40, 270), k_length=st.sampled_from([1, 63, 64, 127, 128, 130, 257, 400]))
def test_any_lengths_also_with_more_queries_than_keys(q_length, k_length, target, reference):
    reference.check(reference.inputs(1, 2, 1, q_length, k_length, 64), causal=True)


@settings(max_examples=8)
@given(
    q_length=st.integers(40, 200),
    ranges=st.lists(st.tuples(st.integers(-5, 340), st.integers(-5, 340)), min_size=2, max_size=2),
    window=st.sampled_from([1, 17, 128, 129, 1000]),
)
def test_all_options_with_nan_outside_each_rows_keys(q_length, ranges, window, target, reference):
    q, k, v = reference.inputs(2, 2, 1, q_length, 330, 40)
    for row, (first, last) in enumerate(ranges):
        for array in (k, v):
            array[row, :, : max(first, 0)] = array[row, :, max(last, 0) :] = np.nan
    options = {"window": window, "softcap": 3.0, "sinks": np.array([-1, 2.5], np.float32), "return_lse": True}
    reference.check([q, k, v], causal=True, key_range=np.array(ranges), **options)


@full
def test_ranges_without_a_causal_mask_and_rows_that_see_nothing(target, reference):
    q, k, v = reference.inputs(3, 2, 2, 70, 300, 64)
    k[0, :, 200:] = v[0, :, 200:] = k[1] = v[1] = np.nan
    ranges = np.array([[0, 200], [9, 9], [131, 300]], np.int32)
    assert not reference.check([q, k, v], key_range=ranges, return_lse=True)[1].any()


def test_more_tiles_than_multiprocessors_and_uneven_sections(reference, monkeypatch):
    monkeypatch.setattr(tiles, "_CACHED_BYTES", 0)  # Else keys as few as these make one section.
    assert tiles.section_size(3 * 47, 47, 140, 64) == 8
    reference.check(reference.inputs(3, 47, 1, 140, 140, 64), causal=True)


@pytest.mark.parametrize("queries", [1, 130])
@pytest.mark.parametrize("size", [5000, 10000, 30000])
def test_large_finite_scores_pick_the_largest(size, queries, target, reference):
    q, k, v = reference.inputs(1, 1, 1, queries, 300, 64)
    q, k = np.full_like(q, size), np.zeros_like(k)
    k[..., 0] = np.random.default_rng(0).permutation(300) * 64 + size
    k[..., 1:] = 4096
    reference.check([q, k, v], causal=True)
    reference.check([-q, k, v], causal=True)


@full
@pytest.mark.parametrize("size", [1e5, 1e12, 1e18])
def test_one_key_of_any_finite_score_gives_its_value(size, target, reference):
    q, k, v = reference.inputs(1, 1, 1, 40, 1, 128, BF16)
    q, k = (size * (1 + np.abs(q.astype(np.float32)) / 8)).astype(BF16), np.full_like(k, size)
    reference.check([q, k, v])


def test_large_scores_close_together_keep_their_weights(target, reference):
    q, k, v = reference.inputs(1, 1, 1, 130, 300, 64)
    reference.check([np.round(q), np.round(k) - 4, v], causal=True, scale=4.0)


@pytest.mark.emulator
@pytest.mark.parametrize("margin", [0, pytest.param(1, marks=full)])
def test_heads_sliced_from_one_projection(margin, reference):
    fused = np.random.default_rng(0).standard_normal((2, 70, margin + 3 * 2 * 64)).astype(np.float16)
    q, k, v = fused[..., margin:].reshape(2, 70, 3, 2, 64).transpose(2, 0, 3, 1, 4)
    out = np.empty((2, 70, 2, 64), np.float16).transpose(0, 2, 1, 3)
    assert ops.attention(q, k, v, causal=True, out=out) is out
    reference.assert_batch(out, q, k, v, causal=True)


@pytest.mark.emulator
def test_broadcast_transposed_and_empty_inputs(reference):
    q, k, v = reference.inputs(2, 2, 1, 40, 64, 64)
    k, v = np.broadcast_to(k[:1], k.shape), v.swapaxes(2, 3)
    reference.assert_batch(ops.attention(q, k, v, causal=True), q, k, v, causal=True)
    assert ops.attention(q[:, :, :0], k, v).shape == (2, 2, 0, 64)
    assert not ops.attention(q, k[:, :, :0], v[:, :, :0], causal=True).any()


def test_bad_arguments_are_refused(reference):
    q, k, v = reference.inputs(1, 4, 2, 8, 6, 64)
    for arguments, options, message in [
        ((q[0], k, v), {}, "q is .batch, heads"),
        ((q, k, v[:, :, :5]), {}, "k and v are both"),
        ((q[:, :3], k, v), {}, "3 heads of q must be a multiple of the 2"),
        ((q[..., :20], k[..., :20], v[..., :20]), {}, "head size is 20"),
        ((q, k, v), {"scale": -1.0}, "scale must be a positive"),
        ((q, k, v), {"softcap": 0}, "softcap must be a positive"),
        ((q, k, v), {"window": 4}, "needs causal=True"),
        ((q, k, v), {"window": 0, "causal": True}, "window must be a positive integer"),
        ((q, k, v), {"key_range": np.zeros((2, 2), np.int32)}, r"key_range must have the shape \(1, 2\)"),
        ((q, k, v), {"key_range": np.zeros((1, 2))}, "key_range has type float64"),
        ((q, k, v), {"sinks": np.zeros(2, np.float32)}, r"sinks must have the shape \(4,\)"),
        ((q, k, v), {"out": q}, "overlaps q"),
    ]:
        with pytest.raises(ArgumentError, match=message):
            ops.attention(*arguments, **options)

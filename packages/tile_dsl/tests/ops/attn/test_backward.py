"""The backward kernels against torch's autograd in float64."""

import ml_dtypes
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from warpyard.tile_dsl.ops.attn.backward.call import prepare
from warpyard.tile_dsl.ops.calls import run

full = pytest.mark.full


def forward(q, k, v, causal=False, key_range=None, window=None, softcap=None):
    k, v = (each.repeat_interleave(q.shape[1] // k.shape[1], 1) for each in (k, v))
    scores, keys = q @ k.mT * q.shape[3] ** -0.5, torch.arange(k.shape[2])
    scores = softcap * torch.tanh(scores / softcap) if softcap else scores
    first, last = (
        (0, len(keys)) if key_range is None else torch.tensor(key_range).clamp(0, len(keys)).T[..., None, None, None]
    )
    behind = torch.arange(q.shape[2])[:, None] + last - q.shape[2] - keys
    seen = (keys >= first) & (keys < last) & (((behind >= 0) & (behind < (window or 10**9))) | (not causal))
    scores = torch.where(seen, scores, -1e4)
    return (scores.softmax(3) * seen) @ v, torch.where(seen.any(-1), scores.logsumexp(3), -torch.inf)


def check(reference, arrays, causal=False, key_range=None, window=None, softcap=None):
    """The output, the weights, their gradient and the result are each rounded once, by at most half of eps."""
    dtype, exact = (
        arrays[0].dtype,
        [torch.tensor(np.nan_to_num(each.astype(np.float64)), requires_grad=True) for each in arrays],
    )
    out, lse = forward(*exact, causal, key_range, window, softcap)
    rng = np.random.default_rng(1)
    grad, lse_grad = rng.standard_normal(out.shape).astype(dtype), rng.standard_normal(lse.shape).astype(np.float32)
    expected = torch.autograd.grad(
        [out, lse], exact, [torch.tensor(each.astype(np.float64)) for each in (grad, lse_grad)]
    )
    request = grad, lse_grad, *arrays, out.detach().numpy().astype(dtype), lse.detach().numpy().astype(np.float32)
    found = run(prepare, *map(reference.placed, request), causal, None, reference.placed(key_range), window, softcap)
    for ours, wanted in zip(found, expected, strict=True):
        ours, wanted, eps = ours.numpy().astype(np.float64), wanted.numpy(), float(ml_dtypes.finfo(dtype).eps)
        assert np.linalg.norm(ours - wanted) <= eps * np.linalg.norm(wanted)
        assert np.abs(ours - wanted).max(initial=0) <= 2 * eps * np.abs(wanted).max(initial=0)
        assert not ours[~wanted.any(-1)].any()


@pytest.mark.parametrize(
    ("size", "causal"),
    [
        pytest.param(128, False, marks=full),
        *(pytest.param(size, True, marks=full) for size in (8, 64, 72, 128, 160, 256)),
    ],
)
def test_grouped_heads_and_ragged_lengths(size, causal, target, reference):
    check(reference, reference.inputs(1, 4, 2, 150, 270, size, ml_dtypes.bfloat16), causal)


@settings(max_examples=6)
@given(
    q_length=st.integers(1, 300),
    ranges=st.lists(st.tuples(st.integers(-5, 200), st.integers(-5, 400)), min_size=2, max_size=2),
    window=st.sampled_from([2, 100, 129, 1000]),
)
def test_all_options_with_nan_outside_each_rows_keys(q_length, ranges, window, target, reference):
    q, k, v = reference.inputs(2, 2, 1, q_length, 390, 72)
    for row, (first, last) in enumerate(ranges):
        for array in (k, v):
            array[row, :, : max(first, 0)] = array[row, :, max(last, 0) :] = np.nan
    check(reference, [q, k, v], True, np.array(ranges), window, 3.0)


@full
def test_more_blocks_than_multiprocessors(reference):
    check(reference, reference.inputs(1, 27, 27, 200, 700, 64), True, window=400)


@full
@pytest.mark.parametrize(("queries", "keys"), [(0, 9), (9, 0)])
def test_no_queries_or_no_keys(queries, keys, reference):
    check(reference, reference.inputs(1, 2, 2, queries, keys, 64))

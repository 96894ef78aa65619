"""Attention by its definition, in float64 NumPy."""

import ml_dtypes
import numpy as np
import pytest

from warpyard import launcher
from warpyard.tile_dsl import ops


class Reference:
    @staticmethod
    def inputs(batches, heads, kv_heads, q_length, k_length, size, dtype=np.float16):
        rng = np.random.default_rng(0)
        shapes = [(batches, heads, q_length, size), *[(batches, kv_heads, k_length, size)] * 2]
        return [rng.standard_normal(shape).astype(dtype) for shape in shapes]

    @staticmethod
    def placed(value):
        return launcher.to_device(value) if isinstance(value, np.ndarray) else value

    @staticmethod
    def assert_sequence(found, lse, q, k, v, causal=False, scale=None, window=None, softcap=None, sinks=None):
        """Arrays are (heads, rows, size), with only the sequence's own keys. Weights and result are rounded once."""
        q, k, v = (np.repeat(each.astype(np.float64), len(q) // len(each), 0) for each in (q, k, v))
        scores = q @ k.swapaxes(1, 2) * (scale or q.shape[2] ** -0.5)
        scores = softcap * np.tanh(scores / softcap) if softcap else scores
        behind = np.arange(q.shape[1])[:, None] + k.shape[1] - q.shape[1] - np.arange(k.shape[1])
        if causal:
            scores = np.where((behind >= 0) & (behind < (window or np.inf)), scores, -np.inf)
        extra = np.full(len(q), -np.inf) if sinks is None else sinks.astype(np.float64)
        scores = np.concatenate([scores, np.broadcast_to(extra[:, None, None], (*q.shape[:2], 1))], 2)
        logarithms = np.logaddexp.reduce(scores, axis=2)
        weights = np.exp(scores - np.maximum(scores.max(2, keepdims=True), -1e300))
        weights = (weights / np.maximum(weights.sum(2, keepdims=True), 1))[..., :-1]
        bound = float(ml_dtypes.finfo(found.dtype).eps) * (weights @ np.abs(v)) + 1e-6
        assert np.all(np.abs(found.astype(np.float64) - weights @ v) <= bound)
        if lse is not None:
            np.testing.assert_allclose(lse, logarithms, rtol=2e-5, atol=2e-5)

    def assert_batch(self, found, q, k, v, key_range=None, lse=None, **options):
        for row in range(len(q)):
            keys = slice(None) if key_range is None else slice(*np.maximum(key_range[row], 0))
            sums = None if lse is None else lse[row]
            self.assert_sequence(found[row], sums, q[row], k[row, :, keys], v[row, :, keys], **options)

    def check(self, arrays, return_lse=False, **options):
        given = {name: self.placed(value) for name, value in options.items()}
        found = ops.attention(*map(self.placed, arrays), return_lse=return_lse, **given)
        found, lse = (each.numpy() for each in found) if return_lse else (found.numpy(), None)
        self.assert_batch(found, *arrays, lse=lse, **options)
        return found


@pytest.fixture(scope="session")
def reference():
    return Reference()


@pytest.fixture(params=["sm_90a", "sm_80"])
def target(request, monkeypatch):
    """Both families of kernels, under the emulator's checker."""
    monkeypatch.setenv("WARPYARD_TARGET", request.param)
    monkeypatch.setenv("WARPYARD_CHECK", "1")
    return request.param

"""Tiles whose extents share no factor with the number of threads."""

import numpy as np
import pytest

CASES = {
    "t[at : at + 16, :]": lambda t: t[3:19],
    "(t * 2 - t.T)[:, at : at + 8]": lambda t: (t * 2 - t.T)[:, 3:11],
    "self.max(t - 99, 1, keepdim=True) + self.sum(t + 1, 0)": lambda t: (t - 99).max(1)[:, None] + (t + 1).sum(0),
    "t - self.min(t + 99) + self.arange(t.shape[0])[:, None]": lambda t: t - (t + 99).min() + np.c_[: len(t)],
}


@pytest.mark.parametrize(("size", "warps"), [(33, 1), (27, 4)])
@pytest.mark.parametrize("text", CASES)
def test_an_odd_tile_is_spread_and_its_padding_does_not_show(script, run, rng, text, size, warps):
    body = f"""
        source, result = (self.global_view(p, dtype=int32, shape=[n, n]) for p in (x, y))
        t = self.load_global(source, offsets=[at, 0], shape=[{size}, {size}])
        self.store_global(result, {text}, offsets=[1, 1])
    """
    kernel = script("n: int32, at: int32, x: ~int32, y: ~int32", body, warps)
    x, y = rng.integers(-50, 50, (2, 41, 41), np.int32)
    expected, part = y.copy(), CASES[text](x[3 : 3 + size, :size])
    expected[1 : 1 + part.shape[0], 1 : 1 + part.shape[1]] = part
    run(kernel, 41, 3, x, y)
    np.testing.assert_array_equal(y, expected)
    assert kernel.compile(41, 3, x, y).compiled_programs[0].ptx.count("ld.global") <= 100

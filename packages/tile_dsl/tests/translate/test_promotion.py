"""A number can make a float of an integer tile or variable. What relied on its being an integer still works."""

import numpy as np
import pytest

from warpyard.core import CompileError
from warpyard.tile_dsl import ScriptWarning

pytestmark = pytest.mark.filterwarnings("error::warpyard.tile_dsl.ScriptWarning")

PLACES = np.arange(4)
BIG = PLACES + 2**24
KEPT = {
    "o[:] = i * 2.0 + 1.0": 2 * PLACES + 1,
    "o[:] = i * 0.75": [0, 0, 1, 2],
    "o[:] = (i + 2**24) * 1.0": BIG,
    "o[:] = ((i + 2**24) * (f - 1.5)).to(int32)": BIG,
    "o[0] = (i[1] + 2**24) * 1.0": [BIG[1], 0, 0, 0],
    "o[:] = self.sum(i * 2.0, keepdim=True) + i**2.0": 12 + PLACES**2,
    "o[:] = self.clip(i, 0.5, f) + self.fma(i, 2.0, i)": [0, 4, 8, 11],
    "o[:] = (i * 4.0) >> 1 | (i > 2) * 16.0": [0, 2, 4, 22],
    "i *= 2.0\nself.add(i, 1.0, out=i)\no[:] = self.mul(i, 1.5, out=i + 0)": [1, 4, 7, 10],
    "self.assign(i, i * 2.0)\ni[:2] = i[2:] * 1.5\no[:] = i": [6, 9, 4, 6],
    "o[:] = self.concat([i[:2], i[2:] * 1.5])": [0, 1, 3, 4],
    "for _ in range(n):\n    i = i * 1.5\no[:] = i": (PLACES * 1.5**5).astype(int),
    "if n > 2:\n    i = i + 0.5\no[:] = i * 2": 2 * PLACES + 1,
    "u = i * 0.5\nif n > 2:\n    u = i\no[:] = u + (i if n > 9 else i * 2.0)": 3 * PLACES,
    "self.atomic.global_add(o, i * 2.0)": 2 * PLACES,
    "self.store_global_scatter(o, dim=0, indices=3.0 - i, values=i * 2.0)": 2 * PLACES[::-1],
    "s = self.shared_tensor(int32, [4])\ns[:] = i * 2.0\nself.sync()\no[:] = self.gather(s, dim=0, indices=i * 0.5)": [
        0,
        0,
        2,
        2,
    ],
    "h = i.to(float16)\nself.assign(h, h + i * 0.5)\no[:] = (h * 2).to(int32)": 3 * PLACES,
    "b = i.to(int8)\nself.assign(b, b + 256)\no[:] = b.to(int32)": PLACES,
    "o[:] = self.cumsum(i > 0, dim=0)": PLACES,
    "x = n\nx = x * 2.0\no[x - 9] = 1": [0, 1, 0, 0],
    "x: int32 = 0\nfor _ in range(n):\n    x += 1.0\nfor _ in range(x):\n    o[0] += x << 1": [50, 0, 0, 0],
    "at = math.floor(f) + 1\no[at] = math.ceil(f) << 2": [0, 0, 0, 12],
}


def result(script, run, body):
    head = "o, i = self.global_view(p, dtype=int32, shape=[4]), self.arange(4)\n"
    run(script("n: int32, f: float32, p: ~int32", head + body), 5, 2.5, out := np.zeros(4, np.int32))
    return out


@pytest.mark.parametrize("body", KEPT)
def test_it_serves_as_an_integer_with_the_value_that_numpy_gives(script, run, body):
    np.testing.assert_array_equal(result(script, run, body), KEPT[body])


def test_a_float_that_is_added_in_place_is_truncated_with_a_warning(script, run):
    with pytest.warns(ScriptWarning, match="truncated"):
        np.testing.assert_array_equal(result(script, run, "i += f\no[:] = i"), PLACES + 2)


@pytest.mark.parametrize("body", ["o[:] = i.to(float32) * 2", "o[f] = 1", "o[n * 0.5] = 1", "i *= 0.5"])
def test_a_float_that_never_was_an_integer_is_still_refused(script, run, body):
    with pytest.raises(CompileError, match=r"one dtype|must be an integer|cannot hold"):
        result(script, run, body)

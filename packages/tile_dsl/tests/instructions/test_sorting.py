"""Sorting, choosing and counting, against NumPy."""

import ml_dtypes
import numpy as np
import pytest

import warpyard.tile_dsl as td

CASES = [
    ("float32", (4, 64), 1, 2),
    ("float16", (2, 256), -1, 4),
    ("bfloat16", (12, 8), 0, 1),
    ("float64", (3, 16), 1, 1),
    ("int64", (2, 6), 1, 1),
    ("int8", (8, 60), 1, 2),
    ("uint32", (32, 1), 1, 1),
    ("int32", (16, 4), 0, 3),
]


def elements(rng, name, shape):
    """With ties, the type's extremes, and for floats NaN and both zeros."""
    if "int" in name:
        info = np.iinfo(name)
        choices = np.array([info.min, info.max, *range(0 if info.min == 0 else -6, 6)], name)
        return rng.choice(choices, shape)
    x = rng.choice([-np.inf, np.inf, 0.0, -0.0, *np.arange(-9, 9) / 4], shape)
    x[0, rng.integers(shape[1], size=2)] = np.nan
    return x.astype(getattr(ml_dtypes, name, name))


@pytest.fixture
def evaluate(script, run):
    def results(x, warps, expressions, shapes):
        body = (
            f"x = self.load_global(self.global_view(p, dtype=dtype, shape={x.shape}), offsets=[0, 0], shape={x.shape})"
        )
        outputs = [np.zeros(shape, dtype) for shape, dtype in shapes]
        for at, text in enumerate(expressions):
            body += (
                f"\ny{at} = {text}\nself.global_view(q{at}, dtype=y{at}.dtype, shape={outputs[at].shape})[:] = y{at}"
            )
        parameters = ", ".join(["p: void_p", *(f"q{at}: void_p" for at in range(len(outputs)))])
        run(script(parameters, body, warps, dtype=getattr(td, x.dtype.name)), x, *outputs)
        return [comparable(each) for each in outputs]

    return results


def comparable(x):
    return x.astype(np.float32) if x.dtype == ml_dtypes.bfloat16 else x


def falling_order(x, dim):
    """Stable, with NaN first."""
    ranks = np.searchsorted(np.sort(x, axis=None), x)
    return np.argsort(-ranks, dim, kind="stable")


@pytest.mark.parametrize(("name", "shape", "dim", "warps"), CASES)
def test_sort_and_argsort(evaluate, rng, name, shape, dim, warps):
    x = elements(rng, name, shape)
    texts = [f"self.sort(x, {dim})", f"self.argsort(x, {dim}, descending=True)"]
    values, order = evaluate(x, warps, texts, [(shape, x.dtype), (shape, np.int32)])
    np.testing.assert_array_equal(values, np.sort(comparable(x), dim))
    np.testing.assert_array_equal(order, falling_order(comparable(x), dim))


@pytest.mark.parametrize(("name", "shape", "dim", "warps"), CASES)
def test_argmax_argmin_and_topk(evaluate, rng, name, shape, dim, warps):
    x = elements(rng, name, shape)
    plain, few, many = comparable(x), min(3, shape[dim]), min(12, shape[dim])
    best = falling_order(plain, dim).take(range(few), dim)
    expected = {
        f"self.argmax(x, {dim})": plain.argmax(dim),
        f"self.argmin(x, dim={dim}, keepdim=True)": plain.argmin(dim, keepdims=True),
        "self.argmax(x, keepdim=True)": plain.argmax(keepdims=True),
        f"self.topk(x, {few}, {dim})[1]": best,
        f"self.topk(x, {many}, {dim}, largest=False)[1]": plain.argsort(dim, kind="stable").take(range(many), dim),
    }
    shapes = [(each.shape, np.int32) for each in expected.values()] + [(best.shape, x.dtype)]
    found = evaluate(x, warps, [*expected, f"self.topk(x, {few}, {dim})[0]"], shapes)
    for result, wanted in zip(found, [*expected.values(), np.take_along_axis(plain, best, dim)], strict=True):
        np.testing.assert_array_equal(result, wanted)


def test_arange_and_axes_by_position(script, run):
    body = """
        out = self.global_view(p, dtype=int32, shape=[5, 8])
        out[0], out[1], out[2] = self.arange(8), self.arange(n, n + 8), self.arange(n, n - 22, -3)
        table = self.unsqueeze(self.arange(8, dtype=float32), 1) * self.arange(1, 4)
        out[3] = self.squeeze(self.sum(table, 1, keepdim=True)).to(int32)
        out[4] = self.cumsum(self.concat([self.arange(4), self.arange(4)], 0), 0)
    """
    out = np.zeros((5, 8), np.int32)
    run(script("n: int32, p: ~int32", body), 5, out)
    counts = np.arange(8)
    np.testing.assert_array_equal(out, [counts, counts + 5, 5 - 3 * counts, 6 * counts, np.cumsum(counts % 4)])


@pytest.mark.parametrize(("name", "tolerance"), [("float16", 1e-3), ("float32", 1e-5), ("float64", 1e-14)])
def test_sigmoid(evaluate, name, tolerance):
    x = np.r_[-np.inf, np.inf, np.nan, -1000, 1000, np.linspace(-9, 9, 59)].astype(name).reshape(2, 32)
    (found,) = evaluate(x, 1, ["self.sigmoid(x)"], [(x.shape, name)])
    with np.errstate(over="ignore"):
        np.testing.assert_allclose(found, 1 / (1 + np.exp(-x.astype(np.float64))), rtol=tolerance)


@pytest.mark.parametrize("blocks", ["rows * columns + 3", "(rows, columns)"])
@pytest.mark.parametrize(("rows", "columns"), [(3, 3), (7, 2), (1, 5), (4, 1)])
def test_a_grouped_order_takes_each_tile_once(script, run, blocks, rows, columns):
    body = """
        row, column = self.grouped_order(rows, columns, 2)
        turn = self.register_tensor(int32, [1, 1], self.blockIdx.y * self.gridDim.x + self.blockIdx.x)
        self.store_global(self.global_view(p, dtype=int32, shape=[rows, columns]), turn, offsets=[row, column])
    """
    out = np.full((rows, columns), -1, np.int32)
    run(script("rows: int32, columns: int32, p: ~int32", body, blocks=blocks), rows, columns, out)
    order = sorted(np.ndindex(rows, columns), key=lambda place: (place[0] // 2, place[1], place[0]))
    assert [out[place] for place in order] == list(range(rows * columns))

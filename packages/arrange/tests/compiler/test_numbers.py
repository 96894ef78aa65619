"""Ceiling division, and Python's floats beside float64."""

import itertools

import numpy as np
import pytest

import warpyard.arrange.language as ntl
from warpyard import launcher
from warpyard.arrange import Tensor, make

STEP = 1e6 / 7
X = np.array([0.1, 0.3, -2.0, 1e-3, 0.30000001, 7.7])


def run(application, *args):
    placed = [launcher.to_device(each) if np.ndim(each) else each for each in args]
    tensors = [Tensor(np.ndim(each)) for each in args]
    make(lambda *all_: [each.tile((128,)) if each.ndim else each for each in all_], application, tensors)(*placed)
    return [each.numpy() for each in placed if hasattr(each, "numpy")]


@pytest.mark.parametrize("element", ["int8", "int32", "int64", "uint8"])
def test_cdiv_is_the_ceiling_for_all_signs_and_to_the_ends_of_the_range(element):
    def ceiling(a, b, by_lane, by_four):
        by_lane = ntl.cdiv(a, ntl.where(b == 0, 1, b))
        by_four = a.cdiv(4)

    low, high = int(np.iinfo(element).min), int(np.iinfo(element).max)
    pairs = itertools.product([low + 1, -24, -23, -1, 0, 1, 23, 24, high], [-4, -1, 1, 4, high])
    a, b = np.array([pair for pair in pairs if min(pair) >= low], element).T.copy()
    _, _, by_lane, by_four = run(ceiling, a, b, a, a)
    assert by_lane.tolist() == [-(-int(p) // int(q)) for p, q in zip(a, b, strict=True)]
    assert by_four.tolist() == [-(-int(p) // 4) for p in a]


def test_cdiv_of_a_scalar_and_of_a_size():
    def ceiling(out, n):
        out = ntl.cdiv(n, div=4) * 100 + ntl.cdiv(out.source.shape[0] - 10, 4)

    assert run(ceiling, np.zeros(2, "i4"), -24)[0].tolist() == [-602] * 2


def shifted(value, by=0.1):
    return value + by


def named(x, alpha, n):
    step = STEP
    return x + step


def recomputed(x, alpha, n):
    a, b = 0.1, 0.7
    a = a * b + 1 / 3
    a = a * x
    return a - b


def stepped(x, alpha, n):
    t = 0.1
    for i in range(n):
        t += alpha * i
        x = x + t
    return x


def branched(x, alpha, n):
    if n > 2:
        rate = 0.1
    else:
        rate = 0.3
    return x * rate + (0.7 if n > 9 else 0.9)


def searched(x, alpha, n):
    for i in range(n):
        if i * i > 2:
            return 0.1 * i
    return 0.3


FORMULAS = [
    searched,
    named,
    recomputed,
    stepped,
    branched,
    lambda x, alpha, n: x * alpha,
    lambda x, alpha, n: alpha,
    lambda x, alpha, n: shifted(x) + shifted(x, alpha),
    lambda x, alpha, n: x * (1 / n) + float(n) / 7 + n * 0.1,
    lambda x, alpha, n: (x <= 0.3) * x + (x == 0.1) * x + (0.1 < x) * x,
    lambda x, alpha, n: ntl.maximum(x, 0.1) + ntl.where(x > 0, 0.1, 0.7) + ntl.where(x > 0, x, alpha),
    lambda x, alpha, n: min(x, 0.2) * ntl.sqrt(2.0) + x * ntl.exp(alpha),
    lambda x, alpha, n: ntl.clamp(x, -0.1, 0.7) + ntl.cast(0.1, ntl.float64),
    lambda x, alpha, n: ((((x * alpha + 0.1) * x + alpha) * x - alpha) * x + alpha) * x,
]


class AsNumPy:
    maximum, where, sqrt, exp, clamp, float64 = np.maximum, np.where, np.sqrt, np.exp, np.clip, np.float64
    cast = staticmethod(lambda value, kind: kind(value))


@pytest.mark.parametrize("narrow", ["float64", "float16"])
def test_python_floats_keep_their_bits_beside_float64(narrow):
    def application(x, other, alpha, n, out):
        for at, formula in enumerate(FORMULAS):
            out.source[at * 6 + x.offsets(0)] = formula(x * 1, alpha, n)
        other *= alpha

    out = run(application, X, np.ones(2, narrow), 0.3, 3, np.zeros(6 * len(FORMULAS)))[2].reshape(-1, 6)
    for got, formula in zip(out, FORMULAS, strict=True):
        names = formula.__globals__ | {"ntl": AsNumPy, "min": np.minimum}
        expected = type(formula)(formula.__code__, names)(X, 0.3, 3)
        np.testing.assert_allclose(got, expected, rtol=1e-14, err_msg=f"line {formula.__code__.co_firstlineno}")


def test_a_sum_of_float64_may_start_from_a_python_zero():
    def total(x, n):
        acc = 0.1
        for _ in range(n):
            acc += ntl.sum(x)
        x = acc

    np.testing.assert_allclose(run(total, X, 2)[0], 0.1 + 2 * X.sum(), rtol=1e-14)


def test_narrow_values_beside_float64_keep_their_types():
    def application(wide, narrow, alpha, n):
        value, best = narrow, float("-inf")
        for _ in range(n):
            value *= alpha
            best = ntl.max(value)
        narrow = value + best
        wide = ntl.cast(narrow, ntl.float64) * alpha

    wide, narrow = run(application, X, np.ones(6, "f4"), 0.3, 2)
    expected = np.float32(0.3) * np.float32(0.3) * 2
    assert narrow.tolist() == [expected] * 6 and wide.tolist() == [float(expected) * 0.3] * 6

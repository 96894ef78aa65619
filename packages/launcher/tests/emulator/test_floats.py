"""Rounding, against exact rational arithmetic."""

from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from warpyard.launcher.emulator import floats

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def rounded(value, name, mode):
    """Rounds a Fraction by dividing it by the spacing of the format at its size."""
    info = ml_dtypes.finfo(floats.FORMATS[name])
    size = abs(value)
    exponent = size.numerator.bit_length() - size.denominator.bit_length()
    exponent -= Fraction(2) ** exponent > size
    unit = Fraction(2) ** (max(exponent, info.minexp) - info.nmant)
    outwards = mode == ("rm" if value < 0 else "rp")
    size = unit * (round(size / unit) if mode == "rn" else -(-size // unit) if outwards else size // unit)
    if size > float(info.max):
        size = np.inf if mode == "rn" or outwards else float(info.max)
    return float(-size if value < 0 else size)


def finite(width):
    return st.floats(allow_nan=False, allow_infinity=False, width=width)


@pytest.mark.parametrize("mode", ["rn", "rz", "rm", "rp"])
@pytest.mark.parametrize("name", ["f32", "f16", "bf16"])
@given(finite(32), finite(32))
@example(1 + 2.0**-8, 2.0**-90)
@example(1 + 2.0**-11, -(2.0**-90))
def test_a_sum_is_rounded_once(name, mode, a, b):
    result = floats.narrow(floats.odd_sum(np.array([a]), np.array([b])), name, mode)
    assert float(floats.widen(result, name)[0]) == rounded(Fraction(a) + Fraction(b), name, mode)


@given(finite(32), finite(32), finite(32))
@example(1 + 2.0**-12, 1 + 2.0**-12, 2.0**-80)
@example(2.0**-75 * (1 + 2.0**-23), 2.0**-75 * (1 - 2.0**-23), 2.0**-126 - 2.0**-149)
def test_fma_in_single_precision(a, b, c):
    result = floats.fma32(*(np.array([x], np.float32) for x in (a, b, c)))
    assert float(result[0]) == rounded(Fraction(a) * Fraction(b) + Fraction(c), "f32", "rn")


@given(finite(64), finite(64), finite(64), st.booleans())
@example(1 + 2.0**-27, 1 + 2.0**-26, 2.0**-200, False)
def test_fma_in_double_precision(a, b, c, cancels):
    if cancels and np.isfinite(a * b):
        c = -a * b
    result = floats.fma64(*(np.array([x]) for x in (a, b, c)))
    assert float(result[0]) == rounded(Fraction(a) * Fraction(b) + Fraction(c), "f64", "rn")

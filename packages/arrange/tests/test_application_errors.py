"""Each wrong application is refused at the line marked `here`."""

import inspect
import math

import numpy as np
import pytest

import warpyard.arrange.language as ntl
from warpyard import launcher
from warpyard.arrange import Tensor, make
from warpyard.core import WarpyardError

X = np.zeros(4, np.float32)


def in_pairs_of_tiles(x, out):
    return x.tile((4,)).tile((2,)), out


def undefined(x, out):
    out = missing  # noqa: F821  # here


def two_levels(x, out):
    out = x  # here


def not_the_source(x, out):
    out = x.stride(0)  # here


def unknown_function(x, out):
    first = x[0]
    out = ntl.no_such_function(first)  # here


def mismatched(block):
    return block + ntl.zeros((8,), ntl.float32)  # here


def wrong_in_a_helper(x, out):
    out = ntl.sum(mismatched(x[0]))


def leaks_from_a_loop(x, out):
    for c in range(x.shape[0]):
        last = x[c]
    out = ntl.sum(last)  # here


def python_on_blocks(x, out):
    out = math.exp(x[0])  # here


def too_many_indices(x, out):
    out = x[0, 0, 0]  # here


def endless(value):
    return endless(value)  # here


def recurses(x, out):
    out = endless(1)


def foreign_statement(x, out):
    import os  # noqa: F401  # here


def captures_an_array(x, out):
    out = x[0] + X  # here


@pytest.mark.parametrize(
    "application, culprit, kind, words",
    [
        (undefined, None, NameError, "'missing' is not defined"),
        (two_levels, None, RuntimeError, r"index it first, as in x\[i\]"),
        (not_the_source, None, AssertionError, r"x.source.stride\(\)"),
        (unknown_function, None, RuntimeError, "no attribute 'no_such_function'"),
        (wrong_in_a_helper, mismatched, RuntimeError, "incompatible dimensions"),
        (leaks_from_a_loop, None, RuntimeError, "give it a value before the loop"),
        (python_on_blocks, None, RuntimeError, "exp is Python's"),
        (too_many_indices, None, RuntimeError, "too many indices"),
        (recurses, endless, RuntimeError, "32 deep"),
        (foreign_statement, None, RuntimeError, "`import` is not part"),
        (captures_an_array, None, RuntimeError, "ndarray"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_errors_name_the_users_line(application, culprit, kind, words):
    lines, first = inspect.getsourcelines(culprit or application)
    (line,) = [first + at for at, text in enumerate(lines) if "# here" in text]
    with pytest.raises(kind, match=rf"test_application_errors.py:{line}: .*{words}") as caught:
        make(in_pairs_of_tiles, application, (Tensor(1), Tensor(1)))(launcher.zeros(24), launcher.zeros(3))
    assert isinstance(caught.value, WarpyardError)

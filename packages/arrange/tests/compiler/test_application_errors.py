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


def chooses_a_type_at_run_time(x, out):
    element = (x[0] * 1).dtype
    if out > 0:
        element = (x[0] > 1).dtype
    out = ntl.sum(x[0].to(element))  # here


def starts_a_loop_with_none(x, out):
    previous = None
    for c in range(x.shape[0]):
        out += 0 if previous is None else 1  # here
        previous = x[c]


def sometimes(value):
    if value > 0:
        return value


def falls_off_a_helper(x, out):
    out = 1 if sometimes(out) is None else 2  # here


SEEN = 0


def reads_an_earlier_turn(x, out):
    for c in range(x.shape[0]):
        if c:
            out += SEEN  # noqa: F823  # here
        SEEN = ntl.sum(x[c])


def grows_a_tuple(x, out):
    sums = (0.0,)
    for c in range(x.shape[0]):
        sums = (*sums, ntl.sum(x[c]))  # here


def reads_an_inner_counter(x, out):
    k = 7
    for _ in range(2):
        out += k  # here
        for k in range(3):
            out += k


def stands_still(x, out):
    for _ in range(0, 2, 0):  # here
        out += 1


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
        (chooses_a_type_at_run_time, None, RuntimeError, "a run-time loop or branch cannot choose it"),
        (starts_a_loop_with_none, None, RuntimeError, "a run-time loop or branch cannot choose it"),
        (falls_off_a_helper, None, RuntimeError, "a value on some paths and none on others"),
        (reads_an_earlier_turn, None, RuntimeError, "give it a value before the loop"),
        (grows_a_tuple, None, RuntimeError, "whose length would depend"),
        (reads_an_inner_counter, None, RuntimeError, "a loop that has ended"),
        (stands_still, None, RuntimeError, "cannot be zero"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_errors_name_the_users_line(application, culprit, kind, words):
    lines, first = inspect.getsourcelines(culprit or application)
    (line,) = [first + at for at, text in enumerate(lines) if "# here" in text]
    with pytest.raises(kind, match=rf"test_application_errors.py:{line}: .*{words}") as caught:
        make(in_pairs_of_tiles, application, (Tensor(1), Tensor(1)))(launcher.zeros(24), launcher.zeros(3))
    assert isinstance(caught.value, WarpyardError)

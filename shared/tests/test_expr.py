import json
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from warpyard.core import ArraySpec, ExpressionError, Scope, expr

A, B = expr.parameter("a"), expr.parameter("b")


def value(node, **config):
    return node.evaluate(Scope(config))


@given(st.integers(-(2**40), 2**40), st.integers(-999, 999).filter(bool))
def test_integer_division_is_c_and_floor_division_is_python(a, b):
    remainder = int(np.fmod(a, b))
    got = [value(node, a=a, b=b) for node in (A % B, A / B, A // B, expr.floor_mod(A, B), expr.div_ceil(A, B))]
    assert got == [remainder, (a - remainder) // b, a // b, a % b, a // b + (a % b != 0)]


@pytest.mark.parametrize(
    ("operator", "operands", "wanted"),
    [
        ("round", [2.5], 3),
        ("round", [-2.5], -3),
        ("round", [0.49999999999999994], 0),
        ("/", [7.0, 2], 3.5),
        ("%", [-7.5, 2], -1.5),
        ("+", ["a", "b"], "ab"),
        ("+", [True, True], True),
        ("*", [True, False], False),
        ("==", [1, 1.0], True),
        ("==", ["1", 1], False),
        ("<", ["a", "b"], True),
        ("||", [None, ""], False),
        ("next_power_of_2", [33], 64),
        ("next_power_of_2", [0], 1),
        ("select", [2, "x", "y", "z"], "z"),
    ],
)
def test_values(operator, operands, wanted):
    got = expr.apply(operator, *operands).value
    assert (got, type(got)) == (wanted, type(wanted))


@pytest.mark.parametrize(
    ("node", "complaint"),
    [
        (A / 0, "division by zero"),
        (A * 2**62, "overflows"),
        (A << 10**18, "overflows"),
        (A + "x", "not a number"),
        (expr.select(A, 1, 2), "outside the 2 options"),
        (B, "b is not known"),
    ],
)
def test_errors(node, complaint):
    with pytest.raises(ExpressionError, match=complaint):
        value(node, a=4)


def test_only_the_chosen_branch_is_evaluated():
    assert value(expr.ifelse(A, 12 / A, -1), a=0) == -1
    assert value(expr.ifelse(A, 12 / A, -1), a=4) == 3


def test_array_leaves():
    scope = Scope(arguments={"x": ArraySpec((3, 4), "float16", (-10, 2), address=4104), "p": 96})
    leaves = [expr.size("x", -1), expr.stride("x", 0), expr.numel("x"), expr.extent("x"), expr.alignment("x")]
    leaves += [expr.contiguous("x"), expr.dtype_of("x"), expr.rank("x"), expr.alignment("p")]
    assert [leaf.evaluate(scope) for leaf in leaves] == [4, -10, 12, 27, 8, False, "float16", 2, 32]


TREES = st.recursive(
    st.sampled_from([A, B]) | st.integers(-9, 9).map(expr.wrap) | st.just(expr.wrap(float("-inf"))),
    lambda inner: st.builds(expr.apply, st.sampled_from(["+", "-", "*", "<", "&&", "max"]), inner, inner),
)


@given(TREES)
def test_json_pickling_and_binding_keep_the_value(node):
    copies = [expr.from_json(json.loads(json.dumps(node.to_json(), allow_nan=False))), pickle.loads(pickle.dumps(node))]
    results = [value(each, a=3, b=-2) for each in (node, *copies, node.bind({"a": 3}))]
    assert len(set(map(repr, results))) == 1


def test_nesting_is_limited():
    data = 1
    for _ in range(10**5):
        data = {"operator": "-", "operands": [data]}
    with pytest.raises(ExpressionError, match="nested more than 200"):
        expr.from_json(data)
    assert value(expr.all_of(A > n for n in range(5000)), a=5000) is True


def test_a_condition_has_no_accidental_truth_value():
    assert (A + 1 == A + 1) and (A != B)
    with pytest.raises(ExpressionError, match="no truth value"):
        bool(A < B)


def test_a_uint64_operand_keeps_its_range():
    assert value(A - A % 16, a=2**64 - 1) == 2**64 - 16

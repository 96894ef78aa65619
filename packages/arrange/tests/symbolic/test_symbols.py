import pytest
from hypothesis import given
from hypothesis import strategies as st

from warpyard.arrange import Symbol, Tensor, block_size
from warpyard.arrange.symbolic import algebra
from warpyard.core import WarpyardError

a, b = Symbol("a"), Symbol("b")


def test_default_bounds_follow_the_kind():
    def bounds(symbol):
        return symbol.lower_bound, symbol.upper_bound, symbol.power_of_two

    assert bounds(Symbol("m", meta=True)) == (32, 1024, True)
    assert bounds(block_size(upper_bound=64)) == (32, 64, True)
    assert bounds(Symbol("c", constexpr=True)) == (1, 2**20, False)
    assert bounds(a) == (None, None, None)


def test_equality_is_by_name_or_value():
    assert a == Symbol("a") and a != b and Symbol(3) == 3
    assert a + 0 == a and a * 1 == a and a // 1 == a
    assert a + 1 != a + 1
    assert block_size() != block_size()
    assert {a: 1, Symbol(3): 2}[Symbol("a")] == 1


def test_an_expression_string_means_what_the_operators_do():
    size = Tensor(shape=(Symbol("(a + 3) // b * 2 - a % b"),)).subs({a: 10, b: 4}).shape
    assert size == (4,)


@pytest.mark.parametrize(
    "make, kind",
    [
        (lambda: Symbol("a + 1", constexpr=True), ValueError),
        (lambda: Symbol(4, meta=True), ValueError),
        (lambda: Symbol("a", meta=True, constexpr=False), ValueError),
        (lambda: Symbol("__import__('os')"), ValueError),
        (lambda: Symbol("(" * 5000), ValueError),
        (lambda: Symbol(None), TypeError),
        (lambda: a / 2, TypeError),
        (lambda: a**2, TypeError),
        (lambda: -a, TypeError),
        (lambda: 0 - a, TypeError),
        (lambda: a // 0, ValueError),
        (lambda: max(a, 4), TypeError),
        (lambda: bool(a < b), TypeError),
        (lambda: range(a), TypeError),
    ],
)
def test_refusals(make, kind):
    with pytest.raises(kind) as caught:
        make()
    assert isinstance(caught.value, WarpyardError)


def test_a_comparison_that_is_certain_has_a_truth_value():
    assert not Tensor(1).shape[0] < 0
    assert (block_size() or 64) != 64


OPERATIONS = {
    "+": lambda x, y: x + y,
    "*": lambda x, y: x * y,
    "//": lambda x, y: x // y,
    "%": lambda x, y: x % y,
    "cdiv": lambda x, y: -(-x // y),
    "min": min,
    "max": max,
    "<": lambda x, y: int(x < y),
}
trees = st.recursive(
    st.sampled_from("xyz") | st.integers(-4, 9),
    lambda smaller: st.tuples(st.sampled_from(sorted(OPERATIONS)), smaller, smaller),
    max_leaves=8,
)


@given(trees, st.fixed_dictionaries({name: st.integers(0, 40) for name in "xyz"}))
def test_simplification_keeps_the_value(tree, values):
    variables = {name: algebra.Variable(name, "plain") for name in values}

    def both(node):
        if not isinstance(node, tuple):
            return algebra.term(variables.get(node, node)), values.get(node, node)
        (left, x), (right, y) = both(node[1]), both(node[2])
        return algebra.call(node[0], left, right), OPERATIONS[node[0]](x, y)

    try:
        term, expected = both(tree)
    except ZeroDivisionError:
        return
    given_values = {variables[name]: value for name, value in values.items()}
    assert term.evaluate(given_values) == algebra.rejoin(term).evaluate(given_values) == expected
    assert expected >= 0 or not term.nonnegative

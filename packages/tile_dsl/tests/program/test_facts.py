"""What the compiler concludes about integers must hold for every value that they take."""

import itertools
import operator

from hypothesis import given, settings
from hypothesis import strategies as st

from warpyard.tile_dsl import int32
from warpyard.tile_dsl.program import Fact, Facts, Var, scalar

OPERATIONS = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "floordiv", "mod", "xor")},
    **{"and": operator.and_, "or": operator.or_, "shr": operator.rshift, "min": min, "max": max},
}
leaves = st.sampled_from(["n", "s", "i"]) | st.sampled_from([-3, -1, 1, 2, 3, 4, 7, 8, 16])
trees = st.recursive(leaves, lambda inner: st.tuples(st.sampled_from(list(OPERATIONS)), inner, inner), max_leaves=6)
POINTS = [{"n": n, "s": s, "i": i} for n, s in itertools.product(range(0, 49, 8), range(-5, 6)) for i in range(0, n, 4)]


def build(tree, values, apply):
    if isinstance(tree, tuple):
        return apply(tree[0], *(build(part, values, apply) for part in tree[1:]))
    return values.get(tree, tree)


def python(op, a, b):
    if op == "shr" and not 0 <= b < 32:
        raise ValueError
    return OPERATIONS[op](a, b)


@settings(max_examples=400)
@given(trees, trees)
def test_facts_and_inequalities_are_sound(left, right):
    try:
        results = [[build(tree, point, python) for point in POINTS] for tree in (left, right)]
    except (ZeroDivisionError, ValueError):
        return
    n, s, i = Var("n", int32, fact=Fact(8, 0, 48)), Var("s", int32, fact=Fact(1, -5, 5)), Var("i", int32)
    i.span = scalar.wrap(0), n, scalar.wrap(4)
    facts = Facts([i])
    a, b = (build(tree, {"n": n, "s": s, "i": i}, scalar.binary) for tree in (left, right))
    divisor, low, high = facts.of(a)
    assert all(low <= value <= high and (value % divisor if divisor else value) == 0 for value in results[0])
    if facts.at_most(a, b):
        assert all(map(operator.le, *results))


def test_whole_tiles_are_proved_in_bounds_only_when_they_divide_the_extent():
    for divisor, proved in ((128, True), (16, False)):
        m, block = Var("m", int32, fact=Fact(divisor, 0, 2**31 - 1)), Var("block", int32)
        block.span = scalar.wrap(0), (m + 63) // 64, scalar.wrap(1)
        facts = Facts([block])
        assert facts.at_most(block * 64 + 64, m) is proved
        assert facts.at_most(block * 64 + 16, m)
        assert not facts.at_most(block * 64 + 65, m)


def test_a_reassigned_variable_is_covered_in_all_its_values():
    stage, offset, falling = (Var(name, int32, scalar.wrap(8)) for name in ("stage", "offset", "falling"))
    stage.values.append((stage + 1) % 12)
    offset.values.append(offset + 24)
    falling.values.append(falling - offset)
    facts = Facts([stage, offset, falling])
    assert facts.of(stage) == (1, 0, 11)
    assert facts.of(offset) == (8, 8, 2**31 - 1)
    assert facts.of(falling)[:2] == (8, -(2**31))


def test_a_product_that_is_redone_in_64_bits_may_exceed_int32():
    a, b = (Var(name, int32, fact=Fact(1, 0, 2**20)) for name in "ab")
    assert Facts([]).at_most(a * b, 2**31) and not Facts([], wide=True).at_most(a * b, 2**31)

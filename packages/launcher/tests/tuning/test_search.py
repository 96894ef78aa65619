import itertools
import math
import random
from datetime import timedelta

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from warpyard.core import ArgumentError, Space, expr
from warpyard.launcher.tuning import Budget, search
from warpyard.launcher.tuning.search import Domain, Search, kernel_tuner_bridge


def space_of(**values):
    space = Space()
    for name, listed in values.items():
        space.tune(name, listed)
    return space


def explore(space, cost, strategy="auto", budget=None, **options):
    """Every configuration that the strategy had measured, in order."""
    if strategy in kernel_tuner_bridge.NAMES:
        pytest.importorskip("kernel_tuner")
    domain, asked = Domain(space), []

    def measure(points):
        for point in points:
            asked.append(domain.config(point))
            yield point, cost(**asked[-1])

    search.run(strategy, Search(domain, measure, Budget.parse(budget), **options))
    assert len(set(asked)) == len(asked)
    assert all(space.is_valid(config) for config in asked)
    return asked


def bowl(**config):
    return 1 + sum(abs(value - 3 - at) for at, value in enumerate(config.values()))


@pytest.mark.parametrize("strategy", search.STRATEGIES)
def test_tiny_spaces_and_budgets(strategy):
    for space in Space(), space_of(a=[7]), space_of(a=[1, 2]), space_of(block_size=[1, 2, 3], b=[4, 5]):
        assert len(explore(space, bowl, strategy, 1)) == 1
        assert min(bowl(**c) for c in explore(space, bowl, strategy, 50)) == min(bowl(**c) for c in space.configs())
    assert len(explore(space_of(a=range(9), b=range(9)), bowl, strategy, 1)) == 1


@pytest.mark.parametrize("strategy", search.STRATEGIES)
def test_restrictions_failures_and_labels(strategy):
    space = space_of(block_size=range(1, 9), b=range(8), kind=["row", "column", None], flag=[False, True])
    space.restriction(space["block_size"] * space["b"] < 30)
    asked = explore(space, lambda block_size, b, **_: math.inf if b == 2 else 1 + block_size + b, strategy, 24)
    assert 3 <= len(asked) <= 24


@pytest.mark.parametrize("strategy", ["auto", "bayes", "random", "block", "exhaustive", "genetic_algorithm"])
def test_a_billion_points_are_not_listed(strategy):
    space = space_of(**{f"p{n}": range(10) for n in range(9)})
    space.restriction(space["p0"] != space["p8"])
    assert len(explore(space, bowl, strategy, 30)) == 30


def test_the_model_beats_chance_on_a_billion_points():
    space = space_of(**{f"p{n}": range(10) for n in range(9)})
    found = {s: min(bowl(**c) for c in explore(space, bowl, s, n)) for s, n in [("auto", 80), ("random", 800)]}
    assert found["auto"] < found["random"]


@pytest.mark.parametrize("width", [1, 8])
def test_the_model_learns_alignment_and_a_cliff(width):
    def cost(threads, tile, mode):
        if threads * tile > 4096:
            return math.inf
        return (1 + 4 / tile) * (1 if threads % 64 == 0 else 1.5) * (1 + abs(threads - 256) / 999) * (1 + (mode != "c"))

    space = space_of(threads=range(16, 1025, 16), tile=range(1, 25), mode=list("abcd"))
    optimum = min(cost(**config) for config in space.configs())
    runs = [explore(space, cost, budget=64, width=width, seed=seed) for seed in range(5)]
    # One run may end on the neighbouring peak, 5% slower; the typical run finds the optimum among 6,144 points.
    assert np.median([min(cost(**config) for config in run) for run in runs]) < 1.01 * optimum


def test_a_few_valid_points_in_a_huge_grid_are_all_found():
    space = space_of(**{f"p{n}": range(10) for n in range(9)})
    for a, b in itertools.pairwise(space.names):
        space.restriction(space[a] == space[b])
    assert len(explore(space, bowl, budget=50)) == 10


def test_a_space_where_everything_fails_ends():
    assert len(explore(space_of(a=range(7), b=range(7)), lambda **_: math.inf, "bayes", 100)) == 49


def test_a_seed_fixes_the_search_and_global_generators_are_left_alone():
    space = space_of(a=range(20), b=range(20))
    for strategy in "auto", "genetic_algorithm":
        before = random.getstate(), np.random.get_state()[1].tolist()
        runs = [explore(space, bowl, strategy, 15, seed=seed) for seed in (1, 1, 2)]
        assert runs[0] == runs[1] != runs[2]
        assert (random.getstate(), np.random.get_state()[1].tolist()) == before


def test_block_fixes_the_best_block_size_first():
    space = space_of(unroll=[1, 2, 4], block_size_x=[32, 64, 128])
    asked = explore(space, lambda unroll, block_size_x: 1 / unroll + abs(block_size_x - 64), "block")
    assert [tuple(config.values()) for config in asked[:3]] == [(1, 32), (1, 64), (1, 128)]
    assert {tuple(config.values()) for config in asked[3:]} == {(2, 64), (4, 64)}


def test_a_spent_time_budget_still_measures_the_first_point():
    asked = explore(space_of(a=range(99)), bowl, budget=1e-9, first=[(42,)])
    assert asked == [{"a": 42}]


@settings(max_examples=25)
@given(st.lists(st.integers(1, 5), min_size=2, max_size=4), st.integers(0, 9), st.integers(0, 99))
def test_a_domain_is_the_valid_part_of_the_product(lengths, limit, seed):
    space = space_of(**{f"p{at}": range(n) for at, n in enumerate(lengths)})
    space.tune_together(["x", "y"], [(1, 2), (2, 1)])
    space.restriction(space["p0"] + space["p1"] * expr.parameter("x") <= limit)
    product = itertools.product(*map(range, lengths), range(2))
    valid = {point for point in product if point[0] + point[1] * (1, 2)[point[-1]] <= limit}
    domain, generator = Domain(space), random.Random(seed)
    assert set(domain) == valid == set(domain.sample(generator, 10**4))
    point = generator.choice(sorted(valid))
    assert domain.point(domain.config(point)) == point
    assert set(domain.neighbours(point, generator)) == {p for p in valid if np.not_equal(p, point).sum() == 1}


def test_budgets():
    assert Budget.parse(np.int64(40)) == Budget(evaluations=40)
    for time in 90.0, "90", "90s", "1.5m", "1:30", "0:01:30", timedelta(seconds=90):
        assert Budget.parse(time) == Budget(seconds=90)
    for bad in 0, -1, 0.0, math.nan, "soon", "1:2:3:4", True, [1]:
        with pytest.raises(ArgumentError):
            Budget.parse(bad)
    with pytest.raises(ArgumentError, match="choose from auto"):
        explore(Space(), bowl, "best")

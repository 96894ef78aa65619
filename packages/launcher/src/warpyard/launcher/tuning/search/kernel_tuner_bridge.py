"""Kernel Tuner's strategies, driven through its runner interface. That is internal to it, so its version is pinned."""

from __future__ import annotations

import itertools
import math
import random
import warnings
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

from warpyard.core import TuningError

from .state import Search
from .strategies import at_random, exhaustive

NAMES = (
    "adaptive_tabu_greywolf",
    "basinhopping",
    "bayes_opt",
    "diff_evo",
    "dual_annealing",
    "firefly_algorithm",
    "genetic_algorithm",
    "greedy_ils",
    "greedy_mls",
    "hybrid_vndx",
    "minimize",
    "mls",
    "nsga2",
    "nsga3",
    "ordered_greedy_mls",
    "pso",
    "simulated_annealing",
)

MAX_GRID = 2_000_000
"""Kernel Tuner lists a space before searching it, so it gets a random part of a larger one."""

_POPULATION = 32
"""Several strategies need more points than this to start at all."""
_REPEATS = 2000
"""Requests in a row for known points, after which a strategy has converged."""


def _grid(search: Search) -> list[list[int]]:
    """The rows of each axis that Kernel Tuner may use."""
    rows = [list(choices) for choices in search.domain.choices]
    anchor = search.domain.sample(search.generator, 1)
    limit = MAX_GRID if search.domain.size <= MAX_GRID else MAX_GRID // 40
    while search.domain.listing is None and anchor and math.prod(map(len, rows)) > limit:
        axis = max(range(len(rows)), key=lambda at: len(rows[at]))
        others = [row for row in rows[axis] if row != anchor[0][axis]]
        rows[axis] = sorted([anchor[0][axis], *search.generator.sample(others, len(others) * 3 // 4)])
    return rows


def run(name: str, search: Search) -> None:
    try:
        from kernel_tuner import interface, util
        from kernel_tuner.runners.runner import Runner
        from kernel_tuner.searchspace import Searchspace
    except ImportError:
        raise TuningError(f"strategy {name} is Kernel Tuner's; install warpyard-launcher[kernel-tuner]") from None
    import numpy as np

    domain = search.domain
    if domain.listing is not None and len(domain.listing) <= _POPULATION:
        return (exhaustive if len(domain.listing) <= search.remaining else at_random)(search)
    if search.remaining < 3:
        return at_random(search)
    grid = {f"axis{axis}": rows for axis, rows in enumerate(_grid(search))}

    def is_valid(rows: dict[str, int]) -> bool:
        return tuple(rows[axis] for axis in grid) in domain

    class Relay(Runner):
        dev = SimpleNamespace(max_threads=1024)
        repeats = itertools.count()

        def get_device_info(self) -> Any:
            return self.dev

        def get_environment(self, options: Any) -> dict[str, Any]:
            return {}

        def run(self, asked: Sequence[Sequence[int]], options: Any) -> list[dict[str, Any]]:
            points, before = [tuple(map(int, rows)) for rows in asked], len(search.times)
            search.evaluate(point for point in points if point in domain)
            options.budget.add_evaluations(len(search.times) - before)
            if len(search.times) > before:
                self.repeats = itertools.count()
            elif next(self.repeats) > _REPEATS:
                raise util.StopCriterionReached("converged")
            times = [search.times.get(point, math.inf) for point in points]
            outcomes = [{"time": t} if t < math.inf else {"__error__": util.RuntimeFailedConfig()} for t in times]
            return [dict(zip(grid, p, strict=True)) | outcome for p, outcome in zip(points, outcomes, strict=True)]

    space = Searchspace(grid, is_valid, Relay.dev.max_threads)
    if space.size <= _POPULATION:
        return at_random(search)
    evaluations, seed = int(min(search.remaining, space.size)), search.generator.getrandbits(32)
    options = interface.Options(
        tune_params=grid,
        strategy=name,
        strategy_options=interface.Options(max_fevals=evaluations),
        max_fevals=evaluations,
        budget=util.TuningBudget(search.budget.seconds, evaluations),
        objective=["time"],
        objective_higher_is_better=[False],
        verbose=False,
        cache={},
        simulation_mode=False,
        seed=seed,
        restrictions=is_valid,
        restrictions_unmodified=is_valid,
    )
    # Its strategies draw from the global generators, which are the caller's.
    states = random.getstate(), np.random.get_state()
    random.seed(seed)
    np.random.seed(seed)
    try:
        with warnings.catch_warnings(action="ignore"):
            interface.strategy_map[name].tune(space, Relay(), options)
    except util.StopCriterionReached:
        pass
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])

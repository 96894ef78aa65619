"""Choosing which configurations to measure."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from functools import partial

from warpyard.core import ArgumentError

from . import kernel_tuner_bridge, strategies
from .domain import Domain, Point
from .state import BudgetSpent, Search

STRATEGIES: dict[str, Callable[[Search], None]] = {
    "auto": strategies.automatic,
    "bayes": strategies.guided,
    "exhaustive": strategies.exhaustive,
    "random": strategies.at_random,
    "block": strategies.block_first,
    "brute_force": strategies.exhaustive,
    "random_sample": strategies.at_random,
    **{name: partial(kernel_tuner_bridge.run, name) for name in kernel_tuner_bridge.NAMES},
}


def check_strategy(name: str) -> None:
    if name not in STRATEGIES:
        raise ArgumentError(f"there is no strategy {name!r}; choose from {', '.join(STRATEGIES)}")


def run(strategy: str, search: Search) -> None:
    check_strategy(strategy)
    with contextlib.suppress(BudgetSpent):
        STRATEGIES[strategy](search)


__all__ = ["STRATEGIES", "Domain", "Point", "Search", "check_strategy", "run"]

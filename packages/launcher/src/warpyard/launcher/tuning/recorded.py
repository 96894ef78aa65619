"""Searching a space whose every time was recorded earlier."""

from __future__ import annotations

import dataclasses
from collections.abc import Generator, Sequence
from typing import Any

from warpyard.core import TuningError, files

from . import search
from .budget import Budget
from .cache_reader import read_cache
from .results import Results
from .trials import Result


def _timed(trial: Result) -> Result:
    """A candidate without a time cannot be compared with those that have one."""
    untimed = trial.ok and trial.time is None
    return dataclasses.replace(trial, status="fault", message="it has no recorded time") if untimed else trial


def replay(
    cache: files.PathLike | Results, *, budget: Any = None, seed: int = 0, strategy: str = "auto", width: int = 1
) -> Results:
    """Runs a strategy on a Kernel Tuner cache file, which is only read. Its space is the entries that it holds."""
    limits = Budget.parse(budget)
    search.check_strategy(strategy)
    recorded = cache if isinstance(cache, Results) else read_cache(cache)
    if not any(trial.time is not None for trial in recorded):
        raise TuningError(f"the cache of {recorded.kernel_name} holds no measured time, so there is nothing to replay")
    grid = search.Domain(recorded.space)
    table = {grid.point(trial.config) or (): _timed(trial) for trial in recorded.trials if trial.status != "invalid"}

    def look_up(points: Sequence[search.Point]) -> Generator[tuple[search.Point, float], None, None]:
        return ((point, table[point].cost) for point in points)

    state = search.Search(search.Domain(recorded.space, only=table), look_up, limits, seed=seed, width=width)
    search.run(strategy, state)
    return Results(
        [table[point] for point in state.times],
        space=recorded.space,
        kernel_name=recorded.kernel_name,
        device_name=recorded.device_name,
        problem_size=recorded.problem_size,
    )

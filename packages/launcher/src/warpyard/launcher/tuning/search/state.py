"""What every strategy is given: a way to evaluate points that remembers them and keeps to the budget."""

from __future__ import annotations

import contextlib
import math
import random
import time
from collections.abc import Callable, Collection, Generator, Iterable, Sequence

from ..budget import Budget
from .domain import Domain, Point

Measure = Callable[[Sequence[Point]], Generator[tuple[Point, float], None, None]]
"""Yields each point with its time, in any order; infinity for one that failed."""


class BudgetSpent(Exception):
    """Ends a strategy from within `Search.evaluate`."""


class Search:
    def __init__(
        self,
        domain: Domain,
        measure: Measure,
        budget: Budget,
        *,
        seed: int = 0,
        width: int = 1,
        first: Sequence[Point] = (),
        block_tunables: Collection[str] = (),
    ) -> None:
        self.domain, self.budget, self._measure = domain, budget, measure
        self.generator = random.Random(seed)
        self.width = width
        """How many points can be worked on at once."""
        self.block_tunables = block_tunables
        self.times: dict[Point, float] = {}
        self._first = list(first)
        self._deadline = time.monotonic() + (budget.seconds or math.inf)

    @property
    def remaining(self) -> float:
        return (self.budget.evaluations or math.inf) - len(self.times)

    def ranking(self, domain: Domain | None = None) -> list[Point]:
        """The points that worked, fastest first."""
        worked = [p for p, value in self.times.items() if value < math.inf and (domain is None or p in domain)]
        return sorted(worked, key=self.times.__getitem__)

    def evaluate(self, points: Iterable[Point]) -> None:
        """Known points cost nothing. The first call also takes the `first` points, ahead of its own."""
        fresh = [point for point in dict.fromkeys([*self._first, *points]) if point not in self.times]
        self._first = []
        if len(fresh) > self.remaining:
            fresh = fresh[: int(self.remaining)]
        with contextlib.closing(self._measure(fresh)) as measured:
            for point, value in measured:
                self.times[point] = value
                if time.monotonic() > self._deadline:
                    break
        if self.remaining <= 0 or (self.times and time.monotonic() > self._deadline):
            raise BudgetSpent

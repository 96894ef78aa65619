"""A tuning space as a search sees it: points on a grid, listed only when they are few."""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from warpyard.core import Config, Expr, ExpressionError, Scope, Space

Point = tuple[int, ...]
"""The chosen row of each axis."""

MAX_LISTED = 4096
"""A grid with more points than this, before restrictions, is sampled."""

_FRUITLESS_DRAWS = 2000
_ROWS_TRIED = 32


class Domain:
    """The valid points of `space`, less those outside `only`, with the axes in `pinned` held at one row."""

    def __init__(
        self,
        space: Space,
        attributes: Mapping[str, int] | None = None,
        only: Collection[Point] | None = None,
        pinned: Mapping[int, int] | None = None,
    ) -> None:
        self.space, self.attributes, self._only, self._pinned = space, attributes or {}, only, dict(pinned or {})
        self.choices: list[Sequence[int]] = [
            [self._pinned[axis]] if axis in self._pinned else range(len(rows))
            for axis, (_, rows) in enumerate(space.axes)
        ]
        self._row_numbers = [{row: at for at, row in enumerate(rows)} for _, rows in space.axes]
        depth_of = {name: axis + 1 for axis, (names, _) in enumerate(space.axes) for name in names}
        self._due: list[list[Expr]] = [[] for _ in range(len(space.axes) + 1)]
        for rule in space.restrictions:
            self._due[max((depth_of.get(name, 0) for name in rule.parameters()), default=0)].append(rule)
        self._validity: dict[Point, bool] = {}

    def pin(self, rows: Mapping[int, int]) -> Domain:
        only = self._only and dict.fromkeys(p for p in self._only if all(p[a] == row for a, row in rows.items()))
        return Domain(self.space, self.attributes, only, {**self._pinned, **rows})

    def config(self, point: Point) -> Config:
        """A point shorter than the axes gives the leading tunables."""
        chosen = zip(self.space.axes, point, strict=False)
        return Config(pair for (names, rows), at in chosen for pair in zip(names, rows[at], strict=True))

    def point(self, config: Mapping[str, Any]) -> Point | None:
        """None if a value is missing or not on its axis. Restrictions are not consulted."""
        try:
            axes = zip(self.space.axes, self._row_numbers, strict=True)
            return tuple(numbers[tuple(config[name] for name in names)] for (names, _), numbers in axes)
        except KeyError:
            return None

    @property
    def size(self) -> int:
        """An upper bound on the number of valid points."""
        return math.prod(map(len, self.choices)) if self._only is None else len(self._only)

    @cached_property
    def listing(self) -> list[Point] | None:
        return list(self) if self._only is not None or self.size <= MAX_LISTED else None

    def _holds(self, prefix: Point, rules: Sequence[Expr]) -> bool:
        if not rules:
            return True
        scope = Scope(self.config(prefix), attributes=self.attributes)
        try:
            return all(rule.evaluate(scope) for rule in rules)
        except ExpressionError:
            if any(set(rule.parameters()) - set(scope.config) or rule.arguments() for rule in rules):
                raise
            return False  # Such as `a % b == 0` at b = 0.

    def __contains__(self, point: Point) -> bool:
        if self._only is not None:
            return point in self._only
        if point not in self._validity:
            on_pins = all(point[axis] == row for axis, row in self._pinned.items())
            self._validity[point] = on_pins and self._holds(point, self.space.restrictions)
        return self._validity[point]

    def __iter__(self) -> Iterator[Point]:
        def extend(prefix: Point) -> Iterator[Point]:
            if not self._holds(prefix, self._due[len(prefix)]):
                return
            if len(prefix) == len(self.choices):
                yield prefix
                return
            for row in self.choices[len(prefix)]:
                yield from extend((*prefix, row))

        return extend(()) if self._only is None else iter(self._only)

    def _draw(self, generator: random.Random) -> Point | None:
        """Chooses axis by axis among the rows that break no rule yet, so tight restrictions cost few draws."""
        point: Point = ()
        for choices, rules in zip(self.choices, self._due[1:], strict=True):
            rows = generator.sample(choices, min(len(choices), _ROWS_TRIED if rules else 1))
            row = next((row for row in rows if self._holds((*point, row), rules)), None)
            if row is None:
                return None
            point = (*point, row)
        return point if self._holds((), self._due[0]) else None

    def sample(self, generator: random.Random, count: int, exclude: Collection[Point] = ()) -> list[Point]:
        """Up to `count` distinct valid points; none when no more can be found."""
        if self.listing is not None:
            drawn = generator.sample(self.listing, min(len(self.listing), count + len(exclude)))
            return [point for point in drawn if point not in exclude][:count]
        found: dict[Point, None] = {}
        misses = 0
        while len(found) < count and misses < (_FRUITLESS_DRAWS // 20 if found else _FRUITLESS_DRAWS):
            point = self._draw(generator)
            misses += 1
            if point is not None and point not in exclude and point not in found:
                found[point], misses = None, 0
        return list(found)

    def neighbours(self, point: Point, generator: random.Random) -> Iterator[Point]:
        """The valid points that differ on one axis. Of a long axis: the nearest rows and a few others."""
        for axis, choices in enumerate(self.choices):
            rows = choices
            if len(choices) > 2 * _ROWS_TRIED:
                near = choices[max(point[axis] - 8, 0) : point[axis] + 9]
                rows = list(itertools.chain(near, generator.sample(choices, _ROWS_TRIED)))
            for row in rows:
                if row != point[axis] and (other := (*point[:axis], row, *point[axis + 1 :])) in self:
                    yield other

    def mutations(self, point: Point, generator: random.Random, attempts: int) -> Iterator[Point]:
        """Valid points that differ on two axes, which is how a search crosses a restriction such as `x * y == 256`."""
        free = [axis for axis, choices in enumerate(self.choices) if len(choices) > 1]
        for _ in range(attempts if len(free) > 1 else 0):
            rows = list(point)
            for axis in generator.sample(free, 2):
                rows[axis] = generator.choice(self.choices[axis])
            if (other := tuple(rows)) in self:
                yield other

"""The built-in strategies. Each returns when it has nothing left to try, unless the budget ends it first."""

from __future__ import annotations

import itertools
import re
import warnings

from .domain import Domain, Point
from .state import Search

_CHUNK = 512
_OPENING = 7
"""Points measured before there is a model."""
_REMEMBERED = 192
"""The model learns from at most this many points, which bounds the cost of a step."""


def exhaustive(search: Search) -> None:
    points = iter(search.domain)
    while chunk := list(itertools.islice(points, _CHUNK)):
        search.evaluate(chunk)


def at_random(search: Search) -> None:
    while points := search.domain.sample(search.generator, int(min(search.remaining, _CHUNK)), search.times):
        search.evaluate(points)


def _spread(search: Search, domain: Domain, count: int) -> list[Point]:
    """New points that share few values with one another and with those measured."""
    taken = dict.fromkeys(search.times)
    for _ in range(count):
        if drawn := domain.sample(search.generator, 20, taken):
            recent = list(taken)[-32:]
            shared = [sum(a == b for other in recent for a, b in zip(point, other, strict=True)) for point in drawn]
            taken[drawn[shared.index(min(shared))]] = None
    return list(taken)[len(search.times) :]


def _candidates(search: Search, domain: Domain, leaders: list[Point]) -> list[Point]:
    near = itertools.chain(
        *(domain.neighbours(point, search.generator) for point in leaders[:4]),
        domain.mutations(leaders[0], search.generator, 400),
        domain.sample(search.generator, 300, search.times),
    )
    return [point for point in dict.fromkeys(near) if point not in search.times]


def guided(search: Search, domain: Domain | None = None) -> None:
    """Bayesian optimisation over the neighbours of the best points and a random sample of the rest."""
    domain = domain or search.domain
    while len(search.ranking(domain)) < 3:
        if not (opening := _spread(search, domain, max(_OPENING, search.width))):
            return
        search.evaluate(opening)

    from threadpoolctl import ThreadpoolController

    from .model import Model

    model, threads = Model(domain), ThreadpoolController()
    while candidates := _candidates(search, domain, leaders := search.ranking(domain)):
        known = [point for point in search.times if point in domain]
        lessons = list(dict.fromkeys(leaders[: _REMEMBERED // 2] + known[::-1]))[:_REMEMBERED]
        # The matrices are small, and the other cores are compiling.
        with threads.limit(limits=1), warnings.catch_warnings(action="ignore"):
            model.fit(lessons, [search.times[point] for point in lessons], len(known))
            chosen = model.choose(candidates, min(search.width, max(len(known) // 3, 1)))
        search.evaluate(chosen)


def block_first(search: Search) -> None:
    """Tries every block size with the rest near their defaults, keeps the best, and then searches the rest."""
    domain = search.domain
    axes = [
        axis
        for axis, (names, _) in enumerate(domain.space.axes)
        if any(name in search.block_tunables or re.search("block_?(size|dim)|threads", name, re.I) for name in names)
    ]
    default = domain.point(domain.space.default_config()) or (0,) * len(domain.choices)

    def nearest_default(rows: dict[int, int]) -> list[Point]:
        if (point := tuple(rows.get(axis, row) for axis, row in enumerate(default))) in domain:
            return [point]
        others = domain.pin(rows).sample(search.generator, 32)
        return sorted(others, key=lambda other: sum(a != b for a, b in zip(other, default, strict=True)))[:1]

    shapes = itertools.product(*(domain.choices[axis] for axis in axes))
    while chunk := list(itertools.islice(shapes, 64)):
        search.evaluate(point for shape in chunk for point in nearest_default(dict(zip(axes, shape, strict=True))))
    leaders = search.ranking()
    guided(search, domain.pin({axis: leaders[0][axis] for axis in axes}) if leaders else domain)


def automatic(search: Search) -> None:
    """Exhaustive if the budget covers the space; with a budget in time alone, if the space is too small to learn."""
    listing, budget = search.domain.listing, search.budget
    if listing is not None and (len(listing) <= 32 or budget.seconds is None) and len(listing) <= search.remaining:
        exhaustive(search)
    else:
        guided(search)

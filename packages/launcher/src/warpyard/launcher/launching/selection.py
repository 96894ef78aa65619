"""Which configuration a call runs. In order: the one asked for, wisdom's for this very device and size, the tuner's,
the cheapest by the source's cost model, the nearest wisdom's, and the first that works.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from warpyard.core import ArgumentError, CompileError, Config, SpaceError, Variant, WarpyardError

from .. import settings
from . import services
from .call import Call

MAX_ATTEMPTS = 4096
"""How many configurations are tried in search of one that builds and fits."""


@dataclass(frozen=True)
class Choice:
    variant: Variant
    exact: bool
    """Whether there is nothing left to tune for this device and problem size."""
    lasting: bool = True
    """Whether later calls with like arguments should repeat it."""


def choose(call: Call) -> Choice:
    if call.options.config is not None:
        return Choice(call.variant(call.space.complete(call.options.config, call.device.attributes)), True)
    if call.space.size == 1:
        return Choice(untuned(call), True)
    from .. import wisdom

    known = next(_usable_records(call, wisdom.ranked(call)), None)
    if known is not None and known.exact:
        return known
    wanted = settings.tune()
    if wanted is None:
        wanted = call.source.tunes_on_first_call and not call.device.is_emulator and not call.has_raw_addresses
    if wanted and 0 not in call.problem_size and not call.is_captured:
        return Choice(call.variant(services.connected.tune(call, automatic=True)[0].config), True)
    if costs := call.source.costs(call.configs(), call.problem_size, call.device.attributes):
        known = next(_usable_records(call, ((config, False) for config in sorted(costs, key=costs.__getitem__))), None)
    return Choice(known.variant if known else untuned(call), False, lasting=not wanted)


def build_ahead(calls: Iterable[Call]) -> None:
    """Compiles, side by side, what each call would try first. Whatever fails is left for its launch to report."""
    begun = set()
    with ThreadPoolExecutor(settings.workers()) as pool:
        for call in calls:
            config = _first(call)
            if (build := (call.builds, call.specialisation.key, config)) not in begun:
                begun.add(build)
                call.builds.begin(call.specialisation, config, call.target, pool)


def _first(call: Call) -> Config:
    from .. import wisdom

    if call.options.config is not None or call.space.size == 1:
        return call.space.complete(call.options.config or {}, call.device.attributes)
    nearest, exact = next(wisdom.ranked(call), (call.space.default_config(), False))
    costs = not exact and call.source.costs(call.configs(), call.problem_size, call.device.attributes)
    return min(costs, key=costs.__getitem__) if costs else nearest


def _usable_records(call: Call, ranked: Iterable[tuple[Config, bool]]) -> Iterator[Choice]:
    for config, exact in ranked:
        try:
            yield Choice(call.plan(call.variant(config)).variant, exact)
        except WarpyardError:
            continue


def _default_first(call: Call) -> Iterator[Config]:
    default = Config({**call.space.default_config(), **(call.options.config or {})})
    if call.space.is_valid(default, call.device.attributes):
        yield default
    yield from (config for config in call.configs() if config != default)


def untuned(call: Call) -> Variant:
    """The default configuration, or else the first that builds and fits."""
    failures: list[tuple[Config, WarpyardError]] = []
    for config in itertools.islice(_default_first(call), MAX_ATTEMPTS):
        try:
            return call.plan(call.variant(config)).variant
        except WarpyardError as error:
            failures.append((config, error))
            repeated = len(failures) >= 8 and len({str(reason) for _, reason in failures}) == 1
            if not call.source.skips_failures and (repeated or not isinstance(error, ArgumentError)):
                raise
    raise all_failed(call.name, failures)


def all_failed(kernel: str, failures: list[tuple[Config, WarpyardError]]) -> WarpyardError:
    """One error that gives each distinct reason once."""
    if not failures:
        return SpaceError(f"no configuration of {kernel} meets its restrictions")
    groups: dict[str, list[tuple[Config, WarpyardError]]] = {}
    for failure in failures:  # Reasons that differ only in their figures are alike, unless those are line numbers.
        groups.setdefault(re.sub(r"(?<![:\d])\d+", "#", str(failure[1])), []).append(failure)
    if len({str(error) for _, error in failures}) == 1:
        return failures[0][1]
    ranked = sorted(groups.values(), key=len, reverse=True)
    lines = [f"- {len(alike)} like ({alike[0][0]}): {alike[0][1]}" for alike in ranked[:6]]
    lines += [f"- and {len(ranked) - 6} more reasons"] * (len(ranked) > 6)
    kind = ArgumentError if all(isinstance(error, ArgumentError) for _, error in failures) else CompileError
    return kind(f"none of the {len(failures)} configurations of {kernel} can run:\n" + "\n".join(lines))

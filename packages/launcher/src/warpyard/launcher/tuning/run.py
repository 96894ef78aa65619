"""The steps of a run, wherever its candidates are measured: preparing, searching and concluding."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import hashlib
import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

from warpyard.core import Config, SpaceError, TuningError, Variant

from .. import settings
from ..arrays import View
from ..devices import streams
from ..launching.call import Call
from ..launching.selection import all_failed
from . import cache_file, journal, progress, search, verdicts
from .bench.layout import Piece, lay_out
from .bench.protocol import Runner, Setup
from .options import TuneOptions
from .reference import expected_outputs
from .results import Results
from .session import Compile, Session
from .trials import Result

_HOPELESS = 4
"""First-call tuning gives up if this many candidates fault or hang before any works."""


class NoRightCandidate(TuningError):
    def __init__(self, message: str, results: Results | None = None) -> None:
        super().__init__(message)
        self.results = results


def no_results(call: Call) -> Results:
    size = list(call.problem_size)
    return Results([], space=call.space, kernel_name=call.name, device_name=call.device.name, problem_size=size)


def _domain(call: Call, among: Mapping[str, Iterable[Any]] | None) -> search.Domain:
    """The space, narrowed by `among` and by `using(config=)`."""
    space = copy.copy(call.space)
    known = {entry.name: entry.values for entry in space.parameters()}
    narrowed = {**(among or {}), **{name: [value] for name, value in (call.options.config or {}).items()}}
    for name, given in narrowed.items():
        space.at(name)
        values = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        if not values or any(value not in known[name] for value in values):
            raise SpaceError(f"{name} takes the values {list(known[name])}, so it cannot be tuned among {values}")
        space.axes = [
            (names, tuple(row for row in rows if name not in names or row[names.index(name)] in values))
            for names, rows in space.axes
        ]
    return search.Domain(space, call.device.attributes)


def prepare(call: Call, options: TuneOptions) -> tuple[Setup, list[Piece]]:
    """Runs the reference, and waits until the caller's arrays hold what the kernel would find in them."""
    if call.is_captured:
        raise TuningError(
            f"{call.name} cannot be tuned while its stream is being captured into a graph; tune it before"
        )
    busy = {call.stream, streams.current(call.device.ordinal), *call.foreign_streams}
    for stream in busy:
        call.device.synchronize(stream)
    check: Literal["reference", "capture", "majority", "nothing"] = "majority" if options.verify else "nothing"
    expected: dict[str, View] = {}
    one_of, unchecked = False, []
    if options.verify and options.captured is not None:
        check, names = "capture", list(call.arguments)
        unchecked = [names[at] for at, value in options.captured.items() if value is None]
        if len(unchecked) < len(options.captured):
            expected = expected_outputs(call, options.captured)[0]
    elif options.verify and options.reference is not None:
        check, (expected, one_of) = "reference", expected_outputs(call, options.reference)
    for stream in busy:
        call.device.synchronize(stream)
    layout, pieces = lay_out(call.signature, call.arguments, expected)
    sizes = dataclasses.replace(call.options, stream=None, device=None, variables=call.frozen_variables())
    limits = {name: getattr(options, name) for name in ("rtol", "atol", "iterations", "warmup", "timeout")}
    problem = call.name, call.signature, sizes, call.problem_size
    return Setup(*problem, layout, check, one_of, unchecked=unchecked, **limits), pieces


def open_journal(call: Call, setup: Setup, options: TuneOptions) -> contextlib.AbstractContextManager[journal.Journal]:
    if options.cache is not None:
        return journal.opened(
            cache_file.cache_path(options.cache), no_results(call), resume=options.resume, private=False
        )
    problem = call.tuning_key, call.device.name, call.problem_size, setup.layout.operands, setup.options
    name = hashlib.sha256(repr((problem, setup.layout.others)).encode()).hexdigest()[:32]
    path = settings.cache_dir() / "tuning" / f"{name}.json"
    return journal.opened(path, no_results(call), resume=options.resume, private=True)


def _block_tunables(call: Call, domain: search.Domain, build: Compile, first: Sequence[search.Point]) -> list[str]:
    variants = [outcome for _, outcome in build(map(domain.config, first[:1])) if isinstance(outcome, Variant)]
    block = call.options.block or next((variant.launch.block for variant in variants), None) or ()
    return [name for axis in block for name in axis.parameters()]


def explore(
    call: Call,
    setup: Setup,
    options: TuneOptions,
    log: journal.Journal,
    build: Compile,
    runners: Sequence[Runner],
    width: int,
    timed: bool,
) -> Results:
    """Searches on one model of device, which `call.device` describes."""
    domain, budget = _domain(call, options.among), options.budget
    if timed:  # Only an edited journal has a right candidate with no time, and that one must run again.
        log.earlier = [result for result in log.earlier if result.time is not None or not result.ok]
    earlier = log.earlier
    if len(earlier) >= (budget.evaluations or math.inf):
        earlier = sorted(earlier, key=lambda result: result.cost)
    known = [call.space.default_config(), *(result.config for result in earlier)]
    first = [point for point in map(domain.point, known) if point is not None and point in domain]
    total = min(budget.evaluations or math.inf, math.inf if domain.listing is None else len(domain.listing))
    strategy = options.strategy
    if not timed and strategy in ("auto", "bayes"):  # With no times there is nothing to learn.
        strategy = "exhaustive" if domain.listing is not None and len(domain.listing) == total else "random"
    with progress.shown(options.progress, call.name, int(total) if total < math.inf else None) as tell:

        def listen(result: Result) -> None:
            tell(result)
            ran = [trial for trial in session.trials if trial.status not in ("compile", "invalid")]
            if options.automatic and len(ran) >= _HOPELESS and not any(trial.ok for trial in ran):
                raise TuningError(f"its first {len(ran)} candidates failed; ({ran[0].config}): {ran[0].message}")

        def handicap(config: Config) -> str | None:
            return call.source.handicap(call.specialisation, config, call.target)

        session = Session(setup, domain, build, handicap, runners, log, listen)
        blocks = _block_tunables(call, domain, build, first) if strategy == "block" else ()
        state = search.Search(
            domain, session.measure, budget, seed=options.seed, width=width, first=first, block_tunables=blocks
        )
        search.run(strategy, state)
        session.reconsider()
        session.run_finals()
    return _conclude(call, session, options, log)


def _conclude(call: Call, session: Session, options: TuneOptions, log: journal.Journal) -> Results:
    trials, layout = session.trials, session.setup.layout
    results = no_results(call).with_trials(session.judged())
    results.target = call.device.target
    voted = sum(trial.ok for trial in trials) > 1 and any(each.access != "r" for each in layout.operands.values())
    results.checked_against = "nothing" if session.setup.check == "majority" and not voted else session.setup.check
    if options.cache is not None and log.path is not None:
        tried = {trial.config for trial in trials}
        results.with_trials([*(old for old in log.earlier if old.config not in tried), *results.trials]).save_cache(
            log.path
        )
    if len(session.build_errors) == len(trials) and (options.automatic or not trials):
        raise all_failed(call.name, session.build_errors)
    if len(tied := verdicts.leading_groups(trials)) > 1:
        other = verdicts.groups_of(trials)[tied[1]][0]
        message = (
            f"the configurations of {call.name} give different results and none has a majority; with ({other.config}), "
            f"{other.evidence.get('difference')}. Tune it with a reference, a wider rtol and atol, or verify=False"
        )
        if not options.automatic:
            raise NoRightCandidate(message, results)
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    if not results:
        reasons = {trial.message: trial for trial in reversed(results.trials)}
        lines = [f"- ({trial.config}) {trial.status}: {trial.message}" for trial in list(reasons.values())[::-1][:6]]
        heading = f"none of the {len(trials)} candidates of {call.name} is right:"
        raise NoRightCandidate("\n".join([heading, *lines]), results)
    return results

"""`Kernel.tune`, and the tuning of a first call."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import hashlib
import itertools
import math
import threading
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from warpyard.core import ArgumentError, DeviceError, SpaceError, StorageError, TuningError, Variant, WarpyardError

from .. import settings, streams
from ..arrays import View
from ..call import Call
from ..selection import MAX_ATTEMPTS, all_failed
from ..wisdom import store
from . import cache_file, journal, progress, search, verdicts
from .bench.bench import Bench
from .bench.layout import Piece, bare_addresses, lay_out
from .bench.protocol import Runner, Setup
from .bench.snapshot import Snapshot
from .bench.worker import Worker
from .options import TuneOptions
from .reference import expected_outputs
from .results import Result, Results
from .session import Compile, Session

_one_at_a_time = threading.RLock()
"""Two runs on one machine would disturb each other's times."""

_HOPELESS = 4
"""First-call tuning gives up if this many candidates fault or hang before any works."""


class NoRightCandidate(TuningError):
    def __init__(self, message: str, results: Results | None = None) -> None:
        super().__init__(message)
        self.results = results


def _header(call: Call) -> Results:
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
    if call.device.is_capturing(call.stream):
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
    sizes = dataclasses.replace(call.options, stream=None, device=None)
    limits = {name: getattr(options, name) for name in ("rtol", "atol", "iterations", "warmup", "timeout")}
    problem = call.name, call.signature, sizes, call.problem_size
    return Setup(*problem, layout, check, one_of, unchecked=unchecked, **limits), pieces


def open_journal(call: Call, setup: Setup, options: TuneOptions) -> contextlib.AbstractContextManager[journal.Journal]:
    if options.cache is not None:
        return journal.opened(cache_file.cache_path(options.cache), _header(call), resume=options.resume, private=False)
    problem = call.tuning_key, call.device.name, call.problem_size, setup.layout.operands, setup.options
    name = hashlib.sha256(repr((problem, setup.layout.others)).encode()).hexdigest()[:32]
    path = settings.cache_dir() / "tuning" / f"{name}.json"
    return journal.opened(path, _header(call), resume=options.resume, private=True)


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

        session = Session(setup, domain, build, runners, log, listen)
        blocks = _block_tunables(call, domain, build, first) if strategy == "block" else ()
        state = search.Search(
            domain, session.measure, budget, seed=options.seed, width=width, first=first, block_tunables=blocks
        )
        search.run(strategy, state)
        session.run_finals()
    return _conclude(call, session, options, log)


def _conclude(call: Call, session: Session, options: TuneOptions, log: journal.Journal) -> Results:
    trials, layout = session.trials, session.setup.layout
    results = _header(call).with_trials(session.judged())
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


def _wisdom_directory(call: Call, options: TuneOptions) -> Path:
    if options.automatic or options.wisdom == "cache":
        return store.automatic_directory(call)
    return store.requested_directory(call) if isinstance(options.wisdom, bool) else Path(options.wisdom)


def already_tuned(call: Call, options: TuneOptions) -> Results | None:
    if not options.if_missing:
        return None
    path, records = store.exact_records_in(call, _wisdom_directory(call, options))
    results = _header(call).with_trials(Result(record.config, time=record.time) for record in records)
    results.wisdom, results.skipped = path, True
    return results


def keep(call: Call, results: Results, options: TuneOptions) -> None:
    """Writes the wisdom. Where there can be none, this kernel object still remembers the choice."""
    store.remember(call, results.best.config)
    if options.wisdom is False or results.best.time is None:
        return
    directory, partial = _wisdom_directory(call, options), bool(call.options.config or options.among)
    env = store.environment(call.device.name, call.device.target)
    try:
        results.wisdom = store.save(call, directory, results, env, options.combine or partial)
    except WarpyardError as error:
        if not options.automatic:
            raise StorageError(f"{error}. The best configuration was ({results.best.config})") from None
        warnings.warn(f"the tuning of {call.name} is not saved: {error}", RuntimeWarning, stacklevel=2)
    else:
        if options.wisdom is True:
            store.remember(call, None)


@contextlib.contextmanager
def _runner(call: Call, setup: Setup, pieces: list[Piece], isolate: bool) -> Iterator[Runner]:
    try:
        snapshot = Snapshot(call.device, setup.layout.nbytes, pieces)
    except DeviceError as error:
        raise TuningError(f"{call.name} needs copies of its arguments to be tuned: {error}") from None
    if isolate and not bare_addresses(call.signature, call.arguments):
        with contextlib.closing(Worker(setup, snapshot)) as worker:
            yield worker
    else:
        yield Bench(call.device, setup, snapshot.memory.address)


def _tune_here(call: Call, options: TuneOptions) -> Results:
    if known := already_tuned(call, options):
        return known
    setup, pieces = prepare(call, options)
    with _one_at_a_time, open_journal(call, setup, options) as log:
        if options.automatic and (results := _tuned_meanwhile(call)):
            return results
        with _runner(call, setup, pieces, options.isolate) as runner:
            try:
                width, timed = min(settings.workers(), 8), not call.device.is_emulator
                results = explore(call, setup, options, log, call.variants, [runner], width, timed)
            except WarpyardError:
                if options.cache is None and log.path is not None:
                    log.path.unlink(missing_ok=True)
                raise
        keep(call, results, options)
    return results


def _usable(call: Call, results: Iterator[Result]) -> Results:
    for result in results:
        with contextlib.suppress(WarpyardError):
            call.plan(call.variant(result.config))
            return _header(call).with_trials([result])
    return _header(call)


def _tuned_meanwhile(call: Call) -> Results:
    """By another process, for whose journal this one waited."""
    return _usable(call, (Result(record.config, time=record.time) for record in store.exact_records(call)))


def _tune_first_call(call: Call, options: TuneOptions) -> Results:
    """The caller asked for a launch, so whatever would not stop an untuned launch does not stop this one."""
    try:
        results = _tune_here(call, options)
    except TuningError as error:
        default = [
            config for config in [call.space.default_config()] if call.space.is_valid(config, call.device.attributes)
        ]
        untuned = itertools.chain((config for config, _ in store.ranked(call)), default, call.configs())
        if not (results := _usable(call, map(Result, itertools.islice(untuned, MAX_ATTEMPTS)))):
            raise
        store.remember(call, results.best.config)
        warnings.warn(f"{call.name} runs untuned: {error}", RuntimeWarning, stacklevel=2)
    if bad := [trial for trial in results.failures if trial.status in ("wrong", "fault", "timeout")]:
        message = f"{len(bad)} configurations of {call.name} were passed over, such as ({bad[0].config})"
        warnings.warn(f"{message}: {bad[0].message}", RuntimeWarning, stacklevel=2)
    return results


def tune(call: Call, **given: Any) -> Results:
    """The right configurations, fastest first. The options are the fields of `TuneOptions`.

    Candidates run on copies, so the caller's arrays are not changed; memory behind a bare address is.
    """
    options = TuneOptions.read(call.name, given)
    if options.automatic:
        return _tune_first_call(call, options)
    if options.ray is None:
        results = _tune_here(call, options)
    elif bare := bare_addresses(call.signature, call.arguments):
        raise ArgumentError(f"{call.name}: {bare[0]} is a bare address, which other machines cannot reach")
    else:
        from .cluster import tune_on_cluster

        results = tune_on_cluster(call, options)
    if options.report is not None and not results.skipped:
        results.save_each("report", options.report)
    return results

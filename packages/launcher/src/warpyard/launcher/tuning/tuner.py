"""`Kernel.tune`, and the tuning of a first call."""

from __future__ import annotations

import contextlib
import itertools
import warnings
from collections.abc import Iterator
from typing import Any

from warpyard.core import ArgumentError, DeviceError, TuningError, WarpyardError, forks

from .. import settings
from ..launching.call import Call
from ..launching.selection import MAX_ATTEMPTS
from ..wisdom import store
from .bench.bench import Bench
from .bench.layout import Piece, bare_addresses
from .bench.protocol import Runner, Setup
from .bench.snapshot import Snapshot
from .bench.worker import Worker
from .keeping import already_tuned, keep
from .options import TuneOptions
from .results import Results
from .run import explore, no_results, open_journal, prepare
from .trials import Result

_one_at_a_time = forks.lock()
"""Two runs on one machine would disturb each other's times."""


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
            return no_results(call).with_trials([result])
    return no_results(call)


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

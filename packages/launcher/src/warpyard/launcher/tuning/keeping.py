"""From results to wisdom, and back."""

from __future__ import annotations

import warnings
from pathlib import Path

from warpyard.core import StorageError, WarpyardError

from ..launching.call import Call
from ..wisdom import store
from .options import TuneOptions
from .results import Results
from .run import no_results
from .trials import Result


def _wisdom_directory(call: Call, options: TuneOptions) -> Path:
    if options.automatic or options.wisdom == "cache":
        return store.automatic_directory(call)
    return store.requested_directory(call) if isinstance(options.wisdom, bool) else Path(options.wisdom)


def already_tuned(call: Call, options: TuneOptions) -> Results | None:
    if not options.if_missing:
        return None
    path, records = store.exact_records_in(call, _wisdom_directory(call, options))
    results = no_results(call).with_trials(Result(record.config, time=record.time) for record in records)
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

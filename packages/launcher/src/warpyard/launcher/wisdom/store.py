"""The wisdom that applies to one call: in the wisdom directories, in the cache, and shipped with the source."""

from __future__ import annotations

import logging
import os
import socket
import weakref
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import Any, Protocol

from warpyard.core import Config, Record, Space, StorageError, Target, __version__

from ..building.builds import Builds
from ..building.source import Source, Specialisation
from ..devices import Device
from ..settings import cache_dir
from .directories import file_to_write, find
from .file import sanitise, write_wisdom
from .messages import log
from .selection import WisdomResult, rank, valid_records
from .settings import default_wisdom_settings


class Call(Protocol):
    """What wisdom needs to know of a call."""

    builds: Builds
    source: Source
    specialisation: Specialisation
    device: Device
    space: Space
    tuning_key: str
    problem_size: tuple[int, int, int]


_unwritten: weakref.WeakKeyDictionary[Builds, dict[Any, Config]] = weakref.WeakKeyDictionary()
"""Choices that no file holds, such as those made on the emulator. They last as long as the kernel."""


def _problem(call: Call) -> tuple[Any, ...]:
    return call.tuning_key, call.specialisation.revision, call.device.name, call.problem_size


def _directories(call: Call) -> list[Path]:
    return (getattr(call.source, "wisdom_settings", None) or default_wisdom_settings()).wisdom_dirs


def automatic_directory(call: Call) -> Path:
    return cache_dir() / "wisdom" / sanitise(call.specialisation.revision or "any")[:64]


def requested_directory(call: Call) -> Path:
    """That of the file now in use, else the first that was configured, else `.`; the cache if that is read-only."""
    directories = _directories(call)
    in_use = find(directories, call.tuning_key, call.space.names)
    named = [directory for directory in directories if directory != Path()]
    chosen = in_use.path.parent if in_use else (named or [Path()])[0]
    return automatic_directory(call) if chosen.exists() and not os.access(chosen, os.W_OK) else chosen


def _origins(call: Call) -> list[list[Record]]:
    found = [find(at, call.tuning_key, call.space.names) for at in (_directories(call), [automatic_directory(call)])]
    stored = [*(wisdom.records if wisdom else () for wisdom in found), call.source.records]
    return [valid_records(records, call.space, call.device.attributes) for records in stored]


def records_of(call: Call) -> list[Record]:
    """For every device and problem size, as an artifact stores them: each from the first origin that has any."""
    chosen: list[Record] = []
    for records in _origins(call):
        covered = {(record.device_name, record.problem_size) for record in chosen}
        chosen += [record for record in records if (record.device_name, record.problem_size) not in covered]
    return chosen


def _ranking(call: Call) -> list[tuple[Record, WisdomResult]]:
    by_volume = call.source.wisdom_rules == "volume"
    return rank(_origins(call), call.device.name, call.device.target, call.problem_size, by_volume)


@lru_cache(1024)
def _say_once(level: int, text: str) -> None:
    log.log(level, "%s", text)


def _announce(call: Call, record: Record | None, result: WisdomResult) -> None:
    """Kernel Launcher's messages. By the other rules the nearest record is the norm, and the emulator has none."""
    level = logging.WARNING
    if record is None:
        text = f"no wisdom for {call.tuning_key}; using the default configuration"
    elif result == WisdomResult.DeviceMismatch:
        text = f"no wisdom for {call.tuning_key} on {call.device.name}; using that of {record.device_name}"
    elif result == WisdomResult.ProblemSizeMismatch:
        level, text = logging.INFO, f"no wisdom for {call.tuning_key} at this size; using that of {record.problem_size}"
    else:
        level, text = logging.DEBUG, f"wisdom for {call.tuning_key} at {record.problem_size}: {record.config}"
    expected = call.source.wisdom_rules == "axes" or (record is None and call.device.is_emulator)
    _say_once(logging.DEBUG if expected else level, text)


def ranked(call: Call) -> Iterator[tuple[Config, bool]]:
    """Valid configurations, best first, each with whether it was tuned for this very device and problem size."""
    if (config := _unwritten.get(call.builds, {}).get(_problem(call))) is not None:
        yield config, True
    ranking, seen = _ranking(call), set()
    _announce(call, *(ranking[0] if ranking else (None, WisdomResult.NotFound)))
    for record, result in ranking:
        if record.config not in seen:
            seen.add(record.config)
            yield record.config, result == WisdomResult.Ok


def exact_records(call: Call) -> list[Record]:
    return [record for record, result in _ranking(call) if result == WisdomResult.Ok]


def exact_records_in(call: Call, directory: Path) -> tuple[Path | None, list[Record]]:
    if (wisdom := find([directory], call.tuning_key, call.space.names)) is None:
        return None, []
    records = valid_records(wisdom.records, call.space, call.device.attributes)
    return wisdom.path, [r for r in records if (r.device_name, r.problem_size) == (call.device.name, call.problem_size)]


def remember(call: Call, config: Config | None) -> None:
    """Puts `config` ahead of all files for this kernel, device and problem size; None gives way to them again."""
    choices = _unwritten.setdefault(call.builds, {})
    choices.pop(_problem(call), None)
    if config is not None:
        choices[_problem(call)] = config


def environment(device_name: str, target: Target) -> dict[str, Any]:
    return {
        "device_name": device_name,
        "compute_capability": target.number,
        "date": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S%z"),
        "host_name": socket.gethostname(),
        "warpyard_version": __version__,
    }


def save(call: Call, directory: Path, results: Iterable[Any], env: dict[str, Any], combine: bool) -> Path:
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise StorageError(f"cannot make the wisdom directory {directory}: {error.strerror}") from None
    key, names = call.tuning_key, call.space.names
    path = file_to_write(directory, key, names)
    return write_wisdom(path, key, names, call.problem_size, results, env, merge_existing_results=combine)

"""Kernel Tuner's cache files. Ours add a `warpyard` member to each entry, which Kernel Tuner carries along."""

from __future__ import annotations

import gzip
import json
from pathlib import Path
from typing import Any

from warpyard.core import SpaceError, files

from .trials import Result, Status, Trials

ERRORS: dict[Status, str] = {"invalid": "InvalidConfig", "compile": "CompilationFailedConfig"}


class ReservedName(SpaceError):
    """An entry holds the tunables beside fields of its own."""


def cache_path(path: files.PathLike) -> Path:
    given = Path(path)
    return given if given.name.endswith((".json", ".gz")) or given.is_file() else Path(f"{given}.json")


def entry_line(result: Result, names: list[str]) -> str:
    """One entry as it is appended to an open file."""
    entry: dict[str, Any] = {}
    if not result.ok:
        entry["__error__"] = ERRORS.get(result.status, "RuntimeFailedConfig")
    elif result.time is not None:
        entry |= {"time": result.time, "times": list(result.times)}
    entry |= {
        "compile_time": result.compile_time,
        "verification_time": result.verification_time,
        "benchmark_time": sum(result.times),
        "strategy_time": 0,
        "framework_time": 0,
        "timestamp": result.timestamp,
        "warpyard": {"status": result.status, "message": result.message, **result.evidence},
    }
    if clashes := set(names) & {"time", "times", *entry}:
        raise ReservedName(f"a cache file cannot hold a tunable named {', '.join(sorted(clashes))}; rename it")
    values = {name: result.config[name] for name in names}
    return f"\n{json.dumps(','.join(map(str, values.values())))}: {json.dumps(values | entry)},"


def open_text(results: Trials) -> str:
    """The file without its closing braces."""
    header = {
        "device_name": results.device_name,
        "kernel_name": results.kernel_name,
        "problem_size": results.problem_size,
        "tune_params_keys": results.space.names,
        "tune_params": {entry.name: list(entry.values) for entry in results.space.parameters()},
        "objective": ["time"],
    }
    members = "".join(f"{json.dumps(name)}: {json.dumps(value)},\n" for name, value in header.items())
    return "{\n" + members + '"cache": {' + "".join(entry_line(trial, results.space.names) for trial in results.trials)


def encoded(path: Path, text: str) -> bytes:
    """Gzip members may be concatenated, so this serves for appending too."""
    return gzip.compress(text.encode(), 6, mtime=0) if path.suffix == ".gz" else text.encode()


def write_cache(path: files.PathLike, results: Trials) -> Path:
    path = cache_path(path)
    files.write_atomically(path, encoded(path, open_text(results).removesuffix(",") + "}\n}"))
    return path

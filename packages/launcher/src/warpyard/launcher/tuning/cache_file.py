"""Kernel Tuner's cache files. Ours add a `warpyard` member to each entry, which Kernel Tuner carries along."""

from __future__ import annotations

import gzip
import io
import json
import math
import zlib
from pathlib import Path
from typing import Any, get_args

from warpyard.core import ArtifactError, Config, Space, SpaceError, files

from .results import Result, Results, Status

MAX_BYTES = 1 << 30
"""Of a cache file, after decompression."""

_STATUS: dict[str, Status] = {"InvalidConfig": "invalid", "CompilationFailedConfig": "compile"}
_ERROR = {status: name for name, status in _STATUS.items()}


class ReservedName(SpaceError):
    """An entry holds the tunables beside fields of its own."""


def cache_path(path: files.PathLike) -> Path:
    given = Path(path)
    return given if given.name.endswith((".json", ".gz")) or given.is_file() else Path(f"{given}.json")


def _text(path: Path) -> str:
    data = files.read_bytes(path, MAX_BYTES)
    if path.suffix == ".gz":
        data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise ValueError(f"it unpacks to more than {MAX_BYTES} bytes")
    return data.decode("utf-8-sig", "replace").rstrip()  # An interrupted file may end within a character.


def _parse(text: str) -> Any:
    """An interrupted file lacks its two closing braces, and may end within an entry."""
    for whole_entries in (text, text.rpartition("\n")[0].rstrip()):
        if whole_entries.endswith((",", "{")):
            try:
                return json.loads(whole_entries.removesuffix(",") + "}}")
            except json.JSONDecodeError:
                continue
        try:
            return json.loads(whole_entries)
        except json.JSONDecodeError:
            continue
    return json.loads(text)


def _scalar(value: Any) -> Any:
    return str(value) if isinstance(value, list | dict) else value


def _result(entry: dict[str, Any], names: list[str]) -> Result:
    time, ours = entry.get("time"), dict(entry.get("warpyard", {}))
    error = entry.get("__error__") or (time if isinstance(time, str) else None)
    timed = error is None and isinstance(time, int | float) and 0 <= time < math.inf
    status = ours.pop("status", "ok" if timed else _STATUS.get(str(error), "fault"))
    if status not in get_args(Status):
        raise ValueError(f"unknown status {status!r}")
    return Result(
        Config({name: _scalar(entry[name]) for name in names}),
        status,
        float(entry["time"]) if timed else None,
        str(ours.pop("message", error or "")),
        tuple(map(float, entry.get("times") or ())),
        float(entry.get("compile_time") or 0),
        float(entry.get("verification_time") or 0),
        str(entry.get("timestamp", "")),
        ours,
    )


def read_cache(path: files.PathLike) -> Results:
    """Never changes the file, even one that was left unfinished."""
    path = cache_path(path)
    try:
        data = _parse(_text(path))
        names = list(data["tune_params_keys"])
        trials = [_result(entry, names) for entry in data["cache"].values()]
        space = Space()
        for name in names:
            listed = map(_scalar, data["tune_params"][name])
            space.tune(name, dict.fromkeys([*listed, *(trial.config[name] for trial in trials)]))
        return Results(
            trials,
            space=space,
            kernel_name=str(data["kernel_name"]),
            device_name=str(data["device_name"]),
            problem_size=data.get("problem_size"),
        )
    except KeyError as error:
        raise ArtifactError(f"{path} is not a Kernel Tuner cache file: it lacks {error}") from None
    except RecursionError:
        raise ArtifactError(f"{path} is not a Kernel Tuner cache file: it is nested too deeply") from None
    except (ValueError, TypeError, AttributeError, EOFError, zlib.error, gzip.BadGzipFile, SpaceError) as error:
        raise ArtifactError(f"{path} is not a Kernel Tuner cache file: {error}") from None


def entry_line(result: Result, names: list[str]) -> str:
    """One entry as it is appended to an open file."""
    entry: dict[str, Any] = {}
    if not result.ok:
        entry["__error__"] = _ERROR.get(result.status, "RuntimeFailedConfig")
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


def open_text(results: Results) -> str:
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


def write_cache(path: files.PathLike, results: Results) -> Path:
    path = cache_path(path)
    files.write_atomically(path, encoded(path, open_text(results).removesuffix(",") + "}\n}"))
    return path

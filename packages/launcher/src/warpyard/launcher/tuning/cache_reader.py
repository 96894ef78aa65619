"""Reads Kernel Tuner cache files, also those that were interrupted or edited by hand."""

from __future__ import annotations

import contextlib
import gzip
import io
import json
import math
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

from warpyard.core import ArtifactError, Config, Space, SpaceError, files

from .cache_file import ERRORS, cache_path
from .results import Results
from .trials import Result, Status

MAX_BYTES = 1 << 30
"""Of a cache file, after decompression."""

_STATUS = {name: status for status, name in ERRORS.items()}
_MALFORMED = (ValueError, TypeError, AttributeError, OverflowError)


def _unpacked(data: bytes) -> bytes:
    """Each append is a gzip member, and the last may have been cut short, even within its two-byte signature."""
    content = bytearray()
    if data.endswith(bytes(4)):  # No member ends so, as its last four bytes are its length.
        data = data.rstrip(b"\0")
    with contextlib.suppress(EOFError), gzip.GzipFile(fileobj=io.BytesIO(data.removesuffix(b"\x1f"))) as stream:
        while chunk := stream.read1(1 << 20):
            content += chunk
            if len(content) > MAX_BYTES:
                raise ValueError(f"it unpacks to more than {MAX_BYTES} bytes")
    return bytes(content)


def _text(path: Path) -> str:
    """An interrupted file may end within a character or, after a power cut, in zeros."""
    data = files.read_bytes(path, MAX_BYTES)
    return (_unpacked(data) if path.suffix == ".gz" else data).rstrip(b"\0").decode("utf-8-sig", "replace").rstrip()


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


def _printable(value: Any) -> str:
    return str(value).encode(errors="replace").decode()


def _scalar(value: Any) -> Any:
    return _printable(value) if isinstance(value, list | dict | str) else value


def _is_count(value: Any) -> bool:
    return type(value) is int and value >= 0


def _check_evidence(evidence: dict[str, Any]) -> None:
    """The members that the verdicts compute with."""
    unwritten = evidence.get("unwritten", {})
    if not isinstance(unwritten, dict) or not all(map(_is_count, unwritten.values())):
        raise ValueError(f"unwritten must map names to counts, but is {unwritten!r:.60}")
    if (group := evidence.get("group")) is not None and not _is_count(group):
        raise ValueError(f"group must be a whole number, but is {group!r:.60}")


def _result(entry: dict[str, Any], names: list[str]) -> Result:
    """Kernel Tuner's own members come first: an entry that they mark as failed has failed, whatever ours say."""
    time, ours = entry.get("time"), dict(entry.get("warpyard", {}))
    error = entry.get("__error__") or (time if isinstance(time, str) else None)
    timed = error is None and type(time) in (int, float) and 0 <= entry["time"] < math.inf
    failure = _STATUS.get(str(error), "fault")
    status = ours.pop("status", "ok" if timed else failure)
    if status not in get_args(Status):
        raise ValueError(f"unknown status {status!r:.60}")
    if status == "ok" and not timed and (error is not None or "time" in entry):
        status = failure
    _check_evidence(ours)
    return Result(
        Config({name: _scalar(entry[name]) for name in names}),
        status,
        float(entry["time"]) if timed and status == "ok" else None,
        _printable(ours.pop("message", "") or error or ""),
        tuple(map(float, entry.get("times") or ())),
        float(entry.get("compile_time") or 0),
        float(entry.get("verification_time") or 0),
        str(entry.get("timestamp", "")),
        ours,
    )


def _results(entries: dict[str, Any], names: list[str]) -> Iterator[Result]:
    for key, entry in entries.items():
        try:
            yield _result(entry, names)
        except KeyError as error:
            raise ValueError(f"its entry {key!r:.60} lacks {error}") from None
        except _MALFORMED as error:
            raise ValueError(f"in its entry {key!r:.60}, {error}") from None


def read_cache(path: files.PathLike) -> Results:
    """Never changes the file, even one that was left unfinished."""
    path = cache_path(path)
    try:
        data = _parse(_text(path))
        names = list(data["tune_params_keys"])
        trials = list(_results(data["cache"], names))
        space = Space()
        for name in names:
            listed = map(_scalar, data["tune_params"][name])
            space.tune(name, dict.fromkeys([*listed, *(trial.config[name] for trial in trials)]))
        return Results(
            trials,
            space=space,
            kernel_name=_printable(data["kernel_name"]),
            device_name=_printable(data["device_name"]),
            problem_size=data.get("problem_size"),
        )
    except KeyError as error:
        raise ArtifactError(f"{path} is not a Kernel Tuner cache file: it lacks {error}") from None
    except RecursionError:
        raise ArtifactError(f"{path} is not a Kernel Tuner cache file: it is nested too deeply") from None
    except (*_MALFORMED, zlib.error, gzip.BadGzipFile, SpaceError) as error:
        raise ArtifactError(f"{path} is not a Kernel Tuner cache file: {error}") from None

"""Kernel Launcher's wisdom file: a header line, then one JSON record a line."""

from __future__ import annotations

import json
import math
import numbers
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from warpyard.core import ArgumentError, ArtifactError, Config, Record, StorageError, Target, files

from .messages import log

MAX_BYTES = 64 << 20
_LOCK_SECONDS = 120

Size = tuple[int, int, int]


def sanitise(key: str) -> str:
    """A tuning key as part of a file name."""
    return re.sub(rb"[^0-9A-Za-z_.-]", b"_", key.encode()).decode()


def three_axes(size: Any) -> Size:
    axes: list[Any] = [size] if isinstance(size, numbers.Real) else list(size)
    if len(axes) > 3 or not all(isinstance(n, numbers.Real) and not n < 0 and n < 2**64 and n % 1 == 0 for n in axes):
        raise ArgumentError(f"a problem size is up to three whole numbers, not {size!r}")
    x, y, z = [int(n) for n in axes] + [1] * (3 - len(axes))
    return x, y, z


def _is_time(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)


def _architecture(number: Any) -> Target | None:
    return Target(divmod(int(number), 10)) if re.fullmatch("[0-9]{2,3}", str(number)) else None


@dataclass(frozen=True)
class Line:
    """`record` and `fields` are None for a comment, a blank line or a bad record; all are kept on rewriting."""

    text: str
    record: Record | None = None
    fields: dict[str, Any] | None = None


@dataclass(frozen=True)
class WisdomFile:
    path: Path
    key: str
    names: list[str]
    objective: str
    lines: list[Line]
    """The header first."""

    @property
    def records(self) -> list[Record]:
        return [line.record for line in self.lines if line.record]

    def check(self, key: str | None, names: Iterable[str] | None) -> None:
        if key is not None and key != self.key:
            raise ArtifactError(f"{self.path} holds the wisdom of {self.key!r}, not of {key!r}")
        if names is not None and set(names) != set(self.names):
            raise ArtifactError(f"{self.path} has the tunables {self.names}, not {list(names)}")


def _line(text: str, names: Sequence[str], objective: str, place: str) -> Line:
    if not text.strip() or text.lstrip().startswith(("#", "//")):
        return Line(text)
    try:
        fields = json.loads(text)
        values, time, environment = fields["config"], fields[objective], fields["environment"]
        if not isinstance(values, list) or len(values) != len(names) or any(isinstance(v, list | dict) for v in values):
            raise ValueError(f"its config is not a list of {len(names)} values")
        if not _is_time(time) or not isinstance(environment["device_name"], str):
            raise ValueError(f"its {objective} is not a number, or its device name not a string")
        config, size = Config(zip(names, values, strict=True)), three_axes(fields["problem_size"])
        target = _architecture(environment.get("compute_capability"))
        return Line(text, Record(config, size, float(time), environment["device_name"], target), fields)
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError) as error:
        log.warning("%s: skipping a bad record: %s", place, f"no {error}" if isinstance(error, KeyError) else error)
        return Line(text)


def parse(path: Path) -> WisdomFile:
    # Undecodable bytes spoil one line only, and are written back as they were.
    text = files.read_bytes(path, MAX_BYTES).decode("utf-8-sig", "surrogateescape")
    first, *rest = re.split("\r\n|\r|\n", text.rstrip("\r\n"))
    try:
        header = json.loads(first)
        version, key, names, objective = (header[n] for n in ("version", "key", "tunable_parameters", "objective"))
        if version != "1.0":
            raise ValueError(f'its version is {version!r}, and only "1.0" is known')
        if not isinstance(names, list) or not all(isinstance(word, str) for word in [key, objective, *names]):
            raise ValueError("its key, objective and tunable parameters must be strings")
        if len(set(names)) != len(names):
            raise ValueError("it names a tunable twice")
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ArtifactError(f"{path}:1: not a wisdom header: {reason}") from None
    lines = [_line(line, names, objective, f"{path}:{number}") for number, line in enumerate(rest, 2)]
    return WisdomFile(path, key, names, objective, [Line(first), *lines])


def _file_of(path: files.PathLike, key: str | None) -> Path:
    if Path(path).suffix == ".wisdom" or key is None:
        return Path(path)
    return Path(path, f"{sanitise(key)}.wisdom")


def read_wisdom(
    path: files.PathLike, key: str | None = None, params: Iterable[str] | None = None, *, error_if_missing: bool = True
) -> list[dict[str, Any]]:
    """The records of a file, or of `key` in a directory, with `config` as a dict."""
    file = _file_of(path, key)
    if not error_if_missing and not file.exists():
        return []
    wisdom = parse(file)
    wisdom.check(key, None if params is None else list(params))
    return [{**line.fields, "config": dict(line.record.config)} for line in wisdom.lines if line.record and line.fields]


def _json(value: Any) -> str:
    return json.dumps(value, default=lambda odd: odd.item() if getattr(odd, "shape", None) == () else str(odd))


def _new_line(result: Any, names: Sequence[str], size: Size, environment: Mapping[str, Any]) -> Line | None:
    if not isinstance(result, Mapping):
        result = {"config": result.config, "time": result.time if getattr(result, "ok", True) else None}
    if result.get("__error__") or not _is_time(result.get("time")):
        return None
    config = result["config"] if isinstance(result.get("config"), Mapping) else result
    if missing := [name for name in names if name not in config]:
        raise ArgumentError(f"a result has no value for {', '.join(missing)}: {result}")
    values = [config[name] for name in names]
    fields = {"config": values, "problem_size": size, "time": result["time"], "environment": dict(environment)}
    return _line(_json(fields), names, "time", "a new result")


def write_wisdom(
    path: files.PathLike,
    key: str,
    params: Iterable[str],
    problem_size: int | Sequence[int],
    results: Iterable[Any],
    env: Mapping[str, Any],
    *,
    max_results: int = 5,
    merge_existing_results: bool = False,
) -> Path:
    """Replaces the records of one device and problem size with the fastest of `results`; every other line stays.

    `results` are those of `Kernel.tune`, or Kernel Tuner's dicts. Writers take turns, and a reader or a killed writer
    sees the whole old file or the whole new one. The old one is kept as `<name>.backup`.
    """
    from filelock import FileLock, Timeout

    file, names, size, results = _file_of(path, key), list(params), three_axes(problem_size), list(results)
    if not isinstance(env.get("device_name"), str) or max_results < 1:
        raise ArgumentError("wisdom needs env['device_name'], and max_results of at least 1")
    if not file.parent.is_dir():
        raise StorageError(f"cannot write {file}: there is no directory {file.parent}")
    header = {"version": "1.0", "objective": "time", "tunable_parameters": names, "key": key}
    wisdom = WisdomFile(file, key, names, "time", [Line(_json(header))])
    lock = FileLock(file.resolve().with_name(f".{file.resolve().name}.lock"), timeout=_LOCK_SECONDS)
    try:
        lock.acquire()
    except Timeout:
        raise StorageError(f"another process has been writing {file} for {_LOCK_SECONDS} s; stop it") from None
    except OSError as error:
        raise StorageError(f"cannot write {file}: {error.strerror}") from None
    try:
        if existed := file.exists() and file.stat().st_size > 0:
            wisdom = parse(file)
            wisdom.check(key, names)
            if wisdom.objective != "time":
                raise ArtifactError(f"{file} minimises {wisdom.objective!r}, so times cannot be added to it")
        kept: list[Line] = []
        rivals: list[Line] = []
        for line in wisdom.lines:
            same = line.record and (line.record.device_name, line.record.problem_size) == (env["device_name"], size)
            (rivals if same else kept).append(line)
        measured = [new for result in results if (new := _new_line(result, wisdom.names, size, env))]
        entrants = rivals + measured if merge_existing_results or not measured else measured
        latest = {line.record.config: (line.record.time, line.text) for line in entrants if line.record}
        best = sorted(latest.values(), key=lambda entry: entry[0])[: max_results if measured else None]
        text = "".join(f"{line}\n" for line in [*(line.text for line in kept), *(text for _, text in best)])
        if existed:
            files.write_atomically(f"{file}.backup", files.read_bytes(file))
        files.write_atomically(file, text.encode("utf-8", "surrogateescape"))
    finally:
        lock.release()
    return file

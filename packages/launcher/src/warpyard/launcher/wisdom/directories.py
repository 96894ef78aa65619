"""Finding a kernel's wisdom file."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path

from warpyard.core import ArtifactError, Config, Record, Space, StorageError, Target, files

from .file import WisdomFile, parse, sanitise, three_axes
from .messages import log
from .selection import WisdomResult, rank, valid_records

_LONGEST_STEM = 200


def _paths(directory: Path, key: str, names: Sequence[str]) -> list[Path]:
    """Kernel Launcher's name, last. The one before it serves when that is too long, or is taken by another key with
    the same sanitised form or by the same kernel with other tunables."""
    stem = sanitise(key)
    digest = hashlib.sha256(json.dumps([key, sorted(names)]).encode()).hexdigest()[:12]
    spare = directory / f"{stem[:_LONGEST_STEM]}-{digest}.wisdom"
    return [spare] if len(stem) > _LONGEST_STEM + 40 else [spare, directory / f"{stem}.wisdom"]


@lru_cache(256)
def _usable(path: Path, key: str, names: tuple[str, ...], state: object) -> WisdomFile | None:
    """`state` changes with the file, so each version is parsed, and warned about, once."""
    try:
        wisdom = parse(path)
        wisdom.check(key, None)
        if unknown := [name for name in wisdom.names if name not in names]:
            raise ArtifactError(f"{path} has tunables that the kernel lacks: {', '.join(unknown)}")
    except (ArtifactError, StorageError) as error:
        log.warning("ignoring a wisdom file: %s", error)
        return None
    if missing := [name for name in names if name not in wisdom.names]:
        log.warning("%s has no values for %s; using the defaults", path, ", ".join(missing))
    return wisdom


def _open(path: Path, key: str, names: Sequence[str]) -> WisdomFile | None:
    try:
        state = path.stat()
    except OSError:
        return None
    return _usable(path, key, tuple(names), (state.st_dev, state.st_ino, state.st_size, state.st_ctime_ns))


def find(directories: Iterable[Path], key: str, names: Sequence[str]) -> WisdomFile | None:
    """The first file with a valid header, even if it has no records."""
    paths = (path for directory in directories for path in _paths(directory, key, names))
    return next(filter(None, (_open(path, key, names) for path in paths)), None)


def file_to_write(directory: Path, key: str, names: Sequence[str]) -> Path:
    spare, *usual = _paths(directory, key, names)
    if not usual or os.path.exists(spare):
        return spare
    if not os.path.exists(usual[0]):
        return usual[0]
    wisdom = _open(usual[0], key, names)
    return usual[0] if wisdom and set(wisdom.names) == set(names) and wisdom.objective == "time" else spare


def load_records(path: files.PathLike) -> list[Record]:
    """The records of a wisdom file, for a source to ship or an artifact to store."""
    return parse(Path(path)).records


def _choose(
    wisdom: WisdomFile | None,
    space: Space,
    device_name: str,
    target: Target | str | None,
    problem_size: int | Sequence[int],
    attributes: Mapping[str, int] | None,
) -> tuple[Config, WisdomResult]:
    if not space.names:
        return Config(), WisdomResult.Ok
    architecture = None if target is None else Target.parse(target)
    attributes = attributes or (architecture.attributes if architecture else {})
    records = valid_records(wisdom.records if wisdom else (), space, attributes)
    for record, result in rank([records], device_name, architecture, three_axes(problem_size), by_volume=True):
        return record.config, result
    return space.default_config(), WisdomResult.NotFound


def load_best_config(
    wisdom_dirs: files.PathLike | Iterable[files.PathLike],
    tuning_key: str,
    space: Space,
    device_name: str,
    problem_size: int | Sequence[int],
    *,
    target: Target | str | None = None,
    attributes: Mapping[str, int] | None = None,
) -> tuple[Config, WisdomResult]:
    """Kernel Launcher's choice. With `target`, records of other devices count more if they share its architecture."""
    listed = [wisdom_dirs] if isinstance(wisdom_dirs, str | os.PathLike) else wisdom_dirs
    wisdom = find(map(Path, listed), tuning_key, space.names)
    return _choose(wisdom, space, device_name, target, problem_size, attributes)


def process_wisdom_file(
    path: files.PathLike,
    tuning_key: str,
    space: Space,
    device_name: str,
    problem_size: int | Sequence[int],
    *,
    target: Target | str | None = None,
    attributes: Mapping[str, int] | None = None,
) -> tuple[Config, WisdomResult]:
    """As `load_best_config`, from one file."""
    return _choose(_open(Path(path), tuning_key, space.names), space, device_name, target, problem_size, attributes)

"""The cache file of a run in progress. Each result is appended as it comes, so a killed run can be resumed."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Iterator
from pathlib import Path

from warpyard.core import ArtifactError, StorageError, TuningError, WarpyardError, files

from ..wisdom.file import three_axes
from . import cache_file
from .cache_reader import read_cache
from .results import Results
from .trials import Result


class Journal:
    """With no path it keeps nothing."""

    def __init__(self, path: Path | None = None, names: list[str] | None = None) -> None:
        self.path, self._names = path, names or []
        self.earlier: list[Result] = []

    def append(self, result: Result) -> None:
        if self.path is None:
            return
        try:
            with self.path.open("ab") as file:
                file.write(cache_file.encoded(self.path, cache_file.entry_line(result, self._names)))
        except OSError as error:
            warnings.warn(f"this run cannot be resumed: cannot write {self.path}: {error.strerror}", stacklevel=2)
            self.path = None


def _same_problem(found: Results, wanted: Results) -> bool:
    def size(results: Results) -> object:
        return three_axes(results.problem_size) if isinstance(results.problem_size, list | int) else None

    identity = [(each.device_name, each.kernel_name, each.space.names, size(each)) for each in (found, wanted)]
    return identity[0] == identity[1]


def _describe(results: Results) -> str:
    return f"{results.kernel_name}{results.space.names} on {results.device_name} at size {results.problem_size}"


def _begin(path: Path, header: Results, resume: bool, private: bool) -> Journal:
    journal = Journal(path, header.space.names)
    cache_file.entry_line(Result(header.space.default_config()), header.space.names)
    if path.exists() and path.stat().st_size:
        try:
            found = read_cache(path)
            if not _same_problem(found, header):
                raise TuningError(f"{path} records {_describe(found)}, not {_describe(header)}; name another file")
            journal.earlier = found.trials if resume else []
        except (ArtifactError, TuningError):
            if not private:
                raise
    files.write_atomically(path, cache_file.encoded(path, cache_file.open_text(header.with_trials(journal.earlier))))
    return journal


@contextlib.contextmanager
def opened(path: Path, header: Results, *, resume: bool, private: bool) -> Iterator[Journal]:
    """Waits for any other process that is tuning the same thing.

    A `private` file is the tuner's own: it is removed when the run ends, and the run does not depend on it.
    """
    from filelock import FileLock

    with contextlib.ExitStack() as stack:
        try:
            if private:
                path.parent.mkdir(parents=True, exist_ok=True)
            elif not path.parent.is_dir():
                raise StorageError(f"cannot write {path}: there is no directory {path.parent}")
            stack.enter_context(FileLock(path.with_name(f".{path.name}.lock")))
            journal = _begin(path, header, resume, private)
        except (OSError, cache_file.ReservedName) as error:
            if not private:
                if isinstance(error, WarpyardError):
                    raise
                raise StorageError(f"cannot write {path}: {error.strerror}") from None
            journal = Journal()
        yield journal
        if private and journal.path:
            path.unlink(missing_ok=True)

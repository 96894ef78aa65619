"""The installed frontends, found through the entry-point group `warpyard.frontends`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any

from ..kernel import Kernel


@dataclass(frozen=True)
class Finding:
    """One line of `warpyard doctor`."""

    subject: str
    ok: bool
    detail: str
    remedy: str = ""
    required: bool = False
    """Whether the frontend is useless without it."""


@dataclass(frozen=True)
class Request:
    """What `warpyard compile` was given."""

    paths: Sequence[Path]
    kernel: str | None = None
    """The entry point; `None` means the file's only one."""
    template_args: Sequence[str] = ()
    defines: Mapping[str, str] = field(default_factory=dict)
    include_dirs: Sequence[Path] = ()
    directives: Sequence[str] = ()
    """More `#pragma kernel` lines, without that prefix."""
    options: Mapping[str, str] = field(default_factory=dict)
    """The frontend's own settings, from `--option NAME=VALUE`."""
    target: str = "sm_90a"


@dataclass(frozen=True)
class Frontend:
    name: str
    suffixes: tuple[str, ...] = ()
    """The source files that `open` takes. Kernels written in Python are found by running their file instead."""
    open: Callable[[Request], Kernel] | None = None
    example_arguments: Callable[[Kernel], Sequence[Any]] | None = None
    """`ArraySpec`s and numbers that fit a kernel from `open`, for building it when the user names none."""
    emit: Mapping[str, Callable[[Request], bytes]] = field(default_factory=dict)
    """Outputs that it writes itself, by suffix. `.wyk`, and else `.ptx` and `.cubin`, come from the kernel."""
    diagnose: Callable[[], Iterable[Finding]] = tuple
    bases: tuple[type, ...] = ()
    """The classes from which users derive kernels, so that the command finds those of a Python file."""


def installed() -> dict[str, Frontend | Exception]:
    """A frontend that cannot be imported is given as its error."""
    found: dict[str, Frontend | Exception] = {}
    for entry in sorted(metadata.entry_points(group="warpyard.frontends"), key=lambda entry: entry.name):
        try:
            found[entry.name] = entry.load()
        except Exception as error:
            found[entry.name] = error
    return found

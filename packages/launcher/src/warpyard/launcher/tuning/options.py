"""The options of `Kernel.tune`."""

from __future__ import annotations

import dataclasses
import math
import numbers
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from warpyard.core import ArgumentError, StorageError
from warpyard.core.files import PathLike

from .. import settings
from . import search
from .budget import DEFAULT_BUDGET, Budget
from .progress import Listener
from .report import check_report


def _is_number(value: Any, kind: type = numbers.Real) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool) and 0 <= float(value) < math.inf  # type: ignore[arg-type]


def _preset() -> dict[str, Any]:
    """The counts of runs that a frontend's own options have set."""
    variables = {"iterations": "WARPYARD_TUNE_REPEAT", "warmup": "WARPYARD_TUNE_WARMUP"}
    return {name: int(settings.overrides[key]) for name, key in variables.items() if settings.overrides.get(key)}


def check_destination(path: PathLike) -> None:
    """So that a long run does not end with nowhere to put its results."""
    if not Path(path).parent.is_dir() or Path(path).is_dir():
        raise StorageError(f"cannot write {path}: it must name a file in a directory that exists")


@dataclasses.dataclass(frozen=True)
class TuneOptions:
    reference: Any = None
    """The expected outputs, a function of the arguments that returns them or writes them in place, or a kernel."""
    budget: Budget = DEFAULT_BUDGET
    rtol: float | None = None
    atol: float | None = None
    verify: bool = True
    strategy: str = "auto"
    seed: int = 0
    among: Mapping[str, Iterable[Any]] | None = None
    """The values to try, for some of the tunables."""
    iterations: int | None = None
    """Timed runs of each candidate; by default 3 to 15, fewer for slower kernels."""
    warmup: int = 1
    timeout: float | None = None
    """Seconds after which a candidate counts as hung."""
    isolate: bool = True
    """False runs candidates in this process, for kernels that follow addresses stored in their arrays."""
    wisdom: bool | PathLike = True
    """A directory, `"cache"` for that of automatic wisdom, or False for none."""
    combine: bool = False
    """Whether earlier records for this device and size compete with the new ones, rather than being replaced."""
    if_missing: bool = False
    """Whether to leave it at the records that the wisdom directory has for this device and size, if any."""
    cache: PathLike | None = None
    """A Kernel Tuner cache file to resume from and to record in."""
    resume: bool = True
    report: PathLike | None = None
    progress: bool | Listener | None = None
    ray: str | None = None
    """The address of a Ray cluster."""
    captured: Mapping[int, Any] | None = None
    """A capture's outputs by position, with None for one that cannot be compared. Other arrays must not change."""
    automatic: bool = False

    @staticmethod
    def read(kernel: str, given: Mapping[str, Any]) -> TuneOptions:
        names = [entry.name for entry in dataclasses.fields(TuneOptions)]
        if unknown := [name for name in given if name not in names]:
            raise ArgumentError(f"{kernel} has no argument {unknown[0]}, nor has tune(): {', '.join(names[:-2])}")
        stated = _preset() | {name: value for name, value in given.items() if value is not None}
        options = TuneOptions(**{**stated, "budget": Budget.parse(given.get("budget"))})
        search.check_strategy(options.strategy)
        rules = {
            "rtol": (_is_number(options.rtol), "a number, not negative"),
            "atol": (_is_number(options.atol), "a number, not negative"),
            "timeout": (_is_number(options.timeout) and options.timeout != 0, "a number of seconds"),
            "iterations": (_is_number(options.iterations, numbers.Integral) and options.iterations != 0, "at least 1"),
            "warmup": (_is_number(options.warmup, numbers.Integral), "a number of runs"),
            "among": (isinstance(options.among, Mapping), "a mapping from tunables to lists of values"),
            "seed": (isinstance(options.seed, int), "an integer"),
            "wisdom": (isinstance(options.wisdom, bool | str | os.PathLike), "a directory, 'cache', True or False"),
            "reference": (options.verify, "left out with verify=False"),
        }
        for name, (holds, wanted) in rules.items():
            if name in stated and not holds:
                raise ArgumentError(f"tune(): {name} must be {wanted}, and is {stated[name]!r:.60}")
        if options.report is not None:
            check_report(options.report)
            check_destination(options.report)
        return options

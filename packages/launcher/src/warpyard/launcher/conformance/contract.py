"""What every frontend's kernels must do, whatever they compute. Each clause takes an `Implementation`.

A clause raises `Breach` when it does not hold. The clauses need no test framework, and run on the default device.
"""

from __future__ import annotations

import contextlib
import re
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from warpyard.core import ArgumentError, ArraySpec, SpaceError, TuningError, WarpyardError

from .. import capture, devices, settings
from ..arrays import zeros
from ..building import builds
from ..export import export_c
from ..launching import selection
from ..wisdom import WisdomSettings
from .case import Case, Placed
from .operators import operator_named
from .registry import Implementation, through_a_file
from .strategies import fixed_cases

Clause = Callable[[Implementation], None]
CONTRACT: dict[str, Clause] = {}


class Breach(AssertionError):
    pass


def _require(holds: object, complaint: str) -> None:
    if not holds:
        raise Breach(complaint)


class _Trial:
    """A kernel with nothing remembered, its own folder for wisdom and captures, and arguments for it."""

    def __init__(self, implementation: Implementation, folder: Path) -> None:
        self.implementation, self.folder = implementation, folder
        self.operator = operator_named(implementation.operator)
        self.is_the_catalogue_s = isinstance(implementation.operator, str)
        self.kernel = implementation.make(self.operator.dtypes[0])
        self.kernel.clear()
        self.placed, self.args = self.place(self.operator.small)

    def place(self, shape: tuple[int, ...], layout: Any = "contiguous") -> tuple[Placed, tuple[Any, ...]]:
        placed = Placed(Case(self.operator, shape, self.operator.dtypes[0], layout))
        return placed, self.kernel.source.bind(self.implementation.arguments_for(self.kernel, placed.values), {})

    def first_config(self) -> list[Any]:
        return [selection.untuned(self.kernel.call(*self.args)).config]

    def require_right(self, after: str, placed: Placed | None = None) -> None:
        verdict = (placed or self.placed).judge()
        _require(verdict.ok, f"after {after}, {verdict.complaint}")

    @contextlib.contextmanager
    def refuses(self, what: str, kind: type[WarpyardError]) -> Iterator[None]:
        before = self.placed.output().tobytes()
        try:
            yield
        except kind:
            _require(self.placed.output().tobytes() == before, f"{what} is refused, but the output changed")
        else:
            raise Breach(f"{what} is not refused with {kind.__name__}")


def _clause(body: Callable[[_Trial], None]) -> Clause:
    def run(implementation: Implementation) -> None:
        with tempfile.TemporaryDirectory() as folder:
            trial = _Trial(implementation, Path(folder))
            with mock.patch.object(trial.kernel.source, "wisdom_settings", WisdomSettings(folder, folder), create=True):
                try:
                    body(trial)
                finally:
                    trial.kernel.forget_choices()

    CONTRACT[body.__name__] = run
    return run


@_clause
def builds_once_and_reproducibly(trial: _Trial) -> None:
    configs = trial.first_config()

    def build(cache: str) -> tuple[bytes, int]:
        trial.kernel.clear()
        before = builds.counts["compiled"]
        with mock.patch.dict(settings.overrides, WARPYARD_CACHE_DIR=str(trial.folder / cache)):
            return trial.kernel.build(*trial.args, configs=configs).to_bytes(), builds.counts["compiled"] - before

    content, _ = build("one")
    _require(build("one") == (content, 0), "a second build does not come from the cache")
    for entry in (trial.folder / "one").rglob("*"):
        if entry.is_file():
            entry.write_bytes(entry.read_bytes()[:-1])
    _require(build("one")[0] == content, "a rebuild after damage to the cache gives other bytes")


@_clause
def builds_from_descriptions_and_runs_other_sizes(trial: _Trial) -> None:
    described = [ArraySpec(a.shape, a.dtype) if isinstance(a, ArraySpec) else a for a in trial.args]
    artifact = trial.kernel.build(*described, configs=trial.first_config())
    _require(all(variant.cubin for variant in artifact.variants), "a variant has no cubin")
    _require(all(variant.resources.registers for variant in artifact.variants), "a variant has no register count")
    _require(all(re.search(r"\.loc\s", v.ptx) for v in artifact.variants), "the PTX has no source lines for reports")
    placed, args = trial.place(fixed_cases(trial.operator)[1].shape)
    through_a_file(artifact)(*args)
    trial.require_right("a launch at a size that it was not built for", placed)


@_clause
def tunes_and_changes_the_data_once(trial: _Trial) -> None:
    artifact = trial.kernel.build(*trial.args)
    for kernel in (trial.kernel, through_a_file(artifact)):
        trial.placed.restore()
        results = kernel.tune(*trial.args, wisdom=trial.folder, progress=False)
        if trial.is_the_catalogue_s:
            _require(len(results) >= 4, f"fewer than four configurations are right:\n{results}")
        else:
            wrong = [each for each in results.failures if each.status not in ("compile", "invalid")]
            _require(not wrong, "; ".join(f"with ({each.config}), {each.message}" for each in wrong[:3]))
        trial.require_right("tuning")
    if devices.named().is_emulator:
        _require(not list(trial.folder.glob("*.wisdom")), "tuning on the emulator wrote wisdom")
    elif len(results) > 1:
        fresh: Any = through_a_file(artifact)  # It knows only what is in the file.
        fresh.source.wisdom_settings = WisdomSettings(trial.folder)
        choice = fresh.choice(*trial.args)
        _require(choice.exact and choice.variant.config == results[0].config, "a launch does not follow the wisdom")


@_clause
def tuning_believes_the_reference(trial: _Trial) -> None:
    def wrong(*arrays: Any) -> Any:
        like = trial.placed.case.arrays[trial.operator.output]
        return np.full_like(like, 77) if like.dtype != bool else np.arange(like.size).reshape(like.shape) % 2 > 0

    with trial.refuses("a space with no right configuration", TuningError):
        trial.kernel.tune(*trial.args, reference=wrong, budget=2, wisdom=False, progress=False)


@_clause
def a_capture_replays(trial: _Trial) -> None:
    trial.kernel.capture_next_launch()
    trial.kernel(*trial.args)
    trial.require_right("a captured launch")
    written = list(trial.folder.glob("*.json"))
    _require(len(written) == 1, f"capturing wrote {len(written)} captures")
    stored = capture.load(written[0])
    args = stored.arguments()
    stored.kernel().using(device="emulator", target=devices.named().target)(*args)
    at = next(at for at, value in enumerate(trial.args) if value is trial.placed.arrays[trial.operator.output])
    shape = trial.placed.output().shape
    for what, output in (("the replayed", args[at]), ("the recorded", stored.outputs()[at])):
        verdict = trial.placed.case.judge(output.reshape(shape))
        _require(verdict.ok, f"in {what} output, {verdict.complaint}")


@_clause
def exports_to_c(trial: _Trial) -> None:
    artifact = trial.kernel.build(*trial.args, configs=trial.first_config())
    exported = export_c(artifact, trial.folder, "exported")
    _require("exported_launch(" in exported.header.read_text(), "the header declares no launch function")
    _require(len(exported.parameters) >= len(trial.operator.arrays), "the C function lacks some of the arrays")


@_clause
def refuses_bad_arguments(trial: _Trial) -> None:
    at, first = next((at, value) for at, value in enumerate(trial.args) if isinstance(value, ArraySpec))

    def replaced(value: Any) -> tuple[Any, ...]:
        return (*trial.args[:at], value, *trial.args[at + 1 :])

    loaded = through_a_file(trial.kernel.build(*trial.args, configs=trial.first_config()))
    for kernel in (trial.kernel.using(config=trial.first_config()[0]), loaded):
        for what, args in {
            "a missing argument": trial.args[:-1],
            "an extra argument": (*trial.args, 1, 2),
            "a float for an array": replaced(0.5),
            "a description for an array": replaced(ArraySpec(first.shape, first.dtype)),
        }.items():
            with trial.refuses(what, ArgumentError if trial.is_the_catalogue_s else WarpyardError):
                kernel(*args)
        with trial.refuses("an unknown tunable", SpaceError):
            kernel.using(config={"no_such_tunable": 1})(*trial.args)
    declared = loaded.artifact.signature[at]
    if declared.dtype and "int64" not in (declared.dtype, *declared.also):
        with trial.refuses("another element type", ArgumentError):
            loaded(*replaced(zeros(first.shape, "int64")))
    for layout in trial.operator.views:
        placed, args = trial.place(trial.operator.small, layout)
        with contextlib.suppress(ArgumentError):
            loaded(*args)
            trial.require_right(f"a launch on {layout} views", placed)

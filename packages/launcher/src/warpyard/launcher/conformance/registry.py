"""Implementations of the catalogue, which frontends register under the entry-point group `warpyard.operators`.

The entry point names a module with a list `IMPLEMENTATIONS`.
"""

from __future__ import annotations

import os
import tempfile
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from warpyard.core import ArgumentError, ArraySpec, Artifact, Config, files

from .. import devices
from ..kernel import Kernel
from ..launching import selection
from ..prebuilt.artifact import LoadedKernel, load
from .case import Case, Placed, Verdict
from .definition import Operator
from .operators import OPERATORS, operator_named


@dataclass(frozen=True)
class Implementation:
    operator: str | Operator
    frontend: str
    make: Callable[[str], Kernel]
    """The kernel for an element type's name. For the catalogue it must have at least four configurations."""
    arguments: Callable[[Mapping[str, Any]], Sequence[Any]] | None = None
    """The positional arguments, from the operator's arrays, scalars and sizes by name. See `arguments_for`."""
    language: str | None = None
    """For a frontend with several."""

    @property
    def label(self) -> str:
        return f"{self.frontend} ({self.language})" if self.language else self.frontend

    @property
    def operator_name(self) -> str:
        return self.operator if isinstance(self.operator, str) else self.operator.name

    def __repr__(self) -> str:
        return "-".join(filter(None, (self.operator_name, self.frontend, self.language)))

    def arguments_for(self, kernel: Kernel, values: Mapping[str, Any]) -> tuple[Any, ...]:
        """Without `arguments`, parameters are matched by name.

        If the names are others, a loaded kernel's arrays, floats and integers are each taken in the operator's order;
        any other kernel gets the arrays, then the scalars, then the sizes, for as many parameters as it has.
        """
        if self.arguments is not None:
            return tuple(self.arguments(values))
        names = kernel.source.parameters
        if names is not None and set(names) <= set(values):
            return tuple(values[name] for name in names)
        pools = {kind: [v for v in values.values() if isinstance(v, kind)] for kind in (ArraySpec, float, int)}
        if not isinstance(kernel, LoadedKernel):
            return tuple(pools[ArraySpec] + pools[float] + pools[int])[: None if names is None else len(names)]
        signature = kernel.artifact.signature
        try:
            return tuple(
                pools[ArraySpec if entry.kind == "array" else float if "float" in str(entry.dtype) else int].pop(0)
                for entry in signature
            )
        except IndexError:
            raise ArgumentError(
                f"{kernel.name}({'; '.join(map(str, signature))}) does not fit {self.operator_name}, "
                f"which supplies {', '.join(values)}"
            ) from None


def implementations(operator: str | None = None, frontend: str | None = None) -> list[Implementation]:
    """Those of the installed frontends. A frontend that cannot be imported draws a warning."""
    wanted, found = operator and operator_named(operator).name, []
    for entry in sorted(metadata.entry_points(group="warpyard.operators"), key=lambda entry: entry.name):
        if frontend in (None, entry.name):
            try:
                found += [item for item in entry.load().IMPLEMENTATIONS if wanted in (None, item.operator)]
            except ImportError as error:
                warnings.warn(f"the operators of {entry.name} cannot be imported: {error}", stacklevel=2)
    folder = os.environ.get("WARPYARD_PREBUILT")
    return [_preferring(Path(folder), item) for item in found] if folder else found


Extra = Kernel | Implementation | files.PathLike | Callable[[str], Kernel]
Extras = Mapping[str, Extra] | Iterable[Extra]


def candidates(operator: Operator, extras: Extras = (), frontends: Sequence[str] | None = None) -> list[Implementation]:
    """The frontends' own versions if the operator is the catalogue's, then the operator's kernels, then `extras`."""
    installed = implementations(operator.name) if OPERATORS.get(operator.name) is operator else []
    found = [item for item in installed if frontends is None or item.frontend in frontends]
    for group in (operator.kernels, extras):
        listed = [group] if isinstance(group, Kernel | Implementation | str | os.PathLike) else group
        labelled = listed.items() if isinstance(listed, Mapping) else ((None, extra) for extra in listed)
        found += [as_implementation(operator, extra, label) for label, extra in labelled]
    return found


def as_implementation(operator: Operator, extra: Extra, label: str | None = None) -> Implementation:
    if isinstance(extra, Implementation):
        return replace(extra, operator=operator)
    if isinstance(extra, str | os.PathLike):
        return as_implementation(operator, load(extra), label or Path(extra).name)
    if isinstance(kernel := extra, Kernel):
        return Implementation(operator, label or kernel.name, lambda element: kernel)
    if isinstance(extra, type) or not callable(extra):
        raise ArgumentError(f"{label or extra!r} is not a kernel, nor a function from an element type to one")
    make: Any = cache(extra)
    return Implementation(operator, label or getattr(extra, "__name__", "kernel"), make)


def _preferring(folder: Path, implementation: Implementation) -> Implementation:
    @cache
    def make(element: str) -> Kernel:
        path = folder / f"{implementation!r}-{element}.wyk"
        return load(path) if path.exists() else implementation.make(element)

    return replace(implementation, make=make)


def prebuild(folder: files.PathLike, frontend: str | None = None, target: str = "sm_90a") -> list[Path]:
    """Saves every implementation for every element type, for a machine that lacks their compilers.

    There, `WARPYARD_PREBUILT` names the folder.
    """
    Path(folder).mkdir(parents=True, exist_ok=True)
    saved = []
    for implementation in implementations(frontend=frontend):
        operator = operator_named(implementation.operator)
        for element in operator.dtypes:
            kernel = implementation.make(element).using(target=target)
            values = Placed(Case(operator, operator.small, element), "emulator").values
            artifact = kernel.build(*implementation.arguments_for(kernel, values))
            saved.append(artifact.save(Path(folder) / f"{implementation!r}-{element}.wyk"))
    return saved


def through_a_file(artifact: Artifact) -> LoadedKernel:
    with tempfile.TemporaryDirectory() as folder:
        return load(artifact.save(Path(folder) / "kernel.wyk"))


def check(
    implementation: Extra, case: Case, config: Mapping[str, Any] | None = None, device: devices.Name = None
) -> Verdict:
    """Builds, saves, loads and launches one configuration, by default the first that works.

    A misaligned or strided view may be refused, if the arrays are then untouched.
    """
    placed, implementation = Placed(case, device), as_implementation(case.operator, implementation)
    kernel = implementation.make(case.dtype).using(device=device)
    args = implementation.arguments_for(kernel, placed.values)
    try:
        call = kernel.call(*args)
        chosen = selection.untuned(call).config if config is None else Config(config)
        loaded = through_a_file(kernel.build(*args, configs=[chosen]))
        loaded.using(device=device)(*call.args)
    except ArgumentError as error:
        untouched = placed.output().tobytes() == case.arrays[case.operator.output].tobytes()
        return Verdict(None, None if case.layout != "contiguous" and untouched else f"refused: {error}")
    return placed.judge()

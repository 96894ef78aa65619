"""`warpyard compare`."""

from __future__ import annotations

import csv
import re
import sys
from collections.abc import Sequence
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from warpyard.core import ArgumentError, Config

from .. import devices
from ..frontends import Request
from ..kernel import Kernel
from . import sources
from .output import Columns, Json, number, print_json, print_table, say

if TYPE_CHECKING:
    from ..conformance import Implementation, Operator, Row

COLUMNS: Columns = {
    "frontend": lambda row: row.label,
    "result": lambda row: "ok" if row.ok else "FAILED",
    "error": lambda row: number(row.error, ".1e"),
    "time (us)": lambda row: number(row.time_us, ".1f"),
    "GB/s": lambda row: number(row.gb_per_s, ".0f"),
    "TFLOP/s": lambda row: number(row.tflop_per_s, ".0f"),
    "of ceiling": lambda row: number(row.share_of_ceiling, ".0%"),
    "x torch": lambda row: number(row.speedup_over_torch, ".2f"),
    "registers": lambda row: row.registers,
    "shared": lambda row: row.shared_bytes,
    "spills": lambda row: row.spill_bytes,
    "compile (s)": lambda row: number(row.compile_s, ".2f"),
    "configuration": lambda row: str(Config(row.config)) or None,
}


def _sweep(operator: Operator, largest: tuple[int, ...]) -> list[tuple[int, ...]]:
    """Halves the first size four times, or every size of a product that has no fixed ones."""
    every = operator.flops is not None and not operator.choices
    steps = [tuple(max(n >> step, 1) if every or not at else n for at, n in enumerate(largest)) for step in range(5)]
    return list(dict.fromkeys(reversed(steps)))


def _file_and_name(text: str) -> tuple[Path, str | None]:
    found = re.fullmatch(r"(.*?\.\w+):([^/]+)", text) if not Path(text).exists() else None
    return (Path(found[1]), found[2]) if found else (Path(text), None)


def _own_kernel(text: str) -> Kernel:
    path, name = _file_and_name(text)
    return sources.open_kernel(Request([path], name))


def _own_operator(path: Path, name: str | None) -> Operator:
    """If it names no kernels, it gets the file's `Implementation`s of it, or else the file's kernels."""
    from ..conformance import Implementation, Operator

    names = sources.run_python(path)
    found = {key: value for key, value in names.items() if isinstance(value, Operator)}
    wanted = {value for key, value in found.items() if name in (None, key, value.name)}
    if len(wanted) != 1:
        raise ArgumentError(f"name an Operator as {path}:NAME; the file has {', '.join(found) or 'none'}")
    (operator,) = wanted
    given = {key: each for key, each in names.items() if isinstance(each, Implementation)}
    own = {key: each for key, each in given.items() if each.operator_name == operator.name}
    bare = {key: each for key, each in names.items() if isinstance(each, Kernel) and len(found) == 1}
    return replace(operator, kernels=operator.kernels or own or bare)


def _check(chosen: Sequence[Implementation], as_json: bool) -> None:
    from ..conformance.verification import outcomes

    if not chosen:
        raise ArgumentError("there is nothing to check; add a kernel with --kernel")
    found = []
    for outcome in (outcome for implementation in chosen for outcome in outcomes(implementation, contract=True)):
        found.append(asdict(outcome) | {"ok": outcome.ok})
        (say if as_json else print)(str(outcome))
    if as_json:
        print_json(found)
    if not all(outcome["ok"] for outcome in found):
        raise typer.Exit(1)


def _print_csv(rows: Sequence[Row]) -> None:
    from ..conformance import Row

    writer = csv.DictWriter(sys.stdout, [entry.name for entry in fields(Row)], lineterminator="\n")
    writer.writeheader()
    for row in rows:
        writer.writerow(asdict(row) | {"shape": "x".join(map(str, row.shape)), "config": str(Config(row.config))})


def _print_tables(rows: Sequence[Row]) -> None:
    for shape in dict.fromkeys(row.shape for row in rows):
        own = [row for row in rows if row.shape == shape]
        print(f"{own[0].operator}, {' x '.join(map(str, shape))}, {own[0].dtype}, on {own[0].device}")
        print_table(own, COLUMNS)
        print(*(f"{row.label}: {row.message}\n" for row in own if row.message), sep="")


def compare(
    operator: Annotated[str, typer.Argument(help="Such as add, softmax or matmul; or your own, as FILE.py[:NAME].")],
    shape: Annotated[list[str] | None, typer.Option(help="Such as 16384x4096. Repeat it for a sweep.")] = None,
    dtype: Annotated[str | None, typer.Option(help="Default: float16, or else the operator's first.")] = None,
    kernel: Annotated[
        list[str] | None, typer.Option("--kernel", "-k", help="Add your own: FILE.wyk or SOURCE[:NAME]. Repeatable.")
    ] = None,
    frontend: Annotated[list[str] | None, typer.Option(help="Only this installed frontend. Repeatable.")] = None,
    budget: Annotated[int | None, typer.Option(min=1, help="Configurations to try for each.")] = None,
    plot: Annotated[Path | None, typer.Option(help="Draw a sweep of sizes into this picture.")] = None,
    check: Annotated[
        bool, typer.Option("--check", help="Run the edge cases and the contract, and time nothing.")
    ] = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print the result as CSV.")] = False,
    as_json: Json = False,
) -> None:
    """Tune, check and time every version of one operator. Without a GPU there are no times."""
    from .. import conformance
    from ..conformance import plots
    from ..conformance.registry import candidates

    path, name = _file_and_name(operator)
    entry = _own_operator(path, name) if path.suffix == ".py" else conformance.operator_named(operator)
    device, dtype = devices.named(), dtype or ("float16" if "float16" in entry.dtypes else entry.dtypes[0])
    if as_csv and as_json:
        raise ArgumentError("choose --csv or --json, not both")
    installed = {item.frontend for item in candidates(entry)}
    if unknown := set(frontend or ()) - installed:
        raise ArgumentError(f"{min(unknown)} has no {entry.name} here; these have: {', '.join(sorted(installed))}")
    shapes = [sources.sizes(text) for text in shape or ()] or [entry.small if device.is_emulator else entry.large]
    if plot is not None:
        plots.new_figure(plot)
        shapes = shapes if len(shapes) > 1 else _sweep(entry, shapes[0])
    for sizes in shapes:
        conformance.Case(entry, sizes, dtype)  # A bad shape is refused before any is measured.
    own = {text: _own_kernel(text) for text in kernel or ()}
    if check:
        return _check(candidates(entry, own, frontend or (() if own else None)), as_json)
    if device.is_emulator:
        say("No GPU is in use: results come from the emulator, and there are no times.")
    rows = [
        row
        for sizes in shapes
        for row in conformance.compare(
            entry, sizes, dtype, kernels=own, frontends=frontend, budget=budget, progress=lambda n: say(f"{n}...")
        )
    ]
    if as_json:
        print_json([asdict(row) for row in rows])
    else:
        (_print_csv if as_csv else _print_tables)(rows)
    if plot is not None:
        plots.plot(rows, plot)
    if not all(row.ok for row in rows):
        raise typer.Exit(1)

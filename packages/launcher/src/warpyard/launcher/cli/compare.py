"""`warpyard compare`."""

from __future__ import annotations

import csv
import sys
from collections.abc import Sequence
from dataclasses import asdict, fields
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
    from ..conformance import Operator, Row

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


def _own_kernel(text: str) -> Kernel:
    path, _, name = text.rpartition(":") if ":" in text and not Path(text).exists() else (text, "", "")
    return sources.open_kernel(Request([Path(path)], name or None))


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
    operator: Annotated[str, typer.Argument(help="Such as add, softmax, matmul or attention.")],
    shape: Annotated[list[str] | None, typer.Option(help="Such as 16384x4096. Repeat it for a sweep.")] = None,
    dtype: Annotated[str, typer.Option(help="float16, bfloat16 or float32.")] = "float16",
    kernel: Annotated[
        list[str] | None, typer.Option("--kernel", "-k", help="Add your own: FILE.wyk or SOURCE[:NAME]. Repeatable.")
    ] = None,
    frontend: Annotated[list[str] | None, typer.Option(help="Only this installed frontend. Repeatable.")] = None,
    budget: Annotated[int | None, typer.Option(min=1, help="Configurations to try for each.")] = None,
    plot: Annotated[Path | None, typer.Option(help="Draw a sweep of sizes into this picture.")] = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print the result as CSV.")] = False,
    as_json: Json = False,
) -> None:
    """Tune, check and time one operator in every installed frontend. Without a GPU there are no times."""
    from .. import conformance
    from ..conformance import plots

    entry, device = conformance.operator_named(operator), devices.named()
    if as_csv and as_json:
        raise ArgumentError("choose --csv or --json, not both")
    installed = {item.frontend for item in conformance.implementations(entry.name)}
    if unknown := set(frontend or ()) - installed:
        raise ArgumentError(f"{min(unknown)} has no {entry.name} here; these have: {', '.join(sorted(installed))}")
    shapes = [sources.sizes(text) for text in shape or ()] or [entry.small if device.is_emulator else entry.large]
    if plot is not None:
        plots.new_figure(plot)
        shapes = shapes if len(shapes) > 1 else _sweep(entry, shapes[0])
    for sizes in shapes:
        conformance.Case(entry, sizes, dtype)  # A bad shape is refused before any is measured.
    own = {text: _own_kernel(text) for text in kernel or ()}
    if device.is_emulator:
        say("No GPU is in use: results come from the emulator, and there are no times.")
    rows = [
        row
        for sizes in shapes
        for row in conformance.compare(
            entry.name, sizes, dtype, kernels=own, frontends=frontend, budget=budget, progress=lambda n: say(f"{n}...")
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

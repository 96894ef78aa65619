"""Results go to standard output, as a table or as JSON; progress goes to standard error."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Annotated, Any

import typer

Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Columns = Mapping[str, Callable[[Any], Any]]


def print_json(result: Any) -> None:
    print(json.dumps(result, indent=2, default=str))


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def number(value: float | None, form: str) -> str | None:
    return None if value is None else format(value, form)


def print_table(rows: Iterable[Any], columns: Columns) -> None:
    """A column with no value in any row is left out."""
    from rich import box
    from rich.console import Console
    from rich.table import Table

    listed = list(rows)
    cells = {title: [cell(row) for row in listed] for title, cell in columns.items()}
    shown: dict[str, Sequence[Any]] = {title: c for title, c in cells.items() if any(v is not None for v in c)}
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for title in shown:
        table.add_column(title, overflow="fold")
    for values in zip(*shown.values(), strict=True):
        table.add_row(*("" if value is None else str(value) for value in values))
    Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 400).print(table)

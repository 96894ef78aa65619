"""Showing how far a run has come, on standard error."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

from .trials import Result

Listener = Callable[[Result], Any]


def _line(result: Result) -> str:
    outcome = result.status if result.time is None or not result.ok else f"{result.time:.4g} ms"
    return f"{outcome:>12}  {result.config}"


@contextlib.contextmanager
def shown(wanted: bool | Listener | None, title: str, total: int | None) -> Iterator[Listener]:
    """A bar on a terminal. Elsewhere, and in other threads, nothing, or with `True` a line for each candidate."""
    terminal = sys.stderr is not None and sys.stderr.isatty()
    if callable(wanted):
        yield wanted
    elif wanted is False or not terminal or threading.current_thread() is not threading.main_thread():
        yield lambda result: wanted and print(f"{title}: {_line(result)}", file=sys.stderr, flush=True)
    else:
        from rich.console import Console
        from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

        name, state = (TextColumn(text, markup=False) for text in ("{task.description}", "{task.fields[state]}"))
        columns = name, BarColumn(20), MofNCompleteColumn(), TimeElapsedColumn(), state
        with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
            task = bar.add_task(f"tuning {title}", total=total, state="compiling")
            seen: list[Result] = []

            def advance(result: Result) -> None:
                seen.append(result)
                best = min((each.time for each in seen if each.ok and each.time is not None), default=None)
                failed = sum(not each.ok for each in seen)
                parts = [f"best {best:.4g} ms"] if best is not None else []
                bar.update(task, advance=1, state=", ".join(parts + [f"{failed} failed"] * bool(failed)))

            yield advance

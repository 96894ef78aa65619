"""A tuning run as a plot, or as one self-contained page."""

from __future__ import annotations

import base64
import html
import io
import itertools
import math
from pathlib import Path
from typing import Any

from warpyard.core import ArgumentError, UnsupportedError, files

from .trials import Trials

FORMATS = (".html", ".png", ".svg", ".pdf")

_STYLE = """
body { font: 15px/1.4 system-ui, sans-serif; margin: 2em auto; max-width: 72em; padding: 0 1em; color: #222 }
img { max-width: 100% } table { border-collapse: collapse } th, td { padding: .2em .8em; text-align: right }
th { border-bottom: 1px solid } tr:nth-child(even) { background: #f3f3f3 }
td:last-child, th:last-child { text-align: left; white-space: pre-wrap }
"""


def check_report(path: files.PathLike) -> None:
    """Raises what `write_report` would, before any time is spent on tuning."""
    if Path(path).suffix.lower() not in FORMATS:
        raise ArgumentError(f"the name of a report ends in one of {', '.join(FORMATS)}; {path} does not")
    try:
        import matplotlib  # noqa: F401
    except ImportError:
        raise UnsupportedError("a report needs Matplotlib; install warpyard-launcher[plot]") from None


def _progress(axes: Any, results: Trials) -> None:
    numbered = list(enumerate(results.trials, 1))
    if timed := [(at, trial.cost) for at, trial in numbered if trial.ok and trial.time is not None]:
        steps, times = zip(*timed, strict=True)
        axes.scatter(steps, times, s=12, alpha=0.5, label="right")
        axes.step(steps, list(itertools.accumulate(times, min)), where="post", color="C1", label="best so far")
        axes.set(yscale="log", ylabel="time (ms)")
    else:
        axes.scatter([at for at, trial in numbered if trial.ok], [0] * len(results), s=12, label="right, not timed")
        axes.set(yticks=[])
    if failed := [at for at, trial in numbered if not trial.ok]:
        axes.plot(failed, [0.97] * len(failed), "x", color="C3", transform=axes.get_xaxis_transform(), label="failed")
    axes.set(xlabel="evaluation")
    axes.locator_params(axis="x", integer=True)
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))


def _effect(axes: Any, results: Trials, name: str, values: list[Any]) -> None:
    places = [values.index(trial.config[name]) for trial in results]
    axes.scatter(places, [trial.cost for trial in results], s=10, alpha=0.4)
    axes.scatter(places[:1], [results.best.cost], color="C1", marker="*", s=90)
    step = math.ceil(len(values) / 5)
    axes.set_xticks(range(0, len(values), step), [str(value) for value in values[::step]], parse_math=False)
    axes.set_xlabel(name, parse_math=False)
    axes.set(yscale="log", xlim=(-0.5, len(values) - 0.5))


def _plot(results: Trials, kind: str) -> bytes:
    from matplotlib.figure import Figure

    timed = bool(results) and results.best.time is not None
    varied = [entry for entry in results.space.parameters() if timed and len(entry.values) > 1]
    rows, columns = math.ceil(len(varied) / 4), max(min(len(varied), 4), 1)
    figure = Figure(figsize=(11, 3.6 + 2.3 * rows), layout="constrained")
    grid = figure.add_gridspec(1 + rows, columns, height_ratios=[1.6] + [1] * rows)
    figure.suptitle(f"{results.kernel_name} on {results.device_name}", parse_math=False)
    _progress(figure.add_subplot(grid[0, :]), results)
    for at, entry in enumerate(varied):
        _effect(figure.add_subplot(grid[1 + at // columns, at % columns]), results, entry.name, list(entry.values))
    figure.savefig(image := io.BytesIO(), format=kind)
    return image.getvalue()


def _page(results: Trials) -> str:
    def row(tag: str, cells: list[Any]) -> str:
        return "<tr>" + "".join(f"<{tag}>{html.escape(str(cell))}</{tag}>" for cell in cells) + "</tr>\n"

    names, title = results.space.names, html.escape(f"Tuning {results.kernel_name}")
    table = row("th", ["status", "time (ms)", *names, "reason"])
    for trial in [*results, *results.failures]:
        time = "" if trial.time is None else f"{trial.time:.4g}"
        table += row("td", [trial.status, time, *(trial.config[name] for name in names), trial.message])
    image = base64.b64encode(_plot(results, "png")).decode()
    return (
        f'<!doctype html>\n<html lang="en"><meta charset="utf-8"><title>{title}</title><style>{_STYLE}</style>\n'
        f"<h1>{title}</h1>\n<p>{html.escape(results.summary())}.</p>\n"
        f'<img alt="Time by evaluation and by tunable" src="data:image/png;base64,{image}">\n'
        f"<table>\n{table}</table></html>\n"
    )


def write_report(path: files.PathLike, results: Trials) -> Path:
    check_report(path)
    kind = Path(path).suffix.lower()[1:]
    files.write_atomically(path, _page(results) if kind == "html" else _plot(results, kind))
    return Path(path)

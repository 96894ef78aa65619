"""A picture of comparison rows."""

from __future__ import annotations

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from warpyard.core import ArgumentError, UnsupportedError, files

from .comparison import Row


def new_figure(path: files.PathLike) -> Any:
    """Fails, before anything is measured, if a plot could not be saved under that name."""
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise UnsupportedError("plots need Matplotlib; pip install matplotlib") from None
    figure = Figure(figsize=(8, 4.5), layout="constrained")
    if Path(path).suffix[1:].lower() not in figure.canvas.get_supported_filetypes():
        raise ArgumentError(f"{path} does not name a picture format; end it in .png, .svg or .pdf")
    return figure


def plot(rows: Sequence[Row], path: files.PathLike) -> None:
    """One line for each implementation over the shapes: its rate where there is one, else its error."""
    quantities = {"tflop_per_s": "TFLOP/s", "gb_per_s": "GB/s, read plus written", "error": "relative error"}
    shown = next((name for name in quantities if any(getattr(row, name) for row in rows)), "error")
    shapes = list(dict.fromkeys(row.shape for row in rows))
    figure = new_figure(path)
    axes = figure.subplots()
    for at, label in enumerate(dict.fromkeys(row.label for row in rows)):
        own = [row for row in rows if row.label == label and getattr(row, shown) is not None]
        points = [shapes.index(row.shape) for row in own], [getattr(row, shown) for row in own]
        axes.plot(*points, marker="osD^vP*X"[at % 8], label=" " + label.replace("$", r"\$"))
    axes.set_xticks(range(len(shapes)), ["x".join(map(str, shape)) for shape in shapes])
    axes.set(xlabel="shape", ylabel=quantities[shown], ylim=(0, None))
    if rows:
        axes.set_title(f"{rows[0].operator}, {rows[0].dtype}, {rows[0].device}")
        axes.legend()
    axes.grid(alpha=0.3)
    picture = io.BytesIO()
    figure.savefig(picture, format=Path(path).suffix[1:].lower(), dpi=110)
    files.write_atomically(path, picture.getvalue())

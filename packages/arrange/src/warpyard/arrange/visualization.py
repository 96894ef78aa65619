"""Pictures of arrangements. They need Matplotlib, and a window only if they are not saved."""

from __future__ import annotations

import io
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from warpyard.core import StorageError, UnsupportedError, files

from .debugging import concrete_levels
from .errors import ArrangementError
from .kernel import arrange
from .symbolic.tensor import Tensor

MAX_CELLS = 2**16
MAX_LABELS = 1024
"""With more cells than this, they are not numbered."""

_colours = itertools.count()


def visualize(tensor: Tensor, color: Any = None, save_path: files.PathLike | None = None) -> Any:
    """Draws the levels of a concrete tensor as nested grids, and returns the figure.

    Each cell shows its position in the source; masked cells are blank. Each call takes the next colour by default.
    """
    levels = _drawable(concrete_levels(tensor))
    described_only = any(level.identity != tensor.identity for level in tensor.levels())
    positions = np.arange(math.prod(map(math.prod, levels))) if described_only else tensor.eval().ravel()
    figure = _figure(save_path, 1)
    _draw(
        figure.add_subplot(), levels, positions, positions >= 0, f"C{next(_colours) % 10}" if color is None else color
    )
    return _finish(figure, save_path)


def visualize_arrangement(
    arrangement: Callable[..., Any], tensors: Iterable[Any], program: int = 0, save_path: files.PathLike | None = None
) -> Any:
    """Draws each source with the elements that `program` sees in colour. In a window, a slider picks the program."""
    arranged = [tensor for tensor in arrange(arrangement, tensors) if tensor.source.ndim]
    seen = [tensor.eval().reshape(math.prod(concrete_levels(tensor)[0]), -1) for tensor in arranged]
    count = min(map(len, seen), default=0)
    if not 0 <= program < count:
        raise ArrangementError(f"there are {count} programs, so there is no program {program}")
    figure = _figure(save_path, len(arranged))
    panels = figure.subplots(1, len(arranged), squeeze=False)[0]

    def show(chosen: float) -> None:
        for at, (panel, tensor) in enumerate(zip(panels, arranged, strict=True)):
            positions = np.arange(math.prod(_drawable([tensor.source.shape])[0]))
            panel.clear()
            _draw(panel, [tensor.source.shape], positions, np.isin(positions, seen[at][int(chosen)]), f"C{at % 10}")
            panel.set_title(tensor.source.given_name or f"argument {at + 1}")
        figure.suptitle(f"program {int(chosen)} of {count}")

    show(program)
    if save_path is None and count > 1:
        from matplotlib.widgets import Slider

        figure.slider = Slider(
            figure.add_axes((0.2, 0.02, 0.6, 0.03)), "program", 0, count - 1, valinit=program, valstep=1
        )
        figure.slider.on_changed(show)
    return _finish(figure, save_path)


def _drawable(levels: list[tuple[int, ...]]) -> list[tuple[int, ...]]:
    if (cells := math.prod(map(math.prod, levels))) > MAX_CELLS:
        raise ArrangementError(f"a picture may have {MAX_CELLS} cells, not {cells}; use smaller sizes")
    return levels


def _layout(levels: Sequence[tuple[int, ...]]) -> tuple[np.ndarray, np.ndarray]:
    """The corner of each cell, in row-major order over all levels, and the size of the whole.

    A level's last dimension runs across and the others down, with wider gaps the further out it is.
    """
    corners, extent = np.zeros((1, 2)), np.ones(2)
    for depth, shape in enumerate(reversed(levels)):
        rows, columns, gap = math.prod(shape[:-1]), math.prod(shape[-1:]), 0.35 * depth
        down, across = np.divmod(np.arange(rows * columns), max(columns, 1))
        sheet = down // max(math.prod(shape[-2:-1]), 1)  # Each matrix of a higher rank stands a little apart.
        origins = np.stack([across, down], 1) * (extent + gap) + np.outer(sheet, (0, 0.25))
        corners = (origins[:, None] + corners).reshape(-1, 2)
        extent = origins.max(0, initial=0) + extent
    return corners, extent


def _draw(panel: Any, levels: Sequence[tuple[int, ...]], labels: np.ndarray, filled: np.ndarray, colour: Any) -> None:
    from matplotlib.collections import PolyCollection
    from matplotlib.colors import is_color_like, to_rgba

    if not is_color_like(colour):
        raise ArrangementError(f"{colour!r} is not a colour that Matplotlib knows")
    corners, (width, height) = _layout(levels)
    faces = np.where(filled[:, None], to_rgba(colour, 0.6), to_rgba("white"))
    squares = corners[:, None] + np.array([(0, 0), (1, 0), (1, 1), (0, 1)])
    panel.add_collection(PolyCollection(list(squares), facecolors=faces, edgecolors="0.25", linewidths=0.5))
    for (x, y), label in zip(corners, labels, strict=True) if len(labels) <= MAX_LABELS else ():
        if label >= 0:
            panel.text(x + 0.5, y + 0.5, str(label), ha="center", va="center", size=min(12, 110 / max(width, height)))
    panel.set(xlim=(-0.1, width + 0.1), ylim=(height + 0.1, -0.1), aspect="equal")
    panel.set_axis_off()


def _figure(save_path: files.PathLike | None, panels: int) -> Any:
    try:
        from matplotlib import figure
    except ImportError:
        raise UnsupportedError("pictures need Matplotlib; pip install matplotlib") from None
    if save_path is not None:
        return figure.Figure(figsize=(5 * panels, 5))
    from matplotlib import pyplot

    return pyplot.figure(figsize=(5 * panels, 5))


def _finish(figure: Any, save_path: files.PathLike | None) -> Any:
    if save_path is None:
        from matplotlib import pyplot

        pyplot.show()
        return figure
    path, picture = Path(save_path), io.BytesIO()
    try:
        figure.savefig(picture, format=path.suffix[1:] or "png", bbox_inches="tight", dpi=150)
    except ValueError as error:
        raise StorageError(f"cannot write {path}: {error}") from None
    files.write_atomically(path if path.suffix else path.with_suffix(".png"), picture.getvalue())
    return figure

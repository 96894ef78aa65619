"""Launches written to files, to be replayed and tuned later or elsewhere."""

from __future__ import annotations

from typing import TYPE_CHECKING

from warpyard.core.files import PathLike

from .trigger import intercept, request

if TYPE_CHECKING:
    from .reader import Capture

__all__ = ["intercept", "load", "request"]


def load(path: PathLike, data_dir: PathLike | None = None) -> Capture:
    """Reads a capture of ours or of Kernel Launcher's. Its data files are in `data_dir`, by default beside it."""
    from .reader import Capture

    return Capture(path, data_dir)

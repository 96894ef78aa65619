"""What tuning returns, and the files that it can be saved as."""

from __future__ import annotations

from pathlib import Path
from typing import Literal

from warpyard.core.files import PathLike

from ..wisdom.file import sanitise
from .cache_file import write_cache
from .report import write_report
from .t4 import write_t4
from .trials import Trials


def file_for_device(path: Path, device_name: str) -> Path:
    return path.with_name(f"{sanitise(device_name)}.{path.name}")


class Results(Trials):
    """The right candidates, fastest first. `trials` has every candidate in the order tried."""

    def save_each(self, kind: Literal["cache", "t4", "report"], path: PathLike) -> None:
        """Saves the results of every model of GPU; if there are several, each file's name starts with its model."""
        for name, results in self.by_device.items():
            getattr(results, f"save_{kind}")(file_for_device(Path(path), name) if len(self.by_device) > 1 else path)

    def save_cache(self, path: PathLike) -> Path:
        """Writes a Kernel Tuner cache file, gzipped if `path` ends in `.gz`."""
        return write_cache(path, self)

    def save_t4(self, path: PathLike) -> Path:
        """Writes every result in T4, the format in which auto-tuners exchange them."""
        return write_t4(path, self)

    def save_report(self, path: PathLike) -> Path:
        """Writes a page (`.html`) with the plot and every result, or the plot alone (`.png`, `.svg`, `.pdf`)."""
        return write_report(path, self)

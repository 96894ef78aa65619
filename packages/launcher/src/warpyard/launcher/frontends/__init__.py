"""All that a frontend may use of the launcher, beyond the names of `warpyard.launcher` itself.

| To | Use |
|---|---|
| supply kernels | `Source`, `Specialisation`, `Job`, `Kernel`, `Builds`, `bind_by_name`, `broken_guard`, `all_failed` |
| compile | `toolchain`; `remember` for a step that belongs in the cache; `Pool` for one that may crash |
| start sooner | `build_ahead`, for several calls whose kernels will soon be needed |
| look at arguments | `View`, `view_of`, `is_array`, `instance_of` |
| know where it runs | `devices`, `streams`, `settings` |
| serve the command | `Frontend`, `Request`, `Finding` |
| join the catalogue | `Implementation` |
| write C | `export_c`, `Exported`, `c_text` |
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .. import devices, settings, toolchain
from ..arrays import View, is_array, view_of
from ..arrays.views import instance_of
from ..building.builds import Builds
from ..building.cache import remember
from ..building.processes import Pool
from ..building.source import Job, Source, Specialisation, bind_by_name
from ..devices import streams
from ..export import Exported, c_text, export_c
from ..kernel import Kernel
from ..launching.binding import broken_guard
from ..launching.selection import all_failed, build_ahead
from .registry import Finding, Frontend, Request, installed

if TYPE_CHECKING:
    from ..conformance import Implementation

__all__ = [
    "Builds",
    "Exported",
    "Finding",
    "Frontend",
    "Implementation",
    "Job",
    "Kernel",
    "Pool",
    "Request",
    "Source",
    "Specialisation",
    "View",
    "all_failed",
    "bind_by_name",
    "broken_guard",
    "build_ahead",
    "c_text",
    "devices",
    "export_c",
    "installed",
    "instance_of",
    "is_array",
    "remember",
    "settings",
    "streams",
    "toolchain",
    "view_of",
]


def __getattr__(name: str) -> Any:
    """The catalogue's references are slow to import, and only a frontend's catalogue needs them."""
    if name != "Implementation":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module("..conformance", __name__).Implementation

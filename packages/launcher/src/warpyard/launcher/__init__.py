"""Loads, checks, launches and tunes the kernels of every frontend, on a GPU or on the emulator."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from warpyard.core import ArraySpec, Config, WarpyardError, __version__, forks

from . import capture
from .arrays import Array, empty, to_device, to_numpy, zeros
from .building.source import Job, Source, Specialisation
from .kernel import Kernel
from .launching import services
from .prebuilt.artifact import load
from .prebuilt.ptx import PtxKernel
from .timer import benchmark

if TYPE_CHECKING:
    from .cuda_cpp import *  # noqa: F403
    from .wisdom import *  # noqa: F403

# Imported at first use, to keep `import warpyard.launcher` quick.
_LATER = {
    ".cuda_cpp": "ConfigSpace KernelBuilder KernelRegistry KernelSource PragmaKernel WisdomKernel "
    "default_registry launch",
    ".conformance": "Operator compare",
    ".export": "export_c",
    ".tuning": "Budget load_tuning_problem write_wisdom_for_problem",
    ".torch_op": "register_torch_op",
    ".wisdom": "CaptureRule WisdomSettings add_global_capture_pattern append_global_wisdom_directory "
    "default_wisdom_settings load_best_config process_wisdom_file read_wisdom set_global_capture_directory "
    "set_global_wisdom_directory write_wisdom",
}
_HOMES = {name: module for module, names in _LATER.items() for name in names.split()}

__all__ = [
    "Array",
    "ArraySpec",
    "Config",
    "Job",
    "Kernel",
    "PtxKernel",
    "Source",
    "Specialisation",
    "WarpyardError",
    "__version__",
    "benchmark",
    "empty",
    "load",
    "to_device",
    "to_numpy",
    "zeros",
]
__all__ += _HOMES


def _tune(call: Any, **options: Any) -> Any:
    from .tuning import tune

    return tune(call, **options)


services.connect(services.Services(_tune, capture.intercept, capture.request))


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with forks.working():
        return getattr(import_module(_HOMES[name], __name__), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})

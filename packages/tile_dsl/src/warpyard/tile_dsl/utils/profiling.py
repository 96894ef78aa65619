"""Runs a function again in a new process, under one of NVIDIA's profilers."""

import inspect
import os
import pickle
import runpy
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from warpyard.core import ArgumentError, DeviceError


@dataclass(frozen=True)
class ProfileReport:
    report_path: str
    viewer: str

    def visualize(self) -> None:
        subprocess.run([_find(self.viewer), self.report_path], check=False)


def _find(tool: str) -> str:
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")) / "bin"
    found = shutil.which(tool) or shutil.which(tool, path=toolkit)
    if found is None:
        raise DeviceError(f"{tool} is neither on PATH nor in {toolkit}; it comes with NVIDIA's CUDA toolkit")
    return found


def _profile(tool: str, options: list[str], func: Callable[..., Any], args: Any, kwargs: Any) -> ProfileReport:
    """`options` ends with the one that takes the report's path."""
    if not inspect.isfunction(func) or not func.__qualname__.isidentifier():
        raise ArgumentError(f"{tool}_run needs a function defined at the top level of a file, not {func!r}")
    program, script = _find(tool), Path(inspect.getfile(inspect.unwrap(func))).absolute()
    reports = Path(f"{tool}-reports").absolute()
    reports.mkdir(exist_ok=True)
    report = Path(tempfile.mkdtemp(prefix=f"{func.__name__}-", dir=reports)) / f"report.{tool}-rep"
    with tempfile.NamedTemporaryFile(suffix=".pickle") as arguments:
        pickle.dump((args, kwargs), arguments)
        arguments.flush()
        child = [
            sys.executable,
            "-c",
            f"from {__name__} import _call; _call()",
            str(script),
            func.__name__,
            arguments.name,
        ]
        status = subprocess.run([program, *options, str(report), *child], check=False).returncode
    if status:
        raise DeviceError(f"{tool} ended with status {status} while running {func.__name__}; its output is above")
    return ProfileReport(str(report), f"{tool}-ui")


def _call() -> None:
    script, name, arguments = sys.argv[1:]
    sys.argv = [script]
    sys.path.insert(0, str(Path(script).parent))
    function = runpy.run_path(script)[name]
    args, kwargs = pickle.loads(Path(arguments).read_bytes())
    function(*args, **kwargs)


def ncu_run(func: Callable[..., Any], *args: Any, kernel_regex: str = ".*", **kwargs: Any) -> ProfileReport:
    """Profiles the kernels of `func(*args, **kwargs)` with Nsight Compute, into ./ncu-reports."""
    options = ["--set", "full", "--import-source", "yes", "--kernel-name", f"regex:{kernel_regex}", "--export"]
    return _profile("ncu", options, func, args, kwargs)


def nsys_run(func: Callable[..., Any], *args: Any, **kwargs: Any) -> ProfileReport:
    """Traces `func(*args, **kwargs)` with Nsight Systems, into ./nsys-reports."""
    return _profile("nsys", ["profile", "--output"], func, args, kwargs)

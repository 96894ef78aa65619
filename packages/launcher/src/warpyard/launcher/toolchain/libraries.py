"""Headers that come with other packages: torch's, CuPy's, and those of NVIDIA's host libraries."""

from __future__ import annotations

import importlib.util
import os
import re
import sysconfig
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*["<](torch|ATen|c10|THC|pybind11|cupy)/', re.MULTILINE)

# As torch.utils.cpp_extension compiles. The last stands for a header that only torch's CUDA builds have.
_TORCH_MACROS = ("TORCH_EXTENSION_NAME=extension", "TORCH_API_INCLUDE_EXTENSION_H", "C10_CUDA_NO_CMAKE_CONFIGURE_FILE")
_CLASHING = ("HALF_OPERATORS", "HALF_CONVERSIONS", "HALF2_OPERATORS", "BFLOAT16_CONVERSIONS")


def _handles(*libraries: str) -> str:
    return "".join(f"typedef struct {name}Context *{name}Handle_t;\n" for name in libraries)


def _status(library: str) -> str:
    return f"typedef enum {{ {library.upper()}_STATUS_SUCCESS }} {library}Status_t;\n"


HOST_LIBRARIES = {
    "cublas_v2.h": ("cublas", _handles("cublas") + _status("cublas") + "enum cublasPointerMode_t {};"),
    "cublas.h": ("cublas", ""),
    "cublasLt.h": ("cublas", "#include <cublas_v2.h>\n" + _handles("cublasLt")),
    "cusparse.h": ("cusparse", _handles("cusparse") + _status("cusparse")),
    "cusparse_v2.h": ("cusparse", "#include <cusparse.h>"),
    "cusolverDn.h": ("cusolver", "#include <cusolver_common.h>\n" + _handles("cusolverDn")),
    "cusolver_common.h": ("cusolver", _status("cusolver")),
    "cufft.h": ("cufft", ""),
    "curand.h": ("curand", ""),
    "curand_kernel.h": ("curand", ""),
    "nvml.h": ("nvml", ""),
    "nvtx3/nvToolsExt.h": ("nvtx", ""),
    "cuda_profiler_api.h": ("profiler", "cudaError_t cudaProfilerStart(), cudaProfilerStop();"),
}
"""By header: the extra of `cuda-toolkit` that has it, and a stand-in for where it is not installed.

Most files only include these, or pass a handle around. One that calls the library gets an error that names the extra.
"""


@dataclass(frozen=True)
class Libraries:
    """What the packages whose headers a program includes add to its compilation."""

    cupy: tuple[str, ...] = ()
    torch: tuple[str, ...] = ()
    """Include directories."""
    is_extension: bool = False
    """Whether torch is included for certain, and not just under some `#if`."""

    @property
    def identity(self) -> list[int]:
        """Changes when one of them is installed anew."""
        return [os.stat(directory).st_mtime_ns for directory in (*self.cupy, *self.torch) if os.path.isdir(directory)]

    def options(self, by_nvcc: bool, flags: Sequence[str]) -> list[str]:
        """With the user's `flags` in their place. torch's headers are host code, which NVRTC is not shown."""
        torch = self.torch if by_nvcc else ()
        macros = [*_TORCH_MACROS, *(f"__CUDA_NO_{what}__" for what in _CLASHING if self.is_extension)] if torch else []
        needs_standard = bool(torch) and not any(flag.startswith(("-std", "--std")) for flag in flags)
        folders = [f"--include-path={directory}" for directory in (*self.cupy, *torch)]
        return [*(f"-D{macro}" for macro in macros), *["--std=c++20"] * needs_standard, *flags, *folders]


def _folder_of(package: str) -> str | None:
    """Found without importing it."""
    spec = importlib.util.find_spec(package)
    return os.path.dirname(spec.origin) if spec and spec.origin else None


def libraries_of(texts: Iterable[str]) -> Libraries:
    mentions = [(found[1], text[: found.start()]) for text in texts for found in _INCLUDE.finditer(text)]
    before_torch = [before for name, before in mentions if name != "cupy"]
    cupy = _folder_of("cupy") if len(before_torch) < len(mentions) else None
    torch = _folder_of("torch") if before_torch else None
    return Libraries(
        (f"{cupy}/_core/include",) if cupy else (),
        (f"{torch}/include", f"{torch}/include/torch/csrc/api/include", sysconfig.get_path("include")) if torch else (),
        any(map(_is_unconditional, before_torch)),
    )


def _is_unconditional(before: str) -> bool:
    """Whether every `#if` that is open after this text is an include guard."""
    guards = []
    for found in re.finditer(
        r"^[ \t]*#[ \t]*(?:(ifndef\s+(\w+)\s*#\s*define\s+\2\b)|(if)|endif)", before, re.MULTILINE
    ):
        if found[1] or found[3]:
            guards.append(bool(found[1]))
        else:
            del guards[-1:]
    return all(guards)


def is_library(directory: str) -> bool:
    """Whether a directory is CUDA's, torch's or Python's, whose headers are too many to store with a kernel."""
    marks = ("cuda_runtime.h", "cuda/std/version", "ATen/ATen.h", "torch/all.h", "Python.h")
    return any(os.path.isfile(os.path.join(directory, mark)) for mark in marks)


def advice_on_header(name: str) -> str:
    if name in HOST_LIBRARIES:
        return f"{name} is not installed: pip install 'cuda-toolkit[{HOST_LIBRARIES[name][0]}]>=13,<14'"
    if found := _INCLUDE.match(f"#include <{name}"):
        package = "cupy" if found[1] == "cupy" else "torch"
        has_it = f"this version of {package} has no {name}; the file was written for another"
        return has_it if _folder_of(package) else f"{name} comes with {package}; install that"
    if name == "Python.h":
        return "Python.h comes with Python's development files; install those, such as python3-dev"
    return f"{name} was not found; name the folder that holds it with -I, or with include_dirs= in Python"

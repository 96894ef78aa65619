"""Headers that come with other packages: torch's, CuPy's, and those of NVIDIA's host libraries."""

from __future__ import annotations

import importlib.util
import os
import re
import sysconfig
from collections.abc import Iterable
from dataclasses import dataclass, field

_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*["<](torch|ATen|c10|THC|pybind11|cupy)/', re.MULTILINE)

# As torch.utils.cpp_extension compiles. The last stands for a header that only torch's CUDA builds have.
_TORCH_MACROS = {
    **{f"__CUDA_NO_{what}__": "1" for what in ("HALF_OPERATORS", "HALF_CONVERSIONS", "HALF2_OPERATORS")},
    "__CUDA_NO_BFLOAT16_CONVERSIONS__": "1",
    "TORCH_EXTENSION_NAME": "extension",
    "TORCH_API_INCLUDE_EXTENSION_H": "1",
    "C10_CUDA_NO_CMAKE_CONFIGURE_FILE": "1",
}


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

    directories: tuple[str, ...] = ()
    macros: dict[str, str] = field(default_factory=dict)
    has_torch: bool = False
    identity: str = ""
    """Changes when one of them is installed anew."""


def _folder_of(package: str) -> str | None:
    """Found without importing it."""
    spec = importlib.util.find_spec(package)
    return os.path.dirname(spec.origin) if spec and spec.origin else None


def libraries_of(texts: Iterable[str]) -> Libraries:
    named = {name for text in texts for name in _INCLUDE.findall(text)}
    directories, has_torch = [], bool(named - {"cupy"})
    if has_torch and (torch := _folder_of("torch")):
        directories += [f"{torch}/include", f"{torch}/include/torch/csrc/api/include", sysconfig.get_path("include")]
    if "cupy" in named and (cupy := _folder_of("cupy")):
        directories.append(f"{cupy}/_core/include")
    found = tuple(filter(os.path.isdir, directories))
    identity = " ".join(f"{directory}@{os.stat(directory).st_mtime_ns}" for directory in found)
    return Libraries(found, dict(_TORCH_MACROS) if has_torch else {}, has_torch, identity)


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

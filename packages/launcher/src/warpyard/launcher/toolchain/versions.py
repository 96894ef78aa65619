"""Which compilers are installed."""

import functools
import hashlib
import os
import sys
from pathlib import Path

from warpyard.core import CompileError

_WHEELS = ("nvidia_cuda_nvrtc-", "nvidia_nvjitlink-", "nvidia_cuda_runtime-", "nvidia_cuda_cccl-")


@functools.cache
def version() -> str:
    """Identify the compilers and their headers, for cache keys.

    Loading the libraries takes longer than everything else before a cached launch, so the wheels' metadata directories
    name the versions, and the libraries are asked only where they come from a toolkit.
    """
    directories = [entry for entry in sys.path if os.path.isdir(entry)]
    names = {name for directory in directories for name in os.listdir(directory) if name.startswith(_WHEELS)}
    parts = sorted(name.removesuffix(".dist-info") for name in names)
    if not all(any(part.startswith(wheel) for part in parts) for wheel in _WHEELS[:2]):
        parts += [f"{name}-{major}.{minor}" for name, (major, minor) in library_versions().items()]
    here = Path(__file__).parent
    ours = b"".join(path.read_bytes() for path in sorted([*here.glob("*.py"), *here.glob("include/**/*.h")]))
    return " ".join([*parts, hashlib.sha256(ours).hexdigest()[:12]])


@functools.cache
def load_library(name: str) -> str:
    """Load `nvrtc` or `nvJitLink` and return its path."""
    from cuda import pathfinder

    try:
        return str(pathfinder.load_nvidia_dynamic_lib(name).abs_path)
    except pathfinder.DynamicLibNotFoundError as error:
        raise CompileError(
            f"the {name} library was not found; install 'cuda-toolkit[{name.lower()}]>=13,<14'"
        ) from error


def library_paths() -> dict[str, str]:
    return {name: load_library(name) for name in ("nvrtc", "nvJitLink")}


def library_versions() -> dict[str, tuple[int, int]]:
    """Major and minor version of each library, by name."""
    from cuda.bindings import nvjitlink, nvrtc

    library_paths()
    return {"nvrtc": nvrtc.nvrtcVersion()[1:], "nvJitLink": nvjitlink.version()}

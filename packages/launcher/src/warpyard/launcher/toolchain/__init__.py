"""NVIDIA's compilers, as libraries: CUDA C++ through NVRTC and PTX through nvJitLink. Neither needs a GPU."""

from warpyard.launcher.toolchain.compiled import Compiled
from warpyard.launcher.toolchain.headers import cuda_include_directories
from warpyard.launcher.toolchain.nvjitlink import assemble
from warpyard.launcher.toolchain.nvrtc import compile_cuda
from warpyard.launcher.toolchain.versions import library_paths, library_versions, version

__all__ = [
    "Compiled",
    "assemble",
    "compile_cuda",
    "cuda_include_directories",
    "library_paths",
    "library_versions",
    "version",
]

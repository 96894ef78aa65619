"""CUDA C++ kernels, described by `#pragma kernel` lines or by a builder, as in Kernel Launcher."""

from .builder import ConfigSpace, KernelBuilder
from .includes import KernelSource
from .kernels import PragmaKernel, WisdomKernel
from .registry import KernelRegistry, default_registry, launch

__all__ = [
    "ConfigSpace",
    "KernelBuilder",
    "KernelRegistry",
    "KernelSource",
    "PragmaKernel",
    "WisdomKernel",
    "default_registry",
    "launch",
]

"""CUDA C++ from a program whose layouts are all known."""

from .emitter import Emitter
from .kernel import CudaKernel, generate
from .registers import Registers

__all__ = ["CudaKernel", "Emitter", "Registers", "generate"]

"""Arrange-and-apply kernels: say how tensors are cut into tiles, then what happens to one tile."""

from . import aot, debugging, language, visualization
from .ahead.library import build
from .dtype import bfloat16, float16, float32, float64, int8, int16, int32, int64, uint8, uint16, uint32, uint64
from .existing import emulate_triton, from_triton
from .kernel import ArrangedKernel
from .making import jit, make
from .symbolic.symbol import Symbol, block_size
from .symbolic.tensor import Tensor, eval, subs

__all__ = [
    "ArrangedKernel",
    "Symbol",
    "Tensor",
    "aot",
    "bfloat16",
    "build",
    "debugging",
    "block_size",
    "emulate_triton",
    "eval",
    "float16",
    "float32",
    "float64",
    "from_triton",
    "int8",
    "int16",
    "int32",
    "int64",
    "jit",
    "language",
    "make",
    "subs",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "visualization",
]

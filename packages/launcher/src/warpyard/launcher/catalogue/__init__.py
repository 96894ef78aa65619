"""The conformance catalogue in CUDA C++. Parameters have the catalogue's names, and `T` is the element type."""

from __future__ import annotations

import functools
from pathlib import Path

from warpyard.core import dtype

from ..conformance.registry import Implementation
from ..cuda_cpp.kernels import PragmaKernel

_FILES = {
    "elementwise.cu": "add saxpy gelu",
    "transpose.cu": "transpose",
    "rows.cu": "row_sum softmax rms_norm layer_norm",
    "histogram.cu": "histogram",
    "matmul.cu": "matmul",
    "int4_matmul.cu": "int4_matmul",
    "attention.cu": "attention",
}


@functools.cache
def _kernel(file: str, name: str, element: str) -> PragmaKernel:
    return PragmaKernel(name, Path(__file__).with_name(file), [dtype(element)])


IMPLEMENTATIONS = [
    Implementation(name, "cuda", functools.partial(_kernel, file, name))
    for file, names in _FILES.items()
    for name in names.split()
]

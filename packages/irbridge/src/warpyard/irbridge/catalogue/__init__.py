"""The conformance catalogue in C, and part of it in Rust and Zig.

Each source sees the element type as `T`, and the number of elements in 16 bytes as `PACK`.
"""

from __future__ import annotations

from functools import cache, partial
from pathlib import Path

from warpyard.core import dtype
from warpyard.launcher import Kernel
from warpyard.launcher.frontends import Implementation

_ELEMENTWISE = ("add", "saxpy", "gelu")
_FILES = {
    "C": {
        **dict.fromkeys(_ELEMENTWISE, "elementwise.c"),
        **dict.fromkeys(("row_sum", "softmax", "rms_norm", "layer_norm"), "rows.c"),
        **{name: f"{name}.c" for name in ("transpose", "histogram", "matmul", "int4_matmul", "attention")},
    },
    **{
        language: {
            **dict.fromkeys(_ELEMENTWISE, f"elementwise.{suffix}"),
            **dict.fromkeys(("softmax", "rms_norm"), f"rows.{suffix}"),
        }
        for language, suffix in [("Rust", "rs"), ("Zig", "zig")]
    },
}


@cache
def _make(operator: str, file: str, element: str) -> Kernel:
    from ..api import kernel

    constants = {"T": dtype(element).name, "PACK": 16 // dtype(element).itemsize}
    return kernel(operator, Path(__file__).parent / file, constants=constants)


IMPLEMENTATIONS = [
    Implementation(operator, "irbridge", partial(_make, operator, file), language=language)
    for language, files in _FILES.items()
    for operator, file in files.items()
]

"""The conformance catalogue in the tile language."""

from collections.abc import Callable
from functools import cache
from importlib import import_module

from warpyard.launcher import Kernel
from warpyard.launcher.frontends import Implementation
from warpyard.tile_dsl.dtypes import data_type

_MODULES = {
    "streaming": ("add", "saxpy", "gelu", "transpose", "histogram"),
    "rows": ("row_sum", "softmax", "rms_norm", "layer_norm"),
    "products": ("matmul", "int4_matmul", "attention"),
}


def _maker(module: str, operator: str) -> Callable[[str], Kernel]:
    @cache
    def make(dtype: str) -> Kernel:
        return getattr(import_module(f"{__name__}.{module}"), operator)(data_type(dtype))

    return make


IMPLEMENTATIONS = [
    Implementation(operator, "tile_dsl", _maker(module, operator))
    for module, operators in _MODULES.items()
    for operator in operators
]

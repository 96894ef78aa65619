"""Tuned operators, written in the tile language."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from . import dispatch
from .attn.attention import attention, paged_attention
from .attn.rotary import rotate_and_append
from .dense.matmul import matmul
from .lowbit.quantize import from_codes, quantize
from .lowbit.weight import QuantizedWeight
from .products.experts import grouped_matmul, moe
from .products.matmul import quantized_matmul, tune_quantized_matmul
from .rows.rows import layer_norm, rms_norm, softmax

if TYPE_CHECKING:
    from .layers.linear import QuantLinear as QuantLinear
    from .layers.model import quantize_model as quantize_model

attention = dispatch.dispatching(attention)
grouped_matmul = dispatch.dispatching(grouped_matmul)
layer_norm = dispatch.dispatching(layer_norm)
matmul = dispatch.dispatching(matmul)
moe = dispatch.dispatching(moe)
paged_attention = dispatch.dispatching(paged_attention)
quantized_matmul = dispatch.dispatching(quantized_matmul)
rms_norm = dispatch.dispatching(rms_norm)
rotate_and_append = dispatch.dispatching(rotate_and_append)
softmax = dispatch.dispatching(softmax)
dispatch.register_with_torch()

_NEED_TORCH = {"QuantLinear": ".layers.linear", "quantize_model": ".layers.model"}

__all__ = [
    "QuantizedWeight",
    "attention",
    "from_codes",
    "grouped_matmul",
    "layer_norm",
    "matmul",
    "moe",
    "paged_attention",
    "quantize",
    "quantized_matmul",
    "rms_norm",
    "rotate_and_append",
    "softmax",
    "tune_quantized_matmul",
]


def __getattr__(name: str) -> Any:
    if name not in _NEED_TORCH:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_NEED_TORCH[name], __name__), name)

"""The operators as `torch.ops.warpyard`, with their gradients, and for each public function one that calls them."""

from .attention_ops import attention, paged_attention, rotate_and_append
from .common import needs_operator
from .dense_ops import layer_norm, matmul, rms_norm, softmax
from .product_ops import grouped_matmul, moe, quantized_matmul

__all__ = [
    "attention",
    "grouped_matmul",
    "layer_norm",
    "matmul",
    "moe",
    "needs_operator",
    "paged_attention",
    "quantized_matmul",
    "rms_norm",
    "rotate_and_append",
    "softmax",
]

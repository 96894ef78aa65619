"""Tuned operators, written in the tile language."""

from .lowbit.matmul import quantized_matmul, tune_quantized_matmul
from .lowbit.quantize import from_codes, quantize
from .lowbit.weight import QuantizedWeight

__all__ = ["QuantizedWeight", "from_codes", "quantize", "quantized_matmul", "tune_quantized_matmul"]

"""Quantised language models of transformers: loading, saving and fast decoding. It needs the extra `[models]`."""

from ..ops.layers.quantizer import WarpyardConfig
from .loading import load
from .optimizing import OptimizationReport, optimize

__all__ = ["OptimizationReport", "WarpyardConfig", "load", "optimize"]

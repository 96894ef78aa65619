"""Runs PTX on the CPU, many threads at a time with NumPy. It knows nothing of who produced the PTX."""

from .errors import KernelError, PtxError, UnsupportedPtx
from .module import Module
from .regions import Region, mapped_region
from .tensor_maps import encode_tensor_map

__all__ = ["KernelError", "Module", "PtxError", "Region", "UnsupportedPtx", "encode_tensor_map", "mapped_region"]

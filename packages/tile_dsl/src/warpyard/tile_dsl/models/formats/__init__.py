"""Readers for the quantised checkpoints of other tools."""

from .awq import Awq
from .bitsandbytes import BitsAndBytes
from .compressed_tensors import CompressedTensors
from .floats import BlockFp8, ModelOpt, Mxfp4
from .gptq import Gptq

FOREIGN = {
    "gptq": Gptq,
    "awq": Awq,
    "compressed-tensors": CompressedTensors,
    "fp8": BlockFp8,
    "mxfp4": Mxfp4,
    "modelopt": ModelOpt,
    "bitsandbytes": BitsAndBytes,
}
"""By `quant_method`."""

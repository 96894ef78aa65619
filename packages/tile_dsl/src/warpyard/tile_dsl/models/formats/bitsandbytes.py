"""The 4-bit types of bitsandbytes: a table of 16 values, and a scale for each block of the flattened matrix."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from typing import Any

import torch

from warpyard.core import ArtifactError

from ...ops.layers.stored import Reader, Tensors
from ...utils import cdiv
from .fields import FLOATS, grouped, setting


class BitsAndBytes(Reader):
    def __init__(self, config: Mapping[str, Any]) -> None:
        setting(config, "load_in_8bit", [False], False)
        self.kind = setting(config, "bnb_4bit_quant_type", ["nf4", "fp4"], "fp4")

    def read(self, tensors: Tensors, shape: tuple[int, ...]) -> dict[str, Any]:
        name, count, k = f"weight.quant_state.bitsandbytes__{self.kind}", math.prod(shape), shape[-1]
        try:
            state = json.loads(tensors.take(name, "U8").cpu().numpy().tobytes())
            stated, block = tuple(state["shape"]), setting(state, "blocksize", [16 << each for each in range(9)])
        except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError):
            raise ArtifactError(f"{tensors.prefix}{name} is damaged") from None
        if stated != shape:
            raise ArtifactError(f"{tensors.prefix}{name} gives the shape {stated}, but the layer's is {shape}")
        if (size := math.gcd(block, k)) % 16:
            raise ArtifactError(f"its rows have {k} columns, and Warpyard reads this format only for multiples of 16")
        data = (
            tensors.take("weight", None, *[(count // 2 // width, 1) for width in (1, 2, 4)]).flatten().view(torch.uint8)
        )
        if len(data) != count // 2:
            raise ArtifactError(f"{tensors.prefix}weight has {len(data)} bytes, but must have {count // 2}")
        codes, blocks = torch.stack([data >> 4, data & 15], -1).reshape(shape), cdiv(count, block)
        if "nested_offset" in state:  # The scales are quantised too.
            levels = tensors.take("weight.nested_quant_map", FLOATS, (256,))
            run = setting(state, "nested_blocksize", [256], 256)
            factors = tensors.take("weight.nested_absmax", FLOATS, (cdiv(blocks, run),)).repeat_interleave(run)
            scales = (
                levels[tensors.take("weight.absmax", "U8", (blocks,)).int()] * factors[:blocks] + state["nested_offset"]
            )
        else:
            scales = tensors.take("weight.absmax", FLOATS, (blocks,))
        # A block may run on into the next row, so it is cut into groups that do not.
        scales = scales.repeat_interleave(block // size)[: count // size].reshape(*shape[:-1], -1)
        return grouped(codes, "uint4", size, scales) | {
            "table": tensors.take("weight.quant_map", FLOATS, (16,)).tolist()
        }

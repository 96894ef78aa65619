"""compressed-tensors, which llm-compressor writes. Each group of layers has its own scheme."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import torch

from warpyard.core import ArtifactError

from ...ops.layers.stored import Reader, Tensors
from ...utils import cdiv
from .fields import FLOATS, group_setting, in_order, integers, setting, unpack, words_for
from .floats import ONE_NUMBER, by_blocks, fp8_codes, mxfp4, nvfp4

_FORMATS = [f"{each}-quantized" for each in ("pack", "int", "float", "naive", "mxfp4-pack", "nvfp4-pack")]
_STRATEGIES = ("tensor", "channel", "group", "tensor_group", "block")


class CompressedTensors(Reader):
    def __init__(self, config: Mapping[str, Any]) -> None:
        if config.get("transform_config"):
            raise ArtifactError("the checkpoint has a transform_config, whose rotations Warpyard does not apply")
        setting(config.get("sparsity_config") or {}, "format", ["dense"], "dense")
        self.schemes = [each for each in (config.get("config_groups") or {}).values() if each.get("weights")]
        for scheme in self.schemes:
            setting(scheme, "format", _FORMATS, config.get("format"))
            setting(scheme["weights"], "strategy", _STRATEGIES)
            setting(scheme["weights"], "num_bits", range(2, 9))
        self.format = config.get("format")

    def _scheme(self, name: str) -> Mapping[str, Any]:
        """A name counts for more than a pattern, and that for more than a class."""
        tests = (
            lambda target: target == name,
            lambda target: target.startswith("re:") and re.match(target[3:], name),
            lambda target: target == "Linear" or len(self.schemes) == 1,
        )
        for test in tests:
            for scheme in self.schemes:
                if any(map(test, scheme.get("targets", ()))):
                    return scheme
        raise ArtifactError("it is among the targets of none of the config_groups")

    def read(self, tensors: Tensors, shape: tuple[int, ...]) -> dict[str, Any]:
        if len(shape) != 2:
            raise ArtifactError("Warpyard reads this format only with a matrix for each expert")
        scheme, (n, k) = self._scheme(tensors.prefix[:-1]), shape
        weights, layout = scheme["weights"], scheme.get("format") or self.format
        tensors.ignore("input_scale", "input_zero_point", "input_global_scale", "output_scale", "output_zero_point")
        if "weight_shape" in tensors and (stated := tuple(tensors.take("weight_shape").tolist())) != shape:
            raise ArtifactError(f"{tensors.prefix}weight_shape is {stated}, but the layer's is {shape}")
        if layout == "mxfp4-pack-quantized":
            return mxfp4(
                tensors.take("weight_packed", "U8", (n, k // 2)), tensors.take("weight_scale", "U8", (n, k // 32))
            )
        if layout == "nvfp4-pack-quantized":
            divisor = tensors.take("weight_global_scale", FLOATS, *ONE_NUMBER).float()
            return nvfp4(tensors, "weight_packed", shape, 1 / divisor)
        size = group_setting(weights) if "group" in weights["strategy"] else None
        block = {"tensor": shape, "block": weights.get("block_structure")}.get(weights["strategy"]) or (1, size or k)
        if layout == "pack-quantized":
            found = self._packed(tensors, shape, weights, size)
        else:
            found = self._bytes(tensors, shape, weights, block)
            found["activations"] = _activations(scheme, found)
        if "weight_g_idx" not in tensors and weights.get("actorder") not in ("group", True):
            return found
        return in_order(found, tensors.take("weight_g_idx", "I32 I64", (k,)), size, tensors.prefix + "weight_g_idx")

    def _packed(self, tensors: Tensors, shape: tuple[int, ...], weights: Any, size: int | None) -> dict[str, Any]:
        (n, k), bits, zeros = shape, weights["num_bits"], None
        setting(weights, "strategy", ("channel", "group"))
        codes = unpack(tensors.take("weight_packed", "I32", (n, words_for(k, bits))), bits, k)
        groups = cdiv(k, size or k)
        if not weights.get("symmetric", True):
            zeros = unpack(tensors.take("weight_zero_point", "I32", (words_for(n, bits), groups)).T, bits, n).T
        return integers(codes, bits, size, tensors.take("weight_scale", FLOATS, (n, groups)), zeros)

    def _bytes(self, tensors: Tensors, shape: tuple[int, ...], weights: Any, block: Any) -> dict[str, Any]:
        if weights.get("type") == "float":
            found = by_blocks(fp8_codes(tensors, shape), "float8_e4m3", tensors, "weight_scale", block)
        else:
            codes = tensors.take("weight", "I8", shape)
            found = by_blocks(codes, f"int{weights['num_bits']}", tensors, "weight_scale", block)
        if not weights.get("symmetric", True):
            found["zeros"] = tensors.take("weight_zero_point", "I8", tuple(found["scales"].shape))
        elif "weight_zero_point" in tensors and tensors.take("weight_zero_point").float().any():
            raise ArtifactError(f"{tensors.prefix}weight_zero_point is not zero, but the scheme is symmetric")
        return found


def _activations(scheme: Mapping[str, Any], found: dict[str, Any]) -> str | None:
    """The products round each token by its own range. Under any other scheme, the activations keep their 16 bits."""
    inputs = scheme.get("input_activations") or {}
    wanted = inputs.get("num_bits"), inputs.get("strategy"), inputs.get("dynamic"), inputs.get("symmetric", True)
    if wanted != (8, "token", True, True) or found["zeros"] is not None or found["group_size"] == 16:
        return None
    if inputs.get("type") != scheme["weights"].get("type"):
        return None
    if inputs["type"] == "int":
        return "int8"
    device = found["codes"].device
    return "float8_e4m3" if device.type != "cuda" or torch.cuda.get_device_capability(device) >= (8, 9) else None

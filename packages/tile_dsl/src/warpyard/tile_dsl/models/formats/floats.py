"""The formats whose codes are floats: FP8 by blocks, MXFP4 and NVFP4."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from warpyard.core import ArtifactError

from ...ops.layers.stored import Reader, Tensors
from ...utils import cdiv
from .fields import FLOATS, group_setting, grouped, powers_of_two, setting, unpack

ONE_NUMBER = (), (1,), (1, 1)


def by_blocks(codes: Tensor, dtype: str, tensors: Tensors, name: str, block: Sequence[int]) -> dict[str, Any]:
    """Codes with one scale for each block of so many rows and columns. Scales that are bytes are exponents."""
    *experts, n, k = codes.shape
    grid = (*experts, cdiv(n, block[0]), cdiv(k, block[1]))
    shapes = [grid, *[grid[:-1]] * (grid[-1] == 1), *ONE_NUMBER * (grid == (1, 1))]
    scales = tensors.take(name, f"{FLOATS} U8 F8_E8M0", *shapes).reshape(grid)
    scales = powers_of_two(scales.view(torch.uint8)) if scales.element_size() == 1 else scales.float()
    size = None if block[1] >= k else group_setting({"group_size": block[1]})
    return grouped(codes, dtype, size, scales.repeat_interleave(block[0], -2)[..., :n, :])


def fp8_codes(tensors: Tensors, shape: tuple[int, ...]) -> Tensor:
    return tensors.take("weight", "F8_E4M3", shape).view(torch.uint8)


def mxfp4(packed: Tensor, exponents: Tensor) -> dict[str, Any]:
    return grouped(unpack(packed, 4, 2 * packed.shape[-1]), "float4_e2m1", 32, powers_of_two(exponents))


def nvfp4(tensors: Tensors, name: str, shape: tuple[int, ...], factor: Tensor) -> dict[str, Any]:
    n, k = shape
    codes = unpack(tensors.take(name, "U8", (n, k // 2)), 4, k)
    scales = tensors.take("weight_scale", "F8_E4M3", (n, cdiv(k, 16))).float()
    return grouped(codes, "float4_e2m1", 16, scales) | {"global_scale": factor.reshape(1).expand(n)}


class BlockFp8(Reader):
    """`weight_scale_inv` multiplies, whatever its name says."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        setting(config, "fmt", ["e4m3"], "e4m3")
        self.block = config.get("weight_block_size")
        if self.block is not None and (len(self.block) != 2 or not all(type(n) is int and n > 0 for n in self.block)):
            raise ArtifactError(f"the checkpoint's weight_block_size is {self.block!r}, but must be two sizes")

    def read(self, tensors: Tensors, shape: tuple[int, ...]) -> dict[str, Any]:
        tensors.ignore("input_scale", "activation_scale")
        name = next((each for each in ("scale_inv", "weight_scale") if each in tensors), "weight_scale_inv")
        return by_blocks(fp8_codes(tensors, shape), "float8_e4m3", tensors, name, self.block or shape[-2:])


class Mxfp4(Reader):
    """The experts of gpt-oss."""

    def read(self, tensors: Tensors, shape: tuple[int, ...]) -> dict[str, Any]:
        groups = (*shape[:-1], shape[-1] // 32)
        return mxfp4(tensors.take("blocks", "U8", (*groups, 16)).flatten(-2), tensors.take("scales", "U8", groups))


class ModelOpt(Reader):
    """NVIDIA's Model Optimizer."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        self.is_fp8 = setting(config.get("quantization", config), "quant_algo", ["nvfp4", "fp8"]) == "fp8"

    def read(self, tensors: Tensors, shape: tuple[int, ...]) -> dict[str, Any]:
        tensors.ignore("input_scale", "k_scale", "v_scale")
        if self.is_fp8:
            return by_blocks(fp8_codes(tensors, shape), "float8_e4m3", tensors, "weight_scale", shape)
        return nvfp4(tensors, "weight", shape, tensors.take("weight_scale_2", FLOATS, *ONE_NUMBER).float())

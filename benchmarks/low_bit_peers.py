"""The weight formats that the benchmarks of low-bit products time, and how Humming is given each of them."""

import copy
from typing import Any, NamedTuple

import torch
from graph_timing import copies_needed

from warpyard.tile_dsl import ops


class Format(NamedTuple):
    dtype: str
    group_size: int | None
    activations: str | None = None

    def __str__(self) -> str:
        return f"{self.dtype}/{self.group_size or 'row'}"

    def ours(self, dense: torch.Tensor) -> ops.QuantizedWeight:
        return ops.quantize(dense, self.dtype, self.group_size, activations=self.activations)

    def humming(self, dense: torch.Tensor) -> Any:
        """It rounds the weights itself. float4_e2m1 in groups of 32 is MXFP4, whose scales take it only a byte."""
        from humming.layer import HummingLayer

        weights = {"dtype": self.dtype.replace("_", ""), "group_size": self.group_size}
        if self.dtype.startswith("uint"):
            weights["has_zero_point"] = True
        if (self.dtype, self.group_size) == ("float4_e2m1", 32):
            weights["scale_dtype"] = "float8e8m0"
        options: dict[str, Any] = {"num_experts": len(dense)} if dense.ndim == 3 else {}
        if self.activations:
            options["input_config"] = {"dtype": self.activations.replace("_", "")}
        n, k = dense.shape[-2:]
        with dense.device:
            layer = HummingLayer(shape_n=n, shape_k=k, weight_config=weights, torch_dtype=dense.dtype, **options)
        layer.load_from_unquantized(dense)
        layer.transform()
        torch.cuda.empty_cache()
        return layer


def random_weight(*shape: int) -> torch.Tensor:
    return torch.randn(shape, dtype=torch.bfloat16, device="cuda").mul_(shape[-1] ** -0.5)


def layer_copies(layer: Any, count: int) -> list[Any]:
    """Layers that are alike but for where their arrays lie."""
    layers = [layer, *(copy.copy(layer) for _ in range(count - 1))]
    for each in layers[1:]:
        each._parameters = {name: p if p is None else p.clone() for name, p in layer._parameters.items()}
    return layers


def copy_count(nbytes: int, operations: int) -> int:
    """Where a product takes long, its weights are a small part of what it moves, and two copies do."""
    return 2 if operations > 2**36 else min(copies_needed(nbytes), 48)


def require(what: object, error: float, bound: float) -> None:
    if not error <= bound:
        raise ArithmeticError(f"{what}: the relative error is {error:.1e}, above {bound:.1e}")

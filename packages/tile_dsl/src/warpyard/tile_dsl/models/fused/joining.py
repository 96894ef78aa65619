"""Linear layers that take the same input, as one product. The layers become views of it, so it costs no memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from warpyard.core import ArgumentError

from ...ops.dense.matmul import matmul
from ...ops.layers.experts import Gating
from ...ops.layers.linear import QuantLinear
from ...ops.lowbit.form import Form
from ...ops.lowbit.packing import UNIT_ROWS
from ...ops.lowbit.quantize import concatenate
from ...ops.lowbit.weight import QuantizedWeight
from ...ops.products.matmul import quantized_matmul


class Product:
    """The results of some linear layers side by side, or with `gating` what it makes of the two.

    `apart` has the reason if they could not be joined.
    """

    def __init__(self, layers: Sequence[Any], gating: Gating | None = None) -> None:
        self.gating, self.apart = gating, _obstacle(layers)
        self.parts: list[tuple[QuantizedWeight | Tensor, Tensor | None]] = []
        if len(layers) > 1 and self.apart is None:
            try:
                self.parts = [(_joined_weight(layers), _joined([each.bias for each in layers]))]
            except ArgumentError:
                self.apart = "their formats or their orders of columns differ"
        self.parts = self.parts or [(_weight(each), _detached(each.bias)) for each in layers]

    def __call__(self, x: Tensor) -> Tensor:
        weight, bias = self.parts[0]
        if len(self.parts) == 1 and self.gating is not None and isinstance(weight, QuantizedWeight):
            return quantized_matmul(x, weight, bias, activation=self.gating.activation)
        results = [
            quantized_matmul(x, weight, bias) if isinstance(weight, QuantizedWeight) else linear(x, weight, bias)
            for weight, bias in self.parts
        ]
        together = results[0] if len(results) == 1 else torch.cat(results, -1)
        return together if self.gating is None else self.gating(together)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x` is (batch, tokens, K). A step's graph must not hold cuBLAS's workspace, which `torch.compile` frees."""
    if x.shape[1] > 1:
        return functional.linear(x, weight, bias)
    return matmul(x, weight.T) if bias is None else matmul(x, weight.T) + bias


def _obstacle(layers: Sequence[Any]) -> str | None:
    if len(layers) > 1 and any(isinstance(each, QuantLinear) and each.out_features % UNIT_ROWS for each in layers):
        return f"their numbers of outputs are not all multiples of {UNIT_ROWS}"
    if len({(type(each), each.bias is None) for each in layers}) > 1:
        return "only some of them are quantised, or have a bias"
    return None


def _weight(layer: Any) -> QuantizedWeight | Tensor:
    return layer.packed if isinstance(layer, QuantLinear) else layer.weight.detach()


def _detached(parameter: Tensor | None) -> Tensor | None:
    return None if parameter is None else parameter.detach()


def _joined(parameters: list[Any]) -> Any:
    if parameters[0] is None:
        return None
    whole = torch.cat([each.detach() for each in parameters])
    for parameter, part in zip(parameters, whole.split([len(each) for each in parameters]), strict=True):
        parameter.data = part
    return whole


def _joined_weight(layers: Sequence[Any]) -> Any:
    if not isinstance(layers[0], QuantLinear):
        return _joined([each.weight for each in layers])
    whole, first = concatenate([each.packed for each in layers]), 0
    for layer in layers:
        rows, first = slice(first, first + layer.out_features), first + layer.out_features
        arrays = {name: array if name == "order" else array[rows] for name, array in whole.arrays.items()}
        arrays["units"] = whole.units[:, rows.start // UNIT_ROWS : rows.stop // UNIT_ROWS]
        layer.share(Form(layer.shape, whole.group_size, whole.encoding, whole.order is not None).text(), arrays)
    return whole

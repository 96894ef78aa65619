"""A linear layer whose weight is packed."""

from __future__ import annotations

import sys
from typing import Any

import torch
from torch import Tensor

from warpyard.core import ArgumentError

from ...dtypes import data_type
from ..lowbit.form import Form, groups_per_unit
from ..lowbit.packing import Encoding
from ..lowbit.quantize import quantize
from ..lowbit.weight import QuantizedWeight
from ..products.matmul import quantized_matmul
from ..torch_ops.common import needs_operator
from .packed import ARRAYS, PackedModule, from_bits
from .values import packed_values, values_of

_any_autocast = torch._C._is_any_autocast_enabled


def is_conv1d(module: torch.nn.Module) -> bool:
    """Whether it is GPT-2's linear layer, which stores its weight K x N. transformers need not be installed."""
    return isinstance(module, getattr(sys.modules.get("transformers.pytorch_utils"), "Conv1D", ()))


def _first_form(n: int, k: int, group_size: int, dtype: str, has_zeros: bool) -> str:
    """The first release described a weight by these five, in its saved programs and pickled layers."""
    return Form((n, k), group_size, Encoding(data_type(dtype), groups_per_unit(k, group_size), has_zeros), False).text()


@torch.library.custom_op("warpyard::quantized_linear", mutates_args=())
def _operator(
    x: Tensor,
    units: Tensor,
    gains: Tensor,
    bias: Tensor | None,
    n: int,
    k: int,
    group_size: int,
    dtype: str,
    has_zeros: bool,
    form: str = "",
    order: Tensor | None = None,
) -> Tensor:
    form = form or _first_form(n, k, group_size, dtype, has_zeros)
    return quantized_matmul(x, from_bits(form, {"units": units, "gains": gains, "order": order}), bias)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    _, units, gains, _, *described, form, order = inputs
    ctx.save_for_backward(units, gains, order)
    ctx.form, ctx.shape = form or _first_form(*described), described[:2]


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    found: list[Tensor | None] = [None] * len(ctx.needs_input_grad)
    if ctx.needs_input_grad[0]:
        units, gains, order = ctx.saved_tensors
        found[0] = grad @ packed_values(units, gains, order, ctx.form, ctx.shape, grad.dtype)
    if ctx.needs_input_grad[3]:
        found[3] = grad.reshape(-1, grad.shape[-1]).sum(0)
    return tuple(found)


_operator.register_fake(lambda x, units, gains, bias, n, *_: x.new_empty((*x.shape[:-1], n)))
_operator.register_autograd(_backward, setup_context=_remember)


class QuantLinear(PackedModule, torch.nn.Linear):
    """x @ weight.T + bias for float16 or bfloat16 `x`. Gradients reach `x` and the bias; the weight is fixed."""

    saves_empty_weight = False
    """Whether its state dict has an empty `weight`, on which a loader that expects floats then fails."""

    def __init__(self, weight: QuantizedWeight, bias: Tensor | None = None) -> None:
        super().__init__(weight, None if bias is None else bias.device)
        if len(weight.shape) != 2:
            raise ArgumentError(f"weight has shape {weight.shape}, but a linear layer's is N x K")
        self.out_features, self.in_features = weight.shape
        if bias is not None and tuple(bias.shape) != weight.shape[:1]:
            raise ArgumentError(f"bias must have shape {weight.shape[:1]}, not {tuple(bias.shape)}")
        self.register_parameter("bias", None if bias is None else torch.nn.Parameter(bias.detach(), False))
        self.float_type = self.float_type if bias is None else bias.dtype

    @classmethod
    def from_linear(
        cls,
        linear: torch.nn.Module,
        dtype: object,
        group_size: int | None = 128,
        *,
        method: str = "nearest",
        activations: object = None,
    ) -> QuantLinear:
        """Quantises a `torch.nn.Linear`, or a `Conv1D` of transformers, on its own device. The original is kept."""
        if not (isinstance(linear, torch.nn.Linear) or is_conv1d(linear)) or isinstance(linear, QuantLinear):
            raise ArgumentError(f"from_linear takes a Linear or a Conv1D of transformers, not {type(linear).__name__}")
        source: Any = linear
        if source.weight.is_meta:
            raise ArgumentError("the weight is on the meta device and has no values; load it first")
        weight = quantize(
            source.weight.T if is_conv1d(linear) else source.weight, dtype, group_size, method, activations
        )
        layer = cls(weight, None if source.bias is None else source.bias.clone()).train(linear.training)
        layer.float_type = source.weight.dtype
        return layer

    @property
    def weight(self) -> Tensor:
        """The N x K values, read-only. They take no memory until something computes with them."""
        if torch.compiler.is_compiling():
            return packed_values(self.units, self.gains, self.order, self.form, list(self.shape), self.float_type)
        return values_of(self)

    def forward(self, x: Tensor) -> Tensor:
        if _any_autocast() and torch.is_autocast_enabled(x.device.type):
            x = x.to(torch.get_autocast_dtype(x.device.type))
        bias: Tensor | None = self._parameters["bias"]
        if bias is not None and bias.dtype != x.dtype:
            bias = bias.to(x.dtype)
        if needs_operator((x, bias), {}):
            described = self.out_features, self.in_features, self.group_size, self.weight_dtype, False
            return _operator(x, self.units, self.gains, bias, *described, self.form, self.order)
        weight = self.packed
        if self._kept is None or not isinstance(x, Tensor) or x.layout != torch.strided or x.is_nested:
            return quantized_matmul(x, weight, bias)
        return self._kept.product(bias is not None and bias.data_ptr(), x, weight, bias)

    def extra_repr(self) -> str:
        sizes = f"in_features={self.in_features}, out_features={self.out_features}, bias={self.bias is not None}"
        return f"{sizes}, dtype={self.weight_dtype}, group_size={self.group_size}"

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if self.saves_empty_weight:
            destination[prefix + "weight"] = self.units.new_empty(0, dtype=self.float_type)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "form" not in state:
            self.shape, self.float_type = (self.out_features, self.in_features), torch.float16
            self.register_parameter("bias", self.__dict__.pop("bias", self._parameters.get("bias")))
            form = _first_form(*self.shape, self.group_size, self.weight_dtype, self.__dict__.pop("_has_zeros"))
            self.share(form, {name: array for name in ARRAYS if (array := self._buffers.get(name)) is not None})

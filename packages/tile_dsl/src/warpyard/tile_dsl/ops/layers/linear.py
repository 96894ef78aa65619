"""A linear layer whose weight is packed."""

from __future__ import annotations

import sys
from typing import Any

import torch

from warpyard.core import ArgumentError, WarpyardError

from ..lowbit.form import parse
from ..lowbit.quantize import quantize
from ..lowbit.weight import QuantizedWeight
from ..products.matmul import quantized_matmul

_ARRAYS = {
    "units": torch.int32,
    "gains": torch.float32,
    "fine_scales": torch.float32,
    "fine_zeros": torch.float32,
    "order": torch.int32,
}
_PREFIX = "packed."


def is_conv1d(module: torch.nn.Module) -> bool:
    """Whether it is GPT-2's linear layer, which stores its weight K x N. transformers need not be installed."""
    return isinstance(module, getattr(sys.modules.get("transformers.pytorch_utils"), "Conv1D", ()))


def _multiply(
    x: torch.Tensor, arrays: list[torch.Tensor], bias: torch.Tensor | None, n: int, form: str
) -> torch.Tensor:
    kinds = {name: kind for name, (kind, _) in parse(form).arrays().items() if not name.startswith("fine_")}
    held = {name: array.view(getattr(torch, kind)) for (name, kind), array in zip(kinds.items(), arrays, strict=True)}
    return quantized_matmul(x, QuantizedWeight(*parse(form)[:3], **held, settled=True), bias)


_operator = torch.library.custom_op("warpyard::quantized_linear", _multiply, mutates_args=())
_operator.register_fake(lambda x, arrays, bias, n, form: x.new_empty((*x.shape[:-1], n)))


class QuantLinear(torch.nn.Module):
    """x @ weight.T + bias for float16 or bfloat16 `x`. It is for inference, and has no backward pass."""

    units: torch.Tensor
    gains: torch.Tensor
    order: torch.Tensor | None

    def __init__(self, weight: QuantizedWeight, bias: torch.Tensor | None = None) -> None:
        super().__init__()
        if not isinstance(weight, QuantizedWeight):
            raise ArgumentError(f"weight must come from quantize or from_codes, but is a {type(weight).__name__}")
        self.out_features, self.in_features = weight.shape
        if bias is not None and tuple(bias.shape) != weight.shape[:1]:
            raise ArgumentError(f"bias must have shape {weight.shape[:1]}, not {tuple(bias.shape)}")
        self.bias = None if bias is None else torch.nn.Parameter(bias.detach(), requires_grad=False)
        placed = [each.device for each in (bias, weight.units) if isinstance(each, torch.Tensor)]
        self._hold(weight.to(placed[0] if placed else "cpu"))

    @classmethod
    def from_linear(cls, linear: torch.nn.Module, dtype: object, group_size: int | None = 128) -> QuantLinear:
        """Quantises a `torch.nn.Linear`, or a `Conv1D` of transformers, on its own device. The original is kept."""
        if not (isinstance(linear, torch.nn.Linear) or is_conv1d(linear)):
            raise ArgumentError(f"from_linear takes a Linear or a Conv1D of transformers, not {type(linear).__name__}")
        source: Any = linear
        if source.weight.is_meta:
            raise ArgumentError("the weight is on the meta device and has no values; load it first")
        weight = quantize(source.weight.T if is_conv1d(linear) else source.weight, dtype, group_size)
        return cls(weight, None if source.bias is None else source.bias.clone()).train(linear.training)

    def _hold(self, weight: QuantizedWeight) -> None:
        """Floats are held as their bits, so that `half()` and `to(dtype)` leave them alone."""
        self.group_size, self.weight_dtype = weight.group_size, weight.dtype.name
        self._form = weight.form
        for name in _ARRAYS:
            array, held = getattr(weight, name), getattr(self, name, None)
            bits = None if array is None else array.view(torch.int32)
            if held is not None and bits is not None and (held.shape, held.device) == (bits.shape, bits.device):
                held.copy_(bits)  # In place, so that captured graphs see it.
            else:
                self.register_buffer(name, None if bits is None else bits.clone(), persistent=False)

    @property
    def packed(self) -> QuantizedWeight:
        """The weight, sharing this layer's memory."""
        arrays = {
            name: getattr(self, name).view(kind) for name, kind in _ARRAYS.items() if getattr(self, name) is not None
        }
        return QuantizedWeight.rebuilt(self._form, arrays)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if torch.is_autocast_enabled(x.device.type):
            x = x.to(torch.get_autocast_dtype(x.device.type))
        bias = None if self.bias is None else self.bias.to(x.dtype)
        # The operator costs host time, and is needed only to be traced, or to refuse a backward pass.
        run = _operator if torch.compiler.is_compiling() or x.requires_grad else _multiply
        arrays = [self.units, self.gains] if self.order is None else [self.units, self.gains, self.order]
        return run(x, arrays, bias, self.out_features, self._form)

    def extra_repr(self) -> str:
        sizes = f"in_features={self.in_features}, out_features={self.out_features}, bias={self.bias is not None}"
        return f"{sizes}, dtype={self.weight_dtype}, group_size={self.group_size}"

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        destination.update({prefix + _PREFIX + name: array for name, array in self.packed.state_dict().items()})

    def _load_from_state_dict(
        self,
        state_dict: Any,
        prefix: str,
        local_metadata: Any,
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """The layer takes the stored type and group size, whatever it had. A weight that is refused changes nothing."""
        keys = {name: prefix + _PREFIX + name for name in ("header", "table", *_ARRAYS)}
        state = {name: state_dict.pop(key) for name, key in keys.items() if key in state_dict}
        if not state:
            missing_keys += [keys[name] for name in ("header", "units", "gains")]
        else:
            try:
                weight, shape = QuantizedWeight.from_state_dict(state), (self.out_features, self.in_features)
                if weight.shape != shape:
                    raise ArgumentError(f"the stored weight has shape {weight.shape}, but the layer's is {shape}")
            except WarpyardError as error:
                error_msgs.append(f"{prefix}packed: {error}")
                return
            self._hold(weight if local_metadata.get("assign_to_params_buffers") else weight.to(self.units.device))
        super()._load_from_state_dict(
            state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )

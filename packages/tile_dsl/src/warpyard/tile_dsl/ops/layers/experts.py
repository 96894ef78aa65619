"""A layer of experts whose weights are packed."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor

from warpyard.core import ArgumentError

from ..lowbit.weight import QuantizedWeight
from ..products.experts import moe
from ..torch_ops.common import needs_operator
from ..torch_ops.gates import gated
from ..torch_ops.product_ops import _moe
from .packed import PackedModule

WEIGHTS = ("gate_up_proj", "down_proj")
"""What transformers calls the two weights of a layer of experts."""


class Gating(NamedTuple):
    """How gates and ups are combined, in the words of `ops.moe`."""

    activation: str = "silu"
    interleaved: bool = False
    limit: float = 7.0
    alpha: float = 1.702

    def __call__(self, both: Tensor) -> Tensor:
        return gated(both, *self)


def gating_like(function: Any, limit: float = 7.0, alpha: float = 1.702) -> Gating | None:
    """The gating that computes what `function` does to gates and ups, if there is one. It is found by trying them."""
    probe = torch.linspace(-3, 3, 64, dtype=torch.float32, device="cpu").pow(3).roll(11)[None]
    expected = function(probe)
    for activation in ("silu", "gelu", "gelu_tanh", "clamped_silu"):
        for interleaved in (False, True):
            found = (gating := Gating(activation, interleaved, float(limit), float(alpha)))(probe)
            if found.shape == expected.shape and torch.allclose(found, expected, rtol=1e-5, atol=1e-5):
                return gating
    return None


def is_experts(module: torch.nn.Module) -> bool:
    """Whether it is a layer behind the experts interface of transformers, with float weights."""
    return hasattr(module, "_apply_gate") and hasattr(module, "is_transposed")


def gating_of(module: Any) -> Gating:
    """For a module of which `is_experts` holds. The error says why `ops.moe` cannot stand for it."""
    kind, own = type(module).__name__, {name.removesuffix("_bias") for name in module._parameters}
    if not module.has_gate or not own <= set(WEIGHTS) or any(list(each.parameters()) for each in module.children()):
        raise ArgumentError(f"{kind} is not made of a gated product and a second product alone")
    limit, alpha = (getattr(module, name, None) or Gating._field_defaults[name] for name in ("limit", "alpha"))
    if (gating := gating_like(module._apply_gate, limit, alpha)) is None:
        raise ArgumentError(f"{kind} has an activation that ops.moe lacks")
    return gating


class QuantExperts(torch.nn.Module):
    """`ops.moe` with packed weights, called as transformers calls its experts. Gradients reach `x` and `shares`."""

    gate_up_proj_bias: Tensor | None
    down_proj_bias: Tensor | None
    _is_hf_initialized = True

    def __init__(
        self,
        gate_up: QuantizedWeight,
        down: QuantizedWeight,
        gating: Gating,
        gate_up_bias: Tensor | None = None,
        down_bias: Tensor | None = None,
    ) -> None:
        super().__init__()
        self.gate_up_proj, self.down_proj = PackedModule(gate_up), PackedModule(down)
        self.gating, self.num_experts = gating, gate_up.shape[0]
        for name, bias in zip(WEIGHTS, (gate_up_bias, down_bias), strict=True):
            self.register_parameter(f"{name}_bias", None if bias is None else torch.nn.Parameter(bias.detach(), False))

    def forward(self, x: Tensor, experts: Tensor, shares: Tensor) -> Tensor:
        if torch.is_autocast_enabled(x.device.type):
            x = x.to(torch.get_autocast_dtype(x.device.type))
        up, down = self.gate_up_proj, self.down_proj
        biases = [None if each is None else each.to(x.dtype) for each in (self.gate_up_proj_bias, self.down_proj_bias)]
        if needs_operator((x, shares), {}):
            layers = *up.operands(), biases[0], *down.operands(), biases[1]
            return _moe(x, *layers, experts, shares, *self.gating, None, True)
        options = self.gating._asdict()
        return moe(x, up.packed, down.packed, experts, shares, gate_up_bias=biases[0], down_bias=biases[1], **options)

    def extra_repr(self) -> str:
        count, hidden, inner = self.down_proj.shape
        return f"{count} x {hidden} x {inner}, {self.gating.activation}, dtype={self.down_proj.weight_dtype}"

"""The gated activations of the products and their gradients, as torch's own operators."""

import torch
from torch import Tensor
from torch.nn import functional

_APPROXIMATIONS = {"gelu": "none", "gelu_tanh": "tanh"}


def _halves(both: Tensor, interleaved: bool) -> tuple[Tensor, ...]:
    return both.float().unflatten(-1, (-1, 2)).unbind(-1) if interleaved else both.float().chunk(2, -1)


def _factors(gates: Tensor, ups: Tensor, activation: str, limit: float, alpha: float) -> tuple[Tensor, Tensor]:
    if activation == "clamped_silu":
        capped = gates.clamp(max=limit)
        return capped * torch.sigmoid(alpha * capped), ups.clamp(-limit, limit) + 1
    if activation == "silu":
        return functional.silu(gates), ups
    return functional.gelu(gates, approximate=_APPROXIMATIONS[activation]), ups


def gated(both: Tensor, activation: str, interleaved: bool, limit: float, alpha: float) -> Tensor:
    gates, ups = _halves(both, interleaved)
    return torch.mul(*_factors(gates, ups, activation, limit, alpha)).to(both.dtype)


def gate_gradient(grad: Tensor, both: Tensor, activation: str, interleaved: bool, limit: float, alpha: float) -> Tensor:
    """That of `both`, given that of `gated(both)`."""
    gates, ups = _halves(both, interleaved)
    of_ups, pulls = (grad * each for each in _factors(gates, ups, activation, limit, alpha))
    if activation == "clamped_silu":
        of_gates = torch.ops.aten.silu_backward(pulls, alpha * gates) * (gates <= limit)
        of_ups = of_ups * (ups.abs() <= limit)
    elif activation == "silu":
        of_gates = torch.ops.aten.silu_backward(pulls, gates)
    else:
        of_gates = torch.ops.aten.gelu_backward(pulls, gates, approximate=_APPROXIMATIONS[activation])
    return torch.stack([of_gates, of_ups], -1 if interleaved else -2).flatten(-2).to(both.dtype)

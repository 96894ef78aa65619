"""`quantized_matmul`, `grouped_matmul` and `moe`. A quantised weight is frozen; all else has a gradient."""

import itertools
from typing import Any

import torch
from torch import Tensor

from warpyard.core import ArgumentError

from ..lowbit.weight import QuantizedWeight
from ..products import experts as mixtures
from ..products import matmul as product
from .common import differentiates, into, operator, tensor
from .dense_ops import as_matrix
from .gates import gate_gradient, gated
from .weights import flattened, outputs_of, rebuilt


def _fake_product(x: Tensor, weight: list[Tensor], form: str, activation: str | None, *_: Any) -> Tensor:
    return x.new_empty((*x.shape[:-1], outputs_of(weight, form) // (2 if activation else 1)))


@operator("quantized_matmul", _fake_product)
def _quantized_matmul(
    x: Tensor,
    weight: list[Tensor],
    form: str,
    activation: str | None,
    interleaved: bool,
    limit: float,
    alpha: float,
    bias: Tensor | None,
    residual: Tensor | None,
    dependent: bool,
) -> Tensor:
    gate: Any = {"activation": activation, "interleaved": interleaved, "limit": limit, "alpha": alpha}
    return product.quantized_matmul(x, rebuilt(weight, form), bias, **gate, residual=residual, dependent=dependent)


@operator("grouped_matmul", _fake_product)
def _grouped_matmul(
    x: Tensor,
    weight: list[Tensor],
    form: str,
    activation: str | None,
    interleaved: bool,
    limit: float,
    alpha: float,
    bias: Tensor | None,
    starts: Tensor,
    dependent: bool,
) -> Tensor:
    gate: Any = {"activation": activation, "interleaved": interleaved, "limit": limit, "alpha": alpha}
    return mixtures.grouped_matmul(x, rebuilt(weight, form), starts, bias, **gate, dependent=dependent)


_NO_GATE = None, False, 7.0, 1.702


@operator("input_gradient", lambda grad, weight, form, starts, k: grad.new_empty((*grad.shape[:-1], k)))
def _input_gradient(grad: Tensor, weight: list[Tensor], form: str, starts: Tensor | None, k: int) -> Tensor:
    """It is one operator so that no compiler keeps the dequantised weight for longer."""
    matrix = rebuilt(weight, form).dequantize(grad.dtype) if form else weight[0]
    return grad @ matrix if starts is None else mixtures.grouped_matmul(grad, matrix.mT.contiguous(), starts)


@operator("expert_gradients", lambda grad, x, starts: x.new_empty((starts.shape[0] - 1, grad.shape[1], x.shape[1])))
def _expert_gradients(grad: Tensor, x: Tensor, starts: Tensor) -> Tensor:
    """For each expert, its rows of grad^T x. The host waits for `starts`."""
    bounds = starts.clamp(0, len(x)).cummax(0).values.tolist()
    return torch.stack([grad[begin:end].T @ x[begin:end] for begin, end in itertools.pairwise(bounds)])


def _layer_gradients(
    grad: Tensor, x: Tensor, weight: list[Tensor], form: str, starts: Tensor, wanted: set[str], name: str
) -> Any:
    """That of `x`, and by name those of the weight and its bias."""
    found: dict[str, Any] = {name: [None] * len(weight)}
    if name in wanted and not form:
        found[name] = [_expert_gradients(grad, x, starts)]
    if (bias := "bias" if name == "weight" else f"{name}_bias") in wanted:
        found[bias] = _expert_gradients(grad, x.new_ones((x.shape[0], 1)), starts)[..., 0]
    return _input_gradient(grad, weight, form, starts, x.shape[1]), found


@differentiates(_quantized_matmul, unused=("residual",))
def _(wanted: set[str], grad: Tensor, x: Tensor, weight: list[Tensor], form: str, *inputs: Any) -> dict[str, Any]:
    *gate, bias, _, dependent = inputs
    found: dict[str, Any] = {"residual": grad, "weight": [None] * len(weight)}
    if gate[0] and wanted != {"residual"}:
        grad = gate_gradient(grad, _quantized_matmul(x, weight, form, *_NO_GATE, bias, None, dependent), *gate)
    if "x" in wanted:
        found["x"] = _input_gradient(grad, weight, form, None, x.shape[-1])
    if "bias" in wanted:
        found["bias"] = as_matrix(grad).sum(0)
    return found


@differentiates(_grouped_matmul)
def _(wanted: set[str], grad: Tensor, x: Tensor, weight: list[Tensor], form: str, *inputs: Any) -> dict[str, Any]:
    *gate, bias, starts, dependent = inputs
    if gate[0]:
        grad = gate_gradient(grad, _grouped_matmul(x, weight, form, *_NO_GATE, bias, starts, dependent), *gate)
    pulls, found = _layer_gradients(grad, x, weight, form, starts, wanted, "weight")
    return found | {"x": pulls}


@operator("moe", lambda x, *_: x.new_empty(x.shape))
def _moe(
    x: Tensor,
    gate_up: list[Tensor],
    gate_up_form: str,
    gate_up_bias: Tensor | None,
    down: list[Tensor],
    down_form: str,
    down_bias: Tensor | None,
    experts: Tensor,
    shares: Tensor,
    activation: str,
    interleaved: bool,
    limit: float,
    alpha: float,
    residual: Tensor | None,
    dependent: bool,
) -> Tensor:
    options: Any = {"interleaved": interleaved, "limit": limit, "alpha": alpha, "residual": residual}
    options |= {"gate_up_bias": gate_up_bias, "down_bias": down_bias, "dependent": dependent}
    weights = rebuilt(gate_up, gate_up_form), rebuilt(down, down_form)
    return mixtures.moe(x, *weights, experts, shares, activation, **options)


@differentiates(_moe, unused=("residual",))
def _(wanted: set[str], grad: Tensor, x: Tensor, *inputs: Any) -> dict[str, Any]:
    """Runs the layer again as two grouped products, over the choices sorted by expert."""
    gate_up, gate_up_form, gate_up_bias, down, down_form, down_bias, experts, shares, *gate, _, dependent = inputs
    chosen, order = experts.flatten().sort(stable=True)
    starts = torch.searchsorted(chosen, torch.arange(down[0].shape[0] + 1, device=x.device, dtype=chosen.dtype))
    tokens, places = order // experts.shape[1], order.argsort()
    rows, pulls = x[tokens], grad[tokens]
    both = _grouped_matmul(rows, gate_up, gate_up_form, *_NO_GATE, gate_up_bias, starts, dependent)
    hidden, found = gated(both, *gate), {"residual": grad}
    if "shares" in wanted:
        results = _grouped_matmul(hidden, down, down_form, *_NO_GATE, down_bias, starts, dependent)
        found["shares"] = (results.float() * pulls).sum(1)[places].view(shares.shape).to(shares.dtype)
    pulls = (pulls.float() * shares.flatten()[order, None]).to(x.dtype)
    pulls, second = _layer_gradients(pulls, hidden, down, down_form, starts, wanted, "down")
    pulls, first = _layer_gradients(
        gate_gradient(pulls, both, *gate), rows, gate_up, gate_up_form, starts, wanted, "gate_up"
    )
    return found | first | second | {"x": pulls[places].unflatten(0, experts.shape).sum(1)}


def quantized_matmul(
    x: Tensor,
    weight: Any,
    bias: Any = None,
    *,
    activation: str | None = None,
    interleaved: bool = False,
    limit: float = 7.0,
    alpha: float = 1.702,
    residual: Any = None,
    out: Any = None,
    dependent: bool = True,
) -> Tensor:
    if not isinstance(weight, QuantizedWeight):
        raise ArgumentError(f"weight must come from quantize or from_codes, but is a {type(weight).__name__}")
    gate = activation, interleaved, limit, alpha
    return into(out, _quantized_matmul(x, *flattened(weight), *gate, tensor(bias), tensor(residual), dependent))


def grouped_matmul(
    x: Tensor,
    weight: Any,
    starts: Any,
    bias: Any = None,
    *,
    activation: str | None = None,
    interleaved: bool = False,
    limit: float = 7.0,
    alpha: float = 1.702,
    out: Any = None,
    dependent: bool = True,
) -> Tensor:
    gate = activation, interleaved, limit, alpha
    return into(out, _grouped_matmul(x, *flattened(weight), *gate, tensor(bias), tensor(starts), dependent))


def moe(
    x: Tensor,
    gate_up: Any,
    down: Any,
    experts: Any,
    shares: Any,
    activation: str = "silu",
    *,
    gate_up_bias: Any = None,
    down_bias: Any = None,
    interleaved: bool = False,
    limit: float = 7.0,
    alpha: float = 1.702,
    residual: Any = None,
    out: Any = None,
    dependent: bool = True,
) -> Tensor:
    layers = *flattened(gate_up), tensor(gate_up_bias), *flattened(down), tensor(down_bias)
    gate = activation, interleaved, limit, alpha
    return into(out, _moe(x, *layers, tensor(experts), tensor(shares), *gate, tensor(residual), dependent))

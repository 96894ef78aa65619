"""Mixtures of experts: the grouped product, and the whole layer."""

from __future__ import annotations

from warpyard.core import ArgumentError

from ..arrays import Array
from ..calls import Work, run
from ..lowbit.weight import QuantizedWeight
from ..operands import HALVES, element_type, packed, within_limit
from .launches import (
    ABSENT,
    Routes,
    checked_indices,
    checked_layer,
    checked_out,
    checked_residual,
    gate_for,
    multiply,
    type_of,
)
from .routing import Mixing, Ranking

MAX_TOP_K = 64
_RANKING_SPANS = (256, 2048, 16384)


def grouped_matmul(
    x: Array,
    weight: QuantizedWeight | Array,
    starts: Array,
    bias: Array | None = None,
    *,
    activation: str | None = None,
    interleaved: bool = False,
    limit: float = 7.0,
    alpha: float = 1.702,
    out: Array | None = None,
    dependent: bool = True,
) -> Array:
    """Rows `starts[e]:starts[e + 1]` of the M x K `x` times `weight[e].T`, plus `bias[e]`. The result is M x N.

    `weight` is E x N x K: quantised, or an array of the type of `x`. The E + 1 `starts` lie on the device, and the
    host never reads them. Each is brought into 0 to M and raised to the one before it; rows of no expert give zeros.
    The other arguments are those of `quantized_matmul`.
    """
    return run(prepare_grouped, x, weight, starts, bias, activation, interleaved, limit, alpha, dependent, out=out)


def moe(
    x: Array,
    gate_up: QuantizedWeight | Array,
    down: QuantizedWeight | Array,
    experts: Array,
    shares: Array,
    activation: str = "silu",
    *,
    gate_up_bias: Array | None = None,
    down_bias: Array | None = None,
    interleaved: bool = False,
    limit: float = 7.0,
    alpha: float = 1.702,
    residual: Array | None = None,
    out: Array | None = None,
    dependent: bool = True,
) -> Array:
    """A layer of experts: for each token, the sum over its `experts` of share * down(activation(gate) * up).

    `x` is T x H, `gate_up` E x 2I x H and `down` E x H x I, each quantised or of the type of `x`. `experts` and
    `shares` are T x top_k, and an index outside 0 to E - 1 adds nothing. The host waits for nothing.
    The other arguments are those of `quantized_matmul`.
    """
    gating = activation, interleaved, limit, alpha
    biases = gate_up_bias, down_bias
    return run(prepare_moe, x, gate_up, down, experts, shares, *gating, *biases, residual, dependent, out=out)


def prepare_grouped(
    work: Work,
    x: Array,
    weight: QuantizedWeight | Array,
    starts: Array,
    bias: Array | None = None,
    activation: str | None = None,
    interleaved: bool = False,
    limit: float = 7.0,
    alpha: float = 1.702,
    dependent: bool = True,
    out: Array | None = None,
) -> Array:
    x, given = packed("x", x)
    dtype = element_type({"x": given}, HALVES)
    layer = checked_layer("weight", weight, 3, dtype, bias, gate_for(activation, interleaved, limit, alpha))
    m = _rows(given.shape, layer.shape[2])
    starts = checked_indices("starts", starts, (layer.experts + 1,))
    out = checked_out(work, out, (m, layer.outputs), x=x, weight=layer.weight, starts=starts, bias=layer.bias)
    if m:
        multiply(work, x, m, layer, out, dependent, starts=starts)
    return out


def prepare_moe(
    work: Work,
    x: Array,
    gate_up: QuantizedWeight | Array,
    down: QuantizedWeight | Array,
    experts: Array,
    shares: Array,
    activation: str = "silu",
    interleaved: bool = False,
    limit: float = 7.0,
    alpha: float = 1.702,
    gate_up_bias: Array | None = None,
    down_bias: Array | None = None,
    residual: Array | None = None,
    dependent: bool = True,
    out: Array | None = None,
) -> Array:
    x, given = packed("x", x)
    dtype = element_type({"x": given}, HALVES)
    if activation is None:
        raise ArgumentError("a layer of experts needs an activation")
    first = checked_layer("gate_up", gate_up, 3, dtype, gate_up_bias, gate_for(activation, interleaved, limit, alpha))
    second = checked_layer("down", down, 3, dtype, down_bias, None)
    count, hidden, inner = first.experts, first.shape[2], first.outputs
    if second.shape != (count, hidden, inner):
        raise ArgumentError(f"down has shape {second.shape}, but for this gate_up it must be {count, hidden, inner}")
    tokens, (shares, weights) = _rows(given.shape, hidden), packed("shares", shares)
    element_type({"shares": weights}, (*HALVES, "float32", "float64"))
    if len(weights.shape) != 2 or weights.shape[0] != tokens or not 1 <= weights.shape[1] <= MAX_TOP_K:
        raise ArgumentError(
            f"shares has shape {weights.shape}, but must be {tokens} x top_k, with top_k to {MAX_TOP_K}"
        )
    experts, top_k = checked_indices("experts", experts, weights.shape), weights.shape[1]
    within_limit("the number of tokens times top_k", choices := tokens * top_k)
    residual = checked_residual(residual, dtype, given.shape)
    out = checked_out(work, out, given.shape, x=x, experts=experts, shares=shares, residual=residual)
    if not tokens:
        return out

    starts, ranks = work.empty(x, (count + 1,), "int32"), work.empty(x, (choices,), "int32")
    span = next((each for each in _RANKING_SPANS if choices <= each), _RANKING_SPANS[-1])
    work.launch(Ranking(type_of(experts), count, span, dependent), experts, starts, ranks, choices)
    gated, results = work.empty(x, (choices, inner)), work.empty(x, (choices, hidden))
    multiply(work, x, choices, first, gated, dependent, starts=starts, routes=Routes(experts, ranks, top_k))
    multiply(work, gated, choices, second, results, dependent, starts=starts)
    mixing = Mixing(type_of(x), type_of(experts), type_of(shares), count, top_k, residual is not None, dependent)
    added = ABSENT if residual is None else residual
    work.launch(mixing, results, experts, shares, starts, ranks, added, out, tokens, hidden)
    return out


def _rows(shape: tuple[int, ...], k: int) -> int:
    if len(shape) != 2 or shape[1] != k:
        raise ArgumentError(f"x has shape {shape}, but must be a matrix with the weight's K = {k} columns")
    within_limit("the number of rows of x", shape[0])
    return shape[0]

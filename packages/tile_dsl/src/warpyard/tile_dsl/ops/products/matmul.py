"""The product of activations with one quantised weight."""

from __future__ import annotations

from typing import Any

from warpyard.core import ArgumentError

from ..arrays import Array
from ..calls import Work, prepared, run
from ..lowbit.weight import QuantizedWeight
from ..operands import HALVES, element_type, packed, within_limit
from .launches import checked_layer, checked_out, checked_residual, gate_for, multiply


def quantized_matmul(
    x: Array,
    weight: QuantizedWeight,
    bias: Array | None = None,
    *,
    activation: str | None = None,
    interleaved: bool = False,
    limit: float = 7.0,
    alpha: float = 1.702,
    residual: Array | None = None,
    out: Array | None = None,
    dependent: bool = True,
) -> Array:
    """x @ weight.T + bias for float16 or bfloat16 `x` of shape (..., K), summed in float32. The result is (..., N).

    With an `activation`, the N outputs are gates and then ups, or `interleaved` pairs of them, and the result is the
    N / 2 values activation(gate) * up. It is "silu", "gelu", "gelu_tanh", or "clamped_silu", which takes `limit` and
    `alpha`. A `residual`, shaped like the result, is added last.
    With `dependent`, a Hopper GPU starts the kernel while the previous one in the stream ends; the result is the same.
    """
    return run(prepare, x, weight, bias, dependent, activation, interleaved, limit, alpha, residual, out=out)


def tune_quantized_matmul(
    x: Array,
    weight: QuantizedWeight,
    bias: Array | None = None,
    *,
    activation: str | None = None,
    interleaved: bool = False,
    residual: Array | None = None,
    **options: Any,
) -> Any:
    """Tunes the kernel that this product uses, and writes wisdom. Options and results are those of `Kernel.tune`."""
    work = prepared(prepare, x, weight, bias, activation=activation, interleaved=interleaved, residual=residual)
    for kernel, arguments in work.launches:
        if "Product" in kernel.name:
            return kernel.tune(*arguments, **options)
        kernel(*arguments)
    raise ArgumentError("x has no rows, so there is nothing to tune")


def prepare(
    work: Work,
    x: Array,
    weight: QuantizedWeight,
    bias: Array | None = None,
    dependent: bool = True,
    activation: str | None = None,
    interleaved: bool = False,
    limit: float = 7.0,
    alpha: float = 1.702,
    residual: Array | None = None,
    out: Array | None = None,
) -> Array:
    x, given = packed("x", x)
    dtype = element_type({"x": given}, HALVES)
    layer = checked_layer("weight", weight, 2, dtype, bias, gate_for(activation, interleaved, limit, alpha))
    k = layer.shape[1]
    if given.shape[-1:] != (k,):
        raise ArgumentError(f"x has shape {given.shape}, but its last extent must be the weight's K = {k}")
    m, shape = given.numel // k, (*given.shape[:-1], layer.outputs)
    within_limit("the number of rows of x", m)
    residual = checked_residual(residual, dtype, shape)
    out = checked_out(work, out, shape, x=x, bias=layer.bias, residual=residual)
    if m:
        multiply(work, x, m, layer, out, dependent, residual=residual)
    return out

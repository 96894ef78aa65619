"""The public softmax and norms, all over the last axis: they check the arguments and pick the kernel."""

from __future__ import annotations

import numbers

from warpyard.core import ArgumentError

from ..arrays import Array, require, view
from ..calls import Work, run
from ..operands import HALVES, element_type, packed, pitch, result, step, within_limit
from . import kernels


def softmax(x: Array, *, out: Array | None = None, dependent: bool = True) -> Array:
    """exp(x) / sum(exp(x)), computed in float32."""
    return run(prepare, x, "softmax", None, None, 0.0, dependent, out=out)


def rms_norm(
    x: Array, weight: Array | None = None, eps: float = 1e-6, *, out: Array | None = None, dependent: bool = True
) -> Array:
    """x / sqrt(mean(x^2) + eps) * weight, computed in float32."""
    return run(prepare, x, "rms_norm", weight, None, eps, dependent, out=out)


def layer_norm(
    x: Array,
    weight: Array | None = None,
    bias: Array | None = None,
    eps: float = 1e-5,
    *,
    out: Array | None = None,
    dependent: bool = True,
) -> Array:
    """(x - mean(x)) / sqrt(variance(x) + eps) * weight + bias, computed in float32."""
    return run(prepare, x, "layer_norm", weight, bias, eps, dependent, out=out)


def prepare(
    work: Work,
    x: Array,
    operator: str,
    weight: Array | None,
    bias: Array | None,
    eps: float,
    dependent: bool,
    out: Array | None = None,
) -> Array:
    given = view("x", x)
    dtype = element_type({"x": given}, (*HALVES, "float32"))
    if not given.shape:
        raise ArgumentError(f"{operator} works along the last axis, and x has none")
    if not (isinstance(eps, numbers.Real) and float(eps) >= 0):
        raise ArgumentError(f"eps must be a number that is not negative, not {eps!r}")
    columns, vectors, inputs = given.shape[-1], {"weight": weight, "bias": bias}, {"x": given}
    for name, vector in vectors.items():
        if vector is not None:
            require(name, view(name, vector), dtype, (columns,))
            vectors[name], inputs[name] = packed(name, vector)
    rows = given.numel // max(columns, 1)
    within_limit("the number of rows", rows)
    within_limit("the length of a row", columns)
    if out is x:  # A thread writes only the elements that it has read for the last time.
        del inputs["x"]
    out, written = result(work, out, x, given.shape, inputs)
    if given.numel == 0:
        return out
    if pitch(written) is None or step(written) != 1:
        raise ArgumentError(f"out has the strides {written.strides}, but its rows must be contiguous and evenly spaced")
    if pitch(given) is None or step(given) != 1:
        x, given = packed("x", x)
    kernel = kernels.row_kernel(operator, dtype, columns, weight is not None, bias is not None, dependent)
    pointers = (x if vector is None else vector for vector in vectors.values())
    work.launch(kernel, x, *pointers, out, float(eps), rows, columns, pitch(given), pitch(written))
    return out

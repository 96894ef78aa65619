"""The public softmax and norms, all over the last axis: they check the arguments and pick the kernel."""

from __future__ import annotations

import numbers
from typing import Any

from warpyard.core import ArgumentError

from ...dtypes import data_type
from ..arrays import Array, require, view
from ..calls import Work, run
from ..operands import HALVES, element_type, packed, pitch, result, step, target_of, within_limit
from . import kernels
from .forward import Form


def softmax(x: Array, *, out: Array | None = None, dependent: bool = True) -> Array:
    """exp(x) / sum(exp(x)), computed in float32."""
    return run(prepare, x, "softmax", None, None, 0.0, dependent, out=out)


def rms_norm(
    x: Array,
    weight: Array | None = None,
    eps: float = 1e-6,
    *,
    residual: Array | None = None,
    weight_offset: float = 0.0,
    out: Array | None = None,
    dependent: bool = True,
) -> Any:
    """x / sqrt(mean(x^2) + eps) * (weight + weight_offset), computed in float32.

    With `residual`, the norm is that of x + residual, rounded to their type, and the result is (the norm, that sum).
    """
    return run(prepare, x, "rms_norm", weight, None, eps, dependent, residual, weight_offset, out=out)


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
    residual: Array | None = None,
    weight_offset: float = 0.0,
    out: Array | None = None,
) -> Any:
    given = view("x", x)
    dtype = element_type({"x": given}, (*HALVES, "float32"))
    if not given.shape:
        raise ArgumentError(f"{operator} works along the last axis, and x has none")
    if not (isinstance(eps, numbers.Real) and float(eps) >= 0):
        raise ArgumentError(f"eps must be a number that is not negative, not {eps!r}")
    if not isinstance(weight_offset, numbers.Real) or (weight_offset and weight is None):
        raise ArgumentError(
            f"weight_offset must be a number, and needs a weight to be added to; it is {weight_offset!r}"
        )
    columns, vectors, inputs = given.shape[-1], {"weight": weight, "bias": bias}, {"x": given}
    for name, vector in vectors.items():
        if vector is not None:
            require(name, view(name, vector), dtype, (columns,))
            vectors[name], inputs[name] = packed(name, vector)
    rows = given.numel // max(columns, 1)
    within_limit("the number of rows", rows)
    within_limit("the length of a row", columns)
    total, residual_pitch = None, 0
    if residual is not None:
        inputs["residual"] = view("residual", residual)
        require("residual", inputs["residual"], dtype, given.shape)
        (residual, residual_pitch), total = in_rows("residual", residual), work.empty(x, given.shape)
    if out is x:  # A block writes only the elements that it has read for the last time.
        del inputs["x"]
    out, written = result(work, out, x, given.shape, inputs)
    if given.numel:
        if pitch(written) is None or step(written) != 1:
            raise ArgumentError(
                f"out has the strides {written.strides}, but its rows must be contiguous and evenly spaced"
            )
        x, x_pitch = in_rows("x", x)
        form = Form(
            operator, data_type(dtype), weight is not None, bias is not None, total is not None, bool(dependent)
        )
        launches, parts = kernels.forward(form, columns, target_of(given).capability >= (9, 0))
        within_limit("the number of parts of all rows", rows * parts)
        summaries = work.empty(x, (rows, 2, parts), "float32") if parts else None
        pointers = [0 if each is None else each for each in (*vectors.values(), residual, total, summaries)]
        scalars = float(eps), float(weight_offset), rows, columns, x_pitch, residual_pitch, pitch(written)
        for kernel in launches:
            work.launch(kernel, x, *pointers, out, *scalars)
    return out if total is None else (out, total)


def in_rows(name: str, array: Array) -> tuple[Array, int | None]:
    """The array, or a copy if its rows are not contiguous and evenly spaced, and the distance between them."""
    found = view(name, array)
    if pitch(found) is None or step(found) != 1:
        array, found = packed(name, array)
    return array, pitch(found)

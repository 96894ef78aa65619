"""Describes the backward pass of a softmax or a norm whose arguments have passed its checks."""

from __future__ import annotations

from functools import cache
from typing import Any

from ...dtypes import data_type
from ..arrays import Array
from ..calls import Work
from ..operands import packed
from .backward import LONGEST_SPAN, RowGradient, VectorGradients
from .forward import Form
from .kernels import span_of

_row_gradient: Any = cache(RowGradient)
_vector_gradients: Any = cache(VectorGradients)


def prepare(
    work: Work,
    grad: Array,
    x: Array,
    operator: str,
    weight: Array | None = None,
    eps: float = 0.0,
    weight_offset: float = 0.0,
    total_grad: Array | None = None,
    of_vectors: bool = False,
    dependent: bool = True,
) -> tuple[Array, Array]:
    """The gradient of `x` plus `total_grad`, and float32 (parts, 2, columns) that sum to those of the weight and bias.

    Without `of_vectors` there are no parts. For softmax, `x` is its result.
    """
    (x, given), grad = packed("x", x), packed("grad", grad)[0]
    dtype, columns = data_type(given.dtype.name), given.shape[-1]
    rows = given.numel // max(columns, 1)
    parts = min(-(-rows // 64), max((1 << 18) // max(columns, 1), 1)) if of_vectors else 0
    out, sums = work.empty(x, given.shape), work.empty(x, (parts, 2, columns), "float32")
    if rows:
        form = Form(operator, dtype, weight is not None, False, total_grad is not None, dependent)
        kernel = _row_gradient(form, *(span_of(columns) if columns <= LONGEST_SPAN else (LONGEST_SPAN // 2, "long")))
        optional = [0 if each is None else packed("an input", each)[0] for each in (weight, total_grad)]
        moments = work.empty(x, (rows, 2), "float32")
        work.launch(kernel, x, grad, *optional, moments, out, eps, weight_offset, rows, columns)
        if parts:
            work.launch(_vector_gradients(dtype), x, grad, moments, sums, rows, columns, parts)
    return out, sums

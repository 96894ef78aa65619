"""The public matrix product: it checks the arguments and picks the kernel."""

from __future__ import annotations

import math
from typing import NamedTuple

from warpyard.core import ArgumentError
from warpyard.launcher.frontends import View

from ..arrays import Array, view
from ..calls import Work, run
from ..operands import HALVES, element_type, packed, pitch, result, step, suits_tma, within_limit
from . import kernels


class Order(NamedTuple):
    """How a matrix lies in memory: whether its rows are its inner axis, and the outer and the inner stride."""

    by_rows: bool
    pitch: int
    step: int

    @staticmethod
    def of(array: View) -> Order:
        down, along = pitch(array), step(array)
        assert down is not None
        by_rows = along == 1 or (down != 1 and abs(along) <= abs(down))
        return Order(True, down, along) if by_rows else Order(False, along, down)

    def transposed(self) -> Order:
        return self._replace(by_rows=not self.by_rows)


def matmul(a: Array, b: Array, *, out: Array | None = None, dependent: bool = True) -> Array:
    """a @ b for float16 or bfloat16 `a` of shape (..., K) and `b` of shape (K, N), summed in float32.

    With `dependent`, a Hopper GPU starts the kernel while the previous one in the stream ends; the result is the same.
    """
    return run(prepare, a, b, dependent, out=out)


def prepare(work: Work, a: Array, b: Array, dependent: bool = True, out: Array | None = None) -> Array:
    left, right = view("a", a), view("b", b)
    dtype = element_type({"a": left, "b": right}, HALVES)
    if len(right.shape) != 2 or left.shape[-1:] != right.shape[:1]:
        raise ArgumentError(f"matmul multiplies (..., K) by (K, N), not {left.shape} by {right.shape}")
    m, (k, n) = math.prod(left.shape[:-1]), right.shape
    for name, extent in {"M": m, "N": n, "K": k, "M x N / 4096": -(-m // 64) * -(-n // 64)}.items():
        within_limit(name, extent)
    out, product = result(work, out, a, (*left.shape[:-1], n), {"a": left, "b": right})
    if m * n == 0:
        return out
    if pitch(left) is None:
        a, left = packed("a", a)
    if pitch(product) is None:
        raise ArgumentError(f"out has the strides {product.strides}, but its rows must be evenly spaced")

    first, second, third = Order.of(left), Order.of(right), Order.of(product)
    if not third.by_rows:  # The transposed product has rows where this one has columns.
        a, b, m, n, first, second = b, a, n, m, second.transposed(), first.transposed()
    pitches, steps = (first.pitch, second.pitch, third.pitch), (first.step, second.step, third.step)
    arguments, has_gaps = (a, b, out, m, n, k, *pitches), steps != (1, 1, 1)
    # TMA stores whole pieces of 16 bytes, and so would write past the end of any other row.
    if k and n % 8 == 0 and not has_gaps and suits_tma([left, right, product], pitches):
        work.launch(kernels.hopper_matmul(dtype, first.by_rows, not second.by_rows, dependent), *arguments)
    else:
        work.launch(kernels.portable_matmul(dtype, first.by_rows, not second.by_rows, has_gaps), *arguments, *steps)
    return out

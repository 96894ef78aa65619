"""The public product: it checks the arguments and picks the kernel."""

from __future__ import annotations

from typing import Any

from warpyard.core import ArgumentError
from warpyard.launcher.frontends import View, devices, settings

from ..arrays import Array, contiguous, overlap, require, view
from ..calls import Work, prepared, run
from .kernels import kernel_for
from .weight import QuantizedWeight

MAX_TOKENS = 1 << 30


def quantized_matmul(
    x: Array, weight: QuantizedWeight, bias: Array | None = None, *, out: Array | None = None, dependent: bool = True
) -> Array:
    """x @ weight.T + bias for float16 or bfloat16 `x` of shape (..., K), summed in float32. The result is (..., N).

    With `dependent`, a Hopper GPU starts the kernel while the previous one in the stream ends; the result is the same.
    """
    return run(prepare, x, weight, bias, dependent, out=out)


def tune_quantized_matmul(x: Array, weight: QuantizedWeight, bias: Array | None = None, **options: Any) -> Any:
    """Tunes the kernel that this product uses, and writes wisdom. Options and results are those of `Kernel.tune`."""
    launches = prepared(prepare, x, weight, bias).launches
    if not launches:
        raise ArgumentError("x has no rows, so there is nothing to tune")
    kernel, arguments = launches[-1]
    return kernel.tune(*arguments, **options)


def prepare(
    work: Work,
    x: Array,
    weight: QuantizedWeight,
    bias: Array | None = None,
    dependent: bool = True,
    out: Array | None = None,
) -> Array:
    if not isinstance(weight, QuantizedWeight):
        raise ArgumentError(f"weight must come from quantize or from_codes, but is a {type(weight).__name__}")
    (n, k), (x, given) = weight.shape, contiguous("x", x)
    dtype = given.dtype.name
    if dtype not in ("float16", "bfloat16"):
        raise ArgumentError(f"x has type {dtype}; convert it to float16 or bfloat16")
    if given.shape[-1:] != (k,):
        raise ArgumentError(f"x has shape {given.shape}, but its last extent must be the weight's K = {k}")
    m, shape = given.numel // k, (*given.shape[:-1], n)
    if m > MAX_TOKENS:
        raise ArgumentError(f"x has {m} rows; the limit is {MAX_TOKENS}")
    if bias is not None:
        bias, offsets = contiguous("bias", bias)
        require("bias", offsets, dtype, (n,))
    if out is None:
        out = work.empty(x, shape)
    else:
        result = view("out", out)
        require("out", result, dtype, shape)
        if overlap(result, given) or (bias is not None and overlap(result, offsets)):
            raise ArgumentError("out overlaps an input, which blocks would still be reading; give it memory of its own")
    kernel = kernel_for(weight.encoding, dtype, bias is not None, m, _takes_hopper_path(given, k), dependent)
    if m:
        work.launch(kernel, x, weight.units, weight.gains, weight.gains if bias is None else bias, out, m, n, k)
    return out


def _takes_hopper_path(x: View, k: int) -> bool:
    """TMA needs every row to start at a multiple of 16 bytes."""
    target = settings.target() or devices.holding(x.device).target
    return target.name == "sm_90a" and x.address % 16 == 0 and k % 8 == 0

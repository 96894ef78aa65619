"""The public product: it checks the arguments and picks the kernel."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from warpyard.core import ArgumentError
from warpyard.launcher import Kernel, devices, settings
from warpyard.launcher.arrays import View

from ..arrays import Array, contiguous, empty_like, is_torch, overlap, require, view
from .kernels import kernel_for
from .weight import QuantizedWeight

MAX_TOKENS = 1 << 30
_MAX_CHECKED = 4096
_checked: dict[Hashable, tuple[Kernel, tuple[int, ...], tuple[int, ...]]] = {}
"""The kernel, the result's shape and M, N and K of calls that passed. Checking takes longer than a small product."""


def quantized_matmul(
    x: Array, weight: QuantizedWeight, bias: Array | None = None, *, out: Array | None = None, dependent: bool = True
) -> Array:
    """x @ weight.T + bias for float16 or bfloat16 `x` of shape (..., K), summed in float32. The result is (..., N).

    With `dependent`, a Hopper GPU starts the kernel while the previous one in the stream ends; the result is the same.
    """
    key = _likeness(x, weight, bias, out, dependent)
    if (known := _checked.get(key)) is not None:
        kernel, shape, sizes = known
        out = x.new_empty(shape) if out is None else out
        kernel(x, weight.units, weight.gains, weight.gains if bias is None else bias, out, *sizes)
        return out
    kernel, arguments = prepare(x, weight, bias, out, dependent)
    result, sizes = arguments[4], arguments[5:]
    if sizes[0]:
        kernel(*arguments)
        if key is not None:
            if len(_checked) >= _MAX_CHECKED:
                _checked.clear()
            _checked[key] = kernel, tuple(result.shape), sizes
    return result


def _likeness(x: Array, weight: QuantizedWeight, bias: Array | None, out: Array | None, dependent: bool) -> Hashable:
    """All that `prepare` looks at in dense torch tensors that lie apart, or None for other arguments."""
    inputs = (x,) if bias is None else (x, bias)
    if not (isinstance(weight, QuantizedWeight) and all(map(_is_dense, inputs))):
        return None
    if out is not None and not (_is_dense(out) and all(_lie_apart(out, each) for each in inputs)):
        return None
    others = [None if each is None else (each.dtype, each.shape) for each in (bias, out)]
    place = x.get_device(), x.data_ptr() % 16
    return x.dtype, x.shape, place, *others, weight.shape, weight.encoding, dependent, settings.target()


def _lie_apart(a: Array, b: Array) -> bool:
    return not -a.nbytes < a.data_ptr() - b.data_ptr() < b.nbytes


def _is_dense(array: Array) -> bool:
    return is_torch(array) and not array.is_sparse and array.is_contiguous()


def tune_quantized_matmul(x: Array, weight: QuantizedWeight, bias: Array | None = None, **options: Any) -> Any:
    """Tunes the kernel that this product uses, and writes wisdom. Options and results are those of `Kernel.tune`."""
    kernel, arguments = prepare(x, weight, bias)
    return kernel.tune(*arguments, **options)


def prepare(
    x: Array, weight: QuantizedWeight, bias: Array | None = None, out: Array | None = None, dependent: bool = True
) -> tuple[Kernel, tuple[Any, ...]]:
    """The kernel for a product, and its arguments: x, units, gains, bias, out, M, N and K."""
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
        out = empty_like(x, shape)
    else:
        result = view("out", out)
        require("out", result, dtype, shape)
        if overlap(result, given) or (bias is not None and overlap(result, offsets)):
            raise ArgumentError("out overlaps an input, which blocks would still be reading; give it memory of its own")
    kernel = kernel_for(weight.encoding, dtype, bias is not None, m, _takes_hopper_path(given, k), dependent)
    return kernel, (x, weight.units, weight.gains, weight.gains if bias is None else bias, out, m, n, k)


def _takes_hopper_path(x: View, k: int) -> bool:
    """TMA needs every row to start at a multiple of 16 bytes."""
    target = settings.target() or devices.holding(x.device).target
    return target.name == "sm_90a" and x.address % 16 == 0 and k % 8 == 0

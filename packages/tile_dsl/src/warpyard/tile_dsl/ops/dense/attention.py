"""The public attention: it checks the arguments and picks the kernel."""

from __future__ import annotations

import math
import numbers

from warpyard.core import ArgumentError
from warpyard.launcher.frontends import View

from ..arrays import Array, view
from ..calls import Work, run
from ..operands import HALVES, element_type, packed, result, step, suits_tma, within_limit
from . import kernels

HEAD_SIZES = (64, 128)


def attention(
    q: Array,
    k: Array,
    v: Array,
    *,
    causal: bool = False,
    scale: float | None = None,
    out: Array | None = None,
    dependent: bool = True,
) -> Array:
    """softmax(scale q k^T) v, for float16 or bfloat16 arrays of shape (batch, heads, length, 64 or 128).

    `k` and `v` may have fewer heads than `q`, each then serving a run of its heads. If `causal`, the last query sees
    all the keys and each earlier one sees one fewer. `scale` is by default one over the root of the head size.
    """
    return run(prepare, q, k, v, causal, scale, dependent, out=out)


def prepare(
    work: Work,
    q: Array,
    k: Array,
    v: Array,
    causal: bool = False,
    scale: float | None = None,
    dependent: bool = True,
    out: Array | None = None,
) -> Array:
    given = {"q": q, "k": k, "v": v}
    views = {name: view(name, array) for name, array in given.items()}
    dtype = element_type(views, HALVES)
    _check_shapes(views["q"].shape, views["k"].shape, views["v"].shape, causal)
    (batches, heads, q_length, size), (_, kv_heads, k_length, _) = views["q"].shape, views["k"].shape
    scale = size**-0.5 if scale is None else scale
    if not (isinstance(scale, numbers.Real) and 1e-30 < float(scale) < 1e30):
        raise ArgumentError(f"scale must be a positive number between 1e-30 and 1e30, not {scale!r}")
    out, written = result(work, out, q, views["q"].shape, views)
    if written.numel == 0:
        return out
    if step(written) != 1:
        raise ArgumentError(f"out has the strides {written.strides}, but its last must be 1")
    for name in given:
        if step(views[name]) != 1:
            given[name], views[name] = packed(name, given[name])

    arrays = [*views.values(), written]
    strides = [_strides(array) for array in arrays]
    if q_length == 1:  # It sees every key, so the heads that share keys can be the queries of one tile.
        causal, heads, q_length = False, kv_heads, heads // kv_heads
        for each in (strides[0], strides[3]):
            each[1:] = each[1] * q_length, each[1]
    flat = [stride for each in strides for stride in each]
    arguments = (*given.values(), out, float(scale), batches * heads, heads, kv_heads, q_length, k_length, *flat)
    if suits_tma(arrays, flat):
        work.launch(kernels.hopper_attention(dtype, size, bool(causal), dependent), *arguments)
    else:
        work.launch(kernels.portable_attention(dtype, size, bool(causal)), *arguments)
    return out


def _strides(array: View) -> list[int]:
    """Of batches, heads and rows. That of an axis of one element is never used, so it is made to suit TMA."""
    return [stride if extent > 1 else 128 for extent, stride in zip(array.shape[:3], array.strides, strict=False)]


def _check_shapes(q: tuple[int, ...], k: tuple[int, ...], v: tuple[int, ...], causal: bool) -> None:
    if len(q) != 4 or len(k) != 4 or k != v or (q[0], q[3]) != (k[0], k[3]):
        raise ArgumentError(
            f"q is (batch, heads, queries, size) and k and v are both (batch, heads, keys, size), not {q}, {k} and {v}"
        )
    if q[3] not in HEAD_SIZES:
        raise ArgumentError(f"the head size is {q[3]}; pad it with zeros to 64 or 128, and give the scale")
    if math.prod(q) and (k[1] == 0 or q[1] % k[1]):
        raise ArgumentError(f"the {q[1]} heads of q must be a multiple of the {k[1]} heads of k and v")
    if math.prod(q) and k[2] < (q[2] if causal else 1):
        raise ArgumentError(f"with {q[2]} {'causal ' * bool(causal)}queries and {k[2]} keys, a query would see no key")
    within_limit("batch x heads x queries", math.prod(q[:3]))
    within_limit("the number of keys", k[2])

"""Describes the backward pass of an `attention` call whose arguments have passed its checks."""

from __future__ import annotations

from functools import cache
from typing import Any

from warpyard.launcher import Kernel

from ....dtypes import data_type
from ...arrays import Array
from ...calls import Work
from ...operands import packed, suits_tma
from ...tunables import tunable
from ..call import scoring
from ..checks import along_rows, strides
from ..form import Form
from .hopper import LARGEST_SIZE, HopperGradients, QueryGradient, tile_shape
from .portable import PortableGradients
from .problem import PADDING, TURN_QUERIES, QueryOffsets


@cache
def _plain(script: Any, *arguments: Any) -> Kernel:
    return script(*arguments)


@cache
def hopper(form: Form) -> Kernel:
    return tunable(HopperGradients, "section", [4, 8])(form)


@cache
def portable(form: Form, of_keys: bool) -> Kernel:
    """The last candidate fits the GPUs with the least shared memory."""
    candidates = [(64, 32, 4)] if form.width <= 128 else [(64, 32, 8), (32, 16, 4)]
    return tunable(PortableGradients, "kept, step, warps", candidates)(form, of_keys)


def prepare(
    work: Work,
    grad: Array,
    lse_grad: Array,
    q: Array,
    k: Array,
    v: Array,
    out: Array,
    lse: Array,
    causal: bool = False,
    scale: float | None = None,
    key_range: Array | None = None,
    window: int | None = None,
    softcap: float | None = None,
    dependent: bool = True,
) -> tuple[Array, Array, Array]:
    """The gradients of `q`, `k` and `v`, given those of `out` and `lse`."""
    arrays, views = zip(*map(along_rows, ("q", "k", "v", "out", "grad"), (q, k, v, out, grad)), strict=True)
    (count, heads, q_length, size), (_, kv_heads, k_length, _) = views[0].shape, views[1].shape
    fields, *numbers = scoring(size, causal, scale, window, softcap)
    if key_range is not None:
        key_range, ranges = packed("key_range", key_range)
        fields["ranges"] = data_type(ranges.dtype.name)
    form, bare = (
        Form(data_type(views[0].dtype.name), size, dependent=dependent, **fields),
        Form(data_type(views[0].dtype.name), size, dependent=dependent),
    )
    flat, padded = [stride for each in views for stride in strides(each)], -(-q_length // PADDING) * PADDING
    has_queries, has_keys = bool(views[0].numel), bool(views[1].numel)
    fused = has_queries and has_keys and size <= LARGEST_SIZE and suits_tma(views, flat)
    rows = work.empty(q, (count, heads, 2, padded), "float32")
    turns = work.empty(q, (count * heads * padded // TURN_QUERIES + 1,), "int32")
    sums = work.empty(q, (count, heads, padded, tile_shape(size)[1]), "float32") if fused else 0
    dq, dk, dv = (work.empty(q, each.shape) for each in views[:3])
    launches = [_plain(QueryOffsets, bare)] * has_queries
    if fused:
        launches += [hopper(form), _plain(QueryGradient, bare)]
    else:
        launches += [portable(form, side) for side in [True] * has_keys + [False] * has_queries]
    pointers = *arrays, packed("lse", lse)[0], packed("lse_grad", lse_grad)[0], 0 if key_range is None else key_range
    for kernel in launches:
        sizes = count, heads, kv_heads, q_length, k_length
        work.launch(kernel, *pointers, rows, turns, sums, dq, dk, dv, *numbers, *sizes, *flat)
    return dq, dk, dv

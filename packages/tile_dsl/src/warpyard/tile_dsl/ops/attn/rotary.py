"""The public rotary embedding with its write to a cache: it checks the arguments and describes the call."""

from __future__ import annotations

import math
import numbers
from functools import cache
from typing import Any

from warpyard.core import ArgumentError
from warpyard.launcher.frontends import View

from ...dtypes import DataType, data_type
from ..arrays import Array, overlap, view
from ..calls import Work, run
from ..operands import HALVES, element_type, packed, result, step, within_limit
from .checks import FLOATS, INDICES, NARROW, Pages, along_rows, check_heads, head_scales, shaped, strides
from .form import Form, power_of_two
from .rotary_kernel import RotateAndAppend, Rotation

_kernel: Any = cache(RotateAndAppend)


def rotate_and_append(
    q: Array,
    k: Array,
    v: Array,
    cos: Array | None,
    sin: Array | None,
    k_cache: Array,
    v_cache: Array,
    lengths: Array,
    page_table: Array | None = None,
    query_starts: Array | None = None,
    *,
    positions: Array | None = None,
    q_norm: Array | None = None,
    k_norm: Array | None = None,
    eps: float = 1e-6,
    weight_offset: float = 0.0,
    interleaved: bool = False,
    k_scale: Array | float | None = None,
    v_scale: Array | float | None = None,
    out: Array | None = None,
    dependent: bool = True,
) -> Array:
    """Applies the rotary embedding to `q` and `k`, writes `k` and `v` to the caches, and returns the rotated `q`.

    Without `page_table`, arrays are shaped as for `attention`: `q`, `k` and `v` are (batch, heads, new tokens, size),
    and the caches (batch, key heads, capacity, size). With it they are shaped as for `paged_attention`. A token whose
    place lies outside the cache is not written.

    Args:
        cos: (positions, pairs), where the first 2 x pairs columns of a head are rotated. Without pages it may also be
            (batch or 1, new tokens, pairs), with a row for each token. None rotates nothing.
        sin: The same.
        lengths: (sequences,) integers: where each sequence ends in the cache, its new tokens included.
        positions: Each token's row of `cos` and `sin`, as (batch, new tokens) or, with pages, (tokens,). By default
            it is the token's place in its sequence. A row that does not exist reads as zeros.
        q_norm: (size,) weights of an RMS norm that each head of `q` passes first, with `eps` and `weight_offset`.
        k_norm: The same for `k`.
        interleaved: Columns 2 i and 2 i + 1 make a pair, as in GPT-J. Otherwise i and i + pairs do, as in Llama.
        k_scale: What keys are divided by before they are stored: a number, or float32 of one or one per key head.
        v_scale: The same for the values.
        out: It may be `q` itself.
    """
    arrays = q, k, v, cos, sin, k_cache, v_cache, lengths, page_table, query_starts, positions, q_norm, k_norm
    return run(prepare, *arrays, eps, weight_offset, interleaved, k_scale, v_scale, dependent, out=out)


def prepare(
    work: Work,
    q: Array,
    k: Array,
    v: Array,
    cos: Array | None,
    sin: Array | None,
    k_cache: Array,
    v_cache: Array,
    lengths: Array,
    page_table: Array | None = None,
    query_starts: Array | None = None,
    positions: Array | None = None,
    q_norm: Array | None = None,
    k_norm: Array | None = None,
    eps: float = 1e-6,
    weight_offset: float = 0.0,
    interleaved: bool = False,
    k_scale: Array | float | None = None,
    v_scale: Array | float | None = None,
    dependent: bool = True,
    out: Array | None = None,
) -> Array:
    given, paged = {"q": view("q", q), "k": view("k", k), "v": view("v", v)}, page_table is not None
    caches = {"k_cache": view("k_cache", k_cache), "v_cache": view("v_cache", v_cache)}
    dtype = element_type(given, HALVES)
    stored, shape = element_type(caches, (dtype, *NARROW)), given["q"].shape
    kv_heads = _check_shapes(given, caches, paged)
    if not (isinstance(eps, numbers.Real) and float(eps) >= 0 and isinstance(weight_offset, numbers.Real)):
        raise ArgumentError(f"eps is a number from 0 and weight_offset a number, not {eps!r} and {weight_offset!r}")
    fields: dict[str, Any] = {"narrow": None if stored == dtype else data_type(stored), "dependent": bool(dependent)}
    if paged:
        pages = Pages(given["q"], caches["k_cache"], caches["v_cache"], page_table, lengths, query_starts)
        (page_table, table), (query_starts, starts) = pages.table, pages.starts or (None, None)
        fields |= {"page": pages.page, "table": _type(table), "starts": _type(starts)}
        count, capacity, page_count, table_pitch = pages.sequences, pages.capacity, pages.count, table.strides[0]
    elif query_starts is not None:
        raise ArgumentError("query_starts describes the tokens of a paged call, so it needs page_table")
    else:
        count, capacity, page_count, table_pitch = shape[0], caches["k_cache"].shape[2], 0, 0
    ends = shaped("lengths", lengths, INDICES, (count,))
    tokens = (1, shape[0]) if paged else (shape[0], shape[2])
    within_limit("the number of tokens", math.prod(tokens))
    within_limit("the capacity of the cache", capacity)
    (cos, sin), angles = _angles(cos, sin, tokens, shape[-1], paged)
    per_token = bool(angles) and len(angles[0].shape) == 3
    if positions is not None and per_token:
        raise ArgumentError("cos and sin have a row for each token, so there is nothing for positions to choose")
    places = None if positions is None else shaped("positions", positions, INDICES, tokens[paged:])
    (q_norm, q_weights), (k_norm, k_weights) = _norm("q_norm", q_norm, shape[-1]), _norm("k_norm", k_norm, shape[-1])
    factors, scales, steps = zip(
        head_scales("k_scale", k_scale, kv_heads), head_scales("v_scale", v_scale, kv_heads), strict=True
    )
    out, written = result(work, out, q, shape, {} if out is q else {"q": given["q"]} | caches)
    if step(written) != 1:
        raise ArgumentError(f"out has the strides {written.strides}, but its last must be 1")
    if not written.numel:
        return out
    if not count:
        raise ArgumentError(f"q has {shape[0]} tokens, but page_table has no sequence")

    fields |= {"ranges": _type(ends), "k_scales": scales[0] is not None, "v_scales": scales[1] is not None}
    angle_type, pairs, rows = (_type(angles[0]), angles[0].shape[-1], angles[0].shape[-2]) if angles else (None, 0, 0)
    rotation = Rotation(angle_type, pairs, bool(interleaved), per_token, _type(places), q_weights, k_weights)
    kernel = _kernel(Form(data_type(dtype), shape[-1], **fields), rotation, 2048 // max(power_of_two(shape[-1]), 128))
    arrays, views = zip(*map(along_rows, "qkv", (q, k, v)), strict=True)
    optional = cos, sin, lengths, page_table, query_starts, positions, q_norm, k_norm, *scales
    work.launch(
        kernel,
        *(*arrays, out, k_cache, v_cache, *(0 if each is None else each for each in optional)),
        *(float(eps), float(weight_offset), *factors, count, shape[1], kv_heads, tokens[1], capacity, page_count),
        *(rows, table_pitch, ends.strides[0], *steps, *((0, 0, *places.strides)[-2:] if places else (0, 0))),
        *([stride for each in angles for stride in _angle_strides(each)] or [0] * 4),
        *(stride for each in (*views, written, *caches.values()) for stride in strides(each, paged)),
    )
    return out


def _type(array: View | None) -> DataType | None:
    return None if array is None else data_type(array.dtype.name)


def _check_shapes(given: dict[str, View], caches: dict[str, View], paged: bool) -> int:
    """Gives the number of key heads."""
    q, k, v, keys, values = (each.shape for each in (*given.values(), *caches.values()))
    if paged:
        wanted = "(tokens, heads, size), and both caches (pages, page, key heads, size)"
        fits = len(k) == 3 and len(keys) == 4 and keys[2:] == k[1:]
    else:
        wanted = "(batch, heads, new tokens, size), and both caches (batch, key heads, capacity, size)"
        fits = len(k) == len(keys) == 4 and (*keys[:2], keys[3]) == (*k[:2], k[3])
    if not (fits and k == v and keys == values and len(q) == len(k) and (q[0], *q[2:]) == (k[0], *k[2:])):
        raise ArgumentError(f"q, k and v are {wanted}, not {q}, {k}, {v}, {keys} and {values}")
    check_heads(q[1], k[1], q[-1])
    for name, array in caches.items():
        if step(array) != 1:
            raise ArgumentError(f"{name} has the strides {array.strides}, but its last must be 1")
        for other, source in given.items():
            if overlap(array, source):
                raise ArgumentError(f"{name} overlaps {other}, which blocks would still be reading")
    return k[1]


def _angles(
    cos: Array | None, sin: Array | None, tokens: tuple[int, int], size: int, paged: bool
) -> tuple[tuple[Any, ...], tuple[View, ...]]:
    if cos is None and sin is None:
        return (None, None), ()
    given = {"cos": view("cos", cos), "sin": view("sin", sin)}
    element_type(given, FLOATS)
    shape = given["cos"].shape
    per_token = not paged and shape[:-1] in (tokens, (1, tokens[1]))
    if shape != given["sin"].shape or not (len(shape) == 2 or per_token) or not 0 < 2 * shape[-1] <= size:
        raise ArgumentError(
            f"cos and sin are both (positions, pairs){' or (batch, new tokens, pairs)' * (not paged)}, with 1 to "
            f"{size // 2} pairs, not {shape} and {given['sin'].shape}; of transformers' arrays, pass the first half"
        )
    within_limit("the number of positions", shape[-2])
    arrays, views = zip(along_rows("cos", cos), along_rows("sin", sin), strict=True)
    return arrays, views


def _angle_strides(array: View) -> tuple[int, int]:
    return array.strides[0] if len(array.shape) == 3 and array.shape[0] > 1 else 0, array.strides[-2]


def _norm(name: str, weight: Array | None, size: int) -> tuple[Array | None, DataType | None]:
    if weight is None:
        return None, None
    dtype = _type(shaped(name, weight, FLOATS, (size,)))
    return packed(name, weight)[0], dtype

"""The public attention over contiguous and over paged keys: they check the arrays' shapes, and describe one call."""

from __future__ import annotations

from typing import Any

from warpyard.core import ArgumentError

from ..arrays import Array, view
from ..calls import Work, run
from ..operands import HALVES, element_type
from .call import Call
from .checks import NARROW, Pages, check_heads, index_array


def attention(
    q: Array,
    k: Array,
    v: Array,
    *,
    causal: bool = False,
    scale: float | None = None,
    key_range: Array | None = None,
    window: int | None = None,
    softcap: float | None = None,
    sinks: Array | None = None,
    return_lse: bool = False,
    out: Array | None = None,
    dependent: bool = True,
) -> Any:
    """softmax(scale q k^T) v, for float16 or bfloat16 arrays of shape (batch, heads, length, size).

    The size is a multiple of 8, up to 256. `k` and `v` may have fewer heads than `q`, each then serving a run of its
    heads. A query that sees no key gives zeros.

    Args:
        causal: The last query sees all of its row's keys, and each earlier one sees one fewer.
        scale: By default one over the root of the head size.
        key_range: (batch, 2) integers on the device: each row's first key, and one past its last.
        window: How many keys a causal query sees, its own included.
        softcap: Each scaled score s becomes softcap tanh(s / softcap).
        sinks: (heads,) floats: a logit for each head that joins the softmax and has no value.
        return_lse: Also return the logarithm of each softmax's sum, as float32 (batch, heads, queries).
    """
    return run(prepare, q, k, v, causal, scale, key_range, window, softcap, sinks, return_lse, dependent, out=out)


def paged_attention(
    q: Array,
    k_pages: Array,
    v_pages: Array,
    page_table: Array,
    lengths: Array,
    query_starts: Array | None = None,
    *,
    causal: bool = True,
    scale: float | None = None,
    window: int | None = None,
    softcap: float | None = None,
    sinks: Array | None = None,
    return_lse: bool = False,
    k_scale: Array | float | None = None,
    v_scale: Array | float | None = None,
    out: Array | None = None,
    dependent: bool = True,
) -> Any:
    """Causal attention of `q`, (tokens, heads, size), over a paged cache. The other options are those of `attention`.

    Args:
        k_pages: (pages, page, key heads, size), where a page has a power of two of keys, from 16. It has the type of
            `q`, or an 8-bit float type.
        v_pages: The same for the values.
        page_table: (sequences, most pages) integers: the pages of each sequence, in order.
        lengths: (sequences,) integers: the keys of each sequence, those of its new tokens included.
        query_starts: (sequences + 1,) integers: where each sequence's rows of `q` start. None means one row each.
        k_scale: What the stored keys are multiplied by: a number, or a float32 array of one or of one per key head.
        v_scale: The same for the values.
    """
    options = causal, scale, window, softcap, sinks, return_lse, k_scale, v_scale, dependent
    return run(prepare_paged, q, k_pages, v_pages, page_table, lengths, query_starts, *options, out=out)


def prepare(
    work: Work,
    q: Array,
    k: Array,
    v: Array,
    causal: bool = False,
    scale: float | None = None,
    key_range: Array | None = None,
    window: int | None = None,
    softcap: float | None = None,
    sinks: Array | None = None,
    return_lse: bool = False,
    dependent: bool = True,
    out: Array | None = None,
) -> Any:
    views = {"q": view("q", q), "k": view("k", k), "v": view("v", v)}
    element_type(views, HALVES)
    asking, keys, values = (each.shape for each in views.values())
    if len(asking) != 4 or len(keys) != 4 or keys != values or (asking[0], asking[3]) != (keys[0], keys[3]):
        raise ArgumentError(
            "q is (batch, heads, queries, size) and k and v are both (batch, heads, keys, size), "
            f"not {asking}, {keys} and {values}"
        )
    check_heads(asking[1], keys[1], asking[3])
    call = Call(work, q, k, v, dependent)
    if key_range is not None:
        call.take("ranges", *index_array("key_range", key_range, (asking[0], 2)))
    call.take_options(causal, scale, window, softcap, sinks)
    return call.launch(asking[0], keys[2], return_lse, out)


def prepare_paged(
    work: Work,
    q: Array,
    k_pages: Array,
    v_pages: Array,
    page_table: Array,
    lengths: Array,
    query_starts: Array | None = None,
    causal: bool = True,
    scale: float | None = None,
    window: int | None = None,
    softcap: float | None = None,
    sinks: Array | None = None,
    return_lse: bool = False,
    k_scale: Array | float | None = None,
    v_scale: Array | float | None = None,
    dependent: bool = True,
    out: Array | None = None,
) -> Any:
    asking, stored = view("q", q), {"k_pages": view("k_pages", k_pages), "v_pages": view("v_pages", v_pages)}
    element_type(stored, (element_type({"q": asking}, HALVES), *NARROW))
    pages = Pages(asking, stored["k_pages"], stored["v_pages"], page_table, lengths, query_starts)
    check_heads(asking.shape[1], stored["k_pages"].shape[2], asking.shape[2])
    call = Call(work, q, k_pages, v_pages, dependent)
    call.take_pages(pages)
    call.take_options(causal, scale, window, softcap, sinks)
    call.take_scales(k_scale, v_scale)
    return call.launch(pages.sequences, pages.capacity, return_lse, out)

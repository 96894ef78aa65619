"""`attention`, `paged_attention` and `rotate_and_append`."""

import numbers
from typing import Any

import torch
from torch import Tensor

from ..attn import attention as forward
from ..attn import rotary
from ..attn.backward import call as backward
from ..calls import run
from .common import differentiates, for_inference, into, operator, tensor


def _result_and_lse(q: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return q.new_empty(q.shape), q.new_empty(q.shape[:-1], dtype=torch.float32)


@operator("attention", _result_and_lse)
def _attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    causal: bool,
    scale: float | None,
    key_range: Tensor | None,
    window: int | None,
    softcap: float | None,
    sinks: Tensor | None,
    dependent: bool,
) -> tuple[Tensor, Tensor]:
    return run(forward.prepare, q, k, v, causal, scale, key_range, window, softcap, sinks, True, dependent)


@operator("attention_backward", lambda grad, lse_grad, q, k, v, *_: tuple(x.new_empty(x.shape) for x in (q, k, v)))
def _attention_backward(
    grad: Tensor,
    lse_grad: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    lse: Tensor,
    causal: bool,
    scale: float | None,
    key_range: Tensor | None,
    window: int | None,
    softcap: float | None,
    dependent: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    # The gradient of a sum is one broadcast number, which TMA cannot read.
    grad = grad if all(grad.stride()) else grad.contiguous()
    return run(
        backward.prepare, grad, lse_grad, q, k, v, out, lse, causal, scale, key_range, window, softcap, dependent
    )


@differentiates(_attention, results=(0, 1))
def _(wanted: set[str], grad: Tensor, lse_grad: Tensor, out: Tensor, lse: Tensor, *inputs: Any) -> dict[str, Tensor]:
    q, k, v, *options, sinks, dependent = inputs
    found = dict(zip("qkv", _attention_backward(grad, lse_grad, q, k, v, out, lse, *options, dependent), strict=True))
    if "sinks" in wanted:
        weights = torch.where(lse == -torch.inf, 0.0, torch.exp(sinks.float()[:, None] - lse))
        found["sinks"] = (weights * (lse_grad - (grad.float() * out).sum(-1))).sum((0, 2)).to(sinks.dtype)
    return found


def attention(
    q: Tensor,
    k: Any,
    v: Any,
    *,
    causal: bool = False,
    scale: float | None = None,
    key_range: Any = None,
    window: int | None = None,
    softcap: float | None = None,
    sinks: Any = None,
    return_lse: bool = False,
    out: Any = None,
    dependent: bool = True,
) -> Any:
    options = bool(causal), scale, tensor(key_range), window, softcap, tensor(sinks), dependent
    result, lse = _attention(q, tensor(k), tensor(v), *options)
    return (into(out, result), lse) if return_lse else into(out, result)


def _number_or_tensor(scale: Any) -> tuple[float | None, Tensor | None]:
    return (float(scale), None) if isinstance(scale, numbers.Real) else (None, tensor(scale))


@operator("paged_attention", _result_and_lse)
def _paged_attention(
    q: Tensor,
    k_pages: Tensor,
    v_pages: Tensor,
    page_table: Tensor,
    lengths: Tensor,
    query_starts: Tensor | None,
    sinks: Tensor | None,
    causal: bool,
    scale: float | None,
    window: int | None,
    softcap: float | None,
    k_scale: float | None,
    k_scales: Tensor | None,
    v_scale: float | None,
    v_scales: Tensor | None,
    dependent: bool,
) -> tuple[Tensor, Tensor]:
    scales = k_scale if k_scales is None else k_scales, v_scale if v_scales is None else v_scales
    options = causal, scale, window, softcap, sinks, True, *scales, dependent
    return run(forward.prepare_paged, q, k_pages, v_pages, page_table, lengths, query_starts, *options)


def paged_attention(
    q: Tensor,
    k_pages: Any,
    v_pages: Any,
    page_table: Any,
    lengths: Any,
    query_starts: Any = None,
    *,
    causal: bool = True,
    scale: float | None = None,
    window: int | None = None,
    softcap: float | None = None,
    sinks: Any = None,
    return_lse: bool = False,
    k_scale: Any = None,
    v_scale: Any = None,
    out: Any = None,
    dependent: bool = True,
) -> Any:
    arrays = map(tensor, (q, k_pages, v_pages, page_table, lengths, query_starts, sinks))
    options = bool(causal), scale, window, softcap, *_number_or_tensor(k_scale), *_number_or_tensor(v_scale), dependent
    result, lse = for_inference("paged_attention", _paged_attention, *arrays, *options)
    return (into(out, result), lse) if return_lse else into(out, result)


@operator("rotate_and_append", lambda q, *_: q.new_empty(q.shape), mutates=("k_cache", "v_cache"))
def _rotate_and_append(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cos: Tensor | None,
    sin: Tensor | None,
    k_cache: Tensor,
    v_cache: Tensor,
    lengths: Tensor,
    page_table: Tensor | None,
    query_starts: Tensor | None,
    positions: Tensor | None,
    q_norm: Tensor | None,
    k_norm: Tensor | None,
    eps: float,
    weight_offset: float,
    interleaved: bool,
    k_scale: float | None,
    k_scales: Tensor | None,
    v_scale: float | None,
    v_scales: Tensor | None,
    dependent: bool,
) -> Tensor:
    arrays = q, k, v, cos, sin, k_cache, v_cache, lengths, page_table, query_starts, positions, q_norm, k_norm
    scales = k_scale if k_scales is None else k_scales, v_scale if v_scales is None else v_scales
    return run(rotary.prepare, *arrays, eps, weight_offset, interleaved, *scales, dependent)


def rotate_and_append(
    q: Tensor,
    k: Any,
    v: Any,
    cos: Any,
    sin: Any,
    k_cache: Any,
    v_cache: Any,
    lengths: Any,
    page_table: Any = None,
    query_starts: Any = None,
    *,
    positions: Any = None,
    q_norm: Any = None,
    k_norm: Any = None,
    eps: float = 1e-6,
    weight_offset: float = 0.0,
    interleaved: bool = False,
    k_scale: Any = None,
    v_scale: Any = None,
    out: Any = None,
    dependent: bool = True,
) -> Tensor:
    arrays = q, k, v, cos, sin, k_cache, v_cache, lengths, page_table, query_starts, positions, q_norm, k_norm
    options = eps, weight_offset, interleaved, *_number_or_tensor(k_scale), *_number_or_tensor(v_scale), dependent
    return into(out, for_inference("rotate_and_append", _rotate_and_append, *map(tensor, arrays), *options))

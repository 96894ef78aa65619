"""Gathers the arguments of one forward call, and chooses its kernels."""

from __future__ import annotations

import math
import numbers
from typing import Any

from warpyard.core import ArgumentError
from warpyard.launcher.frontends import View

from ...dtypes import data_type
from ..arrays import Array, view
from ..calls import Work
from ..operands import MAX_EXTENT, packed, result, step, suits_tma, within_limit
from . import kernels
from .checks import FLOATS, Pages, along_rows, head_scales, positive, shaped, strides
from .form import Form, power_of_two
from .tiles import section_size

_POINTERS = ("lse", "sinks", "ranges", "table", "starts", "k_scales", "v_scales")
_MOST_ROWS = 64
"""Of a tile of the decoding kernel."""


def scoring(size: int, causal: bool, scale: Any, window: Any, softcap: Any) -> tuple[dict[str, Any], float, float, int]:
    """The fields of the form that these options set, then the scale, the cap and the window as kernels take them."""
    if window is not None and not (isinstance(window, numbers.Integral) and int(window) > 0):
        raise ArgumentError(f"window must be a positive integer, not {window!r}")
    if window is not None and not causal:
        raise ArgumentError("a window counts back from a query's own key, so it needs causal=True")
    return (
        {"causal": bool(causal), "windowed": window is not None, "capped": softcap is not None},
        positive("scale", size**-0.5 if scale is None else scale),
        1.0 if softcap is None else positive("softcap", softcap),
        min(int(window or 0), MAX_EXTENT),
    )


class Call:
    """Its methods check one group of arguments each, and `launch` comes last."""

    def __init__(self, work: Work, q: Array, k: Array, v: Array, dependent: bool) -> None:
        self.work, self.given = work, {name: view(name, each) for name, each in {"q": q, "k": k, "v": v}.items()}
        self.arrays, self.views = zip(*map(along_rows, "qkv", (q, k, v)), strict=True)
        asking, keys, _ = self.views
        self.paged, self.heads, self.size = len(asking.shape) == 3, asking.shape[1], asking.shape[-1]
        self.kv_heads, self.q_length = keys.shape[1 + self.paged], asking.shape[0 if self.paged else 2]
        self.form: dict[str, Any] = {"dependent": bool(dependent)}
        if keys.dtype != asking.dtype:
            self.form["narrow"] = data_type(keys.dtype.name)
        self.pointers: dict[str, Array] = dict.fromkeys(_POINTERS, 0)
        self.gain, self.pages, self.table_pitch, self.scale_steps = 1.0, 0, 0, (0, 0)

    def take(self, name: str, array: Array, found: View) -> None:
        self.pointers[name], self.given[name], self.form[name] = array, found, data_type(found.dtype.name)

    def take_options(self, causal: bool, scale: Any, window: Any, softcap: Any, sinks: Array | None) -> None:
        fields, self.scale, self.softcap, self.window = scoring(self.size, causal, scale, window, softcap)
        self.form |= fields
        if sinks is not None:
            shaped("sinks", sinks, FLOATS, (self.heads,))
            self.take("sinks", *packed("sinks", sinks))

    def take_pages(self, pages: Pages) -> None:
        self.form["page"], self.pages, self.table_pitch = pages.page, pages.count, pages.table[1].strides[0]
        self.take("table", *pages.table)
        self.take("ranges", *pages.lengths)
        if pages.starts is not None:
            self.take("starts", *pages.starts)

    def take_scales(self, k_scale: Array | float | None, v_scale: Array | float | None) -> None:
        factor, k_scales, k_step = head_scales("k_scale", k_scale, self.kv_heads)
        self.gain, v_scales, v_step = head_scales("v_scale", v_scale, self.kv_heads)
        self.scale, self.scale_steps = positive("scale x k_scale", self.scale * factor), (k_step, v_step)
        for name, array in {"k_scales": k_scales, "v_scales": v_scales}.items():
            if array is not None:
                self.pointers[name], self.form[name] = array, True

    def launch(self, sequences: int, k_length: int, return_lse: bool, out: Array | None) -> Any:
        work, shape = self.work, self.views[0].shape
        within_limit("the number of queries of all heads", math.prod(shape[:-1]))
        within_limit("the number of keys", k_length)
        out, written = result(work, out, self.arrays[0], shape, self.given)
        if step(written) != 1:
            raise ArgumentError(f"out has the strides {written.strides}, but its last must be 1")
        if return_lse:
            self.pointers["lse"] = work.empty(out, shape[:-1], "float32")
        if written.numel and sequences:
            form = Form(data_type(written.dtype.name), self.size, keeps_lse=bool(return_lse), **self.form)
            flat = [stride for each in (*self.views, written) for stride in strides(each, self.paged)]
            sizes = sequences * self.heads, self.heads, self.kv_heads, self.q_length, k_length, self.pages
            queries, fold = self._decoding_tile(form, sequences, k_length)
            group = self.heads // self.kv_heads
            section = self.heads if form.starts else section_size(sizes[0], group, k_length, form.width)
            arguments = (
                *(*self.arrays, out, *self.pointers.values(), self.scale, self.gain, self.softcap, self.window),
                *(*sizes, queries, section, self.table_pitch, *self.scale_steps, *flat),
            )
            if not queries or (form.starts and self.q_length > queries):
                by_tma = self.views[1].numel and not form.narrow and suits_tma([*self.views, written], flat)
                work.launch((kernels.hopper if by_tma else kernels.portable)(form), *arguments)
            if queries:
                tiles = sequences * self.kv_heads * -(-group // fold)
                runs = 1 if self.paged else -(-self.q_length // queries)
                within_limit("the number of blocks of 32 keys that all tiles read", tiles * runs * (k_length // 32 + 2))
                work.launch(kernels.decoding(form, queries, fold, sequences == 1 or not form.ranges), *arguments)
        return (out, self.pointers["lse"]) if return_lse else out

    def _decoding_tile(self, form: Form, sequences: int, k_length: int) -> tuple[int, int]:
        """The queries and the heads of a tile of the decoding kernel; no queries if it is not used."""
        most_rows = _MOST_ROWS if form.width <= 128 else _MOST_ROWS // 2
        fold = min(power_of_two(self.heads // self.kv_heads), most_rows)
        most = most_rows // fold
        if form.starts:  # Any sequence may have a few queries, and all may have if their mean is small.
            mean = power_of_two(-(-self.q_length // sequences))
            return max(mean if mean <= most else 1, 16 // fold), fold
        count = 1 if self.paged else self.q_length
        # Even many queries are better split along their keys than left to a few multiprocessors.
        scarce = sequences * self.heads * -(-count // 128) <= 32 and k_length >= 16 * count
        return (min(power_of_two(count), most) if count <= 16 or scarce else 0), fold

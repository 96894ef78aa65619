"""Checks of the arguments that attention and the writing of its caches share."""

from __future__ import annotations

import numbers
from collections.abc import Sequence

from warpyard.core import ArgumentError
from warpyard.launcher.frontends import View

from ..arrays import Array, view
from ..operands import HALVES, element_type, packed, step, within_limit
from .form import SMALLEST_PAGE

INDICES = ("int32", "int64")
FLOATS = (*HALVES, "float32")
NARROW = ("float8_e4m3", "float8_e5m2")
LARGEST_SIZE = 256


def check_heads(heads: int, kv_heads: int, size: int) -> None:
    if size % 8 or not 0 < size <= LARGEST_SIZE:
        raise ArgumentError(
            f"the head size is {size}, but must be a multiple of 8 up to {LARGEST_SIZE}; "
            "pad a smaller one with zeros, and give the scale"
        )
    if heads and (kv_heads == 0 or heads % kv_heads):
        raise ArgumentError(f"the {heads} heads of q must be a multiple of the {kv_heads} heads of k and v")


def positive(name: str, value: object) -> float:
    if not (isinstance(value, numbers.Real) and 1e-30 < float(value) < 1e30):
        raise ArgumentError(f"{name} must be a positive number between 1e-30 and 1e30, not {value!r}")
    return float(value)


def along_rows(name: str, array: Array) -> tuple[Array, View]:
    """The array, or a copy if its last axis has gaps."""
    found = view(name, array)
    return (array, found) if step(found) == 1 else packed(name, array)


def strides(array: View, paged: bool = False) -> list[int]:
    """Of batches, heads and rows. That of an axis of one element is never used, so it is made to suit TMA."""
    found = [stride if extent > 1 else 128 for extent, stride in zip(array.shape[:-1], array.strides, strict=False)]
    return [[128, *found][-3], found[-1], found[-2]] if paged else found


def shaped(name: str, array: Array, types: Sequence[str], shape: tuple[int, ...]) -> View:
    found = view(name, array)
    element_type({name: found}, types)
    if found.shape != shape:
        raise ArgumentError(f"{name} must have the shape {shape}, not {found.shape}")
    return found


def index_array(name: str, array: Array, shape: tuple[int, ...]) -> tuple[Array, View]:
    shaped(name, array, INDICES, shape)
    return packed(name, array)


def head_scales(name: str, scale: Array | float | None, kv_heads: int) -> tuple[float, Array | None, int]:
    """A number, and an array with the distance between its heads. The scale is the product of the two."""
    if scale is None or isinstance(scale, numbers.Real):
        return 1.0 if scale is None else positive(name, scale), None, 0
    found = view(name, scale)
    if found.dtype.name != "float32" or (found.numel != 1 and found.shape != (kv_heads,)):
        raise ArgumentError(
            f"{name} must be a number, or float32 with one element or of shape ({kv_heads},), "
            f"not {found.dtype} of shape {found.shape}"
        )
    return 1.0, packed(name, scale)[0], int(found.numel > 1)


class Pages:
    """A paged cache and the arrays that say whose its pages are, checked against the queries."""

    def __init__(self, q: View, k: View, v: View, table: Array, lengths: Array, starts: Array | None) -> None:
        if len(q.shape) != 3 or len(k.shape) != 4 or k.shape != v.shape or q.shape[2] != k.shape[3]:
            raise ArgumentError(
                "q is (tokens, heads, size) and the pages of keys and of values are both (pages, page, heads, size), "
                f"not {q.shape}, {k.shape} and {v.shape}"
            )
        self.count, self.page = k.shape[:2]
        if self.page < SMALLEST_PAGE or self.page & (self.page - 1):
            raise ArgumentError(f"a page has {self.page} keys; use a power of two from {SMALLEST_PAGE}")
        listed = view("page_table", table)
        element_type({"page_table": listed}, INDICES)
        if len(listed.shape) != 2:
            raise ArgumentError(f"page_table is (sequences, most pages), not {listed.shape}")
        self.sequences, self.capacity = listed.shape[0], listed.shape[1] * self.page
        within_limit("the number of pages", self.count)
        within_limit("the number of keys in a row of page_table", self.capacity)
        if starts is None and q.shape[0] != self.sequences:
            raise ArgumentError(
                f"q has {q.shape[0]} tokens for {self.sequences} sequences; give query_starts unless each has one"
            )
        self.table = (table, listed) if step(listed) == 1 else packed("page_table", table)
        self.lengths = index_array("lengths", lengths, (self.sequences,))
        self.starts = None if starts is None else index_array("query_starts", starts, (self.sequences + 1,))

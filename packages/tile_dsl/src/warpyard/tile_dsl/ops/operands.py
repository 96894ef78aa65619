"""Checks and stride arithmetic that the operators share."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence

from warpyard.core import ArgumentError, Target
from warpyard.launcher.frontends import View, devices, settings

from .arrays import Array, contiguous, overlap, require, view
from .calls import Work

HALVES = ("float16", "bfloat16")
MAX_EXTENT = 1 << 30


def element_type(arrays: Mapping[str, View], allowed: Sequence[str]) -> str:
    """The one type that all the arrays have."""
    (first, dtype), *others = ((name, array.dtype.name) for name, array in arrays.items())
    if dtype not in allowed:
        raise ArgumentError(f"{first} has type {dtype}; convert it to {' or '.join(allowed)}")
    for name, other in others:
        if other != dtype:
            raise ArgumentError(f"{name} has type {other}, but {first} has {dtype}; convert one of them")
    return dtype


def within_limit(what: str, count: int) -> None:
    if count > MAX_EXTENT:
        raise ArgumentError(f"{what} is {count}; the limit is {MAX_EXTENT}")


def pitch(array: View) -> int | None:
    """The distance between rows when all axes but the last are taken as one, or None if it varies."""
    axes = [(extent, stride) for extent, stride in zip(array.shape[:-1], array.strides, strict=False) if extent > 1]
    if array.numel == 0 or not axes:
        return -(-array.shape[-1] // 8) * 8  # Never used, so it may as well suit the widest accesses.
    even = all(outer == extent * inner for (_, outer), (extent, inner) in itertools.pairwise(axes))
    return axes[-1][1] if even else None


def step(array: View) -> int:
    """The distance between neighbours in a row."""
    return array.strides[-1] if array.shape[-1] > 1 and array.numel else 1


def packed(name: str, array: Array) -> tuple[Array, View]:
    """A contiguous copy, for strides that no kernel follows."""
    array, found = contiguous(name, array)
    if not found.contiguous:
        raise ArgumentError(f"{name} has the strides {found.strides}, which this operator cannot follow; copy it")
    return array, found


def result(
    work: Work, out: Array | None, like: Array, shape: Sequence[int], inputs: Mapping[str, View]
) -> tuple[Array, View]:
    """The caller's `out`, checked, or a new array."""
    if out is None:
        out = work.empty(like, shape)
        return out, view("out", out)
    found = view("out", out)
    require("out", found, view("the input", like).dtype.name, tuple(shape))
    for name, array in inputs.items():
        if overlap(found, array):
            raise ArgumentError(f"out overlaps {name}, which blocks would still be reading; give it memory of its own")
    reach = 1
    for stride, extent in sorted((abs(s), e) for s, e in zip(found.strides, shape, strict=True) if e > 1):
        if stride < reach and found.numel:
            raise ArgumentError(f"out has the strides {found.strides}, under which elements may share memory")
        reach += stride * (extent - 1)
    return out, found


def target_of(array: View) -> Target:
    """What a kernel that takes this array is compiled for."""
    return settings.target() or devices.holding(array.device).target


def suits_tma(arrays: Sequence[View], pitches: Sequence[int]) -> bool:
    """Whether the target is sm_90a, and every row of these 16-bit arrays starts at a multiple of 16 bytes."""
    aligned = all(array.address % 16 == 0 for array in arrays) and all(p > 0 and p % 8 == 0 for p in pitches)
    return target_of(arrays[0]).name == "sm_90a" and aligned

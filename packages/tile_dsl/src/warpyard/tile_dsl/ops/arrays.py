"""What the operators do with the caller's arrays, which may belong to torch, NumPy or any DLPack library."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np

from warpyard import core, launcher
from warpyard.core import ArgumentError
from warpyard.launcher.frontends import View, instance_of, is_array, view_of

Array = Any


def is_torch(array: Array) -> bool:
    return instance_of(array, "torch", "Tensor")


def library(array: Array) -> ModuleType:
    """torch or NumPy, for code that uses only the functions which they spell alike."""
    return sys.modules["torch"] if is_torch(array) else np


def computable(name: str, array: Array) -> Array:
    """A torch tensor where it lies, or any other array as NumPy on the host."""
    if is_torch(array):
        return array.detach()
    if isinstance(array, np.ndarray):
        return array
    if is_array(array):
        return launcher.to_numpy(array)
    raise ArgumentError(f"{name} must be an array, not {type(array).__name__}")


def convert(array: Array, dtype: str, like: Array = None) -> Array:
    """A torch or NumPy array with another element type, in the library and on the device of `like`."""
    like = array if like is None else like
    if is_torch(like):
        torch = sys.modules["torch"]
        source = array if is_torch(array) else torch.from_numpy(np.array(array, dtype))
        return source.to(like.device, getattr(torch, dtype))
    if is_torch(array):
        return convert(array, dtype).cpu().numpy()
    return array.astype(core.dtype(dtype).numpy, copy=False)


def empty_like(array: Array, shape: Sequence[int], dtype: str | None = None) -> Array:
    """A new array with the library and device of another, and by default its type."""
    if is_torch(array):
        return array.new_empty(shape, dtype=dtype and getattr(sys.modules["torch"], dtype))
    if isinstance(array, np.ndarray):
        return np.empty(shape, core.dtype(dtype).numpy if dtype else array.dtype)
    like = view("the array", array)
    return launcher.empty(shape, dtype or like.dtype, "emulator" if like.device is None else like.device)


def view(name: str, array: Array) -> View:
    found = view_of(array) if is_torch(array) or is_array(array) else None
    if not isinstance(found, View):
        raise ArgumentError(f"{name} must be an array, not {type(array).__name__}")
    return found


def contiguous(name: str, array: Array) -> tuple[Array, View]:
    """An input and its view. One of torch or NumPy is copied if it has gaps; the launcher refuses any other."""
    found = view(name, array)
    if found.contiguous or not (is_torch(array) or isinstance(array, np.ndarray)):
        return array, found
    copy = array.contiguous() if is_torch(array) else np.ascontiguousarray(array)
    return copy, view(name, copy)


def require(name: str, array: View, dtype: str, shape: tuple[int, ...]) -> None:
    if array.dtype.name != dtype or array.shape != shape:
        raise ArgumentError(f"{name} must be {dtype} of shape {shape}, not {array.dtype} of shape {array.shape}")


def overlap(a: View, b: View) -> bool:
    (a_low, a_high), (b_low, b_high) = a.span, b.span
    return a.device == b.device and max(a.address + a_low, b.address + b_low) < min(
        a.address + a_high, b.address + b_high
    )

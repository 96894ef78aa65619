"""What a kernel may know of an array."""

from __future__ import annotations

import math
from collections.abc import Sequence

from . import dtypes
from .errors import ArgumentError

MAX_ALIGNMENT = 256
"""Alignment beyond this many bytes is not told apart."""


def row_major_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(max(extent, 1) for extent in shape[axis + 1 :]) for axis in range(len(shape)))


class ArraySpec:
    """Shape, element type, strides (in elements) and address.

    With only the first two it describes a fresh contiguous array, which is all that `Kernel.build` needs.
    """

    __slots__ = ("address", "dtype", "shape", "strides")

    def __init__(
        self, shape: int | Sequence[int], dtype: object, strides: Sequence[int] | None = None, address: int = 0
    ) -> None:
        self.shape = tuple(map(int, shape)) if isinstance(shape, Sequence) else (int(shape),)
        self.dtype = dtypes.dtype(dtype)
        self.strides = row_major_strides(self.shape) if strides is None else tuple(map(int, strides))
        self.address = address
        if min(self.shape, default=0) < 0 or len(self.strides) != len(self.shape):
            raise ArgumentError(f"no array has shape {self.shape} and strides {self.strides}")

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def numel(self) -> int:
        return math.prod(self.shape)

    @property
    def alignment(self) -> int:
        """The largest power of two, up to `MAX_ALIGNMENT`, that divides the address."""
        return math.gcd(self.address, MAX_ALIGNMENT)

    @property
    def contiguous(self) -> bool:
        wanted = row_major_strides(self.shape)
        return not self.numel or all(n == 1 or a == b for n, a, b in zip(self.shape, self.strides, wanted, strict=True))

    @property
    def span(self) -> tuple[int, int]:
        """Byte offsets from `address` of the lowest element, and of the end of the highest."""
        if not self.numel:
            return 0, 0
        reaches = [(extent - 1) * stride for extent, stride in zip(self.shape, self.strides, strict=True)]
        low, high = sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches)
        return low * self.dtype.itemsize, (high + 1) * self.dtype.itemsize

    def __repr__(self) -> str:
        text = f"{self.dtype}[{', '.join(map(str, self.shape))}]"
        if not self.contiguous:
            text += f" with strides {self.strides}"
        return text + (f" aligned to {self.alignment} bytes" if self.alignment < 16 else "")

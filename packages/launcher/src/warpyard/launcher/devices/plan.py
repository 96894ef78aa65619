"""What a device is asked to launch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from warpyard.core import Argument, ArraySpec, TensorMapFields, Variant

Int3 = tuple[int, int, int]


class StructValue(bytes):
    """A struct's bytes, with the arrays that its pointers point to."""

    views: tuple[ArraySpec, ...] = ()


@dataclass(frozen=True)
class Scratch:
    nbytes: int
    zeroed: bool


@dataclass(frozen=True)
class Plan:
    variant: Variant
    grid: Int3
    block: Int3
    cluster: Int3
    shared: int
    params: tuple[bytes | Scratch | TensorMapFields, ...]
    arguments: Mapping[str, Any]
    signature: Sequence[Argument]

    @property
    def is_empty(self) -> bool:
        return 0 in self.grid

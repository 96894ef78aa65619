"""What an attention kernel must know about a call when it is compiled."""

from __future__ import annotations

from dataclasses import dataclass, fields

from ...dtypes import DataType

SMALLEST_PAGE = 16


def power_of_two(count: int) -> int:
    return 1 << max(count - 1, 0).bit_length()


@dataclass(frozen=True, repr=False)
class Form:
    """A field that holds a type is None if the call has no such array."""

    dtype: DataType
    size: int
    causal: bool = False
    windowed: bool = False
    capped: bool = False
    sinks: DataType | None = None
    keeps_lse: bool = False
    ranges: DataType | None = None
    """Of `key_range`, or of the lengths of paged sequences."""
    page: int = 0
    """Keys in a page; 0 if the keys are contiguous."""
    table: DataType | None = None
    starts: DataType | None = None
    narrow: DataType | None = None
    """The 8-bit type of the pages."""
    k_scales: bool = False
    v_scales: bool = False
    dependent: bool = True

    def __repr__(self) -> str:
        """It is part of the tuning key, so a field that is added later must not change it."""
        return " ".join(f"{f.name}={getattr(self, f.name)}" for f in fields(self) if getattr(self, f.name) != f.default)

    @property
    def stored(self) -> DataType:
        """The type of the keys and the values."""
        return self.narrow or self.dtype

    @property
    def width(self) -> int:
        """The head size as tiles have it. The columns that it adds are read as zeros and never stored."""
        return -(-self.size // 32) * 32

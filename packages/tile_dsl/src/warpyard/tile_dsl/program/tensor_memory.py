"""Tensors in Blackwell's tensor memory."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ..dtypes import DataType, int32
from ..layout.indexing import row_major_strides
from ..layout.tensor_memory import CELL_BITS, LANE_STEP, LANES, TMemoryLayout
from .errors import ScriptError, Where
from .scalar import Const, Scalar, Var, cast, constant, variables, wrap
from .tensor import MemoryTensor

_LANE_COUNTS = (32, 64, LANES)


class TMemoryTensor(MemoryTensor):
    """Axis 0 runs over lanes, and the others over columns, row-major. Fields of its own are read from `root`."""

    kind, space = "tensor in tensor memory", "tensor"

    def __init__(self, dtype: DataType, shape: Sequence[int], origin: Var | TMemoryTensor, cta_group: int) -> None:
        super().__init__(dtype, shape)
        if self.rank < 2 or shape[0] not in _LANE_COUNTS:
            raise ScriptError(f"{self!r} needs two axes or more, and the first must be 32, 64 or 128 lanes")
        if 128 % dtype.nbits or shape[-1] * dtype.nbits % CELL_BITS:
            raise ScriptError(f"the elements of {self!r} must divide 128 bits, and its last axis fill 32-bit cells")
        self.origin = origin
        """The address that `alloc` gave, or the view whose cells this has under another type."""
        self.cta_group = cta_group
        self.element_bits = dtype.nbits
        """Of the room that an element has. The tensor core gives each float16 result a whole cell."""
        self.freed_at: Where | None = None
        self.freed_in: Any = None

    @property
    def owner(self) -> TMemoryTensor:
        """The tensor that was allocated, however many views lie between."""
        origin = self.root.origin
        return origin.owner if isinstance(origin, TMemoryTensor) else self.root

    @property
    def cells(self) -> int:
        """In each lane."""
        return math.prod(self.shape[1:]) * self.root.element_bits // CELL_BITS

    @property
    def is_padded(self) -> bool:
        return self.root.element_bits != self.dtype.nbits

    @property
    def layout(self) -> TMemoryLayout:
        root = self.root
        strides = (0, *row_major_strides(root.shape[1:]))
        outer = root.origin.layout.lane_offset if isinstance(root.origin, TMemoryTensor) else 0
        return TMemoryLayout(self.shape, tuple(strides[axis] for axis in self.dims), outer + constant(self.offsets[0]))

    @property
    def first_element(self) -> Scalar:
        """Its place along a lane of the root."""
        strides = row_major_strides(self.root.shape[1:])
        return wrap(sum(cast(start, int32) * stride for start, stride in zip(self.offsets[1:], strides, strict=True)))

    def address(self, element: Any = 0) -> Scalar:
        """Of the cell that holds this element of the first lane."""
        origin, bits, place = self.root.origin, self.root.element_bits, self.first_element + element
        column = place * (bits // CELL_BITS) if bits >= CELL_BITS else place // (CELL_BITS // bits)
        base = origin.address() if isinstance(origin, TMemoryTensor) else origin
        return base + (constant(self.offsets[0]) * LANE_STEP + column)

    @property
    def variables(self) -> list[Var]:
        """Those that its address depends on."""
        return variables(self.address())

    def view(self, offsets: Sequence[Any], dims: Sequence[int], shape: Sequence[Any]) -> Any:
        if len(dims) < 2 or list(dims) != sorted(dims) or (dims[0], dims[-1]) != (0, self.rank - 1):
            raise ScriptError(f"a view of {self!r} must keep its first and last axes, and the order of the axes")
        lane = wrap(offsets[0])
        if not isinstance(lane, Const) or lane.value % 32 or shape[0] not in _LANE_COUNTS:
            raise ScriptError(f"a view of {self!r} takes 32, 64 or 128 lanes, from a constant multiple of 32")
        for axis, start in enumerate(map(wrap, offsets)):
            first, span = getattr(start, "value", 0), shape[list(dims).index(axis)] if axis in dims else 1
            if first < 0 or first + span > self.shape[axis]:
                raise ScriptError(f"a view of shape {list(shape)} at {list(offsets)} does not fit in {self!r}")
        return super().view(offsets, dims, shape)

    def __setitem__(self, key: Any, value: Any) -> None:
        raise ScriptError(f"the elements of {self!r} cannot be assigned; use self.tcgen05.store")

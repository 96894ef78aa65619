"""Operands that an asynchronous tensor core reads from shared memory, through matrix descriptors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from ..codegen import Emitter
from ..layout import LayoutOperationError, SharedLayout
from ..layout.descriptors import Descriptor, describe_operand
from ..program import Instruction, SharedTensor
from .async_views import cost_or_refusal, layouts_along, require_alignment, window_layout


class MatrixReader(Instruction):
    """Its shared operands are seen as (M or N, K)."""

    proxy = "async"
    transposes: ClassVar[tuple[int, ...]] = (2,)
    """The bytes in an element of those operands that may have M or N contiguous."""
    version: ClassVar[int] = 0
    """Of the descriptors."""

    def cut(self, view: SharedTensor) -> tuple[int, int]:
        """Among how many warp groups the rows of an operand are shared out, and how many one instruction reads."""
        raise NotImplementedError

    def describe(self, view: SharedTensor) -> tuple[Descriptor, SharedLayout]:
        parts, rows = self.cut(view)
        layout = window_layout(self.facts, view, parts)
        descriptor = describe_operand(layout, view.dtype.nbytes, rows, self.transposes)
        require_alignment(self.facts, view, 16)
        if self.facts.divisor(view.offsets[view.dims[descriptor.transposed]]) % 8:
            raise LayoutOperationError("a slice for the tensor core must start at a multiple of 8 rows")
        return descriptor, layout

    def shared_candidates(self, tensor: SharedTensor) -> Sequence[Any]:
        turned = layouts_along(tensor, 0)[1:] if tensor.dtype.nbytes in self.transposes else []
        return layouts_along(tensor, 1)[1:] + turned

    def shared_cost(self, tensor: SharedTensor) -> float:
        """Narrow swizzles conflict in the banks. A tensor that keeps its own last axis contiguous is preferred."""

        def cost() -> float:
            descriptor, _ = self.describe(tensor)
            permuted = tensor.dims[not descriptor.transposed] != tensor.root.rank - 1
            return tensor.size / 512 * 128 / (descriptor.swizzle or 16) + permuted

        return cost_or_refusal(self, tensor, cost)

    def descriptors(self, out: Emitter, view: SharedTensor) -> tuple[Callable[[int, int], tuple[str, str]], int]:
        """A function from (row, k) to the descriptor of that block, and whether the operand is transposed."""
        descriptor, layout = self.describe(view)
        row = (out.block_warp - out.group.begin // 32) // 4 * layout.shape[0] if self.cut(view)[0] > 1 else 0
        # Constant offsets stay out of the masked address, so that slices of one stage share it and cost one addition.
        place, whole, nbytes = view.root_indices([row, 0]), view.root.root_layout, view.dtype.nbytes
        known = [out.facts.value(index) for index in place]
        moving = whole.offset(*(index if value is None else 0 for index, value in zip(place, known, strict=True)))
        start = out.expr(out.shared_start(view.root) + moving * nbytes)
        base, bits = out.temp("u64", hint="descriptor"), ("l", f"(u64)(((u32){start} & 0x3ffffu) >> 4)")
        rest = descriptor.bits | self.version << 46
        out.asm(f"add.u64 %0, %1, {rest:#x};", [("=l", base)], [bits], pure=True)  # Opaque, or + becomes |.
        fixed = whole.offset(*(value or 0 for value in known))

        def at(row: int, k: int) -> tuple[str, str]:
            return "l", f"{base} + {(fixed + layout.offset(row, k)) * nbytes >> 4}"

        return at, int(descriptor.transposed)

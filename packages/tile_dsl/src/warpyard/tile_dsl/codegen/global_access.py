"""Moving a tile between registers and global memory: how wide the accesses can be, and which need a mask.

Offsets are computed in 64 bits. A widening multiply-add is one instruction, and every address needs one anyway.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ..layout import RegisterLayout
from ..program import Facts, GlobalTensor, Scalar, distribution
from ..program.scalar import advance, conjunction, widen, wrap
from . import transfers
from .emitter import Emitter
from .registers import Registers, join_bits
from .shared_access import chunk, fill, reordered


def element_offset(view: GlobalTensor, indices: Sequence[Any]) -> Scalar:
    """From `view.pointer`, in elements."""
    layout, place = view.root.root_layout, [widen(at) for at in view.root_indices(indices)]
    if layout.strides is None:
        return widen(layout(*place))
    return widen(sum(at * widen(stride) for at, stride in zip(place, layout.strides, strict=True)))


class GlobalWindow:
    """The part of `view` that starts at `starts`, with `shape`, whose axis k runs along `dims[k]`."""

    def __init__(
        self,
        facts: Facts,
        view: GlobalTensor,
        starts: Sequence[Scalar],
        dims: Sequence[int],
        shape: Sequence[int],
        checked: bool = True,
    ) -> None:
        self.facts, self.view, self.starts, self.dims, self.shape = facts, view, starts, list(dims), shape
        self.nbits = view.dtype.nbits
        self.spans = [shape[self.dims.index(axis)] if axis in self.dims else 1 for axis in range(view.rank)]
        self.below = [checked and not facts.at_most(0, start) for start in starts]
        self.beyond = [
            checked and not facts.at_most(start + span, extent)
            for start, span, extent in zip(starts, self.spans, view.shape, strict=True)
        ]
        strides = view.strides
        unit = [k for k, axis in enumerate(dims) if strides and shape[k] > 1 and facts.value(strides[axis]) == 1]
        self.axis = unit[-1] if unit else None
        """The axis of the tile that is contiguous in memory."""

    def width(self, run: int, whole: bool = False) -> int:
        """The widest access, in bits, for threads that hold `run` neighbours; 0 for one sub-byte element at a time.

        An access must be wholly in or out of bounds, unless the caller vouches that the `whole` run is in.
        """
        if self.axis is None:
            return self.nbits if self.nbits >= 8 else 0
        facts, along = self.facts, self.dims[self.axis]
        strides = [facts.divisor(self.view.strides[a]) for a in self.dims if a != along and self.spans[a] > 1]  # type: ignore[index]
        aligned = math.gcd(facts.divisor(element_offset(self.view, self.starts)), *strides) * self.nbits
        aligned = math.gcd(aligned, 8 * facts.divisor(self.view.pointer))
        if not whole and (self.below[along] or self.beyond[along]):
            run = math.gcd(run, facts.divisor(self.starts[along]))
            run = math.gcd(run, facts.divisor(self.view.shape[along])) if self.beyond[along] else run
        widths = (width for width in transfers.WIDTHS if aligned % width == 0 and run * self.nbits % width == 0)
        return max(next(widths, 0), self.nbits if self.nbits >= 8 else 0)

    def run(self, width: int) -> int:
        return (math.lcm(width, self.nbits) or self.nbits) // self.nbits

    def widest_run(self) -> int:
        return 1 if self.axis is None else self.run(self.width(self.shape[self.axis], whole=True))

    def default_layout(self, threads: int, run: int | None = None) -> RegisterLayout:
        return distribution.spread(
            self.shape, threads, -1 if self.axis is None else self.axis, run or self.widest_run()
        )

    def ordered(self, layout: RegisterLayout) -> tuple[RegisterLayout, int]:
        return (layout, 1) if self.axis is None else distribution.run_first(layout, self.axis)

    def places(
        self, out: Emitter, layout: RegisterLayout, run: int, whole: bool = False
    ) -> Iterator[tuple[Scalar, Scalar, Scalar]]:
        """For every `run` slots: an address, an element offset from it, and whether that is in bounds."""
        first = [widen(start) if out.program.wide else start for start in self.starts]
        for axis, at in zip(self.dims, distribution.position(layout, out.thread), strict=True):
            first[axis] = out.let(first[axis] + at, "at")
        view, strides = self.view, self.view.strides
        base, origin = view.pointer, out.let(element_offset(view, first), "offset") if strides is not None else wrap(0)
        if strides is not None and self.nbits >= 8:
            base, origin = out.let(advance(base, origin * (self.nbits // 8)), "address"), wrap(0)
        inside: dict[tuple[int, int], Scalar] = {}
        trusted = self.dims[self.axis] if whole and self.axis is not None else None
        for position in layout.slot_table[::run]:
            steps = [0] * view.rank
            for axis, step in zip(self.dims, position, strict=True):
                steps[axis] = step
            for axis, step in enumerate(steps):
                if (axis, step) not in inside:
                    at = first[axis] + step
                    tests = [not self.below[axis] or at >= 0, not self.beyond[axis] or at < view.shape[axis]]
                    inside[axis, step] = out.let(conjunction([] if axis == trusted else tests), "inside")
            if strides is None:
                offset = element_offset(view, [a + b for a, b in zip(first, steps, strict=True)])
            else:
                offset = origin + sum(widen(stride) * step for stride, step in zip(strides, steps, strict=True) if step)
            yield base, offset, conjunction(inside[pair] for pair in enumerate(steps))

    def address(self, base: Scalar, offset: Scalar) -> Scalar:
        return advance(base, offset * (self.nbits // 8) if self.nbits >= 8 else offset * self.nbits // 8)

    def load(self, out: Emitter, layout: RegisterLayout, registers: Registers, hint: str = "") -> None:
        order, run = self.ordered(layout)

        def move(width: int, whole: bool) -> None:
            if not width:
                places = self.places(out, layout, 1)
                values = [transfers.load_element(out, base, at, self.view.dtype, mask) for base, at, mask in places]
                return registers.set([out.expr(value) for value in values])
            pieces = []
            for base, offset, mask in self.places(out, order, self.run(width), whole):
                for at in range(0, self.run(width) * self.nbits, width):
                    pieces += transfers.load(out, advance(self.address(base, offset), at // 8), width, mask, hint=hint)
            return fill(registers, layout, order, join_bits(pieces))

        self._choose(out, run, move)

    def store(self, out: Emitter, layout: RegisterLayout, registers: Registers, hint: str = "") -> None:
        order, run = self.ordered(layout)

        def move(width: int, whole: bool) -> None:
            if not width:
                for slot, (base, offset, mask) in enumerate(self.places(out, layout, 1)):
                    transfers.store_element(out, base, offset, self.view.dtype, registers.get(slot), mask)
                return
            source, bits = reordered(registers, layout, order), self.run(width) * self.nbits
            for access, (base, offset, mask) in enumerate(self.places(out, order, self.run(width), whole)):
                for at in range(0, bits, width):
                    address = advance(self.address(base, offset), at // 8)
                    transfers.store(out, address, width, chunk(source, access * bits + at, width), mask, hint)

        with out.only_if(distribution.copy_number(layout, out.thread, out.group.size) == 0):
            self._choose(out, run, move)

    def _choose(self, out: Emitter, run: int, move: Callable[[int, bool], None]) -> None:
        """Where only a ragged end stands in the way of wide accesses, the tiles before it still get them."""
        narrow, wide = self.width(run), self.width(run, whole=True)
        if narrow == wide or self.axis is None:
            return move(narrow, False)
        along = self.dims[self.axis]
        start = self.starts[along]
        with out.block(f"if ({out.expr((start >= 0) & (start + self.spans[along] <= self.view.shape[along]))})"):
            move(wide, True)
        with out.block("else"):
            move(narrow, False)

"""Global accesses whose coordinates along some axes come from tiles of indices."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence

from ..layout import RegisterLayout
from ..program import Code, Facts, GlobalTensor, RegisterTensor, Scalar, Var, distribution
from ..program.scalar import advance, conjunction, index, widen, wrap
from .emitter import Emitter
from .global_access import GlobalWindow, element_offset


class IndexedWindow(GlobalWindow):
    """Along each axis of `indices`, an element lies where that tile says, which broadcasts to `shape`.

    Runs are as wide as in a plain window, unless an index is `varying` along the contiguous axis of the tile.
    """

    def __init__(
        self,
        facts: Facts,
        view: GlobalTensor,
        starts: Sequence[Scalar],
        dims: Sequence[int],
        shape: Sequence[int],
        indices: Mapping[int, RegisterTensor],
        varying: Collection[int],
        checked: bool = True,
    ) -> None:
        unknown = [Var("", wrap(0).dtype) if axis in indices else start for axis, start in enumerate(starts)]
        super().__init__(facts, view, unknown, dims, shape, checked)
        self.indices = indices
        if self.axis is not None and (self.axis in varying or self.dims[self.axis] in indices):
            self.axis = None

    def _index(self, out: Emitter, tile: RegisterTensor, position: Sequence[int]) -> str:
        place = tuple(at if extent > 1 else 0 for at, extent in zip(position, tile.shape, strict=True))
        return out.registers(tile).get(distribution.slot_numbers(tile.layout)[place])

    def places(
        self, out: Emitter, layout: RegisterLayout, run: int, whole: bool = False
    ) -> Iterator[tuple[Scalar, Scalar, Scalar]]:
        first = [widen(start) if out.program.wide else start for start in self.starts]
        for axis, at in zip(self.dims, distribution.position(layout, out.thread), strict=True):
            if axis not in self.indices:
                first[axis] = out.let(first[axis] + at, "at")
        view, strides = self.view, self.view.strides if self.nbits >= 8 else None
        trusted = self.dims[self.axis] if whole and self.axis is not None else None
        rows: dict[tuple[str, ...], tuple[list[Scalar], Scalar]] = {}
        for position in layout.slot_table[::run]:
            held = tuple(self._index(out, tile, position) for tile in self.indices.values())
            if held not in rows:
                row = list(first)
                for (axis, tile), text in zip(self.indices.items(), held, strict=True):
                    row[axis] = out.let(index(Code(text, tile.dtype)), "index")
                nbytes = element_offset(view, row) * (self.nbits // 8) if strides else 0
                rows[held] = row, out.let(advance(view.pointer, nbytes), "address")
            (row, base), steps = rows[held], [0] * view.rank
            for axis, step in zip(self.dims, position, strict=True):
                steps[axis] = 0 if axis in self.indices else step
            place = [at + step for at, step in zip(row, steps, strict=True)]
            tests = [at >= 0 for axis, at in enumerate(place) if self.below[axis] and axis != trusted]
            tests += [at < view.shape[axis] for axis, at in enumerate(place) if self.beyond[axis] and axis != trusted]
            if strides:
                offset = wrap(sum(widen(stride) * step for stride, step in zip(strides, steps, strict=True) if step))
            else:
                offset = element_offset(view, place)
            yield base, offset, conjunction(tests)

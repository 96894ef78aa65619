"""Shared tensors: making them, reshaping them, loading and storing."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ..codegen import Emitter
from ..codegen.shared_access import SharedAccess
from ..dtypes import DataType
from ..layout import LayoutOperationError, SharedLayout, shared_reshape, shared_row_major
from ..program import (
    Instruction,
    Layouts,
    RegisterTensor,
    ScriptError,
    SharedTensor,
    Tensor,
    add,
    checks,
    current,
    distribution,
    instruction,
)
from .elementwise import converted
from .layouts import annotate_layout, root_layout


class Bookkeeping(Instruction):
    """It counts as a use of its tensors, so that none moves across it, but touches no memory."""

    repeatable = False

    def emit(self, out: Emitter) -> None:
        pass


class AllocateShared(Bookkeeping):
    def creates(self, tensor: Tensor) -> bool:
        return True


class FreeShared(Bookkeeping):
    pass


class ReshapeShared(Bookkeeping):
    """A second tensor in the memory of a view: the same elements in row-major order, or else just its bytes."""

    def __init__(self, parent: SharedTensor, result: SharedTensor, same_elements: bool) -> None:
        super().__init__([parent], [result])
        result.parent, self.same_elements = parent, same_elements

    def creates(self, tensor: Tensor) -> bool:
        return tensor is self.outputs[0]

    def reshaped(self) -> SharedLayout | None:
        """The result's layout under the one being tried for the parent, if that allows one."""
        parent, result = self.inputs[0], self.outputs[0]
        layout, swizzle = parent.layout, parent.layout.optional_swizzle
        whole = SharedAccess(self.facts, parent, distribution.replicated([1] * parent.rank))
        if (
            tuple(layout.shape[1:]) != parent.shape[1:]
            or not whole.separable
            or whole.alignment % max(8, result.dtype.nbits)
        ):
            return None
        if not self.same_elements:
            plain = SharedLayout.from_axes(layout.axis_modes) == shared_row_major(*layout.shape)
            return layout if plain and swizzle is None else None
        if swizzle and math.gcd(whole.grain, whole.memory.offset(*whole.fixed)) % whole.period:
            return None
        if layout.shape != parent.shape:
            if len(layout.axis_modes[0]) > 1:
                return None
            layout = SharedLayout.from_axes(
                [[layout.axis_modes[0][0]._replace(size=parent.shape[0])], *layout.axis_modes[1:]], swizzle
            )
        try:
            found = shared_reshape(layout, result.shape)
        except LayoutOperationError:
            return None
        return found if result.pinned_at is None or found == result.root_layout else None

    def shared_candidates(self, tensor: SharedTensor) -> Sequence[SharedLayout]:
        """The parent's layout that an annotation of the result implies."""
        result = self.outputs[0]
        if tensor is not self.inputs[0] or result.pinned_at is None or not self.same_elements:
            return ()
        try:
            return [root_layout(tensor, shared_reshape(result.root_layout, tensor.shape))]
        except (LayoutOperationError, ScriptError):
            return ()

    def shared_cost(self, tensor: SharedTensor) -> float:
        return math.inf if tensor is self.inputs[0] and self.reshaped() is None else 0


@instruction
def shared_tensor(dtype: DataType, shape: Any = None, layout: Any = None) -> SharedTensor:
    """Shared memory with undefined contents. Without `layout`, it gets the one that suits its uses best."""
    tensor = SharedTensor(
        checks.data_type(dtype), checks.shape(getattr(layout, "shape", None) if shape is None else shape)
    )
    if layout is not None:
        annotate_layout(tensor, layout)
    return add(AllocateShared([], [tensor])).outputs[0]


@instruction
def free_shared(tensor: Any) -> None:
    """Lets later tensors reuse the memory. `sync` first if other threads may still be using it."""
    root = checks.tensor(tensor, SharedTensor, "what is freed").root
    if root.size != tensor.size or (root.parent is not None and root.parent.nbytes != root.nbytes):
        raise ScriptError(f"{tensor!r} is only a part of a shared tensor; free the whole")
    if root.parent is not None:
        free_shared(root.parent)
    else:
        add(FreeShared([], [root]))
    root.freed_at, root.freed_in = current().where, current().scope


@instruction
def reshape_shared(tensor: Any, shape: Sequence[int]) -> SharedTensor:
    """The same memory and elements, in row-major order, under another shape."""
    result = SharedTensor(checks.tensor(tensor, SharedTensor, "the operand").dtype, checks.shape(shape))
    if result.size != tensor.size:
        raise ScriptError(f"{tensor!r} cannot be reshaped to {list(result.shape)}, which has another size")
    return add(ReshapeShared(tensor, result, same_elements=True)).outputs[0]


@instruction
def view_shared(tensor: Any, *, dtype: DataType, shape: Sequence[int], layout: Any = None) -> SharedTensor:
    """Another tensor in the first bytes of a row-major one."""
    result = SharedTensor(checks.data_type(dtype), checks.shape(shape))
    if layout is not None:
        annotate_layout(result, layout)
    needed = result.nbytes if layout is None else -(-layout.count_size() * dtype.nbits // 8)
    if needed > checks.tensor(tensor, SharedTensor, "the operand").nbytes:
        raise ScriptError(f"{result!r} needs {needed} bytes, but {tensor!r} has {tensor.nbytes}")
    return add(ReshapeShared(tensor, result, same_elements=False)).outputs[0]


class _Transfer(Instruction):
    priority = 60

    def access(self) -> SharedAccess:
        view = next(tensor for tensor in self.inputs + self.outputs if isinstance(tensor, SharedTensor))
        return SharedAccess(self.facts, view, self.tiles[0].layout)

    def seed(self) -> Layouts:
        tile, view = self.tiles[0], next(t for t in self.inputs + self.outputs if isinstance(t, SharedTensor))
        axis = view.dims.index(max(view.dims)) if view.dims else -1
        return [distribution.spread(tile.shape, tile.threads, axis, distribution.full_run(tile.dtype.nbits))]

    def shared_cost(self, tensor: SharedTensor) -> float:
        access = self.access()
        return access.cost(access.plan(self.group.whole_warps))


class LoadShared(_Transfer):
    def emit(self, out: Emitter) -> None:
        self.access().load(out, out.registers(self.outputs[0]))


class StoreShared(_Transfer):
    def emit(self, out: Emitter) -> None:
        self.access().store(out, out.registers(self.inputs[0]))


def _window(memory: SharedTensor, shape: Sequence[int], offsets: Any, dims: Any) -> SharedTensor:
    if offsets is None and dims is None:
        if memory.shape != tuple(shape):
            raise ScriptError(f"a tile of shape {list(shape)} does not match {memory!r}; index that, or pass offsets=")
        return memory
    if dims is None and len(shape) < memory.rank:
        dims = range(memory.rank - len(shape), memory.rank)
    starts, along = checks.placement(memory, len(shape), [0] * memory.rank if offsets is None else offsets, dims)
    for axis, start in enumerate(starts):
        first, span = getattr(start, "value", 0), shape[along.index(axis)] if axis in along else 1
        if first < 0 or first + span > memory.shape[axis]:
            raise ScriptError(f"a tile of shape {list(shape)} at {starts} does not fit in {memory!r}")
    return memory.window(starts, along, shape)


@instruction
def load_shared(
    src: Any, *, out: Any = None, layout: Any = None, offsets: Any = None, shape: Any = None, dims: Any = None
) -> RegisterTensor:
    """A shared tensor as a tile; or, with `offsets` and `shape`, a part of it."""
    checks.tensor(src, SharedTensor, "the source of load_shared")
    tile = checks.result(out, src.dtype, src.shape if shape is None else checks.shape(shape))
    if layout is not None:
        annotate_layout(tile, layout)
    return add(LoadShared([_window(src, tile.shape, offsets, dims)], [tile])).outputs[0]


@instruction
def store_shared(dst: Any, src: Any, *, offsets: Any = None, dims: Any = None) -> None:
    """Writes a tile to a shared tensor, or to the part of it at `offsets`. Other threads see it after a `sync`."""
    src = converted(checks.tile(src, "src"), checks.tensor(dst, SharedTensor, "dst"))
    add(StoreShared([src], [_window(dst, src.shape, offsets, dims)]))

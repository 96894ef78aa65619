"""Re-indexing a tile. Elements stay in their threads wherever the new shape allows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from ..codegen import Emitter
from ..codegen.exchange import stage, staged_bytes
from ..codegen.shared_access import SharedAccess
from ..layout import LayoutOperationError, RegisterLayout, shared_row_major
from ..layout import permute as permute_layout
from ..layout import reshape as reshape_layout
from ..program import (
    Instruction,
    Layouts,
    MemoryTensor,
    RegisterTensor,
    ScriptError,
    SharedTensor,
    add,
    checks,
    instruction,
)
from .elementwise import assign, broadcast_to


class Reindex(Instruction):
    priority = 40

    def forward(self, layout: RegisterLayout) -> RegisterLayout:
        return reshape_layout(layout, self.outputs[0].shape)

    def backward(self, layout: RegisterLayout) -> RegisterLayout:
        return reshape_layout(layout, self.inputs[0].shape)

    def follow(self) -> Layouts:
        source, result = self.tiles
        with suppress(LayoutOperationError):
            if source.layout is not None:
                return [source.layout, self.forward(source.layout)]
        with suppress(LayoutOperationError):
            if result.layout is not None:
                return [self.backward(result.layout), result.layout]
        return None

    def scratch_bytes(self) -> int:
        return staged_bytes(self.inputs[0]) if self.follow() is None else 0

    def emit(self, out: Emitter) -> None:
        source, result = self.tiles
        if self.follow() is not None:
            return out.registers(result).copy(out.registers(source), range(result.layout.local_size))
        # As from (6, 4) to (4, 6), where the threads of either side cut across the rows of the other.
        (staged,) = stage(out, [(out.registers(source), source.layout, None)])
        reshaped = SharedTensor(result.dtype, result.shape)
        reshaped.start, reshaped.root_layout = staged.start, shared_row_major(*result.shape)
        out.note(f"reshaping of {source!r} through {staged.nbytes} bytes of shared memory")
        return SharedAccess(out.facts, reshaped, result.layout).load(out, out.registers(result))


class Permute(Reindex):
    dims: list[int]

    def forward(self, layout: RegisterLayout) -> RegisterLayout:
        return permute_layout(layout, self.dims)

    def backward(self, layout: RegisterLayout) -> RegisterLayout:
        return permute_layout(layout, [self.dims.index(axis) for axis in range(len(self.dims))])


def _into(result: RegisterTensor, out: Any) -> RegisterTensor:
    if out is None:
        return result
    assign(checks.result(out, result.dtype, result.shape), result)
    return out


@instruction
def reshape(tensor: Any, shape: Sequence[int]) -> RegisterTensor:
    """The same elements, in row-major order, under another shape. One extent may be -1."""
    tile, extents = checks.tile(tensor), [checks.integer(n, "shape") for n in checks.sequence(shape, "shape")]
    if extents.count(-1) == 1 and math.prod(extents) < 0:
        extents[extents.index(-1)] = tile.size // -math.prod(extents)
    if math.prod(checks.shape(extents)) != tile.size:
        raise ScriptError(f"{tile!r} cannot be reshaped to {list(shape)}, which has another size")
    return add(Reindex([tile], [RegisterTensor(tile.dtype, extents)])).outputs[0]


@instruction
def flatten(x: Any) -> RegisterTensor:
    """The elements in row-major order, along one axis."""
    return reshape(x, [-1])


@instruction
def squeeze(x: Any, dim: Any = None, *, out: Any = None) -> RegisterTensor:
    """Removes the axes `dim`, which must have extent 1; by default, all that have."""
    ones = [axis for axis, extent in enumerate(checks.tile(x).shape) if extent == 1]
    axes = ones if dim is None else checks.axes(dim, x.rank)
    if any(x.shape[axis] != 1 for axis in axes):
        raise ScriptError(f"only axes of extent 1 can be squeezed, not dim={dim} of {x!r}")
    return _into(reshape(x, [extent for axis, extent in enumerate(x.shape) if axis not in axes]), out)


@instruction
def unsqueeze(x: Any, dim: Any, *, out: Any = None) -> RegisterTensor:
    """Inserts axes of extent 1, so that they are the axes `dim` of the result."""
    rank = checks.tile(x).rank + (len(dim) if isinstance(dim, list | tuple) else 1)
    axes, extents = checks.axes(dim, rank), iter(x.shape)
    return _into(reshape(x, [1 if axis in axes else next(extents) for axis in range(rank)]), out)


@instruction
def permute(x: Any, dims: Sequence[int]) -> Any:
    """Axis k of the result is axis `dims[k]` of `x`. Of a shared or global tensor this makes a view."""
    tensor = x if isinstance(x, MemoryTensor) else checks.tile(x)
    axes = checks.axes(dims, tensor.rank, "dims")
    if len(axes) != tensor.rank:
        raise ScriptError(f"dims={list(dims)} must name every axis of {x!r}")
    shape = [tensor.shape[axis] for axis in axes]
    if isinstance(tensor, MemoryTensor):
        return tensor.window([0] * tensor.rank, axes, shape)
    permuted = Permute([tensor], [RegisterTensor(tensor.dtype, shape)])
    permuted.dims = axes
    return add(permuted).outputs[0]


@instruction
def transpose(x: Any) -> Any:
    """Swaps the two axes of a tile, or of a view of memory."""
    return (x if isinstance(x, MemoryTensor) else checks.tile(x)).transpose()


def _repeated(x: Any, repeats: Sequence[int], out: Any, copies_first: bool) -> RegisterTensor:
    counts, shape = checks.shape(repeats), checks.tile(x).shape
    rank = max(len(counts), len(shape))
    pairs = list(zip((1,) * (rank - len(counts)) + counts, (1,) * (rank - len(shape)) + shape, strict=True))
    order = 1 if copies_first else -1
    single = reshape(x, [n for _, extent in pairs for n in (1, extent)[::order]])
    many = broadcast_to(single, [n for pair in pairs for n in pair[::order]])
    return _into(reshape(many, [count * extent for count, extent in pairs]), out)


@instruction
def repeat(x: Any, repeats: Sequence[int], *, out: Any = None) -> RegisterTensor:
    """Copies of the whole tile side by side, `repeats[k]` of them along axis k."""
    return _repeated(x, repeats, out, copies_first=True)


@instruction
def repeat_interleave(x: Any, repeats: Sequence[int], *, out: Any = None) -> RegisterTensor:
    """Each element `repeats[k]` times in a row along axis k."""
    return _repeated(x, repeats, out, copies_first=False)

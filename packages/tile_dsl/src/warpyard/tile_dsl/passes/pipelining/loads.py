"""A load of a tile, as the feeds see it, and the stages that hold it in shared memory."""

from __future__ import annotations

from typing import Any

from ...instructions.copy_async import CopyAsync, CopyIndexed
from ...instructions.global_memory import LoadGlobal
from ...instructions.indexed import LoadIndexed
from ...instructions.tma import TensorCopy
from ...program import RegisterTensor, SharedTensor, add
from ...program.statements import Statement


class Load:
    """A stage keeps the order that the tile has in global memory, with the contiguous axis last."""

    def __init__(self, instruction: Any) -> None:
        self.instruction = instruction
        self.tile: RegisterTensor = instruction.outputs[0]
        self.window = instruction.window()
        self.order = sorted(range(self.tile.rank), key=lambda axis: axis == self.window.axis)
        self.shape = tuple(self.tile.shape[axis] for axis in self.order)
        self.nbytes = -(-self.tile.size * self.tile.dtype.nbits // 8)

    @property
    def has_async_pieces(self) -> bool:
        """Whether it is made of the aligned pieces of 4 bytes or more that `cp.async` needs."""
        return self.window.axis is not None and self.window.width(self.tile.shape[self.window.axis]) >= 32

    def new_stages(self, count: int) -> SharedTensor:
        stages = SharedTensor(self.tile.dtype, (count, *self.shape))
        stages.name = f"{self.tile.name or self.instruction.inputs[0].root.name or 'tile'}_stages"
        return stages

    def stage(self, stages: SharedTensor, number: Any) -> SharedTensor:
        """One of them, with the axes of the tile."""
        dims = [1 + self.order.index(axis) for axis in range(self.tile.rank)]
        return stages.view([number, *[0] * self.tile.rank], dims, self.tile.shape)

    def copy_async(self, clone: Any, stage: SharedTensor) -> None:
        """`clone` is a copy of the instruction, with the operands of a later turn."""
        add(CopyAsync(clone.inputs[0], stage, clone.starts, clone.dims, None, checked=True))

    def tensor_copy(self, clone: Any, stage: SharedTensor, barrier: Any) -> TensorCopy:
        policy = "evict_first" if clone.hint == ".cs" else None
        copy = TensorCopy(clone.inputs[0], stage, clone.starts, clone.dims, policy, barrier)
        copy.may_be_empty = True
        return add(copy)


class GatheredLoad(Load):
    """One whose rows are chosen by a tile of indices."""

    def copy_async(self, clone: Any, stage: SharedTensor) -> None:
        copy = CopyIndexed(clone.memory, stage, clone.starts, clone.dims, None, True, clone.indices)
        add(copy).varying = clone.varying


def as_load(statement: Statement) -> Load | None:
    if isinstance(statement, LoadIndexed):
        return GatheredLoad(statement)
    return Load(statement) if isinstance(statement, LoadGlobal) else None

"""A hint that brings global memory into L2."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..codegen import Emitter
from ..codegen.global_access import element_offset
from ..program import GlobalTensor, Instruction, Scalar, add, checks, instruction
from ..program.scalar import advance


class PrefetchLine(Instruction):
    def __init__(self, memory: GlobalTensor, starts: list[Scalar]) -> None:
        super().__init__([memory])
        self.starts = starts

    def emit(self, out: Emitter) -> None:
        memory = self.inputs[0]
        offset, nbits = element_offset(memory, self.starts), memory.dtype.nbits
        address = advance(memory.pointer, offset * (nbits // 8) if nbits >= 8 else offset * nbits // 8)
        out.asm("prefetch.global.L2 [%0];", inputs=[address])


@instruction
def prefetch_global(src: GlobalTensor, offsets: Sequence[Any]) -> None:
    """Each thread asks L2 for the line that holds an element. Make `offsets` differ with `group_index`."""
    starts, _ = checks.placement(checks.tensor(src, GlobalTensor, "src"), src.rank, offsets, None)
    add(PrefetchLine(src, starts))

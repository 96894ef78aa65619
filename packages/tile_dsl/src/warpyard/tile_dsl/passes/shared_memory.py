"""Gives each shared tensor its place in the block's shared memory."""

from __future__ import annotations

from dataclasses import dataclass

from ..instructions.shared import AllocateShared, FreeShared
from ..program import Group, Instruction, Program, SharedTensor


@dataclass
class _Block:
    start: int
    end: int
    is_scripted: bool
    """The script's tensors and those that passes add never take each other's place, as neither waits for the other."""
    owner: Group | None = None
    """Once it is freed: the group that may reuse it. Other groups run concurrently, and may not have got that far."""


def alignment(root: SharedTensor) -> int:
    """TMA and `wgmma` swizzle by address bits, so the pattern must begin where the tensor does."""
    swizzle = root.root_layout.optional_swizzle
    if swizzle is None:
        return 128
    return min(max((root.dtype.nbits << swizzle.base + swizzle.bits + swizzle.shift) // 8, 128), 1024)


def allocate_shared(program: Program) -> None:
    """First fit, in program order. A tensor that is freed on one path lives on until its last use on any."""
    blocks: dict[SharedTensor, _Block] = {}
    aligned: dict[SharedTensor, int] = {}
    last: dict[SharedTensor, Instruction] = {}
    for instruction in program.instructions:
        for view in instruction.inputs + instruction.outputs:
            if isinstance(view, SharedTensor):
                holder = view.owner
                last[holder] = instruction
                if holder is not view.root:
                    aligned[holder] = max(aligned.get(holder, 0), alignment(view.root))
    for instruction in program.instructions:
        if isinstance(instruction, FreeShared) and last[instruction.outputs[0]] is instruction:
            blocks[instruction.outputs[0]].owner = instruction.group
        elif isinstance(instruction, AllocateShared):
            root, start = instruction.outputs[0], 0
            nbytes = -(-root.root_layout.count_size() * root.dtype.nbits // 32) * 4
            step = max(alignment(root), aligned.get(root, 0))
            for block in sorted(blocks.values(), key=lambda block: block.start):
                is_free = block.owner in (instruction.group, program.consumers or program.block_group)
                if not (is_free and block.is_scripted == instruction.is_scripted) and block.start < start + nbytes:
                    start = max(start, -(-block.end // step) * step)
            root.start, blocks[root] = start, _Block(start, start + nbytes, instruction.is_scripted)
            program.shared_bytes = max(program.shared_bytes, start + nbytes)

"""Layouts and addresses for shared tensors."""

from __future__ import annotations

import math
from dataclasses import dataclass

from ..instructions.shared import AllocateShared, FreeShared, ReshapeShared
from ..layout import SharedLayout
from ..program import Group, Instruction, Program, ScriptError, SharedTensor
from ..program.errors import blaming
from ..program.shared_layouts import candidates

Use = tuple[Instruction, SharedTensor]


def choose_shared_layouts(program: Program) -> None:
    """Gives each tensor the layout that all its instructions accept and that costs them least."""
    uses: dict[SharedTensor, list[Use]] = {}
    reshapes: dict[SharedTensor, list[ReshapeShared]] = {}
    for instruction in program.instructions:
        for view in instruction.inputs + instruction.outputs:
            if isinstance(view, SharedTensor):
                uses.setdefault(view.root, []).append((instruction, view))
        if isinstance(instruction, ReshapeShared) and instruction.same_elements:
            reshapes.setdefault(instruction.inputs[0].root, []).append(instruction)
    derived = {each.outputs[0] for family in reshapes.values() for each in family}

    def costs(root: SharedTensor, layout: SharedLayout | None) -> list[tuple[float, Instruction]]:
        """Of every use of `root` and of the tensors reshaped from it."""
        root.root_layout, found = layout, []
        for instruction, view in uses[root]:
            with blaming(instruction.where):
                found.append((instruction.shared_cost(view), instruction))
        for each in reshapes.get(root, ()):
            if (reshaped := each.reshaped()) is not None:
                found += costs(each.outputs[0], reshaped)
        return found

    for root in (root for root in uses if root not in derived):
        pinned = root.root_layout
        offered = [layout for instruction, view in uses[root] for layout in instruction.shared_candidates(view)]
        options = [pinned] if pinned is not None else list(dict.fromkeys([*candidates(root), *offered]))
        best = (
            min(options, key=lambda option: sum(cost for cost, _ in costs(root, option))) if options[1:] else options[0]
        )
        refusals = [instruction.where for cost, instruction in costs(root, best) if math.isinf(cost)]
        if refusals:
            problem = (
                "the layout given to {!r} does not suit" if pinned else "no layout of {!r} suits its other uses and"
            )
            raise ScriptError(f"{problem.format(root)} this instruction", root.pinned_at, refusals[0])


@dataclass
class _Block:
    start: int
    end: int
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
    assert program.warps is not None
    whole = Group(0, 32 * program.warps)
    blocks: dict[SharedTensor, _Block] = {}
    aligned: dict[SharedTensor, int] = {}
    last: dict[SharedTensor, Instruction] = {}
    for instruction in program.instructions:
        for view in instruction.inputs + instruction.outputs:
            if isinstance(view, SharedTensor):
                holder = view.root
                while holder.parent is not None:
                    holder = holder.parent.root
                last[holder] = instruction
                if holder is not view.root:
                    aligned[holder] = max(aligned.get(holder, 0), alignment(view.root))
    for instruction in program.instructions:
        if isinstance(instruction, FreeShared) and last[instruction.outputs[0]] is instruction:
            root = instruction.outputs[0]
            if instruction.group == whole:
                del blocks[root]
            else:
                blocks[root].owner = instruction.group
        elif isinstance(instruction, AllocateShared):
            root, start = instruction.outputs[0], 0
            nbytes = -(-root.root_layout.count_size() * root.dtype.nbits // 32) * 4
            step = max(alignment(root), aligned.get(root, 0))
            for block in sorted(blocks.values(), key=lambda block: block.start):
                if block.owner != instruction.group and block.start < start + nbytes:
                    start = max(start, -(-block.end // step) * step)
            root.start, blocks[root] = start, _Block(start, start + nbytes)
            program.shared_bytes = max(program.shared_bytes, start + nbytes)

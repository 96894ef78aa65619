"""Chooses the layout of each shared tensor."""

from __future__ import annotations

import math

from ..instructions.shared import ReshapeShared
from ..layout import SharedLayout
from ..program import Instruction, Program, ScriptError, SharedTensor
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

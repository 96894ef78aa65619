"""Completing a translated program: facts about its integers, layouts, and places in shared memory."""

from ..program import Facts, Program
from .registers import infer_register_layouts
from .shared import allocate_shared, choose_shared_layouts


def infer(program: Program) -> Facts:
    facts = Facts(program.variables, program.wide)
    for instruction in program.instructions:
        instruction.facts = facts
    infer_register_layouts(program, facts)
    choose_shared_layouts(program)
    allocate_shared(program)
    return facts

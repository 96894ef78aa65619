"""Works out what is known of every integer, for the passes that follow."""

from __future__ import annotations

from ..program import Facts, Program


def derive_facts(program: Program) -> None:
    program.facts = Facts(program.variables, program.wide)
    for instruction in program.instructions:
        instruction.facts = program.facts

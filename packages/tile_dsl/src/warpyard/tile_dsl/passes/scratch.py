"""Gives shared memory to the instructions that pass data between threads."""

from __future__ import annotations

from ..instructions.reduce import Reduce
from ..program import Group, Instruction, Program
from ..program.builder import Scratch
from ..program.errors import blaming
from ..program.statements import Loop, walk

_MOST_PRIVATE_BYTES = 256


def grant_scratch(program: Program) -> None:
    """A group's instructions share one area. A small reduction outside loops has its own, saving a barrier."""
    repeated = {each for loop in walk(program.body) if isinstance(loop, Loop) for each in loop.instructions}
    sharing: dict[Group, dict[Instruction, int]] = {}
    for each in program.instructions:
        with blaming(each.where):
            nbytes = each.scratch_bytes()
        if isinstance(each, Reduce) and 0 < nbytes <= _MOST_PRIVATE_BYTES and each not in repeated:
            program.scratch[each] = Scratch(program.reserve(nbytes, 16), nbytes, private=True)
        elif nbytes:
            sharing.setdefault(each.group, {})[each] = nbytes
    for needs in sharing.values():
        start = program.reserve(max(needs.values()), 128)
        program.scratch |= {each: Scratch(start, nbytes, private=False) for each, nbytes in needs.items()}

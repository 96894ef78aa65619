"""Collects the parameters, guards and flags that instructions need of the launch, and checks that the block fits."""

from __future__ import annotations

from warpyard.core import TensorMap

from ..instructions.tma import PrefetchTensorMaps
from ..program import Program, ScriptError, add
from ..program.errors import blaming
from ..program.rewriting import writing


class SharedMemoryError(ScriptError):
    """The block needs more than the target has."""


def complete_launch(program: Program) -> None:
    if program.attributes.get("dependent_launch") and program.target.number >= 90:
        program.flags.add("dependent")
    for each in program.instructions:
        with blaming(each.where):
            each.request(program)
    if maps := [var for var, recipe in program.parameters.items() if isinstance(recipe, TensorMap)]:
        with writing(program, program.body[0], program.block_group) as opening:
            add(PrefetchTensorMaps(maps))
        program.body[:0] = opening
    if program.shared_bytes > program.shared_limit:
        raise SharedMemoryError(
            f"the kernel needs {program.shared_bytes} bytes of shared memory, "
            f"but {program.target} has {program.shared_limit} for a block",
            program.where,
        )

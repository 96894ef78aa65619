"""Keeps the assembler from losing a register operand of `wgmma` that a loop never changes.

Where such a loop has a second product with its operand in registers, the assembler of CUDA 13.0 may give both the same
registers, and every turn but the first is wrong. It keeps an operand that each turn seems to write.
"""

from __future__ import annotations

from ..instructions.wgmma import Mma, Renew
from ..program import Instruction, Program, RegisterTensor, add
from ..program.rewriting import writing
from ..program.slicing import Flow, held
from ..program.statements import Loop, walk


def renew_steady_operands(program: Program) -> None:
    for loop in reversed([each for each in walk(program.body) if isinstance(each, Loop)]):  # Inner ones first.
        products = [each for each in loop.instructions if isinstance(each, Mma)]
        users = {each.inputs[0].owner: each for each in products if isinstance(each.inputs[0], RegisterTensor)}
        if len(users) < 2:
            continue
        flow = Flow([loop])
        sources = {tile: user for operand, user in users.items() for tile in _sources(flow, operand, set()) or ()}
        for tile, user in sources.items():
            with writing(program, user, loop.group) as renewal:
                add(Renew(tile, is_operand=tile in users))
            loop.body[:0] = renewal


def _sources(flow: Flow, tile: RegisterTensor, within: set[RegisterTensor]) -> list[RegisterTensor] | None:
    """The tiles from before the loop that this one is made of. None if it changes from turn to turn."""
    if tile not in flow.writers:
        return [tile]
    writer = flow.only_writer(tile)
    if tile in within or not isinstance(writer, Instruction) or any(x.space != "registers" for x in writer.effects):
        return None
    found: list[RegisterTensor] = []
    for each in held(writer, "reads"):
        if isinstance(each, RegisterTensor):
            if (sources := _sources(flow, each, {*within, tile})) is None:
                return None
            found += sources
        elif each in flow.writers:
            return None
    return found

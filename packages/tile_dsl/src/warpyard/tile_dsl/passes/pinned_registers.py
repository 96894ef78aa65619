"""Tells each fence and wait of `wgmma` which registers the C++ compiler must not move accesses to across it."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from ..instructions.wgmma import Boundary, Mma, ProductFence
from ..program import Instruction, Program, RegisterTensor
from ..program.statements import Statement


def pin_product_registers(program: Program) -> None:
    everything = program.instructions
    products = [each for each in everything if isinstance(each, Mma)]

    def concerned(boundary: Boundary) -> list[RegisterTensor]:
        """For a fence, the tiles of the batch that follows; for a wait, every accumulator of the group."""
        if not isinstance(boundary, ProductFence):
            return [each.outputs[0] for each in products if each.group == boundary.group]
        later = everything[everything.index(boundary) + 1 :]
        batch = itertools.takewhile(lambda each: not isinstance(each, Boundary), later)
        return [tile for each in batch if isinstance(each, Mma) for tile in each.tiles]

    def visit(body: Sequence[Statement], declared: set[RegisterTensor]) -> None:
        for each in body:
            if isinstance(each, Boundary):
                each.pinned = [tile for tile in each.pinned or concerned(each) if tile in declared]
            elif isinstance(each, Instruction):
                declared.update(each.tiles)
            for inner in each.bodies:
                visit(inner, set(declared))

    if products:
        visit(program.body, set())

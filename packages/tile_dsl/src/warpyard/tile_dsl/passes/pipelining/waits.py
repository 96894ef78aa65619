"""Waits for each asynchronous product as late as is safe, which may be in the next turn of the loop.

In a matmul nothing touches the accumulator, so a turn starts its product and only then waits for that of the turn
before. In attention, the product with V runs on while the next scores are started behind it.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from ...program import Instruction, Program
from ...program.rewriting import rewrite, writing
from ...program.slicing import held
from ...program.statements import Loop, Statement
from .units import ProductUnit


class Waits(NamedTuple):
    finished_at: dict[Instruction, Statement]
    """For each product at the top of the loop's body, the statement after which it is done."""
    lingering: list[Instruction]
    """Those that are done only in the next turn, or after the loop."""


def _must_follow(statement: Statement, product: Instruction, products: Collection[Instruction]) -> bool:
    if statement.bodies:  # With a branch among running products, the assembler runs them one by one.
        return True
    total, read, written = product.outputs[0].owner, set(held(statement, "reads")), set(held(statement, "writes"))
    operands = {tile.owner for tile in product.tiles} - {total}
    adds_on = statement in products and total in written  # The unit keeps those in order itself.
    return bool(written & operands) or (not adds_on and total in read | written)


class _Placer:
    def __init__(self, program: Program, unit: ProductUnit, products: Collection[Instruction]) -> None:
        self.program, self.unit, self.products = program, unit, products

    def place(
        self,
        body: Sequence[Statement],
        may_linger: Collection[Instruction] = (),
        inherited: Sequence[Instruction] = (),
        hurries: bool = False,
    ) -> tuple[list[Statement], Waits]:
        """`inherited` are running when the body starts. If it `hurries`, it waits for them behind its first product."""
        placed: list[Statement] = []
        running, old = list(inherited), len(inherited)
        finished_at: dict[Instruction, Statement] = {}

        def finish(count: int) -> None:
            nonlocal old
            if count:
                with writing(self.program, running[count - 1]) as wait:
                    self.unit.wait(running[:count], len(running) - count)
                placed.extend(wait)
                finished_at.update(dict.fromkeys(running[:count], wait[-1]))
                old = max(old - count, 0)
                del running[:count]

        for each in body:
            finish(max((n for n, p in enumerate(running, 1) if _must_follow(each, p, self.products)), default=0))
            placed.append(each)
            if isinstance(each, Instruction) and each in self.products:
                running.append(each)
                finish(old * hurries)
        finish(max((n for n, product in enumerate(running, 1) if product not in may_linger), default=0))
        return placed, Waits(finished_at, running)

    def place_within(self, body: Sequence[Statement]) -> None:
        for inner in (inner for each in body for inner in each.bodies):
            self.place_within(inner)
            inner[:] = self.place(inner)[0]


def place_waits(
    program: Program, loop: Loop, unit: ProductUnit, products: list[Instruction], may_linger: Collection[Instruction]
) -> Waits:
    placer = _Placer(program, unit, products)
    placer.place_within(loop.body)
    alone = placer.place(loop.body, may_linger)[1]
    # A wait that the turn needs anyway also finishes the turn before. With one more, the assembler loses count.
    loop.body[:], waits = placer.place(loop.body, may_linger, alone.lingering, hurries=not alone.finished_at)
    return waits


def issue_products(program: Program, loop: Loop, unit: ProductUnit, products: list[Instruction]) -> None:
    def issued(each: Statement) -> list[Statement]:
        if not isinstance(each, Instruction) or each not in products:
            return [each]
        with writing(program, each) as instead:
            unit.issue(each)
        return instead

    rewrite(loop.body, issued)

"""Waits for each asynchronous product as late as is safe, so that the warps have other work meanwhile.

In a matmul nothing touches the accumulator, so a product may *linger*: a turn starts its own, and only then waits for
that of the turn before. One with an operand in registers never does, because the assembler does not keep those
registers safe across the end of a loop. It can be *postponed* instead. Attention's product with V starts in the next
turn, behind that turn's scores, and runs while their weights are worked out.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from ...program import Instruction, Program, RegisterTensor
from ...program.rewriting import rewrite, writing
from ...program.slicing import held
from ...program.statements import If, Statement, walk
from .units import ProductUnit


@dataclass
class Waits:
    finished_at: dict[Instruction, Statement] = field(default_factory=dict)
    """For each product at the top of the body, the statement after which it is done."""
    lingering: list[Instruction] = field(default_factory=list)
    """Those that are done only in the next turn, or after the loop."""


def register_operands(product: Instruction) -> set[RegisterTensor]:
    return {tile.owner for tile in product.tiles} - {product.outputs[0].owner}


class Scheduler:
    def __init__(self, program: Program, unit: ProductUnit, products: Collection[Instruction]) -> None:
        self.program, self.unit, self.kinds = program, unit, tuple({type(each) for each in products})

    def is_product(self, statement: Statement) -> bool:
        return isinstance(statement, self.kinds) and not getattr(statement, "is_scripted", True)

    def must_follow(self, statement: Statement, product: Instruction) -> bool:
        inner = list(walk([statement]))
        if statement.bodies and (not isinstance(statement, If) or any(map(self.is_product, inner))):
            return True  # The assembler could not count the running products, and would run them one by one.
        total = product.outputs[0].owner
        read, written = ({thing for each in inner for thing in held(each, kind)} for kind in ("reads", "writes"))
        adds_on = self.is_product(statement) and total in written  # The unit keeps those in order itself.
        return bool(written & register_operands(product)) or (not adds_on and total in read | written)

    def _place(
        self,
        body: Sequence[Statement],
        may_linger: Collection[Instruction] = (),
        inherited: Sequence[Instruction] = (),
        hurries: bool = False,
    ) -> tuple[list[Statement], Waits]:
        """`inherited` are running when the body starts. If it `hurries`, it waits for them behind its first product."""
        placed: list[Statement] = []
        waits, running, old = Waits(), list(inherited), len(inherited)

        def finish(count: int) -> None:
            nonlocal old
            if count:
                with writing(self.program, running[count - 1]) as wait:
                    self.unit.wait(running[:count], len(running) - count)
                placed.extend(wait)
                waits.finished_at.update(dict.fromkeys(running[:count], wait[-1]))
                old = max(old - count, 0)
                del running[:count]

        for each in body:
            finish(max((n for n, product in enumerate(running, 1) if self.must_follow(each, product)), default=0))
            placed.append(each)
            if isinstance(each, Instruction) and self.is_product(each):
                running.append(each)
                finish(old * hurries)
        finish(max((n for n, product in enumerate(running, 1) if product not in may_linger), default=0))
        waits.lingering = running
        return placed, waits

    def place_waits(self, body: list[Statement], may_linger: Collection[Instruction] = ()) -> Waits:
        for inner in (inner for each in body for inner in each.bodies):
            self.place_waits(inner)
        alone = self._place(body, may_linger)[1]
        # A wait that the turn needs anyway also finishes the turn before. With one more, the assembler loses count.
        body[:], waits = self._place(body, may_linger, alone.lingering, hurries=not alone.finished_at)
        return waits

    def worth_postponing(self, body: list[Statement]) -> Instruction | None:
        """The last product, if the next turn can start it behind its first, and then work on that one's result."""
        products = [each for each in walk(body) if isinstance(each, Instruction) and self.is_product(each)]
        if len(products) < 2 or not all(each in body for each in products) or not register_operands(products[-1]):
            return None
        first, last = products[0], products[-1]
        crossed = [*body[body.index(last) + 1 :], *body[: body.index(first) + 1]]
        if first.outputs[0].owner is last.outputs[0].owner or any(self.must_follow(each, last) for each in crossed):
            return None
        return (
            last
            if any(self.must_follow(each, first) for each in body[body.index(first) + 1 : body.index(last)])
            else None
        )

    def issue(self, body: list[Statement]) -> None:
        """Gives each product its fences and its commit. Nothing may be put between those afterwards."""

        def issued(each: Statement) -> list[Statement]:
            if not isinstance(each, Instruction) or not self.is_product(each):
                return [each]
            with writing(self.program, each) as instead:
                self.unit.issue(each)
            return instead

        rewrite(body, issued)

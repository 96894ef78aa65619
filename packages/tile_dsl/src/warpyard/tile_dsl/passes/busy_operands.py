"""Waits sooner for a `wgmma` whose operand in registers would not last until the script's own wait.

If a loop may be left, or turns, between a product and its `wait_group(0)`, the wait can come first in the compiled
code. The compiler or the assembler then gives the operand's registers to other values while the product reads them.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ..instructions.wgmma import Mma, WaitForProducts
from ..program import Program, RegisterTensor, add
from ..program.rewriting import writing
from ..program.statements import Jump, Loop, Statement, walk


def await_busy_operands(program: Program) -> None:
    for loop in [each for each in walk(program.body) if isinstance(each, Loop)]:
        for product in list(_turn(loop.body)):
            if isinstance(product, Mma) and (place := _too_late(product, loop)) is not None:
                with writing(program, product) as sooner:
                    add(WaitForProducts(0))
                loop.body[place:place] = sooner
                program.note("this wgmma is awaited before its loop can turn or end, to keep `a` safe", product.where)


def _turn(body: Sequence[Statement]) -> Iterator[Statement]:
    """Without what inner loops hold."""
    for each in body:
        if not isinstance(each, Loop):
            yield each
            for inner in each.bodies:
                yield from _turn(inner)


def _too_late(product: Mma, loop: Loop) -> int | None:
    """The place in the body of the first jump, or else of the end, if that comes before the product's wait."""
    if not isinstance(product.inputs[0], RegisterTensor) or product.group != loop.group:
        return None
    turn = [*((at, each) for at, top in enumerate(loop.body) for each in _turn([top])), (len(loop.body), loop)]
    own, crossed = [each for _, each in turn].index(product), None
    for at, each in [*turn[own + 1 :], *turn[:own]]:
        if crossed is None and isinstance(each, Jump | Loop):
            crossed = at
        elif isinstance(each, WaitForProducts) and not each.pending:
            return crossed if crossed is not None and crossed > turn[own][0] else None
    return None

"""Puts the waits, the hand-overs of stages and the products of a loop in their final order."""

from __future__ import annotations

from ...instructions.elementwise import Declare
from ...program import Instruction, Program, add, current
from ...program.cloning import Cloner, local_tiles
from ...program.rewriting import rewrite, writing
from ...program.scalar import widen
from ...program.statements import If, Loop, Statement
from .ahead import within
from .lockstep import Lockstep
from .producer import Consumer
from .units import ProductUnit
from .waits import Scheduler, Waits, register_operands

Feed = Lockstep | Consumer


def overlap(
    program: Program, loop: Loop, feed: Feed | None, unit: ProductUnit | None, products: list[Instruction]
) -> None:
    if unit is None or not products:
        if feed is not None:
            feed.synchronise(loop.body, Waits())
        return
    scheduler, local = Scheduler(program, unit, products), local_tiles(program, loop)
    lasting = [each for each in products if each.outputs[0] not in local and feed and feed.spares_a_stage]
    if isinstance(feed, Consumer) and (last := scheduler.worth_postponing(loop.body)) and last in lasting:
        _postpone(program, loop, feed, scheduler, last)
        return
    waits = scheduler.place_waits(loop.body, [each for each in lasting if not register_operands(each)])
    if feed is not None:
        feed.synchronise(loop.body, waits)
    scheduler.issue(loop.body)
    if waits.lingering:
        assert feed is not None
        with writing(program, loop) as after:
            unit.wait(waits.lingering, 0)
            feed.free_last(waits.lingering)
        _unless_empty(program, loop, If(within(program, loop, loop.span[0]), [loop, *after]))


def _unless_empty(program: Program, loop: Loop, branch: If) -> None:
    """If a path led around the loop to its last wait, the assembler would run the products one at a time."""
    branch.where, branch.group = loop.where, loop.group
    rewrite(program.body, lambda each: [branch] if each is loop else [each])


def _postpone(program: Program, loop: Loop, feed: Consumer, scheduler: Scheduler, product: Instruction) -> None:
    """The first turn is taken out of the loop, as it has no product to catch up on. The last product follows it."""
    assert loop.var is not None
    (start, stop, step), body, local = loop.span, loop.body, local_tiles(program, loop)
    carried = register_operands(product) & local
    body.remove(product)
    cloner = Cloner(program, {tile for tile in local if tile.owner not in carried})
    with writing(program, loop) as before:
        for tile in carried:
            add(Declare([], [tile]))
        first = current().declare(loop.var.name, start)
    first.span = loop.var.span
    cloner.replace(loop.var, first)
    first_turn = cloner.body(body)
    feed.synchronise(first_turn, scheduler.place_waits(first_turn), product, is_first=True)

    opening = next(each for each in first_turn if scheduler.is_product(each))
    feed.take_turns(first_turn, opening, opening)

    behind = next(at for at, each in enumerate(body) if scheduler.is_product(each))
    opening = body[behind]
    body.insert(behind + 1, late := feed.a_turn_later(product))
    feed.synchronise(body, scheduler.place_waits(body), late)
    feed.take_turns(body, opening, late)

    after: list[Statement] = [feed.a_turn_later(product)]
    scheduler.place_waits(after)
    with writing(program, loop) as freeing:
        feed.free_last([product])
    with writing(program, loop) as rest:
        add(If(within(program, loop, widen(start + step)), [loop]))
    branch = If(within(program, loop, start), [*before, *first_turn, *rest, *after, *freeing])
    loop.var.span = start + step, stop, step
    scheduler.issue(branch.then)
    _unless_empty(program, loop, branch)

"""Tells, before any code is made, that a schedule would spill so much that it cannot be the fastest."""

from __future__ import annotations

from ..instructions.wgmma import RegisterBudget
from ..program import Program
from ..program.pressure import initial_registers, register_pressure
from .order import PASSES
from .pipelining import pipeline_loops


def register_shortage(program: Program) -> str | None:
    """Says so if the tiles of a translated program are far beyond its registers. It may rewrite the program."""
    limit = initial_registers(program.block_group.size, program.attributes.get("min_blocks_per_sm", 1))
    limit = min(limit, program.attributes.get("max_registers", limit))
    budgets = [each.count for each in program.instructions if isinstance(each, RegisterBudget)]
    limit = max([limit, *budgets])
    for pipelined in (False, True):  # Operands that go to shared memory need no registers.
        for each in PASSES[: PASSES.index(pipeline_loops) + 1] if pipelined else ():
            each(program)
        peak, carried = register_pressure(program)
        if carried < limit and peak < 3 * limit:
            return None
    return f"its tiles need about {peak} registers a thread, which can have {limit}"

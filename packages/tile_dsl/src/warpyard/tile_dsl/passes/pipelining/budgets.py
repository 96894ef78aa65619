"""What a producer warp does to the registers of the other warps."""

from __future__ import annotations

from ...instructions.wgmma import RegisterBudget
from ...program import Program
from ...program.pressure import WARP_GROUP, initial_registers, register_pressure
from .loops import Obstacle

_BESIDES_TILES = 32
"""Registers for addresses, counters and temporaries."""


def _share(program: Program, extra_threads: int) -> int:
    return initial_registers(program.block_group.size + extra_threads, program.attributes.get("min_blocks_per_sm", 1))


def _can_trade(program: Program) -> bool:
    whole_groups = program.block_group.size % WARP_GROUP == 0
    return program.target.name.endswith("a") and whole_groups and "max_registers" not in program.attributes


def check_registers(program: Program) -> None:
    """Raises if one more warp would leave the others too few."""
    for each in program.instructions:
        if isinstance(each, RegisterBudget):
            raise Obstacle("the kernel shares out its registers itself", each.where)
    needed = program.attributes.get("max_registers", register_pressure(program).carried + _BESIDES_TILES)
    if not _can_trade(program) and _share(program, 32) < min(needed, _share(program, 0)):
        raise Obstacle("another warp would take registers that these need")


def register_budgets(program: Program) -> tuple[int, int] | None:
    """Registers for a consumer and for a producer thread, if an equal share would be too few for the first.

    Two warp groups and the producer's start with 168 each. With 40 for the producer, the others have 232.
    """
    equal, groups = _share(program, 32) // 8 * 8, program.block_group.size // WARP_GROUP
    wanted = register_pressure(program).peak + _BESIDES_TILES
    if not _can_trade(program) or wanted <= equal:
        return None
    roomy, tight = ((min((equal * (groups + 1) - own) // groups // 8 * 8, 248), own) for own in (40, 24))
    best = roomy if roomy[0] >= min(wanted, tight[0]) else tight
    return best if best[0] > equal > best[1] else None

"""Decides which register budgets take registers and which give them up, and checks that there are enough."""

from __future__ import annotations

from ..instructions.wgmma import RegisterBudget
from ..program import Program, ScriptError
from ..program.pressure import WARP_GROUP, initial_registers


def balance_register_budgets(program: Program) -> None:
    """Threads that want more than they start with wait for others to give some up."""
    changes = [each for each in program.instructions if isinstance(each, RegisterBudget)]
    if not changes:
        return
    threads, attributes = program.block_group.size, program.attributes
    initial = attributes.get("max_registers", initial_registers(threads, attributes["min_blocks_per_sm"])) // 8 * 8
    budgets = dict.fromkeys(range(-(-threads // WARP_GROUP)), initial)
    for each in changes:
        covered = range(each.group.begin // WARP_GROUP, (each.group.begin + each.group.size) // WARP_GROUP)
        each.grows = each.count > budgets[covered[0]]
        budgets.update(dict.fromkeys(covered, each.count))
    if sum(budgets.values()) > len(budgets) * initial:
        raise ScriptError(
            f"the warp groups ask for {list(budgets.values())} registers a thread, but start with {initial} each; "
            "the kernel would wait for ever. Lower a budget",
            changes[0].where,
        )

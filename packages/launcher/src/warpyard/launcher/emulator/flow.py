"""Control flow of a function: the order to lay its blocks out in, and where each register dies."""

from __future__ import annotations

from dataclasses import dataclass, field

from .signals import Op, Reader


@dataclass(slots=True)
class Step:
    op: Op
    line: int
    uses: list[int]
    defines: list[int]
    name: str = ""
    dead: tuple[int, ...] = ()


@dataclass(eq=False)
class Block:
    """Steps, then a jump to the successor that `selector` picks for each lane (the only one, without a selector)."""

    steps: list[Step] = field(default_factory=list)
    successors: list[Block] = field(default_factory=list)
    selector: Reader | None = None
    selector_uses: list[int] = field(default_factory=list)
    line: int = 0
    start: int = 0


def arrange(entry: Block) -> list[Block]:
    """The reachable blocks, each after its predecessors and with every loop in one piece.

    The scheduler always runs the lanes that are earliest in this order. Lanes that leave a loop or skip a branch
    therefore wait where the paths meet, and are one strand again when the rest arrive.
    """
    finished: list[Block] = []
    seen, stack = {entry}, [(entry, iter(entry.successors))]
    while stack:
        block, successors = stack[-1]
        if (fresh := next((successor for successor in successors if successor not in seen), None)) is None:
            finished.append(stack.pop()[0])
        else:
            seen.add(fresh)
            stack.append((fresh, iter(fresh.successors)))
    blocks = finished[::-1]
    rank = {block: number for number, block in enumerate(blocks)}
    predecessors: dict[Block, list[Block]] = {block: [] for block in blocks}
    for block in blocks:
        for successor in block.successors:
            predecessors[successor].append(block)
    loops: dict[Block, list[int]] = {block: [] for block in blocks}
    for header in blocks:
        members, work = {header}, [block for block in predecessors[header] if rank[block] >= rank[header]]
        while work:
            if (block := work.pop()) not in members and rank[block] > rank[header]:
                members.add(block)
                loops[block].append(rank[header])
                work += predecessors[block]
    return sorted(blocks, key=lambda block: [*loops[block], rank[block]])


def mark_dead_registers(blocks: list[Block]) -> int:
    """Fills in `Step.dead`, and gives the most registers that are live at once.

    Dropping arrays at their last use keeps the working set within the CPU's cache.
    """
    live_in: dict[Block, set[int]] = {}
    defined: dict[Block, set[int]] = {}
    for block in blocks:
        live, defined[block] = set(block.selector_uses), set()
        for step in reversed(block.steps):
            live.difference_update(step.defines)
            live.update(step.uses)
            defined[block].update(step.defines)
        live_in[block] = live
    changed = True
    while changed:
        changed = False
        for block in reversed(blocks):
            live, before = live_in[block], len(live_in[block])
            for successor in block.successors:
                live |= live_in[successor] - defined[block]
            changed |= len(live) != before
    most = 0
    for block in blocks:
        live = set(block.selector_uses).union(*(live_in[successor] for successor in block.successors))
        for step in reversed(block.steps):
            step.dead = tuple({key for key in step.uses + step.defines if key not in live})
            live.difference_update(step.defines)
            live.update(step.uses)
            most = max(most, len(live))
    return most


def _reachable(start: Block, avoiding: Block | None = None) -> set[Block]:
    seen, work = {start}, [start]
    while work:
        fresh = set(work.pop().successors) - seen - {avoiding}
        seen |= fresh
        work += fresh
    return seen


def bypasses(ahead: Block, behind: Block) -> bool:
    """Whether lanes at `ahead` have left `behind` for good, and have work to do that its lanes will come to as well."""
    block, seen = ahead, set()
    while not block.steps and len(block.successors) == 1 and block not in seen:
        seen.add(block)
        block = block.successors[0]
    if (block.steps and block.steps[0].name == "end") or behind in _reachable(ahead):
        return False
    return all(block.successors for block in _reachable(behind, avoiding=ahead))

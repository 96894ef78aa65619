"""Has the steps that touch a `wgmma` accumulator check its mark. `accumulators` says what the marks are."""

from collections import defaultdict

import numpy as np

from .accumulators import WGMMA
from .flow import Block, Step
from .lanes import Lanes
from .signals import Op


def guard_accumulators(blocks: list[Block]) -> None:
    """Wraps every step that may touch an accumulator or a copy of one."""
    steps = [step for block in blocks for step in block.steps]
    work = [key for step in steps if step.name == WGMMA for key in step.defines]
    if not work:
        return
    copies: dict[int, list[int]] = defaultdict(list)
    for step in steps:
        if step.name == "mov":
            for key in step.uses:
                copies[key] += step.defines
    tracked: set[int] = set()
    while work:
        if (key := work.pop()) not in tracked:
            tracked.add(key)
            work += copies[key]
    for step in steps:
        if step.name != WGMMA and not tracked.isdisjoint(step.uses + step.defines):
            step.op = _guarded(step, tracked)


def _guarded(step: Step, tracked: set[int]) -> Op:
    op, copies = step.op, step.name == "mov"
    uses, defines = tracked.intersection(step.uses), tracked.intersection(step.defines)

    def run(lanes: Lanes) -> object:
        state = lanes.wave.accumulators
        if state.marks:
            groups = state.awaited(lanes, uses)
            if groups is not None and not copies:
                warp = np.argmax(groups > state.completed.take(lanes.warp_list))
                message = "used the result of a wgmma before wgmma.wait_group covered it"
                raise lanes.fault("async", message, lanes.warp_starts[warp])
            if groups is not None or not defines.isdisjoint(state.marks):
                state.mark(lanes, defines, 0 if groups is None else groups)
        return op(lanes)

    return run


def guard_operands(blocks: list[Block], borrowed: set[int]) -> None:
    """Wraps every step that writes a register which some `wgmma` takes as its A operand."""
    for step in (step for block in blocks for step in block.steps):
        if written := borrowed.intersection(step.defines):
            step.op = _waiting_for(step.op, [~key for key in written])


def _waiting_for(op: Op, keys: list[int]) -> Op:
    def run(lanes: Lanes) -> object:
        state = lanes.wave.accumulators
        if (groups := state.awaited(lanes, keys)) is not None:
            warp = np.argmax(groups > state.completed.take(lanes.warp_list))
            message = "overwrote a register that a wgmma takes as its operand, before wgmma.wait_group covered it"
            raise lanes.fault("async", message, lanes.warp_starts[warp])
        return op(lanes)

    return run

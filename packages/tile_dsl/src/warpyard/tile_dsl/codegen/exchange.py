"""Changing a tile's layout."""

from __future__ import annotations

from ..layout import RegisterLayout
from ..program import SharedTensor, distribution
from ..program.shared_layouts import candidates
from .emitter import Emitter
from .registers import Registers
from .shared_access import SharedAccess, slot_map

_MOST_CHOICES = 8


def exchange(out: Emitter, source: Registers, held: RegisterLayout, result: Registers, wanted: RegisterLayout) -> str:
    """Returns how the data was moved, or "" if it stayed in its thread."""
    if distribution.same_threads(held, wanted):
        result.copy(source, slot_map(wanted, held))
        return ""
    if distribution.period(held) == 1 and distribution.period(wanted) <= _MOST_CHOICES:
        _pick(out, source, held, result, wanted)
        return ""
    staged = SharedTensor(source.dtype, held.shape)

    def cost(layout: object) -> float:
        staged.root_layout = layout
        accesses = [SharedAccess(out.facts, staged, side) for side in (held, wanted)]
        return sum(access.cost(access.plan(out.group.whole_warps)) for access in accesses)

    staged.root_layout = min(candidates(staged), key=cost)
    staged.start = out.scratch(staged.nbytes + 3)
    out.sync()
    SharedAccess(out.facts, staged, held).store(out, source)
    out.sync()
    SharedAccess(out.facts, staged, wanted).load(out, result)
    return f"through {staged.nbytes} bytes of shared memory"


def _pick(out: Emitter, source: Registers, held: RegisterLayout, result: Registers, wanted: RegisterLayout) -> None:
    """Every thread has the whole tile, and keeps its own part."""
    numbers, period = distribution.slot_numbers(held), distribution.period(wanted)
    for thread in range(period):
        first = distribution.position(wanted, thread)
        slots = [numbers[tuple(a + b for a, b in zip(first, slot, strict=True))] for slot in wanted.slot_table]
        with out.only_if(thread == 0 or out.thread % period == thread):
            result.copy(source, slots)

"""Changing a tile's layout."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from ..layout import RegisterLayout, SharedLayout
from ..program import RegisterTensor, SharedTensor, distribution
from ..program.shared_layouts import candidates
from .emitter import Emitter
from .registers import Registers
from .shared_access import SharedAccess, slot_map

_MOST_CHOICES = 8


def staged_bytes(*tiles: RegisterTensor) -> int:
    """The scratch memory that `stage` needs for these tiles."""
    return sum(_padded(SharedTensor(tile.dtype, tile.shape)) for tile in tiles)


def _padded(tensor: SharedTensor) -> int:
    return -(-tensor.nbytes // 128) * 128


def crosses_threads(held: RegisterLayout, wanted: RegisterLayout) -> bool:
    """Whether `exchange` goes through shared memory."""
    picks = distribution.period(held) == 1 and distribution.period(wanted) <= _MOST_CHOICES
    return not picks and not distribution.same_threads(held, wanted)


def exchange(out: Emitter, source: Registers, held: RegisterLayout, result: Registers, wanted: RegisterLayout) -> str:
    """Returns how the data was moved, or "" if it stayed in its thread."""
    if distribution.same_threads(held, wanted):
        result.copy(source, slot_map(wanted, held))
        return ""
    if not crosses_threads(held, wanted):
        _pick(out, source, held, result, wanted)
        return ""
    (staged,) = stage(out, [(source, held, wanted)])
    SharedAccess(out.facts, staged, wanted).load(out, result)
    return f"through {staged.nbytes} bytes of shared memory"


def stage(out: Emitter, tiles: Sequence[tuple[Registers, RegisterLayout, RegisterLayout | None]]) -> list[SharedTensor]:
    """Puts tiles in scratch memory for the group to read. Each comes with its layout, and its readers' if known."""
    staged = [SharedTensor(source.dtype, held.shape) for source, held, _ in tiles]
    sizes = [_padded(tensor) for tensor in staged]
    memory = out.scratch(sum(sizes))
    for at, (tensor, (source, held, wanted)) in enumerate(zip(staged, tiles, strict=True)):
        options = candidates(tensor)
        tensor.root_layout = (
            options[0] if wanted is None else min(options, key=partial(_cost, out, tensor, held, wanted))
        )
        tensor.start = memory + sum(sizes[:at])
        SharedAccess(out.facts, tensor, held).store(out, source)
    out.sync()
    return staged


def _cost(
    out: Emitter, tensor: SharedTensor, held: RegisterLayout, wanted: RegisterLayout, option: SharedLayout
) -> float:
    tensor.root_layout = option
    accesses = [SharedAccess(out.facts, tensor, side) for side in (held, wanted)]
    return sum(access.cost(access.plan(out.group.whole_warps)) for access in accesses)


def _pick(out: Emitter, source: Registers, held: RegisterLayout, result: Registers, wanted: RegisterLayout) -> None:
    """Every thread has the whole tile, and keeps its own part."""
    numbers, period = distribution.slot_numbers(held), distribution.period(wanted)
    for thread in range(period):
        first = distribution.position(wanted, thread)
        slots = [numbers[tuple(a + b for a, b in zip(first, slot, strict=True))] for slot in wanted.slot_table]
        with out.only_if(thread == 0 or out.thread % period == thread):
            result.copy(source, slots)

"""How many stages each loop gets, and how much shared memory is in use."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ...instructions.shared import AllocateShared, FreeShared
from ...program import Instruction, Program, SharedTensor
from ...program.pressure import REGISTER_FILE
from .loops import Pipeline

SLACK = 1024
"""Bytes for barriers and small reductions."""
_MOST = {True: 8, False: 4}
"""With a producer and without. More only lengthen the start of a loop that fills its own stages."""


def padded(nbytes: int) -> int:
    """A swizzled tensor starts at a multiple of 1024 bytes."""
    return -(-nbytes // 1024) * 1024


def shared_in_use(program: Program) -> dict[Instruction, int]:
    """At each instruction: the bytes of the tensors that passes added, and the most that the script's ever take."""
    alive: dict[bool, dict[SharedTensor, int]] = {False: {}, True: {}}
    added, scripted = {}, 0
    for each in program.instructions:
        if isinstance(each, AllocateShared):
            root = each.outputs[0]
            count = root.size if root.root_layout is None else root.root_layout.count_size()
            alive[each.is_scripted][root] = padded(count * root.dtype.nbits // 8)
        added[each], scripted = sum(alive[False].values()), max(scripted, sum(alive[True].values()))
        if isinstance(each, FreeShared):
            alive[each.is_scripted].pop(each.outputs[0], None)
    return {each: nbytes + scripted for each, nbytes in added.items()}


def bytes_taken(sharing: Sequence[Sequence[Pipeline]]) -> int:
    """Channels last throughout, while a loop without a producer gives its stages back."""
    sizes = [(each[0].has_producer, sum(padded(x.nbytes * each[0].stages) for x in each[0].staged)) for each in sharing]
    return sum(n for lasts, n in sizes if lasts) + max((n for lasts, n in sizes if not lasts), default=0)


def choose_stages(
    program: Program, sharing: Sequence[Sequence[Pipeline]], room: int, extras: int, registers: int
) -> None:
    """`auto` takes as many as leave space for the `extras` and for a second block, but gives up either to get three.

    The loops in each of `sharing` use the same stages. A thread is expected to need so many `registers`.
    """

    def settle(count: int) -> int:
        for each in (each for alike in sharing for each in alike):
            asked = each.loop.stages
            each.stages = asked if isinstance(asked, int) else min(count, _MOST[each.has_producer])
        return bytes_taken(sharing)

    attributes: Mapping[str, int] = program.target.attributes
    blocks = program.attributes.get("min_blocks_per_sm", 1)
    could_be_two = 2 * registers * (program.block_group.size + 32) <= REGISTER_FILE
    share = attributes["MAX_SHARED_MEMORY_PER_MULTIPROCESSOR"] // max(blocks, 1 + could_be_two) - 1024
    lost = max(program.shared_limit - share, 0)
    wishes = [(room - lost - extras, 3), (room - extras, 2), (room, 1)]
    fitting = (
        n
        for space, least in wishes
        for n in range(program.auto_stages or _MOST[True], least - 1, -1)
        if settle(n) <= space
    )
    settle(next(fitting, 1))
    chosen = [each[0].stages for each in sharing if each[0].loop.stages == "auto" and each[0].staged]
    program.auto_stages = max(chosen, default=None)

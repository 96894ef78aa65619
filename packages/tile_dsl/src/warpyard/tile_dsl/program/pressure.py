"""Estimates of the registers and the shared memory that a program needs, for use before either is given out."""

from __future__ import annotations

import itertools
from collections import Counter
from typing import NamedTuple

from .builder import Program
from .statements import Instruction, Loop, walk
from .tensor import RegisterTensor

REGISTER_FILE = 65536
WARP_GROUP = 128


def initial_registers(threads: int, resident_blocks: int = 1) -> int:
    """A thread's equal share. Each quarter of a multiprocessor has its own registers, so warps count in fours."""
    return min(REGISTER_FILE // (resident_blocks * -(-threads // WARP_GROUP) * WARP_GROUP), 255)


class Pressure(NamedTuple):
    """Registers for tiles, in each thread."""

    peak: int
    """At the worst point. The assembler interleaves instructions, so it may do with fewer."""
    carried: int
    """Those that live through a whole loop, which no interleaving can save."""


def register_pressure(program: Program) -> Pressure:
    statements = list(walk(program.body))
    first: dict[RegisterTensor, int] = {}
    last: dict[RegisterTensor, int] = {}
    words: dict[RegisterTensor, float] = {}
    for at, each in enumerate(statements):
        for tile in each.tiles if isinstance(each, Instruction) else ():
            first.setdefault(tile.owner, at)
            last[tile.owner] = at
            share = tile.size * tile.dtype.nbits / 32 / each.group.size * (tile.dtype.kind != "bool")
            words[tile.owner] = min(words.get(tile.owner, share), share)
    writers = Counter(tile.owner for each in program.instructions for tile in each.outputs if tile in first)
    formulas = [each.outputs[0] for each in program.instructions if len(each.outputs) == 1 and not each.inputs]
    words |= {tile: 0 for tile in formulas if writers[tile] == 1}  # They are worked out again wherever they are used.
    carried = 0.0
    for at, loop in enumerate(statements):
        if isinstance(loop, Loop):
            end = at + sum(1 for _ in walk([loop]))
            through = [tile for tile in first if first[tile] < at < last[tile]]
            last.update({tile: max(last[tile], end) for tile in through})
            carried = max(carried, sum(words[tile] for tile in through))
    changes = [0.0] * (len(statements) + 1)
    for tile, share in words.items():
        changes[first[tile]] += share
        changes[last[tile]] -= share
    return Pressure(round(max(itertools.accumulate(changes))), round(carried))

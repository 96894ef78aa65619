"""Pads tiles whose extents would leave most threads holding copies.

A layout divides each extent exactly, so every thread would hold all 1089 elements of a 33 x 33 tile. As 40 x 40, each
of 32 threads holds 50. The padding is never stored and takes no part in a reduction.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

from ..instructions.elementwise import Cast, Declare, Map, index_variables
from ..instructions.global_memory import LoadGlobal, StoreGlobal
from ..instructions.indexing import Extract, Insert
from ..instructions.reduce import Reduce
from ..instructions.scan import identity_of
from ..instructions.shapes import Permute, Reindex
from ..program import Instruction, Program, RegisterTensor, Var, add, scalar
from ..program.rewriting import rewrite, writing
from ..program.statements import Statement

_MANY_SLOTS = 128
_WORTHWHILE = 4
"""How many times fewer elements a thread must end up with."""

Extents = Mapping[int, int]


def _slots(shape: Sequence[int], threads: int) -> int:
    return math.prod(shape) // math.gcd(math.prod(shape), threads)


def _padded(shape: Sequence[int], extents: Extents) -> tuple[int, ...]:
    return tuple(extents.get(extent, extent) for extent in shape)


def _best_extents(shape: Sequence[int], threads: int) -> Extents:
    """Equal extents stay equal, so that tiles that broadcast still do."""
    own = sorted(set(shape) - {1})[-3:]
    options = [sorted({-(-n // unit) * unit for unit in range(1, threads + 1) if threads % unit == 0}) for n in own]
    choices = (dict(zip(own, choice, strict=True)) for choice in itertools.product(*options))
    best = min(choices, key=lambda extents: _slots(_padded(shape, extents), threads))
    return {old: new for old, new in best.items() if new != old}


def _allows(instruction: Instruction, extents: Extents) -> bool:
    if isinstance(instruction, Extract | Insert):
        whole, part = instruction.tiles[:2]
        return all(a == b or b not in extents for a, b in zip(whole.shape, part.shape, strict=True))
    if isinstance(instruction, Reindex) and not isinstance(instruction, Permute):
        source, result = ([extent for extent in tile.shape if extent > 1] for tile in instruction.tiles)
        return source == result
    return isinstance(instruction, Map | Cast | Declare | Permute | Reduce | LoadGlobal | StoreGlobal)


def _family(tile: RegisterTensor, extents: Extents, users: Mapping[RegisterTensor, list[Instruction]]) -> set:
    """The tiles that must be padded along with `tile`."""
    found, pending = set(), [tile]
    while pending:
        each = pending.pop()
        if each not in found and not extents.keys().isdisjoint(each.shape):
            found.add(each)
            pending += [other for user in users[each] for other in user.tiles]
    return found


def _confine(transfer: LoadGlobal | StoreGlobal, shape: Sequence[int]) -> None:
    """Ends the global tensor where the tile ended."""
    memory, ends = transfer.memory, list(transfer.memory.shape)
    for axis, old, new in zip(transfer.dims, shape, transfer.tiles[0].shape, strict=True):
        if new != old:
            ends[axis] = scalar.binary("min", ends[axis], scalar.widen(transfer.starts[axis]) + old)
    transfer.memory = memory.view([0] * memory.rank, range(memory.rank), ends)
    (transfer.inputs if isinstance(transfer, LoadGlobal) else transfer.outputs)[0] = transfer.memory


def _masked(program: Program, reduction: Reduce, shape: Sequence[int]) -> list[Statement]:
    tile = reduction.inputs[0]
    axes, element = index_variables(tile.shape), Var("element", tile.dtype)
    inside = scalar.conjunction(axes[axis] < shape[axis] for axis in reduction.axes)
    value = scalar.select(inside, element, identity_of(reduction.op, tile.dtype))
    with writing(program, reduction) as before:
        reduction.inputs[0] = add(Map(RegisterTensor(tile.dtype, tile.shape), [tile], [element], value, axes)).outputs[
            0
        ]
    return before


def pad_odd_tiles(program: Program) -> None:
    users: dict[RegisterTensor, list[Instruction]] = defaultdict(list)
    for instruction in program.instructions:
        for tile in instruction.tiles:
            users[tile].append(instruction)
    original: dict[RegisterTensor, tuple[int, ...]] = {}
    tried: set[RegisterTensor] = set()
    for tile in sorted(users, key=lambda each: -each.size):
        threads = math.gcd(*(user.group.size for user in users[tile]))
        slots = _slots(tile.shape, threads)
        if tile in tried or slots <= _MANY_SLOTS or slots * threads < _WORTHWHILE * tile.size:
            continue
        extents = _best_extents(tile.shape, threads)
        family = _family(tile, extents, users)
        free = tried.isdisjoint(family) and all(each.layout is None for each in family)
        tried |= family
        if free and _WORTHWHILE * _slots(_padded(tile.shape, extents), threads) <= slots:
            if all(_allows(user, extents) for each in family for user in users[each]):
                for each in family:
                    original[each], each.shape = each.shape, _padded(each.shape, extents)

    def adjusted(statement: Statement) -> list[Statement]:
        if isinstance(statement, LoadGlobal | StoreGlobal) and statement.tiles[0] in original:
            _confine(statement, original[statement.tiles[0]])
        elif isinstance(statement, Reduce) and statement.inputs[0] in original:
            return [*_masked(program, statement, original[statement.inputs[0]]), statement]
        return [statement]

    if original:
        rewrite(program.body, adjusted)

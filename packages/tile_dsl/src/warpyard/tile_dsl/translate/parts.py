"""Parts and rearrangements of a tile. They are copies, as in Tilus, where NumPy's are views; a warning says where
that shows."""

from __future__ import annotations

from typing import NamedTuple

from ..instructions.indexing import Extract, Insert
from ..instructions.shapes import Reindex
from ..program import Const, Instruction, RegisterTensor
from .copies import accesses, first_users
from .flow import Facts, backwards, forwards
from .state import Translation

Box = tuple[range, ...] | None
"""A range for each axis, or `None` for any elements."""

_WARNING = (
    "this changes a tile in place, and a slice, transpose or reshaping that shares its elements in NumPy is read "
    "later; here that is a copy, and does not change. Take it with .copy() to mean that, or write `tile[...] = part`"
)


class _Part(NamedTuple):
    tile: RegisterTensor
    whole: RegisterTensor
    box: Box


class _Stale(NamedTuple):
    """In NumPy, `box` of `tile` would have changed with `changed`."""

    tile: RegisterTensor
    box: Box
    changed: RegisterTensor
    by: Instruction


def _box(instruction: Instruction) -> Box:
    if not isinstance(instruction, Extract | Insert):
        return None
    whole, part = instruction.tiles[:2]
    axes = zip(instruction.starts, part.shape, whole.shape, strict=True)
    return tuple(range(at.value, at.value + n) if isinstance(at, Const) else range(size) for at, n, size in axes)


def _overlap(a: Box, b: Box) -> bool:
    return a is None or b is None or all(x.start < y.stop and y.start < x.stop for x, y in zip(a, b, strict=False))


def _is_part(instruction: Instruction) -> bool:
    return isinstance(instruction, Extract | Reindex) and instruction.outputs[0].rank > 0


def warn_of_parts(state: Translation) -> None:
    program = state.program
    instructions = program.instructions
    first = first_users(instructions)

    def changed_by(instruction: Instruction) -> list[RegisterTensor]:
        written = [] if instruction in state.copies else accesses(instruction)[1]
        return [tile for tile in written if first[tile] is not instruction]

    related = {tile.owner for each in instructions if _is_part(each) for tile in each.tiles}
    if not any(related.intersection(changed_by(each)) for each in instructions):
        return
    needed: dict[Instruction, Facts] = {}

    def used_later(instruction: Instruction, tiles: Facts) -> Facts:
        needed[instruction] = tiles
        touched = related.intersection(tile.owner for tile in instruction.tiles)
        return tiles.union(touched).difference(tile for tile in touched if first[tile] is instruction)

    def step(instruction: Instruction, facts: Facts) -> Facts:
        (read, written), box = accesses(instruction), _box(instruction)
        parts = {each for each in facts if isinstance(each, _Part)}
        stale = {each for each in facts if isinstance(each, _Stale)}
        if isinstance(instruction, Insert):  # It may be putting a changed part back.
            sources = {read[1], *(each.whole for each in parts if each.tile is read[1])}
            stale = {each for each in stale if each.tile is not read[0] or each.changed not in sources}
        for each in stale:
            if each.tile in set(read[isinstance(instruction, Insert) :]) and _overlap(each.box, box):
                program.warn(_WARNING, each.by.where)
        changed = set(changed_by(instruction))
        renewed = set(written) - changed
        parts = {each for each in parts if renewed.isdisjoint([each.tile, each.whole])}
        stale = {each for each in stale if each.tile not in renewed}
        for tile, whole, where in parts:
            if tile in changed:
                stale.add(_Stale(whole, where, tile, instruction))
            if whole in changed and _overlap(where, box) and not (isinstance(instruction, Insert) and tile in sources):
                stale.add(_Stale(tile, None, whole, instruction))
        if _is_part(instruction) and renewed:
            inherited = [each._replace(tile=written[0]) for each in parts if each.tile is read[0]]
            parts.update([_Part(written[0], read[0], box), *inherited])
        found: list[_Part | _Stale] = [*parts, *stale]
        return frozenset(each for each in found if each.tile in needed[instruction])

    backwards(program.body, used_later)
    forwards(program.body, step)

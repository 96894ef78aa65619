"""Finds the axes along which a tile of indices was only broadcast, so that gathers along them can be wide."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping

from ..instructions.elementwise import Cast, Declare, Map
from ..instructions.indexed import Indexed
from ..instructions.layouts import Convert
from ..instructions.shapes import Permute, Reindex
from ..program import Instruction, Program, RegisterTensor, scalar

Varying = Mapping[RegisterTensor, set[int]]


def _spans(shape: tuple[int, ...]) -> list[tuple[int, int]]:
    """For each axis, the distance in row-major order between its neighbours, and between its repetitions."""
    return [(math.prod(shape[axis + 1 :]), math.prod(shape[axis:])) for axis in range(len(shape))]


def _written(instruction: Instruction, result: RegisterTensor, varying: Varying) -> set[int]:
    """The axes along which what `instruction` writes may change."""
    sources = instruction.inputs
    if isinstance(instruction, Map | Cast | Convert | Declare):
        axes = {axis + result.rank - tile.rank for tile in sources for axis in varying[tile]}
        used = set(scalar.variables(instruction.value)) if isinstance(instruction, Map) else set()
        return axes | {axis for axis, var in enumerate(getattr(instruction, "axes", ())) if var in used}
    if isinstance(instruction, Permute):
        return {axis for axis, old in enumerate(instruction.dims) if old in varying[sources[0]]}
    if isinstance(instruction, Reindex):
        old = [_spans(sources[0].shape)[axis] for axis in varying[sources[0]]]
        spans = enumerate(_spans(result.shape))
        return {axis for axis, (near, far) in spans if any(step % far and near % whole for step, whole in old)}
    return set(range(result.rank))


def find_broadcast_indices(program: Program) -> None:
    instructions = program.instructions
    accesses = [each for each in instructions if isinstance(each, Indexed)]
    varying: dict[RegisterTensor, set[int]] = defaultdict(set)
    viewed = {tile.owner for each in instructions for tile in each.tiles if tile.storage is not tile}
    grown = bool(accesses)
    while grown:
        grown = False
        for each in instructions:
            for tile in (tile for tile in each.outputs if isinstance(tile, RegisterTensor)):
                axes = range(tile.rank) if tile.owner in viewed else _written(each, tile, varying)
                new = {axis for axis in axes if tile.shape[axis] > 1} - varying[tile]
                varying[tile] |= new
                grown |= bool(new)
    for access in accesses:
        access.varying = set().union(*(varying[tile] for tile in access.indices.values()))

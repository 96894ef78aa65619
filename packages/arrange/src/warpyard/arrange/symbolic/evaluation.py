"""What an arrangement selects, worked out on the host."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..errors import ArrangementError, UnboundSymbolError
from .algebra import Variable
from .index_map import IndexMap

MAX_ELEMENTS = 2**28

_ON_ARRAYS: dict[str, Callable[[Any, Any], Any]] = {
    "+": np.add,
    "*": np.multiply,
    "//": np.floor_divide,
    "%": np.mod,
}


def positions(index_map: IndexMap) -> np.ndarray:
    """Each element's position in a contiguous source, or -1 where it is masked. The shape is that of all levels."""
    if unbound := index_map.symbols():
        names = ", ".join(symbol.name.partition("#")[0] for symbol in unbound)
        raise UnboundSymbolError(f"{names} must be given a value in subs")
    for requirement in index_map.requirements:
        if not requirement.condition.constant:
            raise ArrangementError(requirement.message)
    axes = [axis for level in index_map.levels for axis in level]
    shape = [axis.size.constant or 0 for axis in axes]
    if math.prod(shape) > MAX_ELEMENTS or len(shape) > 32:
        raise ArrangementError(f"eval serves 32 dimensions and {MAX_ELEMENTS} elements, not the shape {tuple(shape)}")
    if not math.prod(shape):
        return np.empty(shape, np.intp)

    grids = np.indices(shape, np.intp, sparse=True)
    indices: dict[Variable, Any] = {axis.variable: grid for axis, grid in zip(axes, grids, strict=True)}
    live = np.ones(shape, bool)
    for step in index_map.steps:
        index: Any = step.index.fold(indices.__getitem__, lambda name, a, b: _ON_ARRAYS[name](a, b), int)
        indices[step.axis.variable] = index
        live &= (index >= 0) & (index < step.axis.size.constant)
    position = 0
    for axis in index_map.source:
        position = position * (axis.size.constant or 0) + indices[axis.variable]
    return np.where(live, position, -1).astype(np.intp)

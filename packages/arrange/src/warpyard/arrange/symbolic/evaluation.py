"""What an arrangement selects, worked out on the host."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..errors import ArrangementError, ArrangementTypeError, UnboundSymbolError
from .algebra import Term, Variable
from .symbol import Symbol, size_of
from .tensor import Tensor

MAX_ELEMENTS = 2**28

_ON_ARRAYS: dict[str, Callable[[Any, Any], Any]] = {
    "+": np.add,
    "*": np.multiply,
    "//": np.floor_divide,
    "%": np.mod,
}


def subs(tensor: Tensor, subs: Mapping[Any, Any]) -> Tensor:
    """`tensor` with values put in.

    `subs` maps a source tensor to `Tensor(shape=...)` or `{"shape": ...}`, and a symbol to an integer.
    """
    values: dict[Variable, Term] = {}
    for key, value in subs.items():
        if isinstance(key, Tensor):
            _bind_shape(values, key.source, value)
        elif isinstance(key, Symbol) and isinstance(key.term.atom, Variable):
            values[key.term.atom] = size_of(value, f"the value of {key}")
        else:
            raise ArrangementTypeError(f"the keys of subs are tensors and named symbols, not {key!r}")
    return tensor.substitute(values)


_substitute = subs


def _bind_shape(values: dict[Variable, Term], source: Tensor, replacement: Any) -> None:
    shape = replacement.get("shape") if isinstance(replacement, Mapping) else getattr(replacement, "shape", None)
    if shape is None or len(shape) != source.ndim:
        raise ArrangementError(f"{source} needs a shape of {source.ndim} sizes, not {replacement!r}")
    for current, declared, given in zip(source.shape, source.declared_sizes, shape, strict=True):
        size = size_of(given, "a size")
        if isinstance(current, int) and size.constant not in (None, current):
            raise ArrangementError(f"{source} cannot take the shape {tuple(shape)}")
        for atom in (size_of(current, "a size").atom, declared.atom):
            if isinstance(atom, Variable) and values.setdefault(atom, size) != size:
                raise ArrangementError(f"{atom} cannot be both {values[atom]} and {size}")


def eval(tensor: Tensor, subs: Mapping[Any, Any] | None = None) -> np.ndarray:
    """Each element's position in a contiguous source, or -1 where it is masked. The shape is that of all levels."""
    index_map = _substitute(tensor, subs or {}).index_map()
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

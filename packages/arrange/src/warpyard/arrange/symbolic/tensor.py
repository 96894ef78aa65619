"""The symbolic tensor: an argument as the arrangement sees it."""

from __future__ import annotations

import copy
import itertools
import numbers
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from ..errors import ArrangementError, ArrangementTypeError, MissingShapeError
from . import evaluation, operations
from .algebra import ZERO, Term, Variable, term
from .index_map import Axis, IndexMap, Requirement, Step
from .symbol import Symbol, declare, public, size_of

MAX_RANK = 64
MAX_STEPS = 500
"""Dimensions that the meta-operations on one tensor may retire."""

Size = int | Symbol
_SHAPE_OPTIONS = {"constexpr", "lower_bound", "upper_bound", "power_of_two"}
_serials = itertools.count()


class Tensor:
    """One level of a nest. `dtype` is the next level down, or in the innermost level the element type.

    A new tensor describes one argument and has one level. A `None` in `shape`, and every size when only `ndim` is
    given, is read from the argument at launch; `shape_options` holds `Symbol` keywords for those. `other` is what a
    masked lane loads. A tensor of rank 0 is a scalar, compiled in if `constexpr`. Meta-operations return new tensors.
    """

    _other: float | None

    def __init__(
        self,
        ndim: int | None = None,
        shape: Sequence[Size | None] | None = None,
        dtype: Any = None,
        jagged_dim: int | None = None,
        other: float | None = None,
        shape_options: Mapping[str, Any] | Iterable[Mapping[str, Any] | None] | None = None,
        constexpr: bool | None = None,
        value: Any = None,
        name: str | None = None,
    ) -> None:
        if shape is None:
            if ndim is None:
                raise MissingShapeError("a Tensor needs ndim or shape")
            if not isinstance(ndim, numbers.Integral):
                raise ArrangementTypeError(f"ndim must be an integer, not {ndim!r}; give sizes as shape=")
            if not 0 <= ndim <= MAX_RANK:
                raise ArrangementError(f"ndim must be from 0 to {MAX_RANK}, not {ndim}")
            shape = [None] * ndim
        if not (name is None or (isinstance(name, str) and name.isidentifier())):
            raise ArrangementError(f"the name of a tensor must be an identifier, not {name!r}")
        self.identity = next(_serials)
        """Shared by all tensors that describe the same argument."""
        self.given_name = name
        self.name = name or f"tensor_{self.identity}"
        self.dtype = dtype
        self.constexpr, self.value = constexpr, value
        self._source: Tensor | None = None
        self._steps: tuple[Step, ...] = ()
        self._requirements: tuple[Requirement, ...] = ()
        self._axes = self._declare(shape, shape_options)
        self.declared_sizes = tuple(axis.size for axis in self._axes)
        """The sizes before any assignment to `shape`; other tensors may still use their symbols."""
        self.other = other
        if constexpr and self.ndim:
            raise ArrangementError(f"only a tensor of rank 0 can be constexpr, not one of rank {self.ndim}")
        if value is not None and not constexpr:
            raise ArrangementError("a tensor with a value must be constexpr")
        if jagged_dim is not None:
            if not isinstance(jagged_dim, int) or not 0 < abs(jagged_dim) < self.ndim:
                raise ArrangementError(f"jagged_dim must be a dimension after the batch, not {jagged_dim!r}")
            jagged_dim %= self.ndim
        self.jagged_dim = jagged_dim

    def _declare(self, shape: Any, options: Any) -> tuple[Axis, ...]:
        if isinstance(shape, Symbol) or not hasattr(shape, "__iter__"):
            raise ArrangementTypeError(f"a shape is a tuple of sizes, not {shape!r}")
        shape = list(shape)
        if len(shape) > MAX_RANK:
            raise ArrangementError(f"a tensor may have {MAX_RANK} dimensions, not {len(shape)}")
        if isinstance(options, Iterable) and not isinstance(options, Mapping):
            options = list(itertools.islice(options, MAX_RANK + 1))
        else:
            options = [options] * len(shape)
        if len(options) > len(shape):
            raise ArrangementError(f"shape_options has {len(options)} entries, for {len(shape)} dimensions")
        axes = []
        for dim, (size, chosen) in enumerate(itertools.zip_longest(shape, options)):
            if not isinstance(chosen or {}, Mapping) or set(chosen or ()) - _SHAPE_OPTIONS:
                raise ArrangementError(f"shape_options may set {', '.join(sorted(_SHAPE_OPTIONS))}, not {chosen!r}")
            if size is None:
                bounds = dict(chosen or {})
                kind = "constexpr" if bounds.pop("constexpr", None) else "plain"
                size = Symbol(term(declare(f"{self.given_name or 'tensor'}_size_{dim}", kind, **bounds, unique=True)))
            axes.append(Axis.new(size_of(size, "a size")))
            if (axes[-1].size.constant or 0) < 0:
                raise ArrangementError(f"a size cannot be negative, as in {tuple(shape)}; None is read at launch")
        return tuple(axes)

    @property
    def shape(self) -> tuple[Any, ...]:
        """Integers where they are known, and Symbols elsewhere."""
        return tuple(public(axis.size) for axis in self._axes)

    @shape.setter
    def shape(self, shape: Sequence[Size | None]) -> None:
        if self._source is None:
            self._axes = self._declare(shape, None)
            if len(self._axes) != len(self.declared_sizes):
                self.declared_sizes = tuple(axis.size for axis in self._axes)
        else:
            vars(self).update(vars(self._apply(operations.resize(self._axes, shape))))

    @property
    def ndim(self) -> int:
        return len(self._axes)

    @property
    def source(self) -> Tensor:
        """The unarranged tensor."""
        return self if self._source is None else self._source

    @property
    def other(self) -> float | None:
        return self.source._other

    @other.setter
    def other(self, other: float | None) -> None:
        if not (other is None or isinstance(other, numbers.Real)):
            raise ArrangementTypeError(f"other must be a number, not {other!r}")
        if self._source is not None:
            self._source = copy.copy(self._source)
        self.source._other = other

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[operations.dimension(dim, self.ndim, "size")]

    def levels(self) -> list[Tensor]:
        """This level and those below it."""
        found = [self]
        while isinstance(below := found[-1].dtype, Tensor):
            if below in found:
                raise ArrangementError("a level cannot be its own dtype")
            found.append(below)
        return found

    def innermost(self) -> Tensor:
        return self.levels()[-1]

    def tile(
        self,
        tile_shape: Sequence[Size],
        strides: Sequence[Size] | None = None,
        dilation: Sequence[Size] | None = None,
        floor_mode: bool = False,
    ) -> Tensor:
        """Splits this level into a level of tiles and, as its `dtype`, the tile.

        Tile `i` has element `i * stride + j * dilation` at `j`. A size of -1 is the whole dimension, and a stride of -1
        is the tile's size. `floor_mode` leaves out a last tile that does not fit.
        """
        return self._apply(operations.tile(self._axes, tile_shape, strides, dilation, floor_mode))

    def expand(self, shape: Sequence[Size]) -> Tensor:
        """Repeats dimensions of size 1. An entry of -1 keeps its dimension."""
        return self._apply(operations.expand(self._axes, shape))

    def squeeze(self, dim: int | Sequence[int]) -> Tensor:
        """Removes dimensions of size 1."""
        return self._apply(operations.squeeze(self._axes, dim))

    def unsqueeze(self, dim: int) -> Tensor:
        """Inserts a dimension of size 1."""
        return self._apply(operations.unsqueeze(self._axes, dim))

    def permute(self, dims: Sequence[int]) -> Tensor:
        """Dimension `k` of the result is dimension `dims[k]` of this level."""
        return self._apply(operations.permute(self._axes, dims))

    def flatten(self, start_dim: int | None = None, end_dim: int | None = None) -> Tensor:
        """Merges the dimensions from `start_dim` up to, and not including, `end_dim`."""
        return self._apply(operations.flatten(self._axes, start_dim, end_dim))

    def pad(self, pad: Sequence[tuple[Size, Size]]) -> Tensor:
        """Adds a masked border, `(before, after)` for each dimension. Negative amounts crop."""
        return self._apply(operations.pad(self._axes, pad))

    def ravel(self) -> Tensor:
        """Joins all levels into one, outermost first."""
        levels = self.levels()
        joined = self._apply(operations.Change([axis for level in levels for axis in level._axes]))
        joined.dtype = levels[-1].dtype
        joined._steps, joined._requirements = self._history()
        return joined

    def __getitem__(self, key: Any) -> Tensor:
        return self._apply(operations.subscript(self._axes, key))

    def __iter__(self) -> NoReturn:
        raise ArrangementTypeError("a symbolic Tensor is not a sequence; a tuple of one is written (tensor,)")

    def eval(self, subs: Mapping[Any, Any] | None = None) -> np.ndarray:
        """The flat source position of every element of every level, and -1 where it is masked."""
        return evaluation.positions(self.subs(subs or {}).index_map())

    def subs(self, subs: Mapping[Any, Any]) -> Tensor:
        """The same levels, with shapes given to source tensors and integers to symbols."""
        values: dict[Variable, Term] = {}
        for key, value in subs.items():
            if isinstance(key, Tensor):
                _bind_shape(values, key.source, value)
            elif isinstance(key, Symbol) and isinstance(key.term.atom, Variable):
                values[key.term.atom] = size_of(value, f"the value of {key}")
            else:
                raise ArrangementTypeError(f"the keys of subs are tensors and named symbols, not {key!r}")
        return self.substitute(values)

    def substitute(self, values: Mapping[Variable, Term]) -> Tensor:
        result = self._copy()
        for level in dict.fromkeys([*result.levels(), result.source]):
            level._axes = tuple(axis.substitute(values) for axis in level._axes)
            level._steps = tuple(step.substitute(values) for step in level._steps)
            level._requirements = tuple(requirement.substitute(values) for requirement in level._requirements)
        return result

    def index_map(self) -> IndexMap:
        steps, requirements = self._history()
        levels = tuple(level._axes for level in self.levels())
        present = [axis.variable for axis in itertools.chain(*levels, (step.axis for step in steps))]
        if len(set(present)) != len(present) or any(level.identity != self.identity for level in self.levels()):
            raise ArrangementError(
                f"the levels of {self.name} come from different chains; "
                "set a level's dtype only to the result of meta-operations on that same dtype"
            )
        # The axes of a level that was cut off stay at their first element.
        absent = {v: ZERO for step in steps for v in step.index.variables if v.kind == "axis" and v not in present}
        ordered = sorted(steps, key=lambda step: -step.axis.variable.detail)
        return IndexMap(levels, tuple(step.substitute(absent) for step in ordered), self.source._axes, requirements)

    def _history(self) -> tuple[tuple[Step, ...], tuple[Requirement, ...]]:
        levels = self.levels()
        return (
            tuple(dict.fromkeys(step for level in levels for step in level._steps)),
            tuple(dict.fromkeys(requirement for level in levels for requirement in level._requirements)),
        )

    def _copy(self) -> Tensor:
        """Every level is copied, so that an assignment to a `dtype` in one chain never shows in another."""
        levels = [copy.copy(level) for level in self.levels()]
        source = copy.copy(self.source)
        for level, below in itertools.zip_longest(levels, levels[1:]):
            if below is not None:
                level.dtype = below
            if level._source is not None:
                level._source = source
        return levels[0]

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return self._copy()

    def _apply(self, change: operations.Change) -> Tensor:
        result = self._copy()
        if result._source is None:
            result._source = copy.copy(self)
        where = _caller() if change.requirements else ""
        result._steps += tuple(change.steps)
        result._requirements += tuple(
            replace(each, message=f"{each.message} ({where})") for each in change.requirements
        )
        if len(result._steps) > MAX_STEPS:
            raise ArrangementError(f"meta-operations may rework {MAX_STEPS} dimensions of one tensor; use fewer")
        if change.inner is not None:
            result.dtype = copy.copy(result)
            result.dtype._axes = tuple(change.inner)
        result._axes = tuple(change.axes)
        return result

    def __repr__(self) -> str:
        return f"Tensor({self.name}: {' / '.join(str(level.shape) for level in self.levels())})"


def subs(tensor: Tensor, subs: Mapping[Any, Any]) -> Tensor:
    """`tensor` with values put in.

    `subs` maps a source tensor to `Tensor(shape=...)` or `{"shape": ...}`, and a symbol to an integer.
    """
    return tensor.subs(subs)


def eval(tensor: Tensor, subs: Mapping[Any, Any] | None = None) -> np.ndarray:
    """Each element's position in a contiguous source, or -1 where it is masked. The shape is that of all levels."""
    return tensor.eval(subs)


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


def _caller() -> str:
    frame = sys._getframe(1)
    while frame.f_back is not None and frame.f_code.co_filename == __file__:
        frame = frame.f_back
    return f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}"

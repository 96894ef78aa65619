"""Index arithmetic common to all layouts. It uses operators alone, so it serves ints, arrays and run-time scalars."""

import operator
from collections.abc import Iterable, Sequence
from typing import Any

from warpyard.core import WarpyardError

Shape = tuple[int, ...]


class LayoutOperationError(WarpyardError, ValueError):
    """A layout cannot be built, or an operation does not apply to it."""


def as_shape(extents: Iterable[int]) -> Shape:
    """Positive constant extents as a tuple."""
    try:
        shape = tuple(map(operator.index, extents))
    except TypeError:
        raise LayoutOperationError(f"a shape is a sequence of constant integers, not {extents!r}") from None
    if any(extent < 1 for extent in shape):
        raise LayoutOperationError(f"every extent must be positive, not {list(shape)}")
    return shape


def as_axes(dims: int | Iterable[int], rank: int) -> Shape:
    """Distinct axis numbers of a tensor of this rank; negative ones count from the end."""
    given = [dims] if isinstance(dims, int) else list(dims)
    if not all(isinstance(axis, int) and -rank <= axis < rank for axis in given):
        raise LayoutOperationError(f"axes {given} are out of range for rank {rank}")
    axes = tuple(axis % rank for axis in given)
    if len(set(axes)) != len(axes):
        raise LayoutOperationError(f"axes {given} name an axis twice")
    return axes


def as_permutation(dims: Iterable[int], rank: int) -> Shape:
    axes = as_axes(dims, rank)
    if len(axes) != rank:
        raise LayoutOperationError(f"{list(axes)} is not a permutation of {rank} axes")
    return axes


def row_major_strides(shape: Sequence[Any]) -> tuple[Any, ...]:
    strides: list[Any] = [1] * len(shape)
    for axis in reversed(range(len(shape) - 1)):
        strides[axis] = scaled(shape[axis + 1], strides[axis + 1])
    return tuple(strides)


def place_modes(shape: Shape, mode_shape: Shape) -> list[tuple[int, int]]:
    """The (axis, step along it) of each mode. Shape (16, 8) with modes (2, 8, 4, 2): (0, 8), (0, 1), (1, 2), (1, 1)."""
    places, axis, left = [], -1, 1
    for size in mode_shape:
        while size > 1 and left == 1 and axis + 1 < len(shape):
            axis += 1
            left = shape[axis]
        if left % size:
            break
        left //= size
        places.append((max(axis, 0), left))
    if len(places) < len(mode_shape) or left > 1 or any(extent > 1 for extent in shape[axis + 1 :]):
        raise LayoutOperationError(f"modes {list(mode_shape)} do not factor the axes of {list(shape)} in turn")
    return places


def scaled(value: Any, factor: Any) -> Any:
    return value if isinstance(factor, int) and factor == 1 else value * factor


def total(terms: Iterable[Any]) -> Any:
    """The sum, without a leading `0 +` in generated code."""
    result: Any = 0
    for term in terms:
        result = term if isinstance(result, int) and result == 0 else result + term
    return result


def digit_of(value: Any, step: int, size: int, extent: int | None = None) -> Any:
    """`value // step % size`, leaving out what cannot matter for 0 <= value < extent."""
    quotient = value if step == 1 else value // step
    return quotient if step * size == extent else quotient % size


def check_rank(indices: Sequence[Any], shape: Sequence[Any]) -> None:
    if len(indices) != len(shape):
        raise LayoutOperationError(f"a layout of rank {len(shape)} takes {len(shape)} indices, not {len(indices)}")


def draw_grid(title: str, shape: Shape, cells: Sequence[str]) -> str:
    """Row-major cells as a table with the last axis across the page."""
    columns, width = shape[-1] if shape else 1, max(map(len, cells))
    rows = (cells[start : start + columns] for start in range(0, len(cells), columns))
    return "\n".join([title, *(" | ".join(cell.rjust(width) for cell in row) for row in rows)])

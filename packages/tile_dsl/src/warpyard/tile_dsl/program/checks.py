"""Checks on what users pass to instructions. Each returns the value in the form that instructions work with."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from typing import Any, TypeVar

from ..dtypes import DataType
from .builder import current
from .errors import ScriptError
from .scalar import Scalar, constant, describe, index
from .tensor import RegisterTensor, Tensor

T = TypeVar("T", bound=Tensor)

MAX_ELEMENTS = 1 << 22


def tensor(value: Any, kind: type[T], what: str) -> T:
    if not isinstance(value, kind):
        raise ScriptError(f"{what} must be a {kind.kind}, not {describe(value)}")
    return value


def tile(value: Any, what: str = "the operand") -> RegisterTensor:
    return tensor(value, RegisterTensor, what)


def data_type(value: Any, what: str = "dtype") -> DataType:
    if not isinstance(value, DataType):
        raise ScriptError(f"{what} must be a data type such as float32, not {describe(value)}")
    return value


def integer(value: Any, what: str) -> int:
    value = constant(value)
    if isinstance(value, Scalar):
        raise ScriptError(
            f"{what} must be a constant, but {value} is only known at run time; "
            "annotate a parameter as `int`, or loop with self.static_range, to get one"
        )
    if not isinstance(value, numbers.Integral):
        raise ScriptError(f"{what} must be an integer, not {describe(value)}")
    return int(value)


def sequence(value: Any, what: str) -> list[Any]:
    if not isinstance(value, list | tuple | range):
        raise ScriptError(f"{what} must be a list, not {describe(value)}")
    return list(value)


def shape(value: Any) -> tuple[int, ...]:
    extents = tuple(integer(extent, "the shape of a tile or shared tensor") for extent in sequence(value, "shape"))
    if min(extents, default=1) < 1 or math.prod(extents) > MAX_ELEMENTS:
        raise ScriptError(f"a shape needs positive extents and at most {MAX_ELEMENTS} elements, not {list(extents)}")
    return extents


def axes(value: Any, rank: int, what: str = "dim") -> list[int]:
    """One axis or several, each counted from the front."""
    given = [integer(axis, what) for axis in (value if isinstance(value, list | tuple | range) else [value])]
    if not all(-rank <= axis < rank for axis in given) or len({axis % rank for axis in given}) < len(given):
        raise ScriptError(f"{what}={value} must name distinct axes out of {rank}")
    return [axis % rank for axis in given]


def placement(memory: Tensor, rank: int, offsets: Any, dims: Any) -> tuple[list[Scalar], list[int]]:
    """Where a tile of `rank` axes starts in `memory`, and the axis of `memory` that each of its own runs along."""
    starts = [index(offset, "an offset") for offset in sequence(offsets, "offsets")]
    if len(starts) != memory.rank:
        raise ScriptError(f"{memory!r} needs {memory.rank} offsets, not {len(starts)}")
    along = list(range(memory.rank)) if dims is None else axes(dims, memory.rank, "dims")
    if len(along) != rank:
        raise ScriptError(f"dims must say which axis of {memory!r} each of the tile's {rank} axes runs along")
    return starts, along


def same_dtype(a: Tensor, b: Tensor) -> None:
    if a.dtype != b.dtype:
        raise ScriptError(f"{a!r} and {b!r} must have one dtype; convert with .to(dtype)")


def result(out: Any, dtype: DataType, extents: Sequence[int]) -> RegisterTensor:
    """The tile that an instruction writes: `out` if it was given, else a new one."""
    if out is None:
        return RegisterTensor(dtype, extents)
    if tile(out, "out").dtype != dtype or out.shape != tuple(extents):
        raise ScriptError(f"the result is {dtype}{list(extents)}, which does not fit {out!r}")
    return out


def choice(value: Any, options: Sequence[Any], what: str) -> Any:
    if isinstance(value, Scalar | Tensor) or value not in options:
        raise ScriptError(f"{what} must be one of {', '.join(map(repr, options))}, not {describe(value)}")
    return value


def capability(number: int, what: str, suffix: str = "") -> None:
    target = current().target
    if target.number < number or (suffix and target.name != f"sm_{number}{suffix}"):
        raise ScriptError(f"{what} needs sm_{number}{suffix}, but the target is {target}")


def tensor_memory(what: str) -> None:
    if not current().target.has_tensor_memory:
        raise ScriptError(f"{what} needs sm_100a or sm_103a, but the target is {current().target}")


def cta_group(value: Any) -> int:
    return choice(integer(value, "cta_group"), (1, 2), "cta_group")

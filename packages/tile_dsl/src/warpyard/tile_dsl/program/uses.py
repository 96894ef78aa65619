"""Which array arguments a program reads and writes."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from .builder import Program
from .overlap import origins
from .scalar import Scalar
from .tensor import GlobalTensor


class Uses(NamedTuple):
    read: frozenset[str]
    written: frozenset[str]
    strided: frozenset[str]


def _arguments(program: Program, pointers: Iterable[Scalar]) -> frozenset[str]:
    """The parameters that the pointers may come from."""
    return frozenset(program.arguments[var] for var in origins(pointers) if var in program.arguments)


def uses(program: Program, other_schedules: bool = False) -> Uses:
    """With `other_schedules`, whatever skipped code could reach counts as used in every way."""
    instructions, unseen = program.instructions, program.unseen if other_schedules else []
    read = [t.pointer for each in instructions for t in each.inputs if isinstance(t, GlobalTensor)]
    written = [t.pointer for each in instructions for t in each.outputs if isinstance(t, GlobalTensor)]
    either = program.written + unseen
    return Uses(*(_arguments(program, pointers) for pointers in (read + either, written + either, program.strided)))

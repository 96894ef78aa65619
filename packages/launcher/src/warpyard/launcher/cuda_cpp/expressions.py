"""The expressions that a `KernelBuilder` takes, under Kernel Launcher's names.

There are also `arg0` to `arg8`, and `DEVICE_WARP_SIZE` and the other device attributes.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from warpyard.core import Expr, ExpressionError, expr
from warpyard.core.expr import ExprLike, div_ceil, ifelse, maximum, minimum, problem_size, select
from warpyard.core.targets import DEVICE_ATTRIBUTES

__all__ = ["arg", "args", "ceil", "div_ceil", "floor", "ifelse", "index", "maximum", "minimum", "problem_size"]
__all__ += ["problem_size_x", "problem_size_y", "problem_size_z", "round", "scalar", "select"]

problem_size_x, problem_size_y, problem_size_z = map(problem_size, range(3))
scalar = expr.wrap


@dataclass(frozen=True)
class Buffer:
    """What `x[n]` gives."""

    argument: str
    length: Expr


class ArgumentExpr(Expr):
    """An argument of the kernel. One known by its position is named `#0`, `#1` and so on until the kernel is read."""

    __slots__ = ()
    __iter__ = None  # Python would otherwise iterate through __getitem__ for ever.

    def __getitem__(self, length: ExprLike) -> Buffer:
        return Buffer(self.operands[0], expr.wrap(length))

    @property
    def size(self) -> Expr:
        """The number of elements of an array."""
        return expr.numel(self.operands[0])

    def dim(self, axis: int) -> Expr:
        return expr.size(self.operands[0], axis)


def arg(which: int | str) -> ArgumentExpr:
    """By position, or by the parameter's name."""
    if not isinstance(which, int | str) or (isinstance(which, int) and which < 0):
        raise ExpressionError(f"arg takes a position from 0 or a parameter's name, not {which!r}")
    return ArgumentExpr("argument", (f"#{which}" if isinstance(which, int) else which,))


def args(*labels: int | str) -> tuple[ArgumentExpr, ...]:
    """The first arguments, in order: `args(3)`, or `args("n", "x", "y")`, whose labels are only for the reader."""
    count = labels[0] if len(labels) == 1 and isinstance(labels[0], int) else len(labels)
    return tuple(map(arg, range(count)))


def index(position: ExprLike, options: Sequence[ExprLike]) -> Expr:
    return select(position, *options)


def round(value: ExprLike) -> Expr:
    """Halves go away from zero."""
    return expr.apply("round", value)


def ceil(value: ExprLike) -> Expr:
    return expr.apply("ceil", value)


def floor(value: ExprLike) -> Expr:
    return expr.apply("floor", value)


def __getattr__(name: str) -> Any:
    if re.fullmatch(r"arg\d", name):
        return arg(int(name[3]))
    if name.startswith("DEVICE_") and name.removeprefix("DEVICE_") in DEVICE_ATTRIBUTES:
        return expr.device_attribute(name.removeprefix("DEVICE_"))
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

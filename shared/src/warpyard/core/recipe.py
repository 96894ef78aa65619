"""A kernel's signature, its guards, and the recipe that turns arguments into one launch.

Wherever a field is an expression, a plain number may be given.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, Literal

from . import dtypes
from .errors import ExpressionError
from .expr import Expr, Scope, wrap

ZERO, ONE = wrap(0), wrap(1)
Dim3 = tuple[Expr, Expr, Expr]


def dim3(value: Any) -> Dim3:
    """Three expressions from one value or up to three; missing axes are 1."""
    axes = list(value) if isinstance(value, Sequence) and not isinstance(value, str) else [value]
    if not 1 <= len(axes) <= 3:
        raise ExpressionError(f"a size has one to three axes, not {len(axes)}")
    x, y, z = map(wrap, axes + [1] * (3 - len(axes)))
    return x, y, z


def expressions(node: Any) -> Iterator[Expr]:
    """Every expression in a recipe, guard or argument, or in a tuple of them."""
    if isinstance(node, Expr):
        yield node
    elif isinstance(node, tuple):
        for item in node:
            yield from expressions(item)
    elif is_dataclass(node):
        for entry in fields(node):
            yield from expressions(getattr(node, entry.name))


def _set(node: object, **values: Any) -> None:
    for name, value in values.items():
        object.__setattr__(node, name, value)


@dataclass(frozen=True)
class Field:
    """`count` numbers at `offset` bytes into a struct. Members of members are named like `origin.x`."""

    name: str
    dtype: str
    """`pointer` takes an array or an address."""
    offset: int
    count: int = 1


@dataclass(frozen=True)
class Argument:
    """One argument as the caller passes it.

    A `scalar` is converted to `dtype` with a range check; a `constant` is any number, string or `None` that guards
    pin; a `struct` is `size` bytes passed by value.
    """

    name: str
    kind: Literal["array", "scalar", "constant", "struct"]
    dtype: str | None = None
    """`None` admits arrays of any element type."""
    rank: int | None = None
    access: Literal["r", "w", "rw"] = "rw"
    """`w` promises that the kernel never reads the array, so a tuner may poison it."""
    contiguous: bool = True
    """False if the kernel is told the strides."""
    also: tuple[str, ...] = ()
    """Other element types that are accepted, such as `bool` for `uint8`. An integer scalar gains their ranges."""
    raw: bool = False
    """Whether an integer address is accepted in place of an array. `None`, the null pointer, is then accepted too."""
    nullable: bool = False
    """Whether `None` is accepted in place of an array."""
    length: Expr | None = None
    """The least number of elements that the array must have."""
    size: int = 0
    fields: tuple[Field, ...] = ()
    """With these, a struct may be given as a mapping or a sequence."""
    c_type: str | None = None
    """The type as the source spells it."""

    def __post_init__(self) -> None:
        _set(self, also=tuple(dtypes.dtype(other).name for other in self.also), fields=tuple(self.fields))
        if self.dtype is not None:
            _set(self, dtype=dtypes.dtype(self.dtype).name)
        if self.length is not None:
            _set(self, length=wrap(self.length))

    def __str__(self) -> str:
        if self.kind == "array":
            axes = "..." if self.rank is None else ", ".join(":" * self.rank)
            return f"{self.name}: {self.dtype or 'any'}[{axes}] {self.access}"
        return f"{self.name}: {self.dtype if self.kind == 'scalar' else self.c_type or self.kind}"


@dataclass(frozen=True)
class Guard:
    """A promise made to the compiler. When it fails, the error adds the arguments that `condition` mentions."""

    condition: Expr
    message: str = ""

    def __post_init__(self) -> None:
        _set(self, condition=wrap(self.condition))


@dataclass(frozen=True)
class Pointer:
    """The address of an array argument."""

    argument: str


@dataclass(frozen=True)
class Scalar:
    """A scalar argument, a size, a stride, or anything computed from them. A null pointer is a `uint64` zero."""

    dtype: str
    value: Expr

    def __post_init__(self) -> None:
        _set(self, dtype=dtypes.dtype(self.dtype).name, value=wrap(self.value))


@dataclass(frozen=True)
class Struct:
    """The bytes of a struct argument."""

    argument: str


@dataclass(frozen=True)
class Workspace:
    """The address of memory that the launcher owns, aligned to 256 bytes; null if `nbytes` is 0.

    Each stream and each graph has its own. A `zeroed` one starts as zeros, and the kernel must leave it so.
    """

    nbytes: Expr
    zeroed: bool = False

    def __post_init__(self) -> None:
        _set(self, nbytes=wrap(self.nbytes))


@dataclass(frozen=True)
class TensorMapFields:
    """A tensor map with every value known. Axes are innermost first; `strides` are bytes and skip the innermost."""

    address: int
    dtype: str
    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    box: tuple[int, ...]
    element_strides: tuple[int, ...]
    swizzle: int = 0
    interleave: int = 0
    nan_fill: bool = False
    l2_promotion: int = 128

    def objection(self) -> str | None:
        """The hardware rule that this breaks, if any."""
        rank, inner = len(self.sizes), self.box[0] * dtypes.dtype(self.dtype).itemsize if self.box else 0
        rules = [
            (1 <= rank <= 5 and rank == len(self.box) == len(self.strides) + 1, f"has rank {rank}, outside 1 to 5"),
            (self.address % 16 == 0, "needs an address that is a multiple of 16 bytes"),
            (all(1 <= n <= 2**32 for n in self.sizes), f"needs sizes from 1 to 2^32, not {self.sizes}"),
            (
                all(0 <= n < 2**40 and n % 16 == 0 for n in self.strides),
                f"needs strides that are multiples of 16 bytes, not {self.strides}",
            ),
            (all(1 <= n <= 256 for n in self.box), f"needs box sizes from 1 to 256, not {self.box}"),
            (
                bool(self.interleave) or (inner % 16 == 0 and inner <= (self.swizzle or inner)),
                f"needs box rows that are multiples of 16 bytes within the swizzle, not {inner} bytes",
            ),
        ]
        return next((complaint for holds, complaint in rules if not holds), None)


@dataclass(frozen=True)
class TensorMap:
    """A 128-byte TMA descriptor of an array argument, `offset` bytes in. Fields are as in `TensorMapFields`."""

    argument: str
    dtype: str
    sizes: tuple[Expr, ...]
    strides: tuple[Expr, ...]
    box: tuple[int, ...]
    swizzle: Literal[0, 32, 64, 128] = 0
    offset: Expr = ZERO
    element_strides: tuple[int, ...] = ()
    interleave: Literal[0, 16, 32] = 0
    nan_fill: bool = False
    l2_promotion: Literal[0, 64, 128, 256] = 128

    def __post_init__(self) -> None:
        _set(self, sizes=tuple(map(wrap, self.sizes)), strides=tuple(map(wrap, self.strides)), box=tuple(self.box))
        _set(self, dtype=dtypes.dtype(self.dtype).name, offset=wrap(self.offset))
        _set(self, element_strides=tuple(self.element_strides) or (1,) * len(self.box))

    def evaluate(self, scope: Scope, address: int) -> TensorMapFields:
        return TensorMapFields(
            address + self.offset.evaluate(scope),
            self.dtype,
            tuple(axis.evaluate(scope) for axis in self.sizes),
            tuple(axis.evaluate(scope) for axis in self.strides),
            self.box,
            self.element_strides,
            self.swizzle,
            self.interleave,
            self.nan_fill,
            self.l2_promotion,
        )


Param = Pointer | Scalar | Struct | Workspace | TensorMap


@dataclass(frozen=True)
class Launch:
    """`grid` counts blocks. A `grid` or `block` of `None` is left to `Kernel.using`."""

    grid: Dim3 | None = None
    block: Dim3 | None = None
    cluster: Dim3 = (ONE, ONE, ONE)
    shared: Expr = ZERO
    """Dynamic shared bytes."""
    flags: tuple[Literal["dependent", "cooperative"], ...] = ()
    """A `dependent` kernel may start before its predecessor ends, and must `griddepcontrol.wait` to use memory."""
    params: tuple[Param, ...] = ()
    """One for each parameter of the PTX entry."""

    def __post_init__(self) -> None:
        for name in ("grid", "block", "cluster"):
            if getattr(self, name) is not None:
                _set(self, **{name: dim3(getattr(self, name))})
        _set(self, shared=wrap(self.shared), flags=tuple(sorted(self.flags)), params=tuple(self.params))

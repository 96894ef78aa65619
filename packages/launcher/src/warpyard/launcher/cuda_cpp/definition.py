"""All that is said about one CUDA C++ kernel, whether by pragmas, a builder or a capture."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from warpyard.core import ArgumentError, DType, Expr, ExpressionError, Space, dtype, expr
from warpyard.core.expr import ARGUMENT_LEAVES
from warpyard.core.recipe import ONE, ZERO, Dim3

from .declarations import Declaration
from .includes import KernelSource, Unit

Processor = Callable[[list[Any], Callable[[Any], Any]], None]

DEDUCED = expr.wrap("auto")
"""A template argument that a call's arrays decide."""


@dataclass(frozen=True)
class Definition:
    name: str
    """With its namespaces, and without template arguments."""
    source: KernelSource
    space: Space = field(default_factory=Space)
    tuning_key: str = ""
    problem_size: Dim3 = (ZERO, ZERO, ZERO)
    block: Dim3 | None = None
    grid: Dim3 | None = None
    cluster: Dim3 = (ONE, ONE, ONE)
    shared: Expr = ZERO
    template_args: tuple[Expr, ...] = ()
    defines: Mapping[str, Expr] = field(default_factory=dict)
    flags: tuple[Expr, ...] = ()
    headers: tuple[KernelSource, ...] = ()
    conditions: tuple[Expr, ...] = ()
    """Restrictions that use arguments."""
    assertions: tuple[Expr, ...] = ()
    """Restrictions that hold only when a capture is tuned."""
    buffers: Mapping[str, Expr] = field(default_factory=dict)
    processors: tuple[Processor, ...] = ()
    unit: Unit | None = None
    """The source with its headers, where a capture has stored them."""
    constants: Mapping[str, Expr] = field(default_factory=dict)
    """Values for the source's own macros and constants of these names."""
    compiler: str | None = None
    """`nvrtc`, `nvcc`, or `None` for whichever takes the file."""
    declaration: Declaration | None = None
    """Once the files are read, unless macros hide it."""
    is_overloaded: bool = False
    """Whether the name alone does not tell the compiler which function is meant."""

    def __post_init__(self) -> None:
        if self.compiler not in (None, "nvrtc", "nvcc"):
            raise ArgumentError(f'compiler is {self.compiler!r}; choose "nvrtc" or "nvcc", or leave the choice open')

    @property
    def parameters(self) -> list[str] | None:
        if self.declaration is None:
            return None
        return [entry.name or f"arg{at}" for at, entry in enumerate(self.declaration.parameters)]

    def compile_time(self) -> tuple[Expr, ...]:
        return (*self.template_args, *self.defines.values(), *self.flags, *self.constants.values())

    def named(self, parameters: Sequence[str]) -> Definition:
        """With the kernel's own names for the arguments that were given by position."""

        def rename(value: Any) -> Any:
            if isinstance(value, tuple):
                return tuple(map(rename, value))
            return value if value is None else with_names(value, self.name, parameters)

        sized = "problem_size block grid cluster shared template_args flags conditions assertions".split()
        return dataclasses.replace(
            self,
            **{key: rename(getattr(self, key)) for key in sized},
            defines={key: rename(value) for key, value in self.defines.items()},
            constants={key: rename(value) for key, value in self.constants.items()},
            buffers={_name(key, self.name, parameters): rename(value) for key, value in self.buffers.items()},
        )


def _name(reference: str, kernel: str, parameters: Sequence[str]) -> str:
    if reference in parameters:
        return reference
    if reference.startswith("#") and int(reference[1:]) < len(parameters):
        return parameters[int(reference[1:])]
    raise ExpressionError(f"{kernel} has no parameter {reference}; it has {', '.join(parameters) or 'none'}")


def with_names(node: Expr, kernel: str, parameters: Sequence[str]) -> Expr:
    def rename(leaf: Expr) -> Expr:
        if leaf.operator not in ARGUMENT_LEAVES:
            return leaf
        return expr.leaf(leaf.operator, _name(leaf.operands[0], kernel, parameters), *leaf.operands[1:])

    return node.substitute(rename)


def template_argument(value: Any) -> Expr:
    """A string is C++ as it stands. An element type of NumPy or torch becomes its C++ name."""
    if isinstance(value, Expr | str | int | float) or (hasattr(value, "__index__") and not isinstance(value, type)):
        return expr.wrap(value)
    try:
        element: DType | None = dtype(value)
    except ArgumentError:
        element = None
    if element is None or element.c_name is None:
        raise ArgumentError(
            f'{value!r} is no template argument; give an integer, a bool, a dtype or C++ such as "float"'
        )
    return expr.wrap(element.c_name)

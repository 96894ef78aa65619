"""An operator: what a kernel should compute, on which inputs, and how closely."""

from __future__ import annotations

import inspect
import math
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

from warpyard.core import ArgumentError, WarpyardError, dtype

Shape = Callable[..., Any] | Sequence[str | int] | str


def bound(function: Callable[..., Any], needed: Mapping[str, Any], offered: Mapping[str, Any]) -> Callable[[], Any]:
    """With the values that it has parameters for. If it takes any keyword, it gets all of `needed`."""
    parameters = inspect.signature(function).parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    given = {name: value for name, value in {**offered, **needed}.items() if name in parameters}
    return partial(function, **(dict(needed) if takes_any else {}) | given)


@dataclass(frozen=True, eq=False)
class Operator:
    """Give `name`, `sizes`, `arrays`, `reference` and `small`; the rest have defaults.

    Each function is passed, by name, those values that it has parameters for.
    """

    name: str
    summary: str = ""
    sizes: tuple[str, ...] = ("n",)
    arrays: Mapping[str, Any] = field(default_factory=dict)
    """Each array's shape: the names of sizes, or a function of them. The last array is the output."""
    reference: Any = None
    """From the inputs (float64 or int64), scalars and sizes to the result.

    It may return `(result, slack)` to state its own bound: one unit in the last place, plus `slack`. For that it can
    take `unit`, the element type's roundoff.
    """
    torch: Callable[..., Any] | None = None
    """The same in torch, to be timed beside the kernels. It may take `torch`, and may return the function to time."""
    small: tuple[int, ...] = ()
    large: tuple[int, ...] = ()
    """Sizes for the emulator, and for timing."""
    scalars: Callable[..., dict[str, float]] = lambda **sizes: {}
    """The kernel's other numbers by name, or a function from the sizes to them."""
    types: Mapping[str, str] = field(default_factory=dict)
    """The arrays whose element type is fixed."""
    dtypes: tuple[str, ...] = ("float16", "float32", "bfloat16")
    in_place: bool = False
    """Whether the output is also an input."""
    batched: tuple[str, ...] = ()
    """The inputs whose first axis is the output's. Slices along it are independent, and are checked in parallel."""
    choices: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """The sizes that take only some values."""
    multiples: Mapping[str, int] = field(default_factory=dict)
    specials: tuple[float, ...] = (math.inf, -math.inf, math.nan)
    """What the first array may hold besides finite numbers."""
    flops: Callable[..., int] | None = None
    """Set for the operators that arithmetic bounds, not memory."""
    data: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    """For inputs that must not be just random, such as indices: a function of `generator`, `shape` and the sizes."""
    other_outputs: tuple[str, ...] = ()
    """More arrays that the kernel writes. The reference then returns a dict with every output."""
    views: tuple[Literal["misaligned", "strided"], ...] = ("misaligned", "strided")
    """The kinds of view that a kernel must get right or refuse. Plain Triton cannot tell that an array is strided."""
    rtol: float | None = None
    atol: float | None = None
    """For a reference that states no slack. The defaults are the tuner's."""
    kernels: Mapping[str, Any] = field(default_factory=dict)
    """Your kernels by label: each a kernel, a `.wyk` file, an `Implementation`, or a function of the element type."""

    def __post_init__(self) -> None:
        def assign(name: str, value: Any) -> None:
            object.__setattr__(self, name, value)

        for name in ("sizes", "small", "large", "dtypes", "other_outputs", "batched", "views"):
            value = getattr(self, name)
            assign(name, tuple(value) if isinstance(value, list | tuple) else (value,))
        if not self.arrays or not callable(self.reference) or not self.small:
            raise ArgumentError(f"the operator {self.name} needs arrays=, reference= and small=")
        assign("large", self.large or self.small)
        assign("dtypes", tuple(dtype(element).name for element in self.dtypes))
        if any(dtype(element).kind == "complex" for element in (*self.dtypes, *self.types.values())):
            raise ArgumentError(f"{self.name} has complex arrays; describe them as floats, with a last axis of two")
        if isinstance(fixed := self.scalars, Mapping):
            assign("scalars", lambda **sizes: dict(fixed))
        assign("arrays", {name: self._as_function(name, shape) for name, shape in self.arrays.items()})
        if unknown := {*self.types, *self.data, *self.other_outputs} - set(self.arrays):
            raise ArgumentError(
                f"the operator {self.name} has no array {min(unknown)}; it has {', '.join(self.arrays)}"
            )
        if strange := set(self.views) - {"misaligned", "strided"}:
            raise ArgumentError(f"views may have misaligned and strided, not {min(strange)}")
        self.named_sizes(self.small)

    def _as_function(self, array: str, shape: Shape) -> Callable[..., Any]:
        if callable(shape):
            return shape
        axes = [shape] if isinstance(shape, str | int) else list(shape)
        if unknown := [axis for axis in axes if not isinstance(axis, int) and axis not in self.sizes]:
            raise ArgumentError(f"{array} has the axis {unknown[0]!r}, but {self.name} has sizes={self.sizes}")
        return lambda **sizes: tuple(axis if isinstance(axis, int) else sizes[axis] for axis in axes)

    def __repr__(self) -> str:
        return f"<operator {self.name}>"

    @property
    def output(self) -> str:
        return list(self.arrays)[-1]

    @property
    def outputs(self) -> tuple[str, ...]:
        return (*(name for name in self.other_outputs if name != self.output), self.output)

    def ask(self, function: Callable[..., Any], what: str, needed: Mapping[str, Any], **offered: Any) -> Any:
        """Calls one of the user's functions."""
        try:
            return bound(function, needed, offered)()
        except WarpyardError:
            raise
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)[1:]
            where = f" at {frames[0].filename}:{frames[0].lineno}" if frames else ""
            hint = "" if frames else f"; its parameters may be named {', '.join({**needed, **offered})}"
            raise ArgumentError(
                f"{what} of {self.name} failed{where}: {type(error).__name__}: {error}{hint}"
            ) from error

    def named_sizes(self, shape: tuple[int, ...]) -> dict[str, int]:
        """An element-wise operator takes any shape, and sees it flat."""
        values = (math.prod(shape),) if self.sizes == ("n",) else shape
        if len(values) != len(self.sizes) or min(shape, default=-1) < 0:
            raise ArgumentError(f"the shape of {self.name} is {' x '.join(self.sizes)}, not {shape}")
        sizes = dict(zip(self.sizes, values, strict=True))
        for name, size in sizes.items():
            if size not in self.choices.get(name, [size]):
                raise ArgumentError(f"{self.name} needs {name} to be one of {self.choices[name]}, not {size}")
            if size % self.multiples.get(name, 1):
                raise ArgumentError(f"{self.name} needs {name} to be a multiple of {self.multiples[name]}, not {size}")
        return sizes

"""Python's own functions, when they meet run-time values."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from ..dtypes import boolean, float32, int32
from ..instructions.elementwise import elementwise
from ..program import Scalar, ScriptError, Tensor, scalar
from ..program.registry import lookup
from .quotients import rounded


def is_run_time(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(is_run_time, value))
    return isinstance(scalar.constant(value), Scalar | Tensor)


MAX_ITEMS = 1 << 22


def check_length(values: Any) -> None:
    """Python would take minutes, and all memory, to go through `range(10**9)`."""
    for value in values:
        if isinstance(value, range) and value[MAX_ITEMS:]:
            raise ScriptError(f"{value} would be unrolled, and the limit is {MAX_ITEMS} items; loop over it instead")


def _extreme(op: str) -> Callable[..., Any]:
    def extreme(*values: Any, **options: Any) -> Any:
        if options:
            raise ScriptError(f"{op} of run-time values takes no {next(iter(options))}; write `a if ... else b`")
        return functools.reduce(functools.partial(lookup("_binary"), op), values[0] if len(values) == 1 else values)

    return extreme


def _to_int(value: Any) -> Any:
    if value.dtype.kind not in ("int", "uint"):
        return value.to(int32)
    return rounded("trunc", value) if isinstance(value, Scalar) else value


def _maths(name: str) -> Callable[..., Any]:
    def function(*values: Any) -> Any:
        if name in ("ceil", "floor", "trunc", "round") and scalar.is_integral(values[0].dtype):
            return rounded(name, values[0]) if isinstance(values[0], Scalar) else lookup(name)(values[0])
        return elementwise(functools.partial(scalar.function, name), values)

    return function


def _round(value: Any, digits: Any = None) -> Any:
    if digits is not None:
        raise ScriptError("round of a run-time value takes no number of digits; write `round(x * 100) / 100.0`")
    return _to_int(_maths("round")(value))


def _log(value: Any, base: Any = None) -> Any:
    return _maths("log")(value) if base is None else _maths("log")(value) / _maths("log")(base)


_NAMES = """exp exp2 expm1 log2 log10 log1p sqrt cbrt pow hypot sin cos tan asin acos atan atan2 sinh cosh tanh asinh
acosh atanh erf erfc ceil floor trunc fmod copysign isnan isinf isfinite"""

RUN_TIME_VERSIONS: dict[Any, Callable[..., Any]] = {
    **{getattr(math, name): _maths(name) for name in _NAMES.split()},
    math.log: _log,
    math.fabs: abs,
    min: _extreme("min"),
    max: _extreme("max"),
    int: _to_int,
    float: lambda value: value if value.dtype.is_float() else value.to(float32),
    bool: lambda value: value.to(boolean),
    round: _round,
    any: lambda values: ~scalar.conjunction(~scalar.truth(value) for value in values),
    all: scalar.conjunction,
    range: lambda *bounds: lookup("range")(*bounds),
}

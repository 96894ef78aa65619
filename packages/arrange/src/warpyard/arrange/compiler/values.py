"""What an expression of an application stands for while it is compiled.

Whatever is known then is a plain Python object: a number, a string, a tuple, a module. The rest is one of these.
"""

from __future__ import annotations

import enum
import math
import re
from dataclasses import dataclass
from types import FunctionType, ModuleType
from typing import Any

from warpyard.core import dtype

from ..dtype import LANGUAGE_NAMES, language_name
from .functions import is_jit
from .spans import Bounds

_NAMESPACES = {"tl", "triton", "libdevice", "tl.math", "tl.core", "tl.standard", "tl.extra", "tl.extra.cuda"}
_SAME = {
    "triton.language": "tl",
    "tl.libdevice": "libdevice",
    "tl.tanh": "libdevice.tanh",
    "tl.extra.libdevice": "libdevice",
    "tl.extra.cuda.libdevice": "libdevice",
}


class Refusal(Exception):
    """Something in the statement being compiled is wrong. It is caught where the line is known."""


@dataclass(frozen=True)
class Runtime:
    """Text for Triton to compute."""

    text: str
    bounds: Bounds = Bounds()
    """Of an integer."""
    scalar: bool = False
    """Whether it is certainly not a block."""
    stable: bool = False
    """Whether the text means the same for as long as it is in scope."""
    static: bool = False
    """Whether it is a type or a constant of Triton's, which no run-time branch or loop can choose."""


@dataclass(frozen=True)
class Language:
    """A module, function or type of Triton, by its name in the generated module."""

    path: str

    def member(self, name: str) -> Language | Runtime:
        path = f"{self.path}.{name}"
        return Language(_SAME.get(path, path)) if self.path in _NAMESPACES else Runtime(path)

    @property
    def is_dtype(self) -> bool:
        return re.fullmatch(r"tl\.(u?int|b?float)\d\w*", self.path) is not None

    @property
    def name(self) -> str:
        return self.path.rpartition(".")[2]


def known(value: Any) -> Any:
    """`value` with integer variables whose value is certain replaced by it."""
    if isinstance(value, tuple):
        return tuple(map(known, value))
    exact = value.bounds.exact if isinstance(value, Runtime) and value.scalar else None
    return value if exact is None or exact.constant is None else exact.constant


def bounds_of(value: Any) -> Bounds:
    return value.bounds if isinstance(value, Runtime) else Bounds.of(value) if type(value) is int else Bounds()


def is_index(value: Any) -> bool:
    """Whether it is certainly a signed integer."""
    bounds = bounds_of(value)
    return bounds != Bounds() and not bounds.loose


def is_numeric(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(is_numeric, value))
    return not value.static if isinstance(value, Runtime) else isinstance(value, int | float)


def is_scalar(value: Any) -> bool:
    return value.scalar if isinstance(value, Runtime) else isinstance(value, int | float)


def literal(value: int | float | str | None) -> str:
    if isinstance(value, float) and repr(value) == "-0.0":  # Triton makes every constant zero positive.
        return "tl.cast(0x80000000, tl.float32, bitcast=True)"
    return f"float('{value}')" if isinstance(value, float) and not math.isfinite(value) else repr(value)


def as_dtype(value: Any) -> Any:
    """Lets `arrange.float16` stand where Triton wants a type."""
    name = LANGUAGE_NAMES.get(value, value) if isinstance(value, str) else None
    return Language(f"tl.{name}") if name in LANGUAGE_NAMES.values() else value


def foreign(value: Any) -> Any:
    """The compiler's form of an object of Triton, NumPy or torch. Any other comes back as it is."""
    if isinstance(value, ModuleType):
        path = re.sub(r"^(warpyard\.arrange|triton)\.language", "tl", value.__name__)
        return Language(_SAME.get(path, path)) if path.partition(".")[0] in ("tl", "triton") else value
    kind = type(value)
    library = kind.__module__.partition(".")[0]
    if library == "triton" and kind.__name__ == "constexpr":
        return foreign(value.value)
    if library == "triton" and kind.__name__ == "dtype":
        return Language(f"tl.{LANGUAGE_NAMES.get(value.name, value.name)}")
    if library == "triton" and kind.__name__ == "PROPAGATE_NAN":
        return Runtime(f"tl.PropagateNan.{value.name}")
    if library in ("torch", "numpy") and kind.__name__.lower().endswith("dtype"):
        return Language(f"tl.{language_name(dtype(value))}")
    if library == "numpy" and getattr(value, "shape", None) == ():
        return value.item()
    if isinstance(value, enum.Enum):
        return value.value
    defined = value.fn if is_jit(value) else value
    if isinstance(defined, FunctionType | type) and (defined.__module__ or "").partition(".")[0] == "triton":
        home = defined.__module__
        prefix = "libdevice" if "libdevice" in home else "tl.extra.cuda" if ".extra." in home else "tl"
        return Language(f"{'triton' if home == 'triton' else prefix}.{defined.__name__}")
    return value

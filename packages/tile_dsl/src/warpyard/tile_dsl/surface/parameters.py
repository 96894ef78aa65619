"""The parameters of `__call__`: what each accepts, and what a kernel is specialised on."""

from __future__ import annotations

import inspect
import math
import numbers
from dataclasses import dataclass
from typing import Any

from warpyard.core import Argument, ArgumentError, ArraySpec, Expr, Guard, expr

from ..dtypes import DataType, PointerType
from ..program import Fact, Var
from ..program.scalar import limits
from ..program.uses import Uses
from ..translate.functions import annotation_value

DIVISORS = (128, 16, 8, 4, 1)
"""4, 8 and 16 elements make a 16-byte access of the common types, and 128 lets whole tiles do without masks."""
_ALSO = {"uint8": ("bool",), "bool": ("uint8",)}
_CONSTANTS = (int, float, bool, str)


@dataclass(frozen=True)
class Parameter:
    name: str
    annotation: Any

    @property
    def is_constant(self) -> bool:
        return self.annotation in _CONSTANTS

    @property
    def is_pointer(self) -> bool:
        return isinstance(self.annotation, PointerType)

    @property
    def is_integer(self) -> bool:
        return isinstance(self.annotation, DataType) and self.annotation.is_integer()

    def constant(self, script: str, value: Any) -> Any:
        accepted = {int: numbers.Integral, float: numbers.Real, bool: numbers.Integral, str: str}[self.annotation]
        if not isinstance(value, accepted) or (self.annotation is bool and value not in (0, 1)):
            raise ArgumentError(f"{script}: {self.name} must be a Python {self.annotation.__name__}, not {value!r}")
        return self.annotation(value)

    def pinned(self, value: Any) -> Guard:
        given = expr.argument(self.name)
        same = given != given if value != value else given == value
        return Guard(same, f"the kernel was built for {self.name} = {value!r}")

    def promise(self, value: Any) -> int:
        """What divides a pointer's address, or an integer that is not negative; 0 if nothing is promised."""
        if self.is_pointer:
            address = value.address if isinstance(value, ArraySpec) else value
            return math.gcd(address, 16) if isinstance(address, int) else 0
        if self.is_integer and self.annotation.kind != "bool" and isinstance(value, int) and value >= 0:
            return next(divisor for divisor in DIVISORS if value % divisor == 0)
        return 0

    def guards(self, promise: int) -> list[Guard]:
        name = self.name
        if self.is_pointer:
            return [Guard(expr.alignment(name) >= promise, f"{name} must be aligned to {promise} bytes")] * (
                promise > 1
            )
        sign = Guard(expr.argument(name) >= 0, f"{name} must not be negative")
        multiple = Guard(expr.argument(name) % promise == 0, f"{name} must be a multiple of {promise}")
        return [sign, multiple][: min(promise, 2)]

    @property
    def _is_raw(self) -> bool:
        return self.annotation.base is None or self.annotation.base.is_subbyte()

    def is_huge(self, value: Any) -> bool:
        if not self.is_pointer or not isinstance(value, ArraySpec):
            return False
        low, high = value.span
        return (high - low) * 8 >= 2**31 * getattr(self.annotation.base, "nbits", 8)

    def size_guards(self) -> list[Guard]:
        """A pointer that accepts a bare address has none, since an address has no size to check."""
        if not self.is_pointer or self._is_raw:
            return []
        return [Guard(expr.extent(self.name) < 2**31, f"{self.name} must have fewer than 2^31 elements")]

    def variable(self, promise: int) -> Var:
        if not promise:
            return Var(self.name, self.annotation)
        return Var(self.name, self.annotation, fact=Fact(promise, 0, limits(self.annotation)[1]))

    def argument(self, uses: Uses | None) -> Argument:
        """With no `uses`, nothing is known of what the kernel does with its arrays."""
        if self.is_constant:
            return Argument(self.name, "constant", c_type=self.annotation.__name__)
        if not self.is_pointer:
            return Argument(self.name, "scalar", _host_name(self.annotation))
        base = self.annotation.base
        read, written = (True, True) if uses is None else (self.name in uses.read, self.name in uses.written)
        packed = base is not None and base.is_subbyte()
        return Argument(
            self.name,
            "array",
            None if base is None else "uint8" if packed else _host_name(base),
            access="rw" if read and written else "w" if written else "r",
            contiguous=uses is not None and self.name not in uses.strided,
            also=() if base is None else ("int8", base.name) if packed else _ALSO.get(base.name, ()),
            raw=self._is_raw,
        )

    def bucket(self) -> Expr:
        """The value rounded up to two significant bits: sizes in one bucket share their tuning."""
        value = expr.minimum(expr.maximum(expr.argument(self.name), 1), 2**40)
        step = expr.maximum(expr.next_power_of_2(value + 1) // 4, 1)
        return expr.div_ceil(value, step) * step


def _host_name(dtype: DataType) -> str:
    return "float32" if dtype.name == "tfloat32" else dtype.name


def read_parameters(script: type) -> tuple[list[Parameter], dict[str, Any]]:
    """The parameters, and the defaults of those that have one."""
    function = next((vars(base)["__call__"] for base in script.__mro__ if "__call__" in vars(base)), None)
    if not inspect.isfunction(function):
        raise ArgumentError(f"{script.__name__} needs a __call__ method, which says what one thread block does")
    function = inspect.unwrap(function)
    signature, code = inspect.signature(function), function.__code__

    def refuse(problem: str) -> ArgumentError:
        return ArgumentError(f"{code.co_filename}:{code.co_firstlineno}: {script.__name__}.__call__ {problem}")

    def evaluated(annotation: Any) -> Any:
        try:
            return annotation_value(function, annotation)
        except Exception as error:
            raise refuse(f"has the annotation {annotation!r}, which cannot be evaluated: {error}") from None

    if evaluated(signature.return_annotation) not in (None, signature.empty):
        raise refuse("cannot return anything; store results through a pointer")
    found = []
    for parameter in list(signature.parameters.values())[1:]:
        annotation = evaluated(parameter.annotation)
        if parameter.kind is not parameter.POSITIONAL_OR_KEYWORD:
            raise refuse(f"takes plain parameters only, but {parameter.name} is {parameter.kind.description}")
        if not any(annotation is plain for plain in _CONSTANTS) and not isinstance(annotation, DataType | PointerType):
            raise refuse(
                f"must annotate {parameter.name} as a constant (int, float, bool, str), a scalar (such as int32) "
                "or a pointer (such as ~float16, or void_p)"
            )
        if isinstance(annotation, DataType) and annotation.is_subbyte():
            raise refuse(f"cannot take {parameter.name} as a scalar of {annotation}; use a type of 8 bits or more")
        found.append(Parameter(parameter.name, annotation))
    return found, {name: p.default for name, p in signature.parameters.items() if p.default is not p.empty}

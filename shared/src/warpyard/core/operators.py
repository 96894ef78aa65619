"""What each operator of an expression computes. The rules are Kernel Launcher's, with more operators."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

from .errors import ExpressionError

Value = int | float | bool | str | None


def _number(value: Value) -> int | float:
    if value is None or isinstance(value, str):
        raise ExpressionError(f"{value!r} is not a number")
    return value if isinstance(value, float) else int(value)


def _integer(value: Value) -> int:
    number = _number(value)
    if isinstance(number, float) and not number.is_integer():
        raise ExpressionError(f"{value!r} is not an integer")
    return int(number)


def _numeric(function: Callable[..., Any], convert: Callable[[Value], Any] = _number) -> Callable[..., Value]:
    def apply(*values: Value) -> Value:
        try:
            result = function(*map(convert, values))
        except ZeroDivisionError:
            raise ExpressionError("division by zero") from None
        except (OverflowError, ValueError) as error:
            raise ExpressionError(f"no value for operands {values}: {error}") from None
        if isinstance(result, int) and not -(2**63) <= result < 2**63:
            unsigned = any(isinstance(value, int) and value >= 2**63 for value in values)  # A uint64 argument.
            if not (unsigned and 0 <= result < 2**64):
                raise ExpressionError(f"{result} overflows 64 bits")
        return result

    return apply


def _divide(a: Any, b: Any) -> int | float:
    if isinstance(a, int) and isinstance(b, int):
        return a // b if (a < 0) == (b < 0) else -(-a // b)
    if b == 0:
        return math.copysign(math.inf, a) * math.copysign(1, b) if a else math.nan
    return a / b


def _remainder(a: Any, b: Any) -> int | float:
    return a - b * _divide(a, b) if isinstance(a, int) and isinstance(b, int) else math.fmod(a, b)


def _shift_left(a: int, b: int) -> int:
    return a << min(b, 64)


def _round(x: float) -> int:
    whole = math.trunc(x)
    return whole + (0 if abs(x - whole) < 0.5 else 1 if x > 0 else -1)


_sum, _product = _numeric(operator.add), _numeric(operator.mul)


def _add(a: Value, b: Value) -> Value:
    if isinstance(a, str) and isinstance(b, str):
        return a + b
    return (a or b) if isinstance(a, bool) and isinstance(b, bool) else _sum(a, b)


def _multiply(a: Value, b: Value) -> Value:
    return (a and b) if isinstance(a, bool) and isinstance(b, bool) else _product(a, b)


def _ordering(function: Callable[[Any, Any], bool]) -> Callable[[Value, Value], Value]:
    def compare(a: Value, b: Value) -> Value:
        return function(a, b) if isinstance(a, str) and isinstance(b, str) else function(_number(a), _number(b))

    return compare


UNARY: dict[str, Callable[..., Value]] = {
    "+": _numeric(operator.pos),
    "-": _numeric(operator.neg),
    "!": operator.not_,
    "round": _numeric(_round),
    "ceil": _numeric(math.ceil),
    "floor": _numeric(math.floor),
    "float": _numeric(float),
    "int": _numeric(math.trunc),
    "next_power_of_2": _numeric(lambda n: 1 << max(n - 1, 0).bit_length(), _integer),
}

BINARY: dict[str, Callable[..., Value]] = {
    "+": _add,
    "-": _numeric(operator.sub),
    "*": _multiply,
    "/": _numeric(_divide),
    "%": _numeric(_remainder),
    "==": operator.eq,
    "!=": operator.ne,
    "<": _ordering(operator.lt),
    ">": _ordering(operator.gt),
    "<=": _ordering(operator.le),
    ">=": _ordering(operator.ge),
    "&&": lambda a, b: bool(a) and bool(b),
    "||": lambda a, b: bool(a) or bool(b),
    "//": _numeric(operator.floordiv),
    "floor_mod": _numeric(operator.mod),
    "div_ceil": _numeric(lambda a, b: -(-a // b)),
    "min": _numeric(min),
    "max": _numeric(max),
    "&": _numeric(operator.and_, _integer),
    "|": _numeric(operator.or_, _integer),
    "^": _numeric(operator.xor, _integer),
    "<<": _numeric(_shift_left, _integer),
    ">>": _numeric(operator.rshift, _integer),
}

BOOLEAN = frozenset({"!", "==", "!=", "<", ">", "<=", ">=", "&&", "||"})


def option_index(value: Value, count: int) -> int:
    index = _integer(value)
    if not 0 <= index < count:
        raise ExpressionError(f"index {index} is outside the {count} options of a select")
    return index

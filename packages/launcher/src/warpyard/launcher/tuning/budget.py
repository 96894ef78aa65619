"""How much a search may spend."""

from __future__ import annotations

import numbers
import re
from dataclasses import dataclass
from datetime import timedelta

from warpyard.core import ArgumentError

_UNITS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600}


def parse_seconds(text: str) -> float:
    """`90`, `90s`, `1.5m`, `1:30` and `0:01:30` are all the same time."""
    if match := re.fullmatch(r"(\d+(?:\.\d*)?)\s*(s|m|min|h|)", text.strip()):
        return float(match[1]) * _UNITS[match[2]]
    if match := re.fullmatch(r"(?:(\d+):)?(\d+):(\d+(?:\.\d*)?)", text.strip()):
        return int(match[1] or 0) * 3600 + int(match[2]) * 60 + float(match[3])
    raise ArgumentError(f"{text!r} is not a time; write seconds, mm:ss, hh:mm:ss, or a number with s, m or h")


@dataclass(frozen=True)
class Budget:
    """The search ends at whichever limit comes first. A candidate that fails counts as an evaluation."""

    evaluations: int | None = None
    seconds: float | None = None

    def __post_init__(self) -> None:
        if self.evaluations is not None and self.evaluations < 1:
            raise ArgumentError(f"a budget needs at least one evaluation, not {self.evaluations}")
        if self.seconds is not None and not self.seconds > 0:
            raise ArgumentError(f"a budget needs a time above zero, not {self.seconds} s")

    @staticmethod
    def parse(value: Budget | int | float | str | timedelta | None) -> Budget:
        """An integer counts evaluations; a float, a string or a `timedelta` is a time."""
        if value is None:
            return DEFAULT_BUDGET
        if isinstance(value, Budget):
            return value
        if isinstance(value, str):
            return Budget(seconds=parse_seconds(value))
        if isinstance(value, timedelta):
            return Budget(seconds=value.total_seconds())
        if isinstance(value, numbers.Real) and not isinstance(value, bool):
            return Budget(int(value)) if isinstance(value, numbers.Integral) else Budget(seconds=float(value))
        raise ArgumentError(f"budget={value!r} is neither a number of evaluations nor a time such as '30s'")


DEFAULT_BUDGET = Budget(evaluations=256)

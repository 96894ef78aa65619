"""Bounds on indices, as expressions of the arguments' sizes. They are what lets a mask be dropped.

In a vector of `n` elements cut into blocks of 64, an index is at most `64 * cdiv(n, 64) - 1`. Whether that is less than
`n` is a question about the arguments alone, so a guard can ask it once in place of a mask in every lane.
"""

from __future__ import annotations

from dataclasses import dataclass

from ..symbolic.algebra import ONE, ZERO, Term, call, term


@dataclass(frozen=True)
class Bounds:
    """Inclusive; `None` is unknown."""

    low: Term | None = None
    high: Term | None = None
    loose: bool = False
    """Whether they come from clamping a value of unknown type. It may be a fraction or wrap, so they go no further."""

    @staticmethod
    def of(value: Term | int) -> Bounds:
        return Bounds(term(value), term(value))

    @staticmethod
    def below(size: Term) -> Bounds:
        return Bounds(ZERO, size - 1)

    @property
    def exact(self) -> Term | None:
        return self.low if self.low is not None and self.low == self.high else None

    @property
    def nonnegative(self) -> bool:
        return self.low is not None and self.low.nonnegative

    def combine(self, operation: str, other: Bounds) -> Bounds:
        """For `//`, `%` and `cdiv` only what holds whether division floors or truncates."""
        loose = self.loose or other.loose
        if loose and operation not in ("min", "max"):
            return Bounds()
        if operation == "+":
            return Bounds(_both("+", self.low, other.low), _both("+", self.high, other.high))
        if operation == "-":
            return self.combine("+", other.combine("*", Bounds.of(-1)))
        if operation in ("min", "max"):
            lows, highs = _both(operation, self.low, other.low), _both(operation, self.high, other.high)
            loose = loose or Bounds() in (self, other)
            if operation == "min":
                return Bounds(lows, highs if self.exact and other.exact else _either(self.high, other.high), loose)
            return Bounds(lows if self.exact and other.exact else _either(self.low, other.low), highs, loose)
        by = other.exact
        if operation == "*":
            if by is None:
                return Bounds() if self.exact is None else other.combine("*", self)
            low, high = _both("*", self.low, by), _both("*", self.high, by)
            if by.nonnegative or self.exact is not None:
                return Bounds(low, high)
            return Bounds(high, low) if (by * -1).nonnegative else Bounds()
        if by is None or not (by.nonnegative and self.nonnegative) or operation not in ("//", "%", "cdiv"):
            return Bounds()
        if self.exact is not None:
            return Bounds.of(call(operation, self.exact, by))
        if operation == "%":
            return Bounds.below(by)
        whole = None if self.high is None or operation == "cdiv" else (self.high + 1).exact_quotient(by)
        return Bounds(_both(operation, self.low, by), _both(operation, self.high, by) if whole is None else whole - ONE)


def _both(operation: str, a: Term | None, b: Term | None) -> Term | None:
    return None if a is None or b is None else call(operation, a, b)


def _either(a: Term | None, b: Term | None) -> Term | None:
    return b if a is None else a


@dataclass(frozen=True)
class Span:
    """An index, and what is known of its value in the lanes that are still live."""

    value: Term
    bounds: Bounds

    @staticmethod
    def of(value: Term | int) -> Span:
        return Span(term(value), Bounds.of(value))

    @staticmethod
    def combine(operation: str, a: Span, b: Span) -> Span:
        if a.bounds.exact is not None and b.bounds.exact is not None:
            return Span.of(call(operation, a.bounds.exact, b.bounds.exact))
        high, by = a.bounds.high, b.bounds.exact
        if operation in ("//", "%") and a.bounds.nonnegative and _both("<", high, by) == 1:
            return a if operation == "%" else Span.of(0)
        value = call(operation, a.value, b.value)
        return Span(value, a.bounds.combine(operation, b.bounds)) if value.constant is None else Span.of(value)

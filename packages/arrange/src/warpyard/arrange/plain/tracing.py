"""Turns a Python function of the arguments, such as a grid function, into an expression that an artifact can hold.

The function runs on stand-ins that record its arithmetic. Where it asks for the truth of a comparison it runs again,
once for each answer, so `min(cdiv(n, 64), 132)` becomes a choice between two expressions. Whatever else it tries on a
stand-in raises, and the function then counts as untraceable.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from warpyard.core import ArraySpec, Expr, Scope, expr
from warpyard.core.operators import BOOLEAN

MAX_RUNS = 256
UNTRACEABLE: Any = object()

Decisions = dict[str, bool]


class _Undecided(BaseException):
    """Not an `Exception`, which the user's function might catch."""

    def __init__(self, condition: Expr) -> None:
        self.condition = condition


def _is_truth(node: Expr) -> bool:
    return node.operator in (*BOOLEAN, "contiguous")


def _number(value: Any) -> Expr:
    node = value.node if isinstance(value, Traced) else expr.wrap(int(value) if isinstance(value, bool) else value)
    return expr.ifelse(node, 1, 0) if _is_truth(node) else node


def _operator(name: str, reflected: bool = False) -> Callable[[Traced, Any], Any]:
    def method(self: Traced, other: Any) -> Any:
        if not isinstance(other, int | float):
            return NotImplemented
        left, right = (other, self) if reflected else (self, other)
        if name in ("&", "|") and isinstance(other, Traced) and _is_truth(self.node) and _is_truth(other.node):
            return self.derive(expr.apply(name, self.node, other.node))
        first = expr.apply("float", _number(left)) if name == "/" else _number(left)
        real = name == "/" or (name not in BOOLEAN and any(isinstance(each, float) for each in (left, right)))
        return self.derive(expr.apply(name, first, _number(right)), float if real else int)

    return method


class Traced:
    """A number that is not known yet. It has no `__index__`, so that nothing can take a value from it unseen."""

    def __init__(self, node: Expr, decisions: Decisions, kind: type = int) -> None:
        self.node, self.decisions, self.kind = node, decisions, kind

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self.kind

    def derive(self, node: Expr, kind: type = int) -> Traced:
        return Traced(node, self.decisions, kind)

    __add__, __radd__ = _operator("+"), _operator("+", True)
    __sub__, __rsub__ = _operator("-"), _operator("-", True)
    __mul__, __rmul__ = _operator("*"), _operator("*", True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", True)
    __floordiv__, __rfloordiv__ = _operator("//"), _operator("//", True)
    __mod__, __rmod__ = _operator("floor_mod"), _operator("floor_mod", True)
    __lshift__, __rlshift__ = _operator("<<"), _operator("<<", True)
    __rshift__, __rrshift__ = _operator(">>"), _operator(">>", True)
    __and__, __rand__ = _operator("&"), _operator("&", True)
    __or__, __ror__ = _operator("|"), _operator("|", True)
    __xor__, __rxor__ = _operator("^"), _operator("^", True)
    __lt__, __le__, __gt__, __ge__ = _operator("<"), _operator("<="), _operator(">"), _operator(">=")
    __eq__, __ne__ = _operator("=="), _operator("!=")  # type: ignore[assignment]

    def __neg__(self) -> Traced:
        return 0 - self

    def __abs__(self) -> Traced:
        return self.derive(expr.maximum(_number(self), -_number(self)), self.kind)

    def __pow__(self, exponent: int) -> Any:
        return math.prod([self] * exponent) if type(exponent) is int and 0 <= exponent <= 8 else NotImplemented

    def __divmod__(self, other: Any) -> tuple[Traced, Traced]:
        return self // other, self % other

    def __ceil__(self) -> Traced:
        return self.derive(expr.apply("ceil", _number(self)))

    def __floor__(self) -> Traced:
        return self.derive(expr.apply("floor", _number(self)))

    def __bool__(self) -> bool:
        condition = self.node if _is_truth(self.node) else self.node != 0
        if repr(condition) not in self.decisions:
            raise _Undecided(condition)
        return self.decisions[repr(condition)]

    def __repr__(self) -> str:
        raise TypeError("a traced number has no text")


class Tensor:
    """What such a function may ask of an array, in torch's words. Without `decisions` its sizes are plain numbers."""

    def __init__(self, name: str, spec: ArraySpec, decisions: Decisions | None) -> None:
        owner, scope = getattr(spec, "owner", None), Scope(arguments={name: spec})

        def known(node: Expr) -> Any:
            return node.evaluate(scope) if decisions is None else Traced(node, decisions)

        self.ndim, self.dtype, self.itemsize = spec.ndim, getattr(owner, "dtype", spec.dtype.numpy), spec.dtype.itemsize
        self.shape = tuple(known(expr.size(name, at)) for at in range(spec.ndim))
        self._strides = tuple(known(expr.stride(name, at)) for at in range(spec.ndim))
        self._numel, self._contiguous = known(expr.numel(name)), known(expr.contiguous(name))

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def stride(self, dim: int | None = None) -> Any:
        return self._strides if dim is None else self._strides[dim]

    def numel(self) -> Any:
        return self._numel

    def dim(self) -> int:
        return self.ndim

    def element_size(self) -> int:
        return self.itemsize

    def is_contiguous(self) -> Any:
        return self._contiguous


def trace(function: Callable[[Decisions], Any]) -> Any:
    """Its result with an `Expr` for each number that depends on the stand-ins, or `UNTRACEABLE`."""
    runs = iter(range(MAX_RUNS))

    def explore(decisions: Decisions) -> Any:
        next(runs)
        try:
            return _recorded(function(decisions))
        except _Undecided as fork:
            condition = fork.condition
        return _choice(condition, *(explore(decisions | {repr(condition): answer}) for answer in (True, False)))

    try:
        return explore({})
    except Exception:  # Run on the real arguments, the function shows whether the fault was its own.
        return UNTRACEABLE


def _recorded(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return tuple(map(_recorded, value))
    return value.node if isinstance(value, Traced) else value


def _choice(condition: Expr, yes: Any, no: Any) -> Any:
    if isinstance(yes, tuple):
        return tuple(_choice(condition, *pair) for pair in zip(yes, no, strict=True))
    return yes if type(yes) is type(no) and bool(yes == no) else expr.ifelse(condition, yes, no)


def evaluate(formula: Any, scope: Scope) -> Any:
    if isinstance(formula, tuple):
        return tuple(evaluate(each, scope) for each in formula)
    return formula.evaluate(scope) if isinstance(formula, Expr) else formula

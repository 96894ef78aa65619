"""Symbols: sizes whose values come from the tuner, from the caller or from an argument."""

from __future__ import annotations

import ast
import itertools
import numbers
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

from ..errors import ArrangementError, ArrangementTypeError
from .algebra import Term, Variable, call, term

MAX_CANDIDATES = 100_000

_serials = itertools.count()


@dataclass(frozen=True)
class Bounds:
    """Inclusive. They shape the tuning space, and are never checked against launch values."""

    lower: int | None
    upper: int | None
    power_of_two: bool | None
    serial: int | None = None
    """The order of creation, for a symbol that the user did not name."""

    def candidates(self) -> list[int]:
        assert self.lower is not None and self.upper is not None
        if self.power_of_two:
            return [1 << n for n in range(max(self.upper, 0).bit_length()) if 1 << n >= self.lower]
        if self.upper - self.lower >= MAX_CANDIDATES:
            raise ArrangementError(f"a meta symbol may have {MAX_CANDIDATES} candidates; narrow its bounds")
        return list(range(self.lower, self.upper + 1))


_DEFAULT_BOUNDS = {"meta": (32, 1024, True), "constexpr": (1, 2**20, False), "plain": (None, None, None)}
_OPERATORS: dict[type, Callable[[Term, Term], Term]] = {
    ast.Add: lambda a, b: a + b,
    ast.Sub: lambda a, b: a - b,
    ast.Mult: lambda a, b: a * b,
    ast.FloorDiv: lambda a, b: a // b,
    ast.Mod: lambda a, b: a % b,
    ast.BitAnd: lambda a, b: call("&", a, b),
    ast.Lt: lambda a, b: call("<", a, b),
    ast.LtE: lambda a, b: call("<=", a, b),
    ast.Gt: lambda a, b: call("<", b, a),
    ast.GtE: lambda a, b: call("<=", b, a),
    ast.Subscript: lambda a, b: call("[]", a, b),
}


def _operator(kind: type, reflected: bool = False) -> Callable[[Symbol, Any], Symbol]:
    def method(self: Symbol, other: Any) -> Symbol:
        if not isinstance(other, Symbol | numbers.Real):
            return NotImplemented
        theirs = _read(other)
        if kind in (ast.FloorDiv, ast.Mod) and theirs == 0:
            raise ArrangementError(f"{self} is divided by zero")
        return Symbol(_OPERATORS[kind](theirs, self.term) if reflected else _OPERATORS[kind](self.term, theirs))

    return method


def _refused(advice: str) -> Callable[..., NoReturn]:
    def method(self: Symbol, *others: Any) -> NoReturn:
        raise ArrangementTypeError(f"the symbol {self} {advice}")

    return method


class Symbol:
    """A name, a number or an expression of both.

    A `meta` symbol is chosen by the tuner, and a `constexpr` one is passed at launch under its name. Both are known
    when the kernel is compiled. Any other is only useful as the size of a tensor.
    """

    term: Term

    def __init__(
        self,
        expr: str | float | Symbol | Term,
        constexpr: bool | None = None,
        meta: bool | None = None,
        lower_bound: int | None = None,
        upper_bound: int | None = None,
        power_of_two: bool | None = None,
    ) -> None:
        if meta and constexpr is False:
            raise ArrangementError("a meta symbol is always constexpr; drop constexpr=False")
        self.term = _read(expr)
        bounds = (lower_bound, upper_bound, power_of_two)
        atom = self.term.atom
        if not isinstance(atom, Variable):
            if constexpr or meta:
                raise ArrangementError(f"only a bare name can be constexpr or meta, not {expr!r}")
        elif constexpr or meta or isinstance(expr, str) or bounds != (None, None, None):
            self.term = term(declare(atom.name, "meta" if meta else "constexpr" if constexpr else "plain", *bounds))

    def _bounds(self) -> Bounds:
        atom = self.term.atom
        return atom.detail if isinstance(atom, Variable) else Bounds(None, None, None)

    @property
    def lower_bound(self) -> int | None:
        return self._bounds().lower

    @property
    def upper_bound(self) -> int | None:
        return self._bounds().upper

    @property
    def power_of_two(self) -> bool | None:
        return self._bounds().power_of_two

    __add__, __radd__ = _operator(ast.Add), _operator(ast.Add, True)
    __mul__, __rmul__ = _operator(ast.Mult), _operator(ast.Mult, True)
    __and__, __rand__ = _operator(ast.BitAnd), _operator(ast.BitAnd, True)
    __sub__, __floordiv__, __mod__ = _operator(ast.Sub), _operator(ast.FloorDiv), _operator(ast.Mod)
    __lt__, __le__, __gt__, __ge__ = _operator(ast.Lt), _operator(ast.LtE), _operator(ast.Gt), _operator(ast.GtE)

    __truediv__ = __rtruediv__ = _refused("is an integer; divide with //")
    __pow__ = __rpow__ = _refused("has no powers; multiply instead")
    __neg__ = _refused("has no unary minus; multiply it by -1")
    __rfloordiv__ = __rmod__ = _refused("can only divide a Symbol; write Symbol(number) on the left")
    __iter__ = _refused("is one number, not a sequence; write a shape as (size,)")

    def __rsub__(self, other: Any) -> Symbol:
        return -self if other == 0 else Symbol(other) - self

    def __getitem__(self, key: Any) -> Symbol:
        return Symbol(call("[]", self.term, Symbol(key).term))

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Symbol):
            return self.term == other.term and (self.term.constant is not None or isinstance(self.term.atom, Variable))
        return isinstance(other, numbers.Real) and self.term.constant == other

    def __hash__(self) -> int:
        return hash(self.term if self.term.constant is None else self.term.constant)

    def __bool__(self) -> bool:
        if self.term.constant is not None:
            return bool(self.term.constant)
        if isinstance(self.term.atom, Variable):  # As in `size or 64`.
            return True
        raise ArrangementTypeError(
            f"{self} has no truth value before the launch, so `if`, `min` and `max` cannot use it; "
            "decide from plain numbers, or inside the application"
        )

    def __index__(self) -> int:
        if self.term.constant is None:
            raise ArrangementTypeError(f"{self} has no value before the launch")
        return int(self.term.constant)

    def __deepcopy__(self, memo: dict[int, Any]) -> Symbol:
        return self

    def __repr__(self) -> str:
        return str(self.term)


def block_size(lower_bound: int | None = None, upper_bound: int | None = None) -> Symbol:
    """A new meta symbol: a power of two that the tuner chooses, by default from 32 to 1024."""
    return Symbol(term(declare("BLOCK_SIZE", "meta", lower_bound, upper_bound, unique=True)))


def declare(
    name: str,
    kind: str,
    lower_bound: int | None = None,
    upper_bound: int | None = None,
    power_of_two: bool | None = None,
    *,
    unique: bool = False,
) -> Variable:
    given = (lower_bound, upper_bound, power_of_two)
    if not all(bound is None or isinstance(bound, numbers.Integral) for bound in given[:2]):
        raise ArrangementTypeError(f"the bounds of {name} must be integers, not {lower_bound!r} and {upper_bound!r}")
    chosen: Any = [
        default if value is None else value for value, default in zip(given, _DEFAULT_BOUNDS[kind], strict=True)
    ]
    lower, upper = (None if bound is None else int(bound) for bound in chosen[:2])
    serial = next(_serials) if unique else None
    # The `#` keeps a made-up name apart from any that a user can write.
    return Variable(
        f"{name}#{serial}" if unique else name,
        kind,
        nonnegative=unique or kind == "plain" or (kind == "meta" and (lower or 0) >= 0),
        detail=Bounds(lower, upper, chosen[2], serial),
    )


def size_of(value: Any, what: str) -> Term:
    """The term for an integer or a Symbol that a user gave as `what`."""
    if isinstance(value, Symbol) and all(isinstance(factor, int) for factor in value.term.parts.values()):
        return value.term
    if not isinstance(value, Symbol) and hasattr(value, "__index__"):
        return term(value.__index__())
    raise ArrangementTypeError(f"{what} must be an integer or a Symbol, not {value!r}")


def public(size: Term) -> int | Symbol:
    return Symbol(size) if size.constant is None else size.constant


def _read(expr: Any) -> Term:
    if isinstance(expr, Symbol):
        return expr.term
    if isinstance(expr, Term):
        return expr
    if isinstance(expr, numbers.Real):
        number: Any = int(expr) if isinstance(expr, numbers.Integral) else float(expr)
        return term(number)
    if not isinstance(expr, str):
        raise ArrangementTypeError(f"a Symbol is made from a name, an expression or a number, not {expr!r}")
    try:
        return _parse(ast.parse(expr.strip(), mode="eval").body)
    except (SyntaxError, KeyError, ValueError, RecursionError, MemoryError):
        raise ArrangementError(
            f"{expr[:200]!r} is not an expression of names, numbers and + - * // % & < <= > >="
        ) from None


def _parse(node: ast.expr) -> Term:
    match node:
        case ast.Name(name):
            return term(declare(name, "plain"))
        case ast.Constant(int() | float() as number):
            return _read(number)
        case ast.UnaryOp(ast.USub(), operand):
            return _parse(operand) * -1
        case ast.BinOp(left, operator, right):
            return _OPERATORS[type(operator)](_parse(left), _parse(right))
        case ast.Compare(left, [comparison], [right]):
            return _OPERATORS[type(comparison)](_parse(left), _parse(right))
        case ast.Subscript(left, right):
            return _OPERATORS[ast.Subscript](_parse(left), _parse(right))
    raise ValueError

"""Integer expressions in a normal form: polynomials over variables and over the operations that do not distribute.

Equal polynomials are equal objects, so `(i // n) * n + i - n * (i // n)` simply is `i`.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

from ..errors import ArrangementError

MAX_TEXT = 50_000
"""The longest that one expression may be when written out."""

T = TypeVar("T")


class Atom:
    """A factor of a monomial. Two with the same `key` are the same."""

    __slots__ = ("key", "nonnegative", "variables")
    key: str
    nonnegative: bool
    variables: frozenset[Variable]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Atom) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)


class Variable(Atom):
    """`kind` says where the value comes from, and `detail` is whatever the maker wants to find again."""

    __slots__ = ("detail", "kind", "name")

    def __init__(self, name: str, kind: str, *, nonnegative: bool = True, detail: Any = None) -> None:
        self.name, self.kind, self.nonnegative, self.detail = name, kind, nonnegative, detail
        self.key = f"{kind}:{name}"
        self.variables = frozenset([self])

    def __reduce__(self) -> tuple[Any, ...]:
        return _variable, (self.name, self.kind, self.nonnegative, self.detail)

    def __str__(self) -> str:
        return self.name


def _variable(name: str, kind: str, nonnegative: bool, detail: Any) -> Variable:
    return Variable(name, kind, nonnegative=nonnegative, detail=detail)


class Call(Atom):
    __slots__ = ("left", "operation", "right")

    def __init__(self, operation: str, left: Term, right: Term) -> None:
        self.operation, self.left, self.right = operation, left, right
        self.key = f"~{operation}({left.key},{right.key})"
        self.variables = left.variables | right.variables
        if operation in ("max", "&"):
            self.nonnegative = left.nonnegative or right.nonnegative
        elif operation == "%":
            self.nonnegative = right.nonnegative
        else:
            self.nonnegative = operation in COMPARISONS or (left.nonnegative and right.nonnegative)

    def __str__(self) -> str:
        if self.operation == "[]":
            return f"{self.left}[{self.right}]"
        if self.operation.isalpha():
            return f"{self.operation}({self.left}, {self.right})"
        return f"({self.left.operand()} {self.operation} {self.right.operand()})"


Monomial = tuple[Atom, ...]


class Term:
    """A sum of monomials with their coefficients. Immutable."""

    __slots__ = ("key", "parts", "variables")

    def __init__(self, parts: Mapping[Monomial, int]) -> None:
        # The constant comes last, as people write it.
        ordered = sorted(parts.items(), key=lambda part: (not part[0], [atom.key for atom in part[0]]))
        self.parts = {monomial: factor for monomial, factor in ordered if factor}
        self.key = "+".join("*".join([str(n), *(atom.key for atom in atoms)]) for atoms, n in self.parts.items())
        self.variables: frozenset[Variable] = frozenset().union(*(atom.variables for atom in self.atoms()))
        if len(self.key) > MAX_TEXT:
            raise ArrangementError(
                f"an index expression grew past {MAX_TEXT} characters; use a shorter chain of meta-operations"
            )

    def __eq__(self, other: object) -> bool:
        return self.key == term(other).key if isinstance(other, Term | int) else NotImplemented

    def __hash__(self) -> int:
        return hash(self.key)

    def __add__(self, other: TermLike) -> Term:
        parts = dict(self.parts)
        for monomial, factor in term(other).parts.items():
            parts[monomial] = parts.get(monomial, 0) + factor
        return Term(parts)

    def __mul__(self, other: TermLike) -> Term:
        parts: dict[Monomial, int] = {}
        for theirs, their_factor in term(other).parts.items():
            for ours, factor in self.parts.items():
                monomial = tuple(sorted(ours + theirs, key=operator.attrgetter("key")))
                parts[monomial] = parts.get(monomial, 0) + factor * their_factor
        return Term(parts)

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: TermLike) -> Term:
        return self + term(other) * -1

    def __rsub__(self, other: TermLike) -> Term:
        return term(other) - self

    def __floordiv__(self, other: TermLike) -> Term:
        return call("//", self, other)

    def __mod__(self, other: TermLike) -> Term:
        return call("%", self, other)

    def atoms(self) -> Iterator[Atom]:
        return (atom for monomial in self.parts for atom in monomial)

    @property
    def constant(self) -> int | None:
        """The value, if it is known."""
        return None if any(self.parts) else self.parts.get((), 0)

    @property
    def atom(self) -> Atom | None:
        """The atom, if this is nothing more than one."""
        if len(self.parts) == 1:
            ((monomial, factor),) = self.parts.items()
            if len(monomial) == 1 and factor == 1:
                return monomial[0]
        return None

    @property
    def nonnegative(self) -> bool:
        """Whether the signs alone prove that it is never negative."""
        return all(factor > 0 for factor in self.parts.values()) and all(atom.nonnegative for atom in self.atoms())

    def exact_quotient(self, divisor: Term) -> Term | None:
        """`self / divisor`, if the divisor is this very term or one monomial that divides each of ours."""
        if self == divisor:
            return ONE
        if len(divisor.parts) != 1:
            return None
        ((removed, by),) = divisor.parts.items()
        parts = {}
        for monomial, factor in self.parts.items():
            if factor % by or any(monomial.count(atom) < removed.count(atom) for atom in removed):
                return None
            kept = list(monomial)
            for atom in removed:
                kept.remove(atom)
            parts[tuple(kept)] = factor // by
        return Term(parts)

    def fold(self, leaf: Callable[[Variable], T], combine: Callable[[str, T, T], T], number: Callable[[int], T]) -> T:
        """Computes the term in another domain. `combine` is also given `+` and `*`."""

        def of_atom(atom: Atom) -> T:
            if isinstance(atom, Variable):
                return leaf(atom)
            assert isinstance(atom, Call)
            return combine(
                atom.operation, atom.left.fold(leaf, combine, number), atom.right.fold(leaf, combine, number)
            )

        total = None
        for monomial, factor in self.parts.items():
            factors = [of_atom(atom) for atom in monomial] + ([number(factor)] if factor != 1 or not monomial else [])
            value = factors[0]
            for further in factors[1:]:
                value = combine("*", value, further)
            total = value if total is None else combine("+", total, value)
        return number(0) if total is None else total

    def evaluate(self, values: Mapping[Variable, int]) -> int:
        return int(self.fold(values.__getitem__, lambda operation, a, b: _ON_NUMBERS[operation](a, b), int))

    def substitute(self, values: Mapping[Variable, Term]) -> Term:
        if not any(variable in values for variable in self.variables):
            return self
        return self.fold(lambda variable: term(values.get(variable, variable)), call, term)

    def write(self, name_of: Callable[[Atom], str] = str) -> str:
        """As Python. `name_of` must give text that can stand as a factor."""
        text = ""
        for monomial, factor in sorted(self.parts.items(), key=_reading_order):
            factors = [name_of(atom) for atom in monomial] + [str(abs(factor))] * (abs(factor) != 1 or not monomial)
            text += ((" - " if factor < 0 else " + ") if text else "-" * (factor < 0)) + " * ".join(factors)
        return text or "0"

    __str__ = __repr__ = write

    def operand(self) -> str:
        return str(self) if self.atom is not None or self.constant is not None else f"({self})"


TermLike = Term | Atom | int


def _reading_order(part: tuple[Monomial, int]) -> tuple[bool, bool, bool]:
    """As in `program * 64 + tl.arange(0, 64) - 1`."""
    monomial, factor = part
    return factor < 0, not monomial, any(v.kind == "lane" for atom in monomial for v in atom.variables)


def term(value: TermLike) -> Term:
    if isinstance(value, Term):
        return value
    return Term({(value,): 1} if isinstance(value, Atom) else {(): value + 0})


ZERO, ONE = term(0), term(1)

COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {"<": operator.lt, "<=": operator.le, "==": operator.eq}

# A divisor is zero only where a dimension is empty, and then no lane is live to use the result.
_ON_NUMBERS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "*": operator.mul,
    "//": lambda a, b: a // b if b else 0,
    "%": lambda a, b: a % b if b else 0,
    "cdiv": lambda a, b: -(-a // b) if b else 0,
    "min": min,
    "max": max,
    "&": operator.and_,
    "|": operator.or_,
    **COMPARISONS,
}


def call(operation: str, left: TermLike, right: TermLike) -> Term:
    """One binary operation, simplified. `//` and `%` are Python's."""
    a, b = term(left), term(right)
    if operation in ("+", "*"):
        return a + b if operation == "+" else a * b
    if a.constant is not None and b.constant is not None and operation in _ON_NUMBERS:
        return term(_ON_NUMBERS[operation](a.constant, b.constant))
    simpler = _simplify(operation, a, b)
    return term(Call(operation, a, b)) if simpler is None else simpler


def _simplify(operation: str, a: Term, b: Term) -> Term | None:
    if operation in ("//", "%", "cdiv"):
        quotient = ZERO if b == 0 else a.exact_quotient(b)
        if quotient is not None:
            return ZERO if operation == "%" else quotient
        inner = a.atom
        if operation != "%" and isinstance(inner, Call) and inner.operation == operation and b.nonnegative:
            return call(operation, inner.left, inner.right * b)
    elif operation in ("min", "max"):
        for low, high in ((a, b), (b, a)):
            if (high - low).nonnegative:
                return low if operation == "min" else high
    elif operation in ("<", "<="):
        strict = int(operation == "<")
        if (b - a - strict).nonnegative:
            return ONE
        if (a - b - 1 + strict).nonnegative:
            return ZERO
    elif operation == "==" and (difference := (a - b).constant) is not None:
        return term(difference == 0)
    elif operation == "|" and ONE in (a, b):  # Only ever joins comparisons.
        return ONE
    elif operation == "|" and ZERO in (a, b):
        return a + b
    return None


def product(factors: Iterable[Term]) -> Term:
    return math.prod(factors, start=ONE)  # type: ignore[call-overload]


def unravel(index: Term, sizes: list[Term]) -> list[Term]:
    """Row-major coordinates. The first is not wrapped, so that an index past the end stays past the end."""
    quotients = [index // product(sizes[at + 1 :]) for at in range(len(sizes))]
    return quotients[:1] + [quotient % size for quotient, size in zip(quotients[1:], sizes[1:], strict=True)]


def divisions(value: Term) -> int:
    return sum(isinstance(atom, Call) and atom.operation in ("//", "%") for atom in set(value.atoms()))


def rejoin(value: Term) -> Term:
    """Undoes unravelling: `(i // n) * n + i % n` is `i`, and `(i // q % p) * q + i % q` is `i % (p * q)`."""

    def without_remainder(atom: Atom) -> Term:
        if isinstance(atom, Call) and atom.operation == "%":
            return atom.left - atom.right * (atom.left // atom.right)
        return term(atom)

    expanded = sum((product(map(without_remainder, atoms)) * n for atoms, n in value.parts.items()), ZERO)
    for atom in expanded.atoms():
        if isinstance(atom, Call) and atom.operation == "//" and expanded == atom.left - atom.right * atom:
            return atom.left % atom.right
    return expanded if divisions(expanded) < divisions(value) else value

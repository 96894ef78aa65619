"""What is known of integers at compile time: divisibility, range, and inequalities between them.

Signed 32- and 64-bit arithmetic is taken not to overflow, as in CUDA. The other types wrap.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable
from typing import Any

from .scalar import Const, Fact, Scalar, Var, is_integral, is_pointer, limits, wrap

Linear = dict[Hashable, int]
"""A sum of atoms with their coefficients. The key `None` holds the constant term."""


def _join(a: Fact, b: Fact) -> Fact:
    return Fact(math.gcd(a.divisor, b.divisor), min(a.low, b.low), max(a.high, b.high))


def _power_of_two(divisor: int) -> int:
    return divisor & -divisor


def _product(a: Fact, b: Fact) -> Fact:
    corners = [x * y for x in (a.low, a.high) for y in (b.low, b.high)]
    return Fact(a.divisor * b.divisor, min(corners), max(corners))


def _quotient(a: Fact, b: Fact) -> Fact | None:
    if b.low < 0 or b.high == 0:
        return None
    corners = [x // y for x in (a.low, a.high) for y in (max(b.low, 1), b.high)]
    exact = b.low == b.high and a.divisor % b.low == 0
    return Fact(a.divisor // b.low if exact else 1, min(corners), max(corners))


def _arithmetic(op: str, a: Fact, b: Fact) -> Fact | None:
    both = math.gcd(a.divisor, b.divisor)
    if op == "add":
        return Fact(both, a.low + b.low, a.high + b.high)
    if op == "sub":
        return Fact(both, a.low - b.high, a.high - b.low)
    if op == "mul":
        return _product(a, b)
    if op == "floordiv" or (op == "div" and a.low >= 0):
        return _quotient(a, b)
    if op == "mod" and b.low >= 0:
        top = max(b.high - max(both, 1), 0)
        return Fact(0, 0, 0) if top == 0 else Fact(both, 0, min(top, a.high) if a.low >= 0 else top)
    if op in ("min", "max"):
        pick = min if op == "min" else max
        return Fact(both, pick(a.low, b.low), pick(a.high, b.high))
    if op in ("shl", "shr") and b.low >= 0 and b.high < 64:
        scale = Fact(1 << b.low, 1 << b.low, 1 << b.high)
        return _product(a, scale) if op == "shl" else _quotient(a, scale)
    if op == "and" and (a.low >= 0 or b.low >= 0):
        divisor = max(_power_of_two(a.divisor), _power_of_two(b.divisor))
        return Fact(divisor, 0, min(side.high for side in (a, b) if side.low >= 0))
    if op in ("or", "xor") and a.low >= 0 and b.low >= 0:
        return Fact(_power_of_two(both), 0, (1 << max(a.high, b.high).bit_length()) - 1)
    return None


def _sum(a: Linear, b: Linear, scale: int = 1) -> Linear:
    total = dict(a)
    for atom, coefficient in b.items():
        total[atom] = total.get(atom, 0) + scale * coefficient
    return {atom: coefficient for atom, coefficient in total.items() if coefficient}


class Facts:
    """Made without `variables`, during translation, it knows nothing of any variable: each may yet be reassigned."""

    def __init__(self, variables: Iterable[Var] | None = None, wide: bool = False) -> None:
        self._final, self._wide = variables is not None, wide
        self._known: dict[Scalar, Fact] = {}
        self._forms: dict[Scalar, Linear] = {}
        self._ranges: dict[Hashable, tuple[int, int]] = {None: (1, 1)}
        self._ceilings: dict[Hashable, tuple[Linear, int]] = {}
        """atom * divisor <= form, for the atoms that have such a bound."""
        self._steady: dict[Scalar, bool] = {}
        self._solve([var for var in variables or () if is_integral(var.dtype) or is_pointer(var.dtype)])

    def _solve(self, variables: list[Var]) -> None:
        """Gives each reassigned variable one fact that covers all its values, by growing it from the first."""
        changing = [var for var in variables if var.mutable]
        for var in variables:  # In program order, which keeps the recursion shallow.
            self._known[var] = self.of(var.values[0]) if var.mutable else self.of(var)
        assumed = {var: self._known[var] for var in changing}

        def step() -> dict[Var, Fact]:
            self._known = dict(assumed.items())
            for var in variables:
                self.of(var)
            found = {}
            for var in changing:
                found[var] = self.of(var.values[0])
                for value in var.values[1:]:
                    found[var] = _join(found[var], self.of(value))
            return found

        while True:
            found, grown = step(), {}
            for var, old in assumed.items():
                new, (least, most) = _join(old, found[var]), limits(var.dtype)
                low = old.low if new.low == old.low else 0 if new.low >= 0 else least
                grown[var] = Fact(new.divisor, low, old.high if new.high == old.high else most)
            if list(grown.values()) == list(assumed.values()):
                break
            assumed = grown
        assumed = found  # One step back from the widened ranges recovers bounds such as that of `% n`.
        step()
        for var in variables:
            self._form(var)

    def of(self, value: Any) -> Fact:
        node = wrap(value)
        if isinstance(node, Const) and isinstance(node.value, int):
            return Fact(abs(node.value), int(node.value), int(node.value))
        if (fact := self._known.get(node)) is None:
            fact = self._known[node] = self._fit(node, self._derive(node))
        return fact

    def _fit(self, node: Scalar, fact: Fact | None) -> Fact:
        least, most = limits(node.dtype)
        if fact is None:
            return Fact(1, least, most)
        if is_pointer(node.dtype):
            return Fact(fact.divisor, least, most)
        if least <= fact.low and fact.high <= most:
            return fact
        if node.op in ("add", "sub", "mul", "var") and node.dtype.kind == "int" and node.dtype.nbits >= 32:
            # A wide program redoes such arithmetic in 64 bits, so there the result can lie outside its type.
            return fact if self._wide else Fact(fact.divisor, max(fact.low, least), min(fact.high, most))
        return Fact(_power_of_two(fact.divisor) if node.dtype.kind != "bool" else 1, least, most)

    def _derive(self, node: Scalar) -> Fact | None:
        if not all(is_integral(part.dtype) or is_pointer(part.dtype) for part in (node, *node.args)):
            return None
        if isinstance(node, Var):
            if not self._final:
                return None
            if node.span is not None:
                return self._of_span(node)
            return self.of(node.values[0]) if len(node.values) == 1 and node.fact is None else node.fact
        facts = [self.of(part) for part in node.args]
        if node.op == "cast":
            return facts[0]
        if node.op == "select":
            return _join(facts[1], facts[2])
        if node.op == "neg":
            return Fact(facts[0].divisor, -facts[0].high, -facts[0].low)
        if node.op == "advance":
            return _arithmetic("add", *facts)
        return _arithmetic(node.op, *facts) if len(facts) == 2 and node.dtype.kind != "bool" else None

    def _of_span(self, var: Var) -> Fact:
        assert var.span is not None
        start, stop, step = map(self.of, var.span)
        divisor = math.gcd(start.divisor, step.divisor)
        if step.low >= 0:
            high = stop.high - 1 - (stop.high - 1) % max(divisor, 1)
            return Fact(divisor, start.low, max(min(high, var.fact.high if var.fact else high), start.low))
        if step.high <= 0:
            return Fact(divisor, min(stop.low + 1, start.high), start.high)
        return Fact(divisor, min(start.low, stop.low), max(start.high, stop.high))

    def divisor(self, value: Any) -> int:
        return self.of(value).divisor

    def value(self, value: Any) -> int | None:
        """The one value that `value` can have, if there is only one."""
        fact = self.of(value)
        return fact.low if fact.low == fact.high else None

    def steady(self, value: Scalar) -> bool:
        """Whether `value` reads no variable that is reassigned, and so means the same wherever it is in scope."""
        if value not in self._steady:
            self._steady[value] = not value.mutable if isinstance(value, Var) else all(map(self.steady, value.args))
        return self._steady[value]

    def at_most(self, small: Any, large: Any) -> bool:
        """Whether small <= large is certain.

        With `m` a multiple of 128 and `cdiv(m, 64)` blocks: m = 128q, so blockIdx.x <= 2q - 1, and putting that into
        m - (64 blockIdx.x + 64) leaves 0. The tile is in bounds, and needs no mask.
        """
        return self._never_negative(_sum(self._form(wrap(large)), self._form(wrap(small)), -1), 4)

    def difference(self, a: Any, b: Any) -> int | None:
        """a - b, if that is a constant."""
        form = _sum(self._form(wrap(a)), self._form(wrap(b)), -1)
        return form.get(None, 0) if form.keys() <= {None} else None

    def _never_negative(self, form: Linear, depth: int) -> bool:
        unit = math.gcd(*(factor for atom, factor in form.items() if atom is not None)) or 1
        form = {
            **form,
            None: form.get(None, 0) // unit * unit + unit - 1,
        }  # A multiple of 16 above -16 is not negative.
        if sum(factor * self._ranges[atom][factor < 0] for atom, factor in form.items()) >= 0:
            return True
        for atom, factor in form.items():
            if depth and factor < 0 and atom in self._ceilings:
                ceiling, divisor = self._ceilings[atom]
                rest = {other: each * divisor for other, each in form.items() if other is not atom}
                if self._never_negative(_sum(rest, ceiling, factor), depth - 1):
                    return True
        return False

    def _form(self, node: Scalar) -> Linear:
        if node not in self._forms:
            self._forms[node] = self._linearise(node)
        return self._forms[node]

    def _atom(self, key: Hashable, fact: Fact, ceiling: tuple[Linear, int] | None = None) -> Linear:
        """An opaque value, counted in units of its divisor."""
        self._ranges[key] = -(-fact.low // fact.divisor), fact.high // fact.divisor
        if ceiling is not None:
            self._ceilings[key] = ceiling[0], ceiling[1] * fact.divisor
        return {key: fact.divisor}

    def _linearise(self, node: Scalar) -> Linear:
        fact = self.of(node)
        if fact.low == fact.high or fact.divisor == 0:
            return {None: fact.low} if fact.low and fact.divisor else {}
        if isinstance(node, Var):
            if not self._final:
                return self._atom(id(node), fact)
            if len(node.values) == 1 and self.steady(node.values[0]):
                return self._form(node.values[0])
            if node.span is not None and self.of(node.span[2]).low >= 0 and self.steady(node.span[1]):
                gap = math.gcd(fact.divisor, self.divisor(node.span[1]))
                return self._atom(id(node), fact, (_sum(self._form(node.span[1]), {None: -gap}), 1))
            return self._atom(id(node), fact)
        if not all(is_integral(part.dtype) for part in node.args):
            return self._atom(id(node), fact)
        if node.op == "cast" and self.of(node.args[0]) == fact:
            return self._form(node.args[0])
        if len(node.args) != 2 or node.op == "code" or node.dtype.kind != "int":
            return self._atom(id(node), fact)
        return self._binary_form(node, fact)

    def _binary_form(self, node: Scalar, fact: Fact) -> Linear:
        op, (left, right) = node.op, node.args
        a, b = self._form(left), self._form(right)
        if op in ("add", "sub"):
            return _sum(a, b, 1 if op == "add" else -1)
        if op == "mul" and (a.keys() <= {None} or b.keys() <= {None}):
            return _sum({}, b, a.get(None, 0)) if a.keys() <= {None} else _sum({}, a, b.get(None, 0))
        key = (op, frozenset(a.items()), frozenset(b.items()), fact)
        divisor = self.value(right) or 0
        if divisor > 0 and (op == "floordiv" or (op == "div" and self.of(left).low >= 0)):
            if all(factor % divisor == 0 for atom, factor in a.items() if atom is not None):
                return _sum({}, {atom: factor // divisor for atom, factor in a.items()})
            return self._atom(key, fact, (a, divisor))
        if op == "mod" and self.of(right).low >= 0:
            return self._atom(key, fact, (_sum(b, {None: -1}), 1))
        return self._atom(key, fact, (b, 1) if op == "min" else None)

"""What one variant takes for granted about its arguments. Every fact that is used becomes a guard."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from warpyard.core import ArgumentError, ArraySpec, Expr, Guard, Scope, expr

from ..symbolic.algebra import ONE, ZERO, Term, Variable, call, product, term
from .plan import Parameter, Plan


class Facts:
    """`values` are example arguments by name. A `general` variant makes only the promises that it cannot do without."""

    def __init__(
        self, plan: Plan, values: Mapping[str, Any], config: Mapping[str, Any], general: bool, asked: dict[Expr, None]
    ) -> None:
        self._asked = asked
        self.plan, self.values, self.general = plan, values, general
        self.guards: dict[str, Guard] = {}
        self.required: list[Guard] = []
        """The guards that say what the arrangement needs, and that no other variant would waive."""
        self.counts: list[Guard] = []
        """Those of them that compare outermost levels."""
        self._scope = Scope(arguments=values)
        self.symbols = {symbol: term(config[name]) for name, symbol in plan.tunables.items()}
        for name, symbol in plan.constants.items():
            self.symbols[symbol] = term(self.pin(expr.argument(name)))
        for symbol, (parameter, dim) in plan.sizes.items():
            size = self.size(parameter, dim)
            self.symbols[symbol] = term(self.pin(expression(size))) if symbol in plan.compiled_sizes else size
        for parameter in filter(self.is_array, plan.parameters):
            for dim, axis in enumerate(parameter.index_map.source):
                atom = axis.size.atom
                if not (isinstance(atom, Variable) and plan.sizes[atom] == (parameter, dim)):
                    wanted = axis.size.substitute(self.symbols)
                    self.require(
                        expression(self.size(parameter, dim)) == expression(wanted),
                        f"dimension {dim} of {parameter.name} is declared to have size {wanted}",
                    )

    def evaluate(self, value: Expr) -> Any:
        return value.evaluate(self._scope)

    def is_array(self, parameter: Parameter) -> bool:
        return isinstance(self.values[parameter.name], ArraySpec)

    def assume(self, condition: Expr, message: str) -> bool:
        """Whether `condition` holds of the example arguments. If so, it is guarded from here on."""
        if not condition.is_constant:
            self._asked[condition] = None
        if not self.evaluate(condition):
            return False
        if not condition.is_constant:
            self.guards.setdefault(repr(condition), Guard(condition, message))
        return True

    def promise(self, condition: Expr, message: str) -> bool:
        """Like `assume`, for what only makes the kernel faster."""
        return (condition.is_constant or not self.general) and self.assume(condition, message)

    def require(self, condition: Expr, message: str, counts: bool = False) -> None:
        if condition.is_constant:
            if not condition.value:
                given = ", ".join(f"{name} is {value!r}" for name, value in self.values.items())
                raise ArgumentError(f"{self.plan.name}: {message} ({given})")
        else:
            guard = self.guards[repr(condition)] = Guard(condition, message)
            self.required.append(guard)
            self.counts += [guard] * counts

    def pin(self, value: Expr) -> Any:
        """The example's value, which is compiled in."""
        found = self.evaluate(value)
        same = value != value if isinstance(found, float) and math.isnan(found) else value == found
        self.assume(same, f"{value} is compiled in as {found!r}")
        return found

    def at_most(self, low: Term | None, high: Term | None, message: str) -> bool:
        """Whether `low <= high`, by proof or by promise."""
        if low is None or high is None:
            return False
        condition = call("<=", low, high)
        return condition == 1 if condition.constant is not None else self.promise(_at_most(low, high), message)

    def equal(self, a: Term, b: Term, message: str) -> bool:
        return a == b or self.promise(expression(a) == expression(b), message)

    def size(self, parameter: Parameter, dim: int) -> Term:
        if not self.is_array(parameter):  # `None` stands for an array that the application does not use.
            return ZERO
        if parameter.jagged_dim is None:
            value = expr.size(parameter.name, dim)
        elif dim == parameter.jagged_dim:
            value = expr.argument(parameter.longest_name)
        else:
            value = expr.size(parameter.name, dim - 1) if dim else expr.size(parameter.offsets_name, 0) - 1
        return term(Variable(f"{parameter.name}_size_{dim}", "launch", detail=value))

    def raw_stride(self, parameter: Parameter, dim: int) -> Term:
        jagged = parameter.jagged_dim is not None
        if jagged and dim == 0:
            return ZERO
        value = expr.stride(parameter.name, dim - jagged)
        return term(Variable(f"{parameter.name}_stride_{dim}", "launch", nonnegative=False, detail=value))

    def stride(self, parameter: Parameter, dim: int) -> Term:
        """A constant if it is 1, 0, or what it would be for contiguous dimensions whose sizes are compiled in."""
        stride = self.raw_stride(parameter, dim)
        inner = product(axis.size.substitute(self.symbols) for axis in parameter.index_map.source[dim + 1 :])
        for known in (ONE, ZERO, inner) if inner.constant and inner.constant < 2**30 else (ONE, ZERO):
            if self.equal(stride, known, f"dimension {dim} of {parameter.name} has stride {known}"):
                return known
        return stride


def _at_most(low: Term, high: Term) -> Expr:
    difference = high - low
    gains, losses = (Term({m: n * sign for m, n in difference.parts.items() if n * sign > 0}) for sign in (1, -1))
    return expression(losses) <= expression(gains)


def on_host(value: Term) -> bool:
    """Whether the launcher can compute it."""
    return all(variable.kind == "launch" for variable in value.variables)


def _combine(operation: str, a: Expr, b: Expr) -> Expr:
    if operation in ("//", "%", "cdiv") and not b.is_constant:
        b = expr.ifelse(b == 0, 1, b)  # An empty dimension.
    return expr.apply({"%": "floor_mod", "cdiv": "div_ceil"}.get(operation, operation), a, b)


def expression(value: Term) -> Expr:
    """A term of sizes, strides and tunables as the launcher's kind of expression. Each variable's `detail` is one."""
    return value.fold(lambda variable: variable.detail, _combine, expr.wrap)

"""`/` and `**` on two integers. They truncate, as in Tilus, and draw a warning where Python's float would show."""

from __future__ import annotations

from typing import Any, NamedTuple

from ..dtypes import float32, int32
from ..instructions.elements import StoreElement
from ..instructions.elementwise import Map
from ..instructions.indexed import Indexed
from ..instructions.indexing import ReadElements
from ..instructions.printing import Printf
from ..instructions.reduce import Reduce
from ..instructions.scatter import ByElement
from ..program import Const, Facts, Instruction, MemoryTensor, Program, RegisterTensor, Scalar, Var, Where, scalar
from ..program.statements import Assign, If, Statement, walk
from .state import translation

_WARNING = (
    "`/` on two integers truncates here, where Python's gives a float; "
    "write `a // b` for an integer, or `float32(a) / b` for a float"
)
_POWER_WARNING = (
    "`2 ** n` on integers is 0 here if n is negative, where Python's gives a fraction; "
    "write `1 << n` for an integer, or `2.0 ** n` for a float"
)
_KEEPING = ("cast", "select", "neg", "abs", "min", "max")
"""Truncating before these operations gives what truncating after them does."""


def _is_quotient(node: Scalar) -> bool:
    return node.op == "div" and scalar.is_integral(node.dtype)


def divide(left: Any, right: Any) -> Scalar:
    state, (a, b) = translation(), map(scalar.wrap, (left, right))
    if not (scalar.is_integral(a.dtype) and scalar.is_integral(b.dtype)):
        return scalar.binary("div", left, right)
    if isinstance(a, Const) and a.value == 1 and not scalar.is_typed(left):  # Nobody means `1 / n` to be zero.
        return scalar.binary("div", scalar.cast(a, float32), right)
    if isinstance(a, Const) and isinstance(b, Const) and b.value and a.value % b.value:
        state.program.warn(_WARNING, state.where)
    return scalar.binary("div", state.snapshot(a), state.snapshot(b))


class _PowerOfTwo(Scalar):
    """`2 ** n` as a shift."""

    __slots__ = ()


def power(left: Any, right: Any) -> Scalar:
    """An integer to a negative power is a float."""
    a, b = scalar.wrap(left), scalar.wrap(right)
    if not (scalar.is_integral(a.dtype) and scalar.is_integral(b.dtype)):
        return scalar.binary("pow", left, right)
    if isinstance(b, Const) and b.value < 0:
        return 1.0 / scalar.binary("pow", scalar.cast(a, float32), -b.value)
    if b.op == "neg":
        return scalar.binary("pow", scalar.cast(a, float32), b)
    result = scalar.binary("pow", left, right)
    return _PowerOfTwo("shl", result.args, result.dtype) if result.op == "shl" and isinstance(a, Const) else result


def _holds_quotient(value: Scalar) -> bool:
    seen, pending = set(), [value]
    while pending:
        node = pending.pop()
        if _is_quotient(node):
            return True
        if node not in seen and not _is_mark(node):
            seen.add(node)
            pending += node.values if isinstance(node, Var) else node.args
    return False


def _is_mark(node: Scalar) -> bool:
    """A conversion of an integer to its own type, by which the user says that an integer is meant."""
    return node.op == "cast" and node.dtype == node.args[0].dtype


def rounded(how: str, value: Scalar) -> Scalar:
    """`ceil`, `floor`, `round` or `trunc` of an integer scalar, which may stand for a quotient."""
    if not _holds_quotient(value):
        return value
    source = scalar.origin(value)
    settled = source is value or not any(var.name and var.values for var in scalar.variables(source))
    if how != "trunc" and _is_quotient(source) and settled and not any(map(_holds_quotient, source.args)):
        a, b = source.args
        whole, rest = divmod(a, b)
        if how == "round":
            over = abs(rest) - (abs(b) - abs(rest))
            return whole + scalar.cast((over > 0) | ((over == 0) & (whole % 2 == 1)), int32)
        return whole + scalar.cast(rest != 0, int32) if how == "ceil" else whole
    if how != "trunc":
        translation().program.warn(_WARNING, translation().where)
    return Scalar("cast", (value,), value.dtype)


class _Taint(NamedTuple):
    """Where the division stands, and whether the value is still just Python's, truncated."""

    where: Where | None
    direct: bool
    warning: str = _WARNING


class _Tracer:
    def __init__(self, program: Program, facts: Facts) -> None:
        self.program, self.facts = program, facts
        self.taints: dict[Any, set[_Taint]] = {}
        self.grown = False

    def give(self, holder: Any, taints: set[_Taint]) -> None:
        known = self.taints.setdefault(holder.owner if isinstance(holder, RegisterTensor) else holder, set())
        self.grown |= not taints <= known
        known |= taints

    def show(self, taints: set[_Taint], truncated: bool = False, floats: bool = False) -> None:
        for where, direct, warning in taints:
            if not (truncated and direct) and (warning is _WARNING or floats):
                self.program.warn(warning, where)

    def of(self, value: Scalar, statement: Statement, done: dict[Scalar, set[_Taint]]) -> set[_Taint]:
        if isinstance(value, Var):
            return self.taints.get(value, set())
        if value not in done:
            for part in scalar.deep_parts(value) if not done else ():
                self.of(part, statement, done)
            done[value] = self._through(value, [self.of(arg, statement, done) for arg in value.args], statement)
        return done[value]

    def _through(self, node: Scalar, parts: list[set[_Taint]], statement: Statement) -> set[_Taint]:
        taints = set().union(*parts)
        if isinstance(node, _PowerOfTwo) and self.facts.of(node.args[1]).low < 0:
            return {_Taint(statement.where, False, _POWER_WARNING)}
        if scalar.is_pointer(node.dtype) or node.op in scalar.BITWISE:  # Python has no meaning for a float there.
            return set()
        if node.dtype.kind in ("float", "bool") or _is_mark(node):
            self.show(taints, truncated=_is_mark(node) and not isinstance(statement, Map), floats=node.dtype.is_float())
            return set()
        if node.op not in _KEEPING:
            taints = {taint._replace(direct=False) for taint in taints}
        if _is_quotient(node):
            divisor = self.facts.value(node.args[1])
            if not divisor or self.facts.divisor(node.args[0]) % divisor:
                taints.add(_Taint(statement.where, True))
        return taints

    def trace(self, statement: Statement) -> None:
        done: dict[Scalar, set[_Taint]] = {}
        tiles = [each for each in getattr(statement, "inputs", ()) if isinstance(each, RegisterTensor)]
        given = [self.taints.get(tile.owner, set()) for tile in tiles]
        if isinstance(statement, Assign):
            self.give(statement.var, self.of(statement.value, statement, done))
        elif isinstance(statement, Map):
            self.taints.update(zip(statement.elements, given, strict=True))
            self.give(statement.outputs[0], self.of(statement.value, statement, done))
        elif isinstance(statement, Instruction | If):
            for value in statement.scalars:
                taints = self.of(value, statement, done)
                if isinstance(statement, Printf) or (isinstance(statement, StoreElement) and value is statement.value):
                    self.show(taints, truncated=True)
        if isinstance(statement, Instruction) and not isinstance(statement, Map):
            self._pass_on(statement, given)

    def _pass_on(self, instruction: Instruction, given: list[set[_Taint]]) -> None:
        if isinstance(instruction, Indexed):
            given = given[: -len(instruction.indexed)]
        elif isinstance(instruction, ByElement) and instruction.dim is not None:
            given = given[:-1]
        taints = set().union(*given)
        if isinstance(instruction, Reduce) and instruction.op not in _KEEPING:
            taints = {taint._replace(direct=False) for taint in taints}
        for result in instruction.variables if isinstance(instruction, ReadElements) else instruction.outputs:
            if isinstance(result, MemoryTensor) or result.dtype.is_float():
                self.show(taints, truncated=not result.dtype.is_float())
            else:
                self.give(result, taints)


def divides_integers(program: Program) -> bool:
    values = (value for statement in walk(program.body) for value in statement.scalars)
    nodes = (node for value in values for node in scalar.nodes(value))
    return any(_is_quotient(node) or isinstance(node, _PowerOfTwo) for node in nodes)


def warn_of_quotients(program: Program, facts: Facts) -> None:
    """An index, a size or an integer in memory is the same either way, or has no meaning in Python."""
    tracer = _Tracer(program, facts)
    tracer.grown = True
    while tracer.grown:
        tracer.grown = False
        for statement in walk(program.body):
            tracer.trace(statement)

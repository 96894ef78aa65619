"""Comparisons, `and`, `or`, `not` and conditional expressions, with Python's order of evaluation and its values."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from . import samples
from .code import Statement, parsed, tidy, walk
from .expressions import OPERATORS, Expressions, attempt, is_static
from .functions import MISSING
from .scopes import Local, Unusable
from .values import Language, Refusal, Runtime, as_dtype, bounds_of, is_index, is_scalar, known

MAX_NESTING = 48


class Conditions(Expressions):
    _tritons_choices = 0
    """How many branches so far are ones that Triton takes while it compiles."""
    in_tritons_choice = False
    """Whether the innermost branch is one of them."""

    @contextmanager
    def suite(self) -> Iterator[list[Statement]]:
        origin = self.code.origin
        self.depth += 1
        if self.depth > MAX_NESTING:
            raise Refusal(f"run-time branches and loops may nest {MAX_NESTING} deep, those of early returns included")
        with self.code.nested() as body:
            yield body
        self.depth -= 1
        self.code.origin = origin

    def choose(self, test: Any, when_true: Callable[[], None], when_false: Callable[[], None]) -> None:
        header, at_run_time = ast.If(parsed(self.text(test)), [], []), not self.triton_knows(test)
        self._tritons_choices += not at_run_time
        before = {local: local.state for local in self.locals}
        outer, self.in_tritons_choice = self.in_tritons_choice, not at_run_time
        with self.suite() as body:
            when_true()
        after = {local: local.state for local in self.locals}
        for local in self.locals:
            local.value, local.written = before.get(local, (MISSING, True))
        with self.suite() as orelse:
            when_false()
        self.in_tritons_choice = outer
        for local in self.locals:
            local.join(after.get(local, (MISSING, True)), at_run_time)
        # Written only now, so that whatever either branch hoists comes before both.
        self.code.emit(header, body, orelse or None)

    @contextmanager
    def agreeing(self, outcomes: dict[Local, list[Any]]) -> Iterator[None]:
        """Where one path gives a variable a plain number and another a typed value, the number takes that type."""
        position, choices = len(self.code.block), self._tritons_choices
        yield
        for local, values in outcomes.items() if choices == self._tritons_choices else ():
            kinds = {int if is_index(value) and is_scalar(value) else type(value) for value in values}
            if len(kinds) > 1 and kinds <= {int, float, Runtime} and samples.unify(self.code, position, local.name):
                local.value = Runtime(local.name, scalar=all(map(is_scalar, values)))

    def test(self, node: ast.expr) -> Any:
        """Evaluates an expression of which only the truth matters."""
        if isinstance(node, ast.BoolOp):
            return self._boolean_operation(node, self.test)
        return self._value(node)

    def _value(self, node: ast.expr) -> Any:
        return known(self.loaded(self.evaluate(node)))

    def truth(self, value: Any) -> Any:
        if is_static(value):
            return attempt(bool, value)
        plain = _is_boolean(value) or self.triton_knows(value)
        return value if plain else Runtime(tidy(f"({self.text(value)}) != 0"), scalar=is_scalar(value))

    def condition(self, node: ast.expr) -> Any:
        match node:
            case ast.Compare(left, kinds, others):
                first = self.evaluate(left)
                return self._chain(first if _asks_identity(kinds[0]) else self.loaded(first), kinds, others)
            case ast.BoolOp():
                return self._boolean_operation(node, self._value)
            case ast.UnaryOp(_, operand):
                return self._negated(self.test(operand))
        assert isinstance(node, ast.IfExp)
        return self._conditional(node)

    def _negated(self, value: Any) -> Any:
        if is_static(value):
            return not attempt(bool, value)
        form = "not ({})" if _is_boolean(value) or self.triton_knows(value) else "({}) == 0"
        return Runtime(tidy(form.format(self.text(value))), scalar=is_scalar(value))

    def _chain(self, left: Any, kinds: Sequence[ast.cmpop], others: Sequence[ast.expr]) -> Any:
        position = len(self.code.block)
        right = self.evaluate(others[0])
        right = right if _asks_identity(kinds[0]) else self.loaded(right)
        first = self._compare(type(kinds[0]), self.kept(left, position), right)
        if len(kinds) == 1:
            return first
        return self._connect("and", first, lambda: self._chain(right, kinds[1:], others[1:]))

    def _compare(self, kind: type, left: Any, right: Any) -> Any:
        symbol, function = OPERATORS[kind]
        if kind in (ast.Is, ast.IsNot):
            if left is not None and right is not None:
                symbol = "==" if kind is ast.Is else "!="
            elif not any(isinstance(side, Runtime) and side.static for side in (left, right)):
                return (left is right) == (kind is ast.Is)
        if any(isinstance(side, Language) or getattr(side, "static", False) is True for side in (left, right)):
            left, right = (tuple(map(as_dtype, v)) if isinstance(v, tuple) else as_dtype(v) for v in (left, right))
        if is_static(known(left)) and is_static(known(right)):
            return attempt(function, known(left), known(right))
        if kind in (ast.In, ast.NotIn):
            matches = (self._compare(ast.Eq, left, item) for item in self.items(right))
            found = functools.reduce(functools.partial(self._joined, "or"), matches, False)
            return found if kind is ast.In else self._negated(found)
        limit = bounds_of(right).exact
        # The application's own masks, `p.offsets(d) < p.source.shape[d]`, go the way of the compiler's.
        if kind is ast.Lt and is_scalar(right) and is_index(left) and not is_scalar(left) and limit is not None:
            if self.facts.at_most(bounds_of(left).high, limit - 1, "every tile is whole"):
                return Runtime(tidy(f"tl.full(({self.text(left)}).shape, True, tl.int1)"))
        text = tidy(f"({self.text(left)}) {symbol} ({self.text(right)})")
        return Runtime(text, scalar=is_scalar(left) and is_scalar(right))

    def _boolean_operation(self, node: ast.BoolOp, evaluate: Callable[[ast.expr], Any]) -> Any:
        def operand(each: ast.expr) -> Any:
            return self.truth(evaluate(each)) if evaluate == self.test else evaluate(each)

        word, result = "and" if isinstance(node.op, ast.And) else "or", operand(node.values[0])
        for each in node.values[1:]:
            result = self._connect(word, result, functools.partial(operand, each))
        return result

    def _connect(self, word: str, first: Any, evaluate: Callable[[], Any]) -> Any:
        """`first and second`, or the same with `or`. The second is under a branch only if it could be noticed."""
        if is_static(first):
            settled = attempt(bool, first) == (word == "or")
            self.decided |= settled
            return first if settled else evaluate()
        variables = {local.name for local in self.locals}
        outcome, found = self.new_local("outcome"), []
        self.set_local(outcome, first)
        stored, saved, decided = self.code.block[-1], outcome.value, self.triton_knows(first)
        test = first if decided else saved
        test = test if word == "and" else self._negated(test)
        by_lane = not (decided or is_scalar(first))  # The lanes of a block all take both sides.
        test = Runtime(tidy(f"len({outcome.name}.shape) > 0 or ({test.text})")) if by_lane else test

        def second() -> None:
            found.extend([evaluate(), len(self.code.block)])
            self.set_local(outcome, self._joined(word, saved, found[0]) if by_lane else found[0])

        self.choose(test, second, lambda: None)
        body = (self.code.block[-1].body or [])[: found[1]]
        for each in walk(body):
            unguarded = each.touch is not None and each.touch.array is None
            if decided or unguarded or each.is_loop or each.has_effect or each.defines in variables:
                return self.usable(outcome, f"the result of this `{word}`")
        self.code.block[-1:] = body
        self.code.block.remove(stored)
        return self._joined(word, first, found[0])

    def _joined(self, word: str, first: Any, second: Any) -> Any:
        if is_static(first):
            return first if bool(first) == (word == "or") else second
        if isinstance(second, bool) and _is_boolean(first):
            if second != (word == "or"):
                return first
            self.decided = True
            return second
        a, b, scalar = self.text(first), self.text(second), is_scalar(first) and is_scalar(second)
        if (_is_boolean(first) and _is_boolean(second)) or self.triton_knows(first):
            return Runtime(tidy(f"({a}) {word} ({b})"), scalar=scalar)
        a = a if a.isidentifier() else self.code.temporary("operand", a)
        return Runtime(f"tl.where({a} {'==' if word == 'and' else '!='} 0, {a}, {b})", scalar=scalar)

    def _conditional(self, node: ast.IfExp) -> Any:
        test = self.test(node.test)
        if is_static(test):
            self.decided = True
            return self.evaluate(node.body if attempt(bool, test) else node.orelse)
        chosen, values = self.new_local("chosen"), []

        def take(branch: ast.expr) -> None:
            values.append(self.loaded(self.evaluate(branch)))
            self.set_local(chosen, values[-1], constant=True)

        with self.agreeing({chosen: values}):
            self.choose(test, lambda: take(node.body), lambda: take(node.orelse))
        result = self.usable(chosen, "the result of this condition")
        match self.code.block[-1]:
            # As one expression, a choice that Triton can make while it compiles stays a constant.
            case Statement(node=ast.If(condition), body=[first], orelse=[second]) if isinstance(result, Runtime):
                del self.code.block[-1]
                text = ast.unparse(ast.IfExp(condition, first.value, second.value))
                return Runtime(text, scalar=result.scalar, static=result.static)
        return result

    def usable(self, local: Local, description: str) -> Any:
        if isinstance(local.value, Unusable):
            raise Refusal(f"{description} {local.value.reason}")
        return local.value


def _asks_identity(kind: ast.cmpop) -> bool:
    return isinstance(kind, ast.Is | ast.IsNot)


def _is_boolean(value: Any) -> bool:
    node = parsed(value.text) if isinstance(value, Runtime) else None
    return isinstance(node, ast.Compare | ast.BoolOp) or isinstance(getattr(node, "op", None), ast.Not)

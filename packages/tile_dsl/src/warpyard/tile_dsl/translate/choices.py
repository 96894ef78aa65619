"""One of two values, chosen at run time."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from ..instructions.elementwise import register_tensor
from ..program import RegisterTensor, Scalar, ScriptError, scalar
from ..program.statements import If, Statement
from .census import Container
from .forms import NoFormError, form_for, rebuilt, type_for
from .state import Copy, Translation


class Arm(NamedTuple):
    """A value that may not be needed, with the statements that make it, which are not yet in the program."""

    value: Any
    statements: list[Statement]


def aside(state: Translation, evaluate: Callable[[], Any]) -> Arm:
    statements: list[Statement] = []
    with state.nested(statements):
        scope, value = state.scope, evaluate()
    scope.open = True  # The caller puts the statements wherever the value is used.
    return Arm(value, statements)


def _chosen(test: Scalar, a: Any, b: Any) -> Scalar:
    """An integer scalar keeps all its digits beside a float."""
    plain = scalar.select(test, a, b)
    if scalar.is_pointer(plain.dtype) or not plain.dtype.is_float():
        return plain
    dtype = max(plain.dtype, type_for(a, b), key=lambda each: each.nbits)
    return scalar.select(test, scalar.cast(a, dtype), scalar.cast(b, dtype))


def merge(state: Translation, test: Scalar, yes: Arm, no: Arm) -> Any:
    if not yes.statements and not no.statements and scalar.is_value(yes.value) and scalar.is_value(no.value):
        return _chosen(test, yes.value, no.value)
    branch = If(scalar.truth(test), yes.statements, no.statements)
    older = state.census().containers if isinstance(yes.value, list | tuple) else {}

    def result_of(a: Any, b: Any) -> Any:
        if a is b and not isinstance(a, Scalar):
            return a
        if isinstance(a, list | tuple) and isinstance(b, list | tuple) and len(a) == len(b):
            items = rebuilt(a, list(map(result_of, a, b)))
            if id(a) in older or id(b) in older:
                lists = (each for each in (a, b, items) if isinstance(each, list))
                state.entangled += [(Container("|this", each, list(each), "items"), state.where) for each in lists]
            return items
        if scalar.is_value(a) and scalar.is_value(b):
            result: Any = state.declare("", 0, _chosen(test, a, b).dtype)
        else:
            try:
                form = form_for(a, b)
            except NoFormError:
                raise ScriptError(
                    f"a run-time condition cannot choose between {scalar.describe(a)} and {scalar.describe(b)}"
                ) from None
            if form is None:
                return a
            result = register_tensor(*form)
            result.former = getattr(a, "former", None) or getattr(b, "former", None)
        for body, value in zip(branch.bodies, (a, b), strict=True):
            with state.nested(body):
                if isinstance(result, RegisterTensor):
                    state.copy(result, value, Copy("carries", "the chosen tile"))
                else:
                    state.assign(result, value)
        return result

    merged = result_of(yes.value, no.value)
    state.add(branch)
    return merged

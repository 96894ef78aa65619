"""Integer scalars that a kernel converts to a type that may not hold them. Often the arguments tell whether it does."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from warpyard.core import Expr, ExpressionError, Scope

from ..dtypes import int64
from ..program import Program, Where, scalar
from ..program.host import NotOnHostError, host_value


class Misfit(NamedTuple):
    test: Expr | None
    """Whether the value does not fit, if that follows from the arguments."""
    warning: str
    where: Where | None

    def shows(self, arguments: Mapping[str, Any], device: Mapping[str, int]) -> bool:
        try:
            return self.test is None or bool(self.test.evaluate(Scope({}, arguments, device)))
        except ExpressionError:
            return True


def misfits(program: Program) -> Iterator[Misfit]:
    for value, dtype, warning, where in program.doubts:
        (least, most), test = scalar.limits(dtype), None
        with contextlib.suppress(NotOnHostError, ExpressionError):
            number = host_value(value, program, "", {})
            test = (number < least) | (number > min(most, scalar.limits(int64)[1]))
        yield Misfit(test, warning, where)

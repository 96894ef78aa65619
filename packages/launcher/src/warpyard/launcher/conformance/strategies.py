"""Inputs for an operator: a few fixed ones, and a Hypothesis strategy."""

from __future__ import annotations

from typing import Any

from .case import Case
from .definition import Operator


def _nearest(operator: Operator, name: str, size: int) -> int:
    """The least size at or above `size` that the operator allows, else its greatest."""
    if allowed := operator.choices.get(name):
        return next((choice for choice in allowed if choice >= size), allowed[-1])
    return size + -size % operator.multiples.get(name, 1)


def _shape(operator: Operator, *sizes: int) -> tuple[int, ...]:
    chosen = (*[min(sizes[0], 2)] * len(operator.sizes), *sizes)[-len(operator.sizes) :]
    return tuple(_nearest(operator, name, size) for name, size in zip(operator.sizes, chosen, strict=True))


def fixed_cases(operator: Operator) -> list[Case]:
    """Even, ragged, single and empty sizes, each element type, special values, and both kinds of view."""
    first, second, last = operator.dtypes[0], operator.dtypes[:2][-1], operator.dtypes[-1]
    odd = (1031, 7) if operator.choices.get("bins") else (3, 67, 35) if len(operator.sizes) >= 3 else (19, 1031)
    ragged = _shape(operator, *odd)
    return [
        Case(operator, operator.small, first),
        Case(operator, ragged, second),
        Case(operator, ragged, last, specials=True, seed=1),
        Case(operator, _shape(operator, 1, 1, 1), first),
        Case(operator, (_nearest(operator, operator.sizes[0], 0), *operator.small[1:]), first),
        *(Case(operator, operator.small, first, view) for view in operator.views),
    ]


def cases(operator: Operator) -> Any:
    """A Hypothesis strategy of small cases, with sizes drawn towards the edges of tiles. It needs `[hypothesis]`."""
    from hypothesis import strategies as st

    most = {1: 5000, 2: 300, 3: 140}.get(len(operator.sizes), 9)
    edges = [edge for edge in (1, 0, 2, 7, 16, 31, 32, 33, 63, 64, 65, 127, 128, 129) if edge <= most]
    size = st.sampled_from(edges) | st.integers(0, most)
    draws = [st.integers(0, 3) if name == "heads" else size for name in operator.sizes]
    return st.builds(
        Case,
        st.just(operator),
        st.tuples(*draws).map(lambda drawn: _shape(operator, *drawn)),
        st.sampled_from(operator.dtypes),
        st.sampled_from(["contiguous", "contiguous", *operator.views]),
        st.booleans(),
        st.integers(0, 99),
    )

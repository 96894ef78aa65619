"""Plain Python functions that a kernel calls. They run once, at compile time, whatever loop or branch is around."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from types import FunctionType
from typing import Any

from ..program import scalar
from .state import Translation


def _state_of(function: FunctionType) -> dict[str, Any]:
    """The numbers and lists outside it that it names. Dicts are left out, since those are mostly caches."""
    code = function.__code__
    found = {name: function.__globals__.get(name) for name in code.co_names}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # The cell is still empty.
            found[name] = cell.cell_contents
    return {
        name: list(map(id, value)) if isinstance(value, list) else id(value)
        for name, value in found.items()
        if isinstance(value, list) or scalar.is_value(value)
    }


@contextlib.contextmanager
def watching(state: Translation, callee: Any) -> Iterator[None]:
    """Warns if the call in its body changes something that no carrier can follow."""
    function, where = getattr(callee, "__func__", callee), state.where
    theirs = isinstance(function, FunctionType) and not (function.__module__ or "").startswith("warpyard.")
    before = _state_of(function) if theirs else {}
    yield
    within = [each.construct for each in state.regions if each.construct != "thread group"]
    if before and within:
        after = _state_of(function)
        for name in (name for name in before if after.get(name) != before[name]):
            state.program.warn(
                f"{function.__name__} changes {name} at compile time, where Python would follow the {within[-1]} "
                f"around this call; call it before the {within[-1]} to mean that, or keep {name} in a variable",
                where,
            )

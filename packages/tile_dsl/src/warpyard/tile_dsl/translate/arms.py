"""Names that are first assigned in both arms of a run-time `if`.

Most are never read afterwards, and need no storage. So such a name is only marked. Reading it leaves a hint, and the
next translation gives it a value before the `if`, which the arms then replace as they would any other.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ..instructions.elementwise import register_tensor
from ..program import RegisterTensor, Var, scalar
from .forms import Cell, Lost, NoFormError, form_for
from .state import Place, Translation

_PATH = "both arms"


class InBothArms(Lost):
    def __init__(self, name: str, place: Place, cell: Cell) -> None:
        super().__init__(f"{name} ended with the branch that first assigned it; assign it earlier", None)
        self.name, self.place, self.cell = name, place, cell

    def ask_for_storage(self, state: Translation) -> None:
        hints = state.hints.setdefault(self.place, {})
        if (_PATH, self.name) not in hints:
            hints[_PATH, self.name], state.outdated = self.cell, True


def _example(value: Any) -> Any:
    if not isinstance(value, InBothArms):
        return value
    dtype, shape = value.cell
    return Var("", dtype) if shape is None else RegisterTensor(dtype, shape)


def marks(place: Place, arms: Sequence[Mapping[str, Any]]) -> Iterator[InBothArms]:
    """`arms` has the new names of each arm that does not jump away. Only numbers, scalars and tiles can be carried."""
    for name in (name for name in arms[0] if name in arms[-1]) if arms else ():
        first, last = _example(arms[0][name]), _example(arms[-1][name])
        try:
            form = form_for(first, last)
        except NoFormError:
            continue
        if form is None and isinstance(first, RegisterTensor):
            form = Cell(first.dtype, first.shape)
        elif form is None and scalar.is_value(first):
            form = Cell(scalar.wrap(first).dtype)
        if isinstance(form, Cell):
            yield InBothArms(name, place, form)


def asked_for(state: Translation, place: Place) -> dict[str, Any]:
    """A first value for each name that is read after the `if`. No path keeps it."""
    cells: dict[str, Any] = {name: cell for (path, name), cell in state.hints.get(place, {}).items() if path == _PATH}
    return {
        name: state.declare(name, 0, dtype) if shape is None else register_tensor(dtype, shape, init=0)
        for name, (dtype, shape) in cells.items()
    }

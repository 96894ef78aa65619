"""The application's variables, and what is known of each as control flow splits and joins."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from .functions import MISSING, Function
from .values import Runtime
from .views import View


@dataclass(frozen=True)
class Unusable:
    """The value of a variable that cannot be read here."""

    reason: str


@dataclass(eq=False)
class Local:
    """A variable. Every assignment to it is written out, and those that nothing reads are pruned afterwards."""

    name: str
    value: Any = MISSING
    written: bool = True
    """False while it holds something that Triton has no value for, such as a level or a helper."""

    @property
    def state(self) -> tuple[Any, bool]:
        return self.value, self.written

    def forget(self) -> None:
        """Keeps only what stays true if it is assigned somewhere that may or may not have run."""
        if not self.written:
            self.value = Unusable("is not a number or a block, so a run-time loop or branch cannot choose it")
        elif self.value is not MISSING and not isinstance(self.value, Unusable):
            self.value = Runtime(self.name)

    def join(self, other: tuple[Any, bool]) -> None:
        """Merges in its state at the end of another path."""
        if self.value is MISSING:
            self.value, self.written = other
        elif other[0] is not MISSING and not same(self.value, other[0]):
            self.written &= other[1]
            self.value = other[0] if isinstance(other[0], Unusable) else self.value
            self.forget()


def same(a: Any, b: Any) -> bool:
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and all(map(same, a, b))
    return a is b or (type(a) is type(b) and not hasattr(a, "__array__") and a == b)


@dataclass
class Frame:
    """One call of a function. A name is a `Local`, which a helper may share with its caller, or a `View`."""

    function: Function
    parent: Frame | None = None
    slots: dict[str, Local | View] = field(default_factory=dict)
    base_depth: int = 0
    """How many run-time branches and loops enclose the call."""
    result: Any = None
    results: list[Local] = field(default_factory=list)
    """Where returns under run-time branches leave their values."""

    def find(self, name: str) -> Local | View | None:
        return self.slots.get(name) or (self.parent.find(name) if self.parent else None)

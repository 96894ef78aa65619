"""The application's variables, and what is known of each as control flow splits and joins."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field, replace
from typing import Any

from .functions import MISSING, Function
from .values import Runtime, is_numeric, is_scalar
from .views import View


@dataclass(frozen=True)
class Unusable:
    """The value of a variable that cannot be read here."""

    reason: str


@dataclass(frozen=True)
class Substituted:
    """The value of a parameter whose argument is evaluated, in the caller's frame, wherever it is mentioned."""

    node: ast.expr
    frame: Frame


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

    @property
    def numeric(self) -> bool:
        return self.written and is_numeric(self.value)

    def forget(self, at_run_time: bool = True) -> None:
        """Keeps only what stays true if it is assigned somewhere that may or may not have run."""
        if self.value is MISSING or isinstance(self.value, Unusable):
            return
        if self.numeric or (self.written and not at_run_time):
            self.value = blank(self.name, self.value, at_run_time)
        else:
            self.value = Unusable("is not a number or a block, so a run-time loop or branch cannot choose it")

    def join(self, other: tuple[Any, bool], at_run_time: bool) -> None:
        """Merges in its state at the end of another path."""
        if self.value is MISSING or other[0] is MISSING:
            self.value, self.written = other if self.value is MISSING else self.state
            if at_run_time and isinstance(self.value, Runtime):  # It may have no value, so it is not surely a scalar.
                self.value = replace(self.value, scalar=False)
        elif not same(self.value, other[0]):
            self.written &= other[1]
            if at_run_time and len({len(each) for each in (self.value, other[0]) if isinstance(each, tuple)}) > 1:
                self.value = Unusable("is a tuple whose length would depend on a run-time loop or branch")
            if not isinstance(self.value, Unusable) and (not is_numeric(other[0]) or is_scalar(self.value)):
                self.value = other[0]
            self.forget(at_run_time)


def blank(text: str, value: Any, at_run_time: bool) -> Any:
    """What is known of a variable that held `value`. Triton lets no run-time branch or loop change its type."""
    if at_run_time and isinstance(value, tuple):
        return tuple(blank(f"{text}[{at}]", item, True) for at, item in enumerate(value))
    return Runtime(text, scalar=at_run_time and is_scalar(value), static=not is_numeric(value))


def same(a: Any, b: Any) -> bool:
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and all(map(same, a, b))
    if isinstance(a, Runtime) and a.static:  # The name alone does not say which type it holds.
        return a is b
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
    results: dict[Local, list[Any]] = field(default_factory=dict)
    """Where returns under run-time branches leave their values, and those values."""
    returns_none: bool = False
    """Whether one of those paths gives no value."""
    forwarded: dict[str, tuple[Any, Any]] = field(default_factory=dict)
    """The value of each `*` and `**` parameter, and the same arguments by name, for a wrapper to hand on."""

    def names_of(self, local: Local) -> list[str]:
        ours = [name for name, slot in self.slots.items() if slot is local]
        return ours + (self.parent.names_of(local) if self.parent else [])

    def find(self, name: str) -> Local | View | None:
        return self.slots.get(name) or (self.parent.find(name) if self.parent else None)

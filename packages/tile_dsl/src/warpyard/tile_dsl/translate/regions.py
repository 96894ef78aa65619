"""Carrying names through loops, run-time branches and thread groups.

An assignment only ever makes a name, a field or an item refer to another value, as in Python. Where the body of a
run-time construct ends, each such slot that was there before it and has changed is written to its *carrier*, a
variable or a tile, and refers to that again. The carrier is the value that the slot came in with, if nothing else
holds it. If something does, or if its type is too narrow, the slot needs a new one before the construct begins: that
is noted as a hint, and the kernel is translated again.

    m = lowest()              # m is the tile M
    for at in range(n):
        m_prev = m            # m_prev is M too
        m = maximum(m, z)     # m is a new tile V, and M is untouched
        ...                   # here the body ends: M <- V, and m is M again
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any, Literal

from ..program import RegisterTensor, Scalar, ScriptError, Var, scalar
from ..program.statements import Jump
from .census import Census, Container, Slot, label, state_of
from .forms import Cell, Form, Lost, NoFormError, form_for, holds, joined, rebuilt, type_for
from .state import CALL_STEPS, REGION_STEPS, Copy, Translation

Construct = Literal["loop", "run-time branch", "thread group"]
Write = tuple[Any, Any, str]
"""A carrier, its new value, and the name of its slot."""


class Region:
    def __init__(self, state: Translation, construct: Construct) -> None:
        recursive = len(state.running) - len(set(state.running))
        state.step(REGION_STEPS + CALL_STEPS * recursive)  # A census sees every caller.
        self.state, self.construct, self.where = state, construct, state.where
        self.place = state.where, state.places[state.where]
        state.places[state.where] += 1
        self.wanted: dict[Slot, Form | Lost] = {}
        """What the slots that could not be written must become."""
        self.census = state.census()
        if hints := state.hints.get(self.place):
            self._provide(hints)
            self.census = state.census()
        self.fixed = [Census(state.outside.values())] if state.outside else []
        """Of what outlives the translation, and so cannot be given carriers."""

    def _provide(self, forms: dict[Slot, Form | Lost]) -> None:
        paths = {path for path, _ in forms}
        for container in (each for each in reversed(self.census.containers.values()) if each.path in paths):
            if isinstance(whole := forms.get((container.path, None)), Lost):
                self.state.lost[id(container.live)] = container.live, whole
                continue
            if container.kind == "fields":
                new = [key for path, key in forms if path == container.path and key not in container.saved]
                container.live.update({key: forms[container.path, key] for key in new})
            for key in container.keys:
                if (form := forms.get(container.slot(key))) is not None:
                    container.live[key] = self._carrier(container.live[key], form, label(container.path_to(key)))

    def _carrier(self, value: Any, form: Form | Lost, name: str) -> Any:
        if isinstance(form, Lost):
            return form
        if isinstance(form, list) and isinstance(value, list | tuple) and len(form) == len(value):
            made = rebuilt(value, [self._carrier(*pair, name) for pair in zip(value, form, strict=True)])
            if self.census.holders[id(value)] > 1:
                self._entangle(name, value, made)
            return made
        if isinstance(form, Cell) and isinstance(value, RegisterTensor):
            return self.state.copy_of(value, name, form.dtype)
        if not isinstance(form, Cell) or not scalar.is_value(value):
            return value
        if form.shape is not None:
            return self.state.copy(RegisterTensor(form.dtype, form.shape), value, Copy("enters", name))
        dtype = form.dtype if holds(form.dtype, value) else type_for(value, Var("", form.dtype))
        var = self.state.declare(name, value, dtype)
        var.declared = isinstance(value, Var) and value.declared and value.dtype == dtype
        var.former = (value.former or value.dtype) if isinstance(value, Var) else None
        return var

    def _entangle(self, name: str, *values: Any) -> None:
        for each in (value for value in values if isinstance(value, list)):
            self.state.entangled.append((Container(f"|{name}", each, list(self._items(each)), "items"), self.where))

    def _items(self, sequence: Any) -> Any:
        """As they were when the construct began."""
        return self.census.containers[id(sequence)].saved if id(sequence) in self.census.containers else sequence

    def _as_it_was(self, held: Any, value: Any) -> Any:
        if held is value or not isinstance(held, list | tuple) or not isinstance(value, list | tuple):
            return held
        items = self._items(held)
        return list(map(self._as_it_was, items, value)) if len(items) == len(value) else list(items)

    def _can_carry(self, held: Any, form: Form) -> bool:
        alone = self.census.holders[id(held.owner if isinstance(held, RegisterTensor) else held)] == 1
        if isinstance(form, list):
            return (alone or not held) and all(map(self._can_carry, self._items(held), form))
        if form is None or type(held) is RegisterTensor:
            return form is None or (alone and held.dtype == form.dtype)
        return alone and isinstance(held, Var) and bool(held.name and held.values) and Cell(held.dtype) == form

    def _writes(self, held: Any, value: Any, form: Form, name: str, replaced: set[int]) -> Iterator[Write]:
        """A list that is replaced keeps its place, and its items carry those of the new one."""
        if isinstance(form, list):
            replaced.add(id(held))
            if isinstance(value, list) and self.state.census().holders[id(value)] > 1:
                self._entangle(name, held, value)
            for item, new, part in zip(self._items(held), value, form, strict=True):
                yield from self._writes(item, new, part, name, replaced)
        elif form is not None:
            yield held, value, name

    def _lose(self, container: Container, key: Any, reason: str) -> None:
        slot = (container.path, None) if key is None else container.slot(key)
        where = self.state.assigned_at.get((id(container.live), key), self.where)
        self.wanted[slot] = Lost(reason, where)

    def _is_constant_item(self, container: Container, key: Any) -> bool:
        """Every thread translates a group's body once, so there the items of a list can change at compile time."""
        run_time = any(isinstance(each[key], Scalar | RegisterTensor) for each in (container.saved, container.live))
        return self.construct == "thread group" and container.kind == "items" and not run_time

    def _changes(self, container: Container, replaced: set[int]) -> Iterator[Write]:
        within = f"inside a {self.construct}"
        if container.resized:
            if self.construct == "thread group":
                container.saved = container.live.copy()
            else:
                remedy = "give it all its items beforehand, and assign to those"
                self._lose(container, None, f"{label(container.path)} cannot change its size {within}; {remedy}")
            return
        for key in container.added:
            self._lose(
                container, key, f"{key} ended with the {self.construct} that first assigned it; assign it earlier"
            )
        for key in container.keys:
            held, value = container.saved[key], container.live[key]
            if value is held or isinstance(held, Lost):
                continue
            name = label(container.path_to(key))
            if self._is_constant_item(container, key):
                container.saved[key] = value
                continue
            try:
                form = form_for(self._as_it_was(held, value), value)
                if self.construct == "thread group" and form is not None and scalar.is_number(held):
                    raise NoFormError
            except NoFormError:
                self._lose(container, key, value.reason if isinstance(value, Lost) else _why(name, held, value, within))
                continue
            if self._can_carry(held, form):
                yield from self._writes(held, value, form, name, replaced)
            elif not isinstance(earlier := self.wanted.get(container.slot(key)), Lost):
                self.wanted[container.slot(key)] = joined(earlier, form)

    def _check_fixed(self) -> None:
        if self.construct == "thread group":
            return
        paths = [each.path for census in self.fixed for each in census.containers.values() if each.changed]
        states = (state for census in (self.census, *self.fixed) for state in census.states)
        paths += [path for path, value, before in states if state_of(value) != before]
        if paths:
            raise ScriptError(
                f"{label(paths[0])} exists only at compile time, so it cannot change inside a {self.construct}; "
                "keep what changes in a variable, or in a list that the kernel makes",
                self.where,
            )

    def write_back(self, result: Any = None, ending: Collection[Any] = ()) -> Any:
        """Writes all the carriers at once, and gives `result` as it was before. The dicts in `ending` are left out."""
        self._check_fixed()
        state, skipped = self.state, set(map(id, ending))
        writes: list[Write] = []
        for container in self.census.containers.values():
            if container.changed and id(container.live) not in skipped:
                writes += self._changes(container, skipped)
        check_entangled(state)
        written: set[Any] = set()
        values = []
        for carrier, value, name in writes:
            values.append(detached(state, value, written, name))
            written.add(carrier.owner if isinstance(carrier, RegisterTensor) else carrier)
        result = detached(state, result, written, "the result")
        for (carrier, _, name), value in zip(writes, values, strict=True):
            if isinstance(carrier, Var):
                state.assign(carrier, value)
            else:
                state.copy(carrier, value, Copy("carries", name))
        return result

    def leave(self, result: Any = None, ending: Collection[Any] = ()) -> Any:
        """Ends one body. Every slot is then as it was before."""
        body = self.state.scope.body
        if body and isinstance(body[-1], Jump):
            self._check_fixed()
            check_entangled(self.state)
        else:
            result = self.write_back(result, ending)
        for container in self.census.containers.values():
            if container.changed:
                container.restore()
        return result

    def close(self) -> None:
        """A loop may have read a lost value before it was changed, so that too must be known from the start."""
        for slot, form in self.wanted.items():
            if not isinstance(form, Lost) or self.construct == "loop":
                hints = self.state.hints.setdefault(self.place, {})
                if not isinstance(hints.get(slot), Lost):
                    hints[slot], self.state.outdated = joined(hints.get(slot), form), True
        self._provide(self.wanted)


@contextmanager
def region(state: Translation, construct: Construct) -> Iterator[Region]:
    """The construct's statement is added inside this, so that new carriers come before it."""
    made = Region(state, construct)
    state.regions.append(made)
    try:
        yield made
    finally:
        state.regions.pop()
    made.close()


def detached(state: Translation, value: Any, written: Collection[Any], name: str) -> Any:
    """`value`, with copies of the parts that would change along with the variables and tiles in `written`."""
    if isinstance(value, RegisterTensor):
        return state.copy_of(value, name) if value.owner in written else value
    if isinstance(value, Scalar):
        return state.declare("", value) if any(var in written for var in scalar.variables(value)) else value
    if isinstance(value, list | tuple) and written:
        items = [detached(state, item, written, name) for item in value]
        return rebuilt(value, items) if any(a is not b for a, b in zip(items, value, strict=True)) else value
    return value


def check_entangled(state: Translation) -> None:
    for container, where in state.entangled:
        if container.changed:
            raise ScriptError(
                f"which list {label(container.path)} is depends on run-time values here, so the items of those lists "
                "cannot be assigned; assign a copy, such as list(other), or use tuples",
                where,
            )


def _why(name: str, held: Any, value: Any, within: str) -> str:
    if isinstance(held, RegisterTensor | Scalar):
        return f"{name} is {scalar.describe(held)}, and cannot become {scalar.describe(value)} {within}"
    if scalar.is_number(held) and scalar.is_value(value):
        declaration = f"{name}: {scalar.wrap(held).dtype.name.replace('bool', 'boolean')} = {held}"
        return f"{name} is a compile-time constant, and cannot change {within}; declare it as `{declaration}`"
    return f"{name} is {scalar.describe(held)}, which is fixed at compile time and cannot change {within}"

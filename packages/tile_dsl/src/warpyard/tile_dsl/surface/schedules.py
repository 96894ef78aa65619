"""`autotune`, and the tuning space of a script constructed with some arguments."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from warpyard.core import ArgumentError, Space, WarpyardError

C = TypeVar("C", bound=type)
Axis = tuple[tuple[str, ...], list[tuple[Any, ...]]]


class AutotuneError(WarpyardError, RuntimeError, ValueError):
    """A name is tuned twice."""


def autotune(arg_names: str, arg_values: Sequence[Any]) -> Callable[[C], C]:
    """Offers candidates for one `__init__` argument, or for several together (`"a, b"`). Stacked, they multiply."""
    names = tuple(name.strip() for name in arg_names.split(",")) if isinstance(arg_names, str) else tuple(arg_names)
    if not names or not all(isinstance(name, str) and name.isidentifier() for name in names):
        raise ArgumentError(f"autotune takes argument names separated by commas, not {arg_names!r}")
    rows = [(value,) if len(names) == 1 else value for value in arg_values]
    if not rows:
        raise ArgumentError(f"autotune needs at least one candidate for {arg_names}")
    for row in rows:
        if not isinstance(row, Sequence) or len(row) != len(names):
            raise ArgumentError(
                f"each candidate for {arg_names} must be a sequence of {len(names)} values, not {row!r}"
            )

    def decorate(script: C) -> C:
        axes: list[Axis] = getattr(script, "_autotune", [])
        taken = [name for others, _ in axes for name in others]
        for name in names:
            if name in taken:
                raise AutotuneError(f"{name} of {script.__name__} is tuned twice")
            taken.append(name)
        script._autotune = [(names, [tuple(row) for row in rows]), *axes]  # type: ignore[attr-defined]
        return script

    return decorate


def label(value: Any) -> Any:
    """A value as wisdom and artifacts can store it, the same in every process."""
    if value is None or type(value) in (bool, int, str) or (type(value) is float and math.isfinite(value)):
        return value
    if isinstance(value, list | tuple):
        return f"({', '.join(str(label(item)) for item in value)})"
    if hasattr(value, "item") and getattr(value, "shape", None) == ():
        return label(value.item())
    return getattr(value, "__qualname__", None) or (type(value).__name__ if " at 0x" in repr(value) else repr(value))


class Schedules:
    def __init__(self, script: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        self.script = script
        self.axes: list[Axis] = getattr(script, "_autotune", [])
        self.signature = inspect.signature(script.__init__)
        chosen = script.debug_schedule or {}
        tuned = dict.fromkeys(name for names, _ in self.axes for name in names)
        try:
            given = self.signature.bind_partial(None, *args, **kwargs).arguments
            if clash := [name for name in tuned if name in given or name in kwargs]:
                raise TypeError(f"{clash[0]} is tuned, so it cannot be passed; fix it with .using(config=...)")
            if script.debug_schedule:
                self.axes, tuned = [], {}
            bound = self.signature.bind(None, *args, **{**kwargs, **tuned, **chosen})
        except TypeError as error:
            raise ArgumentError(f"{script.__name__}(): {error}") from None
        bound.apply_defaults()
        self.fixed: dict[str, Any] = {}
        for name, value in list(bound.arguments.items())[1:]:
            self.fixed.update(
                value if self.signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD else {name: value}
            )
        self.fixed = {name: value for name, value in self.fixed.items() if name not in tuned}
        self._values: dict[tuple[str, Any], Any] = {}

    def space(self) -> Space:
        space = Space()
        for names, rows in self.axes:
            labelled = [[self._label(name, value) for name, value in zip(names, row, strict=True)] for row in rows]
            space.tune_together(names, labelled)
        if self.axes and self.script.tuning_restrictions is not None:
            for condition in self.script.tuning_restrictions(space):
                space.restriction(condition)
        return space

    def _label(self, name: str, value: Any) -> Any:
        text, count = label(value), 1
        while (other := self._values.setdefault((name, text), value)) is not value and other != value:
            count += 1
            text = f"{label(value)} #{count}"
        return text

    def construct(self, config: Mapping[str, Any]) -> Any:
        """The script itself, initialised for one schedule."""
        values = {**self.fixed, **{name: self._values[name, text] for name, text in config.items()}}
        kinds = inspect.Parameter
        parameters = list(self.signature.parameters.values())[1:]
        spread = any(p.kind is kinds.VAR_POSITIONAL for p in parameters)
        args: list[Any] = []
        for p in parameters:
            if p.kind is kinds.VAR_POSITIONAL:
                args += values.pop(p.name)
            elif p.kind is kinds.POSITIONAL_ONLY or (spread and p.kind is kinds.POSITIONAL_OR_KEYWORD):
                args.append(values.pop(p.name))
        script = object.__new__(self.script)
        script.__init__(*args, **values)
        return script

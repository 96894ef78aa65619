"""Tuning spaces and their configurations."""

from __future__ import annotations

import math
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from . import expr
from .errors import SpaceError
from .expr import Expr, ExprLike, Scope
from .operators import Value

_FIRST: Any = object()


@dataclass(frozen=True)
class Parameter:
    name: str
    values: tuple[Value, ...]
    priors: tuple[float, ...]
    default: Value


def _name_of(key: str | Expr | Parameter) -> str:
    if isinstance(key, Expr) and key.operator == "parameter":
        return str(key.operands[0])
    return key.name if isinstance(key, Parameter) else str(key)


class Config(Mapping[str, Any]):
    """One value for each tunable, looked up by name or by the tunable's expression. Hashable."""

    __slots__ = ("_values",)

    def __init__(self, values: Mapping[Any, Any] | Iterable[tuple[Any, Any]] = (), /, **named: Any) -> None:
        self._values = {_name_of(key): value for key, value in dict(values, **named).items()}

    def __getitem__(self, key: str | Expr | Parameter) -> Any:
        return self._values[key if type(key) is str else _name_of(key)]

    at = __getitem__

    def insert(self, key: str | Expr | Parameter, value: Value) -> None:
        self._values[_name_of(key)] = value

    def size(self) -> int:
        return len(self)

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __hash__(self) -> int:
        return hash(frozenset(self._values.items()))

    def __str__(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in self._values.items())

    def __repr__(self) -> str:
        return f"Config({self._values})"


class Space:
    """Tunables and the restrictions between them. Restrictions may use tunables and device attributes."""

    def __init__(self) -> None:
        self._parameters: dict[str, Parameter] = {}
        self.restrictions: list[Expr] = []
        self.axes: list[tuple[tuple[str, ...], tuple[tuple[Value, ...], ...]]] = []
        """The independent choices, as (names, rows of values). Only `tune_together` gives an axis several names."""

    def tune(
        self, name: str, values: Iterable[Value], priors: Iterable[float] | None = None, default: Any = _FIRST
    ) -> Expr:
        """Adds a tunable and returns its expression."""
        listed = [expr.wrap(value).value for value in values]
        weights = [1.0] * len(listed) if priors is None else [float(prior) for prior in priors]
        if not isinstance(name, str) or not name or name in self._parameters:
            raise SpaceError(f"a tunable needs a name of its own; {name!r} is empty or already tuned")
        if not listed:
            raise SpaceError(f"tunable {name} has no values")
        if len(weights) != len(listed) or not all(0 <= weight < math.inf for weight in weights):
            raise SpaceError(
                f"tunable {name} needs one finite, non-negative prior for each of its {len(listed)} values"
            )
        if default is not _FIRST and default not in listed:
            raise SpaceError(f"the default of {name}, {default!r}, is not among its values {listed}")
        distinct = dict(zip(listed, weights, strict=True))
        chosen = listed[0 if default is _FIRST else listed.index(default)]
        self._parameters[name] = Parameter(name, tuple(distinct), tuple(distinct.values()), chosen)
        self.axes.append(((name,), tuple((value,) for value in distinct)))
        return expr.parameter(name)

    add = tune

    def tune_together(self, names: Sequence[str], rows: Iterable[Sequence[Value]]) -> tuple[Expr, ...]:
        """Adds tunables that take only the listed combinations. The first row is the default."""
        table = tuple(dict.fromkeys(map(tuple, rows)))
        if not names or any(len(row) != len(names) for row in table):
            raise SpaceError(f"each candidate for {', '.join(names)} needs {len(names)} values")
        added = tuple(self.tune(name, [row[at] for row in table]) for at, name in enumerate(names))
        self.axes[-len(names) :] = [(tuple(names), table)]
        return added

    def restriction(self, condition: ExprLike) -> Self:
        self.restrictions.append(expr.wrap(condition))
        return self

    def all_restrictions(self) -> list[Expr]:
        """The restrictions, and one more for each `tune_together`: what a tool that knows no axes must be told."""
        return self.restrictions + [
            expr.any_of(expr.all_of(expr.parameter(n) == v for n, v in zip(names, row, strict=True)) for row in rows)
            for names, rows in self.axes
            if len(names) > 1
        ]

    def parameters(self) -> list[Parameter]:
        return list(self._parameters.values())

    @property
    def names(self) -> list[str]:
        return list(self._parameters)

    def at(self, name: str) -> Expr:
        if name not in self._parameters:
            raise SpaceError(f"there is no tunable {name!r}; the tunables are {', '.join(self.names) or 'none'}")
        return expr.parameter(name)

    __getitem__ = at

    @property
    def size(self) -> int:
        """The number of configurations before restrictions."""
        return math.prod(len(rows) for _, rows in self.axes)

    def default_config(self) -> Config:
        """Not checked against the restrictions."""
        return Config({name: entry.default for name, entry in self._parameters.items()})

    def objection(self, config: Mapping[str, Any], attributes: Mapping[str, int] | None = None) -> str | None:
        """Why `config` is not in the space, if it is not."""
        if set(config) != set(self._parameters):
            return f"it names {sorted(config)}, but the tunables are {self.names}"
        for names, rows in self.axes:
            if (row := tuple(config[name] for name in names)) not in rows:
                if len(names) == 1:
                    return f"{names[0]}={row[0]!r} is not one of {list(self._parameters[names[0]].values)}"
                return f"{names} do not take the values {row} together"
        scope = Scope(config, attributes=attributes or {})
        return next((f"it breaks {rule}" for rule in self.restrictions if not rule.evaluate(scope)), None)

    def is_valid(self, config: Mapping[str, Any], attributes: Mapping[str, int] | None = None) -> bool:
        return self.objection(config, attributes) is None

    def complete(self, partial: Mapping[str, Any], attributes: Mapping[str, int] | None = None) -> Config:
        """`partial` with the tunables that it lacks at their defaults, or else at their first valid values."""
        config = Config({**self.default_config(), **partial})
        objection = self.objection(config, attributes)
        if objection is None:
            return config
        if set(partial) < set(self._parameters):
            for found in self.configs(attributes, fixed=partial):
                return found
        raise SpaceError(f"configuration ({Config(partial)}) is not valid: {objection}")

    def configs(
        self, attributes: Mapping[str, int] | None = None, fixed: Mapping[str, Any] | None = None
    ) -> Iterator[Config]:
        """The valid configurations that agree with `fixed`, lazily, the last tunable varying fastest."""
        depth_of = {name: depth + 1 for depth, (names, _) in enumerate(self.axes) for name in names}
        due: list[list[Expr]] = [[] for _ in range(len(self.axes) + 1)]
        for rule in self.restrictions:
            due[max((depth_of.get(name, 0) for name in rule.parameters()), default=0)].append(rule)
        chosen: dict[str, Value] = {}
        scope, pinned = Scope(chosen, attributes=attributes or {}), fixed or {}

        def extend(depth: int) -> Iterator[Config]:
            if not all(rule.evaluate(scope) for rule in due[depth]):
                return
            if depth == len(self.axes):
                yield Config(chosen)
                return
            names, rows = self.axes[depth]
            for row in rows:
                chosen.update(zip(names, row, strict=True))
                if all(chosen[name] == pinned[name] for name in names if name in pinned):
                    yield from extend(depth + 1)

        return extend(0)

    def sample(self, generator: random.Random) -> Config:
        """A uniform draw that may break restrictions."""
        return Config(pair for names, rows in self.axes for pair in zip(names, generator.choice(rows), strict=True))

    def to_json(self) -> dict[str, Any]:
        """Kernel Launcher's `config_space`, with `together` added where tunables are tied."""
        data: dict[str, Any] = {
            "parameters": [
                {"name": p.name, "values": list(p.values), "priors": list(p.priors), "default": p.default}
                for p in self.parameters()
            ],
            "restrictions": [rule.to_json() for rule in self.restrictions],
        }
        if tied := [{"names": list(n), "rows": list(map(list, rows))} for n, rows in self.axes if len(n) > 1]:
            data["together"] = tied
        return data

    @staticmethod
    def from_json(data: Any) -> Space:
        space = Space()
        try:
            tied = {name: group for group in data.get("together", []) for name in group["names"]}
            for entry in data["parameters"]:
                if (group := tied.get(entry["name"])) is None:
                    space.tune(entry["name"], entry["values"], entry.get("priors"), entry.get("default", _FIRST))
                elif entry["name"] == group["names"][0]:
                    space.tune_together(group["names"], group["rows"])
            for rule in data.get("restrictions", []):
                space.restriction(expr.from_json(rule))
        except (AttributeError, KeyError, TypeError) as error:
            raise SpaceError(f"a tuning space is malformed: {error!r}") from None
        return space

    def __repr__(self) -> str:
        return f"Space({', '.join(f'{p.name}={list(p.values)}' for p in self.parameters())})"

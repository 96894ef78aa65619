"""Everything that a kernel's names can reach at one moment, and who holds each variable and tile."""

from __future__ import annotations

import gc
import itertools
import operator
import sys
from collections import ChainMap, Counter, deque
from collections.abc import Callable, ItemsView, Iterable, Iterator, KeysView, ValuesView
from dataclasses import dataclass
from functools import cache, cached_property, partial
from types import CellType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, Literal

import numpy as np

from ..program import MemoryTensor, RegisterTensor, Scalar, Var, scalar

Kind = Literal["names", "fields", "items"]
Slot = tuple[str, Any]
"""A name, a field or an item: the path to its container and its key. It is the same in every translation."""

_OURS = (f"warpyard.tile_dsl.{name}" for name in ("dtypes", "layout", "program", "translate."))
_FIXED_PACKAGES = ("numpy", "torch", "warpyard.core", "warpyard.launcher", *_OURS)
_WRAPPERS: tuple[Any, ...] = (Iterator, partial, MethodType, KeysView, ValuesView, ItemsView)
_STATEFUL = (set, deque, bytearray, np.ndarray, CellType)


@dataclass
class Container:
    """A list or a dict, with a copy of it as it was. Local names and an object's fields are dicts too."""

    path: str
    live: Any
    saved: Any
    kind: Kind
    owner: Any = None

    @property
    def keys(self) -> Iterable[Any]:
        return range(len(self.saved)) if isinstance(self.saved, list) else self.saved

    @property
    def added(self) -> list[str]:
        """New fields. One that `cached_property` fills in is no change."""
        new = [name for name in self.live if name not in self.saved] if self.kind == "fields" else []
        return [name for name in new if not isinstance(getattr(type(self.owner), name, None), cached_property)]

    @property
    def resized(self) -> bool:
        if isinstance(self.saved, list):
            return len(self.live) != len(self.saved)
        keys = self.live if self.kind == "items" else itertools.islice(self.live, len(self.saved))
        return list(map(id, keys)) != list(map(id, self.saved))

    @property
    def changed(self) -> bool:
        if len(self.live) != len(self.saved) or any(map(operator.is_not, self.live, self.saved)):
            return True
        return isinstance(self.saved, dict) and any(map(operator.is_not, self.live.values(), self.saved.values()))

    def restore(self) -> None:
        self.live.clear()
        self.live.extend(self.saved) if isinstance(self.saved, list) else self.live.update(self.saved)

    def slot(self, key: Any) -> Slot:
        return self.path, key if isinstance(key, int | str) else list(map(id, self.saved)).index(id(key))

    def path_to(self, key: Any) -> str:
        step = self.slot(key)[1]
        return self.path + {"names": f"{step}", "fields": f".{step}", "items": f"[{step!r}]"}[self.kind]


def label(path: str) -> str:
    """A path as the user would write it."""
    return path.partition("|")[2] or "this value"


def _is_fixed(kind: type) -> bool:
    """Whether objects of this class neither change nor hold any of a kernel's values."""
    holders = (list, tuple, dict, ChainMap, slice, FunctionType, SimpleNamespace, Scalar, RegisterTensor, MemoryTensor)
    if issubclass(kind, holders + _WRAPPERS + _STATEFUL):
        return False
    if issubclass(kind, type | ModuleType):
        return True
    return kind.__module__.partition(".")[0] in sys.stdlib_module_names or kind.__module__.startswith(_FIXED_PACKAGES)


is_fixed: Callable[[type], bool] = cache(_is_fixed)


def state_of(value: Any) -> Any:
    """What tells whether something without items or fields has changed: a set, an array, an iterator."""
    if isinstance(value, np.ndarray | bytearray):
        return np.asarray(value).tobytes()
    if isinstance(value, Iterator):
        return repr(value) if isinstance(value, itertools.count) else operator.length_hint(value)
    return list(map(id, value if isinstance(value, set | deque) else _parts(value)))


def _parts(value: Any) -> list[Any]:
    return [part for part in gc.get_referents(value) if not isinstance(part, type)]


class Census:
    def __init__(self, roots: Iterable[tuple[str, Any]]) -> None:
        self.containers: dict[int, Container] = {}
        """By the identity of the list or dict. Each comes after one that holds it."""
        self.states: list[tuple[str, Any, Any]] = []
        """The path, the object and its `state_of`."""
        self.holders: Counter[int] = Counter()
        """How many places hold each variable, each tile's registers, and each other object, by identity."""
        self.values: list[Scalar | MemoryTensor] = []
        self._pending = deque(roots)
        while self._pending:
            self._visit(*self._pending.popleft())

    def _visit(self, path: str, value: Any) -> None:
        if isinstance(value, RegisterTensor):
            self.holders[id(value.owner)] += 1
        elif isinstance(value, Scalar):
            self.holders.update(map(id, [value] if isinstance(value, Var) else scalar.variables(value)))
            self.values.append(value)
        elif isinstance(value, MemoryTensor):  # It keeps its own copies of the scalars that place it.
            self.values.append(value)
        elif not is_fixed(type(value)):
            self.holders[id(value)] += 1
            if self.holders[id(value)] == 1:
                self._open(path, value)

    def _open(self, path: str, value: Any) -> None:
        if isinstance(value, ChainMap):
            for level, names in enumerate(reversed(value.maps)):
                self._add(Container(f"{path.replace('|', '')}.{level}|", names, dict(names), "names"))
        elif isinstance(value, list | dict):
            self._add(Container(path, value, list(value) if isinstance(value, list) else dict(value), "items"))
        elif isinstance(value, tuple):
            if not all(map(is_fixed, set(map(type, value)))):
                self._pending += ((f"{path}[{at}]", item) for at, item in enumerate(value))
        elif isinstance(value, FunctionType):
            held = (*(value.__closure__ or ()), *(value.__defaults__ or ()), *vars(value).values())
            self._pending += ((f"{path}({at})", item) for at, item in enumerate(held))
        elif hasattr(value, "__dict__") and not isinstance(value, _WRAPPERS + _STATEFUL):
            self._add(Container(path, vars(value), dict(vars(value)), "fields", value))
        else:
            if not isinstance(value, partial | MethodType | slice):
                self.states.append((path, value, state_of(value)))
            self._pending += ((f"{path}({at})", item) for at, item in enumerate(_parts(value)))

    def _add(self, container: Container) -> None:
        if self.containers.setdefault(id(container.live), container) is container:
            saved = container.saved
            if not all(map(is_fixed, set(map(type, saved if isinstance(saved, list) else saved.values())))):
                held = [key for key in container.keys if not is_fixed(type(saved[key]))]
                self._pending += ((container.path_to(key), saved[key]) for key in held)

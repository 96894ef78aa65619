"""The names that a script reaches through `self`. Each module of `instructions/` adds its own."""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])
C = TypeVar("C", bound=type)

_ENTRIES: dict[str, Any] = {}


def instruction(function: F) -> F:
    """Offers a function as `self.NAME`, less a trailing underscore."""
    _ENTRIES[function.__name__.rstrip("_")] = function
    return function


def attribute(function: F) -> F:
    """Offers the result of a function without arguments as `self.NAME`."""
    _ENTRIES[function.__name__] = property(function)
    return function


def namespace(name: str) -> Callable[[C], C]:
    """Offers an instance of a class as `self.NAME`."""

    def register(group: C) -> C:
        _ENTRIES[name] = group()
        return group

    return register


@cache
def entries() -> dict[str, Any]:
    package = importlib.import_module("..instructions", __package__)
    for module in pkgutil.iter_modules(package.__path__):
        importlib.import_module(f"{package.__name__}.{module.name}")
    return _ENTRIES


def lookup(name: str) -> Any:
    entry = entries()[name]
    return entry.fget() if isinstance(entry, property) else entry  # type: ignore[misc, call-arg]

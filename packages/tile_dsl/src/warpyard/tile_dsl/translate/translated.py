"""What marks Python code as kernel code."""

from __future__ import annotations

import difflib
from typing import Any, ClassVar

from ..program.builder import building
from ..program.registry import entries, lookup
from .bindings import store


class Translated:
    """An object whose methods are inlined, and on which every instruction is offered. Its own names come first."""

    made_in_kernels: ClassVar[bool] = False

    def __init__(self) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and name in entries():
            return lookup(name)
        known = [other for other in (*vars(self), *dir(type(self)), *entries()) if not other.startswith("_")]
        close = difflib.get_close_matches(name, known, 1)
        hint = f"; did you mean {close[0]}?" if close else ""
        raise AttributeError(f"{type(self).__name__} has no attribute or instruction {name!r}{hint}")

    def __setattr__(self, name: str, value: Any) -> None:
        if building():
            store(vars(self), name, name, value)
        else:
            object.__setattr__(self, name, value)

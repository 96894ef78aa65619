"""The registers of a set of threads that are at the same instruction.

A register is an array with an element for each lane, or with one element when all lanes agree. Arrays are never
changed in place, so `mov` shares them. When lanes part ways, each side gets a child `Lanes` that fetches from its
parent on first use and keeps its own writes. Instructions therefore never see a mask, and a short divergent branch
costs only the registers that it touches.
"""

from __future__ import annotations

import numpy as np

from .threads import Threads
from .types import B128, BOOL, U8, U16, U32, U64, Array, as_type
from .wave import Wave

CARRIERS = (BOOL, U8, U16, U32, U64, B128)
"""A register's key is a serial number times 8, plus the place of its type in this list."""

_BLANK = [np.zeros(1, carrier) for carrier in CARRIERS]
_DEEPEST = 4
_MASKS, _ORIGINS = 1 << 40, 2 << 40


def mark_keys(key: int) -> tuple[int, int]:
    """The hidden registers that hold the checker's mask and origin for this one."""
    return key | _MASKS, key & ~7 | _ORIGINS | CARRIERS.index(U64)


class Lanes(Threads, dict[int, Array]):
    """`stack` is where this function's local memory starts."""

    wave: Wave

    def __init__(self, wave: Wave, ids: Array, stack: int = 0, parent: Lanes | None = None, index: Array | None = None):
        self.wave, self.ids, self.count, self.stack = wave, ids, len(ids), stack
        self.parent, self.index = parent, ids if index is None else index
        self.depth: int = 0 if parent is None else parent.depth + 1
        self._fetched: dict[int, Array] = {}

    def __missing__(self, key: int) -> Array:
        if self.parent is None:
            return _BLANK[key & 7]
        value = self[key] = self._fetched[key] = _select(self.parent[key], self.index)
        return value

    def child(self, index: Array) -> Lanes:
        """The lanes at these positions."""
        return Lanes(self.wave, self.ids.take(index), self.stack, self, index)

    def branch(self, mask: Array) -> Lanes:
        """A child that may outlive the instruction. Chains of parents stay short."""
        child = self.child(np.flatnonzero(mask))
        return child._lifted() if child.depth > _DEEPEST else child

    def written(self) -> list[tuple[int, Array]]:
        fetched = self._fetched
        return [(key, value) for key, value in self.items() if fetched.get(key) is not value]

    def write_back(self) -> None:
        parent = self.parent
        assert parent is not None
        for key, value in self.written():
            old = as_type(parent[key], value.dtype)
            if len(old) == len(value) == 1 and old.tobytes() == value.tobytes():
                parent[key] = value
                continue
            merged = old.copy() if len(old) == parent.count else old.repeat(parent.count)
            merged[self.index] = value
            parent[key] = merged

    def _lifted(self) -> Lanes:
        """The same lanes and values, as a child of the grandparent."""
        parent = self.parent
        assert parent is not None and parent.parent is not None
        lifted = Lanes(self.wave, self.ids, self.stack, parent.parent, parent.index.take(self.index))
        lifted.update((key, _select(value, self.index)) for key, value in parent.written() if key not in self)
        lifted.update(self)
        return lifted


def _select(value: Array, index: Array) -> Array:
    return value if len(value) == 1 else value[index]


def merge(parts: list[Lanes]) -> Lanes:
    """Joins disjoint lanes of one function call. Children that cover their parent give way to it."""
    while len(parts) > 1:
        deepest = max(parts, key=lambda part: part.depth)
        parent = deepest.parent
        assert parent is not None
        siblings = [part for part in parts if part.parent is parent]
        parts = [part for part in parts if part.parent is not parent]
        if len(siblings) > 1 or deepest.count == parent.count:
            for sibling in siblings:
                sibling.write_back()
            index = np.concatenate([sibling.index for sibling in siblings])
            parts.append(parent if len(index) == parent.count else parent.child(np.sort(index, kind="stable")))
        else:
            parts.append(deepest._lifted())
    return parts[0]

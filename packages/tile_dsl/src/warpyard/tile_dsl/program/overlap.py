"""Whether two views may share an element."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from .facts import Facts
from .scalar import Scalar, Var, is_pointer
from .tensor import GlobalTensor, MemoryTensor, RegisterTensor, SharedTensor
from .tensor_memory import TMemoryTensor


def origins(pointers: Iterable[Scalar]) -> set[Var]:
    """The parameters and workspaces that the pointers may come from."""
    seen, pending = set(), list(pointers)
    while pending:
        node = pending.pop()
        if node not in seen:
            seen.add(node)
            pending += node.values if isinstance(node, Var) else node.args[:1] if node.op == "advance" else node.args
    return {node for node in seen if isinstance(node, Var) and not node.values and is_pointer(node.dtype)}


def _apart(facts: Facts, a: MemoryTensor, b: MemoryTensor) -> bool:
    """For views of one root: whether one ends before the other begins along some axis."""

    def end(view: MemoryTensor, axis: int) -> Scalar:
        return view.offsets[axis] + (view.shape[view.dims.index(axis)] if axis in view.dims else 1)

    def precedes(first: MemoryTensor, second: MemoryTensor, axis: int) -> bool:
        stop, start = end(first, axis), second.offsets[axis]
        return facts.steady(stop) and facts.steady(start) and facts.at_most(stop, start)

    return any(precedes(a, b, axis) or precedes(b, a, axis) for axis in range(a.root.rank))


def may_overlap(facts: Facts, a: Any, b: Any) -> bool:
    """For two targets of effects, as they are within one turn of every loop. Different parameters count as apart."""
    if a is None or b is None or a is b:
        return True
    if isinstance(a, RegisterTensor) and isinstance(b, RegisterTensor):
        return a.owner is b.owner
    if isinstance(a, SharedTensor | TMemoryTensor) and type(a) is type(b):
        return not _apart(facts, a, b) if a.root is b.root else a.owner is b.owner
    if isinstance(a, GlobalTensor) and isinstance(b, GlobalTensor):
        # A view may be read beyond its shape, or have rows that overlap, so its offsets prove nothing.
        first, second = origins([a.pointer]), origins([b.pointer])
        return not first or not second or bool(first & second)
    return False

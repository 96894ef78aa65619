"""Single elements of tensors, as scalars and as addresses."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..codegen import Emitter, transfers
from ..codegen.global_access import element_offset
from ..codegen.shared_access import read_element, write_element
from ..program import (
    Code,
    Effect,
    Facts,
    GlobalTensor,
    Instruction,
    MemoryTensor,
    RegisterTensor,
    Scalar,
    ScriptError,
    SharedTensor,
    Tensor,
    Var,
    add,
    current,
    instruction,
    scalar,
)
from ..program.effects import ordering
from .elementwise import converted, like, register_tensor
from .global_memory import store_global
from .indexing import ReadElements
from .shared import store_shared


def _single(tensor: Tensor, what: str) -> None:
    if any(isinstance(extent, Scalar) or extent != 1 for extent in tensor.shape):
        raise ScriptError(f"{what} needs a tensor of one element, not {tensor!r}; index it first")


class LoadElement(Instruction):
    def __init__(self, view: MemoryTensor) -> None:
        super().__init__([view])
        self.var = current().variable(view.root.name, view.dtype)
        self.order = ".volatile" if current().polling else ""

    @property
    def defines(self) -> Sequence[Var]:
        return (self.var,)

    @property
    def also(self) -> Sequence[Effect]:
        """A read that polls is waiting for a write, so it stays where it is."""
        return ordering(self.inputs[0].space) if self.order else ()

    def emit(self, out: Emitter) -> None:
        view = self.inputs[0]
        if isinstance(view, SharedTensor):
            value = read_element(out, view, [0] * view.rank, self.order)
        else:
            offset = element_offset(view, [0] * view.rank)
            value = transfers.load_element(out, view.pointer, offset, view.dtype, order=self.order)
        out.define(self.var, out.expr(value))


class StoreElement(Instruction):
    def __init__(self, view: MemoryTensor, value: Scalar) -> None:
        super().__init__([], [view])
        self.value = value

    def emit(self, out: Emitter) -> None:
        view, value = self.outputs[0], out.expr(self.value)
        if isinstance(view, SharedTensor):
            write_element(out, view, [0] * view.rank, value, out.thread == 0)
        else:
            offset = element_offset(view, [0] * view.rank)
            transfers.store_element(out, view.pointer, offset, view.dtype, value, out.thread == 0)


def _may_be(a: MemoryTensor, b: MemoryTensor) -> bool:
    return not any(Facts().difference(*map(scalar.origin, pair)) for pair in zip(a.offsets, b.offsets, strict=True))


@instruction
def _item(tensor: Tensor) -> Scalar:
    _single(tensor, "item()")
    if isinstance(tensor, RegisterTensor):
        (var,) = add(ReadElements(tensor)).variables
        var.former = tensor.former
        return var
    assert isinstance(tensor, MemoryTensor)
    if tensor.rank == 0 and any(_may_be(tensor, other) for other in tensor.root.assigned[tensor.age :]):
        current().program.warn(
            "this reads an element that was indexed earlier and assigned since, and gets the new value where NumPy has "
            "the old; write .item() where it is indexed to keep the old value, or index it here for the new",
            current().where,
        )
    return add(LoadElement(tensor)).var


@instruction
def _store_item(tensor: MemoryTensor, key: Any, value: Any) -> None:
    view = tensor[key]
    if view.rank == 0:
        if isinstance(value, RegisterTensor) and value.former is not None:
            value = converted(value, view)
        add(StoreElement(view, like(value.item() if isinstance(value, Tensor) else value, view.dtype)))
        view.root.assigned += [view] * (tensor.rank > 0)
        return
    tile = value if isinstance(value, Tensor) else register_tensor(dtype=view.dtype, shape=view.shape, init=value)
    if isinstance(view, GlobalTensor):
        store_global(view, tile, offsets=[0] * view.rank)
    else:
        store_shared(view, tile)


class _SharedPointer(Instruction):
    def __init__(self, view: SharedTensor) -> None:
        super().__init__([view])
        self.var = Var("pointer", ~view.dtype)

    @property
    def defines(self) -> Sequence[Var]:
        return (self.var,)

    def emit(self, out: Emitter) -> None:
        generic = Code("(char*)__cvta_shared_to_generic({0})", self.var.dtype, out.shared_address(self.inputs[0]))
        out.define(self.var, out.expr(generic))


@instruction
def _item_ptr(tensor: MemoryTensor) -> Scalar:
    _single(tensor, "item_ptr()")
    if tensor.dtype.nbits < 8:
        raise ScriptError(f"an element of {tensor.dtype} has no address of its own")
    if isinstance(tensor, SharedTensor):
        return add(_SharedPointer(tensor)).var
    assert isinstance(tensor, GlobalTensor)
    return scalar.cast(tensor.pointer, ~tensor.dtype) + element_offset(tensor, [0] * tensor.rank)

"""The arrays that a launch is known to store to. torch is told of them, and read-only ones are refused."""

from __future__ import annotations

import sys
from collections.abc import Iterator

from warpyard.core import ArgumentError, Pointer, Struct, TensorMap

from ..arrays import View
from ..arrays.views import instance_of
from ..devices.plan import Plan, StructValue
from ..toolchain.ptx_stores import stored_through


def _offsets(plan: Plan, name: str) -> set[int | None]:
    """Where, in the parameters that are made from an argument, the pointers lie that the code stores through."""
    params = plan.variant.launch.params
    return {
        place.offset
        for place in stored_through(plan.variant.ptx, plan.variant.entry)
        if isinstance(param := params[place.parameter], Pointer | TensorMap | Struct) and param.argument == name
    }


def _is_torch(view: View) -> bool:
    return instance_of(view.owner, "torch", "Tensor")


def _matters(view: object) -> bool:
    """Reading the code takes time. The emulator itself stops a store to read-only memory, and only one that happens."""
    return isinstance(view, View) and (_is_torch(view) or (view.readonly and view.device is not None))


def stored_arrays(plan: Plan) -> Iterator[tuple[str, View]]:
    """The torch tensors and read-only GPU arrays among them, each with its argument's name.

    `rw` in a signature may only mean that a pointer is not `const`, so there the code decides.
    """
    for argument in () if plan.is_empty else plan.signature:
        name, value = argument.name, plan.arguments[argument.name]
        if isinstance(value, StructValue):
            for view in filter(_matters, value.views):
                pointer = view.address.to_bytes(8, "little")
                if any(at is None or value[at : at + 8] == pointer for at in _offsets(plan, name)):
                    assert isinstance(view, View)
                    yield name, view
        elif _matters(value) and argument.access != "r" and (argument.access == "w" or _offsets(plan, name)):
            yield name, value


def announce(kernel: str, plan: Plan) -> None:
    """Raises each stored tensor's version, by which autograd notices that a value it saved has changed."""
    stored = list(stored_arrays(plan))
    for name, view in stored:
        if view.readonly:
            raise ArgumentError(f"{kernel}: {name} is written by the kernel, but the array is read-only")
    if stored:
        sys.modules["torch"]._C._increment_version([view.owner for _, view in stored])

"""The caller's arguments, on their way to the launcher."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

from warpyard.core import ArgumentError, ArraySpec
from warpyard.launcher import to_numpy
from warpyard.launcher.frontends import instance_of

from .compiler.plan import Parameter, Plan


def with_named_types(args: tuple[Any, ...]) -> tuple[Any, ...]:
    """A type of Triton's, given for a constexpr scalar, travels as its name, which is what `arrange.float16` is."""
    return tuple(value.name if instance_of(value, "triton.language", "dtype") else value for value in args)


def is_nested(value: Any) -> bool:
    return all(callable(getattr(value, method, None)) for method in ("values", "offsets"))


def expand_jagged(plan: Plan, args: tuple[Any, ...]) -> tuple[Any, ...]:
    """Puts the values, the offsets and the greatest length of each jagged tensor in its place."""
    expanded: list[Any] = []
    for parameter, value in zip(plan.parameters, args, strict=False):
        expanded += [value] if parameter.jagged_dim is None else _parts(plan, parameter, value)
    return (*expanded, *args[len(plan.parameters) :])


def _parts(plan: Plan, parameter: Parameter, nested: Any) -> list[Any]:
    label = f"{plan.name}: {parameter.name}"
    if not is_nested(nested):
        raise ArgumentError(f"{label} is jagged, so it must be a nested tensor with layout=torch.jagged")
    if getattr(nested, "lengths", lambda: None)() is not None:
        raise ArgumentError(f"{label} has gaps between its sequences; call contiguous() on it")
    if (ragged := getattr(nested, "_ragged_idx", parameter.jagged_dim)) != parameter.jagged_dim:
        raise ArgumentError(f"{label} is declared with jagged_dim={parameter.jagged_dim}, but is ragged in {ragged}")
    values, offsets = nested.values(), nested.offsets()
    starts = to_numpy(offsets)
    if starts.ndim != 1 or not starts.size or starts.dtype.kind != "i" or len(values.shape) != parameter.rank - 1:
        raise ArgumentError(f"{label} needs values of rank {parameter.rank - 1} and a vector of integer offsets")
    lengths = starts[1:] - starts[:-1]
    if starts[0] < 0 or (lengths < 0).any() or starts[-1] > values.shape[(parameter.jagged_dim or 0) - 1]:
        raise ArgumentError(f"{label} has offsets that fall, or that lie outside its values")
    return [values, offsets, int(lengths.max(initial=0))]


def check_values(plan: Plan, values: Mapping[str, Any]) -> None:
    """What must hold before anything can be compiled for `values`."""

    def refuse(name: str, wanted: str) -> None:
        value = values[name]
        found = f"is {value}" if isinstance(value, ArraySpec) else f"is the {type(value).__name__} {value!r:.60}"
        raise ArgumentError(f"{plan.name}: {name} must be {wanted}, but {found}")

    for parameter in plan.parameters:
        name, value, rank = parameter.name, values[parameter.name], parameter.rank - bool(parameter.jagged_dim)
        if parameter.source.constexpr:
            if not isinstance(value, int | float | str | None):
                refuse(name, "a number, a string or None, as it is constexpr")
        elif rank and not (value is None or (isinstance(value, ArraySpec) and value.ndim == rank)):
            refuse(name, f"an array of rank {rank}")
        elif not rank and not (isinstance(value, int | float | None) or getattr(value, "ndim", None) == 0):
            refuse(name, "a number or an array of rank 0")
        if parameter.jagged_dim:
            offsets = values[parameter.offsets_name]
            if not isinstance(offsets, ArraySpec) or offsets.ndim != 1 or not offsets.contiguous:
                refuse(parameter.offsets_name, "a contiguous vector")
    if (leader := next((each for each in plan.parameters if each.rank), None)) and values[leader.name] is None:
        refuse(leader.name, "an array, as the grid is made from it")
    for name in plan.constants:
        if not isinstance(values[name], int):
            refuse(name, "an integer")


class Unbacked:
    """Tensors on torch's `meta` device, which libraries pass for arguments that a call does not use.

    The launcher is given a stand-in of the same shape and type, with one element behind it.
    """

    def __init__(self) -> None:
        self._elements: dict[Any, Any] = {}

    def replace(self, args: tuple[Any, ...]) -> tuple[Any, ...] | None:
        tensors = [value for value in args if instance_of(value, "torch", "Tensor")]
        device = next((tensor.device for tensor in tensors if not tensor.is_meta), None)
        if device is None or not any(tensor.is_meta for tensor in tensors):
            return None

        def stand_in(tensor: Any) -> Any:
            if (key := (tensor.dtype, device)) not in self._elements:
                self._elements[key] = sys.modules["torch"].zeros((), dtype=tensor.dtype, device=device)
            return self._elements[key].expand(tensor.shape)

        return tuple(stand_in(value) if getattr(value, "is_meta", False) else value for value in args)

    def refuse_if_used(self, kernel: str, values: Mapping[str, Any], untouched: set[str]) -> None:
        addresses = {element.data_ptr() for element in self._elements.values()}
        for name, value in values.items():
            if isinstance(value, ArraySpec) and value.address in addresses and name not in untouched:
                raise ArgumentError(f"{kernel}: {name} is on the meta device, and has no data for the kernel to use")

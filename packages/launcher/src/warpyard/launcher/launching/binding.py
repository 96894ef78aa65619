"""Checks a call's values against a signature, and converts its scalars and structs."""

from __future__ import annotations

import enum
import math
import struct
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeGuard

from warpyard.core import DTYPES, Argument, ArgumentError, ArraySpec, DType, Field, Guard, Scope, dtype

from ..arrays import View, is_array, view_of
from ..arrays.views import instance_of
from ..devices.plan import StructValue

STRUCT_CODES = {
    **{f"int{bits}": code for bits, code in {8: "b", 16: "h", 32: "i", 64: "q"}.items()},
    **{f"uint{bits}": code for bits, code in {8: "B", 16: "H", 32: "I", 64: "Q"}.items()},
    "float16": "e",
    "float32": "f",
    "float64": "d",
}


def plain(value: Any) -> Any:
    """A NumPy scalar or an enumeration's member as the Python value that it stands for."""
    if instance_of(value, "numpy", "generic") and value.dtype.names is None:
        return value.item()
    if type(value).__module__.startswith("cupy.cuda.") and hasattr(value, "ptr"):  # Memory, a texture or a surface.
        return int(value.ptr)
    return value.value if isinstance(value, enum.Enum) and isinstance(value, int | float | str) else value


def passes_by_value(value: Any) -> TypeGuard[View]:
    """Whether it is a NumPy array small enough to stand for a scalar or a struct, as it does for CuPy."""
    return isinstance(value, View) and instance_of(value.owner, "numpy", "ndarray") and value.owner.nbytes <= 4096


def _shown(value: Any) -> str:
    return f"an array, {value}" if isinstance(value, ArraySpec) else f"{type(value).__name__} {value!r:.60}"


def convert_scalar(value: Any, element: DType, also: Sequence[str] = ()) -> int | float | bool:
    """Integers convert to floats. Nothing else is rounded to an integer, wrapped or overflowed."""
    value = plain(value.owner[(0,) * value.ndim] if passes_by_value(value) and value.numel == 1 else value)
    if not isinstance(value, int | float):
        raise ArgumentError(f"must be a {element} number, not {_shown(value)}")
    if element.kind == "float":
        try:
            encode_scalar(value, element)
            return float(value)
        except OverflowError:
            raise ArgumentError(f"is {value}, which is too large for {element}") from None
    if isinstance(value, float):
        raise ArgumentError(f"must be an integer ({element}), not the float {value}; convert it with int()")
    limits = [bound for option in (element, *map(dtype, also)) for bound in option.limits]
    if not min(limits) <= value <= max(limits):
        raise ArgumentError(f"is {value}, outside the range of {element} ({min(limits)} to {max(limits)})")
    return bool(value) if element.kind == "bool" else int(value)


def encode_scalar(value: Any, element: DType) -> bytes:
    if element.kind != "float":
        return (int(value) % (1 << element.bits)).to_bytes(element.itemsize, "little")
    if element.name in STRUCT_CODES:
        return struct.pack("<" + STRUCT_CODES[element.name], float(value))
    narrow = element.numpy.type(float(value))
    if math.isfinite(value) and not math.isfinite(narrow):
        raise OverflowError
    return narrow.tobytes()


def _check_array(value: Any, argument: Argument) -> Any:
    if value is None and (argument.nullable or argument.raw):
        return 0
    # A typed pointer refuses a small number, which is no address but a size in the wrong place.
    if type(value) is int and 0 <= value < 2**64 and (argument.raw or (argument.nullable and not 0 < value < 2**32)):
        return value
    if not isinstance(value, ArraySpec):
        raise ArgumentError(f"must be an array{' or an address' * argument.raw}, not {_shown(value)}")
    if argument.dtype is not None and value.dtype.name not in (argument.dtype, *argument.also):
        raise ArgumentError(f"must hold {argument.dtype}, but is {value}; convert it first")
    if argument.rank is not None and value.ndim != argument.rank:
        raise ArgumentError(f"must have rank {argument.rank}, but is {value}")
    if argument.contiguous and not value.contiguous:
        raise ArgumentError(f"must be contiguous, as the kernel is given only its address, but is {value}; copy it")
    if value.numel and value.dtype.host_name and value.alignment < min(value.dtype.itemsize, 8):
        raise ArgumentError(f"is {value}, which is less than its elements need; copy it")
    if argument.access == "w" and isinstance(value, View) and value.readonly:
        raise ArgumentError("is written by the kernel, but the array is read-only")
    return value


def _named_members(value: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, member in value.items():
        if isinstance(member, Mapping):
            yield from _named_members(member, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", member


def flattened(value: Any) -> list[Any]:
    return [leaf for item in value for leaf in flattened(item)] if isinstance(value, list | tuple) else [value]


def _pack_struct(value: Mapping[str, Any] | Sequence[Any], argument: Argument) -> StructValue:
    names = [entry.name for entry in argument.fields]
    slots: list[tuple[Field, int]] = [(entry, at) for entry in argument.fields for at in range(entry.count)]
    if isinstance(value, Mapping):
        given = dict(_named_members(value))
        if set(given) != set(names):
            raise ArgumentError(f"has the members {names}, not {list(given)}")
        if wrong := [entry for entry in argument.fields if len(flattened(given[entry.name])) != entry.count]:
            raise ArgumentError(f"has {wrong[0].count} values in its member {wrong[0].name}")
        value = [given[name] for name in names]
    items = flattened(value)
    if len(items) != len(slots):
        raise ArgumentError(f"holds {len(slots)} values ({', '.join(names)}), not {len(items)}")
    data, views = bytearray(argument.size), []
    for (entry, at), item in zip(slots, items, strict=True):
        element = DTYPES["uint64"] if entry.dtype == "pointer" else dtype(entry.dtype)
        try:
            if entry.dtype == "pointer":
                pointer = Argument("", "array", raw=True, contiguous=argument.rank is None)
                item = _check_array(view_of(item) if is_array(item) else item, pointer)
                if isinstance(item, ArraySpec):
                    views.append(item)
                    item = item.address
            encoded = encode_scalar(convert_scalar(item, element), element)
        except ArgumentError as error:
            raise ArgumentError(f"has a member {entry.name} that {error}") from None
        start = entry.offset + at * len(encoded)
        data[start : start + len(encoded)] = encoded
    packed = StructValue(data[: argument.size])
    packed.views = tuple(views)
    return packed


def _check_struct(value: Any, argument: Argument) -> bytes:
    names = [entry.name for entry in argument.fields]
    value = plain(value)
    if isinstance(value, ArraySpec) and argument.rank is not None:  # A tensor accessor.
        _check_array(value, Argument("", "array", argument.dtype, argument.rank, contiguous=False))
        value = (value, value.shape, value.strides)
    elif (isinstance(value, complex) and len(names) == 2) or (isinstance(value, int | float) and "imag" in names):
        value = (value.real, value.imag)
    if argument.fields and isinstance(value, Mapping | list | tuple):
        return _pack_struct(value, argument)
    try:
        data = value if isinstance(value, bytes) else bytes(memoryview(getattr(value, "owner", value)))
    except TypeError:
        raise ArgumentError(f"must be a struct (bytes, a NumPy record or ctypes), not {_shown(value)}") from None
    if len(data) != argument.size:
        raise ArgumentError(f"must be a struct of {argument.size} bytes, not {len(data)}")
    return data


def _check(value: Any, argument: Argument) -> Any:
    if argument.kind == "array":
        return _check_array(plain(value), argument)
    if argument.kind == "scalar":
        return convert_scalar(value, dtype(argument.dtype), argument.also)
    if argument.kind == "struct":
        return _check_struct(value, argument)
    if isinstance(value, ArraySpec):
        raise ArgumentError(f"must be a compile-time constant, not {_shown(value)}")
    return plain(value)


def check_arguments(kernel: str, signature: Sequence[Argument], values: Sequence[Any]) -> dict[str, Any]:
    """The converted values by name. A null pointer becomes 0."""
    if len(values) != len(signature):
        listed = "; ".join(map(str, signature))
        raise ArgumentError(f"{kernel} takes {len(signature)} arguments ({listed}), but got {len(values)}")
    checked = {}
    for at, (argument, value) in enumerate(zip(signature, values, strict=True)):
        try:
            checked[argument.name] = _check(value, argument)
        except ArgumentError as error:
            raise ArgumentError(f"{kernel}: argument {at + 1} ({argument.name}) {error}") from None
    return checked


def check_lengths(kernel: str, signature: Sequence[Argument], scope: Scope) -> None:
    for argument in signature:
        value = scope.arguments[argument.name]
        if argument.length is not None and isinstance(value, ArraySpec):
            needed, (_, end) = argument.length.evaluate(scope), value.span
            if needed * (dtype(argument.dtype) if argument.dtype else value.dtype).itemsize > end:
                raise ArgumentError(
                    f"{kernel}: {argument.name} must hold {argument.length} = {needed} elements, but is {value}"
                )


def broken_guard(kernel: str, guards: Sequence[Guard], scope: Scope) -> ArgumentError | None:
    """The error for the first guard that does not hold."""
    for guard in guards:
        if not guard.condition.evaluate(scope):
            found = ", ".join(f"{name} is {scope.arguments[name]!r}" for name in guard.condition.arguments())
            return ArgumentError(f"{kernel}: {guard.message or f'it needs {guard.condition}'}; {found}".rstrip("; "))
    return None

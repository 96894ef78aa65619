"""Fills a kernel's `__constant__` and `__device__` variables, and reads them back.

Each variant is a module with variables of its own. When a kernel moves on to another variant, their values are copied
across, so that the user sees one set.
"""

from __future__ import annotations

import dataclasses
import hashlib
import math
import warnings
from collections.abc import Iterator, Mapping
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

from warpyard.core import ArgumentError, Variable, Variant, dtype

from ..arrays import View, is_array, to_numpy, view_of
from ..devices import Device
from ..toolchain.ptx_symbols import Symbol, reach_of
from . import binding

if TYPE_CHECKING:
    import numpy as np


class Values(Mapping[str, Any]):
    """What `using(variables=)` was given. Arrays are read at each launch, so they count by their identity."""

    def __init__(self, given: Any) -> None:
        if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
            raise ArgumentError(f"variables={given!r:.60} must map the names of variables to their values")
        self._values = {
            name: value if is_array(value) or not isinstance(value, list | tuple) else binding.flattened(value)
            for name, value in given.items()
        }
        self._key = tuple((name, id(value) if is_array(value) else repr(value)) for name, value in self.items())

    def __getitem__(self, name: str) -> Any:
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Values) and self._key == other._key

    def __repr__(self) -> str:
        """By content, since the tuner names its journals after it."""
        contents = [(name, to_numpy(value).tobytes() if is_array(value) else value) for name, value in self.items()]
        return f"<variables {', '.join(self)} {hashlib.sha256(repr(contents).encode()).hexdigest()[:16]}>"


def symbols_of(variant: Variant, used: bool = True) -> tuple[Symbol, ...]:
    reach = reach_of(variant.ptx, variant.entry)
    return _described(reach.used if used else reach.variables, variant.variables)


@lru_cache(maxsize=512)
def _described(symbols: tuple[Symbol, ...], declared: tuple[Variable, ...]) -> tuple[Symbol, ...]:
    facts = {each.name: vars(each) for each in declared}
    return tuple(dataclasses.replace(symbol, **facts.get(symbol.name, {})) for symbol in symbols)


def _find(variant: Variant, name: str) -> Symbol:
    symbols = symbols_of(variant, used=False)
    exact = [each for each in symbols if name.removeprefix("::") in (each.name, each.symbol)]
    found = exact or [each for each in symbols if each.name.endswith(f"::{name}")]
    if len(found) != 1:
        listed = ", ".join(each.name for each in found or symbols) or "none"
        raise ArgumentError(f"it has {'more than one' if found else 'no'} variable {name}; it has {listed}")
    return found[0]


def _content(symbol: Symbol, value: Any, stream: int | None) -> bytes | View:
    """Bytes on the host, or an array on a GPU. They may fill just the start of the variable."""
    element, value = symbol.dtype and dtype(symbol.dtype), binding.plain(value)
    if is_array(value):
        content = view_of(value, stream)
        if not isinstance(content, View):
            raise ArgumentError("needs an array, not the description of one")
        is_record = getattr(getattr(value, "dtype", None), "names", None)
        wanted = not is_record and element and element.name.removeprefix("u")
        given = {"complex64": "float32", "complex128": "float64", "bool": "int8"}.get(content.dtype.name)
        if wanted and wanted not in (content.dtype.name.removeprefix("u"), given):
            raise ArgumentError(f"holds {element}, but was given {content}; convert it first")
        if content.device is not None and not content.contiguous:
            raise ArgumentError(f"needs a contiguous array, not {content}; copy it")
        data = content if content.device is not None else to_numpy(content).tobytes()
    elif isinstance(value, list | int | float):
        if not element or element.kind == "complex":
            raise ArgumentError("is a struct or is unused, so numbers cannot fill it; give an array, a record or bytes")
        numbers = value if isinstance(value, list) else [value]
        data = b"".join(binding.encode_scalar(binding.convert_scalar(each, element), element) for each in numbers)
    else:
        try:
            data = bytes(memoryview(value))
        except TypeError:
            raise ArgumentError(f"cannot be filled from a {type(value).__name__}") from None
    if (nbytes := len(data) if isinstance(data, bytes) else data.span[1]) > symbol.nbytes:
        raise ArgumentError(f"has {symbol.nbytes} bytes, but was given {nbytes}")
    return data


def contents(
    kernel: str, variant: Variant, values: Values | None, stream: int | None = None
) -> dict[Symbol, bytes | View]:
    """A variable may be named twice, in two spellings. The later value then covers the start of the earlier."""
    found: dict[Symbol, bytes | View] = {}
    for name, value in (values or {}).items():
        label = f"{kernel}:"
        try:
            symbol = _find(variant, name)
            label = f"{kernel}: the variable {name}"
            content, earlier = _content(symbol, value, stream), found.get(symbol)
            if isinstance(content, bytes) and isinstance(earlier, bytes):
                content += earlier[len(content) :]
            found[symbol] = content
        except ArgumentError as error:
            raise ArgumentError(f"{label} {error}") from None
    return found


_in_graphs: list[Any] = []
"""A graph reads the host's bytes at each replay."""


def fill(device: Device, variant: Variant, given: Mapping[Symbol, bytes | View], stream: int) -> None:
    for symbol, content in given.items():
        address = device.variable(variant, symbol.symbol)
        if isinstance(content, bytes):
            device.send(address, content, stream)
            _in_graphs.extend([content] * device.is_capturing(stream))
        elif content.device != device.ordinal:
            raise ArgumentError(f"the value of {symbol.name} is on cuda:{content.device}, not on {device.label}")
        else:
            copy = partial(device.copy, address, content.address, content.span[1], stream)
            device.run_in_order(copy, stream, {content.producer_stream()} - {stream})


class Variables:
    """Those of one kernel, and of all that `using` derives from it."""

    def __init__(self, kernel: str) -> None:
        self._kernel = kernel
        self._filled: set[tuple[Device, str]] = set()
        self._warned: set[str] = set()
        self._latest: dict[Device, tuple[Variant, int]] = {}
        """The variant that holds the values, and its stream. The device of the last launch comes last."""
        self.in_use = False
        """Whether the user has set or read one. Until then, warm launches with only initialised tables pay nothing."""

    def concern(self, variant: Variant) -> bool:
        return self.in_use or not all(symbol.initialised for symbol in symbols_of(variant))

    def _lasting(self, device: Device, variant: Variant) -> list[Symbol]:
        """Those whose values belong to the kernel. An initialiser may depend on the configuration."""
        return [
            symbol
            for symbol in symbols_of(variant)
            if (device, symbol.name) in self._filled or not (symbol.is_constant or symbol.initialised)
        ]

    def before_launch(self, device: Device, variant: Variant, values: Values | None, stream: int) -> None:
        given = contents(self._kernel, variant, values, stream)
        earlier, _ = self._latest.pop(device, (variant, stream))
        self._latest[device] = variant, stream
        if earlier is not variant and earlier.ptx != variant.ptx:
            own = {(symbol.name, symbol.nbytes): symbol.symbol for symbol in symbols_of(variant)}
            for symbol in self._lasting(device, earlier):
                if to := own.get((symbol.name, symbol.nbytes)):
                    addresses = device.variable(variant, to), device.variable(earlier, symbol.symbol)
                    device.copy(*addresses, symbol.nbytes, stream)
        fill(device, variant, given, stream)
        self._filled.update((device, symbol.name) for symbol in given)
        for name in unset_constants(variant):
            if (device, name) not in self._filled and name not in self._warned:
                self._warned.add(name)
                warnings.warn(
                    f"{self._kernel} reads the constant {name}, which has no initialiser and was never set, so it "
                    f"holds zeros; fill it with using(variables={{{name!r}: ...}})",
                    RuntimeWarning,
                    stacklevel=2,
                )

    def frozen(self, device: Device, values: Values | None) -> Values | None:
        """Copies on the host of all that the next launch would find, for a capture or the tuner."""
        found: dict[str, Any] = {}
        if device in self._latest:
            variant, stream = self._latest[device]
            for symbol in self._lasting(device, variant):
                found[f"::{symbol.name}"] = device.read(
                    device.variable(variant, symbol.symbol), symbol.nbytes, stream
                ).tobytes()
        for name, value in (values or {}).items():
            found[name] = to_numpy(value).copy() if is_array(value) else value
        return Values(found) if found else None

    def read(self, name: str, element: Any) -> np.ndarray:
        if not self._latest:
            raise ArgumentError(f"{self._kernel} has not been launched yet, so its variables do not exist")
        device, (variant, stream) = next(reversed(self._latest.items()))
        try:
            symbol = _find(variant, name)
        except ArgumentError as error:
            raise ArgumentError(f"{self._kernel}: {error}") from None
        data = device.read(device.variable(variant, symbol.symbol), symbol.nbytes, stream)
        if element is not None:
            return data.view(element)
        values = data.view(dtype(symbol.dtype or "uint8").numpy)
        shape = symbol.shape or ()
        return values.reshape(shape) if symbol.dtype and math.prod(shape) == values.size else values


def unset_constants(variant: Variant) -> list[str]:
    return [symbol.name for symbol in symbols_of(variant) if symbol.is_constant and not symbol.initialised]

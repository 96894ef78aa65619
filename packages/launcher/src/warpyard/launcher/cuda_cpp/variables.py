"""The types of a kernel's `__constant__` and `__device__` variables. PTX has only their sizes."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from warpyard.core import Variable

from ..toolchain.ptx_symbols import Symbol
from .signature import CType

ADDRESS = "(wy_variables)0"


def alias(symbols: Sequence[Symbol]) -> str:
    """C++ for a function that takes the variables' addresses, whose parameter types can be read like a kernel's."""
    return f"typedef void (*wy_variables)({', '.join(f'decltype(&::{each.name})' for each in symbols)});"


def described(symbol: Symbol, address: CType | None, texts: Iterable[str]) -> Variable:
    last = re.escape(symbol.name.rpartition("::")[2])
    initialiser = re.compile(rf"__(constant|device)__[^;(){{}}]*\b{last}\s*(\[[^\]]*\]\s*)*[={{]")
    initialised = symbol.initialised or any(map(initialiser.search, texts))
    if address is None or not address.array_types:
        return Variable(symbol.name, None, (), initialised)
    shape = tuple(map(int, re.findall(r"\[(\d+)\]", address.element)))
    lanes = (address.vector[1],) if address.vector else ()
    return Variable(symbol.name, address.array_types[0].name, shape + lanes, initialised)

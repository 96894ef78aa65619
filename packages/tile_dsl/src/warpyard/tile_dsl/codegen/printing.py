"""Printing from the device."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ..dtypes import float64, int32
from ..program import RegisterTensor
from ..program.scalar import cast, is_pointer, wrap
from .emitter import Emitter
from .exchange import stage
from .shared_access import read_element
from .values import string

_FORMATS = {"bool": "%1d", "float16": "%5.2f", "int64": "%5lld", "uint64": "%5llu", "uint32": "%5u"}


def printf(out: Emitter, text: str, values: Sequence[Any] = ()) -> None:
    def promoted(value: Any) -> str:
        if isinstance(value, str):
            return string(value)
        scalar = wrap(value)
        if not is_pointer(scalar.dtype) and (scalar.dtype.kind == "float" or scalar.dtype.nbits < 32):
            scalar = cast(scalar, float64 if scalar.dtype.kind == "float" else int32)
        return out.expr(scalar)

    out.line(f"printf({', '.join([string(text), *map(promoted, values)])});")


def print_elements(out: Emitter, message: str, tensor: Any, read: Any, form: str | None) -> None:
    """One thread prints a row to a line. `read` gives the element at a list of indices."""
    dtype, shape = tensor.dtype, tensor.shape
    form = form or _FORMATS.get(dtype.name, "%6.3f" if dtype.kind == "float" else "%5d")
    with out.only_if(out.thread == 0):
        printf(out, f"%s{dtype}[{', '.join(['%d'] * len(shape))}]\n", [message, *(cast(n, int32) for n in shape)])
        with out.repeat(math.prod(shape)) as flat:
            indices = [flat // math.prod(shape[axis + 1 :]) % extent for axis, extent in enumerate(shape)]
            printf(out, form, [read(indices)])
            last = out.expr(indices[-1] == shape[-1] - 1) if shape else "true"
            out.line(f'if ({last}) printf("\\n"); else printf(" ");')


def print_tile(out: Emitter, message: str, tile: RegisterTensor, form: str | None) -> None:
    (staged,) = stage(out, [(out.registers(tile), tile.layout, None)])
    print_elements(out, message, tile, lambda indices: read_element(out, staged, indices), form)

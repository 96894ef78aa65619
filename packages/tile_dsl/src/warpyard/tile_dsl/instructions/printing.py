"""`printf` and `print_tensor`. One thread of the group prints."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from ..codegen import Emitter, printing, transfers
from ..codegen.exchange import staged_bytes
from ..codegen.global_access import element_offset
from ..codegen.shared_access import read_element
from ..dtypes import float64, int32, int64, uint64
from ..program import (
    Effect,
    Instruction,
    RegisterTensor,
    ScriptError,
    SharedTensor,
    Tensor,
    TMemoryTensor,
    add,
    current,
    instruction,
)
from ..program.effects import MEMORY
from ..program.scalar import cast, describe
from ..program.statements import InGroup
from .tensor_memory import load_tensor, readers

MAX_ARGUMENTS = 32
_CONVERSION = re.compile(r"%[-+ #0]*\d*(?:\.\d*)?(hh?|ll?|)(.?)", re.DOTALL)


def _argument_types(text: Any, count: int) -> list[Any]:
    """What each conversion of a C format reads. The device's printf trusts its format, so it is checked here."""
    if not isinstance(text, str):
        raise ScriptError(f"a format must be a string, not {describe(text)}")
    types: list[Any] = []
    for match in _CONVERSION.finditer(text):
        length, letter = match.groups()
        if not letter or letter not in "%diuoxXcfFeEgGaAps":
            raise ScriptError(f"{match[0]!r} is not a conversion that the device can print; write %% for a % sign")
        if letter in "diuoxXc":
            types.append(int64 if "l" in length else int32)
        elif letter != "%":
            types.append({"s": str, "p": uint64}.get(letter, float64))
    if len(types) != count or count > MAX_ARGUMENTS:
        raise ScriptError(f"the format takes {len(types)} values and was given {count}; the limit is {MAX_ARGUMENTS}")
    return types


class Printf(Instruction):
    def __init__(self, text: str, values: list[Any]) -> None:
        super().__init__()
        self.text, self.values = text, values

    @property
    def also(self) -> Sequence[Effect]:
        return (Effect("writes", "console"),)

    def emit(self, out: Emitter) -> None:
        with out.only_if(out.thread == 0):
            printing.printf(out, self.text, self.values)


@instruction
def printf(fstring: str, *args: Any) -> None:
    """Each value is converted to the type that its place in the format asks for."""
    values = []
    for value, wanted in zip(args, _argument_types(fstring, len(args)), strict=True):
        if (wanted is str) != isinstance(value, str):
            raise ScriptError(f"%s goes with a string, and the other conversions with numbers, not {describe(value)}")
        values.append(value if wanted is str else cast(value.item() if isinstance(value, Tensor) else value, wanted))
    add(Printf(fstring, values))


class PrintTensor(Instruction):
    def __init__(self, message: str, tensor: Tensor, form: str | None) -> None:
        super().__init__([tensor])
        self.message, self.form = message, form

    @property
    def also(self) -> Sequence[Effect]:
        return (Effect("writes", "console"), *(() if self.tiles else MEMORY))

    def scratch_bytes(self) -> int:
        return staged_bytes(*self.tiles)

    def synchronises(self) -> bool:
        return True

    def emit(self, out: Emitter) -> None:
        tensor = self.inputs[0]
        if isinstance(tensor, RegisterTensor):
            return printing.print_tile(out, self.message, tensor, self.form)

        def read(indices: Any) -> Any:
            if isinstance(tensor, SharedTensor):
                return read_element(out, tensor, indices)
            return transfers.load_element(out, tensor.pointer, element_offset(tensor, indices), tensor.dtype)

        out.sync()
        printing.print_elements(out, self.message, tensor, read, self.form)
        return out.sync()


@instruction
def print_tensor(msg: str, tensor: Any, fmt: str | None = None) -> None:
    """`fmt` is the C format of one element."""
    if not isinstance(msg, str) or not isinstance(tensor, Tensor):
        raise ScriptError(f"print_tensor takes a string and a tensor, not {describe(msg)} and {describe(tensor)}")
    if isinstance(tensor, TMemoryTensor):
        group = readers(tensor, current().group)
        with current().nested(add(InGroup(group)).body, group):
            return print_tensor(msg, load_tensor(tensor), fmt)
    passed = float64 if tensor.dtype.is_float() else int64 if tensor.dtype.nbits == 64 else int32
    if fmt is not None and _argument_types(fmt, 1) != [passed]:
        raise ScriptError(f"{fmt!r} does not print an element of {tensor.dtype}")
    add(PrintTensor(msg, tensor, fmt))

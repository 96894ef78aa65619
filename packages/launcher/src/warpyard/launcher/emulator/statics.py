"""A module's `.global` and `.const` variables. They keep their values from one launch to the next."""

import re

import numpy as np

from . import literals
from .errors import Malformed, PtxError
from .regions import Region, allocate
from .syntax import Syntax, Variable
from .types import TYPES, Array

MAX_STATICS = 2**31
_GAP = 16  # so that running off one variable does not land in the next
_POINTER = re.compile(r"(?:(0[xX]\w+)\s*\()?\s*(?:generic\s*\()?\s*([A-Za-z_$%][\w$]*)[\s)]*([-+]\s*\w+)?[\s)]*")


class Statics:
    def __init__(self, syntax: Syntax, function_addresses: dict[str, int]) -> None:
        if sum(variable.size for variable in syntax.statics) > MAX_STATICS:
            raise PtxError(f"The module's variables exceed the emulator's limit of {MAX_STATICS >> 30} GiB.")
        self.storage = {
            variable: allocate(variable.size + _GAP, max(variable.alignment, 16)) for variable in syntax.statics
        }
        self.addresses = {variable: data.ctypes.data for variable, data in self.storage.items()}
        self.regions = [
            Region(f"the variable {variable.name}", address, variable.size, variable.space == "global")
            for variable, address in self.addresses.items()
        ]
        self._symbols = {**function_addresses, **{variable.name: at for variable, at in self.addresses.items()}}
        for variable, data in self.storage.items():
            try:
                self._initialise(variable, data)
            except Malformed as error:
                raise PtxError(f"Invalid PTX: {error}.{syntax.where(variable.line)}") from None

    def _initialise(self, variable: Variable, data: Array) -> None:
        items = [item for part in re.split(r"[{},]", variable.initialiser or "") if (item := part.strip())]
        raw = b"".join(self._element(item, variable.type) for item in items)
        if len(raw) > variable.size:
            raise Malformed(f"{variable.name} has more initial values than elements")
        data[: len(raw)] = np.frombuffer(raw, np.uint8)

    def _element(self, text: str, type_name: str) -> bytes:
        pointer = _POINTER.fullmatch(text) if len(text) < 4096 else None
        if pointer and pointer[2] in self._symbols:
            address = self._symbols[pointer[2]] + literals.integer(pointer[3] or "0")
            if mask := literals.integer(pointer[1] or "0"):  # 0xFF00(name) is the second byte of the address
                address = (address & mask) // (mask & -mask)
            size = TYPES[type_name].itemsize
            return (address % 256**size).to_bytes(size, "little")
        return literals.constant(text, type_name).tobytes()

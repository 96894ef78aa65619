"""The functions that the driver gives every kernel: `printf`, `assert`, `malloc` and `free`. Each serves one thread."""

import math
import re
import struct
from collections.abc import Callable

import numpy as np

from .generic import resolve
from .lanes import Lanes
from .regions import Region, allocate
from .types import S64, U64

HEAP_BYTES = 8 * 2**20
_LONGEST_STRING = 2**16
_CONVERSION = re.compile(r"%([-+ #0]*)(\d{0,4}|\*)(?:\.(\d{0,4}|\*))?(hh|h|ll|l|z|j|t)?([diouxXcspfFeEgGaA%])")


def _load(thread: Lanes, address: int, size: int) -> bytes:
    ((space, _, at),) = resolve(thread, np.array([address % 2**64], U64).view(S64))
    return space.views[size].take(space.locate(thread, at, size, False)).tobytes()


def _string(thread: Lanes, address: int) -> str:
    start = np.array([address % 2**64], U64).view(S64)
    text = b""
    while b"\0" not in text and len(text) < _LONGEST_STRING:
        # Whole aligned pieces are quicker than bytes, where the memory is known to hold them.
        at = start + len(text)
        size = 16 if at[0] % 16 == 0 and not thread.wave.launch.host.objection(at, 16, False) else 1
        text += _load(thread, address + len(text), size)
    return text.partition(b"\0")[0].decode(errors="replace")


def _printf(thread: Lanes, format_address: int, arguments: int) -> int:
    offset = count = 0

    def take(code: str) -> int:
        nonlocal offset, count
        size = struct.calcsize(code)
        offset, count = offset + -offset % size + size, count + 1
        return struct.unpack(code, _load(thread, arguments + offset - size, size))[0]

    def convert(match: re.Match[str]) -> str:
        flags, width, precision, length, kind = match.groups()
        if kind == "%":
            return "%"
        width, precision = (
            str(max(-9999, min(take("i"), 9999))) if part == "*" else part for part in (width, precision)
        )
        spec = f"%{flags}{width}" + ("" if precision is None or precision.startswith("-") else f".{precision}")
        if kind in "aA":
            text = re.sub(r"\.?0*p", "p", float(take("d")).hex())
            return f"%{flags}{width}s" % (text.upper() if kind == "A" else text)
        if kind in "fFeEgG":
            number = take("d")
            return ((spec if math.isfinite(number) else f"%{flags.replace('0', '')}{width}") + kind) % number
        if kind in "sp":
            address = take("Q")
            return (spec + "s") % (hex(address) if kind == "p" else _string(thread, address) if address else "(null)")
        bits = {None: 32, "h": 16, "hh": 8}.get(length, 64)
        value = take("Q" if bits == 64 else "I") % 2**bits
        if kind == "c":
            return (spec + "s") % chr(value & 0xFF)
        value -= (value >> bits - 1 << bits) * (kind in "di")
        return ((spec + kind) % value).replace("0o", "0")

    wave = thread.wave
    text = _CONVERSION.sub(convert, _string(thread, format_address))
    wave.launch.output.append((wave.first_block + int(thread.blocks[0]), text))
    return count


def _assertion(thread: Lanes, message: int, file: int, line: int, function: int, character_size: int) -> int:
    raise thread.fault("assert", f"failed the assertion `{_string(thread, message)}` of {_string(thread, file)}:{line}")


def _malloc(thread: Lanes, nbytes: int) -> int:
    launch = thread.wave.launch
    heap, host = launch.heap, launch.host
    if nbytes + sum(map(len, heap.values())) > HEAP_BYTES:
        return 0
    data = allocate(nbytes, 16)
    heap[data.ctypes.data] = data
    host.set_regions([*host.regions, Region("memory from malloc", data.ctypes.data, nbytes)])
    return data.ctypes.data


def _free(thread: Lanes, address: int) -> int:
    launch = thread.wave.launch
    if address:
        if address not in launch.heap:
            raise thread.fault("bounds", f"freed {address:#x}, which malloc did not give or which is already free")
        launch.host.set_regions([region for region in launch.host.regions if region.address != address])
        del launch.heap[address]
    return 0


SYSTEM_CALLS: dict[str, tuple[int, Callable[..., int]]] = {
    "vprintf": (2, _printf),
    "__assertfail": (5, _assertion),
    "malloc": (1, _malloc),
    "free": (1, _free),
}

"""How each type is spelled in the generated C++.

Floats other than float32, tfloat32 and float64 are held as their bits, so that no CUDA header is needed.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..casts import bits_of
from ..program.scalar import is_pointer

TYPEDEFS = """\
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long i64;"""

_CONSTRAINTS = {"u16": "h", "u32": "r", "int": "r", "u64": "l", "i64": "l", "char*": "l", "float": "f", "double": "d"}


def ctype(dtype: Any) -> str:
    """The type of a variable. Integers below 32 bits are kept extended to 32."""
    if is_pointer(dtype):
        return "char*"
    if dtype.kind == "bool":
        return "bool"
    if dtype.kind == "float":
        return {64: "double", 32: "float", 16: "u16"}.get(dtype.nbits, "u32")
    if dtype.nbits == 64:
        return "i64" if dtype.kind == "int" else "u64"
    return "u32" if dtype.kind == "uint" and dtype.nbits == 32 else "int"


def parameter_type(dtype: Any) -> str:
    """The type of a kernel parameter, which has exactly the size of the value."""
    if is_pointer(dtype) or dtype.nbits >= 32 or dtype.kind == "bool":
        return ctype(dtype)
    return ("signed " if dtype.kind == "int" else "unsigned ") + ("short" if dtype.nbits == 16 else "char")


def constraint(dtype: Any) -> str:
    """The letter for an operand of this type in inline PTX."""
    return _CONSTRAINTS.get(ctype(dtype), "r")


def to_bits(dtype: Any, text: str) -> str:
    """A value's encoding as a `u32`, or a `u64` for 64-bit types, with zeros above it."""
    held = ctype(dtype)
    if held == "float":
        return f"__float_as_uint({text})"
    if held == "double":
        return f"(u64)__double_as_longlong({text})"
    if held in ("i64", "char*"):
        return f"(u64){text}"
    if dtype.kind == "int" and dtype.nbits < 32:
        return f"((u32){text} & {(1 << dtype.nbits) - 1:#x}u)"
    return text if held in ("u32", "u64") else f"(u32){text}"


def from_bits(dtype: Any, text: str) -> str:
    """The value whose encoding is the low bits of `text`."""
    held = ctype(dtype)
    if held == "float":
        return f"__uint_as_float({text})"
    if held == "double":
        return f"__longlong_as_double({text})"
    if held == "bool":
        return f"(({text} & 0xffu) != 0)"
    if held in ("u64", "i64", "char*", "u16") or dtype.nbits == 32:
        return text if held == "u32" else f"({held}){text}"
    if dtype.kind == "int":
        return f"((int)((u32){text} << {32 - dtype.nbits}) >> {32 - dtype.nbits})"
    return f"({held})({text} & {(1 << dtype.nbits) - 1:#x}u)"


def literal(value: Any, dtype: Any) -> str:
    held = ctype(dtype)
    if held == "bool":
        return "true" if value else "false"
    if held == "char*":
        return f"(char*){value}ull"
    if dtype.kind == "float":
        if held in ("float", "double") and math.isfinite(value):
            text = repr(float(value)) if held == "double" else f"{np.float32(value)!s}f"
            return f"({text})" if text.startswith("-") else text
        return from_bits(dtype, f"{bits_of(value, dtype):#x}{'ull' if held == 'double' else 'u'}")
    suffix = {"int": "", "u32": "u", "i64": "ll", "u64": "ull"}[held]
    if value in (-(2**31), -(2**63)):
        return f"({value + 1}{suffix} - 1)"
    return f"({value}{suffix})" if value < 0 else f"{value}{suffix}"


def string(text: str) -> str:
    """A C string literal that holds `text` and nothing else, whatever its characters."""
    plain = {byte: chr(byte) for byte in range(32, 127) if chr(byte) not in '"\\?'} | {10: "\\n"}
    return '"' + "".join(plain.get(byte, f"\\{byte:03o}") for byte in text.encode(errors="surrogateescape")) + '"'

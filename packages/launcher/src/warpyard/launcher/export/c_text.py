"""Python values as C tokens. Every name and message of an artifact passes through here, so none can become code."""

from __future__ import annotations

import math
import re
import struct
from collections.abc import Iterable

from warpyard.core.operators import Value

_KEYWORDS = frozenset(
    """alignas alignof and and_eq asm auto bitand bitor bool break case catch char class compl concept const consteval
    constexpr constinit const_cast continue co_await co_return co_yield decltype default delete do double dynamic_cast
    else enum errno explicit export extern false float for friend goto if inline int linux long mutable namespace new
    noexcept not not_eq nullptr operator or or_eq private protected public register reinterpret_cast requires restrict
    return short signed sizeof static static_assert static_cast stderr stdin stdout struct switch template this
    thread_local throw true try typedef typeid typename typeof union unix unsigned using virtual void volatile while
    xor xor_eq warpyard_array warpyard_dim3""".split()
)


def identifier(name: str, taken: Iterable[str] = ()) -> str:
    """A name that is valid in C and C++. It is in lower case, since upper case belongs to macros such as `I`."""
    text = re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_")
    if not text[:1].isalpha():
        text = f"a{text}"
    used = _KEYWORDS.union(taken)
    while text in used or text.endswith("_t"):
        text += "_"
    return text


def string(text: str) -> str:
    data = text.encode(errors="replace")[:1000]
    return '"' + "".join(chr(c) if 32 <= c < 127 and chr(c) not in '"\\?' else f"\\{c:03o}" for c in data) + '"'


def comment(text: str) -> str:
    safe = re.sub(r"[^ -~]|\\", " ", text).replace("*/", "* /").replace("/*", "/ *").replace("??", "? ?")
    return f"/* {safe} */"


def integer(value: int) -> str:
    return "INT64_MIN" if value == -(2**63) else str(value) if abs(value) < 2**31 else f"INT64_C({value})"


def value(constant: Value) -> str:
    if constant is None:
        return "wy_null()"
    if isinstance(constant, str):
        return f"wy_string({string(constant)})"
    if isinstance(constant, bool):
        return f"wy_bool({int(constant)})"
    if isinstance(constant, int) and -(2**63) <= constant < 2**63:
        return f"wy_int({integer(constant)})"
    if math.isnan(constant):
        return 'wy_float(__builtin_nan(""))'
    return f"wy_float({float(constant)!r})".replace("inf", "__builtin_inf()")


def words(name: str, data: bytes) -> str:
    """`data` and a closing NUL. Words of 64 bits give a cubin its alignment, and compile faster than bytes."""
    padded = data + bytes(8 - len(data) % 8)
    numbers = [f"{word:#x}" for (word,) in struct.iter_unpack("<Q", padded)]
    rows = ",\n".join(",".join(numbers[at : at + 6]) for at in range(0, len(numbers), 6))
    return f"static const uint64_t {name}[] = {{\n{rows}}};"

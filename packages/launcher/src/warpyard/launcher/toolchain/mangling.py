"""C++ names, read back from their symbols."""

from __future__ import annotations

import ctypes


def demangle(symbol: str) -> str | None:
    """`None` for a symbol that is not mangled, or that is too long for the C++ library."""
    if not symbol.startswith("_Z"):
        return None
    function = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    function.restype = ctypes.c_void_p
    address = function(symbol.encode(), None, None, None)
    try:
        return ctypes.string_at(address).decode() if address else None
    finally:
        ctypes.CDLL(None).free(ctypes.c_void_p(address))

"""Element types. Artifacts name them by `DType.name`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from .errors import ArgumentError

if TYPE_CHECKING:
    import numpy as np


@dataclass(frozen=True)
class DType:
    name: str
    kind: Literal["bool", "int", "uint", "float", "complex"]
    bits: int
    c_name: str | None = None
    """The C++ spelling, as a demangler prints it."""
    host_name: str | None = None
    """The name in NumPy, ml_dtypes and torch. Types packed below a byte have none."""

    def __str__(self) -> str:
        return self.name

    @property
    def itemsize(self) -> int:
        if self.bits % 8:
            raise ArgumentError(f"{self.name} is packed below a byte; pass its bytes as uint8")
        return self.bits // 8

    @property
    def is_integer(self) -> bool:
        return self.kind in ("int", "uint")

    @property
    def limits(self) -> tuple[int, int]:
        """The least and greatest value of an integer or boolean type."""
        if self.kind == "int":
            return -(1 << self.bits - 1), (1 << self.bits - 1) - 1
        return 0, 1 if self.kind == "bool" else (1 << self.bits) - 1

    @property
    def numpy(self) -> np.dtype[Any]:
        import numpy as np

        if self.host_name is None:
            raise ArgumentError(f"NumPy has no packed {self.name}; pass its bytes as uint8")
        if hasattr(np, self.host_name):
            return np.dtype(self.host_name)
        import ml_dtypes

        return np.dtype(getattr(ml_dtypes, self.host_name))


_C_INTEGERS = {8: "char", 16: "short", 32: "int", 64: "long"}
_NARROW_FLOATS = [
    (5, 1),
    (4, 2),
    (3, 3),
    (2, 4),
    (4, 1),
    (3, 2),
    (2, 3),
    (3, 1),
    (2, 2),
    (1, 3),
    (2, 1),
    (1, 2),
    (1, 1),
]

DTYPES: dict[str, DType] = {
    entry.name: entry
    for entry in [
        DType("bool", "bool", 8, "bool", "bool"),
        *(DType(f"int{n}", "int", n, "signed char" if n == 8 else c, f"int{n}") for n, c in _C_INTEGERS.items()),
        *(DType(f"uint{n}", "uint", n, f"unsigned {c}", f"uint{n}") for n, c in _C_INTEGERS.items()),
        DType("float16", "float", 16, "__half", "float16"),
        DType("bfloat16", "float", 16, "__nv_bfloat16", "bfloat16"),
        DType("float32", "float", 32, "float", "float32"),
        DType("float64", "float", 64, "double", "float64"),
        DType("float8_e4m3", "float", 8, "__nv_fp8_e4m3", "float8_e4m3fn"),
        DType("float8_e5m2", "float", 8, "__nv_fp8_e5m2", "float8_e5m2"),
        DType("complex64", "complex", 64, "float2", "complex64"),
        DType("complex128", "complex", 128, "double2", "complex128"),
        *(DType(f"int{n}b", "int", n) for n in range(1, 8)),
        *(DType(f"uint{n}b", "uint", n) for n in range(1, 8)),
        *(DType(f"float{1 + e + m}_e{e}m{m}", "float", 1 + e + m) for e, m in _NARROW_FLOATS),
    ]
}

_SPELLINGS: dict[str, DType] = {
    **DTYPES,
    **{entry.host_name: entry for entry in DTYPES.values() if entry.host_name},
    **{f"{kind}{n}": DTYPES[f"{kind}{n}b"] for kind in ("int", "uint") for n in range(1, 8)},
    **{f"{short}{n}": DTYPES[f"float{n}"] for short in ("f", "fp") for n in (16, 32, 64)},
    **{f"{kind[0]}{n}": DTYPES[f"{kind}{n}"] for kind in ("int", "uint") for n in _C_INTEGERS},
    "bf16": DTYPES["bfloat16"],
    "boolean": DTYPES["bool"],
}


def dtype(description: object) -> DType:
    """The type for a name, or for a type of NumPy, ml_dtypes, torch or a frontend."""
    if isinstance(description, DType):
        return description
    name = description.__name__ if isinstance(description, type) else str(description).removeprefix("torch.")
    found = _SPELLINGS.get(name)
    if found is None or (found.host_name is None and type(description).__module__.startswith(("numpy", "torch"))):
        # The four-bit types of NumPy and torch take a byte each, so they are not the packed types of the same name.
        raise ArgumentError(f"unknown element type {name!r}; use one such as float32, float16, bfloat16 or int32")
    return found

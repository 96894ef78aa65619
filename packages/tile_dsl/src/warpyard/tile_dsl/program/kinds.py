"""Questions about the type of a scalar, which is a `DataType` or a `PointerType`."""

from typing import Any

from ..dtypes import PointerType


def is_pointer(dtype: Any) -> bool:
    return isinstance(dtype, PointerType)


def is_half(dtype: Any) -> bool:
    return not is_pointer(dtype) and dtype.kind == "float" and dtype.nbits == 16


def is_integral(dtype: Any) -> bool:
    return not is_pointer(dtype) and dtype.kind != "float"


def limits(dtype: Any) -> tuple[int, int]:
    if is_pointer(dtype):
        return 0, 2**64 - 1
    if dtype.kind == "int":
        return -(1 << dtype.nbits - 1), (1 << dtype.nbits - 1) - 1
    return 0, 1 if dtype.kind == "bool" else (1 << dtype.nbits) - 1

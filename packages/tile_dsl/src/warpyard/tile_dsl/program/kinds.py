"""Questions about the type of a scalar, which is a `DataType` or a `PointerType`."""

from typing import Any

from ..dtypes import PointerType, float32, int32, uint32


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


def numpy_type(*operands: tuple[Any, Any]) -> Any:
    """The operand's type that NumPy keeps for the result, if any. Each is a type and, for a constant, its value.

    A Python number takes the other operand's type if it can. An int32 stands for a Python integer beside a uint32.
    """
    for (dtype, _), (other, number) in (operands, operands[::-1]):
        if dtype.kind == "bool":
            continue
        if other == dtype or other.kind == "bool" or (dtype, other) == (uint32, int32):
            return dtype
        if number is not None and dtype.is_float() and (other == float32 or is_integral(other)):
            return dtype
        if number is not None and other.kind == "int" and -(1 << dtype.nbits - 1) <= number <= limits(dtype)[1]:
            return dtype
    return None

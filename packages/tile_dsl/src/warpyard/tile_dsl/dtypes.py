"""Element types, pointer types, typed constants and promotion."""

from __future__ import annotations

import math
import numbers
import warnings
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self

from warpyard.core import WarpyardError


class DataTypeError(WarpyardError, TypeError):
    """A type was used in a way that it does not support."""


class LiteralError(WarpyardError, ValueError):
    """A number does not fit the type that it was given."""


class Constant:
    """A Python number that remembers its type; what `int32(3)` and `float16.max_value` return."""

    dtype: DataType

    def with_dtype(self, dtype: DataType) -> Self:
        self.dtype = dtype
        return self


class IntConstant(int, Constant):
    @property
    def value(self) -> int:
        return int(self)


class FloatConstant(float, Constant):
    @property
    def value(self) -> float:
        return float(self)

    def __neg__(self) -> FloatConstant:
        return FloatConstant(-float(self)).with_dtype(self.dtype)


class FloatInfo(NamedTuple):
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DataType


class IntInfo(NamedTuple):
    bits: int
    max: int
    min: int
    dtype: DataType


@dataclass(frozen=True, repr=False)
class DataType:
    """The type of a tensor element or of a scalar. Types are equal by name."""

    name: str
    short_name: str = field(compare=False)
    nbits: int = field(compare=False)
    kind: Literal["int", "uint", "float", "bool"] = field(compare=False)
    exponent_nbits: int = field(default=0, compare=False)
    mantissa_nbits: int = field(default=0, compare=False)

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return data_type, (self.name,)

    def __invert__(self) -> PointerType:
        return PointerType(self)

    def __call__(self, value: Any) -> Any:
        """A typed constant from a number, or a conversion of a run-time value."""
        if hasattr(value, "cast_to"):
            return value.cast_to(self)
        return self.constant(value)

    def constant(self, value: Any) -> Any:
        """The number as a constant of this type. Floats clamp to the finite range; integers must fit."""
        if hasattr(value, "item") and getattr(value, "shape", None) == ():
            value = value.item()
        if not isinstance(value, numbers.Real):
            raise DataTypeError(f"{self.name}(...) takes a number or a scalar, not {type(value).__name__}")
        number: Any = value
        if self.is_float():
            if abs(number) > self._largest:
                warnings.warn(f"{number} is outside the range of {self.name} and was clamped", stacklevel=3)
                number = self._largest if number > 0 else -self._largest
            return FloatConstant(number).with_dtype(self)
        if self.is_boolean():
            return IntConstant(bool(number)).with_dtype(self)
        if not self._lowest - 1 < number < self._largest + 1:
            raise LiteralError(f"{number} is outside the range of {self.name}, {self._lowest} to {self._largest}")
        return IntConstant(number).with_dtype(self)

    @property
    def nbytes(self) -> int:
        if self.is_subbyte():
            raise DataTypeError(f"{self.name} is narrower than a byte; use nbits in place of nbytes")
        return self.nbits // 8

    @property
    def bias(self) -> int:
        return (1 << self.exponent_nbits - 1) - 1

    @property
    def has_infinity(self) -> bool:
        return self.is_float() and (self.nbits > 8 or self.name == "float8_e5m2")

    @property
    def has_nan(self) -> bool:
        return self.is_float() and self.nbits >= 8

    @property
    def max_code(self) -> int:
        """The exponent and fraction fields of a float type's largest finite value."""
        all_ones = (1 << self.exponent_nbits + self.mantissa_nbits) - 1
        if self.exponent_nbits >= 5:  # The top binade is reserved, or (float7_e5m1) beyond float16.
            return all_ones - (1 << self.mantissa_nbits)
        return all_ones - self.has_nan

    @property
    def _largest(self) -> Any:
        if self.is_float():
            exponent, fraction = divmod(self.max_code, 1 << self.mantissa_nbits)
            return math.ldexp(1 + fraction / (1 << self.mantissa_nbits), exponent - self.bias)
        return 1 if self.is_boolean() else (1 << self.nbits - (self.kind == "int")) - 1

    @property
    def _lowest(self) -> Any:
        if self.is_float():
            return -self._largest
        return -(1 << self.nbits - 1) if self.kind == "int" else 0

    @property
    def max_value(self) -> Any:
        return self.constant(self._largest)

    @property
    def min_value(self) -> Any:
        return self.constant(self._lowest)

    @property
    def zero(self) -> Any:
        return self.constant(0)

    @property
    def one(self) -> Any:
        return self.constant(1)

    def is_float(self) -> bool:
        return self.kind == "float"

    def is_integer(self) -> bool:
        return self.kind != "float"

    def is_boolean(self) -> bool:
        return self.kind == "bool"

    def is_signed_integer(self) -> bool:
        return self.kind == "int"

    def is_unsigned_integer(self) -> bool:
        return self.kind == "uint"

    def is_subbyte(self) -> bool:
        return self.nbits < 8

    def is_integer_subbyte(self) -> bool:
        return self.is_integer() and self.is_subbyte()

    def is_float_subbyte(self) -> bool:
        return self.is_float() and self.is_subbyte()

    def is_any_float16(self) -> bool:
        return self.is_float() and self.nbits == 16

    def signedness(self) -> bool:
        """Whether the type holds negative values."""
        return self.kind in ("int", "float")

    def finfo(self) -> FloatInfo:
        if not self.is_float():
            raise DataTypeError(f"{self.name} is not a float type; use iinfo()")
        eps, smallest_normal = 2.0**-self.mantissa_nbits, 2.0 ** (1 - self.bias)
        return FloatInfo(self.nbits, eps, self._largest, self._lowest, smallest_normal, self)

    def iinfo(self) -> IntInfo:
        if self.is_float():
            raise DataTypeError(f"{self.name} is not an integer type; use finfo()")
        return IntInfo(self.nbits, self._largest, self._lowest, self)


@dataclass(frozen=True, repr=False)
class PointerType:
    """`~T`, the address of elements of type `base`; `void_p` has no base."""

    base: DataType | None

    @property
    def base_type(self) -> DataType | None:
        return self.base

    def __repr__(self) -> str:
        return "void_p" if self.base is None else f"~{self.base.name}"

    def __call__(self, value: Any) -> Any:
        if not hasattr(value, "cast_to"):
            raise DataTypeError(f"({self!r})(...) converts a pointer inside a kernel, not {type(value).__name__}")
        return value.cast_to(self)


def _integer(kind: Literal["int", "uint"], nbits: int) -> DataType:
    return DataType(f"{kind}{nbits}{'b' if nbits < 8 else ''}", f"{kind[0]}{nbits}", nbits, kind)


def _narrow_float(exponent: int, mantissa: int) -> DataType:
    nbits = 1 + exponent + mantissa
    fields = f"e{exponent}m{mantissa}"
    return DataType(f"float{nbits}_{fields}", f"f{nbits}{fields}", nbits, "float", exponent, mantissa)


void_p = PointerType(None)
boolean = DataType("bool", "bool", 8, "bool")

int1b = i1 = _integer("int", 1)
int2b = i2 = _integer("int", 2)
int3b = i3 = _integer("int", 3)
int4b = i4 = _integer("int", 4)
int5b = i5 = _integer("int", 5)
int6b = i6 = _integer("int", 6)
int7b = i7 = _integer("int", 7)
int8 = i8 = _integer("int", 8)
int16 = i16 = _integer("int", 16)
int32 = i32 = _integer("int", 32)
int64 = i64 = _integer("int", 64)

uint1b = u1 = _integer("uint", 1)
uint2b = u2 = _integer("uint", 2)
uint3b = u3 = _integer("uint", 3)
uint4b = u4 = _integer("uint", 4)
uint5b = u5 = _integer("uint", 5)
uint6b = u6 = _integer("uint", 6)
uint7b = u7 = _integer("uint", 7)
uint8 = u8 = _integer("uint", 8)
uint16 = u16 = _integer("uint", 16)
uint32 = u32 = _integer("uint", 32)
uint64 = u64 = _integer("uint", 64)

float16 = f16 = DataType("float16", "f16", 16, "float", 5, 10)
bfloat16 = bf16 = DataType("bfloat16", "bf16", 16, "float", 8, 7)
tfloat32 = tf32 = DataType("tfloat32", "tf32", 32, "float", 8, 10)
float32 = f32 = DataType("float32", "f32", 32, "float", 8, 23)
float64 = f64 = DataType("float64", "f64", 64, "float", 11, 52)

float8_e5m2 = f8e5m2 = _narrow_float(5, 2)
float8_e4m3 = f8e4m3 = _narrow_float(4, 3)
float7_e5m1 = f7e5m1 = _narrow_float(5, 1)
float7_e4m2 = f7e4m2 = _narrow_float(4, 2)
float7_e3m3 = f7e3m3 = _narrow_float(3, 3)
float7_e2m4 = f7e2m4 = _narrow_float(2, 4)
float6_e4m1 = f6e4m1 = _narrow_float(4, 1)
float6_e3m2 = f6e3m2 = _narrow_float(3, 2)
float6_e2m3 = f6e2m3 = _narrow_float(2, 3)
float5_e3m1 = f5e3m1 = _narrow_float(3, 1)
float5_e2m2 = f5e2m2 = _narrow_float(2, 2)
float5_e1m3 = f5e1m3 = _narrow_float(1, 3)
float4_e2m1 = f4e2m1 = _narrow_float(2, 1)
float4_e1m2 = f4e1m2 = _narrow_float(1, 2)
float3_e1m1 = f3e1m1 = _narrow_float(1, 1)

BY_NAME: dict[str, DataType] = {name: value for name, value in globals().items() if isinstance(value, DataType)}
ALL_TYPES: tuple[DataType, ...] = tuple(dict.fromkeys(BY_NAME.values()))
NARROW_TYPES: tuple[DataType, ...] = tuple(t for t in ALL_TYPES if t.nbits <= 8 and not t.is_boolean())

_FLOAT_RANK = (float16, bfloat16, tfloat32, float32, float64)


def data_type(name: str | DataType) -> DataType:
    """The type with this long or short name."""
    if isinstance(name, DataType):
        return name
    if name == boolean.name:
        return boolean
    if not isinstance(name, str) or name not in BY_NAME:
        raise DataTypeError(f"{name!r} is not a tile_dsl data type; use one such as float16, int4b or float6_e3m2")
    return BY_NAME[name]


def promote(a: DataType, b: DataType) -> DataType:
    """The type in which arithmetic on an `a` and a `b` is done."""
    if a == b:
        return a
    if a.is_float() and b.is_float():
        if a not in _FLOAT_RANK or b not in _FLOAT_RANK:
            raise DataTypeError(f"{a} and {b} have no common type; cast one of them first")
        return max(a, b, key=_FLOAT_RANK.index)
    if a.is_float() or b.is_boolean():
        return a
    if b.is_float() or a.is_boolean():
        return b
    if a.kind == b.kind:
        return a if a.nbits > b.nbits else b
    signed, unsigned = (a, b) if a.kind == "int" else (b, a)
    if signed.nbits > unsigned.nbits:
        return signed
    return next((t for t in (int8, int16, int32) if t.nbits > unsigned.nbits), int64)

"""The casts and the packing on the host, in NumPy. A code is an element's bits as an unsigned integer."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from warpyard.tile_dsl.dtypes import DataType, float32, float64, tfloat32

Array = NDArray[Any]


def code_type(nbits: int) -> np.dtype[Any]:
    return np.dtype(f"<u{max(nbits // 8, 1)}")


def saturation_code(dtype: DataType) -> int:
    """The magnitude bits that a narrow float gives to anything too large for it."""
    return dtype.max_code if dtype.has_nan else (1 << dtype.nbits - 1) - 1


def decode(codes: ArrayLike, dtype: DataType) -> Array:
    """The exact values: float32 for floats (float64 for itself), and the smallest NumPy type for the rest."""
    bits = np.asarray(codes).astype(code_type(dtype.nbits), copy=False)
    if dtype.is_boolean():
        return bits != 0
    if dtype.is_signed_integer():
        spare = 8 * bits.itemsize - dtype.nbits
        return (bits << spare).view(f"<i{bits.itemsize}") >> spare
    if dtype.is_integer():
        return bits
    if dtype.nbits >= 32:
        return bits.view(f"<f{bits.itemsize}")
    if dtype.nbits == 16:
        is_half = dtype.exponent_nbits == 5
        return bits.view(np.float16).astype(np.float32) if is_half else (bits.astype(np.uint32) << 16).view(np.float32)
    magnitudes = np.arange(1 << dtype.nbits - 1)
    exponent, fraction = np.divmod(magnitudes, 1 << dtype.mantissa_nbits)
    significand = fraction / (1 << dtype.mantissa_nbits) + (exponent > 0)
    table = np.ldexp(significand, np.maximum(exponent, 1) - dtype.bias).astype(np.float32)
    table[saturation_code(dtype) + 1 :] = np.nan
    if dtype.has_infinity:
        table[dtype.max_code + 1] = np.inf
    return np.concatenate([table, -table])[bits]


def _as_float64(values: Array) -> Array:
    """Rounds 64-bit integers to odd, so that the later rounding to a narrower float is the only one that shows."""
    if values.dtype.kind in "iu" and values.itemsize == 8:
        low = values & 0xFFF
        values = np.where((values >> 52 == 0) | (low == 0) | (values >> 52 == -1), values, (values - low) | 0x1000)
    return values.astype(np.float64)


def _encode_float(values: Array, dtype: DataType) -> Array:
    if dtype in (float32, float64):
        return values.astype(f"<f{dtype.nbytes}").view(code_type(dtype.nbits))
    wide, fraction_bits, lowest = _as_float64(values), dtype.mantissa_nbits, 1 - dtype.bias
    is_nan = np.isnan(wide)
    magnitude = np.fmin(np.abs(wide), 2.0**200)
    exponent = np.frexp(np.maximum(magnitude, 2.0**lowest))[1] - 1
    codes = np.rint(np.ldexp(magnitude, fraction_bits - exponent)) + ((exponent - lowest) << fraction_bits)
    codes = np.minimum(codes, dtype.max_code + 1 if dtype.nbits > 8 else saturation_code(dtype))
    sign_bit = 1 << dtype.exponent_nbits + fraction_bits
    codes = np.where(is_nan, sign_bit - 1, codes + np.signbit(wide) * sign_bit).astype(code_type(dtype.nbits))
    return codes << 13 if dtype == tfloat32 else codes


def _truncate(values: Array, dtype: DataType) -> Array:
    """Floats toward zero, saturating at the limits of the type, or for a sub-byte type at those of int32."""
    limits = np.iinfo(np.int32 if dtype.is_subbyte() else dtype.name)
    whole = np.nan_to_num(np.trunc(values.astype(np.float64)), nan=0.0)
    inside = np.clip(whole, limits.min, np.nextafter(limits.max + 1.0, 0)).astype(limits.dtype)
    return np.where(whole >= limits.max + 1.0, limits.dtype.type(limits.max), inside)


def encode(values: ArrayLike, dtype: DataType) -> Array:
    """The codes of the values cast to `dtype`, as a kernel's `cast` gives them."""
    array = np.asarray(values)
    if dtype.is_boolean():
        return (array != 0).astype(np.uint8)
    with np.errstate(over="ignore", invalid="ignore"):
        if dtype.is_float():
            return _encode_float(array, dtype)
        if array.dtype.kind not in "biu":
            array = _truncate(array, dtype)
    return array.astype(code_type(dtype.nbits)) & ((1 << dtype.nbits) - 1)


def bits_of(number: float, dtype: DataType) -> int:
    """The code of one Python number."""
    if isinstance(number, int) and dtype.is_integer() and not dtype.is_boolean():
        return int(number) % (1 << dtype.nbits)
    return int(encode([float(number)], dtype)[0])


def pack(codes: ArrayLike, nbits: int) -> Array:
    """The codes as one little-endian bit stream: three-bit [5, 2, 7] is the bytes D5 01."""
    flat = np.ascontiguousarray(codes).astype(code_type(nbits), copy=False).reshape(-1)
    if nbits >= 8:
        return flat.view(np.uint8)
    return np.packbits(np.unpackbits(flat[:, None], axis=1, count=nbits, bitorder="little"), bitorder="little")


def unpack(data: ArrayLike, nbits: int, count: int) -> Array:
    """The first `count` codes of a bit stream."""
    stream = np.ascontiguousarray(data).reshape(-1).view(np.uint8)
    if nbits >= 8:
        return stream[: count * nbits // 8].view(code_type(nbits))
    bits = np.unpackbits(stream, bitorder="little")[: count * nbits].reshape(count, nbits)
    return np.packbits(bits, axis=1, bitorder="little").reshape(count)

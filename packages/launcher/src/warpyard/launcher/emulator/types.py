"""PTX types and the NumPy types that carry them. Floats narrower than 32 bits are carried as their bits."""

from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]

BOOL = np.dtype(np.bool_)
U8, U16, U32, U64 = (np.dtype(f"u{size}") for size in (1, 2, 4, 8))
S8, S16, S32, S64 = (np.dtype(f"i{size}") for size in (1, 2, 4, 8))
F32, F64 = np.dtype(np.float32), np.dtype(np.float64)
B128 = np.dtype(np.complex128)  # only ever copied; NumPy gathers it faster than a void type

UNSIGNED: dict[int, np.dtype[Any]] = {1: U8, 2: U16, 4: U32, 8: U64, 16: B128}
SIGNED: dict[int, np.dtype[Any]] = {1: S8, 2: S16, 4: S32, 8: S64}

TYPES: dict[str, np.dtype[Any]] = {
    "pred": BOOL,
    **{f"{kind}{8 * size}": UNSIGNED[size] for kind in "bu" for size in (1, 2, 4, 8)},
    **{f"s{8 * size}": carrier for size, carrier in SIGNED.items()},
    "b128": B128,
    "f32": F32,
    "f64": F64,
    "f32x2": U64,
    **dict.fromkeys(("e4m3", "e5m2", "e2m3", "e3m2", "e2m1", "e2m1x2", "ue8m0", "s4", "u4", "b1"), U8),
    **dict.fromkeys(("f16", "bf16", "e4m3x2", "e5m2x2", "e2m3x2", "e3m2x2", "ue8m0x2"), U16),
    **dict.fromkeys(("f16x2", "bf16x2", "tf32", "u16x2", "s16x2"), U32),
}
INTEGERS = frozenset(f"{kind}{bits}" for kind in "bus" for bits in (8, 16, 32, 64))


def as_type(value: Array, carrier: np.dtype[Any]) -> Array:
    """The same bits under another type of the same width."""
    return value if value.dtype is carrier else value.view(carrier)


def spread(value: Array, count: int) -> Array:
    """One element for each lane. A value that all lanes share is otherwise kept as an array of one."""
    return value if len(value) == count else value.repeat(count)


def columns(values: list[Array], count: int = 1) -> Array:
    """Registers side by side, a row for each lane."""
    table = np.empty((max(count, *map(len, values)), len(values)), values[0].dtype)
    for column, value in enumerate(values):
        table[:, column] = value
    return table


def split_bits(value: Array, part: np.dtype[Any]) -> Array:
    """Each element cut into narrower ones, the lowest bits first: a row for each lane."""
    return np.ascontiguousarray(value).view(part).reshape(len(value), -1)


def bitwise(function: np.ufunc, a: Array, b: Array) -> Array:
    """A logical function of the bits of two values of one width, whatever their types."""
    if a.dtype is BOOL:
        return function(a, b)
    if a.itemsize <= 8:
        return function(a.view(UNSIGNED[a.itemsize]), b.view(UNSIGNED[a.itemsize]))
    return function(split_bits(a, U64), split_bits(b, U64)).view(B128)[:, 0]


def nonzero(bits: Array) -> Array:
    if bits.itemsize <= 8:
        return bits != 0
    halves = split_bits(bits, U64)
    return halves[:, 0] | halves[:, 1] != 0


def any_bits(bits: Array) -> bool:
    return bool(np.count_nonzero(bits if bits.itemsize <= 8 else split_bits(bits, U64)))


def equal_bits(a: Array, b: Array) -> Array:
    return ~nonzero(bitwise(np.bitwise_xor, a, b))


def all_or_none(chosen: Array, carrier: np.dtype[Any]) -> Array:
    """Every bit set in the chosen elements, and none in the others."""
    return chosen if carrier is BOOL else (chosen * np.uint8(0xFF)).repeat(carrier.itemsize).view(carrier)

"""Logic, shifts and bit fields."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from ..decode import Instruction, instruction
from ..errors import NotEmulated
from ..lanes import Lanes
from ..signals import Op
from ..types import S8, S32, TYPES, U8, U32, U64, UNSIGNED, Array, columns, split_bits
from .integer import integer_type

_LOGIC = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
_REVERSED_BYTES = np.array([int(f"{byte:08b}"[::-1], 2) for byte in range(256)], U8)


def _width(ins: Instruction) -> int:
    return 8 * TYPES[integer_type(ins)].itemsize


@instruction("and", "or", "xor", "not")
def _logic(ins: Instruction) -> Op:
    name = "pred" if ins.type == "pred" else integer_type(ins)
    return ins.map(np.invert, name, name) if ins.name == "not" else ins.map(_LOGIC[ins.name], name, name, name)


@instruction("cnot")
def _logical_not(ins: Instruction) -> Op:
    return ins.map(lambda a: (a == 0).astype(a.dtype), *[integer_type(ins)] * 2)


@lru_cache(512)
def _truth_table(table: int, inputs: int) -> Callable[..., Array]:
    """The function whose values are the bits of `table`, by splitting on its first input."""
    if inputs == 1:
        return [np.zeros_like, np.invert, lambda c: c, lambda c: c | ~c][table]  # type: ignore[return-value]
    half = 1 << inputs - 1
    ones = (1 << half) - 1
    off, on = table & ones, table >> half
    low, high, change = (_truth_table(part, inputs - 1) for part in (off, on, off ^ on))
    if off == on:
        return lambda first, *rest: low(*rest)
    if off == 0:
        return lambda first, *rest: first & high(*rest)
    if on == ones:
        return lambda first, *rest: first | low(*rest)
    return lambda first, *rest: low(*rest) ^ (first & change(*rest))


@instruction("lop3")
def _three_input_logic(ins: Instruction) -> Op:
    combine = _LOGIC.get(ins.choice("and", "or"))
    ins.expect(6 if combine else 5)
    function = _truth_table(ins.integer(4) & 0xFF, 3)
    a, b, c = (ins.source(position, "b32") for position in (1, 2, 3))
    other = ins.source(5, "pred") if combine else None
    write, write_predicate = ins.target_pair(0, "b32")

    def run(lanes: Lanes) -> None:
        result = function(a(lanes), b(lanes), c(lanes))
        if combine and other and write_predicate:
            write_predicate(lanes, combine(result != 0, other(lanes)))
        write(lanes, result)

    return run


@instruction("shl", "shr")
def _shift(ins: Instruction) -> Op:
    """NumPy, like PTX, shifts everything out when the amount is too large."""
    width, carrier = _width(ins), TYPES[ins.type]
    function = np.left_shift if ins.name == "shl" else np.right_shift
    if ins.text(2).isdigit():
        amount = np.array([min(ins.integer(2), width)], carrier)
        ins.operands.pop(2)
        return ins.map(lambda a: function(a, amount), ins.type, ins.type)
    return ins.map(lambda a, n: function(a, np.minimum(n, width).astype(carrier)), ins.type, ins.type, "u32")


def _amount(ins: Instruction) -> Callable[[Array], Array]:
    return (lambda n: np.minimum(n, 32)) if ins.one_of("clamp", "wrap") == "clamp" else (lambda n: n & 31)


@instruction("shf")
def _funnel_shift(ins: Instruction) -> Op:
    left, amount = ins.one_of("l", "r") == "l", _amount(ins)

    def shift(low: Array, high: Array, count: Array) -> Array:
        count = 32 - amount(count) if left else amount(count)
        return low >> count | high << 32 - count

    return ins.map(shift, "b32", "b32", "b32", "u32")


def _bit_length(value: Array) -> Array:
    for shift in (1, 2, 4, 8, 16, 32):
        value = value | value >> shift
    return np.bitwise_count(value).astype(U32)


def _unsigned(value: Array) -> Array:
    return value.view(UNSIGNED[value.itemsize])


@instruction("popc")
def _population(ins: Instruction) -> Op:
    return ins.map(lambda a: np.bitwise_count(_unsigned(a)).astype(U32), "u32", integer_type(ins))


@instruction("clz")
def _leading_zeros(ins: Instruction) -> Op:
    width = _width(ins)
    return ins.map(lambda a: width - _bit_length(_unsigned(a)), "u32", ins.type)


@instruction("bfind")
def _find_bit(ins: Instruction) -> Op:
    width, as_shift = _width(ins), ins.flag("shiftamt")

    def find(a: Array) -> Array:
        length = _bit_length(_unsigned(np.where(a < 0, ~a, a)))
        return np.where(length == 0, 0xFFFFFFFF, width - length) if as_shift else length - 1

    return ins.map(find, "u32", ins.type)


@instruction("fns")
def _find_nth_bit(ins: Instruction) -> Op:
    def find(mask: Array, base: Array, offset: Array) -> Array:
        mask, base, offset = (value.astype(np.int64)[:, None] for value in np.broadcast_arrays(mask, base, offset))
        positions: Array = base + np.sign(offset) * np.arange(32)
        is_set = (positions >= 0) & (positions < 32) & (mask >> (positions & 31) & 1 == 1)
        found = is_set & (is_set.cumsum(axis=1) == np.maximum(np.abs(offset), 1))
        return np.where(found, positions, -1).max(axis=1).astype(U32)

    return ins.map(find, "b32", "b32", "u32", "s32")


@instruction("brev")
def _reverse(ins: Instruction) -> Op:
    def reverse(a: Array) -> Array:
        return _REVERSED_BYTES.take(split_bits(a.byteswap(), U8)).view(a.dtype)[:, 0]

    return ins.map(reverse, *[integer_type(ins)] * 2)


def _field(value: Array, position: Array, length: Array) -> tuple[Array, Array]:
    """A bit field's position, and a mask of its length, in the unsigned type of `value`."""
    bits = UNSIGNED[value.itemsize]
    if value.itemsize < 8:
        position, length = position & 0xFF, length & 0xFF
    return position.astype(bits), ~(~np.zeros(1, bits) << length.astype(bits))


@instruction("bfe")
def _extract_field(ins: Instruction) -> Op:
    width = _width(ins)

    def extract(a: Array, position: Array, length: Array) -> Array:
        shift, mask = _field(a, position, length)
        field = _unsigned(a >> np.minimum(shift, width).astype(a.dtype)) & mask
        return np.where(field & ~(mask >> 1), field | ~mask, field) if a.dtype.kind == "i" else field

    return ins.map(extract, ins.type, ins.type, "u32", "u32")


@instruction("bfi")
def _insert_field(ins: Instruction) -> Op:
    def insert(a: Array, b: Array, position: Array, length: Array) -> Array:
        shift, mask = _field(a, position, length)
        return _unsigned(b) & ~(mask << shift) | (_unsigned(a) & mask) << shift

    return ins.map(insert, *[integer_type(ins)] * 3, "u32", "u32")


@instruction("szext")
def _extend(ins: Instruction) -> Op:
    amount = _amount(ins)
    if _width(ins) != 32:
        raise NotEmulated

    def extend(a: Array, count: Array) -> Array:
        spare = (32 - amount(count)).view(a.dtype)
        return a << spare >> spare

    return ins.map(extend, ins.type, ins.type, "u32")


@instruction("bmsk")
def _bit_mask(ins: Instruction) -> Op:
    amount, ones = _amount(ins), np.array([0xFFFFFFFF], U32)
    return ins.map(lambda position, length: ~(ones << amount(length)) << amount(position), "b32", "u32", "u32")


# The selector that each value of the low two bits stands for, in the special modes of `prmt`.
_PERMUTATIONS = {
    "f4e": (0x3210, 0x4321, 0x5432, 0x6543),
    "b4e": (0x5670, 0x6701, 0x7012, 0x0123),
    "rc8": (0x0000, 0x1111, 0x2222, 0x3333),
    "ecl": (0x3210, 0x3211, 0x3222, 0x3333),
    "ecr": (0x0000, 0x1110, 0x2210, 0x3210),
    "rc16": (0x1010, 0x3232, 0x1010, 0x3232),
}


def _permute(a: Array, b: Array, selector: Array) -> Array:
    """Each nibble of the selector picks one of the eight bytes; its top bit asks for that byte's sign instead."""
    if len(selector) == 1:
        sources = split_bits(a, U8), split_bits(b, U8)
        result = np.empty((max(len(a), len(b)), 4), U8)
        for place in range(4):
            nibble = int(selector[0]) >> 4 * place
            byte = sources[nibble >> 2 & 1][:, nibble & 3]
            result[:, place] = (byte.view(S8) >> 7).view(U8) if nibble & 8 else byte
        return result.view(U32)[:, 0]
    both = columns([a, b]).view(U64)
    nibbles = selector[:, None] >> np.array([0, 4, 8, 12], U32)
    picked = (both >> 8 * (nibbles & 7)).astype(S8)
    return np.where(nibbles & 8, picked >> 7, picked).view(S32)[:, 0]


@instruction("prmt")
def _permute_bytes(ins: Instruction) -> Op:
    if mode := ins.choice(*_PERMUTATIONS):
        selectors = np.array(_PERMUTATIONS[mode], U32)
        return ins.map(lambda a, b, c: _permute(a, b, selectors.take(c & 3)), "b32", "b32", "b32", "b32")
    return ins.map(_permute, "b32", "b32", "b32", "b32")

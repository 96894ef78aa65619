"""Integer arithmetic. `floating` owns the names that both share, and hands integer types to `ARITHMETIC`."""

from collections.abc import Callable

import numpy as np

from ..decode import Builder, Instruction, instruction
from ..errors import NotEmulated
from ..lanes import Lanes
from ..signals import Op
from ..types import INTEGERS, S8, S16, S32, S64, SIGNED, TYPES, U8, U16, U32, U64, UNSIGNED, Array, split_bits

CARRY = "%carry.flag"
PAIRS = {"u16x2": U16, "s16x2": S16}


def integer_type(ins: Instruction) -> str:
    if ins.type not in INTEGERS:
        raise NotEmulated
    return ins.type


def _clamp32(wide: Array) -> Array:
    return wide.clip(-(2**31), 2**31 - 1).astype(S32)


def _high_product(a: Array, b: Array) -> Array:
    if a.itemsize < 8:
        wide = (SIGNED if a.dtype.kind == "i" else UNSIGNED)[2 * a.itemsize]
        return (np.multiply(a, b, dtype=wide) >> 8 * a.itemsize).astype(a.dtype)
    x, y = a.view(U64), b.view(U64)
    x_low, x_high, y_low, y_high = x & 0xFFFFFFFF, x >> 32, y & 0xFFFFFFFF, y >> 32
    middle = x_high * y_low + (x_low * y_low >> 32)
    high = x_high * y_high + (middle >> 32) + (x_low * y_high + (middle & 0xFFFFFFFF) >> 32)
    if a.dtype is S64:  # a negative factor was read as 2^64 too large
        high = high - (a < 0) * y - (b < 0) * x
    return high.view(a.dtype)


def _product(ins: Instruction) -> tuple[Callable[[Array, Array], Array], str]:
    """The multiplication that `.lo`, `.hi` or `.wide` asks for, and the type of its result."""
    name, part = integer_type(ins), ins.one_of("lo", "hi", "wide")
    if ins.name.endswith("24"):
        shift = 16 if part == "hi" else 0
        return lambda a, b: (np.multiply(a << 8 >> 8, b << 8 >> 8, dtype=S64) >> shift).astype(a.dtype), name
    if part != "wide":
        return np.multiply if part == "lo" else _high_product, name
    wide = f"{name[0]}{2 * int(name[1:])}"
    if wide not in INTEGERS:
        raise NotEmulated
    carrier = TYPES[wide]
    return lambda a, b: np.multiply(a, b, dtype=carrier), wide


def _in_pairs(ins: Instruction, function: Callable[..., Array]) -> Op:
    part = PAIRS[ins.type]
    return ins.map(lambda a, b: function(split_bits(a, part), split_bits(b, part)).view(U32)[:, 0], "b32", "b32", "b32")


def _with_carry(ins: Instruction, subtracts: bool, multiply: Callable[[Array, Array], Array] | None = None) -> Op:
    """The extended-precision forms. After a subtraction the flag holds the borrow."""
    name, takes, gives = integer_type(ins), ins.name.endswith("c"), ins.flag("cc")
    bits = UNSIGNED[TYPES[name].itemsize]
    ins.expect(4 if multiply else 3)
    *terms, last = (ins.source(position, name) for position in range(1, len(ins.operands)))
    carried = ins.source(CARRY if takes else "0", "pred")
    write, write_carry = ins.target(0, name), ins.target(CARRY if gives else "_", "pred")

    def run(lanes: Lanes) -> None:
        a = (multiply(terms[0](lanes), terms[1](lanes)) if multiply else terms[0](lanes)).view(bits)
        b, carry = last(lanes).view(bits), carried(lanes)
        if subtracts:
            result, carry = a - b - carry, (a < b) | (carry & (a == b))
        else:
            result = a + b + carry
            carry = (result < a) | (carry & (result == a))
        write(lanes, result)
        write_carry(lanes, carry)

    return run


@instruction("addc", "subc")
def _add(ins: Instruction) -> Op:
    subtracts = ins.name.startswith("sub")
    function = np.subtract if subtracts else np.add
    if ins.type in PAIRS:
        return _in_pairs(ins, function)
    if ins.name.endswith("c") or "cc" in ins.modifiers:
        return _with_carry(ins, subtracts)
    if ins.type == "s32" and ins.flag("sat"):
        return ins.map(lambda a, b: _clamp32(function(a, b, dtype=S64)), "s32", "s32", "s32")
    return ins.map(function, *[integer_type(ins)] * 3)


@instruction("mul24")
def _multiply(ins: Instruction) -> Op:
    multiply, result = _product(ins)
    return ins.map(multiply, result, ins.type, ins.type)


@instruction("mad24", "madc")
def _multiply_add(ins: Instruction) -> Op:
    multiply, result = _product(ins)
    if ins.name == "madc" or "cc" in ins.modifiers:
        return _with_carry(ins, False, multiply)
    if result == "s32" and ins.flag("sat"):
        return ins.map(
            lambda a, b, c: _clamp32(np.add(multiply(a, b), c, dtype=S64)), result, ins.type, ins.type, result
        )
    return ins.map(lambda a, b, c: multiply(a, b) + c, result, ins.type, ins.type, result)


def _quotient(a: Array, b: Array) -> Array:
    """Rounds towards zero. Dividing by zero, which PTX leaves open, gives all ones."""
    quotient = a // b
    if a.dtype.kind == "i":
        quotient = quotient + (((a ^ b) < 0) & (quotient * b != a))
    return quotient if b.all() else np.where(b == 0, ~np.zeros_like(a), quotient)


@instruction("rem")
def _remainder(ins: Instruction) -> Op:
    return ins.map(lambda a, b: np.where(b == 0, ~b, a - _quotient(a, b) * b), *[integer_type(ins)] * 3)


def _extreme(ins: Instruction) -> Op:
    pick = np.minimum if ins.name == "min" else np.maximum
    function = (lambda a, b: np.maximum(pick(a, b), 0)) if ins.flag("relu") else pick
    return _in_pairs(ins, function) if ins.type in PAIRS else ins.map(function, *[integer_type(ins)] * 3)


@instruction("sad")
def _absolute_difference(ins: Instruction) -> Op:
    return ins.map(lambda a, b, c: np.maximum(a, b) - np.minimum(a, b) + c, *[integer_type(ins)] * 4)


@instruction("dp4a", "dp2a")
def _dot_product(ins: Instruction) -> Op:
    if len(ins.types) != 2:
        raise NotEmulated
    a_signed, b_signed = (name == "s32" for name in ins.types)
    a_part, b_part = (S8 if a_signed else U8), (S8 if b_signed else U8)
    used = slice(0, 4)
    if ins.name == "dp2a":
        a_part, used = (S16 if a_signed else U16), slice(0, 2) if ins.one_of("lo", "hi") == "lo" else slice(2, 4)

    def dot(a: Array, b: Array, c: Array) -> Array:
        return np.multiply(split_bits(a, a_part), split_bits(b, b_part)[:, used], dtype=S32).sum(1, dtype=S32) + c

    return ins.map(dot, "s32", "b32", "b32", "s32")


ARITHMETIC: dict[str, Builder] = {
    "add": _add,
    "sub": _add,
    "mul": _multiply,
    "mad": _multiply_add,
    "div": lambda ins: ins.map(_quotient, *[integer_type(ins)] * 3),
    "abs": lambda ins: ins.map(np.abs, *[integer_type(ins)] * 2),
    "neg": lambda ins: ins.map(np.negative, *[integer_type(ins)] * 2),
    "min": _extreme,
    "max": _extreme,
}

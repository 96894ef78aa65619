"""`cvt`, between every pair of types."""

from collections.abc import Callable

import numpy as np

from .. import floats
from ..decode import Instruction, instruction
from ..errors import NotEmulated
from ..signals import Op
from ..types import F32, F64, INTEGERS, TYPES, U8, U32, Array, columns, split_bits

Conversion = Callable[[Array], Array]
_TO_INTEGRAL: dict[str, Conversion] = {"rni": np.rint, "rzi": np.trunc, "rmi": np.floor, "rpi": np.ceil}
_SCALAR_FLOATS = ("f64", "f32", "f16", "bf16")


def _between_integers(ins: Instruction, result: str, source: str) -> Conversion:
    carrier = TYPES[result]
    if not ins.flag("sat"):
        return lambda a: a.astype(carrier)
    to, of = np.iinfo(carrier), np.iinfo(TYPES[source])
    return lambda a: a.clip(max(to.min, of.min), min(to.max, of.max)).astype(carrier)


def _from_integer(ins: Instruction, result: str, source: str) -> Conversion:
    mode, saturates = ins.choice("rn", "rz", "rm", "rp", default="rn"), ins.flag("sat")
    ins.flag("ftz")

    def convert(a: Array) -> Array:
        if saturates:
            a = a.clip(0, 1)
        if mode == "rn" and result in ("f32", "f64"):
            return a.astype(TYPES[result])
        if a.itemsize < 8:
            return floats.narrow(a.astype(F32 if a.itemsize < 4 else F64), result, mode)
        high, low = (a >> 32).astype(F64) * 2.0**32, (a & 0xFFFFFFFF).astype(F64)
        if result == "f64":
            return floats.exact64("add", mode, high, low)
        return floats.narrow(floats.odd_sum(high, low), result, mode)

    return convert


def _to_integer(ins: Instruction, result: str, source: str) -> Conversion:
    """Out-of-range values saturate. NaN gives 0, or the top bit alone where either type has 64 bits."""
    integral, flushes = _TO_INTEGRAL[ins.one_of(*_TO_INTEGRAL)], ins.flag("ftz") and source == "f32"
    ins.flag("sat")
    carrier = TYPES[result]
    limits = np.iinfo(carrier)
    top_bit = limits.min or limits.max // 2 + 1
    for_nan = top_bit if source == "f64" or carrier.itemsize == 8 else 0

    def convert(a: Array) -> Array:
        a = floats.widen(a, source)
        a = integral(floats.flush(a) if flushes else a)
        converted = np.maximum(a, limits.min).astype(carrier)
        if not (a < limits.max + 1).all():
            converted[a >= limits.max + 1] = limits.max
            converted[a != a] = for_nan
        return converted

    return convert


def _to_tf32(ins: Instruction) -> Conversion:
    mode, finite, relu = ins.one_of("rna", "rn", "rz"), ins.flag("satfinite"), ins.flag("relu")

    def convert(a: Array) -> Array:
        bits = (np.where(a <= 0, 0, a) if relu else a).view(U32)
        rounded = (bits + (0x1000 if mode == "rna" else 0xFFF + (bits >> 13 & 1) if mode == "rn" else 0)) & 0xFFFFE000
        if finite:
            rounded = rounded & 0x80000000 | np.minimum(rounded & 0x7FFFFFFF, 0x7F7FE000)
        return np.where(a != a, bits & 0xFFFFE000 if mode == "rna" else 0x7FFFE000, rounded)

    return convert


def _between_floats(ins: Instruction, result: str, source: str) -> Conversion:
    if result not in floats.FORMATS or source not in floats.FORMATS:
        raise NotEmulated
    mode = ins.choice("rn", "rz", "rm", "rp", *_TO_INTEGRAL, default="rn")
    integral, flushes = _TO_INTEGRAL.get(mode), ins.flag("ftz")
    saturates, relu, finite = ins.flag("sat"), ins.flag("relu"), ins.flag("satfinite")
    largest = floats.LARGEST[result]

    def convert(a: Array) -> Array:
        a = floats.widen(a, source)
        if flushes and source == "f32":
            a = floats.flush(a)
        if flushes and source == "f64" and result == "f32" and not integral:
            a = floats.flush_tiny(a, result, mode)
        if integral:
            a = integral(a)
        if saturates:
            a = floats.saturate(a)
        if relu:
            a = np.where(a <= 0, 0, a)
        if finite:
            a = a.clip(-largest, largest)
        a = floats.narrow(a, result, "rn" if integral else mode)
        return floats.flush(a) if flushes and result == "f32" else a

    return convert


def _to_power_of_two(ins: Instruction, source: str) -> Conversion:
    """The exponent of a float32 as it stands, or the next if rounding up. The sign is dropped."""
    upwards, top = ins.one_of("rz", "rp") == "rp", 0xFE if ins.flag("satfinite") else 0xFF

    def convert(a: Array) -> Array:
        a = floats.widen(a, source)
        bits = a.view(U32) & 0x7FFFFFFF
        rounds_up = upwards & (bits & 0x7FFFFF != 0) & (bits > 0x400000)  # 2^-127, the least, is subnormal
        return np.where(a != a, 0xFF, np.minimum((bits >> 23) + rounds_up, top)).astype(U8)

    return convert


def _convert_pairs(ins: Instruction, result: str, source: str) -> Op:
    """Of two float32 operands, the first goes in the upper half."""
    to, of = result[:-2], source.removesuffix("x2")
    if source == "f32x2" or (source != "f32" and source == of):
        raise NotEmulated
    each = _to_power_of_two(ins, of) if to == "ue8m0" else _between_floats(ins, to, of)

    def joined(halves: Array) -> Array:
        return halves[:, 0] | halves[:, 1] << 4 if to == "e2m1" else halves.view(TYPES[result])[:, 0]

    if source == "f32":
        return ins.map(lambda a, b: joined(columns([each(b), each(a)])), result, source, source)
    if of == "e2m1":
        return ins.map(lambda a: joined(each(columns([a, a >> 4]))), result, source)
    return ins.map(lambda a: joined(each(split_bits(a, TYPES[of]))), result, source)


@instruction("cvt")
def _convert(ins: Instruction) -> Op:
    if len(ins.types) != 2:
        raise NotEmulated
    result, source = ins.types
    if result.endswith("x2"):
        return _convert_pairs(ins, result, source)
    if ins.types == ("tf32", "f32"):
        return ins.map(_to_tf32(ins), result, source)
    if not all(name in INTEGERS or name in _SCALAR_FLOATS for name in ins.types):
        raise NotEmulated
    if source in INTEGERS:
        build = _between_integers if result in INTEGERS else _from_integer
    else:
        build = _to_integer if result in INTEGERS else _between_floats
    return ins.map(build(ins, result, source), result, source)


@instruction("cvt.pack.sat")
def _pack_saturated(ins: Instruction) -> Op:
    name = ins.choice("u2", "s2") or ins.type
    if name not in ("u2", "s2", "u4", "s4", "u8", "s8", "u16", "s16"):
        raise NotEmulated
    bits = int(name[1:])
    low = -(1 << bits - 1) if name[0] == "s" else 0

    def pack(a: Array, b: Array, rest: Array | None = None) -> Array:
        upper, lower = (value.clip(low, low + (1 << bits) - 1).view(U32) & (1 << bits) - 1 for value in (a, b))
        return upper << bits | lower | (0 if rest is None else rest << 2 * bits)

    return ins.map(pack, "b32", "s32", "s32", *["b32"] * (bits < 16))

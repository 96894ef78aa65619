"""Floating-point arithmetic in every format, packed pairs included."""

from collections.abc import Callable
from functools import partial

import numpy as np

from .. import floats
from ..decode import Instruction, instruction
from ..errors import NotEmulated
from ..signals import Op
from ..types import F32, F64, INTEGERS, TYPES, U64, UNSIGNED, Array
from . import integer

FORMATS = {"f64": "f64", "f32": "f32", "f16": "f16", "bf16": "bf16", "f16x2": "f16", "bf16x2": "bf16", "f32x2": "f32"}
Function = Callable[..., Array]


def element_format(type_name: str) -> str:
    if type_name not in FORMATS:
        raise NotEmulated
    return FORMATS[type_name]


def _map(ins: Instruction, function: Function, arity: int) -> Op:
    """Applies a function of register contents, with `.ftz` around it, to each element of a packed type."""
    name = element_format(ins.type)
    if ins.flag("ftz"):
        plain = function

        def function(*values: Array) -> Array:
            return floats.flush_bits(plain(*(floats.flush_bits(value, name) for value in values)), name)

    if ins.type.endswith("x2"):
        single = function

        def function(*values: Array) -> Array:
            count = max(map(len, values))
            halves = (np.ascontiguousarray(np.broadcast_to(value, count)).view(TYPES[name]) for value in values)
            return single(*halves).view(TYPES[ins.type])

    if len(ins.types) == 2:  # `add.f32.f16` and its kin: the last operand and the result are float32
        narrow, wide = ins.types[1], function
        if ins.type != "f32" or narrow not in ("f16", "bf16"):
            raise NotEmulated

        def function(*values: Array) -> Array:
            return wide(*(floats.widen(value, narrow) for value in values[:-1]), values[-1])

        return ins.map(function, "f32", *[narrow] * (arity - 1), "f32")
    return ins.map(function, *[ins.type] * (arity + 1))


def _numeric(ins: Instruction, function: Function, arity: int, mode: str = "rn", wide: bool = False) -> Op:
    """Applies a function of numbers, given as float64 if `wide`, and rounds its result."""
    name, saturates, relu = element_format(ins.type), ins.flag("sat"), ins.flag("relu")
    if name in ("f32", "f64") and mode == "rn" and not (wide or saturates or relu):
        return _map(ins, function, arity)

    def rounded(*values: Array) -> Array:
        numbers = [floats.widen(value, name) for value in values]
        result = function(*(number.astype(F64) for number in numbers) if wide else numbers)
        if saturates:
            result = floats.saturate(result)
        if relu:
            result = np.where(result <= 0, 0, result)
        return floats.narrow(result, name, mode)

    return _map(ins, rounded, arity)


# Each operation: its number of operands, its form that rounds to nearest, and a float64 form fit to round again.
_BASIC: dict[str, tuple[int, Function, Callable[..., Array]]] = {
    "add": (2, np.add, lambda mode, a, b: floats.odd_sum(a, b, mode)),
    "sub": (2, np.subtract, lambda mode, a, b: floats.odd_sum(a, -b, mode)),
    "mul": (2, np.multiply, lambda mode, a, b: a * b),
    "fma": (3, floats.fma32, lambda mode, a, b, c: floats.odd_sum(a * b, c, mode)),
    "div": (2, np.divide, lambda mode, a, b: a / b),
    "rcp": (1, np.reciprocal, lambda mode, a: 1 / a),
    "sqrt": (1, np.sqrt, lambda mode, a: np.sqrt(a)),
}


def _basic(ins: Instruction) -> Op:
    operation = "fma" if ins.name == "mad" else ins.name
    arity, nearest, wide = _BASIC[operation]
    name, mode = element_format(ins.type), ins.choice("rn", "rz", "rm", "rp", "approx", "full", default="rn")
    if mode == "approx" and name == "f64" and operation == "rcp":
        return _upper_word(ins, np.reciprocal)
    if mode == "approx" and operation == "div":  # a * (1 / b), whose reciprocal underflows for a large b
        return _numeric(ins, lambda a, b: np.where(np.abs(b) > 2.0**126, a * np.copysign(0, b), a / b), 2)
    mode = "rn" if mode in ("approx", "full") else mode
    if name == "f64":
        nearest = floats.fma64 if operation == "fma" else nearest
        return _map(ins, nearest if mode == "rn" else partial(floats.exact64, operation, mode), arity)
    if "ftz" in ins.modifiers and operation in ("mul", "fma", "div", "rcp"):
        return _numeric(ins, lambda *values: floats.flush_tiny(wide(mode, *values), name, mode), arity, mode, wide=True)
    if name == "f16" and operation == "fma":  # float64 holds all that can change the rounding
        return _numeric(ins, lambda a, b, c: a * b + c, 3, mode, wide=True)
    if mode == "rn" and (name != "bf16" or operation in ("add", "sub")):
        return _numeric(ins, nearest, arity)
    return _numeric(ins, partial(wide, mode), arity, mode, wide=True)


def _upper_word(ins: Instruction, function: Function) -> Op:
    """The fast float64 approximations read and write only the upper 32 bits."""
    upper = 0xFFFFFFFF_00000000
    return _map(ins, lambda a: (function((a.view(U64) & upper).view(F64)).view(U64) & upper).view(F64), 1)


def _sign_bit(type_name: str) -> int:
    return 1 << 8 * TYPES[element_format(type_name)].itemsize - 1


def _bits(value: Array) -> Array:
    return value.view(UNSIGNED[value.itemsize])


def _sign(ins: Instruction) -> Op:
    sign = _sign_bit(ins.type)
    if ins.name == "neg":
        return _map(ins, lambda a: (_bits(a) ^ sign).view(a.dtype), 1)
    return _map(ins, lambda a: (_bits(a) & sign - 1).view(a.dtype), 1)


def _extreme(ins: Instruction) -> Op:
    """A NaN loses to a number, unless `.NaN` is given; -0 is less than +0."""
    name, sign, smallest = element_format(ins.type), _sign_bit(ins.type), ins.name == "min"
    keeps_nan, xorsign = ins.flag("NaN"), ins.flag("xorsign") and ins.flag("abs")

    def pick(first: Array, second: Array) -> Array:
        a, b = floats.widen(first, name), floats.widen(second, name)
        x, y = _bits(first), _bits(second)
        signs = (x ^ y) & sign if xorsign else 0
        if xorsign:
            a, b, x, y = np.abs(a), np.abs(b), x & sign - 1, y & sign - 1
        result = np.where((a < b if smallest else a > b) | (b != b), x, y)
        if (equal := a == b).any():
            result = np.where(equal, x | y if smallest else x & y, result)
        invalid = (a != a) | (b != b) if keeps_nan else (a != a) & (b != b)
        return np.where(invalid, sign - 1, result | signs).view(first.dtype)

    if len(ins.operands) == 4:
        size: Function = np.abs if ins.flag("abs") else np.asarray
        return _map(ins, lambda a, b, c: pick(pick(size(a), size(b)), size(c)), 3)
    return _map(ins, pick, 2)


_FLOATING = {**dict.fromkeys([*_BASIC, "mad"], _basic), "abs": _sign, "neg": _sign, "min": _extreme, "max": _extreme}


@instruction(*_FLOATING)
def _arithmetic(ins: Instruction) -> Op | list[Op] | None:
    if (ins.type in INTEGERS or ins.type in integer.PAIRS) and ins.name in integer.ARITHMETIC:
        return integer.ARITHMETIC[ins.name](ins)
    return _FLOATING[ins.name](ins)


_APPROXIMATE: dict[str, Function] = {
    "rsqrt": lambda a: 1 / np.sqrt(a),
    "sin": np.sin,
    "cos": np.cos,
    "lg2": np.log2,
    "ex2": np.exp2,
    "tanh": np.tanh,
}


@instruction(*_APPROXIMATE)
def _approximate(ins: Instruction) -> Op:
    """Correctly rounded, which is within the error that PTX allows the hardware."""
    ins.one_of("approx")
    if ins.type == "f64" and "ftz" in ins.modifiers:
        return _upper_word(ins, _APPROXIMATE[ins.name])
    return _numeric(ins, _APPROXIMATE[ins.name], 1, wide=True)


@instruction("copysign")
def _copy_sign(ins: Instruction) -> Op:
    if TYPES[ins.type] not in (F32, F64):
        raise NotEmulated
    return _map(ins, lambda a, b: np.copysign(b, a), 2)


@instruction("testp")
def _classify(ins: Instruction) -> Op:
    if TYPES[ins.type] not in (F32, F64):
        raise NotEmulated
    tiny = floats.SMALLEST_NORMAL[ins.type]
    tests: dict[str, Function] = {
        "finite": np.isfinite,
        "infinite": np.isinf,
        "number": lambda a: a == a,
        "notanumber": np.isnan,
        "normal": lambda a: np.isfinite(a) & ((np.abs(a) >= tiny) | (a == 0)),
        "subnormal": lambda a: (np.abs(a) < tiny) & (a != 0),
    }
    return ins.map(tests[ins.one_of(*tests)], "pred", ins.type)

"""Comparison and selection."""

from collections.abc import Callable

import numpy as np

from .. import floats, literals
from ..decode import Instruction, instruction
from ..errors import NotEmulated
from ..lanes import Lanes
from ..signals import Op, Reader
from ..types import INTEGERS, TYPES, U16, U32, UNSIGNED, Array, columns, split_bits
from .floating import FORMATS, element_format

Comparison = Callable[[Array, Array], Array]

_COMMON: dict[str, Comparison] = {
    "eq": np.equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
INTEGER_TESTS = _COMMON | {
    "ne": np.not_equal,
    "lo": np.less,
    "ls": np.less_equal,
    "hi": np.greater,
    "hs": np.greater_equal,
}
_FLOATING: dict[str, Comparison] = _COMMON | {
    "ne": lambda a, b: (a < b) | (a > b),
    "equ": lambda a, b: ~((a < b) | (a > b)),
    "neu": np.not_equal,
    "ltu": lambda a, b: ~(a >= b),
    "leu": lambda a, b: ~(a > b),
    "gtu": lambda a, b: ~(a <= b),
    "geu": lambda a, b: ~(a < b),
    "num": lambda a, b: (a == a) & (b == b),
    "nan": lambda a, b: (a != a) | (b != b),
}
_COMBINE = {"and": np.logical_and, "or": np.logical_or, "xor": np.logical_xor}


def _comparison(ins: Instruction, type_name: str) -> Reader:
    """Compares operands 1 and 2. A packed type gives a column for each half."""
    a, b = ins.source(1, type_name), ins.source(2, type_name)
    if type_name in INTEGERS:
        test = INTEGER_TESTS[ins.one_of(*INTEGER_TESTS)]
        return lambda lanes: test(a(lanes), b(lanes))
    name, test, flushes = element_format(type_name), _FLOATING[ins.one_of(*_FLOATING)], ins.flag("ftz")

    def number(value: Array) -> Array:
        value = floats.widen(split_bits(value, U16) if type_name.endswith("x2") else value, name)
        return floats.flush(value, name) if flushes else value

    return lambda lanes: test(number(a(lanes)), number(b(lanes)))


def _combiner(ins: Instruction) -> Callable[[Lanes, Array], Array]:
    combine = _COMBINE.get(ins.choice(*_COMBINE))
    ins.expect(4 if combine else 3)
    if combine is None:
        return lambda lanes, outcome: outcome
    other = ins.source(3, "pred")
    return lambda lanes, outcome: combine(outcome, other(lanes))


@instruction("setp")
def _set_predicate(ins: Instruction) -> Op:
    plain = len(ins.operands) == 3
    compare, combine, packed = _comparison(ins, ins.type), _combiner(ins), ins.type.endswith("x2")
    write, write_second = ins.target_pair(0, "pred")
    if plain and not packed and write_second is None:
        return lambda lanes: write(lanes, compare(lanes))

    def run(lanes: Lanes) -> None:
        outcome = compare(lanes)
        first, second = (combine(lanes, part) for part in (outcome.T if packed else (outcome, ~outcome)))
        write(lanes, first)
        if write_second:
            write_second(lanes, second)

    return run


@instruction("set")
def _set(ins: Instruction) -> Op:
    if len(ins.types) != 2:
        raise NotEmulated
    result, source = ins.types
    compare, combine, write = _comparison(ins, source), _combiner(ins), ins.target(0, result)
    true = literals.constant("1.0", FORMATS[result]) if result in FORMATS else literals.constant("-1", result)
    true = true.view(UNSIGNED[true.itemsize])
    if not source.endswith("x2"):
        return lambda lanes: write(lanes, combine(lanes, compare(lanes)) * true)
    if TYPES[result].itemsize != 4:
        raise NotEmulated
    half = true.astype(U16)
    return lambda lanes: write(
        lanes, columns([combine(lanes, part) * half for part in compare(lanes).T]).view(U32)[:, 0]
    )


def _select(a: Array, b: Array, choice: Array) -> Array:
    if len(choice) == 1:
        return a if choice[0] else b
    return np.where(choice, a, b)


@instruction("selp")
def _select_by_predicate(ins: Instruction) -> Op:
    return ins.map(_select, ins.type, ins.type, ins.type, "pred")


@instruction("slct")
def _select_by_sign(ins: Instruction) -> Op:
    if ins.types[1:] not in (("s32",), ("f32",)):
        raise NotEmulated
    prepare = floats.flush if ins.flag("ftz") else np.asarray
    return ins.map(lambda a, b, c: _select(a, b, prepare(c) >= 0), ins.type, ins.type, ins.type, ins.types[1])

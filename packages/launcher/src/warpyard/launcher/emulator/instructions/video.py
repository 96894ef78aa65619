"""The video instructions that treat a register as four bytes or two halves, with their default selectors."""

from collections.abc import Callable

import numpy as np

from ..decode import Instruction, instruction
from ..errors import NotEmulated
from ..signals import Op
from ..types import S32, TYPES, U32, UNSIGNED, Array, split_bits
from .compare import INTEGER_TESTS

_OPERATIONS: dict[str, Callable[[Array, Array], Array]] = {
    "vadd": np.add,
    "vsub": np.subtract,
    "vavrg": lambda a, b: a + b + (a + b >= 0) >> 1,
    "vabsdiff": lambda a, b: np.abs(a - b),
    "vmin": np.minimum,
    "vmax": np.maximum,
}


@instruction(*(f"{name}{parts}" for name in (*_OPERATIONS, "vset") for parts in (2, 4)))
def _in_parts(ins: Instruction) -> Op:
    name, size = ins.name[:-1], 4 // int(ins.name[-1])
    if len(ins.types) != (2 if name == "vset" else 3) or {*ins.types} - {"u32", "s32"} or "." in ins.statement.operands:
        raise NotEmulated
    function = INTEGER_TESTS[ins.one_of(*INTEGER_TESTS)] if name == "vset" else _OPERATIONS[name]
    parts = [TYPES[f"{type_name[0]}{8 * size}"] for type_name in ins.types]
    limits, sums = np.iinfo(parts[0]) if ins.flag("sat") else None, ins.flag("add")

    def apply(a: Array, b: Array, c: Array) -> Array:
        result = function(split_bits(a, parts[-2]).astype(S32), split_bits(b, parts[-1]).astype(S32))
        if sums:
            return result.sum(axis=1, dtype=S32) + c
        return (result.clip(limits.min, limits.max) if limits else result).astype(UNSIGNED[size]).view(U32)[:, 0]

    return ins.map(apply, "b32", "b32", "b32", "s32")

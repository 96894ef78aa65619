"""Finds the stores of floating-point reductions across a warp.

After a butterfly of shuffles every lane holds the sum, and compilers let all of them store it to one place. The copies
need not be equal: with `fma(x, x, shuffle(x * x))` a lane rounds its partner's square but not its own.
"""

from collections import defaultdict

from .decode import Instruction
from .floats import FORMATS

_LANES, _ROUNDED = 31, 32


def find_replicas(instructions: list[Instruction]) -> dict[int, int]:
    """For the line of each such store, the bits in which the numbers of lanes with copies of one value differ."""
    if not any(ins.name == "shfl" for ins in instructions):
        return {}
    butterflies = _butterflies(instructions)
    work = list(butterflies)
    readers: dict[int, list[Instruction]] = defaultdict(list)
    for ins in instructions:
        for key in ins.uses:
            readers[key].append(ins)
    crossed: dict[int, int] = defaultdict(int)
    found = {}
    while work:
        ins = work.pop()
        bits = butterflies.get(ins, 0)
        for key in set(ins.uses) - set(ins.address_uses):
            bits |= crossed[key]
        if ins.name not in ("mov", "selp") and any(name.removesuffix("x2") in FORMATS for name in ins.types):
            bits |= _ROUNDED * (ins.name != "st" and bits != 0)
        if ins.name == "st" and bits & _ROUNDED:
            found[ins.statement.line] = bits & _LANES
        for key in () if ins.address_uses else ins.defines:
            if bits & ~crossed[key]:
                crossed[key] |= bits
                work += readers[key]
    return found


def _butterflies(instructions: list[Instruction]) -> dict[Instruction, int]:
    """Each `shfl.bfly`, with the bits that it crosses: all five, unless its operand is a constant."""
    texts: dict[int, str] = {}
    for ins in instructions:
        for key in ins.defines:
            texts[key] = ins.operands[1] if ins.name == "mov" and key not in texts else ""
    found = {}
    for ins in instructions:
        if ins.name == "shfl" and ".bfly" in ins.statement.opcode:
            register = ins.register(2)
            text = ins.operands[2] if register is None else texts.get(register, "")
            found[ins] = int(text) & _LANES if text.isdigit() else _LANES
    return found

"""`atom` and `red`. Lanes that meet at one address take effect in the order of their numbers."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .. import floats
from ..addresses import SHIFTS
from ..decode import Instruction, instruction
from ..errors import NotEmulated
from ..lanes import Lanes
from ..signals import Op
from ..spaces import GlobalSpace, SharedSpace, check_alignment
from ..threads import run_starts
from ..types import F32, TYPES, U8, UNSIGNED, Array, columns, equal_bits, split_bits, spread
from .memory import drop_hints, locator, reaches_whole_gpu, vector_width

OPERATIONS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "min": np.fmin,
    "max": np.fmax,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "inc": lambda old, limit: np.where(old >= limit, 0, old + 1),
    "dec": lambda old, limit: np.where((old == 0) | (old > limit), limit, old - 1),
    "exch": lambda old, new: new,
    "cas": lambda old, expected, new: np.where(equal_bits(old, expected), new, old),
}


def number_type(type_name: str, operation: str) -> np.dtype[Any]:
    """The NumPy type whose arithmetic is that of one element."""
    element = floats.FORMATS.get(type_name.removesuffix("x2"), TYPES[type_name])
    if element.kind not in "iu" and operation not in ("add", "min", "max", "exch", "cas"):
        raise NotEmulated
    return element


def _in_sequence(operation: str, first: Array, operands: list[Array]) -> Array:
    """The values that one address goes through: before each of the lanes, and after the last."""
    function = OPERATIONS[operation]
    values = np.concatenate([first, operands[0]])
    if isinstance(function, np.ufunc):
        return function.accumulate(values, dtype=values.dtype)
    done = 0
    while operation != "exch" and done < len(operands[0]):
        current = values[done : done + 1]
        if operation == "cas":  # every lane up to the next that changes the value sees the same one
            changes = equal_bits(current, operands[0][done:]) & ~equal_bits(current, operands[1][done:])
            skipped = int(changes.argmax()) if changes.any() else len(changes) - 1
            values[done : done + skipped + 1] = current[0]
            done += skipped
        values[done + 1] = function(current, *(operand[done : done + 1] for operand in operands))[0]
        done += 1
    return values


def update(memory: Array, index: Array, operation: str, operands: list[Array]) -> Array:
    """Applies the operation at each index in turn, and gives the values that were there."""
    order = np.argsort(index, kind="stable")
    starts = run_starts(index[order])
    lengths = np.diff(starts, append=len(index))
    old = np.empty(len(index), memory.dtype)
    if len(starts) < lengths.max():
        for start, length in zip(starts, lengths, strict=True):
            turn = order[start : start + length]
            values = _in_sequence(operation, memory[index[turn[:1]]], [operand[turn] for operand in operands])
            old[turn], memory[index[turn[0]]] = values[:-1], values[-1]
        return old
    for number in range(lengths.max()):
        turn = order[starts[lengths > number] + number]
        old[turn] = memory[index[turn]]
        memory[index[turn]] = OPERATIONS[operation](old[turn], *(operand[turn] for operand in operands))
    return old


def _locate_bits(space: GlobalSpace, lanes: Lanes, address: Array, changed: Array) -> Array:
    """There are no atomics on bytes, so a word may overhang its array, provided the bits that can change do not."""
    size, address = changed.itemsize, spread(address, lanes.count)
    check_alignment(lanes, address, size, "global")
    touched = split_bits(changed, U8) != 0
    first, last = touched.argmax(axis=1), size - 1 - touched[:, ::-1].argmax(axis=1)
    space.check(lanes, address + first, np.where(touched.any(axis=1), last + 1 - first, 1), True)
    return (address - space.host.base) >> SHIFTS[size]


@instruction("atom", "red")
def _atomic(ins: Instruction) -> Op:
    whole_gpu = reaches_whole_gpu(ins)
    drop_hints(ins)
    ins.flag("noftz")
    order = ins.choice("relaxed", "acquire", "release", "acq_rel")
    # CUDA's `atomicAdd` names no order, and NVIDIA's own samples read what it guards with no fence after it.
    releases, acquires = order in ("release", "acq_rel"), order not in ("relaxed", "release")
    operation, width, carrier = ins.one_of(*OPERATIONS), vector_width(ins), TYPES[ins.type]
    element, size, first = number_type(ins.type, operation), width * carrier.itemsize, int(ins.name == "atom")
    ins.expect(first + 2 + (operation == "cas"))
    locate = locator(ins, first)
    readers = [ins.sources(position, ins.type, width) for position in range(first + 1, len(ins.operands))]
    writers = ins.targets(0, ins.type, width) if first else []
    parts, bits = np.arange(size // element.itemsize), UNSIGNED[size]

    def run(lanes: Lanes) -> None:
        checker = lanes.wave.checker
        if releases and checker:
            checker.clocks.fence(lanes.warp_list, whole_gpu)
        for space, part, address in locate(lanes):
            operands = [
                columns([read(part) for read in each], part.count).view(element).reshape(-1) for each in readers
            ]
            if operation in ("and", "or") and isinstance(space, GlobalSpace):
                pieces = _locate_bits(space, part, address, ~operands[0] if operation == "and" else operands[0])
            else:
                pieces = spread(space.locate(part, address, size, True), part.count)
            if checker:
                checker.values.combine(space.marks, part.ids, pieces, size, operation, operands[0].view(bits))
                if isinstance(space, SharedSpace):
                    checker.shared.read(part.ids, pieces * size, size, True)
                    checker.shared.write(part.ids, pieces * size, size, None, True)
            index = (pieces[:, None] * len(parts) + parts).reshape(-1)
            memory = space.views[element.itemsize].view(element)
            flushes = element is F32 and isinstance(space, GlobalSpace)  # the L2's float32 adder has no subnormals
            before = memory[index]
            if flushes:
                operands, memory[index] = [floats.flush(operands[0])], floats.flush(before)
            old = update(memory, index, operation, operands)
            if flushes:
                memory[index] = floats.flush(memory[index])
                old = np.where(old == floats.flush(before), before, old)
            if isinstance(space, GlobalSpace):
                after = memory[index]
                space.host.changes += after.tobytes() != before.tobytes()
                if checker:
                    at, told = pieces * size + space.host.base, acquires if writers else None
                    checker.memory.update(part.ids, at, before.view(bits), after.view(bits), operation, told)
            for write, value in zip(writers, old.view(carrier).reshape(-1, width).T, strict=False):
                write(part, value)
            if writers:
                lanes.wave.poll(space)

    return run

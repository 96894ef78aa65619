"""Carries the checker's marks through registers. `checker.values` says what a mark is.

Nothing here knows what an instruction computes. To learn which bits of a result depend on marked bits, it runs the
instruction again with those bits changed, and compares. So `and x, 0xFFFF` drops the marks of the upper half, and a
marked row of an `mma` operand marks that row of the product alone.
"""

import itertools
from collections.abc import Callable, Iterator
from functools import reduce

import numpy as np

from .checker import Values
from .checker.values import Marked
from .decode import Instruction
from .lanes import CARRIERS, Lanes, mark_keys
from .signals import Op
from .types import INTEGERS, TYPES, UNSIGNED, Array, all_or_none, any_bits, bitwise, nonzero, split_bits

Registers = dict[int, Array]
Trials = Callable[[Registers, dict[int, Marked]], Iterator[Registers]]

_LOADS = {"ld", "ldu", "ldmatrix", "wmma.load", "wgmma.mma_async", "tcgen05.ld"}
_STORES = {"st", "stmatrix", "wmma.store", "tcgen05.st"}
_SELF_MARKING = {"atom", "red", "st.async", "red.async"}
"""These pass the origins of their operands to memory themselves."""
_MOVES = {"mov", "not", "shl", "shr", "shf", "prmt", "bfe", "bfi", "brev", "szext", "shfl", "movmatrix"}
_PRODUCTS = {"mma", "wmma.mma", "wgmma.mma_async"}
_LOGIC = {"and", "or", "xor", "lop3", "selp", "vote"}
_CARRYING = {"add", "sub", "mul", "mad", "dp4a", "dp2a", "redux"}
"""On integers, a marked bit spoils those above it, and a factor of zero none."""
_CROSS_LANE = {"shfl", "movmatrix", "vote", "redux", "match", *_PRODUCTS}


def marks_of(lanes: Lanes, values: Values, key: int) -> Marked | None:
    if key not in values.registers:
        return None
    mask_key, origin_key = mark_keys(key)
    mask = lanes[mask_key]
    return (mask, lanes[origin_key].view(np.int64) * nonzero(mask)) if any_bits(mask) else None


def set_marks(lanes: Lanes, values: Values, key: int, marked: Marked | None) -> None:
    mask_key, origin_key = mark_keys(key)
    if marked is not None and any_bits(marked[0]):
        values.registers.add(key)
        lanes[mask_key], lanes[origin_key] = marked
    elif key in values.registers:
        lanes[mask_key] = np.zeros(1, CARRIERS[key & 7])


def refusing(op: Op, keys: list[int], action: str) -> Op:
    """An operation that must not be given a marked value in these registers."""
    watched = frozenset(keys)

    def run(lanes: Lanes) -> object:
        values = lanes.wave.checker.values  # type: ignore[union-attr]
        for key in values.registers & watched:
            if marked := marks_of(lanes, values, key):
                values.refuse(action, lanes.ids, marked[1])
        return op(lanes)

    return run


def _flipped(inputs: Registers, marked: dict[int, Marked]) -> Iterator[Registers]:
    yield inputs | {key: bitwise(np.bitwise_xor, inputs[key], mask) for key, (mask, _) in marked.items()}


def _corners(inputs: Registers, marked: dict[int, Marked]) -> Iterator[Registers]:
    """The marked bits of each operand all set or all clear. That finds every bit of a logical result that can vary."""
    ones = {key: bitwise(np.bitwise_or, inputs[key], mask) for key, (mask, _) in marked.items()}
    choices = [(ones[key], bitwise(np.bitwise_xor, ones[key], mask)) for key, (mask, _) in marked.items()]
    for choice in itertools.product(*choices):
        yield inputs | dict(zip(marked, choice, strict=True))


def _whole_elements(size: int) -> Callable[[Array], Array]:
    part = UNSIGNED[size]
    return lambda mask: ((split_bits(mask, part) != 0) * ~np.zeros(1, part)).view(mask.dtype)[:, 0]


def _upwards(mask: Array) -> Array:
    return mask | -mask


def _method(ins: Instruction) -> tuple[Trials | None, Callable[[Array], Array] | None]:
    """Which runs show the bits that depend on marks, and how to widen what they show. With none, all bits do."""
    name, integral = ins.name, set(ins.types) <= INTEGERS and "sat" not in ins.statement.opcode
    if name in _PRODUCTS:
        return _flipped, _whole_elements(TYPES[ins.type].itemsize)
    if name in _LOADS | _STORES | _MOVES or (name == "cvt" and integral):
        return _flipped, None
    if name in _LOGIC:
        return _corners, None
    if name in _CARRYING and integral and len(ins.defines) == 1:
        return _corners, _upwards
    if name == "cvt" and ins.types[1] in INTEGERS and ins.type not in INTEGERS:  # It may read part of a register.
        return _corners, _whole_elements(TYPES[ins.type].itemsize)
    if name == "cvt" and ins.type.endswith("x2"):
        return _corners, _whole_elements(max(TYPES[ins.type].itemsize // 2, 1))
    return None, None


def tracked(op: Op, ins: Instruction, last: bool) -> Op:
    """One step of an instruction, with the marks of its operands passed on to its results."""
    uses, defines = list(dict.fromkeys(ins.uses)), list(ins.defines) if last else []
    if ins.name == "call":  # It carries the marks of its arguments itself.
        return refusing(op, ins.address_uses, "used {} as an address")
    if ins.name not in _LOADS | _STORES | _SELF_MARKING and (ins.address_uses or not defines):
        action = "let {} decide what a copy or a barrier does"
        return refusing(_passing(op, ins, [], defines) if defines else op, uses, action)
    op = _passing(op, ins, uses, defines)
    return refusing(op, ins.address_uses, "used {} as an address") if ins.address_uses else op


def _passing(op: Op, ins: Instruction, uses: list[int], defines: list[int]) -> Op:
    keys, opcode = frozenset(uses + defines), ins.statement.opcode
    from_memory, cross_lane = ins.name in _LOADS or ins.name == "atom", ins.name in _CROSS_LANE
    trials, widen = _method(ins)
    in_halves = ins.name not in ("atom", "set", "setp") and ins.types[:1] in (("f16x2",), ("bf16x2",), ("f32x2",))

    def run(lanes: Lanes) -> object:
        values = lanes.wave.checker.values  # type: ignore[union-attr]
        if values.registers.isdisjoint(keys) and not from_memory:
            return op(lanes)
        inputs = {key: lanes[key] for key in uses}
        marked = {
            key: found for key in values.registers & keys if key in inputs and (found := marks_of(lanes, values, key))
        }
        values.fetched.clear()
        if marked:
            values.take_in(lanes.ids, np.broadcast_to(reduce(np.maximum, (o for _, o in marked.values())), lanes.count))
        signal = op(lanes)
        if signal is None:
            # Lanes that met across branches have left their operands behind, and cannot run again.
            if values.origins is None or (cross_lane and opcode in lanes.wave.meetings):
                for key in values.registers.intersection(defines):
                    set_marks(lanes, values, key, None)
            else:
                mark_results(lanes, values, inputs, marked)
        values.origins = None
        return signal

    def mark_results(lanes: Lanes, values: Values, inputs: Registers, marked: dict[int, Marked]) -> None:
        assert values.origins is not None
        origins = values.origins_near(lanes.ids) if cross_lane or from_memory else values.origins.take(lanes.ids)
        if trials:
            masks = _differences(op, lanes, values, trials(inputs, marked), defines)
        elif in_halves:
            halves = reduce(np.bitwise_or, (mask for mask, _ in marked.values()))
            masks = dict.fromkeys(defines, _whole_elements(TYPES[ins.type].itemsize // 2)(halves))
        else:
            dirty = (origins if cross_lane else values.origins.take(lanes.ids)) != 0
            masks = {key: all_or_none(dirty, CARRIERS[key & 7]) for key in defines}
        for key, mask in masks.items():
            set_marks(lanes, values, key, (widen(mask) if widen else mask, origins))

    return run


def _differences(op: Op, lanes: Lanes, values: Values, trials: Iterator[Registers], defines: list[int]) -> Registers:
    masks = {key: np.zeros(1, CARRIERS[key & 7]) for key in defines}
    values.flipping = True
    for inputs in trials:
        trial = Lanes(lanes.wave, lanes.ids, lanes.stack)
        trial.update(inputs)
        op(trial)
        for key, mask in masks.items():
            masks[key] = bitwise(np.bitwise_or, mask, bitwise(np.bitwise_xor, trial[key], lanes[key]))
    values.flipping = False
    return masks

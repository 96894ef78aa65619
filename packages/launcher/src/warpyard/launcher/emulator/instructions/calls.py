"""Calls, direct and indirect, and traps."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..checker import Values
from ..checker.values import Marked
from ..decode import Instruction, instruction, listed
from ..errors import Malformed, NotEmulated
from ..lanes import CARRIERS, Lanes
from ..signals import Op
from ..symbols import Call, Symbols
from ..syntax import Function, Variable
from ..system_calls import SYSTEM_CALLS
from ..tracking import marks_of, set_marks
from ..types import U8, Array, split_bits


class _Slot(NamedTuple):
    """An argument or a result, on either side of a call. Its value and its mask travel as a row of bytes a lane."""

    get: Callable[[Lanes], Array]
    put: Callable[[Lanes, Array], None] = lambda lanes, data: None
    get_marks: Callable[[Lanes, Values], Marked | None] = lambda lanes, values: None
    put_marks: Callable[[Lanes, Values, Marked | None], None] = lambda lanes, values, marked: None


def _fitted(data: Array, size: int) -> Array:
    if data.shape[1] >= size:
        return np.ascontiguousarray(data[:, :size])
    return np.pad(data, ((0, 0), (0, size - data.shape[1])))


def _on_stack(offset: int, size: int) -> _Slot:
    def at(lanes: Lanes) -> tuple[Array, slice]:
        return lanes.ids, slice(lanes.stack + offset, lanes.stack + offset + size)

    def put(lanes: Lanes, data: Array) -> None:
        lanes.wave.local.rows[at(lanes)] = _fitted(data, size)

    def get_marks(lanes: Lanes, values: Values) -> Marked | None:
        marks = lanes.wave.local.marks
        assert marks
        index = (lanes.ids * marks.width + lanes.stack + offset)[:, None] + np.arange(size)
        marked = values.marked(marks, lanes.ids.repeat(size), index.reshape(-1), 1)
        return marked and (marked[0].reshape(-1, size), marked[1].reshape(-1, size).max(axis=1))

    def put_marks(lanes: Lanes, values: Values, marked: Marked | None) -> None:
        marks = lanes.wave.local.marks
        assert marks
        marks.masks[at(lanes)] = _fitted(marked[0], size) if marked else 0
        if marked:
            marks.origins(marks.width)[at(lanes)] = marked[1][:, None]

    return _Slot(lambda lanes: lanes.wave.local.rows[at(lanes)], put, get_marks, put_marks)


def _in_register(key: int) -> _Slot:
    carrier = CARRIERS[key & 7]

    def value(data: Array) -> Array:
        return _fitted(data, carrier.itemsize).view(carrier)[:, 0]

    def get_marks(lanes: Lanes, values: Values) -> Marked | None:
        marked = marks_of(lanes, values, key)
        return marked and (split_bits(marked[0], U8), marked[1])

    return _Slot(
        lambda lanes: split_bits(lanes[key], U8),
        lambda lanes, data: lanes.__setitem__(key, value(data)),
        get_marks,
        lambda lanes, values, marked: set_marks(lanes, values, key, marked and (value(marked[0]), marked[1])),
    )


def _hand_over(source: _Slot, giver: Lanes, target: _Slot, taker: Lanes) -> None:
    target.put(taker, source.get(giver))
    if checker := giver.wave.checker:
        target.put_marks(taker, checker.values, source.get_marks(giver, checker.values))


def _formal(code: Symbols, variable: Variable) -> _Slot:
    key = code.register(variable.name, code.function.scope)
    return _on_stack(code.frame_offset(variable), variable.size) if key is None else _in_register(key)


def _actual(ins: Instruction, text: str, keys: list[int], formal: Variable | None) -> _Slot:
    if (key := ins.register(text)) is not None:
        keys.append(key)
        return _in_register(key)
    if (variable := ins.variable(text)) and variable.space == "param":
        return _on_stack(ins.code.frame_offset(variable), variable.size)
    read = ins.source(text, formal.type if formal else "b64")
    return _Slot(lambda lanes: split_bits(read(lanes), U8))


@instruction("call")
def _call(ins: Instruction) -> Op:
    ins.flag("uni")
    rest = list(ins.operands)
    results = listed(rest.pop(0)) if ins.text(0).startswith("(") else []
    if not rest:
        raise Malformed("the call names no function")
    name, arguments = rest[0], listed(rest[1]) if rest[1:] and rest[1].startswith("(") else []
    module = ins.code.module
    function = module.syntax.functions.get(name)
    if function and (len(function.parameters), len(function.results)) != (len(arguments), len(results)):
        raise Malformed(f"{name} takes {len(function.parameters)} arguments and gives {len(function.results)} results")
    inputs = [
        _actual(ins, text, ins.uses, function.parameters[n] if function else None) for n, text in enumerate(arguments)
    ]
    outputs = [_actual(ins, text, ins.defines, None) for text in results]
    if function and function.body is None:
        return _system_call(function, inputs, outputs)
    address = ins.source(name, "s64") if function else ins.address(f"[{name}]")
    by_address = (
        {} if function else {at: module.syntax.functions[each] for each, at in module.function_addresses.items()}
    )
    ins.may_wait = True

    def enter(caller: Lanes, callee: Lanes, code: Symbols) -> None:
        for slot, variable in zip(inputs, code.function.parameters, strict=True):
            _hand_over(slot, caller, _formal(code, variable), callee)

    def leave(caller: Lanes, callee: Lanes, code: Symbols) -> None:
        for slot, variable in zip(outputs, code.function.results, strict=True):
            _hand_over(_formal(code, variable), callee, slot, caller)

    def run(lanes: Lanes) -> Call:
        targets = address(lanes)
        distinct, ways = np.unique(targets), []
        for target in distinct.tolist():
            callee = function or by_address.get(target)
            shape = callee and (len(callee.parameters), len(callee.results), callee.is_entry, callee.body is None)
            if callee is None or shape != (len(inputs), len(outputs), False, False):
                message = f"called {target:#x}, which is not the address of a function of this type"
                raise lanes.fault("bounds", message, np.argmax(targets == target))
            ways.append((targets == target if len(distinct) > 1 else None, callee))
        return Call(ways, enter, leave)

    return run


def _system_call(function: Function, inputs: list[_Slot], outputs: list[_Slot]) -> Op:
    if function.name not in SYSTEM_CALLS or SYSTEM_CALLS[function.name][0] != len(inputs):
        raise NotEmulated
    action = SYSTEM_CALLS[function.name][1]

    def run(lanes: Lanes) -> None:
        for position in range(lanes.count):
            thread = lanes.child(np.array([position]))
            result = action(thread, *(int.from_bytes(slot.get(thread).tobytes(), "little") for slot in inputs))
            for slot in outputs:
                slot.put(thread, split_bits(np.array([result], np.int64), U8))
                if checker := lanes.wave.checker:
                    slot.put_marks(thread, checker.values, None)
            thread.write_back()

    return run


@instruction("trap", "brkpt")
def _trap(ins: Instruction) -> Op:
    def run(lanes: Lanes) -> None:
        raise lanes.fault("trap", f"ran into a {ins.name}")

    return run

"""Calls, direct and indirect, and traps."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..decode import Instruction, instruction, listed
from ..errors import Malformed, NotEmulated
from ..lanes import CARRIERS, Lanes
from ..signals import Call, Op
from ..syntax import Function, Variable
from ..system_calls import SYSTEM_CALLS
from ..types import U8, Array, split_bits

if TYPE_CHECKING:
    from ..program import Code


class _Slot(NamedTuple):
    """An argument or a result, on either side of a call. Its value travels as a row of bytes for each lane."""

    size: int
    get: Callable[[Lanes], Array]
    put: Callable[[Lanes, Array], None]


def _on_stack(offset: int, size: int) -> _Slot:
    def get(lanes: Lanes) -> Array:
        return lanes.wave.local.rows[lanes.ids, lanes.stack + offset : lanes.stack + offset + size]

    def put(lanes: Lanes, data: Array) -> None:
        data = data[:, :size]
        lanes.wave.local.rows[lanes.ids, lanes.stack + offset : lanes.stack + offset + data.shape[1]] = data

    return _Slot(size, get, put)


def _in_register(key: int) -> _Slot:
    carrier = CARRIERS[key & 7]

    def put(lanes: Lanes, data: Array) -> None:
        padded = np.zeros((len(data), carrier.itemsize), U8)
        padded[:, : data.shape[1]] = data[:, : carrier.itemsize]
        lanes[key] = padded.view(carrier)[:, 0]

    return _Slot(carrier.itemsize, lambda lanes: split_bits(lanes[key], U8), put)


def _formal(code: Code, variable: Variable) -> _Slot:
    key = code.register(variable.name, code.function.scope)
    return _on_stack(code.frame_offset(variable), variable.size) if key is None else _in_register(key)


def _actual(ins: Instruction, text: str, keys: list[int], formal: Variable | None) -> _Slot:
    if (key := ins.register(text)) is not None:
        keys.append(key)
        return _in_register(key)
    if (variable := ins.variable(text)) and variable.space == "param":
        return _on_stack(ins.code.frame_offset(variable), variable.size)
    read = ins.source(text, formal.type if formal else "b64")
    return _Slot(8, lambda lanes: split_bits(read(lanes), U8), lambda lanes, data: None)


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
    address = ins.source(name, "s64")
    by_address = (
        {} if function else {at: module.syntax.functions[each] for each, at in module.function_addresses.items()}
    )
    ins.may_wait = True

    def enter(caller: Lanes, callee: Lanes, code: Code) -> None:
        for slot, variable in zip(inputs, code.function.parameters, strict=True):
            _formal(code, variable).put(callee, slot.get(caller))

    def leave(caller: Lanes, callee: Lanes, code: Code) -> None:
        for slot, variable in zip(outputs, code.function.results, strict=True):
            slot.put(caller, _formal(code, variable).get(callee))

    def run(lanes: Lanes) -> Call:
        targets = address(lanes)
        distinct, ways = np.unique(targets), []
        for target in distinct.tolist():
            callee = function or by_address.get(target)
            shape = callee and (len(callee.parameters), len(callee.results), callee.is_entry, callee.body is None)
            if callee is None or shape != (len(inputs), len(outputs), False, False):
                message = f"called {target:#x}, which is not the address of a function of this type"
                raise lanes.fault("bounds", message, np.argmax(targets == target))
            ways.append((targets == target if len(distinct) > 1 else None, module.code(callee)))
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
            thread.write_back()

    return run


@instruction("trap", "brkpt")
def _trap(ins: Instruction) -> Op:
    def run(lanes: Lanes) -> None:
        raise lanes.fault("trap", f"ran into a {ins.name}")

    return run

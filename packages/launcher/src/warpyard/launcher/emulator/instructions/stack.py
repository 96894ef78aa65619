"""`alloca`, which takes from an area of fixed size in its function's frame."""

from ..decode import Instruction, instruction
from ..errors import Malformed
from ..lanes import Lanes
from ..signals import Op, Reader
from ..syntax import Variable
from ..types import TYPES, U64
from .integer import integer_type

AREA_BYTES = 4096
"""Four times the stack that CUDA gives a thread by default."""
_AREA, _USED = "%alloca.area", "%alloca.used"


def _area(ins: Instruction) -> Reader:
    scope = ins.code.function.scope
    scope.registers[_USED] = "u64"
    area = scope.variables.setdefault(_AREA, Variable(_AREA, "local", "b8", AREA_BYTES, 16, ins.statement.line))
    address = ins.code.address_of(area, 0)
    return lambda lanes: address(lanes).view(U64)


@instruction("alloca")
def _allocate(ins: Instruction) -> Op:
    ins.expect(2, 3)
    area, name, alignment = _area(ins), integer_type(ins), ins.integer(2 if len(ins.operands) == 3 else "8") or 8
    if not 0 < alignment <= AREA_BYTES or alignment & (alignment - 1):
        raise Malformed(f"alloca cannot align to {alignment}")
    size, used = ins.source(1, name), ins.source(_USED, "u64")
    write, write_used = ins.target(0, name), ins.target(_USED, "u64")

    def run(lanes: Lanes) -> None:
        nbytes = size(lanes).astype(U64)
        start = (area(lanes) + used(lanes) + alignment - 1) // alignment * alignment
        end = start + nbytes - area(lanes)
        if (full := (nbytes > AREA_BYTES) | (end > AREA_BYTES)).any():
            message = f"overflowed its stack: a function may take {AREA_BYTES} bytes with alloca"
            raise lanes.fault("stack", message, full.argmax())
        write(lanes, start.astype(TYPES[name]))
        write_used(lanes, end)

    return run


@instruction("stacksave", "stackrestore")
def _save_or_restore(ins: Instruction) -> Op:
    _area(ins)
    name = integer_type(ins)
    if ins.name == "stacksave":
        read, write, carrier = ins.source(_USED, "u64"), ins.target(0, name), TYPES[name]
    else:
        read, write, carrier = ins.source(0, name), ins.target(_USED, "u64"), U64
    return lambda lanes: write(lanes, read(lanes).astype(carrier))

"""`wmma`, which CUDA's `mma.h` emits. PTX leaves the layout of its fragments open."""

from functools import cache

import numpy as np

from .. import floats
from ..decode import Instruction, instruction
from ..errors import Malformed, NotEmulated
from ..lanes import Lanes
from ..signals import Op, Reader, Writer
from ..spaces import check_alignment
from ..types import F64, S32, TYPES, UNSIGNED, Array, columns
from .matrix import numbers, register_type, shape_of, whole_warp
from .memory import locator

_TYPES = {"f16", "bf16", "tf32", "s8", "u8", "f32", "f64", "s32"}


@cache
def _layout(rows: int, width: int, count: int, accumulates: bool) -> tuple[Array, Array]:
    """The row and the column of each of a lane's `count` elements. Accumulators are tiles like those of `mma`."""
    lane, element = np.arange(32)[:, None], np.arange(count)
    if not accumulates:
        return np.divmod((lane * count + element) % (rows * width), width)
    across, down = np.divmod(element // 2, rows // 8)
    return lane // 4 + 8 * down, 8 * across + lane % 4 * 2 + element % 2


class _Fragment:
    def __init__(self, ins: Instruction, operand: int, role: str, shape: tuple[int, int, int], type_name: str) -> None:
        m, n, k = shape
        if type_name not in _TYPES or m not in (8, 16, 32) or n not in (8, 16, 32) or k not in (4, 8, 16):
            raise NotEmulated
        self.shape = {"a": (m, k), "b": (k, n)}.get(role, (m, n))
        self.type, self.register = type_name, register_type(type_name)
        self.size = TYPES[type_name].itemsize
        count = len(ins.elements(operand)) * TYPES[self.register].itemsize // self.size
        elements = self.shape[0] * self.shape[1]
        if 32 * count < elements or (role in "cd" and 32 * count > elements):
            raise Malformed(f"fragment {role} has the wrong number of registers")
        self.rows, self.columns = _layout(*self.shape, count, role in "cd")

    def elements(self, lanes: Lanes, readers: list[Reader]) -> Array:
        return columns([read(lanes) for read in readers], lanes.count).view(UNSIGNED[self.size])

    def write(self, lanes: Lanes, writers: list[Writer], elements: Array) -> None:
        registers = np.ascontiguousarray(elements).reshape(lanes.count, -1).view(TYPES[self.register])
        for write, value in zip(writers, registers.T, strict=True):
            write(lanes, value)

    def matrices(self, lanes: Lanes, readers: list[Reader]) -> Array:
        matrices = np.empty((lanes.count // 32, *self.shape), F64)
        values = (
            numbers(self.elements(lanes, readers), self.type)
            if self.type != "s32"
            else self.elements(lanes, readers).view(S32)
        )
        matrices[:, self.rows, self.columns] = values.reshape(len(matrices), 32, -1)
        return matrices


@instruction("wmma.load", "wmma.store")
def _load_or_store(ins: Instruction) -> Op:
    loads = ins.name.endswith("load")
    ins.expect(2, 3)
    registers, by_rows = int(not loads), ins.one_of("row", "col") == "row"
    fragment = _Fragment(ins, registers, ins.one_of("a", "b", "c", "d"), shape_of(ins), ins.type)
    locate = locator(ins, int(loads))
    stride = ins.source(2 if len(ins.operands) == 3 else str(fragment.shape[by_rows]), "u32")
    writers, readers = (ins.targets(0, fragment.register), []) if loads else ([], ins.sources(1, fragment.register))
    major, minor = (fragment.rows, fragment.columns) if by_rows else (fragment.columns, fragment.rows)

    def run(lanes: Lanes) -> None:
        for space, part, address in locate(lanes):
            check_alignment(part, address, 16, "matrix")
            offsets = major[part.lane_numbers] * stride(part)[:, None] + minor[part.lane_numbers]
            addresses = (address[:, None] + offsets * fragment.size).T
            if loads:
                fragment.write(part, writers, columns([space.load(part, at, fragment.size) for at in addresses]))
            else:
                for at, value in zip(addresses, fragment.elements(part, readers).T, strict=True):
                    space.store(part, at, value)
        if lanes.wave.clocks:
            lanes.wave.clocks.tick(lanes.warp_list)

    return whole_warp(ins, run)


@instruction("wmma.mma")
def _multiply(ins: Instruction) -> Op:
    for _ in "ab":
        ins.one_of("row", "col")
    ins.expect(4)
    ins.flag("rn")
    shape, saturates = shape_of(ins), ins.flag("satfinite")
    types = (ins.type, "f16", "f16", ins.types[1]) if len(ins.types) == 2 else ins.types
    if len(types) != 4 or types[0] not in ("f16", "f32", "f64", "s32"):
        raise NotEmulated
    result, *inputs = (_Fragment(ins, n, "dabc"[n], shape, types[n]) for n in range(4))
    readers = [ins.sources(n, fragment.register) for n, fragment in enumerate(inputs, 1)]
    writers = ins.targets(0, result.register)

    def run(lanes: Lanes) -> None:
        a, b, c = (fragment.matrices(lanes, each) for fragment, each in zip(inputs, readers, strict=True))
        total = (a @ b + c)[:, result.rows, result.columns]
        if result.type == "s32":
            total = (total.clip(-(2**31), 2**31 - 1) if saturates else total).astype(np.int64).astype(S32)
        result.write(lanes, writers, total if result.type == "s32" else floats.narrow(total, result.type))

    return whole_warp(ins, run)

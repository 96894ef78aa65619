"""The `tcgen05` instructions that a warp runs together: allocation, loads, stores and their waits."""

from collections.abc import Callable
from functools import cache

import numpy as np

from ..decode import Instruction, instruction
from ..errors import Malformed, NotEmulated
from ..lanes import Lanes
from ..signals import Op, Reader
from ..tensor_memory import COLUMNS, KIND, LANES, PendingStore, split_address
from ..threads import Wait
from ..types import F32, TYPES, U16, U32, Array, columns, nonzero, spread
from .matrix import whole_warp

_SHAPES: dict[str, tuple[int, Callable[[Array, Array], tuple[Array, Array]]]] = {
    "32x32b": (1, lambda thread, register: (thread, register)),
    "16x32bx2": (1, lambda thread, register: (thread % 16, register)),
    "16x64b": (1, lambda thread, register: (thread // 4 + thread % 2 * 8, thread // 2 % 2 + 2 * register)),
    "16x128b": (2, lambda thread, register: (thread // 4 + register % 2 * 8, thread % 4 + register // 2 * 4)),
    "16x256b": (
        4,
        lambda thread, register: (
            thread // 4 + register // 2 % 2 * 8,
            thread % 4 * 2 + register % 2 + register // 4 * 8,
        ),
    ),
}
"""The registers in one repetition, and the lane and the column that a thread's register belongs to."""


def group_size(ins: Instruction) -> int:
    return int(ins.one_of("cta_group::1", "cta_group::2")[-1])


def blocks_of(lanes: Lanes, group: int) -> list[int]:
    """The block of the first of these threads, or its pair."""
    block, wave = int(lanes.blocks[0]), lanes.wave
    if group == 2 and wave.launch.cluster_size % 2:
        raise lanes.fault(KIND, f"used cta_group::2 in a cluster of {wave.launch.cluster_size}, which has no pairs")
    return list(range(block - block % group, block - block % group + group))


def _by_warp(lanes: Lanes, read: Reader) -> list[tuple[int, int]]:
    """Each warp's first lane, and the operand that all its lanes must agree on."""
    values = spread(read(lanes), lanes.count).reshape(-1, 32)
    if (differs := values != values[:, :1]).any():
        raise lanes.fault("divergence", "gave tcgen05 another operand than its warp did", differs.argmax())
    return list(zip(lanes.ids[::32].tolist(), values[:, 0].tolist(), strict=True))


@instruction("tcgen05.alloc")
def _allocate(ins: Instruction) -> list[Op]:
    """A warp waits until there is room, as it does on the GPU."""
    group = group_size(ins)
    ins.flag("shared::cta")
    ins.expect(2)
    result, count = ins.address(0), ins.source(1, "u32")

    def allocate(lanes: Lanes) -> Wait | None:
        if wait := lanes.wave.barriers.converge(lanes):
            return wait
        blocks_of(lanes, group)
        tensor, requests = lanes.wave.tensor, _by_warp(lanes, count)
        for lane, wanted in requests:
            if lane not in tensor.granted and (start := tensor.allocate(lane, wanted)) is not None:
                tensor.granted[lane] = start
        if (blocked := np.array([lane not in tensor.granted for lane, _ in requests])).any():
            return Wait(blocked.repeat(32), lambda lane: "free columns of tensor memory")
        first, starts = lanes.child(lanes.warp_starts), [tensor.granted.pop(lane) for lane, _ in requests]
        lanes.wave.shared.store(first, result(first), np.array(starts, U32))
        if checker := lanes.wave.checker:
            checker.shared.note_allocation(lanes.wave.shared.places(first, result(first), 4, True))
        return None

    return [allocate, whole_warp(ins, lambda lanes: None)]


@instruction("tcgen05.dealloc")
def _free(ins: Instruction) -> Op:
    group_size(ins)
    ins.expect(2)
    address, count = ins.source(0, "u32"), ins.source(1, "u32")

    def free(lanes: Lanes) -> None:
        for (lane, start), (_, size) in zip(_by_warp(lanes, address), _by_warp(lanes, count), strict=True):
            lanes.wave.tensor.free(lane, start, size)

    return whole_warp(ins, free)


@instruction("tcgen05.relinquish_alloc_permit")
def _relinquish(ins: Instruction) -> Op:
    group_size(ins)
    return whole_warp(ins, lambda lanes: lanes.wave.tensor.relinquished.update(lanes.blocks[::32].tolist()))


@cache
def _cells(shape: str, registers: int, halves: bool, second_half: int) -> tuple[Array, Array]:
    """For each thread and each of its cells, the lane and the column. With `halves`, a register has two cells."""
    thread = np.arange(32)[:, None]
    rows, across = np.broadcast_arrays(*_SHAPES[shape][1](thread, np.arange(registers)))
    if halves:
        rows, across = rows.repeat(2, axis=1), (2 * across[..., None] + np.arange(2)).reshape(32, -1)
    return rows, across + thread // 16 * second_half


def _locator(ins: Instruction, position: int, halves: bool) -> tuple[int, Callable[[Lanes], Array]]:
    """The number of registers, and a function that gives each lane's cells."""
    shape, repeats = ins.one_of(*_SHAPES), int(ins.one_of(*(f"x{1 << power}" for power in range(8)))[1:])
    if (registers := _SHAPES[shape][0] * repeats) > 128:
        raise Malformed(f".{shape}.x{repeats} needs more than 128 registers")
    rows, across = _cells(shape, registers, halves, ins.integer(position + 1) if shape == "16x32bx2" else 0)
    address, operation = ins.address(position), ins.name.removeprefix("tcgen05.")
    offsets, all_rows, all_columns = rows * COLUMNS + across, np.unique(rows), np.unique(across)

    def locate(lanes: Lanes) -> Array:
        wave, starts = lanes.wave, []
        for lane, at in _by_warp(lanes, address):
            block, (row, column), own = lane // wave.stride, split_address(at), lane % wave.stride % LANES
            if not own <= row <= own + 32 - len(all_rows):
                message = (
                    f"reached lanes {row} to {row + len(all_rows) - 1} of tensor memory, "
                    f"but its warp may use only {own} to {own + 31}"
                )
                raise lanes.fault(KIND, message, np.searchsorted(lanes.ids, lane))
            if not (wave.checker and wave.checker.values.flipping):
                wave.tensor.locate(operation, operation == "st", lane, block, row + all_rows, column + all_columns)
            starts.append((block * LANES + row) * COLUMNS + column)
        return (np.array(starts)[:, None, None] + offsets).reshape(lanes.count, -1)

    return registers, locate


def _reducer(ins: Instruction) -> Callable[[Array], Array]:
    """`tcgen05.ld.red` also gives the least or the greatest of what each thread loads."""
    least, absolute, keeps_nan = ins.one_of("min", "max") == "min", ins.flag("abs"), ins.flag("NaN")
    if TYPES[ins.type].itemsize != 4:
        raise NotEmulated
    pick = ((np.fmax, np.fmin), (np.maximum, np.minimum))[keeps_nan][least]
    return lambda data: pick.reduce(np.abs(data.view(F32)) if absolute else data.view(TYPES[ins.type]), axis=1)


@instruction("tcgen05.ld")
def _load(ins: Instruction) -> Op:
    """PTX lets a thread use the registers at once. It is overwriting or freeing the cells that needs the wait."""
    reduce, halves = _reducer(ins) if ins.flag("red") else None, ins.flag("pack::16b")
    count, locate = _locator(ins, 2 if reduce else 1, halves)
    writers = ins.targets(0, "b32", count) + ([ins.target(1, "b32")] if reduce else [])

    def load(lanes: Lanes) -> None:
        wave, index = lanes.wave, locate(lanes)
        data = wave.tensor.views[4].take(index)
        if wave.checker and wave.checker.values.flipping:
            data = wave.checker.values.fetched.popleft()
        elif wave.checker and wave.tensor.marks:
            wave.checker.values.load(wave.tensor.marks, lanes.ids.repeat(index.shape[1]), index, data)
        if halves:
            data = data.astype(U16).view(U32)
        for write, value in zip(writers, [*data.T.copy(), *([reduce(data)] if reduce else [])], strict=True):
            write(lanes, value)

    return whole_warp(ins, load)


@instruction("tcgen05.st")
def _store(ins: Instruction) -> Op:
    halves = ins.flag("unpack::16b")
    count, locate = _locator(ins, 0, halves)
    readers = ins.sources(len(ins.operands) - 1, "b32", count)

    def store(lanes: Lanes) -> None:
        wave, index, data = lanes.wave, locate(lanes), columns([read(lanes) for read in readers], lanes.count)
        if halves:
            data = data.view(U16).astype(U32)
        for number, warp in enumerate(lanes.warp_list.tolist()):
            part = slice(32 * number, 32 * number + 32)
            if wave.checker and wave.checker.values.flipping:
                pending = wave.tensor.stores[warp][-1]
                mask = (pending.data ^ data[part]).reshape(-1)
                origins = wave.checker.values.origins_near(lanes.ids[part]).repeat(data.shape[1])
                pending.marked = mask, origins * nonzero(mask)
            else:
                wave.tensor.stores[warp].append(PendingStore(index[part], data[part]))

    return whole_warp(ins, store)


@instruction("tcgen05.wait::ld", "tcgen05.wait::st")
def _wait(ins: Instruction) -> Op:
    operation = ins.name[-2:]

    def wait(lanes: Lanes) -> None:
        wave = lanes.wave
        if operation == "st":
            wave.tensor.wait_for_stores(lanes.warp_list)
        if wave.checker:
            wave.checker.tensor.finish(operation, lanes.warp_list)

    return whole_warp(ins, wait)


@instruction("tcgen05.fence::before_thread_sync", "tcgen05.fence::after_thread_sync")
def _fence(ins: Instruction) -> None:
    """These keep ptxas from moving code across a barrier. Nothing is moved here."""

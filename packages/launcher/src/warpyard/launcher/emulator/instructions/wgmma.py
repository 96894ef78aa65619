"""A warpgroup's asynchronous matrix multiplication."""

from functools import partial

import numpy as np

from ..accumulators import WGMMA
from ..addresses import SHARED_START
from ..decode import Instruction, instruction
from ..descriptors import matrix_pieces
from ..errors import Fault, Malformed, NotEmulated
from ..lanes import Lanes
from ..signals import Op
from ..threads import Wait, run_starts
from ..types import U64, Array, spread
from ..wave import Wave
from .matrix import ELEMENT_BITS, accumulate, dots, numbers, operand_tiles, register_type, shape_of, whole_warp


def _verify_unchanged(places: Array, data: Array, leaders: Array, line: int, wave: Wave) -> None:
    now = wave.shared.views[16].take(places >> 4)
    changed = (now.view(U64) != data.view(U64)).any(axis=1)
    if changed.any():
        message = "waited for a wgmma whose operand in shared memory was overwritten while it was in flight"
        raise Fault("async", f"{message}\n  the wgmma is{wave.where(line)}", leaders[changed.argmax()])


def _shared_operand(lanes: Lanes, descriptors: Array, rows: int, type_name: str, transposed: bool) -> Array:
    """Each warpgroup's matrix, as (warpgroups, rows, k)."""
    wave, leaders = lanes.wave, lanes.ids[::128]
    if len(descriptors) > 1:
        if (differs := descriptors.reshape(-1, 128) != descriptors[::128, None]).any():
            raise lanes.fault("divergence", "gave wgmma another descriptor than its warpgroup did", differs.argmax())
        descriptors = descriptors[::128]
    addresses = np.stack(
        [matrix_pieces(descriptor & ~(1 << 61), rows, transposed) for descriptor in descriptors.tolist()]
    )
    outside = (addresses < SHARED_START) | (addresses + 16 > SHARED_START + wave.shared.size)
    if outside.any():
        group, piece = np.argwhere(outside)[0]
        raise lanes.fault("bounds", wave.shared.outside(int(addresses[group, piece]), 16, False), 128 * group)
    places = addresses + lanes.shared_bases[::128, None]
    data = wave.shared.views[16].take(places >> 4)
    groups = wave.accumulators.committed.take(leaders >> 5) + 1
    if wave.checker and wave.checker.values.flipping:
        data = wave.checker.values.fetched.popleft()
    elif wave.checker and wave.shared.marks:
        wave.checker.shared.start_wgmma_read(leaders, places, groups)
        wave.checker.values.load(wave.shared.marks, leaders.repeat(places.shape[1]), places >> 4, data)
    else:
        wave.accumulators.on_completion.append(
            (leaders >> 5, groups, partial(_verify_unchanged, places, data, leaders, wave.line, wave))
        )
    elements = numbers(data, type_name)
    return elements.reshape(-1, 16, rows).transpose(0, 2, 1) if transposed else elements.reshape(len(data), rows, -1)


def _converge_warpgroups(lanes: Lanes) -> Wait | None:
    wave = lanes.wave
    firsts = lanes.warp_list - lanes.warp_list % (wave.stride // 32) % 4
    starts = run_starts(firsts)
    if lanes.count == 128 * len(starts):
        return None
    firsts = lanes.ids - lanes.ids % wave.stride % 128
    groups, group, sizes = np.unique(firsts, return_inverse=True, return_counts=True)
    for number, first in enumerate(groups):
        if first % wave.stride + 128 > wave.stride or not wave.running[first : first + 128].all():
            message = "ran a wgmma, which needs all 128 threads of its warpgroup, but some have exited or do not exist"
            raise lanes.fault("divergence", message, np.argmax(group == number))
    return Wait(sizes[group] < 128, lambda lane: "the rest of the warpgroup to reach this wgmma")


@instruction(WGMMA)
def _multiply(ins: Instruction) -> Op:
    m, n, k = shape_of(ins)
    ins.one_of("sync")
    ins.one_of("aligned")
    saturates = ins.flag("satfinite")
    if len(ins.types) != 3 or ins.type not in ("f16", "f32", "s32") or m != 64 or n % 8 or not 0 < n <= 256:
        raise NotEmulated
    d_type, a_type, b_type = ins.types
    if any(name in ("f64", "s4", "u4") or k * ELEMENT_BITS.get(name, 0) != 256 for name in (a_type, b_type)):
        raise NotEmulated
    a_in_registers = ins.text(1).startswith("{")
    ins.expect(4 if d_type == "s32" else 6 if k != 16 else 7 if a_in_registers else 8)
    count = n // (4 if d_type == "f16" else 2)
    old, new = ins.sources(0, register_type(d_type), count), ins.targets(0, register_type(d_type), count)
    keys = list(ins.defines)
    first_operand = len(ins.uses)
    a = ins.sources(1, "b32", 4) if a_in_registers else [ins.source(1, "b64")]
    ins.borrows = ins.uses[first_operand:] if a_in_registers else []
    keys += [~key for key in ins.borrows]
    b, keeps = ins.source(2, "b64"), ins.source(3, "pred")
    scales, flips = [ins.integer(text) for text in ins.operands[4:6]], [ins.integer(text) for text in ins.operands[6:]]
    if not set(scales) <= {1, -1} or not set(flips) <= {0, 1}:
        raise Malformed("wgmma's scales are 1 or -1, and its transposes 0 or 1")
    flip_a, flip_b = ([0, 0] + flips)[-2:]
    ins.may_wait = True

    def run(lanes: Lanes) -> Wait | None:
        if wait := _converge_warpgroups(lanes):
            return wait
        state = lanes.wave.accumulators
        if lanes.wave.clocks:
            lanes.wave.clocks.tick(lanes.warp_list)
        if a_in_registers:
            left = operand_tiles(lanes, a, 2, a_type).reshape(-1, 64, k)
        else:
            left = _shared_operand(lanes, a[0](lanes), 64, a_type, bool(flip_a))
        right = _shared_operand(lanes, b(lanes), n, b_type, bool(flip_b))
        product = dots(-left if scales.count(-1) == 1 else left, right)
        keep = keeps(lanes)
        before = [read(lanes) for read in old] if keep.any() else None
        if before and not keep.all():
            before = [np.where(spread(keep, lanes.count), value, 0) for value in before]
        for write, value in zip(
            new, accumulate(product.reshape(-1, 16, n), before, d_type, d_type, saturates), strict=True
        ):
            write(lanes, value)
        state.mark(lanes, keys, state.committed.take(lanes.warp_list) + 1)
        return None

    return run


@instruction("wgmma.fence")
def _fence(ins: Instruction) -> Op:
    return whole_warp(ins, lambda lanes: None)


@instruction("wgmma.commit_group")
def _commit(ins: Instruction) -> Op:
    def commit(lanes: Lanes) -> None:
        lanes.wave.accumulators.committed[lanes.warp_list] += 1

    return whole_warp(ins, commit)


@instruction("wgmma.wait_group")
def _wait(ins: Instruction) -> Op:
    allowed = ins.integer(0) % 2**32

    def wait(lanes: Lanes) -> None:
        state = lanes.wave.accumulators
        state.wait(lanes, allowed)
        if lanes.wave.checker:
            lanes.wave.checker.shared.finish_wgmma_reads(lanes.warp_list, state.completed.take(lanes.warp_list))

    return whole_warp(ins, wait)

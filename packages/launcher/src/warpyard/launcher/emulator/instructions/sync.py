"""Barriers, mbarriers and fences."""

import re

import numpy as np

from ..decode import Instruction, instruction
from ..errors import Malformed
from ..lanes import Lanes
from ..signals import Op
from ..threads import Wait
from ..types import U32, U64, spread
from .memory import reaches_whole_gpu

_ORDERING = re.compile(r"acquire|release|relaxed|cta|cluster|shared(::cta|::cluster)?")


@instruction("bar", "barrier")
def _block_barrier(ins: Instruction) -> list[Op]:
    ins.flag("cta")
    aligned, mode = ins.flag("aligned") or ins.name == "bar", ins.one_of("sync", "arrive", "red")
    reduces = mode == "red"
    ins.expect(*((3, 4) if reduces else (2,) if mode == "arrive" else (1, 2)))
    numbers = [ins.source(text, "u32") for text in (ins.operands[1:-1] if reduces else ins.operands)]
    vote = ins.source(ins.operands[-1], "pred") if reduces else None
    ins.may_wait = True

    def arrive(lanes: Lanes) -> str | None:
        name, count = numbers[0](lanes), numbers[1](lanes) if len(numbers) > 1 else None
        return lanes.wave.barriers.arrive(lanes, name, count, mode != "arrive", aligned, vote(lanes) if vote else None)

    def wait(lanes: Lanes) -> Wait | None:
        return lanes.wave.barriers.wait(lanes)

    if not reduces:
        return [arrive, wait] if mode == "sync" else [arrive]
    reduction = ins.one_of("popc", "and", "or")
    write = ins.target(0, "u32" if reduction == "popc" else "pred")

    def collect(lanes: Lanes) -> None:
        barriers = lanes.wave.barriers
        slots = barriers.slot.take(lanes.ids)
        votes = barriers.last_votes.take(slots)
        write(
            lanes, {"popc": votes.astype(U32), "or": votes > 0, "and": votes == barriers.last_voters[slots]}[reduction]
        )

    return [arrive, wait, collect]


@instruction("bar.warp.sync")
def _warp_barrier(ins: Instruction) -> list[Op]:
    members = ins.source(0, "b32")
    ins.may_wait = True
    return [
        lambda lanes: lanes.wave.barriers.arrive_warp(lanes, members(lanes)),
        lambda lanes: lanes.wave.barriers.wait_warp(lanes),
    ]


@instruction("barrier.cluster")
def _cluster_barrier(ins: Instruction) -> Op:
    ins.ignore(_ORDERING)
    ins.flag("aligned")
    if ins.one_of("arrive", "wait") == "arrive":
        return lambda lanes: lanes.wave.barriers.arrive_cluster(lanes)
    ins.may_wait = True
    return lambda lanes: lanes.wave.barriers.wait_cluster(lanes)


@instruction("fence", "membar")
def _fence(ins: Instruction) -> Op | None:
    """Memory is sequentially consistent here, so a fence only tells the checker what it has made visible."""
    orders_threads = "proxy" not in ins.modifiers
    orders_copies = any(word in ins.modifiers for word in ("async", "async::generic")) and "global" not in ins.modifiers
    whole_gpu = reaches_whole_gpu(ins)
    ins.modifiers.clear()

    def run(lanes: Lanes) -> None:
        if (clocks := lanes.wave.clocks) and orders_copies:
            clocks.fence_proxy(lanes.warp_list)
        elif clocks:
            clocks.fence(lanes.warp_list, whole_gpu)

    return run if orders_threads or orders_copies else None


@instruction("griddepcontrol")
def _dependent_launch(ins: Instruction) -> None:
    """Kernels run one after another, so the earlier grid is always complete."""
    ins.one_of("wait", "launch_dependents")


@instruction("setmaxnreg")
def _set_register_count(ins: Instruction) -> None:
    for choices in (("inc", "dec"), ("sync",), ("aligned",)):
        ins.one_of(*choices)
    if (count := ins.integer(0)) % 8 or not 24 <= count <= 256:
        raise Malformed(f"setmaxnreg takes a multiple of 8 from 24 to 256, not {count}")


@instruction("nanosleep")
def _sleep(ins: Instruction) -> Op:
    return lambda lanes: lanes.wave.poll()


@instruction("pmevent")
def _performance_event(ins: Instruction) -> None:
    ins.flag("mask")


@instruction("mbarrier.init")
def _initialise(ins: Instruction) -> Op:
    ins.ignore(_ORDERING)
    address, count = ins.address(0), ins.source(1, "u32")
    return lambda lanes: lanes.wave.mbarriers.initialise(lanes, address(lanes), count(lanes))


@instruction("mbarrier.inval")
def _invalidate(ins: Instruction) -> Op:
    ins.ignore(_ORDERING)
    address = ins.address(0)

    def run(lanes: Lanes) -> None:
        for place in lanes.wave.mbarriers.places(lanes, address(lanes)).tolist():
            lanes.wave.mbarriers.objects.pop(place, None)

    return run


@instruction("mbarrier.expect_tx", "mbarrier.complete_tx")
def _count_bytes(ins: Instruction) -> Op:
    ins.ignore(_ORDERING)
    address, count, sign = ins.address(0), ins.source(1, "u32"), 1 if ins.name.endswith("expect_tx") else -1

    def run(lanes: Lanes) -> None:
        counts = spread(count(lanes), lanes.count)
        for barrier, part in lanes.wave.mbarriers.runs(lanes, address(lanes)):
            lanes.wave.mbarriers.add_bytes(barrier, sign * int(counts[part].sum()))

    return run


@instruction("mbarrier.arrive", "mbarrier.arrive_drop")
def _arrive(ins: Instruction) -> Op:
    """The state that it returns holds the phase in its upper half, and the pending count in its lower."""
    ins.ignore(_ORDERING)
    ins.flag("noComplete")
    ins.expect(2, 3)
    expects, drops = ins.flag("expect_tx"), ins.name.endswith("drop")
    address, number = ins.address(1), ins.source(2 if len(ins.operands) == 3 else "1", "u32")
    write = ins.target(0, "b64")

    def run(lanes: Lanes) -> None:
        wave, numbers, states = lanes.wave, spread(number(lanes), lanes.count), np.empty(lanes.count, U64)
        for barrier, part in wave.mbarriers.runs(lanes, address(lanes)):
            total = int(numbers[part].sum())
            count = part.stop - part.start if expects else total
            while not barrier.pending and barrier.in_flight:
                barrier.in_flight.popleft()()
            states[part] = barrier.phase << 32 | barrier.pending
            barrier.bytes_pending += total * expects
            barrier.expected -= count * drops
            if wave.clocks:
                wave.clocks.release_to(barrier, lanes.warps[part])
            wave.mbarriers.arrive(barrier, count, lanes.ids[part.start])
        write(lanes, states)

    return run


@instruction("mbarrier.pending_count")
def _pending_count(ins: Instruction) -> Op:
    return ins.map(lambda state: state.astype(U32), "u32", "b64")


@instruction("mbarrier.test_wait", "mbarrier.try_wait")
def _wait(ins: Instruction) -> Op:
    """`try_wait` blocks, and reports failure only when nothing else in the wave can run."""
    ins.ignore(_ORDERING)
    ins.expect(3, 4)
    parity, blocks = ins.flag("parity"), ins.name.endswith("try_wait")
    address, token, write = ins.address(1), ins.source(2, "u32" if parity else "b64"), ins.target(0, "pred")
    ins.may_wait = blocks

    def run(lanes: Lanes) -> Wait | None:
        wave, at = lanes.wave, address(lanes)
        passed = wave.mbarriers.test(lanes, at, token(lanes), parity)
        if passed.all():
            passed = passed[:1]
        elif blocks and not wave.timed_out:

            def reason(lane: int) -> str:
                place = wave.mbarriers.places(lanes, at)[lanes.ids == lane][0]
                return wave.mbarriers.describe(wave.mbarriers.objects[place])

            return Wait(~passed, reason, times_out=True)
        else:
            wave.poll()
        write(lanes, passed)
        return None

    return run

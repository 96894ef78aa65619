"""Instructions in which the lanes of a warp exchange values."""

from collections.abc import Sequence

import numpy as np

from ..decode import Instruction, instruction
from ..errors import NotEmulated
from ..lanes import Lanes
from ..meetings import Exchange, Meeting
from ..signals import Op
from ..threads import Threads, Wait
from ..types import S32, U32, Array, spread

_LANES = np.arange(32, dtype=S32)


def _collective(ins: Instruction, exchange: Exchange, result: str, *types: str) -> Op:
    """`d|p, operands..., mask`. The exchange runs once all the lanes in the mask are present."""
    ins.one_of("sync")
    ins.expect(len(types) + 2)
    ins.may_wait = True
    readers = [ins.source(len(types) + 1, "b32"), *(ins.source(n, name) for n, name in enumerate(types, 1))]
    writers, opcode = [write for write in ins.target_pair(0, result) if write], ins.statement.opcode

    def run(lanes: Lanes) -> Wait | None:
        wave, operands = lanes.wave, [read(lanes) for read in readers]
        meeting = wave.meetings.get(opcode)
        if meeting and (served := meeting.served[lanes.ids]).any():
            if not served.all():
                return Wait(~served, lambda lane: "other lanes of the same warp", times_out=True)
            results: Sequence[Array] = meeting.leave(lanes)
        elif wait := wave.barriers.converge(lanes, operands[0]):
            if wave.timed_out:
                meeting = wave.meetings.setdefault(opcode, meeting or Meeting(wave.size))
                if together := meeting.join(lanes, operands, exchange):
                    wave.meetings_held += 1
                    if wave.clocks:
                        wave.clocks.tick(together.warp_list)
            return wait._replace(times_out=True)
        else:
            results = exchange(lanes, *operands)
            if meeting:
                meeting.waiting[lanes.ids] = False
        for write, value in zip(writers, results, strict=False):
            write(lanes, value)
        return None

    return run


def _by_warp(lanes: Threads, value: Array) -> Array:
    """A row of 32 for each warp, with zeros for lanes that are not here."""
    if lanes.whole_warps:
        return spread(value, lanes.count).reshape(-1, 32)
    table = np.zeros((len(lanes.warp_list), 32), value.dtype)
    table[lanes.warp_index, lanes.lane_numbers] = value
    return table


@instruction("shfl")
def _shuffle(ins: Instruction) -> Op:
    mode = ins.one_of("up", "down", "bfly", "idx")

    def shuffle(lanes: Threads, members: Array, value: Array, step: Array, bounds: Array) -> Sequence[Array]:
        regular = len(step) == len(bounds) == 1 and lanes.whole_warps
        own, step, segment = _LANES if regular else lanes.lane_numbers, step & 31, bounds >> 8 & 31
        first = own & segment
        edge = first | bounds & 31 & ~segment
        source = {"up": own - step, "down": own + step, "bfly": own ^ step, "idx": first | step & ~segment}[mode]
        valid = source >= edge if mode == "up" else source <= edge
        source = np.where(valid, source, own)
        if len(value) > 1:
            table = _by_warp(lanes, value)
            value = table.take(source, axis=1).reshape(-1) if regular else table[lanes.warp_index, source]
        return value, np.tile(valid, lanes.count // 32) if regular else valid

    return _collective(ins, shuffle, "b32", "b32", "s32", "s32")


@instruction("vote")
def _vote(ins: Instruction) -> Op:
    mode = ins.one_of("all", "any", "uni", "ballot")

    def vote(lanes: Threads, members: Array, value: Array) -> Sequence[Array]:
        voters = members & lanes.active_mask
        ballot = lanes.per_warp(np.bitwise_or, lanes.lane_bits * value) & voters
        every, some = ballot == voters, ballot != 0
        return [{"ballot": ballot, "all": every, "any": some, "uni": every | ~some}[mode]]

    return _collective(ins, vote, "b32" if mode == "ballot" else "pred", "pred")


@instruction("match")
def _match(ins: Instruction) -> Op:
    needs_all = ins.one_of("any", "all") == "all"

    def match(lanes: Threads, members: Array, value: Array) -> Sequence[Array]:
        voters = members & lanes.active_mask
        equal = _by_warp(lanes, value)[lanes.warp_index] == value[:, None]
        peers = np.packbits(equal, axis=1, bitorder="little").view(U32)[:, 0] & voters
        return voters * (peers == voters) if needs_all else peers, peers == voters

    return _collective(ins, match, "b32", ins.type)


_REDUCTIONS: dict[str, np.ufunc] = {
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}


@instruction("redux")
def _reduce(ins: Instruction) -> Op:
    name = ins.one_of(*_REDUCTIONS)
    reduction, absolute = _REDUCTIONS[name], ins.type == "f32" and ins.flag("abs")
    if ins.type not in ("u32", "s32", "b32") and (ins.type, name) not in (("f32", "min"), ("f32", "max")):
        raise NotEmulated
    if ins.type == "f32" and not ins.flag("NaN"):
        reduction = np.fmin if name == "min" else np.fmax

    def reduce(lanes: Threads, members: Array, value: Array) -> Sequence[Array]:
        value = np.abs(value) if absolute else value
        if len(members) == 1:
            return [lanes.per_warp(reduction, value)]
        teams, team = np.unique(lanes.warps << 32 | members, return_inverse=True)
        order = np.argsort(team, kind="stable")
        starts = np.searchsorted(team[order], np.arange(len(teams)))
        return [reduction.reduceat(spread(value, lanes.count)[order], starts, dtype=value.dtype).take(team)]

    return _collective(ins, reduce, ins.type, ins.type)


@instruction("elect")
def _elect(ins: Instruction) -> Op:
    def elect(lanes: Threads, members: Array) -> Sequence[Array]:
        voters = members & lanes.active_mask
        leader = voters & ~(voters - 1)
        return np.bitwise_count(leader - 1).astype(U32), leader == lanes.lane_bits

    return _collective(ins, elect, "u32")


@instruction("activemask")
def _active_mask(ins: Instruction) -> Op:
    write = ins.target(0, "b32")
    return lambda lanes: write(lanes, lanes.active_mask)

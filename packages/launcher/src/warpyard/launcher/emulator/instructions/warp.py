"""Instructions in which the lanes of a warp exchange values."""

from collections.abc import Callable

import numpy as np

from ..barriers import converge
from ..decode import Instruction, instruction
from ..errors import NotEmulated
from ..lanes import Lanes
from ..signals import Op, Wait
from ..types import S32, U32, Array, spread

_LANES = np.arange(32, dtype=S32)


def _collective(ins: Instruction, action: Callable[[Lanes, Array], None]) -> Op:
    """Runs `action` once all the lanes in the mask, which is the last operand, are present."""
    ins.one_of("sync")
    ins.may_wait = True
    read_members = ins.source(max(len(ins.operands) - 1, 1), "b32")

    def run(lanes: Lanes) -> Wait | None:
        members = read_members(lanes)
        return converge(lanes, members) or action(lanes, members)

    return run


def _by_warp(lanes: Lanes, value: Array) -> Array:
    """A row of 32 for each warp, with zeros for lanes that are not here."""
    if lanes.whole_warps:
        return spread(value, lanes.count).reshape(-1, 32)
    table = np.zeros((len(lanes.warp_list), 32), value.dtype)
    table[lanes.warp_index, lanes.lane_numbers] = value
    return table


@instruction("shfl")
def _shuffle(ins: Instruction) -> Op:
    mode = ins.one_of("up", "down", "bfly", "idx")
    ins.expect(5)
    read, read_lane, read_bounds = ins.source(1, "b32"), ins.source(2, "s32"), ins.source(3, "s32")
    write, write_valid = ins.target_pair(0, "b32")

    def shuffle(lanes: Lanes, members: Array) -> None:
        value, step, bounds = read(lanes), read_lane(lanes) & 31, read_bounds(lanes)
        regular = len(step) == len(bounds) == 1 and lanes.whole_warps
        own = _LANES if regular else lanes.lane_numbers
        segment = bounds >> 8 & 31
        first = own & segment
        edge = first | bounds & 31 & ~segment
        source = {"up": own - step, "down": own + step, "bfly": own ^ step, "idx": first | step & ~segment}[mode]
        valid = source >= edge if mode == "up" else source <= edge
        source = np.where(valid, source, own)
        if len(value) > 1:
            table = _by_warp(lanes, value)
            value = table.take(source, axis=1).reshape(-1) if regular else table[lanes.warp_index, source]
        write(lanes, value)
        if write_valid:
            write_valid(lanes, np.tile(valid, lanes.count // 32) if regular else valid)

    return _collective(ins, shuffle)


@instruction("vote")
def _vote(ins: Instruction) -> Op:
    mode = ins.one_of("all", "any", "uni", "ballot")
    ins.expect(3)
    read, write = ins.source(1, "pred"), ins.target(0, "b32" if mode == "ballot" else "pred")

    def vote(lanes: Lanes, members: Array) -> None:
        voters = members & lanes.active_mask
        ballot = lanes.per_warp(np.bitwise_or, lanes.lane_bits * read(lanes)) & voters
        every, some = ballot == voters, ballot != 0
        write(lanes, {"ballot": ballot, "all": every, "any": some, "uni": every | ~some}[mode])

    return _collective(ins, vote)


@instruction("match")
def _match(ins: Instruction) -> Op:
    needs_all = ins.one_of("any", "all") == "all"
    ins.expect(3)
    read, (write, write_agreed) = ins.source(1, ins.type), ins.target_pair(0, "b32")

    def match(lanes: Lanes, members: Array) -> None:
        value, voters = read(lanes), members & lanes.active_mask
        equal = _by_warp(lanes, value)[lanes.warp_index] == value[:, None]
        peers = np.packbits(equal, axis=1, bitorder="little").view(U32)[:, 0] & voters
        write(lanes, voters * (peers == voters) if needs_all else peers)
        if write_agreed:
            write_agreed(lanes, peers == voters)

    return _collective(ins, match)


_REDUCTIONS = {
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}


@instruction("redux")
def _reduce(ins: Instruction) -> Op:
    reduction = _REDUCTIONS[ins.one_of(*_REDUCTIONS)]
    if ins.type not in ("u32", "s32", "b32"):
        raise NotEmulated
    ins.expect(3)
    read, write = ins.source(1, ins.type), ins.target(0, ins.type)

    def reduce(lanes: Lanes, members: Array) -> None:
        value = spread(read(lanes), lanes.count)
        if len(members) == 1:
            return write(lanes, lanes.per_warp(reduction, value))
        teams, team = np.unique(lanes.warps << 32 | members, return_inverse=True)
        order = np.argsort(team, kind="stable")
        starts = np.searchsorted(team[order], np.arange(len(teams)))
        write(lanes, reduction.reduceat(value[order], starts, dtype=value.dtype).take(team))

    return _collective(ins, reduce)


@instruction("elect")
def _elect(ins: Instruction) -> Op:
    ins.expect(2)
    write, write_elected = ins.target_pair(0, "u32")

    def elect(lanes: Lanes, members: Array) -> None:
        voters = members & lanes.active_mask
        leader = voters & -voters
        write(lanes, np.bitwise_count(leader - 1).astype(U32))
        if write_elected:
            write_elected(lanes, leader == lanes.lane_bits)

    return _collective(ins, elect)


@instruction("activemask")
def _active_mask(ins: Instruction) -> Op:
    write = ins.target(0, "b32")
    return lambda lanes: write(lanes, lanes.active_mask)

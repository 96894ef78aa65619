"""Moves between registers, and conversions between kinds of address."""

import numpy as np

from ..addresses import LOCAL_WINDOW, OFFSET_MASK, RANK_SHIFT, SHARED_WINDOW, WINDOW_SHIFT
from ..decode import Instruction, instruction
from ..errors import Malformed, NotEmulated
from ..generic import parameter_address
from ..lanes import Lanes
from ..signals import Op
from ..types import TYPES, U32, U64, Array, columns, split_bits

_WINDOWS = {
    **dict.fromkeys(("global", "const", "param", "param::entry"), 0),
    **dict.fromkeys(("shared", "shared::cta", "shared::cluster"), SHARED_WINDOW),
    "local": LOCAL_WINDOW,
}


@instruction("mov")
def _move(ins: Instruction) -> Op:
    ins.expect(2)
    vector = ins.choice("v2", "v4")
    targets, sources, size = len(ins.elements(0)), len(ins.elements(1)), TYPES[ins.type].itemsize
    if vector or targets == sources:
        readers, writers = ins.sources(1, ins.type), ins.targets(0, ins.type, sources)
        if sources == 1:
            read, write = readers[0], writers[0]
            return lambda lanes: write(lanes, read(lanes))

        def copy(lanes: Lanes) -> None:
            for write, value in zip(writers, [read(lanes) for read in readers], strict=True):
                write(lanes, value)

        return copy
    count = max(targets, sources)
    if min(targets, sources) != 1 or count not in (2, 4) or count > size:
        raise Malformed(f"cannot move {sources} values into {targets} as .{ins.type}")
    part, whole = f"b{8 * size // count}", TYPES[ins.type]
    if targets == 1:
        readers, write = ins.sources(1, part), ins.target(0, ins.type)
        return lambda lanes: write(lanes, columns([read(lanes) for read in readers]).view(whole)[:, 0])
    read, writers = ins.source(1, ins.type), ins.targets(0, part)

    def unpack(lanes: Lanes) -> None:
        for write, value in zip(writers, split_bits(read(lanes), TYPES[part]).T, strict=True):
            write(lanes, value)

    return unpack


@instruction("cvta")
def _convert_address(ins: Instruction) -> Op:
    inwards, space = ins.flag("to"), ins.one_of(*_WINDOWS)
    window = _WINDOWS[space]
    if ins.type != "u64":
        raise NotEmulated
    if space.startswith("param") and not inwards and ins.code.function.is_entry:
        ins.expect(2)
        read, write = ins.source(1, "u64"), ins.target(0, "u64")
        return lambda lanes: write(lanes, parameter_address(lanes, read(lanes)))
    if not window:
        return ins.map(lambda a: a, "u64", "u64")
    return ins.map((lambda a: a - window) if inwards else (lambda a: a + window), "u64", "u64")


def _ranks(lanes: Lanes) -> Array:
    return (lanes.blocks % lanes.wave.launch.cluster_size).astype(U64)


@instruction("isspacep")
def _is_in_space(ins: Instruction) -> Op:
    space = ins.one_of(*_WINDOWS)
    ins.expect(2)
    read, write = ins.source(1, "u64"), ins.target(0, "pred")

    def run(lanes: Lanes) -> None:
        address, launch = read(lanes), lanes.wave.launch
        inside = address >> WINDOW_SHIFT == _WINDOWS[space] >> WINDOW_SHIFT
        if space in ("shared", "shared::cta"):
            inside = inside & (address >> RANK_SHIFT & 0xFF == _ranks(lanes))
        elif space in ("const", "param", "param::entry"):
            inside = np.zeros(len(address), bool)
            for variable, start in launch.addresses.items():
                if space.startswith(variable.space):
                    inside |= (address >= start) & (address < start + variable.size)
        write(lanes, inside)

    return run


def _address_type(ins: Instruction) -> str:
    ins.flag("shared::cluster")
    if ins.type not in ("u32", "u64"):
        raise NotEmulated
    return ins.type


@instruction("mapa")
def _map_to_block(ins: Instruction) -> Op:
    name = _address_type(ins)
    keep = ~np.array([0xFFFFFFFF ^ OFFSET_MASK], TYPES[name])
    return ins.map(lambda address, rank: address & keep | rank << RANK_SHIFT, name, name, "u32")


@instruction("getctarank")
def _rank_of_address(ins: Instruction) -> Op:
    return ins.map(lambda address: address.astype(U32) >> RANK_SHIFT, "u32", _address_type(ins))

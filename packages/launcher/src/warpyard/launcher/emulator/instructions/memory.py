"""Loads, stores and `cp.async`."""

import re
from collections.abc import Callable, Iterable

import numpy as np

from ..addresses import MAX_LOCAL, SHIFTS
from ..decode import Instruction, instruction
from ..errors import Malformed, NotEmulated
from ..generic import parameter_address, resolve
from ..lanes import Lanes
from ..signals import Op
from ..spaces import Space, check_alignment
from ..syntax import Variable
from ..types import TYPES, U8, UNSIGNED, Array, columns, spread

HINTS = re.compile(r"c[agsv]|lu|w[bt]|nc|weak|L[12]::\w+|cta|cluster|gpu|sys|mmio")
"""Cache hints and scopes. The emulator's memory is always coherent, so they change nothing."""
_SPACES = {
    **dict.fromkeys(("global", "const"), "global"),
    **dict.fromkeys(("shared", "shared::cta", "shared::cluster"), "shared"),
    **dict.fromkeys(("param", "param::entry", "param::func"), "param"),
    "local": "local",
}
Locator = Callable[[Lanes], Iterable[tuple[Space, Lanes, Array]]]


def drop_hints(ins: Instruction) -> None:
    if "L2::cache_hint" in ins.modifiers and ins.operands:
        ins.operands.pop()
    ins.ignore(HINTS)


def reaches_whole_gpu(ins: Instruction) -> bool:
    """Whether its scope is wider than a cluster. Ask before dropping the hints."""
    return not {"cta", "cluster"}.intersection(ins.modifiers)


def _variable_in(ins: Instruction, operand: int) -> Variable | None:
    return ins.variable(re.split(r"[-+\]]", ins.text(operand)[1:])[0].strip())


def locator(ins: Instruction, operand: int) -> Locator:
    """For an address operand: the spaces that it names, each with its lanes and their addresses."""
    space, address = _SPACES.get(ins.choice(*_SPACES), ""), ins.address(operand)
    if not space:
        if variable := _variable_in(ins, operand):
            space = _SPACES[variable.space]
        else:
            return lambda lanes: resolve(lanes, address(lanes))
    if space != "param":
        return lambda lanes: ((lanes.wave.space(space), lanes, address(lanes)),)
    if ins.code.function.is_entry and not _variable_in(ins, operand):
        return lambda lanes: ((lanes.wave.space("global"), lanes, parameter_address(lanes, address(lanes))),)

    def parameter(lanes: Lanes) -> Iterable[tuple[Space, Lanes, Array]]:
        at = address(lanes)  # a kernel's parameters are in host memory, and a call's are on the stack
        return ((lanes.wave.space("local" if 0 <= at[0] < MAX_LOCAL else "global"), lanes, at),)

    return parameter


def vector_width(ins: Instruction, most_bytes: int = 16) -> int:
    width = int(ins.choice("v2", "v4", "v8", default="v1")[1])
    if width * TYPES[ins.type].itemsize > most_bytes or ins.type == "pred":
        raise NotEmulated
    return width


def _load_bytes(space: Space, lanes: Lanes, address: Array, size: int, order: str) -> Array:
    """Blackwell's 32 bytes go as two halves."""
    if size <= 16:
        return space.load(lanes, address, size, order)
    check_alignment(lanes, address, size, "global")
    return columns([space.load(lanes, address + half, 16, order) for half in (0, 16)]).reshape(-1)


def _store_bytes(space: Space, lanes: Lanes, address: Array, values: Array, size: int, order: str) -> None:
    if size <= 16:
        return space.store(lanes, address, values.view(UNSIGNED[size]), order)
    check_alignment(lanes, address, size, "global")
    for half in (0, 1):
        space.store(lanes, address + 16 * half, values.view(UNSIGNED[16])[half::2], order)


@instruction("ld", "ldu")
def _load(ins: Instruction) -> Op:
    drop_hints(ins)
    ins.expect(2)
    width, carrier = vector_width(ins, 32), TYPES[ins.type]
    order, size = ins.choice("volatile", "relaxed", "acquire"), width * carrier.itemsize
    locate, writers = locator(ins, 1), ins.targets(0, ins.type, width)

    def run(lanes: Lanes) -> None:
        for space, part, address in locate(lanes):
            values = _load_bytes(space, part, address, size, order).view(carrier)
            if width == 1:
                writers[0](part, values)
            else:
                for write, value in zip(writers, values.reshape(-1, width).T.copy(), strict=True):
                    write(part, value)
            if order:
                lanes.wave.poll(space)

    return run


@instruction("st")
def _store(ins: Instruction) -> Op:
    whole_gpu = reaches_whole_gpu(ins)
    drop_hints(ins)
    ins.expect(2)
    width, order = vector_width(ins, 32), ins.choice("volatile", "relaxed", "release")
    size = width * TYPES[ins.type].itemsize
    locate, readers = locator(ins, 0), ins.sources(1, ins.type, width)

    def run(lanes: Lanes) -> None:
        if order == "release" and lanes.wave.clocks:
            lanes.wave.clocks.fence(lanes.warp_list, whole_gpu)
        for space, part, address in locate(lanes):
            values = columns([read(part) for read in readers]).reshape(-1) if width > 1 else readers[0](part)
            _store_bytes(space, part, address, values, size, order)

    return run


@instruction("st.bulk")
def _clear(ins: Instruction) -> Op:
    ins.flag("weak")
    ins.flag("shared::cta")
    ins.expect(3)
    address, size, zero = ins.address(0), ins.source(1, "u32"), np.zeros(1, UNSIGNED[8])

    def run(lanes: Lanes) -> None:
        sizes = spread(size(lanes), lanes.count)
        for offset in range(0, int(sizes.max()), 8):
            part = lanes.child(np.flatnonzero(sizes > offset))
            lanes.wave.shared.store(part, address(part) + offset, zero)

    return run


@instruction("prefetch", "prefetchu", "applypriority", "discard", "cp.async.bulk.prefetch")
def _cache_control(ins: Instruction) -> None:
    ins.modifiers.clear()


@instruction("createpolicy")
def _create_policy(ins: Instruction) -> Op:
    ins.modifiers.clear()
    write, policy = ins.target(0, "b64"), ins.source("0", "b64")
    return lambda lanes: write(lanes, policy(lanes))


@instruction("cp.async")
def _copy_async(ins: Instruction) -> Op:
    ins.one_of("shared", "shared::cta")
    ins.one_of("global")
    drop_hints(ins)
    ins.expect(3, 4)
    destination, source, size = ins.address(0), ins.address(1), ins.integer(2)
    if size not in (4, 8, 16):
        raise Malformed(f"cp.async copies 4, 8 or 16 bytes, not {size}")
    limit = ins.operands[3] if len(ins.operands) == 4 else str(size)
    key = ins.register(limit.lstrip("!"))
    ignores = key is not None and key & 7 == 0
    read_limit = ins.source(limit, "pred" if ignores else "u32")

    def run(lanes: Lanes) -> None:
        memory, address = lanes.wave.memory, spread(source(lanes), lanes.count)
        places = lanes.wave.shared.places(lanes, destination(lanes), size, True)
        lengths = ~read_limit(lanes) * size if ignores else read_limit(lanes)
        if (lengths == size).all():
            data = memory.views[size].take(memory.locate(lanes, address, size, False))
            if memory.checker:
                memory.checker.memory.copy(lanes.ids, address, size)
            lanes.wave.copies.start(lanes, places, data)
            return
        if lengths.max() > size:
            raise lanes.fault("bounds", f"asked cp.async for {lengths.max()} of {size} bytes", lengths.argmax())
        data = np.zeros(lanes.count, UNSIGNED[size])
        if len(used := np.flatnonzero(spread(lengths, lanes.count))):
            part, lengths = lanes.child(used), spread(lengths, lanes.count)[used].astype(np.int64)
            memory.check(part, address[used], lengths, False)
            check_alignment(part, address[used], size, "global")
            # An aligned piece that holds one allowed byte lies in a mapped page.
            pieces = memory.views[size].take((address[used] - memory.host.base) >> SHIFTS[size])
            if lengths.min() < size:
                pieces.view(U8).reshape(-1, size)[np.arange(size) >= lengths[:, None]] = 0
            data[used] = pieces
            if memory.checker:
                unit = int(np.gcd.reduce(lengths, initial=size))
                rows, offsets = np.nonzero(np.arange(0, size, unit) < lengths[:, None])
                memory.checker.memory.copy(part.ids[rows], address[used][rows] + offsets * unit, unit)
        lanes.wave.copies.start(lanes, places, data)

    return run


def _commit(lanes: Lanes) -> None:
    lanes.wave.copies.committed[lanes.ids] += 1


@instruction("cp.async.commit_group")
def _commit_group(ins: Instruction) -> Op:
    return _commit


@instruction("cp.async.wait_group")
def _wait_group(ins: Instruction) -> Op:
    allowed = ins.integer(0) % 2**32
    return lambda lanes: lanes.wave.copies.wait(lanes, allowed)


@instruction("cp.async.wait_all")
def _wait_all(ins: Instruction) -> list[Op]:
    return [_commit, lambda lanes: lanes.wave.copies.wait(lanes, 0)]


@instruction("cp.async.mbarrier.arrive")
def _arrive_when_copied(ins: Instruction) -> Op:
    ins.choice("shared", "shared::cta")
    counted, address = ins.flag("noinc"), ins.address(0)
    return lambda lanes: lanes.wave.copies.arrive_when_done(lanes, address(lanes), counted)

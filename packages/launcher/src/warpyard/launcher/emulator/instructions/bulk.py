"""Bulk asynchronous copies, with and without tensor maps, and asynchronous stores to other blocks."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from .. import floats
from ..addresses import OFFSET_MASK, RANK_SHIFT, SHARED_START, SHARED_WINDOW
from ..checker.values import Marked
from ..copies import Combine
from ..decode import Instruction, instruction, split_operands
from ..errors import Malformed
from ..generic import resolve
from ..lanes import Lanes
from ..signals import Op, Reader
from ..spaces import check_alignment
from ..tensor_maps import RECORD, TensorMap, decode_tensor_map, swizzle
from ..types import TYPES, UNSIGNED, Array, all_or_none, columns
from .atomic import OPERATIONS, number_type, update
from .memory import drop_hints, vector_width

_SPACES = ("global", "shared::cta", "shared::cluster", "shared")
_ON_MBARRIER = "mbarrier::complete_tx::bytes"
Box = tuple[TensorMap, list[int], Array]
"""A map, the corner of its box, and the offsets of the box's pieces in shared memory."""
_ELEMENT_NAMES = {"float16": "f16", "bfloat16": "bf16", "float32": "f32", "float64": "f64"}


def each_thread(action: Callable[[Lanes], None]) -> Op:
    def run(lanes: Lanes) -> None:
        for position in range(lanes.count):
            action(lanes.child(np.array([position])))

    return run


def multicast_ranks(thread: Lanes, mask: Reader) -> list[int]:
    ranks, size = int(mask(thread)[0]), thread.wave.launch.cluster_size
    if ranks >> size:
        raise thread.fault("bounds", f"multicast to the blocks {ranks:#b} in a cluster of {size}")
    return [rank for rank in range(size) if ranks >> rank & 1]


def _box_places(thread: Lanes, address: Array, offsets: Array, span: int, write: bool, alignment: int) -> Array:
    """The places of 16-byte pieces at `offsets` from a shared address."""
    shared = thread.wave.shared
    start = int(shared.places(thread, address, 16, write, alignment)[0])
    places = swizzle(start + offsets, span)
    if (last := int(places.max()) - (start - start % shared.stride)) + 16 > SHARED_START + shared.size:
        raise thread.fault("bounds", shared.outside(start % shared.stride, last + 16 - start % shared.stride, write))
    return places


def _byte_count(thread: Lanes, size: Reader) -> int:
    nbytes = int(size(thread)[0])
    if nbytes % 16:
        raise thread.fault("alignment", f"asked a bulk copy for {nbytes} bytes, which is not a multiple of 16")
    if nbytes > OFFSET_MASK:
        raise thread.fault("bounds", f"asked a bulk copy for {nbytes} bytes, more than shared memory holds")
    return nbytes


def _global_bytes(thread: Lanes, address: Array, nbytes: int, write: bool) -> Array:
    memory = thread.wave.memory
    memory.check(thread, address, nbytes, write)
    check_alignment(thread, address, 16, "global")
    return memory.host.read(int(address[0]), nbytes)


def _combiner(ins: Instruction, operation: str) -> Combine | None:
    if not operation:
        return None
    element = number_type(ins.type, operation)

    def combine(memory: Array, places: Array, data: Array) -> None:
        index = places[:, None] // element.itemsize + np.arange(data.itemsize // element.itemsize)
        update(memory.view(element), index.reshape(-1), operation, [data.view(element)])

    return combine


def _deliverer(ins: Instruction, position: int, combine: Combine | None = None) -> Callable[..., None]:
    """Sends data to operand 0, or to that address in each block of a multicast, reporting to operand `position`."""
    destination, barrier = ins.address(0), ins.address(position)
    mask = ins.source(position + 1, "b16") if ins.flag("multicast::cluster") else None
    in_pair = int(ins.choice("cta_group::1", "cta_group::2") == "cta_group::2")  # The mbarrier may be in either block.
    kind = "bulk reduction" if combine else "bulk copy"

    def receivers(thread: Lanes) -> Iterator[tuple[Array, Array]]:
        to, at = destination(thread), barrier(thread)
        if mask is None:
            yield to, at
            return
        for rank in multicast_ranks(thread, mask):
            signalled = rank & ~in_pair | at >> RANK_SHIFT & in_pair
            yield to & OFFSET_MASK | rank << RANK_SHIFT, at & OFFSET_MASK | signalled << RANK_SHIFT

    def deliver(
        thread: Lanes, data: Array, offsets: Array, span: int, alignment: int, marked: Marked | None = None
    ) -> None:
        wave, lane = thread.wave, int(thread.ids[0])
        pieces = data.reshape(-1).view(UNSIGNED[data.nbytes // len(offsets)])
        for to, at in receivers(thread):
            places = _box_places(thread, to, offsets, span, True, alignment)
            mbarrier = wave.mbarriers.find(int(wave.mbarriers.places(thread, at)[0]), lane)
            if (mbarrier.place // wave.shared.stride ^ int(places[0]) // wave.shared.stride) >> in_pair:
                owner = "its pair of blocks" if in_pair else "that block"
                raise thread.fault("barrier", f"had a copy into one block report to an mbarrier outside {owner}")
            wave.copies.start_load(thread.ids, places, pieces, mbarrier, combine, kind, marked)

    return deliver


def _combine(operation: str, type_name: str, destination: Array, data: Array) -> None:
    if not operation:
        destination[...] = data
        return
    element = number_type(type_name, operation)
    result = OPERATIONS[operation](destination.view(element), data.view(element))
    destination.view(element)[...] = floats.flush(result) if type_name == "f32" else result


def _pieces_of(window: Array) -> tuple[Array, int]:
    """The addresses of a view of global memory, in pieces of one size."""
    row = window.shape[-1] * window.itemsize
    size = math.gcd(row, 16)
    address = window.ctypes.data + np.arange(0, row, size)
    for count, stride in zip(window.shape[-2::-1], window.strides[-2::-1], strict=True):
        address = np.add.outer(np.arange(count) * stride, address)
    return address.reshape(-1), size


def _read_global(thread: Lanes, window: Array) -> Array:
    if checker := thread.wave.checker:
        checker.memory.copy(thread.ids, *_pieces_of(window))
    return window


def _start_store(
    thread: Lanes, places: Array, window: Array, inside: Callable[[Array], Array], operation: str, type_name: str
) -> None:
    """`inside` picks, from the bytes at `places`, what goes to the window of global memory."""
    wave, line = thread.wave, thread.wave.line
    checker, marks = wave.checker, wave.shared.marks
    if checker and marks and (marked := checker.values.marked(marks, thread.ids, places >> 4, 16)):
        origins = inside(marked[1].repeat(16 // window.itemsize)) * (inside(marked[0].view(window.dtype)) != 0)
        unwritten = origins.reshape(-1)
    else:
        unwritten = None

    def write(data: Array) -> None:
        old = window.copy() if checker else window
        _combine(operation, type_name, window, inside(data.view(window.dtype)))
        if checker:
            address, size = _pieces_of(window)
            before, after = (each.reshape(-1).view(UNSIGNED[size]) for each in (old, window.copy()))
            if operation:
                checker.memory.update(thread.ids, address, before, after, "reduction", None, line)
            else:
                checker.memory.store(thread.ids, address, before, after, line)

    wave.copies.start_store(int(thread.ids[0]), places, write)
    if checker and unwritten is not None:
        checker.values.refuse("copied {} to global memory", thread.ids, unwritten)


def _reduction(ins: Instruction) -> str:
    ins.flag("noftz")
    return ins.one_of("add", "min", "max", "inc", "dec", "and", "or", "xor") if "red" in ins.name else ""


@instruction("cp.async.bulk", "cp.reduce.async.bulk")
def _bulk_copy(ins: Instruction) -> Op:
    to, of, operation = ins.one_of(*_SPACES), ins.one_of(*_SPACES), _reduction(ins)
    drop_hints(ins)
    source, size = ins.address(1), ins.source(2, "u32")
    if to == "global":
        ins.one_of("bulk_group")
        destination, type_name = ins.address(0), ins.type if operation else "b8"
        number_type(type_name, operation)

        def store(thread: Lanes) -> None:
            if nbytes := _byte_count(thread, size):
                places = _box_places(thread, source(thread), np.arange(0, nbytes, 16), 0, False, 16)
                window = _global_bytes(thread, destination(thread), nbytes, True)
                _start_store(thread, places, window, lambda data: data, operation, type_name)

        return each_thread(store)
    ins.one_of(_ON_MBARRIER)
    deliver = _deliverer(ins, 3, _combiner(ins, operation))

    def load(thread: Lanes) -> None:
        if nbytes := _byte_count(thread, size):
            offsets, marked, wave = np.arange(0, nbytes, 16), None, thread.wave
            if of == "global":
                data = _read_global(thread, _global_bytes(thread, source(thread), nbytes, False)).copy()
            else:
                places = _box_places(thread, source(thread), offsets, 0, False, 16)
                if wave.checker and wave.shared.marks:
                    wave.checker.shared.read_for_other_block(thread.ids, places)
                    marked = wave.checker.values.marked(wave.shared.marks, thread.ids, places >> 4, 16)
                data = thread.wave.shared.views[16].take(places >> 4)
            deliver(thread, data, offsets, 0, 16, marked)

    return each_thread(load)


def _map_bytes(thread: Lanes, address: Array, write: bool) -> Array:
    """The 128 bytes of a tensor map at a generic address, in place."""
    ((space, _, at),) = resolve(thread, address)
    space.locate(thread, at + RECORD.itemsize - 16, 16, write)
    start = int(space.locate(thread, at, 16, write)[0]) * 16
    return space.views[1][start : start + RECORD.itemsize]


def _box_reader(ins: Instruction, position: int, rank: int) -> Callable[[Lanes], Iterator[Box]]:
    """Reads the operand `[map, {x, y, ...}]`. A gather or a scatter has an x and four y, each of a box of one row."""
    four_rows = ins.choice("tile", "tile::gather4", "tile::scatter4").endswith("4")
    parts = split_operands(ins.text(position)[1:-1])
    if len(parts) != 2:
        raise Malformed("expected [tensor map, {coordinates}]")
    address, coordinates = ins.address(f"[{parts[0]}]"), ins.sources(parts[1], "s32", 5 if four_rows else rank)

    def read(thread: Lanes) -> Iterator[Box]:
        check_alignment(thread, address(thread), 64, "tensor map")
        tensor_map = decode_tensor_map(_map_bytes(thread, address(thread), False).tobytes())
        if isinstance(tensor_map, str):
            raise thread.fault("tensor map", f"used a tensor map that {tensor_map}")
        if len(tensor_map.shape) != rank:
            raise thread.fault("tensor map", f"gave {rank} coordinates to a tensor map of rank {len(tensor_map.shape)}")
        corner = [int(coordinate(thread)[0]) for coordinate in coordinates]
        corner[0] >>= tensor_map.padded
        if corner[0] * tensor_map.itemsize % 16:
            message = f"started a box at the misaligned inner coordinate {corner[0]}: it must be a multiple of 16 bytes"
            raise thread.fault("alignment", message)
        if not four_rows:
            yield tensor_map, corner, tensor_map.offsets
            return
        if tensor_map.shape[1:] != [1]:
            raise thread.fault("tensor map", f"gathered or scattered with the box {tensor_map.shape}, not with one row")
        pitch = max(tensor_map.nbytes, tensor_map.fields.swizzle)
        for number, row in enumerate(corner[1:]):
            yield tensor_map, [corner[0], row], tensor_map.offsets + number * pitch

    return read


def _window(
    thread: Lanes, tensor_map: TensorMap, corner: list[int], write: bool
) -> tuple[Array, tuple[slice, ...]] | None:
    window = tensor_map.window(thread.wave.memory.host, corner, write)
    if isinstance(window, str):
        raise thread.fault("bounds", window)
    return window


@instruction("cp.async.bulk.tensor", "cp.reduce.async.bulk.tensor")
def _tensor_copy(ins: Instruction) -> Op:
    rank = int(ins.one_of("1d", "2d", "3d", "4d", "5d")[0])
    to, _, operation = ins.one_of(*_SPACES), ins.one_of(*_SPACES), _reduction(ins)
    drop_hints(ins)
    if to != "global":
        ins.one_of(_ON_MBARRIER)
        read_box, deliver = _box_reader(ins, 1, rank), _deliverer(ins, 2)

        def load(thread: Lanes) -> None:
            for tensor_map, corner, offsets in read_box(thread):
                box = tensor_map.blank()
                if window := _window(thread, tensor_map, corner, False):
                    box[window[1]] = _read_global(thread, window[0])
                deliver(thread, box, offsets, tensor_map.fields.swizzle, 128)

        return each_thread(load)
    ins.one_of("bulk_group")
    read_box, source = _box_reader(ins, 0, rank), ins.address(1)

    def store(thread: Lanes) -> None:
        for box in read_box(thread):
            store_box(thread, *box)

    def store_box(thread: Lanes, tensor_map: TensorMap, corner: list[int], offsets: Array) -> None:
        if tensor_map.padded:
            raise thread.fault(
                "tensor map", "stored through a tensor map of padded 4-bit elements, which can only load"
            )
        if min(corner) < 0:
            raise thread.fault("bounds", f"stored a box at {tuple(corner)}; a store's coordinates cannot be negative")
        places = _box_places(thread, source(thread), offsets, tensor_map.fields.swizzle, False, 128)
        window, name = _window(thread, tensor_map, corner, True), tensor_map.fields.dtype
        type_name = _ELEMENT_NAMES.get(name) or f"{'u' if name[0] == 'u' else 's'}{8 * tensor_map.itemsize}"
        if name in _ELEMENT_NAMES and operation not in ("", "add", "min", "max"):
            raise thread.fault("tensor map", f"asked for the reduction .{operation} of {name}")
        if window:
            view, inside, shape = *window, tensor_map.shape[::-1]
            _start_store(thread, places, view, lambda data: data.reshape(shape)[inside], operation, type_name)
        else:
            thread.wave.copies.start_store(int(thread.ids[0]), places, lambda data: None)

    return each_thread(store)


@instruction("cp.async.bulk.commit_group")
def _commit(ins: Instruction) -> Op:
    def run(lanes: Lanes) -> None:
        lanes.wave.copies.bulk_committed[lanes.ids] += 1

    return run


@instruction("cp.async.bulk.wait_group")
def _wait(ins: Instruction) -> Op:
    allowed, only_read = ins.integer(0) % 2**32, ins.flag("read")
    return lambda lanes: lanes.wave.copies.wait_bulk(lanes, allowed, only_read)


@instruction("st.async", "red.async")
def _store_async(ins: Instruction) -> Op:
    ins.flag("shared::cluster")
    ins.one_of(_ON_MBARRIER)
    drop_hints(ins)
    ins.flag("relaxed")
    width, combine = vector_width(ins), _combiner(ins, _reduction(ins))
    size = width * TYPES[ins.type].itemsize
    destination, readers, barrier = ins.address(0), ins.sources(1, ins.type, width), ins.address(2)

    def run(lanes: Lanes) -> None:
        wave = lanes.wave
        data = columns([read(lanes) for read in readers], lanes.count).view(UNSIGNED[size])[:, 0]
        places = wave.shared.places(lanes, destination(lanes), size, True)
        origins = wave.checker.values.origins if wave.checker else None
        for mbarrier, part in wave.mbarriers.runs(lanes, barrier(lanes)):
            ids = lanes.ids[part]
            marked = None if origins is None else (all_or_none(origins[ids] != 0, data.dtype), origins[ids])
            wave.copies.start_load(ids, places[part], data[part], mbarrier, combine, ins.name, marked)

    return run


@instruction("tensormap.replace")
def _replace_field(ins: Instruction) -> Op:
    ins.one_of("tile")
    ins.one_of("b1024")
    window = SHARED_WINDOW if ins.choice("global", "shared::cta") == "shared::cta" else 0
    name = ins.one_of(*RECORD.names or ())
    address, value = ins.address(0), ins.source(len(ins.operands) - 1, ins.type)
    ordinal = ins.integer(1) if RECORD[name].shape else ...
    if ordinal is not ... and not 0 <= ordinal < RECORD[name].shape[0]:
        raise Malformed(f"a tensor map has no {name} number {ordinal}")

    def replace(thread: Lanes) -> None:
        field = _map_bytes(thread, address(thread) | window, True).view(RECORD)[name]
        field[0, ordinal] = value(thread).astype(field.dtype)[0]

    return each_thread(replace)


@instruction("tensormap.cp_fenceproxy")
def _publish_map(ins: Instruction) -> Op:
    ins.modifiers.clear()
    destination, source = ins.address(0), ins.address(1)

    def run(lanes: Lanes) -> None:
        for position in lanes.warp_starts:
            thread = lanes.child(np.array([position]))
            _map_bytes(thread, destination(thread), True)[:] = _map_bytes(thread, source(thread) | SHARED_WINDOW, False)

    return run

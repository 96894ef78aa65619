"""The `tcgen05` instructions that one thread hands to the tensor core: products, copies and commits."""

import re
from collections.abc import Callable
from functools import partial

import numpy as np

from .. import floats
from ..addresses import OFFSET_MASK, RANK_SHIFT, SHARED_START
from ..decode import Instruction, instruction
from ..descriptors import has_swizzle_mode, matrix_pieces
from ..errors import Malformed, NotEmulated
from ..lanes import Lanes
from ..mbarriers import MBarrier
from ..signals import Op
from ..spaces import SharedSpace
from ..tensor_formats import KINDS, Product, decode_product, operand_numbers, spread_padded
from ..tensor_memory import KIND, LANES, TensorMemory, split_address
from ..types import F32, F64, S32, U8, U16, U32, Array, all_or_none
from ..wave import Wave
from .bulk import each_thread, multicast_ranks
from .matrix import dots
from .tensor_access import blocks_of, group_size

_HINTS = re.compile(r"collector::a::\w+")
_COPIES: dict[tuple[str, str], tuple[int, Callable[[Array], Array]]] = {
    ("128x256b", ""): (32, lambda lane: lane),
    ("128x128b", ""): (16, lambda lane: lane),
    ("64x128b", "warpx2::02_13"): (16, lambda lane: lane % 64),
    ("64x128b", "warpx2::01_23"): (16, lambda lane: lane % 32 + lane // 64 * 32),
    ("32x128b", "warpx4"): (16, lambda lane: lane % 32),
}
"""The bytes in a row, and the row that each lane of tensor memory gets."""
_PADDED = {"b6x16_p32": "e2m3", "b4x16_p64": "e2m1"}

Fetch = Callable[[], tuple[Array, Array | None]]
"""Reads an operand when the work is done. Gives its values, and the origins of those that are marked."""


def _fetcher(thread: Lanes, memory: SharedSpace | TensorMemory, index: Array, size: int) -> Fetch:
    """Of bytes, a row for each row of `index`."""
    checker, line = thread.wave.checker, thread.wave.line

    def fetch() -> tuple[Array, Array | None]:
        data = memory.views[size].take(index).view(U8)
        if checker and memory.marks:
            if marked := checker.values.marked(memory.marks, thread.ids, index.reshape(-1), size, line):
                return data, (marked[1].repeat(size) * (marked[0].view(U8) != 0)).reshape(data.shape)
        return data, None

    return fetch


def _shared_pieces(thread: Lanes, operation: str, block: int, descriptor: int, *layout: int) -> Fetch:
    wave = thread.wave
    if descriptor >> 46 & 7 != 1 or descriptor >> 52 & 0x1FF or not has_swizzle_mode(descriptor):
        raise thread.fault(KIND, f"gave tcgen05.{operation} the matrix descriptor {descriptor:#x}, which is not valid")
    address = matrix_pieces(descriptor, *layout)
    if (outside := (address < SHARED_START) | (address + 16 > SHARED_START + wave.shared.size)).any():
        raise thread.fault("bounds", wave.shared.outside(int(address[outside][0]), 16, False))
    places = address + block * wave.shared.stride
    if wave.checker:
        wave.checker.shared.start_tensor_read(thread.ids, places, f"started a tcgen05.{operation} that reads")
    return _fetcher(thread, wave.shared, places[:, None] >> 4, 16)


def _running_blocks(thread: Lanes, group: int) -> list[int]:
    blocks = blocks_of(thread, group)
    if not thread.wave.alive[blocks].all():
        raise thread.fault("bounds", "gave work to its pair of blocks, one of which has exited")
    return blocks


def _shared_matrix(thread: Lanes, block: int, descriptor: int, rows: int, product: Product, side: int) -> Fetch:
    """Of numbers, as (rows, k), and an origin for each row."""
    name, transposed = product.types[side], product.transposed[side]
    fetch = _shared_pieces(thread, "mma", block, descriptor, rows, transposed, max(32 // product.k, 1))

    def arranged(elements: Array) -> Array:
        return elements.reshape(product.k, -1).T[:rows] if transposed else elements.reshape(rows, -1)

    def matrix() -> tuple[Array, Array | None]:
        data, origins = fetch()
        if product.k == 32:
            data, origins = spread_padded(data, origins, name)
        if origins is not None:
            origins = arranged(origins.reshape(-1, max(32 // product.k, 1)).max(axis=1)).max(axis=1)
        return arranged(operand_numbers(data, name, product.k)), origins

    return matrix


def _tensor_matrix(thread: Lanes, block: int, address: int, rows: Array, product: Product) -> Fetch:
    row, column = split_address(address)
    at = block, row + rows, column + np.arange(8)
    thread.wave.tensor.locate("mma", False, int(thread.ids[0]), *at)
    fetch = _fetcher(thread, thread.wave.tensor, TensorMemory.index(*at), 4)

    def matrix() -> tuple[Array, Array | None]:
        data, origins = fetch()
        return operand_numbers(data, product.types[0], product.k), None if origins is None else origins.max(axis=1)

    return matrix


def _scales(thread: Lanes, block: int, address: int, product: Product, side: int) -> Fetch:
    """Of factors as (quarter, rows, k). Each quarter of the lanes has its own copy of them.

    Those of row r are bytes of the cell at lane r % 32 and column r // 32. A quarter needs all rows of B, and 32 of A.
    """
    quarter, rows = np.arange(4)[:, None], np.arange(product.n) if side else np.arange(LANES).reshape(4, 32)
    row, column = split_address(address)
    lanes, across = np.broadcast_arrays(row + 32 * quarter + rows % 32, column + rows // 32)
    thread.wave.tensor.locate("mma", False, int(thread.ids[0]), block, lanes.reshape(-1), across.reshape(-1))
    cells = TensorMemory.index(block, lanes.reshape(-1), across.reshape(-1, 1)).reshape(*lanes.shape, 1)
    fetch = _fetcher(thread, thread.wave.tensor, 4 * cells + product.scale_ids[side] + np.arange(product.scales), 1)

    def factors() -> tuple[Array, Array | None]:
        data, origins = fetch()
        values = floats.widen(data & 0x7F, "e4m3") if product.scale_type == "ue4m3" else floats.widen(data, "ue8m0")
        repeated = values.astype(F64).repeat(product.k // product.scales, axis=2)
        return repeated, None if origins is None else origins.max(axis=2)

    return factors


def _accumulate(old: Array | None, total: Array, product: Product, shift: int) -> Array:
    """The new cells. A float16 lies in the lower half of its cell."""
    if product.result == "s32":
        total = total.astype(np.int64) + (0 if old is None else old.view(S32))
        return (total.clip(-(2**31), 2**31 - 1) if product.saturates else total).astype(U32)
    if old is not None:
        before = floats.widen(old.astype(U16), "f16") if product.result == "f16" else old.view(F32)
        total = total + (before * 2.0**-shift if shift else before)
    return floats.narrow(total, "f16").astype(U32) if product.result == "f16" else total.astype(F32).view(U32)


def _multiply(
    wave: Wave, product: Product, index: Array, a: Fetch, b: list[Fetch], old: Fetch | None, scales: list[Fetch]
) -> None:
    """One block's part. Lanes fall into equal groups that each meet their own B: by its columns, or by its scales."""
    (left, left_origins), parts = a(), [fetch() for fetch in b]
    groups = product.n // index.shape[1]
    right = np.concatenate([numbers for numbers, _ in parts]).reshape(groups, -1, product.k)
    origins = [] if left_origins is None else [left_origins[:, None]]
    if any(marked is not None for _, marked in parts):
        both = [np.zeros(len(numbers), np.int64) if marked is None else marked for numbers, marked in parts]
        origins.append(np.concatenate(both).reshape(groups, -1).repeat(len(left) // groups, axis=0))
    left = left.reshape(4 if scales else groups, -1, product.k)
    if scales:
        (left_scales, left_origins), (right_scales, right_origins) = (fetch() for fetch in scales)
        left, right = left * left_scales, right * right_scales
        origins += [] if left_origins is None else [left_origins.reshape(-1, 1)]
        origins += [] if right_origins is None else [right_origins.repeat(32, axis=0)]
    total = dots(-left if product.negates else left, right).reshape(index.shape)
    before, old_origins = old() if old else (None, None)
    if old_origins is not None:
        origins.append(old_origins.reshape(*index.shape, 4)[..., : 2 if product.result == "f16" else 4].max(axis=2))
    cells = _accumulate(None if before is None else before.view(U32), total, product, product.shift)
    enabled, marked = product.enabled(index), None
    if origins:
        merged = np.maximum.reduce(np.broadcast_arrays(np.zeros_like(index), *origins))[enabled].reshape(-1)
        marked = all_or_none(merged != 0, U32), merged
    wave.tensor.put(index[enabled], cells[enabled], marked)


def _scales_in_a_row(ins: Instruction, kind: str) -> int:
    if not kind.startswith("mx"):
        return 0
    ins.one_of("block_scale")
    counts = {"scale_vec::1X": 1, "scale_vec::2X": 2, "scale_vec::4X": 4, "block16": 4, "block32": 0, "": 0}
    return counts[ins.choice(*counts)] or KINDS[kind][0] // 32


@instruction("tcgen05.mma")
def _product(ins: Instruction) -> Op:
    group, kind = group_size(ins), ins.one_of(*(f"kind::{name}" for name in KINDS)).removeprefix("kind::")
    scale_count = _scales_in_a_row(ins, kind)
    ins.ignore(_HINTS)
    if ins.modifiers:  # such as .sp and .ws, which have other operands
        raise NotEmulated
    ins.expect(5, 6, 7)
    a_in_tensor, rest = ins.text(1).startswith("["), ins.operands[4:]
    d, a = ins.address(0), ins.address(1) if a_in_tensor else ins.source(1, "b64")
    b, descriptor = ins.source(2, "b64"), ins.source(3, "b32")
    scales = [ins.address(rest.pop(0)) for _ in range(2 * bool(scale_count))]
    disabled = ins.sources(rest.pop(0), "b32", 4 * group) if rest and rest[0].startswith("{") else []
    if not rest:
        raise Malformed("tcgen05.mma needs a predicate that says whether to add to the result")
    adds, shift = ins.source(rest[0], "pred"), ins.integer(rest[1]) if rest[1:] else 0

    def issue(thread: Lanes) -> None:
        wave, blocks = thread.wave, _running_blocks(thread, group)
        product = decode_product(int(descriptor(thread)[0]), kind, group, scale_count)
        if isinstance(product, str):
            raise thread.fault(KIND, f"gave tcgen05.mma an instruction descriptor that {product}")
        lanes, rows, width = product.placement(group)
        row, column = split_address(int(d(thread)[0]))
        right = [_shared_matrix(thread, each, int(b(thread)[0]), product.n // group, product, 1) for each in blocks]
        for rank, block in enumerate(blocks):
            if a_in_tensor:
                left = _tensor_matrix(thread, block, int(a(thread)[0]), lanes, product)
            else:
                left = _rows_of(_shared_matrix(thread, block, int(a(thread)[0]), product.m // group, product, 0), rows)
            factors = [_scales(thread, block, int(at(thread)[0]), product, side) for side, at in enumerate(scales)]
            at = block, row + lanes, column + np.arange(width)
            wave.tensor.locate("mma", True, int(thread.ids[0]), *at)
            index = TensorMemory.index(*at)
            old = _fetcher(thread, wave.tensor, index, 4) if adds(thread)[0] else None
            masks = tuple(int(read(thread)[0]) for read in disabled[4 * rank : 4 * rank + 4])
            own = product._replace(shift=shift, disabled=masks)
            wave.tensor.issue(blocks[0], partial(_multiply, wave, own, index, left, right, old, factors))

    return each_thread(issue)


def _rows_of(fetch: Fetch, rows: Array) -> Fetch:
    def chosen() -> tuple[Array, Array | None]:
        values, origins = fetch()
        return values[rows], None if origins is None else origins[rows]

    return chosen


@instruction("tcgen05.cp")
def _copy(ins: Instruction) -> Op:
    """In a pair, each block copies from its own shared memory."""
    group = group_size(ins)
    form = ins.one_of(*(shape for shape, _ in _COPIES)), ins.choice(*(spread for _, spread in _COPIES))
    padded = _PADDED[ins.one_of(*_PADDED)] if ins.flag("b8x16") else ""
    if form not in _COPIES:
        raise Malformed(f"tcgen05.cp has no form .{'.'.join(form)}")
    ins.expect(2)
    address, descriptor, lanes = ins.address(0), ins.source(1, "b64"), np.arange(LANES)
    depth, rows = _COPIES[form][0], _COPIES[form][1](lanes)

    def copy(wave: Wave, index: Array, fetch: Fetch) -> None:
        data, origins = spread_padded(*fetch(), padded)
        marked = None
        if origins is not None:
            origins = origins.reshape(-1, depth)[rows].reshape(-1, 4)
            marked = all_or_none(origins.reshape(-1) != 0, U8).view(U32), origins.max(axis=1)
        wave.tensor.put(index, data.reshape(-1, depth)[rows].view(U32), marked)

    def issue(thread: Lanes) -> None:
        wave, blocks = thread.wave, _running_blocks(thread, group)
        row, column = split_address(int(address(thread)[0]))
        for block in blocks:
            fetch = _shared_pieces(
                thread, "cp", block, int(descriptor(thread)[0]), int(rows.max()) + 1, False, 1, depth
            )
            at = block, row + lanes, column + np.arange(depth // 4)
            wave.tensor.locate("cp", True, int(thread.ids[0]), *at)
            wave.tensor.issue(blocks[0], partial(copy, wave, TensorMemory.index(*at), fetch))

    return each_thread(issue)


@instruction("tcgen05.commit")
def _commit(ins: Instruction) -> Op:
    group, multicast = group_size(ins), ins.flag("multicast::cluster")
    ins.one_of("mbarrier::arrive::one")
    ins.flag("shared::cluster")
    ins.expect(1 + multicast)
    address, mask = ins.address(0), ins.source(1, "b16") if multicast else None

    def commit(thread: Lanes) -> None:
        wave, lane, at = thread.wave, int(thread.ids[0]), address(thread)
        block, issued = blocks_of(thread, group)[0], wave.tensor.issued

        def arrive(barrier: MBarrier) -> None:
            wave.tensor.complete(block, issued)
            if wave.clocks and times is not None:
                wave.clocks.hand_to(barrier, times)
            wave.mbarriers.arrive(barrier, 1, lane)

        times = wave.clocks.after_tensor_work(lane >> 5) if wave.clocks else None
        for to in [at & OFFSET_MASK | rank << RANK_SHIFT for rank in multicast_ranks(thread, mask)] if mask else [at]:
            barrier = wave.mbarriers.find(int(wave.mbarriers.places(thread, to)[0]), lane)
            barrier.in_flight.append(partial(arrive, barrier))

    return each_thread(commit)

"""A warp's matrix instructions: `mma.sync`, `ldmatrix`, `stmatrix` and `movmatrix`.

Every fragment is built of 8-row tiles in which lane l holds row l // 4, and the (l % 4)-th quarter of that row. For
m16n8k16, A's four registers are the tiles (rows 0-7, k 0-7), (rows 8-15, k 0-7), (rows 0-7, k 8-15) and (rows 8-15,
k 8-15), so lane 5 has A[1, 2:4] in its first register and A[9, 10:12] in its last. B is the same with n for rows.
"""

import re
from collections.abc import Callable

import numpy as np

from .. import floats
from ..decode import Instruction, instruction
from ..errors import NotEmulated
from ..lanes import Lanes
from ..signals import Op, Reader
from ..tensor_formats import unpack_padded
from ..threads import Wait
from ..types import B128, F32, F64, S8, S32, TYPES, U8, U16, U32, Array, split_bits, spread

ELEMENT_BITS = {"f16": 16, "bf16": 16, "tf32": 32, "e4m3": 8, "e5m2": 8, "s8": 8, "u8": 8, "s4": 4, "u4": 4, "f64": 64}
_SHAPE = re.compile(r"m(\d{1,2})n(\d{1,3})k(\d{1,3})")


def shape_of(ins: Instruction) -> tuple[int, int, int]:
    for modifier in ins.modifiers:
        if match := _SHAPE.fullmatch(modifier):
            ins.flag(modifier)
            return int(match[1]), int(match[2]), int(match[3])
    raise NotEmulated


def whole_warp(ins: Instruction, action: Callable[[Lanes], None]) -> Op:
    ins.one_of("sync")
    ins.flag("aligned")
    ins.may_wait = True

    def run(lanes: Lanes) -> Wait | None:
        if wait := lanes.wave.barriers.converge(lanes):
            return wait
        action(lanes)
        return None

    return run


def numbers(raw: Array, type_name: str) -> Array:
    """The elements packed along the last axis, as floats. Float32 holds sums of 8-bit products exactly."""
    if type_name in ("s4", "u4"):
        octets = raw.view(S8 if type_name == "s4" else U8)
        return np.stack([octets << 4 >> 4, octets >> 4], axis=-1).reshape(*raw.shape[:-1], -1).astype(F32)
    elements = raw.view(TYPES[type_name])
    return elements.astype(F32) if type_name in ("s8", "u8") else floats.widen(elements, type_name)


def operand_tiles(lanes: Lanes, readers: list[Reader], row_tiles: int, type_name: str) -> Array:
    """Each warp's matrix, as (warps, rows, k)."""
    values = [spread(read(lanes), lanes.count) for read in readers]
    raw = np.empty((lanes.count // 32, row_tiles, 8, len(values) // row_tiles, 4), values[0].dtype)
    for number, value in enumerate(values):
        raw[:, number % row_tiles, :, number // row_tiles] = value.reshape(-1, 8, 4)
    return numbers(raw.reshape(len(raw), 8 * row_tiles, -1), type_name)


def dots(left: Array, right: Array) -> Array:
    """Each row of `left` times each row of `right`. In float32, BLAS would round equal rows differently by place."""
    return np.matmul(left, right.transpose(0, 2, 1), dtype=F64)


def accumulate(product: Array, old: list[Array] | None, old_type: str, type_name: str, saturates: bool) -> Array:
    """Adds (warps, rows, n) to accumulator registers, and gives the new ones as rows."""
    warps, rows, n = product.shape
    tiles = product.reshape(warps, rows // 8, 8, n // 8, 4, 2)
    total: Array = tiles.transpose(3, 1, 5, 0, 2, 4).astype(F64 if type_name in ("s32", "f64") else F32, order="C")
    total = total.reshape(-1, 32 * warps)
    if old is not None and old_type == "f16":
        old = [floats.widen(half.astype(U16), "f16") for pair in old for half in (pair, pair >> 16)]
    for row, value in zip(total, old or (), strict=False):
        row += value
    if type_name == "s32":
        return (total.clip(-(2**31), 2**31 - 1) if saturates else total).astype(np.int64).astype(S32)
    if type_name == "f16":
        halves = floats.narrow(total, "f16").astype(U32)
        return halves[::2] | halves[1::2] << 16
    return total


def register_type(type_name: str) -> str:
    return type_name if type_name in ("f32", "s32", "f64") else "b32"


@instruction("mma")
def _multiply(ins: Instruction) -> Op:
    m, n, k = shape_of(ins)
    ins.one_of("row")
    ins.one_of("col")
    saturates = ins.flag("satfinite")
    ins.flag("rn")
    ins.expect(4)
    if len(ins.types) != 4 or m not in (8, 16) or n != 8:
        raise NotEmulated
    d_type, a_type, b_type, c_type = ins.types
    bits = ELEMENT_BITS.get(a_type, 0)
    k_tiles, rest = divmod(k * bits, 256 if a_type == "f64" else 128)
    if not k_tiles or rest or bits != ELEMENT_BITS.get(b_type) or not {d_type, c_type} <= {"f16", "f32", "s32", "f64"}:
        raise NotEmulated
    a, b = ins.sources(1, register_type(a_type), m // 8 * k_tiles), ins.sources(2, register_type(b_type), k_tiles)
    c = ins.sources(3, register_type(c_type), m // (8 if c_type == "f16" else 4))
    d = ins.targets(0, register_type(d_type), m // (8 if d_type == "f16" else 4))

    def multiply(lanes: Lanes) -> None:
        product = dots(operand_tiles(lanes, a, m // 8, a_type), operand_tiles(lanes, b, 1, b_type))
        for write, value in zip(
            d, accumulate(product, [read(lanes) for read in c], c_type, d_type, saturates), strict=True
        ):
            write(lanes, value)

    return whole_warp(ins, multiply)


def _transposed(tiles: Array) -> Array:
    """Transposes each 8x8 tile of 16-bit elements, and gives 32-bit words."""
    return np.ascontiguousarray(tiles.view(U16).reshape(-1, 8, 8).transpose(0, 2, 1)).view(U32)


def _turned_bytes(rows: Array) -> Array:
    """`.m16n16.trans`: lane l gets rows 4 (l % 4) to 4 (l % 4) + 3 of column l // 4, then of the column 8 further."""
    return np.ascontiguousarray(rows.view(U8).reshape(-1, 16, 16).transpose(0, 2, 1))


def _turned_pairs(words: Array) -> Array:
    """`.m16n8.trans`: lane l gives rows 2 (l % 4) and the next of column l // 4, then of the column 8 further."""
    return np.ascontiguousarray(words.view(U8).reshape(-1, 8, 4, 2, 2).transpose(0, 2, 4, 3, 1))


def _rearranger(ins: Instruction) -> tuple[int, Callable[[Array], Array]]:
    """The registers of one tile, and what turns its rows in memory into them, or for a store the reverse."""
    shape, transposes = ins.one_of("m8n8", "m16n16", "m8n16", "m16n8"), ins.flag("trans")
    width = int(ins.one_of("b4x16_p64", "b6x16_p32")[1]) if ins.flag("b8x16") else 8
    if shape == "m8n8" and ins.type == "b16":
        return 1, _transposed if transposes else np.asarray
    if (ins.name, shape, transposes, width) == ("stmatrix", "m16n8", True, 8):
        return 1, _turned_pairs
    if (ins.name, shape, transposes) not in (("ldmatrix", "m16n16", True), ("ldmatrix", "m8n16", False)):
        raise NotEmulated
    turn: Callable[[Array], Array] = _turned_bytes if transposes else np.asarray
    return 1 + transposes, lambda rows: turn(unpack_padded(split_bits(rows, U8), width))


@instruction("ldmatrix", "stmatrix")
def _load_or_store(ins: Instruction) -> Op:
    """Lanes 8i to 8i + 7 give the addresses of the rows that register i is made of."""
    ins.choice("shared", "shared::cta")
    ins.expect(2)
    registers, rearrange = _rearranger(ins)
    count, loads = registers * int(ins.one_of("x1", "x2", "x4")[1]), ins.name == "ldmatrix"
    read_address = ins.address(int(loads))
    writers, readers = (ins.targets(0, "b32", count), []) if loads else ([], ins.sources(1, "b32", count))

    def run(lanes: Lanes) -> None:
        wave = lanes.wave
        rows = lanes if count == 4 else lanes.child(np.flatnonzero(lanes.lane_numbers < 8 * count))
        if loads:
            words = rearrange(wave.shared.load(rows, read_address(rows), 16)).view(U32).reshape(-1, count, 32)
            for number, write in enumerate(writers):
                write(lanes, words[:, number].reshape(-1))
        else:
            words = np.stack([spread(read(lanes), lanes.count).reshape(-1, 32) for read in readers], axis=1)
            wave.shared.store(rows, read_address(rows), rearrange(words).reshape(-1).view(B128))
        if wave.clocks:
            wave.clocks.tick(lanes.warp_list)

    return whole_warp(ins, run)


@instruction("movmatrix")
def _transpose(ins: Instruction) -> Op:
    ins.one_of("m8n8")
    ins.one_of("trans")
    read, write = ins.source(1, "b32"), ins.target(0, "b32")
    return whole_warp(
        ins, lambda lanes: write(lanes, _transposed(np.ascontiguousarray(spread(read(lanes), lanes.count))).reshape(-1))
    )

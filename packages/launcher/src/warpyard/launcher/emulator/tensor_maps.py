"""Tensor maps: their 128 bytes, and the boxes that they describe. The encoding is the emulator's own."""

import math
from functools import lru_cache

import numpy as np

from warpyard.core import ArgumentError, TensorMapFields, UnsupportedError, dtype

from .regions import HostMemory
from .types import UNSIGNED, Array

ELEMENT_TYPES = (
    *("uint8", "uint16", "uint32", "int32", "uint64", "int64", "float16"),
    *("float32", "float32", "float64", "bfloat16", "float32", "float32"),
)
"""In the order of `tensormap.replace.elemtype`."""
_PADDED_NIBBLES = 14
"""The type whose 4-bit elements are loaded 16 at a time, into the first half of a piece of shared memory."""
SWIZZLES = (0, 32, 64, 128)
RECORD = np.dtype(
    {
        "names": [
            *("global_address", "global_stride", "global_dim", "box_dim", "element_stride"),
            *("rank", "elemtype", "interleave_layout", "swizzle_mode", "fill_mode"),
        ],
        "formats": ["u8", "4u8", "5u4", "5u4", "5u4", "u1", "u1", "u1", "u1", "u1"],
        "itemsize": 128,
    }
)
"""Fields are named as `tensormap.replace` names them; `rank` is one less than the number of axes."""
_NAN_FILL = 0x7FF7_7FF7_7FF7_7FF7


def encode_tensor_map(fields: TensorMapFields) -> bytes:
    if objection := fields.objection():
        raise ArgumentError(f"The tensor map {objection}.")
    if fields.interleave:
        raise UnsupportedError("The emulator does not run tensor maps with an interleaved layout.")
    element = dtype(fields.dtype)
    name = element.name if element.name in ELEMENT_TYPES else f"uint{8 * element.itemsize}"
    record, rank = np.zeros((), RECORD), len(fields.sizes)
    record["global_address"], record["rank"], record["elemtype"] = fields.address, rank - 1, ELEMENT_TYPES.index(name)
    record["global_stride"][: rank - 1] = fields.strides
    record["global_dim"][:rank] = [size % 2**32 for size in fields.sizes]
    record["box_dim"][:rank] = fields.box
    record["element_stride"][:rank] = fields.element_strides
    record["swizzle_mode"], record["fill_mode"] = SWIZZLES.index(fields.swizzle), fields.nan_fill
    return record.tobytes()


def swizzle(address: Array, span: int, phase: Array | int = 0) -> Array:
    """Where the hardware puts the 16-byte piece at `address`, in a pattern that is `span` bytes wide.

    The number of the 128-byte line is XORed into the number of the piece within it. With a span of 128, address
    0x190 is piece 1 of line 3, and moves to piece 1 ^ 3 = 2, at 0x1a0. Narrower spans use fewer bits of both.
    """
    return address ^ (((address >> 7) - phase & (span // 16 - 1)) << 4) if span else address


class TensorMap:
    """If `padded`, the fields count bytes where the kernel counts 4-bit elements."""

    def __init__(self, fields: TensorMapFields, padded: bool = False) -> None:
        self.fields, self.padded = fields, padded
        self.itemsize = dtype(fields.dtype).itemsize
        self.steps = (1, *fields.element_strides[1:])  # the hardware ignores the innermost
        self.shape = [-(-size // step) for size, step in zip(fields.box, self.steps, strict=True)]
        self.nbytes = math.prod(self.shape) * self.itemsize
        row = self.shape[0] * self.itemsize << padded
        rows = np.arange(math.prod(self.shape[1:])) * max(row, fields.swizzle)
        self.offsets = (rows[:, None] + np.arange(0, row, 16)).reshape(-1)
        """Of each 16-byte piece of the box in shared memory, before swizzling."""

    def blank(self) -> Array:
        fill = _NAN_FILL % 256**self.itemsize if self.fields.nan_fill else 0
        return np.full(self.shape[::-1], fill, UNSIGNED[self.itemsize])

    def window(self, host: HostMemory, corner: list[int], write: bool) -> tuple[Array, tuple[slice, ...]] | str | None:
        """The part of the tensor inside the box at `corner`, and where it lies in the box.

        None if they do not meet; a description of the fault if that part is not in the launch's memory.
        """
        strides = (self.itemsize, *self.fields.strides)
        address, inside, sizes = self.fields.address, [], list(self.fields.sizes)
        if write:  # the hardware stores whole 16-byte pieces, so it runs over the end of a ragged row
            sizes[0] += -sizes[0] % (16 // self.itemsize)
        for start, count, step, size, stride in zip(corner, self.shape, self.steps, sizes, strides, strict=True):
            low, high = max(0, -(start // step)), min(count, -((start - size) // step))
            if low >= high:
                return None
            inside.append(slice(low, high))
            address += (start + low * step) * stride
        shape = [part.stop - part.start for part in inside]
        jumps = [stride * step for stride, step in zip(strides, self.steps, strict=True)]
        span = sum((count - 1) * jump for count, jump in zip(shape, jumps, strict=True)) + self.itemsize
        if address + span >= 2**62:
            return f"used a tensor map that reaches the address {address + span:#x}, out of bounds"
        if host.objection(np.array([address]), span, write):
            rows = address + np.tensordot(jumps[1:], np.indices(shape[1:]), 1).reshape(-1).astype(np.int64)
            if objection := host.objection(rows, (shape[0] - 1) * jumps[0] + self.itemsize, write):
                ragged = sizes[0] != self.fields.sizes[0]
                return f"used a tensor map that {objection[1]}" + "; a store rounds rows up to 16 bytes" * ragged
        view = np.ndarray(shape[::-1], UNSIGNED[self.itemsize], host.views[1].data, address - host.base, jumps[::-1])
        return view, tuple(inside[::-1])


@lru_cache(256)
def decode_tensor_map(raw: bytes) -> TensorMap | str:
    """The map, or what is wrong with it."""
    record = np.frombuffer(bytearray(raw), RECORD)[0]
    if padded := bool(record["elemtype"] == _PADDED_NIBBLES):
        record["elemtype"] = ELEMENT_TYPES.index("uint8")
        for name in ("global_dim", "box_dim"):
            record[name][0] //= 2
    rank = int(record["rank"]) + 1
    known = record["elemtype"] < len(ELEMENT_TYPES) and record["swizzle_mode"] < len(SWIZZLES)
    if rank > 5 or not known or record["interleave_layout"]:
        return "was not made for the emulator"
    fields = TensorMapFields(
        address=int(record["global_address"]),
        dtype=ELEMENT_TYPES[record["elemtype"]],
        sizes=tuple(size or 2**32 for size in record["global_dim"][:rank].tolist()),
        strides=tuple(record["global_stride"][: rank - 1].tolist()),
        box=tuple(record["box_dim"][:rank].tolist()),
        element_strides=tuple(record["element_stride"][:rank].tolist()),
        swizzle=SWIZZLES[record["swizzle_mode"]],
        nan_fill=bool(record["fill_mode"]),
    )
    if math.prod(fields.box) > 2**22:
        return "has a box larger than shared memory"
    return fields.objection() or TensorMap(fields, padded)

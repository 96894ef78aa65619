"""What the instruction descriptor of a `tcgen05.mma` says, and how its operands are encoded."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from . import floats
from .types import F32, S8, TYPES, U8, U32, Array

_EIGHT_BITS = {0: "e4m3", 1: "e5m2", 3: "e2m3", 4: "e3m2", 5: "e2m1"}
KINDS: dict[str, tuple[int, dict[int, str], dict[int, str]]] = {
    "f16": (16, {0: "f16", 1: "bf16"}, {0: "f16", 1: "f32"}),
    "tf32": (8, {2: "tf32"}, {1: "f32"}),
    "f8f6f4": (32, _EIGHT_BITS, {0: "f16", 1: "f32"}),
    "i8": (32, {0: "u8", 1: "s8"}, {2: "s32"}),
    "mxf8f6f4": (32, _EIGHT_BITS, {1: "f32"}),
    "mxf4": (64, {1: "e2m1"}, {1: "f32"}),
    "mxf4nvf4": (64, {1: "e2m1"}, {1: "f32"}),
}
"""k, and the codes of the operands' types and of the result's."""
_NARROW_BITS = {"e2m1": 4, "e2m3": 6, "e3m2": 6}


class Product(NamedTuple):
    m: int
    n: int
    k: int
    types: tuple[str, str]
    result: str
    transposed: tuple[bool, bool]
    negates: bool
    saturates: bool
    scales: int
    """In each row of an operand."""
    scale_type: str
    scale_ids: tuple[int, int]
    """The first byte of a cell that holds them."""
    shift: int = 0
    """The old result is divided by two this many times."""
    disabled: tuple[int, ...] = ()
    """A bit for each lane that keeps its old result."""

    def placement(self, group: int) -> tuple[Array, Array, int]:
        """In one block: the lanes that hold the result, the row in each, and the number of columns.

        A block with 64 rows uses half of each warp's lanes. In a pair it uses all: the upper 64 hold the later columns.
        """
        rows = np.arange(self.m // group)
        if len(rows) == 128:
            return rows, rows, self.n
        if group == 1:
            return rows % 16 + rows // 16 * 32, rows, self.n
        return np.arange(128), np.tile(rows, 2), self.n // 2

    def enabled(self, index: Array) -> Array | slice:
        """Which rows of these cells get a result."""
        if not any(self.disabled):
            return slice(None)
        return np.unpackbits(np.array(self.disabled, U32).view(U8), bitorder="little")[index[:, 0] // 512 % 128] == 0


@lru_cache(1024)
def decode_product(descriptor: int, kind: str, group: int, scales: int) -> Product | str:
    """The product, or what is wrong with its descriptor."""

    def field(low: int, width: int = 1) -> int:
        return descriptor >> low & (1 << width) - 1

    k, operands, results = KINDS[kind]
    m, n, result = field(24, 5) << 4, field(17, 6) << 3, results.get(1 if scales else field(4, 2))
    a, b = operands.get(field(7, 3)), operands.get(field(10, 3))
    ids = (field(29, 2), field(4, 2)) if scales else (0, 0)
    if a is None or b is None or result is None or (kind == "f16" and (a != b or (a, result) == ("bf16", "f16"))):
        return f"has types that .kind::{kind} lacks: {descriptor:#x}"
    if m // group not in ((128,) if scales else (64, 128)) or not 0 < n <= 256 or n % (8 * group):
        return f"has the shape {m} x {n}, which .cta_group::{group}.kind::{kind} lacks"
    if field(2) or (scales and (field(31) or ids[0] % scales or ids[1] % scales)) or (k == 64 and field(15, 2)):
        return f"asks for sparsity, a depth, a transpose or a scale factor that this form lacks: {descriptor:#x}"
    transposed, negates = (bool(field(15)), bool(field(16))), field(13) != field(14)
    scale_type = "ue8m0" if field(23) else "ue4m3"
    return Product(m, n, k, (a, b), result, transposed, negates, bool(field(3)), scales, scale_type, ids)


def unpack_padded(pieces: Array, width: int) -> Array:
    """In shared memory, 16 narrow numbers are packed at the start of 16 bytes. This gives each a byte."""
    bits = np.unpackbits(pieces[:, : 2 * width], axis=1, bitorder="little").reshape(-1, 16, width)
    return np.packbits(bits, axis=2, bitorder="little")[..., 0]


def spread_padded(pieces: Array, origins: Array | None, name: str) -> tuple[Array, Array | None]:
    """As tensor memory has narrow floats: six bits lie at the bottom of their byte, and four in its middle."""
    if name not in _NARROW_BITS:
        return pieces, origins
    width = _NARROW_BITS[name]
    spread = unpack_padded(pieces, width) << 6 - width
    return spread, None if origins is None else origins[:, np.arange(16) * width // 8]


def operand_numbers(data: Array, name: str, k: int) -> Array:
    """Rows of bytes as float32."""
    if name in ("s8", "u8"):
        return data.view(S8 if name == "s8" else U8).astype(F32)
    if k == 64:
        data = np.stack([data, data >> 4], axis=-1).reshape(len(data), -1)
    elif name == "e2m1":
        data = data >> 2
    return floats.widen(data.view(TYPES[name]), name)

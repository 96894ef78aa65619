"""Sorting and choosing, written in terms of other instructions.

Elements become unsigned keys that order as they do, with NaN above every number. The element's index follows in the low
bits, so that no two keys are equal and ties go to the first: the float16 1.0 at place 5 of 256 is 0xBC00_05.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..codegen.values import from_bits, to_bits
from ..dtypes import DataType, boolean, int32, uint32, uint64
from ..program import Code, RegisterTensor, Scalar, ScriptError, checks, instruction, scalar
from .arithmetic import where
from .elementwise import elementwise, register_tensor
from .indexing import concat
from .reduce import reduce
from .shapes import flatten, reshape, squeeze


def _word(nbits: int) -> DataType:
    return uint32 if nbits <= 32 else uint64


def _ordered(value: Scalar, falling: bool, nan_first: bool) -> Scalar:
    dtype, word = value.dtype, _word(value.dtype.nbits)
    sign, ones = (scalar.const(number, word) for number in (1 << dtype.nbits - 1, (1 << dtype.nbits) - 1))
    key: Scalar = Code(f"(u{word.nbits}){to_bits(dtype, '{0}')}", word, value)
    if dtype.is_float():
        key = scalar.select(value == 0, sign, key ^ scalar.select(key >= sign, ones, sign))
        key = scalar.select(value != value, scalar.const(0, word) if nan_first else ones, key)
    elif dtype.kind == "int":
        key = key ^ sign
    return key ^ ones if falling else key


def _element(key: Scalar, dtype: DataType, falling: bool) -> Scalar:
    sign, ones = (scalar.const(number, key.dtype) for number in (1 << dtype.nbits - 1, (1 << dtype.nbits) - 1))
    key = key ^ ones if falling else key
    if dtype.kind in ("float", "int"):
        key = key ^ (scalar.select(key >= sign, sign, ones) if dtype.is_float() else sign)
    return Code(from_bits(dtype, "{0}"), dtype, key)


def _along(tile: RegisterTensor, axis: int, extent: int, dtype: DataType, init: Callable[[Scalar], Any]) -> Any:
    """A function of the place along `axis`, which broadcasts against `tile`."""
    shape = [extent if each == axis else 1 for each in range(tile.rank)]
    return register_tensor(dtype, shape, lambda *place: init(place[axis]))


class _Keys:
    """`tiles` has one tile of keys; or, where 64 bits leave no room for the indices, those as a second."""

    def __init__(self, x: Any, dim: Any, falling: bool, indexed: bool, nan_first: bool = False) -> None:
        self.dtype, self.falling = checks.tile(x).dtype, falling
        (self.axis,) = checks.axes(checks.integer(dim, "dim"), x.rank)
        self.count = x.shape[self.axis]
        self.shift = (self.count - 1).bit_length() if indexed and self.dtype.nbits <= 32 else 0
        word = _word(self.dtype.nbits + self.shift)

        def key(value: Scalar, place: Any = 0) -> Scalar:
            return scalar.cast(_ordered(value, falling, nan_first), word) << self.shift | scalar.cast(place, word)

        places = [_along(x, self.axis, self.count, uint32, lambda at: at)] if indexed else []
        if self.dtype.nbits <= 32:
            self.tiles = [elementwise(key, [x, *places])]
        else:
            self.tiles = [elementwise(key, [x]), *(elementwise(lambda _, at: at, [x, each]) for each in places)]

    def values(self) -> RegisterTensor:
        word = _word(self.dtype.nbits)
        return elementwise(
            lambda key: _element(scalar.cast(key >> self.shift, word), self.dtype, self.falling), self.tiles[:1]
        )

    def indices(self) -> RegisterTensor:
        mask = (1 << (self.count - 1).bit_length()) - 1
        return elementwise(lambda key: scalar.cast(key & mask, int32), self.tiles[-1:])

    def _least(self) -> list[RegisterTensor]:
        least = reduce("min", self.tiles[0], self.axis, True, None)
        others = (where(self.tiles[0] == least, each, _greatest(each)) for each in self.tiles[1:])
        return [least, *(reduce("min", each, self.axis, True, None) for each in others)]

    def keep_least(self, count: int) -> None:
        """One after another, unless a whole sort takes fewer exchanges."""
        levels = (self.count - 1).bit_length()
        if count > 1 and (len(self.tiles) > 1 or count > levels * (levels + 1) // 2):
            self.sort()
            return self._cut(count)
        found = self._least()
        if count > 1:
            places, least = _along(found[0], self.axis, count, int32, lambda at: at), found[0]
            for turn in range(1, count):
                self.tiles = [where(self.tiles[0] == least, _greatest(least), self.tiles[0])]
                (least,) = self._least()
                found = [where(places == turn, least, found[0])]
        self.tiles = found
        return None

    def _cut(self, count: int) -> None:
        if count < self.tiles[0].shape[self.axis]:
            self.tiles = [tile[(slice(None),) * self.axis + (slice(count),)] for tile in self.tiles]

    def sort(self) -> None:
        """A bitonic network. With an axis for each bit of the place, an exchange is a reduction along one of them."""
        axis, levels = self.axis, (self.count - 1).bit_length()
        before, after = self.tiles[0].shape[:axis], self.tiles[0].shape[axis + 1 :]
        if missing := (1 << levels) - self.count:
            fillers = [register_tensor(t.dtype, [*before, missing, *after], _greatest(t)) for t in self.tiles]
            self.tiles = [concat(pair, dim=axis) for pair in zip(self.tiles, fillers, strict=True)]
        tiles = [reshape(tile, [*before, *[2] * levels, *after]) for tile in self.tiles]
        for level in range(1, levels + 1):
            for bit in reversed(range(level)):
                falls = axis + levels - 1 - level if level < levels else None
                tiles = _exchanged(tiles, axis + levels - 1 - bit, falls)
        self.tiles = [reshape(tile, [*before, 1 << levels, *after]) for tile in tiles]
        self._cut(self.count)


def _greatest(tile: RegisterTensor) -> Scalar:
    return scalar.const(-1, tile.dtype)


def _exchanged(tiles: list[RegisterTensor], axis: int, falls: int | None) -> list[RegisterTensor]:
    """Each pair along `axis` in rising order, or in falling order where the place along `falls` is 1."""
    shape = [2 if each in (axis, falls) else 1 for each in range(tiles[0].rank)]
    upper = register_tensor(boolean, shape, lambda *at: at[axis] != (0 if falls is None else at[falls]))
    others = [tile ^ reduce("xor", tile, axis, True, None) for tile in tiles]
    below = others[0] < tiles[0]
    if len(tiles) > 1:
        below = below | ((others[0] == tiles[0]) & (others[1] < tiles[1]))
    takes = below != upper
    return [where(takes, other, tile) for other, tile in zip(others, tiles, strict=True)]


@instruction
def sort(x: Any, dim: int = -1, *, descending: bool = False) -> RegisterTensor:
    """The elements in order along `dim`. NaN counts as greater than every number, and -0.0 comes out as 0.0."""
    keys = _Keys(x, dim, descending, indexed=False)
    keys.sort()
    return keys.values()


@instruction
def argsort(x: Any, dim: int = -1, *, descending: bool = False) -> RegisterTensor:
    """The int32 indices that would `sort` the tile. Equal elements keep their order."""
    keys = _Keys(x, dim, descending, indexed=True)
    keys.sort()
    return keys.indices()


@instruction
def topk(x: Any, k: int, dim: int = -1, *, largest: bool = True) -> tuple[RegisterTensor, RegisterTensor]:
    """The `k` largest elements along `dim`, largest first, and their int32 indices. Of equal ones the first wins."""
    keys, count = _Keys(x, dim, largest, indexed=True), checks.integer(k, "k")
    if not 1 <= count <= keys.count:
        raise ScriptError(f"k must be from 1 to {keys.count} for {x!r}, not {count}")
    keys.keep_least(count)
    return keys.values(), keys.indices()


def _place_of_extreme(x: Any, dim: Any, keepdim: bool, largest: bool) -> RegisterTensor:
    keys = _Keys(flatten(x) if dim is None else x, dim or 0, largest, indexed=True, nan_first=not largest)
    keys.keep_least(1)
    if dim is None:
        return reshape(keys.indices(), [1] * x.rank * keepdim)
    return keys.indices() if keepdim else squeeze(keys.indices(), dim)


@instruction
def argmax(x: Any, dim: int | None = None, *, keepdim: bool = False) -> RegisterTensor:
    """The int32 index of the first greatest element, or first NaN, along `dim`; without `dim`, in the flat tile."""
    return _place_of_extreme(x, dim, keepdim, largest=True)


@instruction
def argmin(x: Any, dim: int | None = None, *, keepdim: bool = False) -> RegisterTensor:
    """The int32 index of the first least element, or first NaN, along `dim`; without `dim`, in the flat tile."""
    return _place_of_extreme(x, dim, keepdim, largest=False)

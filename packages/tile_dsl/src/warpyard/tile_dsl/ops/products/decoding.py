"""Turning packed units into tensor-core fragments, in about two instructions for two weights.

A masked integer code, read as a 16-bit float, is a subnormal: an exact, tiny multiple of the code. The stored scales
are as large as float16 allows, so one multiply-add centres and scales it, and rounds only once. With stored zero
points the centring is exact and comes first. A float code lands in the low exponent bits and needs only its scale.
8-bit fragments hold the centred codes alone. The power of two that remains in each case is `result_factor`, which is
applied to the finished sums.
"""

import operator
from collections.abc import Sequence
from functools import reduce

import numpy as np

from warpyard import core

from ...dtypes import DataType, bfloat16, float8_e4m3, float16, float32, int8, int32, uint16, uint32
from ...layout import RegisterLayout, spatial, wgmma_operand_layout
from ...program import RegisterTensor, SharedTensor
from ...surface import Class
from ..lowbit.assembly import CENTRED_STEP, table_power
from ..lowbit.fields import FRAGMENTS, SPREAD_CODES, Field, Move, fields, moves, widen
from ..lowbit.packing import LINE_WORDS, PLANE_LINES, UNIT_ROWS, Encoding
from .recipe import Recipe

_BYTES, _HALVES, _SIGNS = 0x01010101, 0x00010001, 0x80808080


def result_factor(encoding: Encoding) -> float:
    """What a decoded weight must be multiplied by, besides its row's gain."""
    if encoding.values is not None:
        return table_power(encoding.values)
    if encoding.dtype.is_float():
        return 2.0 ** ((encoding.activations or float16).bias - encoding.dtype.bias)
    if encoding.activations == int8:
        return 1.0 if encoding.has_zeros else 2.0 ** (encoding.dtype.nbits - 8)
    if encoding.activations is not None:
        return 1 / _least(float8_e4m3)
    return 1 / (_least(float16) if _is_fused(encoding) else CENTRED_STEP)


def _is_fused(encoding: Encoding) -> bool:
    return encoding.dtype.is_signed_integer() and not (encoding.has_zeros or encoding.wide_scales)


def _least(wide: DataType) -> float:
    return 2.0 ** (1 - wide.bias - wide.mantissa_nbits)


def _boost(encoding: Encoding, wide: DataType) -> float:
    """The factor on the scales that makes up for codes being smaller when read as `wide` than as float16."""
    if encoding.dtype.is_float():
        return 2.0 ** (wide.bias - float16.bias)
    return _least(float16) / _least(wide) if _is_fused(encoding) else 1.0


def _shifted(words: RegisterTensor, shift: int) -> RegisterTensor:
    return words << shift if shift > 0 else words >> -shift if shift else words


def _gathered(planes: Sequence[RegisterTensor], field: Field) -> RegisterTensor:
    """Words whose bytes each hold one code, among bits of others."""
    first, *rest = field.gather
    words = _shifted(planes[first.source], first.shift)
    for move in rest:
        words = words ^ (words ^ _shifted(planes[move.source], move.shift)) & move.mask * _BYTES
    return words


def _moved(words: RegisterTensor, steps: Sequence[Move], repeat: int) -> RegisterTensor:
    return reduce(operator.or_, (_shifted(words, move.shift) & move.mask * repeat for move in steps))


def _spread_codes(words: RegisterTensor, gathered: bool, byte: int, wide: DataType) -> RegisterTensor:
    """A pair of float4_e2m1 codes as `wide` floats.

    One multiplication makes the three shifts that the fourth code needs: its copies do not overlap, so nothing carries.
    """
    places, lowest = SPREAD_CODES[gathered, byte], wide.mantissa_nbits - 1
    if gathered and byte and wide == bfloat16:
        return (words >> 10 & 0b11011 * _HALVES) * (1 << 3 | 1 << 8 | 1 << 14) & 0x81C0 * _HALVES
    targets = lowest, lowest + 1, lowest + 2, 15
    return _moved(words, moves((0, bit, to) for bit, to in zip(places, targets, strict=True)), _HALVES)


def _table_words(values: tuple[float, ...], wide: DataType) -> list[list[int]]:
    """The low bytes of the sixteen values in four words, and the same for the high bytes."""
    halves = (np.array(values) / table_power(values)).astype(core.dtype(wide.name).numpy)
    return halves.view(np.uint8).reshape(16, 2).T.copy().view(np.uint32).tolist()


class Units(Class):
    """Reads `lines`, which holds a unit for each warp group: [turns, units, lines, words].

    Each thread takes two rows. They are neighbours in one unit, or with `recipe.halves` the same row of two units.
    """

    def __init__(self, lines: SharedTensor, recipe: Recipe, encoding: Encoding, planes: list[RegisterTensor] | None):
        self.lines, self.paired, self.encoding = lines, recipe.halves == 2, encoding
        turns, units = lines.shape[:2]
        self.count = turns * units
        shape = turns, units, PLANE_LINES, LINE_WORDS
        pairs, row, lane = [(4, 2, 2), (2, 2, 1), (4, 3, 8)], (2, 3, 1), (4, 3, 2)
        if encoding.direct:
            pairs, row, lane = [(4, 2, 2), (2, 3, 16), (4, 3, 4)], (2, 2, 1), (4, 3, 1)
        threads, slot = ([*pairs, row], (2, 1, 1)) if self.paired else ([(units, 1, 1), *pairs], row)
        self.by_word = RegisterLayout.from_digits(shape, [(turns, 0, 1), *threads, lane], [slot])
        rows = self.count * UNIT_ROWS
        self.by_row = wgmma_operand_layout(rows, 16, float16, self.count).reduce_to([rows, 1])
        starts = [plane * PLANE_LINES for plane in range(encoding.dtype.nbits)]
        self.planes = (
            planes
            if planes is not None
            else [self.load_shared(lines[:, :, at : at + PLANE_LINES], layout=self.by_word) for at in starts]
        )

    def table(self, name: str, group: int, dtype: DataType = float16) -> RegisterTensor:
        """A column with one number for each row."""
        return self.column(self.words(name, group), dtype)

    def column(self, words: RegisterTensor, dtype: DataType) -> RegisterTensor:
        return self.view(words, dtype=dtype, layout=self.by_row)

    def words(self, name: str, group: int) -> RegisterTensor:
        """The entries of a thread's two rows in a table. The threads that share rows read the same word."""
        line = self.lines[:, :, self.encoding.line(name) + group]
        (turns, units), flat = line.shape[:2], spatial(128 * self.count)
        if self.paired:
            layout = RegisterLayout.from_digits((turns, LINE_WORDS), [(turns, 0, 1), (32, 1, 1), (8, None, 0)], [])
            gate, up = [self.view(self.load_shared(line[:, half], layout=layout), layout=flat) for half in (0, 1)]
            halves = self.register_tensor(dtype=uint32, layout=flat, init=lambda at: 0x5410 + at // 4 % 2 * 0x2222)
            return self.permuted(gate, up, halves)
        threads = [(turns, 0, 1), (units, 1, 1), (LINE_WORDS, 2, 1), (4, None, 0)]
        return self.load_shared(line, layout=RegisterLayout.from_digits(line.shape, threads, []))

    def scales(self, group: int) -> RegisterTensor:
        """As float32."""
        if not self.encoding.wide_scales:
            return self.table("scales", group).to(float32)
        high, low = [self.table(name, group, uint16).to(uint32) for name in ("scales", "low_halves")]
        return self.view(high << 16 | low, dtype=float32)

    def permuted(self, low: object, high: object, selector: object) -> RegisterTensor:
        return self.inline_ptx("prmt.b32 $0, $1, $2, $3;", [low, high, selector], dtype=uint32)


class WideBand(Class):
    """64 rows for each warp group by 128 columns, as eight 16-bit fragments."""

    def __init__(self, units: Units, recipe: Recipe, encoding: Encoding):
        self.units, self.encoding, self.wide = units, encoding, recipe.dtype
        self.unscaled, groups, wide = recipe.scales_sums, list(range(encoding.groups)), recipe.dtype
        if self.unscaled:
            self.scales = [self.units.scales(group) for group in groups]
        elif wide == bfloat16:
            boost, narrowed = _boost(encoding, wide), [self.units.scales(group).to(wide) for group in groups]
            self.scales = [each * boost if boost > 1 else each for each in narrowed]
        else:
            self.scales = [self.units.table("scales", group) for group in groups]
        if encoding.has_zeros:
            # A zero point has at most 8 bits and no sign, so a shift makes it a bfloat16 with the same exponent field.
            shift, factor = float16.mantissa_nbits - wide.mantissa_nbits, 2.0 ** (wide.bias - float16.bias)
            words = [_shifted(self.units.words("zeros", group), -shift) for group in groups]
            self.offsets = [self.units.column(each, wide) * (-CENTRED_STEP * factor) for each in words]
        elif _is_fused(encoding):
            self.offsets = [each * (int(encoding.dtype.min_value) * _least(wide)) for each in self.scales]
        elif encoding.dtype.is_signed_integer():
            self.offsets = [int(encoding.dtype.min_value) * CENTRED_STEP] * len(groups)
        if encoding.has_remainders:
            steps = [self.units.table("remainders", group).to(float32) * -CENTRED_STEP for group in groups]
            scaled = steps if self.unscaled else [step * self.units.scales(at) for at, step in enumerate(steps)]
            self.remainders = [each.to(wide) for each in scaled]

    def fragment(self, index: int) -> RegisterTensor:
        """The weights of columns 16 * index onwards, as the A operand of a product."""
        encoding, wide, group = self.encoding, self.wide, index * self.encoding.groups // FRAGMENTS
        field, count = fields(encoding.dtype)[index], self.units.count
        if encoding.values is not None:
            halves = [self.looked_up(encoding.values, index, byte) for byte in (0, 1)]
        elif encoding.spread:
            halves = [_spread_codes(self.units.planes[index % 4], index >= 4, byte, wide) for byte in (0, 1)]
        else:
            words = _gathered(self.units.planes, field)
            halves = [_moved(words, widen(encoding.dtype, field, wide, byte), _HALVES) for byte in (0, 1)]
        codes = self.view(halves, dtype=wide, layout=wgmma_operand_layout(count * UNIT_ROWS, 16, wide, count))
        scales, place = self.scales[group], 2.0 ** -field.gathered[0]
        if _is_fused(encoding):
            return self.fma(codes, scales if place == 1 else scales * place, self.offsets[group])
        if encoding.dtype.is_integer() and encoding.values is None:
            codes = self.fma(codes, CENTRED_STEP / _least(wide) * place, self.offsets[group])
        if encoding.has_remainders:
            return codes + self.remainders[group] if self.unscaled else self.fma(codes, scales, self.remainders[group])
        return codes if self.unscaled else codes * scales

    def looked_up(self, values: tuple[float, ...], index: int, byte: int) -> RegisterTensor:
        """`prmt` picks four of eight bytes by four nibbles, so a table of sixteen takes two picks and a choice.

        A fragment and its neighbour share the picks, and the compiler makes them once.
        """
        permuted = self.units.permuted
        nibbles = permuted(self.units.planes[index // 2], 0, 0x4431 if byte else 0x4420)
        within, upper = nibbles & 0x7777, nibbles >> 1 & 0x4444 | 0x3210
        low, high = [
            permuted(permuted(a, b, within), permuted(c, d, within), upper)
            for a, b, c, d in _table_words(values, self.wide)
        ]
        return permuted(low, high, 0x7351 if index % 2 else 0x6240)


class ByteBand(Class):
    """The same rows as four 8-bit fragments. Within every 16, their columns lie as a thread's bytes do."""

    def __init__(self, units: Units, recipe: Recipe, encoding: Encoding):
        self.units, self.encoding, self.narrow = units, encoding, recipe.operand_type
        groups = list(range(encoding.groups))
        self.scales = [self.units.scales(group) for group in groups]
        if encoding.has_zeros:
            columns = [self.units.table("zeros", group).to(int32) * _BYTES for group in groups]
            self.zeros = [self.view(each, dtype=uint32, layout=self.units.by_word) for each in columns]
        else:
            self.zeros = [_BYTES << encoding.dtype.nbits - 1] * len(groups)

    def fragment(self, index: int) -> RegisterTensor:
        """The codes of columns 32 * index onwards, less their zero points."""
        halves, count = [self.centred(2 * index + half) for half in (0, 1)], self.units.count
        layout = wgmma_operand_layout(count * UNIT_ROWS, 32, self.narrow, count)
        return self.view(halves, dtype=self.narrow, layout=layout)

    def centred(self, index: int) -> RegisterTensor:
        dtype, zeros = self.encoding.dtype, self.zeros[index * self.encoding.groups // FRAGMENTS]
        field, mask = fields(dtype)[index], (1 << dtype.nbits) - 1
        words = _gathered(self.units.planes, field)
        if dtype.is_float():
            lowest = 3 - dtype.mantissa_nbits
            places = (*range(lowest, lowest + dtype.nbits - 1), 7)
            return _moved(words, moves([(0, bit, to) for bit, to in zip(field.gathered, places, strict=True)]), _BYTES)
        if self.narrow == int8 and not self.encoding.has_zeros:
            return _shifted(words, 7 - field.gathered[-1]) & (mask << 8 - dtype.nbits) * _BYTES ^ _SIGNS
        codes = _shifted(words, -field.gathered[0]) & mask * _BYTES
        if self.narrow == int8:
            return codes + (_SIGNS - zeros) ^ _SIGNS  # Counted from 128, no byte borrows from the next.
        # Up to 16, a float8_e4m3 counts in equal steps, so it is the sign and the magnitude of the difference.
        if self.encoding.has_zeros:
            return self.distances(codes, zeros) | (_SIGNS + zeros) - codes & _SIGNS
        # A code whose top bit is clear is negative. Measured from a centre that is 128 higher, it gains its sign.
        return self.distances(codes, ~_shifted(words, 7 - field.gathered[-1]) & _SIGNS | zeros)

    def distances(self, codes: RegisterTensor, centres: object) -> RegisterTensor:
        return self.inline_ptx("vabsdiff4.u32.u32.u32 $0, $1, $2, $3;", [codes, centres, 0], dtype=uint32)


class PlainBand(Class):
    """16-bit weights, from [turns, halves, rows, 128]. A thread takes the same two rows as it does of packed ones."""

    def __init__(self, rows: SharedTensor):
        self.rows = rows

    def fragment(self, index: int) -> RegisterTensor:
        part = self.rows[:, :, :, 16 * index : 16 * index + 16]
        turns, halves, rows = part.shape[:3]
        pairs, other = ((rows, 2, 1), (2, 1, 1)) if halves == 2 else ((rows // 2, 2, 2), (2, 2, 1))
        threads, slots = [(turns, 0, 1), pairs, (4, 3, 2)], [(2, 3, 8), other, (2, 3, 1)]
        loaded = self.load_shared(part, layout=RegisterLayout.from_digits(part.shape, threads, slots))
        total = turns * halves * rows
        return self.view(loaded, layout=wgmma_operand_layout(total, 16, part.dtype, total // UNIT_ROWS))

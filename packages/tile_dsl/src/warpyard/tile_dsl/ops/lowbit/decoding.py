"""Turning packed units into tensor-core fragments, in about two instructions for two weights.

A masked integer code, read as a 16-bit float, is a subnormal: an exact, tiny multiple of the code. The stored scales
are as large as float16 allows, so one multiply-add centres and scales it, and rounds only once. With stored zero
points the centring is exact and comes first. A float code lands in the low exponent bits and needs only its scale.
The power of two that remains is `result_factor`, which is applied to the finished sums.
"""

import operator
from collections.abc import Sequence
from functools import reduce

from ...dtypes import DataType, bfloat16, float16, float32
from ...layout import RegisterLayout, spatial, wgmma_operand_layout
from ...program import RegisterTensor, SharedTensor
from ...surface import Class
from .fields import FRAGMENTS, Field, Move, fields, widen
from .packing import LINE_WORDS, PLANE_LINES, UNIT_ROWS, Encoding

_CENTRED_STEP = 2.0**-9
"""The value of one step of a code once its zero point is gone: 256 steps times the largest scale fit float16."""


def result_factor(encoding: Encoding) -> float:
    """What a decoded weight must be multiplied by, besides its row's gain."""
    if encoding.dtype.is_float():
        return 2.0 ** (float16.bias - encoding.dtype.bias)
    return 1 / (_CENTRED_STEP if encoding.has_zeros else _least(float16))


def _least(wide: DataType) -> float:
    return 2.0 ** (1 - wide.bias - wide.mantissa_nbits)


def _boost(encoding: Encoding, wide: DataType) -> float:
    """The factor on the scales that makes up for codes being smaller when read as `wide` than as float16."""
    if encoding.has_zeros:
        return 1.0
    return 2.0 ** (wide.bias - float16.bias) if encoding.dtype.is_float() else _least(float16) / _least(wide)


def _shifted(words: RegisterTensor, move: Move) -> RegisterTensor:
    return words << move.shift if move.shift > 0 else words >> -move.shift if move.shift else words


def _gathered(planes: Sequence[RegisterTensor], field: Field) -> RegisterTensor:
    """Words whose bytes each hold one code, among bits of others."""
    first, *rest = field.gather
    words = _shifted(planes[first.source], first)
    for move in rest:
        words = words ^ (words ^ _shifted(planes[move.source], move)) & move.mask * 0x01010101
    return words


def _widened(words: RegisterTensor, moves: Sequence[Move]) -> RegisterTensor:
    return reduce(operator.or_, (_shifted(words, move) & move.mask * 0x10001 for move in moves))


class Band(Class):
    """64 rows for each warp group by 128 columns, read from `lines`, which holds one unit per warp group."""

    def __init__(self, lines: SharedTensor, encoding: Encoding, wide: DataType):
        self.encoding, self.wide, self.warp_groups = encoding, wide, lines.shape[0]
        stored = [self.table(lines, encoding.scales_line + group) for group in range(encoding.groups)]
        if wide == bfloat16:
            self.scales = [(each.to(float32) * _boost(encoding, wide)).to(wide) for each in stored]
        else:
            self.scales = stored
        if encoding.has_zeros:
            zeros = [self.table(lines, encoding.zeros_line + group) for group in range(encoding.groups)]
            self.offsets = [each.to(wide) * -_CENTRED_STEP for each in zeros]
        elif encoding.dtype.is_integer():
            self.offsets = [each * (int(encoding.dtype.min_value) * _least(wide)) for each in self.scales]
        pairs = spatial(self.warp_groups, PLANE_LINES, LINE_WORDS // 2).local(1, 1, 2)
        starts = [plane * PLANE_LINES for plane in range(encoding.dtype.nbits)]
        self.planes = [self.load_shared(lines[:, start : start + PLANE_LINES], layout=pairs) for start in starts]

    def table(self, lines: SharedTensor, line: int) -> RegisterTensor:
        """A column with one number for each row. The four threads that share two rows read the same word."""
        count = self.warp_groups
        by_word = RegisterLayout.from_digits((count, LINE_WORDS), [(count, 0, 1), (LINE_WORDS, 1, 1), (4, None, 0)], [])
        by_row = wgmma_operand_layout(count * UNIT_ROWS, 16, float16, count).reduce_to([count * UNIT_ROWS, 1])
        return self.view(self.load_shared(lines[:, line], layout=by_word), dtype=float16, layout=by_row)

    def fragment(self, index: int) -> RegisterTensor:
        """The weights of columns 16 * index onwards, as the A operand of a product."""
        narrow, wide, group = self.encoding.dtype, self.wide, index * self.encoding.groups // FRAGMENTS
        field = fields(narrow)[index]
        words = _gathered(self.planes, field)
        halves = [_widened(words, widen(narrow, field, wide, byte)) for byte in (0, 1)]
        operand = wgmma_operand_layout(self.warp_groups * UNIT_ROWS, 16, wide, self.warp_groups)
        codes, place = self.view(halves, dtype=wide, layout=operand), 2.0 ** -field.gathered[0]
        if narrow.is_float():
            weights = codes * self.scales[group]
        elif self.encoding.has_zeros:
            weights = self.fma(codes, _CENTRED_STEP / _least(wide) * place, self.offsets[group]) * self.scales[group]
        else:
            weights = self.fma(
                codes, self.scales[group] if place == 1 else self.scales[group] * place, self.offsets[group]
            )
        return weights

"""The kernel that prepares a product's input, a row in each block.

It moves the row to its expert's run, puts its columns in the weight's order, and rounds it to 8 bits: any of these.
"""

# mypy: disable-error-code="valid-type, operator"

from typing import Any

from ...dtypes import DataType, float32, int8, int32, uint16, uint32, void_p
from ...layout import RegisterLayout, spatial
from ...program import GlobalTensor, RegisterTensor
from ...surface import Script
from ...utils import cdiv
from .routing import place_of
from .tokens import Starts

LONGEST_SPAN = 16384
_LEAST_PEAK = 2.0**-101
"""A row's scale is never so small that its reciprocal overflows."""


def span_for(k: int) -> int:
    """The columns that a block takes at a time."""
    return min(cdiv(k, 1024) * 1024 if k <= 4096 else cdiv(k, 4096) * 4096, LONGEST_SPAN)


class Staging(Script):
    do_not_specialise = ("rows", "order", "starts", "chosen", "ranks", "scales")

    def __init__(
        self,
        dtype: DataType,
        narrow: DataType | None,
        span: int,
        has_order: bool,
        experts: int,
        index_type: DataType,
        top_k: int,
        dependent: bool,
    ) -> None:
        """With `top_k`, row r is token r // top_k, and goes where routing put it; `index_type` is that of `chosen`.
        Without, rows stay in place, and it is that of `starts`.
        """
        super().__init__()
        self.dtype, self.narrow, self.span, self.has_order = dtype, narrow, span, has_order
        self.experts, self.index_type, self.top_k, self.overlaps = experts, index_type, top_k, dependent
        self.threads = span // 32 if span <= 8192 else span // 64
        turns = span // 16 // self.threads
        threads, runs = [(self.threads, 0, 16)], [(turns, 0, 16 * self.threads)]
        self.by_run = RegisterLayout.from_digits((span,), threads, [*runs, (16, 0, 1)])
        self.as_packed = RegisterLayout.from_digits((span,), threads, [*runs, (4, 0, 2), (2, 0, 1), (2, 0, 8)])
        if narrow is None:
            self.by_run = RegisterLayout.from_digits((2 * turns,), [], [(2 * turns, 0, 1)]) * spatial(
                self.threads
            ).local(8)

    def __call__(
        self,
        x: void_p,
        order: void_p,
        starts: void_p,
        chosen: void_p,
        ranks: void_p,
        out: void_p,
        scales: void_p,
        rows: int32,
        k: int32,
    ) -> None:
        self.attrs.blocks, self.attrs.warps = rows, self.threads // 32
        self.attrs.dependent_launch = self.overlaps
        self.dependent.launch()
        self.dependent.wait()
        row = self.blockIdx.x
        if self.top_k:
            expert, place = place_of(self, chosen, starts, ranks, row, rows)
        elif self.experts and self.has_order:
            ends = Starts(starts, self.index_type, self.experts, rows).runs()[1]
            expert, place = min(self.sum((ends <= row).to(int32), dim=0).item(), self.experts - 1), row
        else:
            expert, place = 0, row
        choices = max(self.top_k, 1)
        source = self.global_view(x, dtype=self.dtype, shape=[rows // choices, k])[row // choices]
        columns = self.global_view(order, dtype=int32, shape=[max(self.experts, 1), k])[expert]
        held = self.load(source, columns, 0)
        if place < 0:
            return
        if self.narrow is None:
            target = self.global_view(out, dtype=self.dtype, shape=[rows, k])[place]
            self.store_global(target, held, offsets=[0])
            for start in self.range(self.span, k, self.span, unroll=1):
                self.store_global(target, self.load(source, columns, start), offsets=[start])
        else:
            peak = self.peak(held)
            for start in self.range(self.span, k, self.span, unroll=1):
                peak = self.maximum(peak, self.peak(self.load(source, columns, start)))
            magnitude = self.view(peak.to(uint16), dtype=self.dtype).to(float32).item()
            largest = _LEAST_PEAK if magnitude < _LEAST_PEAK else magnitude
            self.global_view(scales, dtype=float32, shape=[rows])[place] = largest / float(self.narrow.max_value)
            factor = float(self.narrow.max_value) / largest
            target = self.global_view(out, dtype=self.narrow, shape=[rows, cdiv(k, 16) * 16])[place]
            self.store_global(target, self.rounded(held, factor), offsets=[0])
            for start in self.range(self.span, k, self.span, unroll=1):
                self.store_global(target, self.rounded(self.load(source, columns, start), factor), offsets=[start])

    def load(self, source: GlobalTensor, columns: GlobalTensor, start: int32) -> RegisterTensor:
        if not self.has_order:
            return self.load_global(source, offsets=[start], layout=self.by_run)
        at = self.register_tensor(dtype=int32, layout=self.by_run, init=lambda column: start + column)
        named = self.load_global(columns, offsets=[start], layout=self.by_run)
        return self.gather(source, dim=0, indices=self.where(at < source.shape[0], named, -1))

    def peak(self, piece: RegisterTensor) -> RegisterTensor:
        """The bits of the largest magnitude. Compared as integers, a NaN is the largest, and so reaches the result."""
        pairs = self.view(piece, dtype=uint32)
        return self.max(self.maximum(pairs << 1, pairs << 17), dim=0, keepdim=True) >> 17

    def rounded(self, piece: RegisterTensor, factor: Any) -> RegisterTensor:
        """In the order in which the threads of a product hold the columns of a packed weight."""
        scaled = self.view(self.convert_layout(piece.to(float32) * factor, self.as_packed), layout=self.by_run)
        return (self.round(scaled) if self.narrow == int8 else scaled).to(self.narrow)

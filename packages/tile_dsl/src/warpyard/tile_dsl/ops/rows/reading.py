"""How a block goes over its rows: it holds them in registers or in shared memory, or reads them for each pass."""

# mypy: disable-error-code="valid-type, operator"

import math
from typing import Any

from ...dtypes import boolean, float32, int32
from ...layout import replicated
from ...program import GlobalTensor, RegisterTensor
from ...surface import Class


class Rows(Class):
    """A block's rows of some matrices. Its methods take a function of one float32 piece of each matrix.

    The script says how many rows a block has, how many columns a piece, and whether the rows are as long as a piece
    ("exact"), "short" or "long".
    """

    def __init__(self, script: Any, sources: list[GlobalTensor], first: int32):
        self.script, self.sources, self.first, self.columns = script, sources, first, sources[0].shape[1]
        self.shape = [script.block_rows, script.span]
        self.held: Any = None if script.fit == "long" else self.load(0)

    def load(self, start: int32) -> list[RegisterTensor]:
        pieces = [self.load_global(each, offsets=[self.first, start], shape=self.shape) for each in self.sources]
        return [piece.to(float32) for piece in pieces]

    def store(self, result: GlobalTensor, piece: RegisterTensor, start: int32) -> None:
        self.store_global(result, piece.to(result.dtype), offsets=[self.first, start])

    def masked(self, piece: RegisterTensor, start: int32, filler: float) -> RegisterTensor:
        if self.script.fit == "exact":
            return piece
        inside = self.register_tensor(dtype=boolean, shape=piece.shape, init=lambda _, j: j < self.columns - start)
        return self.where(inside, piece, filler)

    def fold(self, term: Any, combine: Any, neutral: float) -> RegisterTensor:
        """A piece whose columns combine the terms of the whole rows."""
        if self.held is not None:
            return self.masked(term(*self.held), 0, neutral)
        folded = self.register_tensor(dtype=float32, shape=self.shape, init=neutral)
        whole = self.columns // self.script.span * self.script.span
        for start in self.range(0, whole, self.script.span):
            folded = combine(folded, term(*self.load(start)))
        if whole < self.columns:
            folded = combine(folded, self.masked(term(*self.load(whole)), whole, neutral))
        return folded

    def peak(self) -> RegisterTensor:
        return self.max(self.fold(lambda x: x, self.maximum, -math.inf), dim=1, keepdim=True)

    def total(self, term: Any) -> RegisterTensor:
        return self.sum(self.fold(term, self.add, 0.0), dim=1, keepdim=True)

    def write(self, result: GlobalTensor, formula: Any) -> None:
        """`formula` takes the first column of the pieces before them."""
        if self.held is not None:
            self.store(result, formula(0, *self.held), 0)
        else:
            for start in self.range(0, self.columns, self.script.span):
                self.store(result, formula(start, *self.load(start)), start)

    def add_residual(self, residual: GlobalTensor, total: GlobalTensor) -> None:
        """From now on the rows are their sum with `residual`, rounded as it is stored."""
        self.held = [self.summed(self.held[0], residual, total, 0).to(float32)]

    def summed(self, x: RegisterTensor, residual: GlobalTensor, total: GlobalTensor, start: int32) -> RegisterTensor:
        rounded = (x + self.load_global(residual, offsets=[self.first, start], shape=self.shape).to(float32)).to(
            total.dtype
        )
        self.store(total, rounded, start)
        return rounded


class Part(Rows):
    """Some columns of one row, which are read once into shared memory."""

    def __init__(self, script: Any, source: GlobalTensor, row: int32):
        self.script, self.first, self.columns, self.shape, self.held = (
            script,
            row,
            source.shape[1],
            [1, script.span],
            None,
        )
        self.pieces = self.shared_tensor(dtype=source.dtype, shape=[script.pieces, 1, script.span])
        for piece in self.static_range(script.pieces):
            self.copy_async(source, self.pieces[piece], [row, piece * script.span])
        self.copy_async_wait_all()
        self.sync()

    def load(self, start: int32) -> list[RegisterTensor]:
        return [self.load_shared(self.pieces[start // self.script.span]).to(float32)]

    def add_residual(self, residual: GlobalTensor, total: GlobalTensor) -> None:
        for start in self.range(0, self.columns, self.script.span):
            rounded = self.summed(self.load(start)[0], residual, total, start)
            self.sync()
            self.store_shared(self.pieces[start // self.script.span], rounded)
        self.sync()


class Summaries(Class):
    """The two numbers of each part of a row, which every warp reads for itself, `count` parts at a time."""

    def __init__(self, table: GlobalTensor, count: int, length: int32, width: int32):
        self.table, self.count, self.length, self.width = table, count, length, width
        self.layout = replicated(1, 1, num_workers=self.current_num_threads // count).spatial(1, count)

    def load(self, which: int, at: int32) -> RegisterTensor:
        shape = [1, self.count]
        return self.load_global(self.table, offsets=[which, at], shape=shape, layout=self.layout, cache="l2_only")

    def counts(self, at: int32) -> RegisterTensor:
        """The columns of each part."""
        left = self.register_tensor(
            dtype=int32, layout=self.layout, init=lambda _, j: self.width - (at + j) * self.length
        )
        return self.minimum(self.maximum(left, 0), self.length).to(float32)

    def peak(self) -> RegisterTensor:
        peaks = self.register_tensor(dtype=float32, layout=self.layout, init=-math.inf)
        for at in self.range(0, self.table.shape[1], self.count):
            peaks = self.maximum(peaks, self.where(self.counts(at) > 0, self.load(0, at), -math.inf))
        return self.max(peaks, dim=1, keepdim=True)

    def total(self, term: Any) -> RegisterTensor:
        sums = self.register_tensor(dtype=float32, layout=self.layout, init=0.0)
        for at in self.range(0, self.table.shape[1], self.count):
            sums += self.where(self.counts(at) > 0, term(at), 0.0)
        return self.sum(sums, dim=1, keepdim=True)

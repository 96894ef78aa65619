"""Softmax and the norms. A row that fits in registers is read once; a longer one is read again for each pass."""

# mypy: disable-error-code="valid-type, operator"

import math
from typing import Any

from ...dtypes import DataType, boolean, float32, int32, int64, void_p
from ...program import GlobalTensor, RegisterTensor
from ...surface import Class, Script
from ...utils import cdiv

LONGEST_SPAN = 32768


class Rows(Class):
    """A block's rows. Its methods take a function of a float32 piece of them, and of the piece's first column."""

    def __init__(self, script: Any, source: GlobalTensor, result: GlobalTensor):
        self.script, self.source, self.result, self.columns = script, source, result, source.shape[1]
        self.first = self.blockIdx.x * script.block_rows
        self.held = None if script.fit == "long" else self.load(0)

    def load(self, start: int32) -> RegisterTensor:
        shape = [self.script.block_rows, self.script.span]
        return self.load_global(self.source, offsets=[self.first, start], shape=shape).to(float32)

    def masked(self, piece: RegisterTensor, start: int32, filler: float) -> RegisterTensor:
        if self.script.fit == "exact":
            return piece
        inside = self.register_tensor(dtype=boolean, shape=piece.shape, init=lambda _, j: j < self.columns - start)
        return self.where(inside, piece, filler)

    def peak(self) -> RegisterTensor:
        if self.held is not None:
            return self.max(self.masked(self.held, 0, -math.inf), dim=1, keepdim=True)
        peaks = self.load(0)
        for start in self.range(self.script.span, self.columns, self.script.span):
            peaks = self.maximum(peaks, self.masked(self.load(start), start, -math.inf))
        return self.max(peaks, dim=1, keepdim=True)

    def total(self, term: Any) -> RegisterTensor:
        if self.held is not None:
            return self.sum(self.masked(term(self.held), 0, 0.0), dim=1, keepdim=True)
        sums = term(self.load(0))
        for start in self.range(self.script.span, self.columns, self.script.span):
            sums += self.masked(term(self.load(start)), start, 0.0)
        return self.sum(sums, dim=1, keepdim=True)

    def write(self, formula: Any) -> None:
        if self.held is not None:
            self.store(formula(self.held, 0), 0)
        else:
            for start in self.range(0, self.columns, self.script.span):
                self.store(formula(self.load(start), start), start)

    def store(self, piece: RegisterTensor, start: int32) -> None:
        self.store_global(self.result, piece.to(self.result.dtype), offsets=[self.first, start])


class RowKernel(Script):
    do_not_specialise = ("rows",)
    tuning_on_first_call = False
    tuning_sizes = ("rows", "columns")

    def __init__(
        self,
        operator: str,
        dtype: DataType,
        span: int,
        fit: str,
        has_weight: bool,
        has_bias: bool,
        dependent: bool,
        per_thread: int,
    ) -> None:
        """Rows are as long as `span` if `fit` is "exact"; otherwise they are "short" or "long"."""
        super().__init__()
        self.operator, self.dtype, self.span, self.fit = operator, dtype, span, fit
        self.has_weight, self.has_bias, self.dependent_launch = has_weight, has_bias, dependent
        self.block_rows = max(128 * per_thread // span, 1) if span <= 32 * per_thread else 1
        self.warps = min(self.block_rows * span // (32 * per_thread), 32)

    def __call__(
        self,
        x: void_p,
        weight: void_p,
        bias: void_p,
        out: void_p,
        eps: float32,
        rows: int32,
        columns: int32,
        x_pitch: int64,
        out_pitch: int64,
    ) -> None:
        self.attrs.blocks, self.attrs.warps = cdiv(rows, self.block_rows), self.warps
        self.attrs.dependent_launch = self.dependent_launch
        width = self.span if self.fit == "exact" else columns
        weights, biases = [self.matrix(pointer, 1, width, 0) for pointer in (weight, bias)]
        self.dependent.wait()
        self.dependent.launch()
        own = Rows(self, self.matrix(x, rows, width, x_pitch), self.matrix(out, rows, width, out_pitch))
        if self.operator == "softmax":
            peak = own.peak()
            gain = 1.0 / own.total(lambda piece: self.exp(piece - peak))
            own.write(lambda piece, _: self.exp(piece - peak) * gain)
        else:
            mean = own.total(lambda piece: piece) / width if self.operator == "layer_norm" else 0.0
            gain = self.rsqrt(own.total(lambda piece: self.square(piece - mean)) / width + eps)
            own.write(lambda piece, start: self.affine((piece - mean) * gain, weights, biases, start))

    def matrix(self, pointer: void_p, rows: int32, width: int32, pitch: int64) -> GlobalTensor:
        return self.global_view(pointer, dtype=self.dtype, shape=[rows, width], strides=[pitch, 1])

    def affine(self, piece: RegisterTensor, weights: GlobalTensor, biases: GlobalTensor, at: int32) -> RegisterTensor:
        scaled = piece * self.load_vector(weights, at) if self.has_weight else piece
        return scaled + self.load_vector(biases, at) if self.has_bias else scaled

    def load_vector(self, vector: GlobalTensor, start: int32) -> RegisterTensor:
        return self.load_global(vector, offsets=[0, start], shape=[1, self.span]).to(float32)

"""The gradients of softmax and the norms. With n the normalised x, and g the gradient of n:

softmax       y (g - sum(g y))
rms_norm      gain (g - n mean(g n))
layer_norm    gain (g - mean(g) - n mean(g n))
"""

# mypy: disable-error-code="valid-type, operator"

from typing import Any

from ...dtypes import DataType, float32, int32, void_p
from ...surface import Script
from ...utils import cdiv
from .forward import Form, block_shape
from .reading import Rows

LONGEST_SPAN = 8192
_ROWS, _COLUMNS = 16, 256


class RowGradient(Script):
    """Arrays are contiguous. For softmax, `x` is its result. A norm leaves each row's mean and gain in `moments`."""

    do_not_specialise = ("rows",)
    tuning_on_first_call = False

    def __init__(self, form: Form, span: int, fit: str) -> None:
        super().__init__()
        self.form, self.span, self.fit = form, span, fit
        self.block_rows, self.warps = block_shape(span, 16)

    def __call__(
        self,
        x: void_p,
        grad: void_p,
        weight: void_p,
        total_grad: void_p,
        moments: void_p,
        out: void_p,
        eps: float32,
        weight_offset: float32,
        rows: int32,
        columns: int32,
    ) -> None:
        form, first = self.form, self.blockIdx.x * self.block_rows
        self.attrs.blocks, self.attrs.warps = cdiv(rows, self.block_rows), self.warps
        self.attrs.dependent_launch = form.dependent
        inputs = [
            (x, columns),
            (grad, columns),
            *[(weight, 0)] * form.has_weight,
            *[(total_grad, columns)] * form.has_residual,
        ]
        result, *sources = [
            self.global_view(pointer, dtype=form.dtype, shape=[rows, columns], strides=[pitch, 1])
            for pointer, pitch in [(out, columns), *inputs]
        ]
        self.dependent.wait()
        self.dependent.launch()
        own = Rows(self, sources, first)
        if form.operator == "softmax":
            shared = own.total(lambda y, g: y * g)
            own.write(result, lambda _, y, g: y * (g - shared))
            return
        centred = form.operator == "layer_norm"
        mean = own.total(lambda *pieces: pieces[0]) / columns if centred else 0.0
        gain = self.rsqrt(own.total(lambda *pieces: self.square(pieces[0] - mean)) / columns + eps)
        common = own.total(lambda *pieces: self.pull(pieces, weight_offset)) / columns if centred else 0.0
        along = own.total(lambda *pieces: self.pull(pieces, weight_offset) * (pieces[0] - mean)) * gain * gain / columns
        own.write(
            result,
            lambda _, *pieces: self.joined(
                gain * (self.pull(pieces, weight_offset) - common - (pieces[0] - mean) * along), pieces
            ),
        )
        table = self.global_view(moments, dtype=float32, shape=[rows, 2])
        self.store_global(table, mean if centred else gain * 0.0, offsets=[first, 0])
        self.store_global(table, gain, offsets=[first, 1])

    def pull(self, pieces: Any, offset: float32) -> Any:
        return pieces[1] * (pieces[2] + offset) if self.form.has_weight else pieces[1]

    def joined(self, gradient: Any, pieces: Any) -> Any:
        return gradient + pieces[-1] if self.form.has_residual else gradient


class VectorGradients(Script):
    """Sums the gradients of a norm's weight and bias over each of `parts` runs of rows."""

    do_not_specialise = ("rows", "parts")
    tuning_on_first_call = False

    def __init__(self, dtype: DataType) -> None:
        super().__init__()
        self.dtype = dtype

    def __call__(
        self, x: void_p, grad: void_p, moments: void_p, sums: void_p, rows: int32, columns: int32, parts: int32
    ) -> None:
        self.attrs.blocks, self.attrs.warps = [cdiv(columns, _COLUMNS), parts], 8
        column, table = self.blockIdx.x * _COLUMNS, self.global_view(moments, dtype=float32, shape=[rows, 2])
        matrices = [self.global_view(each, dtype=self.dtype, shape=[rows, columns]) for each in (x, grad)]
        totals = [self.register_tensor(dtype=float32, shape=[_ROWS, _COLUMNS], init=0.0) for _ in range(2)]
        for row in self.range(self.blockIdx.y * _ROWS, rows, max(parts, 1) * _ROWS):
            values, pulls = [
                self.load_global(each, offsets=[row, column], shape=[_ROWS, _COLUMNS]).to(float32) for each in matrices
            ]
            mean, gain = [self.load_global(table, offsets=[row, at], shape=[_ROWS, 1]) for at in range(2)]
            self.fma(pulls, (values - mean) * gain, totals[0], out=totals[0])
            self.add(pulls, totals[1], out=totals[1])
        results = self.global_view(sums, dtype=float32, shape=[parts, 2, columns])
        for at, total in enumerate(totals):
            self.store_global(results[self.blockIdx.y, at], self.sum(total, dim=0), offsets=[column])

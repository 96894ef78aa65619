# mypy: disable-error-code="valid-type, call-arg"
"""Operators on whole rows. A block keeps the first span of its row in registers, and reads any more once a pass."""

from typing import Any

from warpyard.tile_dsl.dtypes import DataType, float32, int32
from warpyard.tile_dsl.surface import Script, autotune


@autotune("warps, span", [(4, 4096), (8, 4096), (8, 8192), (2, 1024), (1, 256)])
class Rows(Script):
    def __init__(self, warps: int, span: int) -> None:
        super().__init__()
        self.warps, self.span = warps, span

    def own_row(self, matrix: Any, dtype: DataType, rows: int32, cols: int32) -> Any:
        self.attrs.warps = self.warps
        self.attrs.blocks = rows
        return self.global_view(matrix, dtype=dtype, shape=[rows, cols])[self.blockIdx.x]

    def load(self, row: Any, start: int32) -> Any:
        return self.load_global(row, offsets=[start], shape=[self.span]).to(float32)

    def masked(self, row: Any, start: int32, values: Any, filler: float = 0.0) -> Any:
        places = self.register_tensor(dtype=int32, shape=[self.span], init=lambda i: i)
        return self.where(places < row.shape[0] - start, values, filler)

    def total(self, row: Any, head: Any, term: Any) -> Any:
        result = self.sum(self.masked(row, 0, term(head)), keepdim=True)
        for start in range(self.span, row.shape[0], self.span):
            result += self.sum(self.masked(row, start, term(self.load(row, start))), keepdim=True)
        return result

    def write(self, result: Any, row: Any, head: Any, formula: Any) -> None:
        self.store_global(result, formula(head, 0).to(result.dtype), offsets=[0])
        for start in range(self.span, row.shape[0], self.span):
            self.store_global(result, formula(self.load(row, start), start).to(result.dtype), offsets=[start])


def row_sum(dtype: DataType) -> Any:
    class RowSum(Rows):
        def __call__(self, x: ~dtype, out: ~float32, rows: int32, cols: int32) -> None:
            row = self.own_row(x, dtype, rows, cols)
            total = self.total(row, self.load(row, 0), lambda value: value)
            self.store_global(self.global_view(out, dtype=float32, shape=[rows]), total, offsets=[self.blockIdx.x])

    return RowSum()


def softmax(dtype: DataType) -> Any:
    class Softmax(Rows):
        def __call__(self, x: ~dtype, out: ~dtype, rows: int32, cols: int32) -> None:
            row, lowest = self.own_row(x, dtype, rows, cols), float(float32.min_value)
            head = self.load(row, 0)
            peak = self.max(self.masked(row, 0, head, lowest), keepdim=True)
            for start in range(self.span, cols, self.span):
                more = self.masked(row, start, self.load(row, start), lowest)
                peak = self.maximum(peak, self.max(more, keepdim=True))
            gain = 1 / self.total(row, head, lambda value: self.exp(value - peak))
            self.write(self.own_row(out, dtype, rows, cols), row, head, lambda value, _: self.exp(value - peak) * gain)

    return Softmax()


def rms_norm(dtype: DataType) -> Any:
    class RmsNorm(Rows):
        def __call__(self, x: ~dtype, weight: ~dtype, out: ~dtype, eps: float32, rows: int32, cols: int32) -> None:
            row, result = self.own_row(x, dtype, rows, cols), self.own_row(out, dtype, rows, cols)
            weights = self.global_view(weight, dtype=dtype, shape=[cols])
            head = self.load(row, 0)
            gain = self.rsqrt(self.total(row, head, lambda value: value * value) / cols + eps)
            self.write(result, row, head, lambda value, start: value * gain * self.load(weights, start))

    return RmsNorm()


def layer_norm(dtype: DataType) -> Any:
    class LayerNorm(Rows):
        def __call__(
            self, x: ~dtype, weight: ~dtype, bias: ~dtype, out: ~dtype, eps: float32, rows: int32, cols: int32
        ) -> None:
            row, result = self.own_row(x, dtype, rows, cols), self.own_row(out, dtype, rows, cols)
            weights = self.global_view(weight, dtype=dtype, shape=[cols])
            biases = self.global_view(bias, dtype=dtype, shape=[cols])
            head = self.load(row, 0)
            mean = self.total(row, head, lambda value: value) / cols
            gain = self.rsqrt(self.total(row, head, lambda value: self.square(value - mean)) / cols + eps)
            self.write(
                result,
                row,
                head,
                lambda value, at: (value - mean) * gain * self.load(weights, at) + self.load(biases, at),
            )

    return LayerNorm()

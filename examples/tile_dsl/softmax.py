"""Softmax over rows of any length: one pass keeps a running maximum and sum, and a second one writes."""

import numpy as np

from warpyard import launcher
from warpyard import tile_dsl as td
from warpyard.tile_dsl import float16, float32, int32
from warpyard.tile_dsl.utils import cdiv


@td.autotune("block_rows, span", [(4, 256), (1, 1024)])
class Softmax(td.Script):
    def __init__(self, block_rows: int, span: int):
        super().__init__()
        self.block_rows, self.span = block_rows, span

    def load_span(self, x: td.GlobalTensor, row: int32, column: int32) -> td.RegisterTensor:
        """Loads give zero past the end of a row, and softmax needs the lowest value there."""
        shape = [self.block_rows, self.span]
        columns = self.register_tensor(dtype=int32, shape=shape, init=lambda _, j: column + j)
        values = self.load_global(x, offsets=[row, column], shape=shape).to(float32)
        return self.where(columns < x.shape[1], values, float32.min_value)

    def __call__(self, rows: int32, width: int32, x_ptr: ~float16, y_ptr: ~float16):
        self.attrs.warps = 4
        self.attrs.blocks = cdiv(rows, self.block_rows)
        x = self.global_view(x_ptr, dtype=float16, shape=[rows, width])
        y = self.global_view(y_ptr, dtype=float16, shape=[rows, width])
        row = self.blockIdx.x * self.block_rows

        peak = self.register_tensor(dtype=float32, shape=[self.block_rows, 1], init=float32.min_value)
        total = self.register_tensor(dtype=float32, shape=[self.block_rows, 1], init=0.0)
        for column in range(0, width, self.span):
            values = self.load_span(x, row, column)
            higher = self.maximum(peak, self.max(values, dim=1, keepdim=True))
            total = total * self.exp(peak - higher) + self.sum(self.exp(values - higher), dim=1, keepdim=True)
            peak = higher

        for column in range(0, width, self.span):
            weights = self.exp(self.load_span(x, row, column) - peak) / total
            self.store_global(y, weights.to(float16), offsets=[row, column])


def main(rows: int = 6, width: int = 700) -> None:
    x = (np.random.default_rng(0).standard_normal((rows, width)) * 3 - 20).astype(np.float16)
    y = launcher.empty(x.shape, "float16")
    Softmax()(rows, width, launcher.to_device(x), y)
    weights = np.exp(x.astype(np.float64))
    np.testing.assert_allclose(y.numpy(), weights / weights.sum(1, keepdims=True), rtol=1e-3, atol=1e-7)
    print(f"softmax: {rows} rows of {width} match NumPy")


if __name__ == "__main__":
    main()

"""Layer normalisation with the whole row in registers. `width` is an `int`, so each width gets its own build."""

import numpy as np

from warpyard import launcher
from warpyard import tile_dsl as td
from warpyard.tile_dsl import float16, float32, int32


class LayerNorm(td.Script):
    def load_row(self, matrix: td.GlobalTensor, row: int32, span: int) -> td.RegisterTensor:
        return self.load_global(matrix, offsets=[row, 0], shape=[1, span]).to(float32)

    def __call__(
        self, rows: int32, width: int, eps: float32, x_ptr: ~float16, gain: ~float16, bias: ~float16, y_ptr: ~float16
    ):
        self.attrs.warps = 4
        self.attrs.blocks = rows
        span = 1 << (width - 1).bit_length()
        row = self.blockIdx.x

        x = self.load_row(self.global_view(x_ptr, dtype=float16, shape=[rows, width]), row, span)
        inside = self.register_tensor(dtype=int32, shape=[1, span], init=lambda _, j: j) < width
        centred = self.where(inside, x - self.sum(x, dim=1, keepdim=True) / width, 0.0)
        y = centred * self.rsqrt(self.sum(self.square(centred), dim=1, keepdim=True) / width + eps)
        y *= self.load_row(self.global_view(gain, dtype=float16, shape=[1, width]), 0, span)
        y += self.load_row(self.global_view(bias, dtype=float16, shape=[1, width]), 0, span)
        self.store_global(self.global_view(y_ptr, dtype=float16, shape=[rows, width]), y.to(float16), offsets=[row, 0])


def main(rows: int = 5, width: int = 600, eps: float = 1e-5) -> None:
    random = np.random.default_rng(0)
    x, gain, bias = (random.normal(1, 2, shape).astype(np.float16) for shape in [(rows, width), width, width])
    y = launcher.empty(x.shape, "float16")
    LayerNorm()(rows, width, eps, *map(launcher.to_device, (x, gain, bias)), y)
    wide = x.astype(np.float64)
    expected = (wide - wide.mean(1, keepdims=True)) / np.sqrt(wide.var(1, keepdims=True) + eps) * gain + bias
    np.testing.assert_allclose(y.numpy(), expected, rtol=1e-3, atol=1e-5)
    print(f"layer norm: {rows} rows of {width} match NumPy")


if __name__ == "__main__":
    main()

# mypy: disable-error-code="valid-type, call-arg"
"""Operators that read each element once."""

import math
from typing import Any

from warpyard.tile_dsl.dtypes import DataType, float32, int32, int64
from warpyard.tile_dsl.surface import Script, autotune
from warpyard.tile_dsl.utils import cdiv


@autotune("warps, per_thread", [(4, 8), (4, 16), (8, 8), (8, 32)])
class Flat(Script):
    """Each block takes one span of vectors of `n` elements."""

    def __init__(self, warps: int, per_thread: int) -> None:
        super().__init__()
        self.warps, self.span = warps, 32 * warps * per_thread

    def cover(self, n: int64) -> None:
        self.attrs.warps = self.warps
        self.attrs.blocks = cdiv(n, self.span)

    def load(self, vector: Any, dtype: DataType, n: int64) -> Any:
        view = self.global_view(vector, dtype=dtype, shape=[n])
        return self.load_global(view, offsets=[int64(self.blockIdx.x) * self.span], shape=[self.span]).to(float32)

    def store(self, vector: Any, dtype: DataType, n: int64, values: Any) -> None:
        view = self.global_view(vector, dtype=dtype, shape=[n])
        self.store_global(view, values.to(dtype), offsets=[int64(self.blockIdx.x) * self.span])


def add(dtype: DataType) -> Any:
    class Add(Flat):
        def __call__(self, x: ~dtype, y: ~dtype, out: ~dtype, n: int64) -> None:
            self.cover(n)
            self.store(out, dtype, n, self.load(x, dtype, n) + self.load(y, dtype, n))

    return Add()


def saxpy(dtype: DataType) -> Any:
    class Saxpy(Flat):
        def __call__(self, x: ~dtype, y: ~dtype, alpha: float32, n: int64) -> None:
            self.cover(n)
            self.store(y, dtype, n, self.load(x, dtype, n) * alpha + self.load(y, dtype, n))

    return Saxpy()


def gelu(dtype: DataType) -> Any:
    class Gelu(Flat):
        def __call__(self, x: ~dtype, out: ~dtype, n: int64) -> None:
            self.cover(n)
            value = self.load(x, dtype, n)
            gain = -2 * math.sqrt(2 / math.pi) * math.log2(math.e)  # (1 + tanh(u)) / 2 is 1 / (1 + exp(-2u)).
            self.store(out, dtype, n, value / (self.exp2(value * (value * value * (0.044715 * gain) + gain)) + 1))

    return Gelu()


def transpose(dtype: DataType) -> Any:
    @autotune("warps, side", [(4, 64), (8, 64), (4, 32), (8, 128)])
    class Transpose(Script):
        def __init__(self, warps: int, side: int) -> None:
            super().__init__()
            self.warps, self.side = warps, side

        def __call__(self, x: ~dtype, out: ~dtype, rows: int32, cols: int32) -> None:
            across = cdiv(cols, self.side)
            self.attrs.warps = self.warps
            self.attrs.blocks = cdiv(rows, self.side) * across
            row, col = self.blockIdx.x // across * self.side, self.blockIdx.x % across * self.side
            source = self.global_view(x, dtype=dtype, shape=[rows, cols])
            result = self.global_view(out, dtype=dtype, shape=[cols, rows])
            staged = self.shared_tensor(dtype=dtype, shape=[self.side, self.side])
            self.store_shared(staged, self.load_global(source, offsets=[row, col], shape=staged.shape))
            self.sync()
            self.store_global(result, self.load_shared(staged.transpose()), offsets=[col, row])

    return Transpose()


def histogram(dtype: DataType) -> Any:
    @autotune("warps, steps", [(16, 16), (16, 8), (8, 16), (32, 8)])
    class Histogram(Script):
        """A block counts in shared memory, with one more bin for all that is out of range."""

        def __init__(self, warps: int, steps: int) -> None:
            super().__init__()
            self.warps, self.steps, self.span = warps, steps, 32 * warps * 16

        def __call__(self, x: ~dtype, counts: ~int32, n: int64, bins: int) -> None:
            self.attrs.warps = self.warps
            self.attrs.blocks = cdiv(n, self.steps * self.span)
            values = self.global_view(x, dtype=dtype, shape=[n])
            tally = self.shared_tensor(dtype=int32, shape=[1 << bins.bit_length()])
            self.store_shared(tally, self.register_tensor(dtype=int32, shape=tally.shape, init=0))
            self.sync()
            ones = self.register_tensor(dtype=int32, shape=[self.span], init=1)
            places = self.register_tensor(dtype=int32, shape=[self.span], init=lambda i: i)
            first = int64(self.blockIdx.x) * (self.steps * self.span)
            for start in range(first, min(first + self.steps * self.span, n), self.span):
                value = self.load_global(values, offsets=[start], shape=[self.span]).to(float32)
                counted = (value >= 0) & (value < bins) & (places < int32(min(n - start, self.span)))
                self.atomic.shared_scatter_add(
                    tally, dim=0, indices=self.where(counted, value.to(int32), bins), values=ones
                )
            self.sync()
            self.atomic.global_add(self.global_view(counts, dtype=int32, shape=[bins]), self.load_shared(tally))

    return Histogram()

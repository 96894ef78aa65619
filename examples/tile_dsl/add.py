"""The smallest kernel: each block adds one span of two vectors."""

import numpy as np

from warpyard import launcher
from warpyard import tile_dsl as td
from warpyard.tile_dsl import float32, int32
from warpyard.tile_dsl.utils import cdiv


@td.autotune("span", [1024, 4096])
class Add(td.Script):
    def __init__(self, span: int):
        super().__init__()
        self.span = span

    def __call__(self, count: int32, x_ptr: ~float32, y_ptr: ~float32, sum_ptr: ~float32):
        self.attrs.warps = 4
        self.attrs.blocks = cdiv(count, self.span)
        start = self.blockIdx.x * self.span
        x = self.load_global(self.global_view(x_ptr, dtype=float32, shape=[count]), offsets=[start], shape=[self.span])
        y = self.load_global(self.global_view(y_ptr, dtype=float32, shape=[count]), offsets=[start], shape=[self.span])
        self.store_global(self.global_view(sum_ptr, dtype=float32, shape=[count]), x + y, offsets=[start])


def main(count: int = 5001) -> None:
    x, y = np.random.default_rng(0).standard_normal((2, count), np.float32)
    result = launcher.empty([count], "float32")
    Add()(count, launcher.to_device(x), launcher.to_device(y), result)
    np.testing.assert_array_equal(result.numpy(), x + y)
    print(f"add: {count} sums are exact")


if __name__ == "__main__":
    main()

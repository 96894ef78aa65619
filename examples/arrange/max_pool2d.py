"""Max pooling. The window and the stride are constexpr symbols, which the caller passes by name."""

import numpy as np

import warpyard.arrange.language as ntl
from warpyard import launcher
from warpyard.arrange import Symbol, Tensor, block_size, make

BLOCK = block_size()
WINDOW = Symbol("WINDOW", constexpr=True, upper_bound=8)
STRIDE = Symbol("STRIDE", constexpr=True)


def arrangement(images, out):
    windows = images.tile((1, 1, WINDOW, WINDOW), strides=(1, 1, STRIDE, STRIDE), floor_mode=True)
    one_per_row = windows.ravel().flatten(end_dim=4).flatten(start_dim=1)
    return one_per_row.tile((BLOCK, -1)).squeeze(1), out.flatten().tile((BLOCK,))


def max_pool2d(windows, out):
    out = ntl.max(windows, axis=1)


kernel = make(arrangement, max_pool2d, (Tensor(4, other=float("-inf")), Tensor(4)))


def main():
    images = np.random.default_rng(0).standard_normal((2, 3, 12, 15), np.float32)
    out = launcher.empty((2, 3, 5, 7), "float32")
    kernel(launcher.to_device(images), out, WINDOW=3, STRIDE=2)
    windows = np.lib.stride_tricks.sliding_window_view(images, (3, 3), axis=(2, 3))[:, :, ::2, ::2]
    np.testing.assert_array_equal(out.numpy(), windows.max((4, 5)))
    print("max_pool2d agrees with NumPy")


if __name__ == "__main__":
    main()

"""Element-wise addition of arrays of any rank and any strides."""

import functools

import numpy as np

from warpyard import launcher
from warpyard.arrange import Tensor, block_size, make

BLOCK = block_size()


def arrangement(x, y, out):
    return tuple(tensor.flatten().tile((BLOCK,)) for tensor in (x, y, out))


def add(x, y, out):
    out = x + y


@functools.cache
def kernel(rank):
    return make(arrangement, add, (Tensor(rank), Tensor(rank), Tensor(rank)))


def main():
    x, y = np.random.default_rng(0).standard_normal((2, 37, 101), np.float32)
    out = launcher.empty(x.shape, "float32")
    kernel(2)(launcher.to_device(x), launcher.to_device(y), out)
    np.testing.assert_array_equal(out.numpy(), x + y)
    print("add agrees with NumPy")


if __name__ == "__main__":
    main()

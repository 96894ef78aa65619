"""Softmax along the rows of a matrix. Each program holds one whole row, whose length is compiled in."""

import numpy as np

import warpyard.arrange.language as ntl
from warpyard import launcher
from warpyard.arrange import Tensor, make


def arrangement(x, out):
    return x.tile((1, -1)), out.tile((1, -1))


def softmax(x, out):
    row = ntl.cast(x, ntl.float32)
    powers = ntl.exp(row - ntl.max(row))
    out = powers / ntl.sum(powers)


# A row of 100 takes 128 lanes. The spare ones load `other`, which must not disturb the maximum or the sum.
ROWS = {"shape_options": (None, {"constexpr": True}), "other": float("-inf")}
kernel = make(arrangement, softmax, (Tensor(2, **ROWS), Tensor(2, **ROWS)))


def main():
    x = np.random.default_rng(0).standard_normal((9, 100), np.float32)
    out = launcher.empty(x.shape, "float32")
    kernel(launcher.to_device(x), out)
    np.testing.assert_allclose(out.numpy(), np.exp(x) / np.exp(x).sum(1, keepdims=True), rtol=1e-5)
    print("softmax agrees with NumPy")


if __name__ == "__main__":
    main()

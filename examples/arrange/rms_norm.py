"""RMS normalisation. One vector of weights is handed to every program, and `eps` is a scalar."""

import numpy as np

import warpyard.arrange.language as ntl
from warpyard import launcher
from warpyard.arrange import Symbol, Tensor, make

WIDTH = Symbol("WIDTH", constexpr=True)


def arrangement(x, weight, eps, out):
    rows = x.tile((1, WIDTH)).squeeze(1)  # The launch is refused unless one tile covers a row.
    same_row = weight.unsqueeze(0).tile((1, WIDTH)).squeeze(1).expand(rows.shape)
    return rows, same_row, eps, out.tile((1, WIDTH)).squeeze(1)


def rms_norm(x, weight, eps, out):
    row = ntl.cast(x, ntl.float32)
    out = row * ntl.rsqrt(ntl.sum(row * row) / x.source.shape[1] + eps) * weight


kernel = make(arrangement, rms_norm, (Tensor(2, other=0), Tensor(1), Tensor(0), Tensor(2)))


def main():
    rng = np.random.default_rng(0)
    x, weight = rng.standard_normal((9, 100), np.float32), rng.standard_normal(100, np.float32)
    out = launcher.empty(x.shape, "float32")
    kernel(launcher.to_device(x), launcher.to_device(weight), 1e-5, out, WIDTH=100)
    np.testing.assert_allclose(out.numpy(), x / np.sqrt((x * x).mean(1, keepdims=True) + 1e-5) * weight, rtol=1e-5)
    print("rms_norm agrees with NumPy")


if __name__ == "__main__":
    main()

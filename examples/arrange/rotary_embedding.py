"""Rotary position embedding, in place: each pair of neighbouring features is turned by its position's angle."""

import numpy as np

from warpyard import launcher
from warpyard.arrange import Tensor, make


def arrangement(x, cos, sin):
    batch, _, heads, _ = x.shape
    pairs = x.tile((1, 1, 1, 2)).ravel()[:, :, :, :, 0, 0, 0]  # (batch, length, heads, dim / 2, 2)
    halves = pairs.permute((0, 1, 2, 4, 3)).tile((1, 1, 1, 1, -1)).tile((1, 1, 1, 2, 1)).squeeze((3, 4))
    halves.dtype = halves.dtype.squeeze((0, 1, 2, 4))  # (2,): the even features, and the odd
    halves.dtype.dtype = halves.dtype.dtype.squeeze((0, 1, 2, 3))

    def for_every_head(table):
        rows = table[None, :, None, :].tile((1, 1, 1, -1)).squeeze(3).expand((batch, -1, heads))
        rows.dtype = rows.dtype.squeeze((0, 1, 2))
        return rows

    return halves, for_every_head(cos), for_every_head(sin)


def rotary_embedding(x, cos, sin):
    x[0], x[1] = x[0] * cos - x[1] * sin, x[0] * sin + x[1] * cos


kernel = make(arrangement, rotary_embedding, (Tensor(4), Tensor(2), Tensor(2)))


def main():
    x = np.random.default_rng(0).standard_normal((2, 5, 3, 24), np.float32)
    angles = np.outer(np.arange(5), 10000.0 ** -np.linspace(0, 1, 12, endpoint=False)).astype(np.float32)
    turned = launcher.to_device(x.copy())
    kernel(turned, launcher.to_device(np.cos(angles)), launcher.to_device(np.sin(angles)))
    expected = x.view(np.complex64) * np.exp(1j * angles)[:, None]
    np.testing.assert_allclose(turned.numpy(), expected.view(np.float32), atol=1e-6)
    print("rotary_embedding agrees with NumPy")


if __name__ == "__main__":
    main()

"""A 2-D convolution as a matrix product. The matrix of windows is never built: it is only a way to index the images."""

import matmul
import numpy as np

from warpyard import launcher
from warpyard.arrange import Tensor, make

PADDING = 1


def arrangement(images, filters, out, **blocks):
    padded = images.pad(((0, 0), (0, 0), (PADDING, PADDING), (PADDING, PADDING)))
    windows = padded.tile((1, *filters.shape[1:]), strides=(-1, -1, 1, 1)).squeeze(1)  # (N, P, Q) / (1, C, R, S)
    windows.dtype = windows.dtype.squeeze(0)
    return matmul.arrangement(
        windows.ravel().flatten(end_dim=3).flatten(start_dim=1),  # (N P Q, C R S)
        filters.flatten(start_dim=1).permute((1, 0)),  # (C R S, K)
        out.permute((0, 2, 3, 1)).flatten(end_dim=3),  # (N P Q, K)
        **blocks,
    )


def tensors():
    # With the sizes compiled in, the divisions that undo `flatten` are by constants.
    return tuple(Tensor(4, other=0, shape_options={"constexpr": True}) for _ in range(3))


kernel = make(arrangement, matmul.application, tensors(), kernel_name="conv2d")


def main():
    rng = np.random.default_rng(0)
    images = rng.standard_normal((2, 5, 9, 11)).astype(np.float16)
    filters = rng.standard_normal((7, 5, 3, 3)).astype(np.float16)
    out = launcher.empty((2, 7, 9, 11), "float32")
    kernel(launcher.to_device(images), launcher.to_device(filters), out)
    padded = np.pad(images.astype(np.float64), ((0, 0), (0, 0), (1, 1), (1, 1)))
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(2, 3))
    np.testing.assert_allclose(out.numpy(), np.einsum("ncpqrs,kcrs->nkpq", windows, filters), atol=1e-4)
    print("conv2d agrees with NumPy")


if __name__ == "__main__":
    main()

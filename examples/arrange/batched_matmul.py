"""A batch of matrix products. Only the arrangement is new: the application is matmul's."""

import matmul
import numpy as np

from warpyard import launcher
from warpyard.arrange import Tensor, make


def matrix_tiles(batch, rows, columns):
    tiles = batch.tile((1, rows, columns))
    tiles.dtype = tiles.dtype.squeeze(0)
    return tiles


def arrangement(a, b, out, block_m=matmul.BLOCK_M, block_n=matmul.BLOCK_N, block_k=matmul.BLOCK_K):
    tiles = matrix_tiles(out, block_m, block_n)

    rows = matrix_tiles(a, block_m, block_k).tile((1, 1, -1)).expand((-1, -1, tiles.shape[2]))
    rows.dtype = rows.dtype.squeeze((0, 1))

    columns = matrix_tiles(b, block_k, block_n).tile((1, -1, 1)).expand((-1, tiles.shape[1], -1))
    columns.dtype = columns.dtype.squeeze((0, 2))

    return rows, columns, tiles


kernel = make(arrangement, matmul.application, (Tensor(3), Tensor(3), Tensor(3)), kernel_name="batched_matmul")


def main():
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((3, 70, 40)).astype(np.float16), rng.standard_normal((3, 40, 90)).astype(np.float16)
    out = launcher.empty((3, 70, 90), "float32")
    kernel(launcher.to_device(a), launcher.to_device(b), out)
    np.testing.assert_allclose(out.numpy(), a.astype(np.float64) @ b, atol=1e-4)
    print("batched_matmul agrees with NumPy")


if __name__ == "__main__":
    main()

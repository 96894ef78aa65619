"""A matrix product. Program (i, j) gets tile (i, j) of the output, row i of a's tiles and column j of b's."""

import numpy as np

import warpyard.arrange.language as ntl
from warpyard import launcher
from warpyard.arrange import Tensor, block_size, make

BLOCK_M, BLOCK_N, BLOCK_K = block_size(64, 128), block_size(64, 256), block_size(32, 64)


def arrangement(a, b, out, block_m=BLOCK_M, block_n=BLOCK_N, block_k=BLOCK_K):
    tiles = out.tile((block_m, block_n))

    rows = a.tile((block_m, block_k)).tile((1, -1)).expand((-1, tiles.shape[1]))
    rows.dtype = rows.dtype.squeeze(0)

    columns = b.tile((block_k, block_n)).tile((-1, 1)).expand((tiles.shape[0], -1))
    columns.dtype = columns.dtype.squeeze(1)

    return rows, columns, tiles


def application(a, b, out):
    total = ntl.zeros(out.shape, dtype=ntl.float32)
    for k in range(a.shape[0]):
        total += ntl.dot(a[k], b[k])
    out = total


kernel = make(arrangement, application, (Tensor(2), Tensor(2), Tensor(2)), kernel_name="matmul")


def main():
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((150, 70)).astype(np.float16), rng.standard_normal((70, 90)).astype(np.float16)
    out = launcher.empty((150, 90), "float32")
    kernel(launcher.to_device(a), launcher.to_device(b), out)
    np.testing.assert_allclose(out.numpy(), a.astype(np.float64) @ b, atol=1e-4)
    print("matmul agrees with NumPy")


if __name__ == "__main__":
    main()

"""What tuning costs on a GPU: many configurations from an empty cache, and arguments of several gigabytes.

    python benchmarks/tuner.py [--gigabytes 6]

Target: 90 configurations are built, checked and timed within 20 s on 16 cores.
"""

import argparse
import os
import tempfile
import time

import numpy as np

from warpyard import launcher
from warpyard.core import expr

MATMUL = """
__global__ void matmul(int n, const float* a, const float* b, float* c) {
    constexpr int M = 16 * ROWS, N = 16 * COLUMNS;
    __shared__ float left[DEPTH][M + PAD], right[DEPTH][N];
    int thread = threadIdx.y * 16 + threadIdx.x, top = blockIdx.y * M, side = blockIdx.x * N;
    float sums[ROWS][COLUMNS] = {};
    for (int start = 0; start < n; start += DEPTH) {
        for (int i = thread; i < M * DEPTH; i += 256)
            left[i % DEPTH][i / DEPTH] = a[(top + i / DEPTH) * n + start + i % DEPTH];
        for (int i = thread; i < N * DEPTH; i += 256) right[i / N][i % N] = b[(start + i / N) * n + side + i % N];
        __syncthreads();
        for (int k = 0; k < DEPTH; k++)
            for (int r = 0; r < ROWS; r++)
                for (int s = 0; s < COLUMNS; s++)
                    sums[r][s] += left[k][threadIdx.y + 16 * r] * right[k][threadIdx.x + 16 * s];
        __syncthreads();
    }
    for (int r = 0; r < ROWS; r++)
        for (int s = 0; s < COLUMNS; s++)
            c[(top + threadIdx.y + 16 * r) * n + side + threadIdx.x + 16 * s] = sums[r][s];
}
"""
INCREMENT = """
__global__ void increment(int n, float* x) {
    for (long i = blockIdx.x * (long)blockDim.x + threadIdx.x; i < n; i += gridDim.x * (long)blockDim.x) x[i] += 1;
}
"""


def many_configurations(n: int) -> None:
    builder = launcher.KernelBuilder("matmul", launcher.KernelSource("matmul.cu", MATMUL))
    rows, columns = builder.tune_define("ROWS", [2, 4, 8]), builder.tune_define("COLUMNS", [2, 4, 8])
    builder.tune_define("DEPTH", [2, 4, 8, 16, 32])
    builder.tune_define("PAD", [0, 1])
    size = expr.argument("n")
    builder.problem_size(size, size).block_size(16, 16).grid_divisors(16 * columns, 16 * rows)
    a, b = np.random.default_rng(0).standard_normal((2, n, n), np.float32)
    expected = a.astype(float) @ b
    arguments = n, launcher.to_device(a), launcher.to_device(b), launcher.empty((n, n))
    start = time.perf_counter()
    results = launcher.WisdomKernel(builder).tune(*arguments, reference=expected, wisdom=False)
    seconds = time.perf_counter() - start
    np.testing.assert_allclose(arguments[3].numpy(), expected, atol=1e-2)
    print(results.summary())
    print(f"{len(results.trials)} configurations: {seconds:.1f} s on {len(os.sched_getaffinity(0))} cores", flush=True)


def large_arguments(gigabytes: float) -> None:
    builder = launcher.KernelBuilder("increment", launcher.KernelSource("increment.cu", INCREMENT))
    builder.block_size(builder.tune("threads", [128, 256, 512, 1024])).grid_size(builder.tune("blocks", [2048, 65536]))
    x = launcher.zeros(int(gigabytes * 1e9) // 4, "float32")
    start = time.perf_counter()
    results = launcher.WisdomKernel(builder.problem_size(expr.argument("n"))).tune(x.numel, x, wisdom=False)
    seconds = time.perf_counter() - start
    tail = launcher.Array(1000, "float32", None, x.address + x.nbytes - 4000, device=x.device, owner=x)
    np.testing.assert_array_equal(tail.numpy(), 1)
    print(results.summary())
    print(f"{len(results.trials)} configurations on {gigabytes:g} GB, changed in place: {seconds:.1f} s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--size", type=int, default=2048, help="of the matrices; a multiple of 128")
    parser.add_argument("--gigabytes", type=float, default=6, help="at most 8")
    options = parser.parse_args()
    if launcher.devices.named().is_emulator:
        raise SystemExit("this benchmark needs a GPU")
    with tempfile.TemporaryDirectory() as cache:
        os.environ["WARPYARD_CACHE_DIR"] = cache
        many_configurations(options.size)
        large_arguments(options.gigabytes)


if __name__ == "__main__":
    main()

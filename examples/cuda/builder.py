"""Describes a kernel from Python: macros for tunables, and dynamic shared memory."""

import numpy as np

from warpyard import launcher
from warpyard.launcher.cuda_cpp.expressions import args

SOURCE = """
__global__ void total(int n, const int *x, int *sum) {
    extern __shared__ int partial[];
    int mine = 0;
    for (int item = 0; item < ITEMS; item++) {
        const unsigned i = (blockIdx.x * ITEMS + item) * blockDim.x + threadIdx.x;
        if (i < n) mine += x[i];
    }
    partial[threadIdx.x] = mine;
    for (int half = blockDim.x / 2; half > 0; half /= 2) {
        __syncthreads();
        if (threadIdx.x < half) partial[threadIdx.x] += partial[threadIdx.x + half];
    }
    if (threadIdx.x == 0) atomicAdd(sum, partial[0]);
}
"""

builder = launcher.KernelBuilder("total", launcher.KernelSource("total.cu", SOURCE))
n, x, result = args("n", "x", "sum")
threads, _, _ = builder.tune_block_size([128, 256])
items = builder.tune_define("ITEMS", [4, 16])
builder.problem_size(n).grid_divisors(threads * items).shared_memory(4 * threads).buffers(x[n], result[1])
total = launcher.WisdomKernel(builder)

answer = launcher.zeros(1, "int32")
total(5000, launcher.to_device(np.arange(5000, dtype=np.int32)), answer)
assert answer.numpy()[0] == 5000 * 4999 // 2
print("sum:", answer.numpy()[0])

#include "pack.cuh"

// Each block counts in shared memory. With 32 copies of each bin, every lane has a bank to itself.
#pragma kernel tune(threads = 1024, 512) tune(copies = 8, 32, 1) tuning_key("warpyard::histogram@", T)
#pragma kernel problem_size(n, bins) block_size(threads) shared_memory(4 * (bins + 1) * copies) \
    buffers(x[n], counts[bins])
#pragma kernel grid_size(min(div_ceil(n, threads * 64), DEVICE_MULTIPROCESSOR_COUNT * 2048 / threads))
template <class T, int threads, int copies>
__global__ void __launch_bounds__(threads) histogram(const T *__restrict__ x, int *counts, long long n, int bins) {
    extern __shared__ int local[];
    for (int i = threadIdx.x; i < (bins + 1) * copies; i += threads) local[i] = 0;
    __syncthreads();

    // Values that are out of range go to a spare bin, which is cheaper than a branch. fmaxf makes NaN one of them.
    const auto count = [&](float value) {
        const unsigned bin = min(unsigned(__float2int_rd(fmaxf(value, -1))), unsigned(bins));
        atomicAdd(&local[bin * copies + threadIdx.x % copies], 1);
    };
    constexpr int width = Pack<T>::width;
    const long long packs = aligned(x) ? n / width : 0;
    const long long first = (long long)blockIdx.x * threads + threadIdx.x, step = (long long)gridDim.x * threads;
#pragma unroll 2
    for (long long p = first; p < packs; p += step) {
        const Pack<T> pack = Pack<T>::load(x + p * width);
#pragma unroll
        for (int i = 0; i < width; i++) count(pack.lanes[i]);
    }
    for (long long i = packs * width + first; i < n; i += step) count(x[i]);
    __syncthreads();

    for (int bin = threadIdx.x; bin < bins; bin += threads) {
        int total = 0;
        for (int copy = 0; copy < copies; copy++) total += local[bin * copies + (bin + copy) % copies];
        if (total) atomicAdd(&counts[bin], total);
    }
}

#include "tensor_cores.cuh"

// Four warps, two by two, share a tile_m x tile_n tile of the result, and step through k 128 bytes at a time.
#pragma kernel tune(tile_m = 128, 64) tune(tile_n = 128, 64) tune(stages = 3, 2) tuning_key("warpyard::matmul@", T)
#pragma kernel problem_size(m, n, k) grid_size(div_ceil(m, tile_m) * div_ceil(n, tile_n)) block_size(128)
#pragma kernel shared_memory(stages *(tile_m * 144 + 128 * (tile_n + 8))) buffers(a[m * k], b[k * n], out[m * n])
template <class T, int tile_m, int tile_n, int stages>
__global__ void __launch_bounds__(128) matmul(const T *a, const T *b, T *out, int m, int n, int k) {
    // Padding puts the eight rows that one load touches into different banks.
    constexpr int width = Pack<T>::width, tile_k = 8 * width, pitch_a = tile_k + width, pitch_b = tile_n + 8;
    constexpr int size_a = tile_m * pitch_a, size_stage = size_a + tile_k * pitch_b;
    constexpr int down = tile_m / 32, across = tile_n / 16;
    extern __shared__ uint4 memory[];
    T *const staged = reinterpret_cast<T *>(memory);

    const int tiles = (n - 1) / tile_n + 1, top = blockIdx.x / tiles * tile_m, left = blockIdx.x % tiles * tile_n;
    const int warp_top = threadIdx.x / 64 * (tile_m / 2), warp_left = threadIdx.x / 32 % 2 * (tile_n / 2);
    const int steps = k / tile_k + (k % tile_k != 0);
    const auto fetch = [&](int step) {
        if (step < steps) {
            T *stage = staged + step % stages * size_stage;
            const int done = step * tile_k;
            start_copy<tile_m, tile_k, 128>(stage, pitch_a, a + (long long)top * k + done, k, m - top, k - done);
            start_copy<tile_k, tile_n, 128>(stage + size_a, pitch_b, b + (long long)done * n + left, n, k - done,
                                            n - left);
        }
        close_copies();
    };

    float sums[down][across][4] = {};
#pragma unroll 1
    for (int step = 0; step < stages - 1; step++) fetch(step);
#pragma unroll 1
    for (int step = 0; step < steps; step++) {
        await_copies<stages - 2>();
        fetch(step + stages - 1);
        const T *tile_a = staged + step % stages * size_stage, *tile_b = tile_a + size_a;
#pragma unroll
        for (int depth = 0; depth < tile_k; depth += 2 * width) {
            unsigned of_a[down][4], of_b[4];
#pragma unroll
            for (int i = 0; i < down; i++)
                load_quarters<false>(of_a[i], tile_a + (warp_top + 16 * i) * pitch_a + depth, pitch_a);
#pragma unroll
            for (int j = 0; j < across; j += 2) {
                const T *corner = tile_b + depth * pitch_b + warp_left + 8 * j;
                if constexpr (sizeof(T) == 2) {
                    load_quarters<true>(of_b, corner, pitch_b);
                } else {  // ldmatrix transposes 16-bit elements only.
#pragma unroll
                    for (int q = 0; q < 4; q++)
                        of_b[q] = __float_as_uint(
                            corner[(threadIdx.x % 4 + q % 2 * 4) * pitch_b + threadIdx.x % 32 / 4 + q / 2 * 8]);
                }
#pragma unroll
                for (int i = 0; i < down; i++) {
                    mma<T>(sums[i][j], of_a[i], of_b[0], of_b[1]);
                    mma<T>(sums[i][j + 1], of_a[i], of_b[2], of_b[3]);
                }
            }
        }
    }
#pragma unroll
    for (int i = 0; i < down; i++) {
#pragma unroll
        for (int j = 0; j < across; j++) {
            const int row = top + warp_top + 16 * i, col = left + warp_left + 8 * j;
            store_product(out + (long long)row * n + col, n, m - row, n - col, sums[i][j]);
        }
    }
}

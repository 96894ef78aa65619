#include <cmath>

#include "tensor_cores.cuh"

template <class T> unsigned pair_of(float low, float high) {
    alignas(4) const T pair[2] = {T(low), T(high)};
    return *reinterpret_cast<const unsigned *>(pair);
}

// Joins the four lanes that hold one row of a product.
template <class Join> float over_row(float value, Join join) {
    value = join(value, __shfl_xor_sync(~0u, value, 1));
    return join(value, __shfl_xor_sync(~0u, value, 2));
}

// Each warp takes 16 queries, and meets the keys a tile at a time while it keeps a running softmax.
// The head size reaches the compiler through `set`, so each value of `dim` has its own build.
#pragma kernel tune(warps = 8, 4) tune(keys = 64, 32) set(D = dim) restriction(dim == 64 || dim == 128)
#pragma kernel problem_size(heads, length, dim) grid_size(heads *div_ceil(length, 16 * warps)) block_size(32 * warps)
#pragma kernel shared_memory((16 * warps + 4 * keys) * (dim + 8) * 2) tuning_key("warpyard::attention@", T)
#pragma kernel set(size = heads * length * dim) buffers(q[size], k[size], v[size], out[size])
template <class T, int warps, int keys, int D>
__global__ void __launch_bounds__(32 * warps)
    attention(const T *q, const T *k, const T *v, T *out, float scale, int heads, int length, int dim) {
    constexpr int threads = 32 * warps, queries = 16 * warps, pitch = D + 8, size_tile = keys * pitch;
    extern __shared__ uint4 memory[];
    T *const staged = reinterpret_cast<T *>(memory), *const tile_q = staged + 4 * size_tile;

    const int bands = (length - 1) / queries + 1, top = blockIdx.x % bands * queries, warp_top = threadIdx.x / 32 * 16;
    const long long head = (long long)(blockIdx.x / bands) * length * D;
    const auto fetch = [&](int first) {
        if (first < length) {
            T *stage = staged + first / keys % 2 * 2 * size_tile;
            start_copy<keys, D, threads>(stage, pitch, k + head + (long long)first * D, D, length - first, D);
            start_copy<keys, D, threads>(stage + size_tile, pitch, v + head + (long long)first * D, D, length - first,
                                         D);
        }
        close_copies();
    };
    start_copy<queries, D, threads>(tile_q, pitch, q + head + (long long)top * D, D, length - top, D);
    fetch(0);
    await_copies<0>();
    unsigned of_q[D / 16][4], quarters[4];
#pragma unroll
    for (int d = 0; d < D / 16; d++) load_quarters<false>(of_q[d], tile_q + warp_top * pitch + 16 * d, pitch);

    float result[D / 8][4] = {}, highest[2] = {-INFINITY, -INFINITY}, total[2] = {};
#pragma unroll 1
    for (int first = 0; first < length; first += keys) {
        fetch(first + keys);
        const T *tile_k = staged + first / keys % 2 * 2 * size_tile, *tile_v = tile_k + size_tile;
        float scores[keys / 8][4] = {};
#pragma unroll
        for (int d = 0; d < D / 16; d++) {
#pragma unroll
            for (int j = 0; j < keys / 8; j += 2) {
                load_quarters<false>(quarters, tile_k + 8 * j * pitch + 16 * d, pitch);
                mma<T>(scores[j], of_q[d], quarters[0], quarters[2]);
                mma<T>(scores[j + 1], of_q[d], quarters[1], quarters[3]);
            }
        }
#pragma unroll
        for (int row = 0; row < 2; row++) {
            float raised = highest[row];
#pragma unroll
            for (int i = 0; i < keys / 4; i++) {
                float &score = scores[i / 2][2 * row + i % 2];
                const bool inside = i / 2 * 8 + i % 2 < length - first - int(threadIdx.x % 4 * 2);
                score = inside ? score * (scale * float(M_LOG2E)) : -INFINITY;
                raised = fmaxf(raised, score);
            }
            raised = over_row(raised, [](float a, float b) { return fmaxf(a, b); });
            const float decay = exp2f(highest[row] - raised);
            highest[row] = raised, total[row] *= decay;
#pragma unroll
            for (int i = 0; i < keys / 4; i++) {
                float &score = scores[i / 2][2 * row + i % 2];
                total[row] += score = exp2f(score - raised);
            }
#pragma unroll
            for (int i = 0; i < D / 4; i++) result[i / 2][2 * row + i % 2] *= decay;
        }
#pragma unroll
        for (int j = 0; j < keys / 8; j += 2) {
            const unsigned weights[4] = {pair_of<T>(scores[j][0], scores[j][1]), pair_of<T>(scores[j][2], scores[j][3]),
                                         pair_of<T>(scores[j + 1][0], scores[j + 1][1]),
                                         pair_of<T>(scores[j + 1][2], scores[j + 1][3])};
#pragma unroll
            for (int d = 0; d < D / 8; d += 2) {
                load_quarters<true>(quarters, tile_v + 8 * j * pitch + 8 * d, pitch);
                mma<T>(result[d], weights, quarters[0], quarters[1]);
                mma<T>(result[d + 1], weights, quarters[2], quarters[3]);
            }
        }
        await_copies<0>();
    }

#pragma unroll
    for (int row = 0; row < 2; row++) total[row] = 1 / over_row(total[row], [](float a, float b) { return a + b; });
#pragma unroll
    for (int d = 0; d < D / 8; d++) {
#pragma unroll
        for (int c = 0; c < 4; c++) result[d][c] *= total[c / 2];
        store_product(out + head + (long long)(top + warp_top) * D + 8 * d, D, length - top - warp_top, 8, result[d]);
    }
}

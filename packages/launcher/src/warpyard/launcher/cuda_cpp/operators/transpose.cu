#include "pack.cuh"

// A square passes through shared memory, so that both the reads and the writes run along rows.
#pragma kernel tune(side = 64, 32) tune(threads = 128, 256) tuning_key("warpyard::transpose@", T)
#pragma kernel problem_size(rows, cols) grid_size(div_ceil(rows, side) * div_ceil(cols, side)) block_size(threads)
#pragma kernel buffers(x[rows * cols], out[rows * cols])
template <class T, int side, int threads>
__global__ void __launch_bounds__(threads) transpose(const T *__restrict__ x, T *__restrict__ out, int rows, int cols) {
    constexpr int width = Pack<T>::width, across = side / width, turns = (side * across + threads - 1) / threads;
    // An odd number of words to a row spreads a column over the banks.
    __shared__ __align__(4) T square[side][side + 4 / sizeof(T)];
    const int squares = (cols - 1) / side + 1;
    const int top = blockIdx.x / squares * side, left = blockIdx.x % squares * side;
    const int high = min(side, rows - top), wide = min(side, cols - left);
    x += (long long)top * cols + left;
    out += (long long)left * rows + top;

    if (high < side || wide < side || rows % width || cols % width || !aligned(x, out)) {
        for (int i = threadIdx.x; i < high * wide; i += threads)
            square[i / wide][i % wide] = x[(long long)(i / wide) * cols + i % wide];
        __syncthreads();
        for (int i = threadIdx.x; i < high * wide; i += threads)
            out[(long long)(i / high) * rows + i % high] = square[i % high][i / high];
        return;
    }
#pragma unroll
    for (int turn = 0; turn < turns; turn++) {
        const unsigned i = turn * threads + threadIdx.x, row = i / across, col = i % across * width;
        if (side * across < threads && row >= side) break;
        const Pack<T> pack = Pack<T>::load(x + (long long)row * cols + col);
#pragma unroll
        for (int word = 0; word < 4; word++)
            reinterpret_cast<unsigned *>(&square[row][col])[word] = reinterpret_cast<const unsigned *>(&pack)[word];
    }
    __syncthreads();
#pragma unroll
    for (int turn = 0; turn < turns; turn++) {
        const unsigned i = turn * threads + threadIdx.x, row = i / across, col = i % across * width;
        if (side * across < threads && row >= side) break;
        Pack<T> pack;
#pragma unroll
        for (int lane = 0; lane < width; lane++) pack.lanes[lane] = square[col + lane][row];
        pack.store(out + (long long)row * rows + col);
    }
}

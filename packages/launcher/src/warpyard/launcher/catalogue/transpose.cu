#include "pack.cuh"

// A square passes through shared memory, so that both the reads and the writes run along rows.
// Blocks go down a band of squares before they move right, which keeps neighbouring blocks' writes together.
#pragma kernel tune(side = 128, 64) tune(band = 1024, 16, 1) tuning_key("warpyard::transpose@", T)
#pragma kernel problem_size(rows, cols) grid_size(div_ceil(rows, side) * div_ceil(cols, side)) block_size(side * 2)
#pragma kernel shared_memory(side *(side * (T == "float" ? 4 : 2) + 4)) buffers(x[rows * cols], out[rows * cols])
template <class T, int side, int band>
__global__ void __launch_bounds__(side * 2)
    transpose(const T *__restrict__ x, T *__restrict__ out, int rows, int cols) {
    constexpr int threads = side * 2, width = Pack<T>::width, across = side / width, turns = side * across / threads;
    extern __shared__ unsigned memory[];
    // An odd number of words to a row spreads a column over the banks.
    const auto square = reinterpret_cast<T(*)[side + 4 / sizeof(T)]>(memory);
    const int in_column = (rows - 1) / side + 1, height = min(band, in_column),
              in_band = height * ((cols - 1) / side + 1);
    const int first = blockIdx.x / in_band * height, within = blockIdx.x % in_band,
              here = min(height, in_column - first);
    const int top = (first + within % here) * side, left = within / here * side;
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
        const Pack<T> pack = Pack<T>::load(x + (long long)row * cols + col);
#pragma unroll
        for (int word = 0; word < 4; word++)
            reinterpret_cast<unsigned *>(&square[row][col])[word] = reinterpret_cast<const unsigned *>(&pack)[word];
    }
    __syncthreads();
#pragma unroll
    for (int turn = 0; turn < turns; turn++) {
        const unsigned i = turn * threads + threadIdx.x, row = i / across, col = i % across * width;
        Pack<T> pack;
#pragma unroll
        for (int lane = 0; lane < width; lane++) pack.lanes[lane] = square[col + lane][row];
        pack.store(out + (long long)row * rows + col);
    }
}

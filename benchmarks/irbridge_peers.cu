// The kernels of examples/irbridge, statement for statement, in CUDA C++.
#include <cstddef>
#include <cstdint>
#include <cmath>
#include <cuda_fp16.h>

#pragma kernel tune(BLOCK = 256, 128, 512) tune(ITEMS = 4, 1, 8)
#pragma kernel problem_size(n) block_size(BLOCK) grid_divisor(BLOCK * ITEMS) buffers(x[n], y[n])
template <int BLOCK, int ITEMS>
__global__ void kernel_saxpy(size_t n, float a, const float *__restrict__ x, float *__restrict__ y) {
    size_t first = (size_t)blockIdx.x * BLOCK * ITEMS + threadIdx.x;
    for (int item = 0; item < ITEMS; item++) {
        size_t i = first + item * BLOCK;
        if (i < n) y[i] = fmaf(a, x[i], y[i]);
    }
}

__device__ float over_warp(float value, bool greatest) {
    for (int step = 16; step; step /= 2) {
        float other = __shfl_xor_sync(~0u, value, step);
        value = greatest ? fmaxf(value, other) : value + other;
    }
    return value;
}

template <int BLOCK>
__device__ float block_reduce(float value, bool greatest) {
    __shared__ float of_warp[BLOCK / 32];
    int lane = threadIdx.x % 32;
    value = over_warp(value, greatest);
    if (lane == 0) of_warp[threadIdx.x / 32] = value;
    __syncthreads();
    value = lane < BLOCK / 32 ? of_warp[lane] : greatest ? -INFINITY : 0.0f;
    __syncthreads();
    return over_warp(value, greatest);
}

#pragma kernel tune(BLOCK = 256, 128, 512) tune(ITEMS = 16, 4, 32)
#pragma kernel problem_size(n) block_size(BLOCK) grid_divisor(BLOCK * ITEMS) buffers(x[n], total[1])
template <int BLOCK, int ITEMS>
__global__ void kernel_sum(size_t n, const float *__restrict__ x, float *__restrict__ total) {
    size_t first = (size_t)blockIdx.x * BLOCK * ITEMS + threadIdx.x;
    float sum = 0;
    for (int item = 0; item < ITEMS; item++) {
        size_t i = first + item * BLOCK;
        if (i < n) sum += x[i];
    }
    sum = block_reduce<BLOCK>(sum, false);
    if (threadIdx.x == 0) atomicAdd(total, sum);
}

#pragma kernel tune(BLOCK = 256, 128, 512) tune(ITEMS = 32, 16, 64)
#pragma kernel problem_size(n) block_size(BLOCK) grid_divisor(BLOCK * ITEMS) buffers(bytes[n], counts[256])
template <int BLOCK, int ITEMS>
__global__ void kernel_histogram(size_t n, const uint8_t *__restrict__ bytes, uint32_t *__restrict__ counts) {
    __shared__ uint32_t local[256];
    for (int bin = threadIdx.x; bin < 256; bin += BLOCK) local[bin] = 0;
    __syncthreads();
    size_t first = (size_t)blockIdx.x * BLOCK * ITEMS + threadIdx.x;
    for (int item = 0; item < ITEMS; item++) {
        size_t i = first + item * BLOCK;
        if (i < n) atomicAdd(&local[bytes[i]], 1);
    }
    __syncthreads();
    for (int bin = threadIdx.x; bin < 256; bin += BLOCK) atomicAdd(&counts[bin], local[bin]);
}

#pragma kernel tune(TILE = 32, 16) tune(ROWS = 4, 2, 8)
#pragma kernel problem_size(n, m) block_size(TILE, TILE / ROWS) grid_divisor(TILE, TILE)
#pragma kernel buffers(a[m * k], b[k * n], c[m * n])
template <int TILE, int ROWS>
__global__ void kernel_matmul(size_t m, size_t n, size_t k, const float *__restrict__ a, const float *__restrict__ b,
                              float *__restrict__ c) {
    __shared__ __align__(16) float a_tile[TILE][TILE], b_tile[TILE][TILE];
    int x = threadIdx.x, y = threadIdx.y * ROWS;
    size_t column = (size_t)blockIdx.x * TILE + x, row = (size_t)blockIdx.y * TILE + y;
    float sums[ROWS] = {0};
    for (size_t start = 0; start < k; start += TILE) {
        for (int r = 0; r < ROWS; r++) {
            a_tile[y + r][x] = row + r < m && start + x < k ? a[(row + r) * k + start + x] : 0;
            b_tile[y + r][x] = start + y + r < k && column < n ? b[(start + y + r) * n + column] : 0;
        }
        __syncthreads();
        for (int i = 0; i < TILE; i++)
            for (int r = 0; r < ROWS; r++) sums[r] = fmaf(a_tile[y + r][i], b_tile[i][x], sums[r]);
        __syncthreads();
    }
    for (int r = 0; r < ROWS; r++)
        if (row + r < m && column < n) c[(row + r) * n + column] = sums[r];
}

#pragma kernel tune(BLOCK = 256, 128, 512, 1024)
#pragma kernel problem_size(rows, columns) block_size(BLOCK) grid_size(rows)
#pragma kernel buffers(x[rows * columns], y[rows * columns])
template <int BLOCK>
__global__ void kernel_softmax(size_t rows, size_t columns, const float *__restrict__ x, float *__restrict__ y) {
    x += blockIdx.x * columns;
    y += blockIdx.x * columns;
    float top = -INFINITY, sum = 0;
    for (size_t i = threadIdx.x; i < columns; i += BLOCK) top = fmaxf(top, x[i]);
    top = block_reduce<BLOCK>(top, true);
    for (size_t i = threadIdx.x; i < columns; i += BLOCK) sum += expf(x[i] - top);
    float scale = 1 / block_reduce<BLOCK>(sum, false);
    for (size_t i = threadIdx.x; i < columns; i += BLOCK) y[i] = expf(x[i] - top) * scale;
}

constexpr int DEPTH = 32, PITCH = DEPTH + 8;

__device__ void start_copy(__half (*tile)[PITCH], int height, const __half *matrix, int first_row, int rows, int k,
                           int start) {
#pragma unroll
    for (int done = 0; done < height * DEPTH / 8; done += 128) {
        unsigned piece = done + threadIdx.x;
        int row = piece / (DEPTH / 8), column = piece % (DEPTH / 8) * 8;
        bool inside = first_row + row < rows && start + column < k;
        const __half *from = inside ? matrix + (size_t)(first_row + row) * k + start + column : matrix;
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                     :: "r"((unsigned)__cvta_generic_to_shared(&tile[row][column])), "l"(from), "r"(inside ? 16 : 0));
    }
}

__device__ void load_matrices(uint32_t *to, const __half *row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"((unsigned)__cvta_generic_to_shared(row)));
}

__device__ void mma(float *sums, const uint32_t *a, const uint32_t *b) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

#pragma kernel tune(HEIGHT = 64, 128) tune(WIDTH = 64, 128) restriction(k % 8 == 0)
#pragma kernel problem_size(n, m) block_size(128) grid_divisor(WIDTH, HEIGHT) buffers(a[m * k], b[n * k], c[m * n])
template <int HEIGHT, int WIDTH>
__global__ void kernel_matmul_f16(int m, int n, int k, const __half *__restrict__ a, const __half *__restrict__ b,
                                  float *__restrict__ c) {
    __shared__ __align__(16) __half a_tile[2][HEIGHT][PITCH], b_tile[2][WIDTH][PITCH];
    int top = blockIdx.y * HEIGHT, left = blockIdx.x * WIDTH, lane = threadIdx.x % 32;
    int warp_top = threadIdx.x / 64 * (HEIGHT / 2), warp_left = threadIdx.x / 32 % 2 * (WIDTH / 2);
    float sums[HEIGHT / 32][WIDTH / 16][4] = {0};

    start_copy(a_tile[0], HEIGHT, a, top, m, k, 0);
    start_copy(b_tile[0], WIDTH, b, left, n, k, 0);
    asm volatile("cp.async.commit_group;");
    for (int start = 0, now = 0; start < k; start += DEPTH, now ^= 1) {
        asm volatile("cp.async.wait_group 0;" ::: "memory");
        __syncthreads();
        start_copy(a_tile[now ^ 1], HEIGHT, a, top, m, k, start + DEPTH);
        start_copy(b_tile[now ^ 1], WIDTH, b, left, n, k, start + DEPTH);
        asm volatile("cp.async.commit_group;");
#pragma unroll
        for (int step = 0; step < DEPTH; step += 16) {
            uint32_t from_a[HEIGHT / 32][4], from_b[WIDTH / 32][4];
#pragma unroll
            for (int i = 0; i < HEIGHT / 32; i++)
                load_matrices(from_a[i], &a_tile[now][warp_top + i * 16 + lane % 16][step + lane / 16 * 8]);
#pragma unroll
            for (int j = 0; j < WIDTH / 32; j++) {
                int row = warp_left + j * 16 + lane / 16 * 8 + lane % 8;
                load_matrices(from_b[j], &b_tile[now][row][step + lane / 8 % 2 * 8]);
            }
#pragma unroll
            for (int i = 0; i < HEIGHT / 32; i++)
#pragma unroll
                for (int j = 0; j < WIDTH / 16; j++) mma(sums[i][j], from_a[i], &from_b[j / 2][j % 2 * 2]);
        }
    }
    asm volatile("cp.async.wait_group 0;" ::: "memory");

#pragma unroll
    for (int i = 0; i < HEIGHT / 32; i++)
#pragma unroll
        for (int j = 0; j < WIDTH / 16; j++)
#pragma unroll
            for (int at = 0; at < 4; at++) {
                int row = top + warp_top + i * 16 + at / 2 * 8 + lane / 4;
                int column = left + warp_left + j * 8 + lane % 4 * 2 + at % 2;
                if (row < m && column < n) c[(size_t)row * n + column] = sums[i][j][at];
            }
}

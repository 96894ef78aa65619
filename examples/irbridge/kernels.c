/* Five tunable kernels. kernels.rs and kernels.zig have the same five. */
#include <warpyard.h>

/* y = a * x + y */
#pragma kernel tune(BLOCK = 256, 128, 512) tune(ITEMS = 4, 1, 8)
#pragma kernel problem_size(n) block_size(BLOCK) grid_divisor(BLOCK * ITEMS) buffers(x[n], y[n])
void kernel_saxpy(size_t n, float a, const float *restrict x, float *restrict y) {
    size_t first = (size_t)wy_block_x() * BLOCK * ITEMS + wy_thread_x();
    for (int item = 0; item < ITEMS; item++) {
        size_t i = first + item * BLOCK;
        if (i < n) y[i] = fmaf(a, x[i], y[i]);
    }
}

/* Every thread gets the sum, or the greatest, of the block's values. */
static float block_reduce(float value, bool greatest) {
    WY_SHARED float of_warp[BLOCK / WY_WARP_SIZE];
    value = greatest ? wy_warp_max(value) : wy_warp_sum(value);
    if (wy_lane() == 0) of_warp[wy_thread_x() / WY_WARP_SIZE] = value;
    wy_barrier();
    value = wy_lane() < BLOCK / WY_WARP_SIZE ? of_warp[wy_lane()] : greatest ? -INFINITY : 0.0f;
    wy_barrier(); /* The next call writes of_warp again. */
    return greatest ? wy_warp_max(value) : wy_warp_sum(value);
}

/* total += sum of x */
#pragma kernel tune(BLOCK = 256, 128, 512) tune(ITEMS = 16, 4, 32)
#pragma kernel problem_size(n) block_size(BLOCK) grid_divisor(BLOCK * ITEMS) buffers(x[n], total[1])
void kernel_sum(size_t n, const float *restrict x, float *restrict total) {
    size_t first = (size_t)wy_block_x() * BLOCK * ITEMS + wy_thread_x();
    float sum = 0;
    for (int item = 0; item < ITEMS; item++) {
        size_t i = first + item * BLOCK;
        if (i < n) sum += x[i];
    }
    sum = block_reduce(sum, false);
    if (wy_thread_x() == 0) wy_atomic_add(total, sum);
}

/* counts[b] += the number of bytes equal to b */
#pragma kernel tune(BLOCK = 256, 128, 512) tune(ITEMS = 32, 16, 64)
#pragma kernel problem_size(n) block_size(BLOCK) grid_divisor(BLOCK * ITEMS) buffers(bytes[n], counts[256])
void kernel_histogram(size_t n, const uint8_t *restrict bytes, uint32_t *restrict counts) {
    WY_SHARED uint32_t local[256];
    for (int bin = wy_thread_x(); bin < 256; bin += BLOCK) local[bin] = 0;
    wy_barrier();
    size_t first = (size_t)wy_block_x() * BLOCK * ITEMS + wy_thread_x();
    for (int item = 0; item < ITEMS; item++) {
        size_t i = first + item * BLOCK;
        if (i < n) wy_atomic_add(&local[bytes[i]], 1);
    }
    wy_barrier();
    for (int bin = wy_thread_x(); bin < 256; bin += BLOCK) wy_atomic_add(&counts[bin], local[bin]);
}

/* c = a @ b, in square tiles. Each thread has one column of ROWS results. */
#pragma kernel tune(TILE = 32, 16) tune(ROWS = 4, 2, 8)
#pragma kernel problem_size(n, m) block_size(TILE, TILE / ROWS) grid_divisor(TILE, TILE)
#pragma kernel buffers(a[m * k], b[k * n], c[m * n])
void kernel_matmul(size_t m, size_t n, size_t k, const float *restrict a, const float *restrict b, float *restrict c) {
    WY_SHARED float a_tile[TILE][TILE], b_tile[TILE][TILE];
    int x = wy_thread_x(), y = wy_thread_y() * ROWS;
    size_t column = (size_t)wy_block_x() * TILE + x, row = (size_t)wy_block_y() * TILE + y;
    float sums[ROWS] = {0};
    for (size_t start = 0; start < k; start += TILE) {
        for (int r = 0; r < ROWS; r++) {
            a_tile[y + r][x] = row + r < m && start + x < k ? a[(row + r) * k + start + x] : 0;
            b_tile[y + r][x] = start + y + r < k && column < n ? b[(start + y + r) * n + column] : 0;
        }
        wy_barrier();
#pragma unroll 4
        for (int i = 0; i < TILE; i++)
            for (int r = 0; r < ROWS; r++) sums[r] = fmaf(a_tile[y + r][i], b_tile[i][x], sums[r]);
        wy_barrier();
    }
    for (int r = 0; r < ROWS; r++)
        if (row + r < m && column < n) c[(row + r) * n + column] = sums[r];
}

/* y = softmax of each row of x; one block to a row */
#pragma kernel tune(BLOCK = 256, 128, 512, 1024)
#pragma kernel problem_size(rows, columns) block_size(BLOCK) grid_size(rows)
#pragma kernel buffers(x[rows * columns], y[rows * columns])
void kernel_softmax(size_t rows, size_t columns, const float *restrict x, float *restrict y) {
    x += wy_block_x() * columns;
    y += wy_block_x() * columns;
    float top = -INFINITY, sum = 0;
    for (size_t i = wy_thread_x(); i < columns; i += BLOCK) top = fmaxf(top, x[i]);
    top = block_reduce(top, true);
    for (size_t i = wy_thread_x(); i < columns; i += BLOCK) sum += expf(x[i] - top);
    float scale = 1 / block_reduce(sum, false);
    for (size_t i = wy_thread_x(); i < columns; i += BLOCK) y[i] = expf(x[i] - top) * scale;
}

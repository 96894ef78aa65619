/* c = a @ b^T on tensor cores, for fp16 a (m x k) and b (n x k), and float c. */
#include <warpyard.h>

#define DEPTH 32          /* Of each step along k. */
#define PITCH (DEPTH + 8) /* With rows 80 bytes apart, the eight rows of a matrix fall in different banks. */

/* Eight elements, aligned so that the launcher refuses an array that 16-byte copies could not read. */
typedef wy_half eight __attribute__((vector_size(16)));

static void start_copy(wy_half (*tile)[PITCH], int height, const eight *matrix, int first_row, int rows, int k, int start) {
#pragma unroll
    for (int done = 0; done < height * DEPTH / 8; done += 128) {
        unsigned piece = done + wy_thread_x();
        int row = piece / (DEPTH / 8), column = piece % (DEPTH / 8) * 8;
        bool inside = first_row + row < rows && start + column < k;
        const eight *from = inside ? matrix + ((size_t)(first_row + row) * k + start + column) / 8 : matrix;
        wy_copy16_async(&tile[row][column], from, inside ? 16 : 0);
    }
}

/* Four warps, two by two, share a tile of c. */
#pragma kernel tune(HEIGHT = 64, 128) tune(WIDTH = 64, 128) restriction(k % 8 == 0)
#pragma kernel problem_size(n, m) block_size(128) grid_divisor(WIDTH, HEIGHT) buffers(a[m * k], b[n * k], c[m * n])
void kernel_matmul_f16(int m, int n, int k, const eight *restrict a, const eight *restrict b, float *restrict c) {
    WY_SHARED wy_half a_tile[2][HEIGHT][PITCH], b_tile[2][WIDTH][PITCH];
    int top = wy_block_y() * HEIGHT, left = wy_block_x() * WIDTH, lane = wy_thread_x() % 32;
    int warp_top = wy_thread_x() / 64 * (HEIGHT / 2), warp_left = wy_thread_x() / 32 % 2 * (WIDTH / 2);
    float sums[HEIGHT / 32][WIDTH / 16][4] = {0};

    start_copy(a_tile[0], HEIGHT, a, top, m, k, 0);
    start_copy(b_tile[0], WIDTH, b, left, n, k, 0);
    wy_async_commit();
    for (int start = 0, now = 0; start < k; start += DEPTH, now ^= 1) {
        wy_async_wait(0);
        wy_barrier(); /* This step's tiles have arrived, and nobody still reads the other pair. */
        start_copy(a_tile[now ^ 1], HEIGHT, a, top, m, k, start + DEPTH);
        start_copy(b_tile[now ^ 1], WIDTH, b, left, n, k, start + DEPTH);
        wy_async_commit();
#pragma unroll
        for (int step = 0; step < DEPTH; step += 16) {
            uint32_t from_a[HEIGHT / 32][4], from_b[WIDTH / 32][4];
#pragma unroll
            for (int i = 0; i < HEIGHT / 32; i++)
                wy_load_matrices(from_a[i], &a_tile[now][warp_top + i * 16 + lane % 16][step + lane / 16 * 8]);
#pragma unroll
            for (int j = 0; j < WIDTH / 32; j++) {
                int row = warp_left + j * 16 + lane / 16 * 8 + lane % 8;
                wy_load_matrices(from_b[j], &b_tile[now][row][step + lane / 8 % 2 * 8]);
            }
#pragma unroll
            for (int i = 0; i < HEIGHT / 32; i++)
#pragma unroll
                for (int j = 0; j < WIDTH / 16; j++) wy_mma_f16(sums[i][j], from_a[i], &from_b[j / 2][j % 2 * 2]);
        }
    }
    wy_async_wait(0);

    /* Of each 16 x 8 result, a lane holds two neighbours in row lane / 4, and the two that are eight rows below. */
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

#include "tiles.h"

#define DEPTH (4 * PACK) /* Along k, for each stage. */
#define THREADS (HEIGHT * WIDTH / 128)
#define A_PITCH (DEPTH + PACK)
#define B_PITCH (WIDTH + PACK)
#define STAGE_SIZE (HEIGHT * A_PITCH + DEPTH * B_PITCH)

/* Each warp has 64 x 64 results: 4 x 8 products of 16 x 8. */
INLINE void accumulate(float sums[4][8][4], const T *a_tile, const T *b_tile) {
    unsigned lane = wy_thread_x() % 32u;
    UNROLLED(half, 2) {
        uint32_t from_a[4][4], from_b[4];
        const T *b_rows = b_tile + half * 2 * PACK * B_PITCH;
        UNROLLED(i, 4) wy_load_matrices(from_a[i], lane_row(a_tile + i * 16 * A_PITCH + half * 2 * PACK, A_PITCH));
        UNROLLED(j, 4) {
            if (sizeof(T) == 2) {
                wy_load_matrices_transposed(from_b, lane_row(b_rows + j * 16, B_PITCH));
            } else { /* Only 16-bit elements can be transposed as they load. */
                const T *mine = b_rows + lane % 4 * B_PITCH + j * 16 + lane / 4;
                UNROLLED(r, 4) __builtin_memcpy(&from_b[r], mine + r % 2 * 4 * B_PITCH + r / 2 * 8, 4);
            }
            UNROLLED(i, 4) mma(sums[i][2 * j], from_a[i], from_b), mma(sums[i][2 * j + 1], from_a[i], from_b + 2);
        }
    }
}

INLINE void multiply(const T *a, const T *b, T *out, int m, int n, int k, bool packed) {
    T *tiles = wy_dynamic_shared();
    unsigned warp = wy_thread_x() / 32u, lane = wy_thread_x() % 32u, blocks_down = (m + HEIGHT - 1) / HEIGHT;
    int top = wy_block_x() % blocks_down * HEIGHT, left = wy_block_x() / blocks_down * WIDTH;
    int warp_top = warp / (WIDTH / 64) * 64, warp_left = warp % (WIDTH / 64) * 64;
    float sums[4][8][4] = {0};

    /* The first STAGES - 1 rounds only fill the pipeline. */
    for (int start = 0, filling = 0; start < k + (STAGES - 1) * DEPTH; start += DEPTH) {
        wy_async_wait(STAGES - 2);
        wy_barrier(); /* The oldest stage has arrived, and nobody still reads the one that is filled next. */
        if (start < k) {
            T *tile = tiles + filling * STAGE_SIZE;
            stage(tile, HEIGHT, DEPTH, THREADS, a, m, k, top, start, packed);
            stage(tile + HEIGHT * A_PITCH, DEPTH, WIDTH, THREADS, b, k, n, start, left, packed);
        }
        wy_async_commit();
        filling = filling == STAGES - 1 ? 0 : filling + 1;
        const T *ready = tiles + filling * STAGE_SIZE;
        if (start >= (STAGES - 1) * DEPTH) accumulate(sums, ready + warp_top * A_PITCH, ready + HEIGHT * A_PITCH + warp_left);
    }

    UNROLLED(i, 8) UNROLLED(j, 8) {
        int row = top + warp_top + i * 8 + lane / 4, column = left + warp_left + j * 8 + lane % 4 * 2;
        const float *two = &sums[i / 2][j][i % 2 * 2];
        T *to = out + (size_t)row * n + column;
        if (row >= m || column >= n) continue;
        if (packed && sizeof(T) == 2) {
            *(uint32_t *)to = pair(two[0], two[1]);
        } else {
            to[0] = two[0];
            if (column + 1 < n) to[1] = two[1];
        }
    }
}

#pragma kernel tune(HEIGHT = 128, 64) tune(WIDTH = 128, 256) tune(STAGES = 4, 3)
#pragma kernel restriction(max(m, max(n, k)) <= 1 << 30) problem_size(m, n, k) block_size(HEIGHT * WIDTH / 128)
#pragma kernel grid_size(div_ceil(m, HEIGHT) * div_ceil(n, WIDTH)) buffers(a[m * k], b[k * n], out[m * n])
#pragma kernel shared_memory(STAGES * (HEIGHT * 80 + 64 * (WIDTH + PACK)))
void matmul(const T *restrict a, const T *restrict b, T *restrict out, int m, int n, int k) {
    if (aligned(a) && aligned(b) && aligned(out) && n % PACK == 0 && k % PACK == 0) multiply(a, b, out, m, n, k, true);
    else multiply(a, b, out, m, n, k, false);
}

/* A block takes 16 rows of x and 16 * TILES rows of weights, and its warps share out the groups along k.
 *
 * Both operands go straight from global memory to fragments. A product may take k in any order, so each lane simply
 * takes 32 consecutive values of each group: 16 bytes of codes, and 64 of x. */
#include "common.h"

typedef T two __attribute__((vector_size(4)));
typedef uint8_t sixteen_codes __attribute__((vector_size(16)));

/* Codes `at` and `at + 4` of a word, as numbers. In fp16, 0x6400 | u is 1024 + u; with u = code + 8, that is 1032 too
 * many. In bf16 the same holds of 0x4300 and 128. */
INLINE uint32_t decode(uint32_t word, int at) {
    uint32_t biased_zero = _Generic((T)0, wy_half: 0x64086408, default: 0x43084308);
    return (uint32_t)((two)((word >> 4 * at & 0x000F000F) ^ biased_zero) - (two)biased_zero);
}

#pragma kernel tune(TILES = 2, 1, 4) tune(WARPS = 8, 4) restriction(k % 128 == 0) block_size(32 * WARPS)
#pragma kernel problem_size(m, n, k) grid_size(div_ceil(n, 16 * TILES), div_ceil(m, 16))
#pragma kernel buffers(x[m * k], codes[n * k / 2], scales[n * k / 128], out[m * n])
void int4_matmul(const pack *restrict x, const sixteen_codes *restrict codes, const T *restrict scales, T *restrict out,
                 int m, int n, int k) {
    WY_SHARED float of_warp[WARPS][16][16 * TILES + 4];
    unsigned warp = wy_thread_x() / 32u, lane = wy_thread_x() % 32u, groups = k / 128;
    int first_weight = wy_block_x() * 16 * TILES, first_token = wy_block_y() * 16;
    float sums[TILES][2][4] = {0};

    /* Rows past the end repeat the last one, and their results are dropped. */
    for (unsigned group = warp; group < groups; group += WARPS) {
        uint32_t words[2 * TILES][4], inputs[2][4][4];
        float scale[2 * TILES], part[TILES][2][4] = {0};
        UNROLLED(r, 2 * TILES) {
            int row = first_weight + r * 8 + lane / 4;
            size_t at = (size_t)(row < n ? row : n - 1) * groups + group;
            wy_load16(words[r], codes + at * 4 + lane % 4);
            scale[r] = scales[at];
        }
        UNROLLED(t, 2) {
            int token = first_token + t * 8 + lane / 4;
            size_t at = (size_t)(token < m ? token : m - 1) * groups + group;
            UNROLLED(w, 4) wy_load16(inputs[t][w], x + at * 16 + lane % 4 * 4 + w);
        }
        UNROLLED(w, 4) UNROLLED(h, 2) UNROLLED(tile, TILES) {
            uint32_t upper = words[2 * tile][w], lower = words[2 * tile + 1][w];
            uint32_t a[4] = {decode(upper, 2 * h), decode(lower, 2 * h), decode(upper, 2 * h + 1), decode(lower, 2 * h + 1)};
            UNROLLED(t, 2) {
                uint32_t near = inputs[t][w][h], far = inputs[t][w][h + 2]; /* Paired as decode pairs the codes. */
                uint32_t b[2] = {(near & 0xFFFF) | far << 16, near >> 16 | (far & 0xFFFF0000)};
                mma(part[tile][t], a, b);
            }
        }
        UNROLLED(tile, TILES) UNROLLED(t, 2) UNROLLED(i, 4) sums[tile][t][i] += part[tile][t][i] * scale[2 * tile + i / 2];
    }

    UNROLLED(tile, TILES) UNROLLED(t, 2) UNROLLED(i, 4)
        of_warp[warp][t * 8 + lane % 4 * 2 + i % 2][tile * 16 + i / 2 * 8 + lane / 4] = sums[tile][t][i];
    wy_barrier();
    for (unsigned at = wy_thread_x(); at < 16 * 16 * TILES; at += 32 * WARPS) {
        int token = at / (16 * TILES), weight = at % (16 * TILES);
        float total = 0;
        UNROLLED(w, WARPS) total += of_warp[w][token][weight];
        if (first_token + token < m && first_weight + weight < n)
            out[(size_t)(first_token + token) * n + first_weight + weight] = total;
    }
}

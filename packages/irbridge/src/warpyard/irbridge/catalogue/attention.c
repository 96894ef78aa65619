/* Each warp takes 16 queries through all the keys, KEYS at a time, rescaling its sums whenever a greater score comes.
 * A lane holds parts of two queries' rows, r = 0 and 1, and shares each with the three lanes beside it. */
#include "tiles.h"

#define MAX_DIM 128

INLINE void attend(const T *q, const T *k, const T *v, T *out, float scale, int length, int dim) {
    unsigned lane = wy_thread_x() % 32u;
    int pitch = dim + PACK, first = (wy_block_x() * WARPS + wy_thread_x() / 32) * 16 + lane / 4;
    T *tiles = wy_dynamic_shared();
    uint32_t queries[MAX_DIM / 16][4];
    float sums[MAX_DIM / 8][4] = {0}, top[2] = {-INFINITY, -INFINITY}, total[2] = {0, 0};
    UNROLLED(d, dim / 16) UNROLLED(i, 4) {
        int row = first + i % 2 * 8;
        queries[d][i] = row < length ? *(const uint32_t *)(q + (size_t)row * dim + d * 16 + i / 2 * 8 + lane % 4 * 2) : 0;
    }

    /* The first round only starts the copies. */
    for (int start = -KEYS, now = 0; start < length; start += KEYS, now ^= 1) {
        const T *keys = tiles + now * 2 * KEYS * pitch, *values = keys + KEYS * pitch;
        T *next = tiles + (now ^ 1) * 2 * KEYS * pitch;
        wy_async_wait(0);
        wy_barrier();
        if (start + KEYS < length) {
            stage(next, KEYS, dim, 32 * WARPS, k, length, dim, start + KEYS, 0, true);
            stage(next + KEYS * pitch, KEYS, dim, 32 * WARPS, v, length, dim, start + KEYS, 0, true);
            wy_async_commit();
        }
        if (start < 0) continue;

        float scores[KEYS / 8][4] = {0};
        uint32_t b[4];
        UNROLLED(j, KEYS / 16) UNROLLED(d, dim / 16) {
            wy_load_matrices(b, lane_row(keys + j * 16 * pitch + d * 16, pitch));
            mma(scores[2 * j], queries[d], (uint32_t[]){b[0], b[2]});
            mma(scores[2 * j + 1], queries[d], (uint32_t[]){b[1], b[3]});
        }
        UNROLLED(j, KEYS / 8) UNROLLED(i, 4) scores[j][i] *= scale;
        if (start + KEYS > length)
            UNROLLED(j, KEYS / 8) UNROLLED(i, 4) if (start + j * 8 + lane % 4 * 2 + i % 2 >= length) scores[j][i] = -INFINITY;
        UNROLLED(r, 2) {
            float most = top[r];
            UNROLLED(j, KEYS / 8) UNROLLED(i, 2) most = fmaxf(most, scores[j][2 * r + i]);
            UNROLLED(step, 2) most = fmaxf(most, wy_shuffle_xor(most, 1 << step));
            float fade = wy_fast_exp(top[r] - most);
            top[r] = most, total[r] *= fade;
            UNROLLED(d, dim / 8) UNROLLED(i, 2) sums[d][2 * r + i] *= fade;
            UNROLLED(j, KEYS / 8) UNROLLED(i, 2) total[r] += scores[j][2 * r + i] = wy_fast_exp(scores[j][2 * r + i] - most);
        }
        /* The results of two products, side by side, are laid out as the next product's first operand. */
        UNROLLED(j, KEYS / 16) {
            uint32_t weights[4];
            UNROLLED(i, 4) weights[i] = pair(scores[2 * j + i / 2][i % 2 * 2], scores[2 * j + i / 2][i % 2 * 2 + 1]);
            UNROLLED(d, dim / 16) {
                wy_load_matrices_transposed(b, lane_row(values + j * 16 * pitch + d * 16, pitch));
                mma(sums[2 * d], weights, b), mma(sums[2 * d + 1], weights, b + 2);
            }
        }
    }

    UNROLLED(r, 2) {
        UNROLLED(step, 2) total[r] += wy_shuffle_xor(total[r], 1 << step);
        float share = 1 / total[r];
        T *to = out + (size_t)(first + r * 8) * dim + lane % 4 * 2;
        if (first + r * 8 < length)
            UNROLLED(d, dim / 8) *(uint32_t *)(to + d * 8) = pair(sums[d][2 * r] * share, sums[d][2 * r + 1] * share);
    }
}

#pragma kernel tune(WARPS = 4, 8) tune(KEYS = 64, 32) restriction(dim == 64 || dim == 128, length <= 1 << 30)
#pragma kernel problem_size(heads, length, dim) block_size(32 * WARPS) grid_size(div_ceil(length, 16 * WARPS), heads)
#pragma kernel shared_memory(8 * KEYS * (dim + PACK)) set(size = heads * length * dim)
#pragma kernel buffers(q[size], k[size], v[size], out[size])
void attention(const pack *restrict q, const pack *restrict k, const pack *restrict v, pack *restrict out, float scale,
               int heads, int length, int dim) {
    size_t head = (size_t)wy_block_y() * length * dim / PACK;
    const T *own_q = (const T *)(q + head), *own_k = (const T *)(k + head), *own_v = (const T *)(v + head);
    if (dim == 64) attend(own_q, own_k, own_v, (T *)(out + head), scale, length, 64);
    else attend(own_q, own_k, own_v, (T *)(out + head), scale, length, 128);
}

#include "common.h"

#define SPAN (BLOCK * ITEMS * PACK)

/* out = f(x, y, scalar). All loads come before the first store, so they are in flight together. */
INLINE void map(float f(float, float, float), const T *x, const T *y, T *out, size_t n, float scalar) {
    size_t start = (size_t)wy_block_x() * SPAN;
    if (start + SPAN <= n && aligned(x) && aligned(y) && aligned(out)) {
        T a[ITEMS][PACK], b[ITEMS][PACK];
        start += wy_thread_x() * PACK;
        UNROLLED(item, ITEMS) {
            wy_load16(a[item], x + start + item * BLOCK * PACK);
            wy_load16(b[item], y + start + item * BLOCK * PACK);
        }
        UNROLLED(item, ITEMS) {
            UNROLLED(j, PACK) a[item][j] = f(a[item][j], b[item][j], scalar);
            wy_store16(out + start + item * BLOCK * PACK, a[item]);
        }
    } else {
#pragma nounroll
        for (size_t i = start + wy_thread_x(); i < start + SPAN && i < n; i += BLOCK) out[i] = f(x[i], y[i], scalar);
    }
}

INLINE float scaled_sum(float x, float y, float alpha) { return alpha * x + y; }

INLINE float gelu_of(float x, float unused, float also_unused) {
    float inner = x * (0.7978845608f + 0.0356774081f * x * x);
    return 0.5f * x * (1 + (sizeof(T) == 2 ? wy_fast_tanh(inner) : tanhf(inner)));
}

#pragma kernel tune(BLOCK = 256, 512) tune(ITEMS = 1, 2, 4)
#pragma kernel problem_size(n) block_size(BLOCK) grid_divisor(BLOCK * ITEMS * PACK) buffers(x[n], y[n], out[n])
void add(const T *x, const T *y, T *out, size_t n) { map(scaled_sum, x, y, out, n, 1); }

#pragma kernel tune(BLOCK = 256, 512) tune(ITEMS = 1, 2, 4)
#pragma kernel problem_size(n) block_size(BLOCK) grid_divisor(BLOCK * ITEMS * PACK) buffers(x[n], y[n])
void saxpy(const T *x, T *y, float alpha, size_t n) { map(scaled_sum, x, y, y, n, alpha); }

#pragma kernel tune(BLOCK = 128, 256) tune(ITEMS = 1, 2, 4)
#pragma kernel problem_size(n) block_size(BLOCK) grid_divisor(BLOCK * ITEMS * PACK) buffers(x[n], out[n])
void gelu(const T *x, T *out, size_t n) { map(gelu_of, x, x, out, n, 0); }

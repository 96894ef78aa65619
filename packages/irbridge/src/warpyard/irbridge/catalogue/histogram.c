#include "common.h"

#define BLOCK 512
#define SPAN (BLOCK * ROUNDS * 4 * PACK)

/* Each block counts in shared memory, then adds its counts to the total. Each bin has COPIES counters side by side;
 * with 32, every lane has a bank to itself. */
#pragma kernel tune(COPIES = 8, 1, 32) tune(ROUNDS = 8, 4) shared_memory(4 * COPIES * bins)
#pragma kernel problem_size(n) block_size(512) grid_divisor(512 * ROUNDS * 4 * PACK) buffers(x[n], counts[bins])
void histogram(const T *restrict x, int32_t *restrict counts, size_t n, int bins) {
    int32_t *local = wy_dynamic_shared(), *mine = local + wy_thread_x() % COPIES;
    for (int at = wy_thread_x(); at < bins * COPIES; at += BLOCK) local[at] = 0;
    wy_barrier();
#define COUNT(value) if ((float)(value) >= 0 && (float)(value) < bins) wy_atomic_add(&mine[(int)(float)(value) * COPIES], 1)
    size_t start = (size_t)wy_block_x() * SPAN;
    if (start + SPAN <= n && aligned(x)) {
#pragma nounroll
        for (int round = 0; round < ROUNDS; round++) {
            T values[4][PACK];
            UNROLLED(item, 4) wy_load16(values[item], x + start + ((round * 4 + item) * BLOCK + wy_thread_x()) * PACK);
            UNROLLED(item, 4) UNROLLED(j, PACK) COUNT(values[item][j]);
        }
    } else {
        for (size_t i = start + wy_thread_x(); i < start + SPAN && i < n; i += BLOCK) COUNT(x[i]);
    }
    wy_barrier();
    for (int bin = wy_thread_x(); bin < bins; bin += BLOCK) {
        int32_t count = 0;
        UNROLLED(copy, COPIES) count += local[bin * COPIES + (unsigned)(bin + copy) % COPIES];
        if (count) wy_atomic_add(&counts[bin], count);
    }
}

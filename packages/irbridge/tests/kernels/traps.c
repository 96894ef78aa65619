/* What has gone wrong in other toolchains. traps.rs and traps.zig do the same. */
#include <warpyard.h>

void kernel_one_barrier(int32_t *x) {
    bool first = wy_thread_x() == 0;
    if (first) x[0] = x[2] + 1;
    __syncthreads();
    if (first) x[1] = x[3] + 2;
}

static __attribute__((noinline)) void wait(void) { wy_barrier(); }

void kernel_barrier_in_helper(int32_t *x) {
    bool first = wy_thread_x() == 0;
    if (first) x[0] = x[2] + 1;
    wait();
    if (first) x[1] = x[3] + 2;
}

void kernel_twin_a(int32_t *x) { x[wy_thread_x()] += 5; }
void kernel_twin_b(int32_t *x) { x[wy_thread_x()] += 5; }

typedef struct { _Alignas(16) float scale; int32_t counts[3]; double offset; } Wide;
typedef struct { float x, y, z; } Three;
typedef struct { _Alignas(16) int16_t only; } Padded;
typedef struct { const float *data; uint8_t at; } View;

void kernel_structs(uint8_t before, Wide wide, Three three, Padded padded, View view, uint8_t after, double *out) {
    double values[] = {before, wide.scale, wide.counts[0], wide.counts[1], wide.counts[2], wide.offset,
                       three.x, three.y, three.z, padded.only, view.data[view.at], after};
    for (int i = 0; i < 12; i++) out[i] = values[i];
}

void kernel_maths(const float *x, float (*out)[6], const double *wide_x, double (*wide_out)[6]) {
    size_t i = wy_global_x();
    float v = x[i], *o = out[i];
    o[0] = sinf(v), o[1] = expf(v), o[2] = logf(v), o[3] = exp2f(v), o[4] = sqrtf(v), o[5] = fmodf(v * 1e6f, 0.7f);
    double w = wide_x[i], *p = wide_out[i];
    p[0] = sin(w), p[1] = exp(w), p[2] = log(w), p[3] = exp2(w), p[4] = sqrt(w), p[5] = fmod(w * 1e6, 0.7);
}

void kernel_atomic_sum(const float *x, float *total) { wy_atomic_add(total, x[wy_global_x()]); }

/* Uses all of the device library. library.rs and library.zig do the same, with the same results. */
#include <warpyard.h>

void kernel_indices(uint32_t *out) {
    size_t place = (wy_global_z() * wy_grid_dim_y() * wy_block_dim_y() + wy_global_y()) * wy_grid_dim_x() * wy_block_dim_x() + wy_global_x();
    int values[] = {wy_thread_x(), wy_thread_y(), wy_thread_z(), wy_block_x(), wy_block_y(), wy_block_z(),
                    wy_block_dim_z(), wy_grid_dim_z(), wy_lane(), wy_warp(), WY_WARP_SIZE};
    for (int i = 0; i < 11; i++) out[place * 11 + i] = values[i];
}

void kernel_warp(const double *x, double *out) {
    int t = wy_thread_x();
    double v = x[t];
    double values[] = {wy_shuffle(v, 5), wy_shuffle_up((float)v, 3), wy_shuffle_down((int)v, 2), wy_shuffle_xor((int64_t)v, 9),
                       wy_ballot(v > 0), wy_any(v > 990), wy_all(v > -990), wy_barrier_count(v > 0), wy_warp_sum(v), wy_warp_max(v)};
    for (int i = 0; i < 10; i++) out[t * 10 + i] = values[i];
}

void kernel_atomics(const int32_t *x, int32_t *s32, uint32_t *u32, int64_t *s64, uint64_t *u64, double *f64, int32_t *old) {
    int t = wy_global_x(), v = x[t];
#define APPLY(p, w) wy_atomic_add(p, w), wy_atomic_min(p + 1, w), wy_atomic_max(p + 2, w), wy_atomic_and(p + 3, w | 0xFF0), \
                    wy_atomic_or(p + 4, w & 0xF0F), wy_atomic_xor(p + 5, w)
    APPLY(s32, v), APPLY(u32, (uint32_t)v), APPLY(s64, (int64_t)v * 4097), APPLY(u64, (uint64_t)((int64_t)v * 4097));
    wy_atomic_add(f64, v);
    wy_fence_block(), wy_fence_device(), wy_fence_system();
    old[2 * t] = wy_atomic_exchange(s32 + 6, t + 1);
    old[2 * t + 1] = wy_atomic_cas(s64 + 6, 0, t + 1);
}

void kernel_memory(const wy_half *x, wy_bfloat16 *y, wy_half *z) {
    WY_SHARED wy_half fixed[32 * 8];
    wy_half *dynamic = wy_dynamic_shared(), piece[8];
    int t = wy_thread_x();
    wy_copy16_async(dynamic + t * 8, x + t * 8, t == 31 ? 6 : 16);
    wy_async_commit();
    wy_load16(piece, x + t * 8);
    wy_store16(fixed + t * 8, piece);
    wy_async_wait(0);
    wy_sync_warp();
    for (int i = 0; i < 8; i++) {
        y[t * 8 + i] = (wy_bfloat16)(float)dynamic[255 - (t * 8 + i)];
        z[t * 8 + i] = (wy_half)((float)fixed[255 - (t * 8 + i)] * 3 + (float)y[t * 8 + i]);
    }
}

/* a is 16 rows of 32 bytes and b is 8 such rows. Each product is a @ b^T; the fifth result is a, read transposed. */
void kernel_tensor(const uint32_t *a, const uint32_t *b, uint32_t *out, int kind) {
    WY_SHARED uint32_t tile[128];
    int lane = wy_lane();
    for (int i = lane; i < 128; i += 32) tile[i] = a[i];
    wy_barrier();
    uint32_t from_a[4], from_b[2] = {b[lane / 4 * 8 + lane % 4], b[lane / 4 * 8 + lane % 4 + 4]};
    union { float f[4]; int32_t i[4]; uint32_t u[4]; } acc = {{0}};
    wy_load_matrices(from_a, tile + lane % 16 * 8 + lane / 16 * 4);
    if (kind == 0) wy_mma_f16(acc.f, from_a, from_b);
    if (kind == 1) wy_mma_bf16(acc.f, from_a, from_b);
    if (kind == 2) wy_mma_tf32(acc.f, from_a, from_b);
    if (kind == 3) wy_mma_s8(acc.i, from_a, from_b);
    if (kind == 4) wy_load_matrices_transposed(acc.u, tile + lane % 16 * 8 + lane / 16 * 4);
    for (int i = 0; i < 4; i++) out[(lane / 4 + i / 2 * 8) * 8 + lane % 4 * 2 + i % 2] = acc.u[i];
}

void kernel_fast(const float *x, float *out) {
    int t = wy_thread_x();
    float values[] = {wy_fast_exp(x[t]), wy_fast_log(x[t]), wy_fast_reciprocal(x[t]), wy_fast_tanh(x[t])};
    for (int i = 0; i < 4; i++) out[t * 4 + i] = values[i];
}

void kernel_report(int32_t n, float x) {
    printf("%s %d %.2f %lu %d\n", "got", n, x, (size_t)1 << 40, (int8_t)-3);
    assert(n != 1); /* fails */
    if (n == 2) wy_trap(); /* traps */
}

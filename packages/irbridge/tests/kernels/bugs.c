/* Each kernel is right until `planted` is set. Tests find the faulty lines by their comments. */
#include <warpyard.h>

void kernel_overrun(float *x, bool planted) {
    x[wy_thread_x() + planted] = 1; /* overrun */
}

void kernel_race(float *x, bool planted) {
    WY_SHARED float tile[64];
    tile[wy_thread_x()] = x[wy_thread_x()]; /* race */
    if (!planted) wy_barrier();
    x[wy_thread_x()] = tile[63 - wy_thread_x()]; /* race */
}

void kernel_unwritten(float *x, bool planted) {
    WY_SHARED float tile[64];
    if (!planted || wy_thread_x() < 63) tile[wy_thread_x()] = x[wy_thread_x()];
    wy_barrier();
    x[wy_thread_x()] = tile[63 - wy_thread_x()]; /* unwritten */
}

void kernel_misaligned(float *x, bool planted) {
    float four[4];
    wy_load16(four, x + 4 + planted); /* misaligned */
    if (four[0] + four[1] + four[2] + four[3] < 0) x[0] = 0;
}

void kernel_early(float *x, bool planted) {
    WY_SHARED float tile[64 * 4];
    wy_copy16_async(tile + 4 * wy_thread_x(), x + 60, 16); /* early */
    wy_async_commit();
    if (!planted) wy_async_wait(0);
    if (wy_thread_x() < 60) x[wy_thread_x()] = tile[4 * wy_thread_x()]; /* early */
}

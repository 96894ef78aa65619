/* One block to a row. A row of up to SPAN elements is read once and stays in registers; a longer one is read again
 * for each pass. */
#include "common.h"

#define SPAN (BLOCK * ITEMS * PACK)
#define EACH UNROLLED(item, ITEMS) UNROLLED(j, PACK)
#define SPANS for (int start = 0; start < cols; start += SPAN)

typedef float Part[ITEMS][PACK];

INLINE int column(int start, int item) { return start + (item * BLOCK + wy_thread_x()) * PACK; }

/* `whole` promises that the row is aligned and a whole number of spans, which saves a test for each element. */
INLINE pack get(const T *row, int at, int cols, T beyond, bool whole) {
    if (whole || (aligned(row) && at + PACK <= cols)) return *(const pack *)(row + at);
    pack values;
    UNROLLED(j, PACK) values[j] = row[at + j < cols ? at + j : 0];
    UNROLLED(j, PACK) values[j] = at + j < cols ? values[j] : beyond;
    return values;
}

INLINE void put(T *row, int at, int cols, pack values, bool whole) {
    if (whole || (aligned(row) && at + PACK <= cols)) *(pack *)(row + at) = values;
    else UNROLLED(j, PACK) if (at + j < cols) row[at + j] = values[j];
}

INLINE void fetch(Part values, const T *row, int start, int cols, T beyond, bool whole) {
    pack raw[ITEMS];
    UNROLLED(item, ITEMS) raw[item] = get(row, column(start, item), cols, beyond, whole);
    EACH values[item][j] = raw[item][j];
}

/* Calls f with `whole` as a constant, so that each case is compiled for itself. */
#define SPECIALISED(f, all_aligned, ...) (cols % SPAN == 0 && (all_aligned) ? f(__VA_ARGS__, true) : f(__VA_ARGS__, false))

/* A kernel's two reductions have a slot each, so one barrier serves each. */
INLINE float reduce(float over_warp(float), float value, float neutral, int slot) {
    WY_SHARED float of_warp[2][BLOCK / 32];
    value = over_warp(value);
    if (wy_lane() == 0) of_warp[slot][wy_thread_x() / 32] = value;
    wy_barrier();
    return over_warp(wy_lane() < BLOCK / 32 ? of_warp[slot][wy_lane()] : neutral);
}

INLINE size_t row_start(int cols) { return (size_t)wy_block_x() * cols; }

INLINE float sum_of(Part v, const T *x, int cols, bool whole) {
    float sum = 0;
    SPANS {
        fetch(v, x, start, cols, 0, whole);
        EACH sum += v[item][j];
    }
    return reduce(wy_warp_sum, sum, 0, 0);
}

INLINE void softmax_of(const T *x, T *out, int cols, bool whole) {
    Part v;
    float top = -INFINITY, sum = 0;
    SPANS {
        fetch(v, x, start, cols, -INFINITY, whole);
        EACH top = fmaxf(top, v[item][j]);
    }
    top = reduce(wy_warp_max, top, -INFINITY, 0);
    SPANS {
        if (cols > SPAN) fetch(v, x, start, cols, -INFINITY, whole);
        EACH sum += v[item][j] = wy_fast_exp(v[item][j] - top);
    }
    float scale = 1 / reduce(wy_warp_sum, sum, 0, 1);
    SPANS {
        if (cols > SPAN) {
            fetch(v, x, start, cols, -INFINITY, whole);
            EACH v[item][j] = wy_fast_exp(v[item][j] - top);
        }
        UNROLLED(item, ITEMS) {
            pack result;
            UNROLLED(j, PACK) result[j] = v[item][j] * scale;
            put(out, column(start, item), cols, result, whole);
        }
    }
}

/* Layer norm if `centred`; else RMS norm, which takes the mean to be zero and has no bias. */
INLINE void normalise(const T *x, const T *weight, const T *bias, T *out, float eps, int cols, bool centred, bool whole) {
    Part v;
    float mean = centred ? sum_of(v, x, cols, whole) / cols : 0, squares = 0;
    SPANS {
        if (cols > SPAN || !centred) fetch(v, x, start, cols, 0, whole);
        EACH if (whole || !centred || column(start, item) + j < cols) squares += (v[item][j] - mean) * (v[item][j] - mean);
    }
    float gain = rsqrtf(reduce(wy_warp_sum, squares, 0, 1) / cols + eps);
    SPANS {
        if (cols > SPAN) fetch(v, x, start, cols, 0, whole);
        UNROLLED(item, ITEMS) {
            int at = column(start, item);
            pack w = get(weight, at, cols, 0, whole), b = centred ? get(bias, at, cols, 0, whole) : w, result;
            UNROLLED(j, PACK) result[j] = (v[item][j] - mean) * gain * (float)w[j] + (centred ? (float)b[j] : -0.0f);
            put(out, at, cols, result, whole);
        }
    }
}

#pragma kernel tune(BLOCK = 128, 256, 64) tune(ITEMS = 4, 2) restriction(cols <= 1 << 30)
#pragma kernel problem_size(rows, cols) block_size(BLOCK) grid_size(rows) buffers(x[rows * cols], out[rows])
void row_sum(const T *restrict x, float *restrict out, uint32_t rows, int cols) {
    Part v;
    float sum = SPECIALISED(sum_of, aligned(x), v, x + row_start(cols), cols);
    if (wy_thread_x() == 0) out[wy_block_x()] = sum;
}

#pragma kernel tune(BLOCK = 128, 256, 512) tune(ITEMS = 4, 2) restriction(cols <= 1 << 30)
#pragma kernel problem_size(rows, cols) block_size(BLOCK) grid_size(rows) buffers(x[rows * cols], out[rows * cols])
void softmax(const T *restrict x, T *restrict out, uint32_t rows, int cols) {
    SPECIALISED(softmax_of, aligned(x) && aligned(out), x + row_start(cols), out + row_start(cols), cols);
}

#pragma kernel tune(BLOCK = 128, 256, 512) tune(ITEMS = 4, 2) restriction(cols <= 1 << 30)
#pragma kernel problem_size(rows, cols) block_size(BLOCK) grid_size(rows)
#pragma kernel buffers(x[rows * cols], weight[cols], out[rows * cols])
void rms_norm(const T *restrict x, const T *restrict weight, T *restrict out, float eps, uint32_t rows, int cols) {
    SPECIALISED(normalise, aligned(x) && aligned(weight) && aligned(out),
                x + row_start(cols), weight, NULL, out + row_start(cols), eps, cols, false);
}

#pragma kernel tune(BLOCK = 128, 256, 512) tune(ITEMS = 4, 2) restriction(cols <= 1 << 30)
#pragma kernel problem_size(rows, cols) block_size(BLOCK) grid_size(rows)
#pragma kernel buffers(x[rows * cols], weight[cols], bias[cols], out[rows * cols])
void layer_norm(const T *restrict x, const T *restrict weight, const T *restrict bias, T *restrict out, float eps,
                uint32_t rows, int cols) {
    SPECIALISED(normalise, aligned(x) && aligned(weight) && aligned(bias) && aligned(out),
                x + row_start(cols), weight, bias, out + row_start(cols), eps, cols, true);
}

/* One block to a row. A row of up to SPAN elements is read once and stays in registers; a longer one is read again
 * for each pass. */
#include "common.h"

#define SPAN (BLOCK * ITEMS * PACK)
#define EACH UNROLLED(item, ITEMS) UNROLLED(j, PACK)
#define SPANS for (int start = 0; start < cols; start += SPAN)

typedef float Part[ITEMS][PACK];

INLINE int column(int start, int item) { return start + (item * BLOCK + wy_thread_x()) * PACK; }

INLINE void fetch(Part values, const T *row, int start, int cols, float beyond) {
    if (aligned(row) && cols % PACK == 0) {
        T raw[ITEMS][PACK];
        UNROLLED(item, ITEMS) wy_load16(raw[item], row + (column(start, item) < cols ? column(start, item) : 0));
        EACH values[item][j] = column(start, item) < cols ? raw[item][j] : beyond;
    } else {
        EACH values[item][j] = column(start, item) + j < cols ? row[column(start, item) + j] : beyond;
    }
}

INLINE void put(T *row, Part values, int start, int cols) {
    if (aligned(row) && cols % PACK == 0) {
        UNROLLED(item, ITEMS) {
            T raw[PACK];
            UNROLLED(j, PACK) raw[j] = values[item][j];
            if (column(start, item) < cols) wy_store16(row + column(start, item), raw);
        }
    } else {
        EACH if (column(start, item) + j < cols) row[column(start, item) + j] = values[item][j];
    }
}

/* A kernel's two reductions have a slot each, so one barrier serves each. */
INLINE float reduce(float over_warp(float), float value, float neutral, int slot) {
    WY_SHARED float of_warp[2][BLOCK / 32];
    value = over_warp(value);
    if (wy_lane() == 0) of_warp[slot][wy_thread_x() / 32] = value;
    wy_barrier();
    return over_warp(wy_lane() < BLOCK / 32 ? of_warp[slot][wy_lane()] : neutral);
}

INLINE size_t row_start(int cols) { return (size_t)wy_block_x() * cols; }

#pragma kernel tune(BLOCK = 128, 256, 512) tune(ITEMS = 4, 2) restriction(cols <= 1 << 30)
#pragma kernel problem_size(rows, cols) block_size(BLOCK) grid_size(rows) buffers(x[rows * cols], out[rows])
void row_sum(const T *restrict x, float *restrict out, uint32_t rows, int cols) {
    Part v;
    float sum = 0;
    SPANS {
        fetch(v, x + row_start(cols), start, cols, 0);
        EACH sum += v[item][j];
    }
    sum = reduce(wy_warp_sum, sum, 0, 0);
    if (wy_thread_x() == 0) out[wy_block_x()] = sum;
}

#pragma kernel tune(BLOCK = 128, 256, 512) tune(ITEMS = 4, 2) restriction(cols <= 1 << 30)
#pragma kernel problem_size(rows, cols) block_size(BLOCK) grid_size(rows) buffers(x[rows * cols], out[rows * cols])
void softmax(const T *restrict x, T *restrict out, uint32_t rows, int cols) {
    x += row_start(cols), out += row_start(cols);
    Part v;
    float top = -INFINITY, sum = 0;
    SPANS {
        fetch(v, x, start, cols, -INFINITY);
        EACH top = fmaxf(top, v[item][j]);
    }
    top = reduce(wy_warp_max, top, -INFINITY, 0);
    SPANS {
        if (cols > SPAN) fetch(v, x, start, cols, -INFINITY);
        EACH sum += v[item][j] = wy_fast_exp(v[item][j] - top);
    }
    float scale = 1 / reduce(wy_warp_sum, sum, 0, 1);
    SPANS {
        if (cols > SPAN) {
            fetch(v, x, start, cols, -INFINITY);
            EACH v[item][j] = wy_fast_exp(v[item][j] - top);
        }
        EACH v[item][j] *= scale;
        put(out, v, start, cols);
    }
}

#pragma kernel tune(BLOCK = 256, 128, 512) tune(ITEMS = 2, 4) restriction(cols <= 1 << 30)
#pragma kernel problem_size(rows, cols) block_size(BLOCK) grid_size(rows)
#pragma kernel buffers(x[rows * cols], weight[cols], out[rows * cols])
void rms_norm(const T *restrict x, const T *restrict weight, T *restrict out, float eps, uint32_t rows, int cols) {
    x += row_start(cols), out += row_start(cols);
    Part v, w;
    float squares = 0;
    SPANS {
        fetch(v, x, start, cols, 0);
        EACH squares += v[item][j] * v[item][j];
    }
    float gain = rsqrtf(reduce(wy_warp_sum, squares, 0, 0) / cols + eps);
    SPANS {
        if (cols > SPAN) fetch(v, x, start, cols, 0);
        fetch(w, weight, start, cols, 0);
        EACH v[item][j] *= gain * w[item][j];
        put(out, v, start, cols);
    }
}

#pragma kernel tune(BLOCK = 256, 128, 512) tune(ITEMS = 2, 4) restriction(cols <= 1 << 30)
#pragma kernel problem_size(rows, cols) block_size(BLOCK) grid_size(rows)
#pragma kernel buffers(x[rows * cols], weight[cols], bias[cols], out[rows * cols])
void layer_norm(const T *restrict x, const T *restrict weight, const T *restrict bias, T *restrict out, float eps,
                uint32_t rows, int cols) {
    x += row_start(cols), out += row_start(cols);
    Part v, w;
    float sum = 0, squares = 0;
    SPANS {
        fetch(v, x, start, cols, 0);
        EACH sum += v[item][j];
    }
    float mean = reduce(wy_warp_sum, sum, 0, 0) / cols;
    SPANS {
        if (cols > SPAN) fetch(v, x, start, cols, 0);
        EACH if (column(start, item) + j < cols) squares += (v[item][j] - mean) * (v[item][j] - mean);
    }
    float gain = rsqrtf(reduce(wy_warp_sum, squares, 0, 1) / cols + eps);
    SPANS {
        if (cols > SPAN) fetch(v, x, start, cols, 0);
        fetch(w, weight, start, cols, 0);
        EACH v[item][j] = (v[item][j] - mean) * gain * w[item][j];
        fetch(w, bias, start, cols, 0);
        EACH v[item][j] += w[item][j];
        put(out, v, start, cols);
    }
}

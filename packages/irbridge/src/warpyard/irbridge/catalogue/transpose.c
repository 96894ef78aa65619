#include "common.h"

/* Each thread turns a square of PACK x PACK elements in its registers. A warp's squares are a patch several wide and
 * several high, so both its loads and its stores fill whole sectors without shared memory. */
#pragma kernel tune(ACROSS = 8, 16) tune(DOWN = 16, 8, 32) problem_size(rows, cols) block_size(ACROSS, DOWN)
#pragma kernel grid_size(div_ceil(rows, DOWN * PACK) * div_ceil(cols, ACROSS * PACK))
#pragma kernel buffers(x[rows * cols], out[rows * cols])
void transpose(const T *restrict x, T *restrict out, size_t rows, size_t cols) {
    uint32_t patches_across = (cols + ACROSS * PACK - 1) / (ACROSS * PACK), patch = wy_block_x();
    size_t top = ((size_t)(patch / patches_across) * DOWN + wy_thread_y()) * PACK;
    size_t left = ((size_t)(patch % patches_across) * ACROSS + wy_thread_x()) * PACK;
    if (top >= rows || left >= cols) return;
    if (rows % PACK == 0 && cols % PACK == 0 && aligned(x) && aligned(out)) {
        T square[PACK][PACK], line[PACK];
        UNROLLED(i, PACK) wy_load16(square[i], x + (top + i) * cols + left);
        UNROLLED(j, PACK) {
            UNROLLED(i, PACK) line[i] = square[i][j];
            wy_store16(out + (left + j) * rows + top, line);
        }
    } else {
        for (size_t i = top; i < top + PACK && i < rows; i++)
            for (size_t j = left; j < left + PACK && j < cols; j++) out[j * rows + i] = x[i * cols + j];
    }
}

/* Tiles of matrices in shared memory. Rows are padded by 16 bytes, so that eight of them fall in different banks. */
#pragma once
#include "common.h"

/* Starts copying the tile at (top, left) of a rows x cols matrix, with zeros beyond its edges.
 * `packed` says that the matrix's rows are aligned to 16 bytes; if not, the copy goes by elements, at once. */
INLINE void stage(T *tile, int height, int width, int threads, const T *matrix, int rows, int cols, int top, int left,
                  bool packed) {
    unsigned thread = wy_thread_x(), across = width / PACK;
    if (packed) {
        int row = thread / across, column = thread % across * PACK, step = threads / across;
        const T *from = matrix + (size_t)(top + row) * cols + left + column;
        UNROLLED(i, height / step) {
            bool inside = top + row + i * step < rows && left + column < cols;
            T *to = tile + (row + i * step) * (width + PACK) + column;
            wy_copy16_async(to, inside ? from + (size_t)i * step * cols : matrix, inside ? 16 : 0);
        }
    } else {
#pragma nounroll
        for (unsigned at = thread; at < height * width; at += threads) {
            int row = at / width, column = at % width;
            bool inside = top + row < rows && left + column < cols;
            tile[row * (width + PACK) + column] = inside ? matrix[(size_t)(top + row) * cols + left + column] : 0;
        }
    }
}

/* The address that this lane gives to wy_load_matrices for the 16 rows of 32 bytes that start at `corner`. */
INLINE const T *lane_row(const T *corner, int pitch) {
    unsigned lane = wy_thread_x() % 32u;
    return corner + lane % 16 * pitch + lane / 16 * PACK;
}

/* Two neighbours in one register. */
INLINE uint32_t pair(float first, float second) {
    union { T halves[2]; uint32_t word; } both = {{first, second}};
    return both.word;
}

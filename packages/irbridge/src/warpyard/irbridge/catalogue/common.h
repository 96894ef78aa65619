/* What the operators share. T is the element type, and PACK elements make 16 bytes. */
#pragma once
#include <warpyard.h>

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)

/* A pointer to this makes the launcher refuse an array that is not aligned to 16 bytes. */
typedef T pack __attribute__((vector_size(16)));

INLINE bool aligned(const void *address) { return (uintptr_t)address % 16 == 0; }

/* The tensor-core product for T. Either shape takes 32 bytes of each row. */
INLINE void mma(float sums[4], const uint32_t a[4], const uint32_t b[2]) {
    _Generic((T)0, wy_half: wy_mma_f16, wy_bfloat16: wy_mma_bf16, float: wy_mma_tf32)(sums, a, b);
}

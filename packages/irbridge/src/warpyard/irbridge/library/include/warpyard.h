/* Warpyard's device library for C and C++. warpyard.rs and warpyard.zig have the same contents.
 *
 * Tunables are macros, so every name here begins with wy_, WY_ or two underscores. */
#ifndef WARPYARD_H
#define WARPYARD_H

#include <assert.h>
#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#define __WY_INLINE static inline __attribute__((always_inline, unused))
#define __WY_OVERLOAD __WY_INLINE __attribute__((overloadable))
#ifdef __cplusplus
#define __WY_EXTERN extern "C"
#else
#define __WY_EXTERN extern
#endif

/* ---- Indices ---- */

#define WY_WARP_SIZE 32

#define __WY_AXIS(__axis)                                                                                  \
    __WY_INLINE int wy_thread_##__axis(void) { return __nvvm_read_ptx_sreg_tid_##__axis(); }               \
    __WY_INLINE int wy_block_##__axis(void) { return __nvvm_read_ptx_sreg_ctaid_##__axis(); }              \
    __WY_INLINE int wy_block_dim_##__axis(void) { return __nvvm_read_ptx_sreg_ntid_##__axis(); }           \
    __WY_INLINE int wy_grid_dim_##__axis(void) { return __nvvm_read_ptx_sreg_nctaid_##__axis(); }          \
    __WY_INLINE int64_t wy_global_##__axis(void) {                                                         \
        return (int64_t)__nvvm_read_ptx_sreg_ctaid_##__axis() * __nvvm_read_ptx_sreg_ntid_##__axis() +     \
               __nvvm_read_ptx_sreg_tid_##__axis();                                                        \
    }
__WY_AXIS(x)
__WY_AXIS(y)
__WY_AXIS(z)

__WY_INLINE int wy_lane(void) { return __nvvm_read_ptx_sreg_laneid(); }

/* The warp's index within its block. */
__WY_INLINE int wy_warp(void) {
    return (unsigned)(wy_thread_x() + wy_block_dim_x() * (wy_thread_y() + wy_block_dim_y() * wy_thread_z())) / 32;
}

/* ---- Shared memory: `WY_SHARED float tile[32][33];`. It starts undefined, aligned to 16 bytes. ---- */

#define WY_SHARED static __attribute__((section(".shared"), aligned(16), loader_uninitialized))

/* The bytes that `shared_memory(...)` or `using(shared=...)` asked for. */
__WY_EXTERN void *__wy_dynamic_shared(void);
__WY_INLINE void *wy_dynamic_shared(void) { return __wy_dynamic_shared(); }

/* ---- Barriers and fences ---- */

__WY_EXTERN void __wy_barrier(void);
__WY_EXTERN void __wy_grid_barrier(void);
__WY_EXTERN int __wy_barrier_count(int);
__WY_EXTERN void __wy_sync_warp(void);
__WY_EXTERN void __wy_fence_block(void);
__WY_EXTERN void __wy_fence_device(void);
__WY_EXTERN void __wy_fence_system(void);

__WY_INLINE void wy_barrier(void) { __wy_barrier(); }
/* Waits for every thread of the grid. The launch becomes cooperative. */
__WY_INLINE void wy_grid_barrier(void) { __wy_grid_barrier(); }
/* A barrier that also counts the threads whose condition holds. */
__WY_INLINE int wy_barrier_count(bool __condition) { return __wy_barrier_count(__condition); }
__WY_INLINE void wy_sync_warp(void) { __wy_sync_warp(); }
__WY_INLINE void wy_fence_block(void) { __wy_fence_block(); }
__WY_INLINE void wy_fence_device(void) { __wy_fence_device(); }
__WY_INLINE void wy_fence_system(void) { __wy_fence_system(); }

/* ---- Votes and shuffles. Every lane of the warp that is still running must take part. ---- */

__WY_EXTERN uint32_t __wy_ballot(int);
__WY_EXTERN int __wy_any(int);
__WY_EXTERN int __wy_all(int);

__WY_INLINE uint32_t wy_ballot(bool __condition) { return __wy_ballot(__condition); }
__WY_INLINE bool wy_any(bool __condition) { return __wy_any(__condition); }
__WY_INLINE bool wy_all(bool __condition) { return __wy_all(__condition); }

typedef _Float16 wy_half;
typedef __bf16 wy_bfloat16;

#define __WY_SHUFFLE_OF(__type, __name, __step)                                  \
    __WY_OVERLOAD __type __name(__type __value, int __lane) {                    \
        uint32_t __words[2] = {0, 0};                                            \
        __builtin_memcpy(__words, &__value, sizeof __value);                     \
        __words[0] = __step(__words[0], __lane);                                 \
        if (sizeof __value > 4) __words[1] = __step(__words[1], __lane);         \
        __builtin_memcpy(&__value, __words, sizeof __value);                     \
        return __value;                                                          \
    }
#define __WY_SHUFFLE(__name, __step)                    \
    __WY_EXTERN uint32_t __step(uint32_t, int);         \
    __WY_SHUFFLE_OF(int, __name, __step)                \
    __WY_SHUFFLE_OF(unsigned, __name, __step)           \
    __WY_SHUFFLE_OF(long, __name, __step)               \
    __WY_SHUFFLE_OF(unsigned long, __name, __step)      \
    __WY_SHUFFLE_OF(long long, __name, __step)          \
    __WY_SHUFFLE_OF(unsigned long long, __name, __step) \
    __WY_SHUFFLE_OF(wy_half, __name, __step)            \
    __WY_SHUFFLE_OF(wy_bfloat16, __name, __step)        \
    __WY_SHUFFLE_OF(float, __name, __step)              \
    __WY_SHUFFLE_OF(double, __name, __step)

/* The value of another lane: the one named, or this one's minus, plus or xor the second argument.
 * A lane with no such partner keeps its own. */
__WY_SHUFFLE(wy_shuffle, __wy_shuffle_idx)
__WY_SHUFFLE(wy_shuffle_up, __wy_shuffle_up)
__WY_SHUFFLE(wy_shuffle_down, __wy_shuffle_down)
__WY_SHUFFLE(wy_shuffle_xor, __wy_shuffle_bfly)

/* Over a full warp; every lane gets the result. */
__WY_INLINE float wy_warp_sum(float __value) {
    for (int __step = 16; __step; __step /= 2) __value += wy_shuffle_xor(__value, __step);
    return __value;
}
__WY_INLINE float wy_warp_max(float __value) {
    for (int __step = 16; __step; __step /= 2) __value = __builtin_fmaxf(__value, wy_shuffle_xor(__value, __step));
    return __value;
}

/* ---- Atomics, on global or shared memory: relaxed, device-wide, returning the old value ---- */

#define __WY_ATOMIC(__type, __name, __step) \
    __WY_OVERLOAD __type __name(__type *__at, __type __value) { return __step(__at, __value); }
#define __WY_ATOMICS(__type, __bits, __min, __max)                                       \
    __WY_ATOMIC(__type, wy_atomic_add, __wy_atomic_add_i##__bits)                        \
    __WY_ATOMIC(__type, wy_atomic_min, __min##__bits)                                    \
    __WY_ATOMIC(__type, wy_atomic_max, __max##__bits)                                    \
    __WY_ATOMIC(__type, wy_atomic_and, __wy_atomic_and_i##__bits)                        \
    __WY_ATOMIC(__type, wy_atomic_or, __wy_atomic_or_i##__bits)                          \
    __WY_ATOMIC(__type, wy_atomic_xor, __wy_atomic_xor_i##__bits)                        \
    __WY_ATOMIC(__type, wy_atomic_exchange, __wy_atomic_xchg_i##__bits)                  \
    __WY_OVERLOAD __type wy_atomic_cas(__type *__at, __type __expected, __type __value) { \
        return __wy_atomic_cas_i##__bits(__at, __expected, __value);                     \
    }
#define __WY_ATOMIC_STEPS(__word, __bits)                                                                         \
    __WY_EXTERN __word __wy_atomic_add_i##__bits(void *, __word), __wy_atomic_xchg_i##__bits(void *, __word),     \
        __wy_atomic_min_i##__bits(void *, __word), __wy_atomic_umin_i##__bits(void *, __word),                    \
        __wy_atomic_max_i##__bits(void *, __word), __wy_atomic_umax_i##__bits(void *, __word),                    \
        __wy_atomic_and_i##__bits(void *, __word), __wy_atomic_or_i##__bits(void *, __word),                      \
        __wy_atomic_xor_i##__bits(void *, __word), __wy_atomic_cas_i##__bits(void *, __word, __word);

__WY_ATOMIC_STEPS(uint32_t, 32)
__WY_ATOMIC_STEPS(uint64_t, 64)
__WY_EXTERN float __wy_atomic_add_f32(void *, float);
__WY_EXTERN double __wy_atomic_add_f64(void *, double);

__WY_ATOMICS(int, 32, __wy_atomic_min_i, __wy_atomic_max_i)
__WY_ATOMICS(unsigned, 32, __wy_atomic_umin_i, __wy_atomic_umax_i)
__WY_ATOMICS(long, 64, __wy_atomic_min_i, __wy_atomic_max_i)
__WY_ATOMICS(unsigned long, 64, __wy_atomic_umin_i, __wy_atomic_umax_i)
__WY_ATOMICS(long long, 64, __wy_atomic_min_i, __wy_atomic_max_i)
__WY_ATOMICS(unsigned long long, 64, __wy_atomic_umin_i, __wy_atomic_umax_i)
__WY_ATOMIC(float, wy_atomic_add, __wy_atomic_add_f32)
__WY_ATOMIC(double, wy_atomic_add, __wy_atomic_add_f64)

/* ---- Sixteen bytes at a time. The side in global or shared memory must be aligned to 16. ---- */

__WY_EXTERN void __wy_load16(void *, const void *);
__WY_EXTERN void __wy_store16(void *, const void *);
__WY_EXTERN void __wy_copy16_async(void *, const void *, int);
__WY_EXTERN void __wy_async_commit(void);
__WY_EXTERN void __wy_async_wait(int);

__WY_INLINE void wy_load16(void *__local, const void *__memory) { __wy_load16(__local, __memory); }
__WY_INLINE void wy_store16(void *__memory, const void *__local) { __wy_store16(__memory, __local); }
/* Starts copying `__bytes` (0 to 16) from global to shared memory; the rest of the 16 become zeros. */
__WY_INLINE void wy_copy16_async(void *__shared, const void *__global_source, int __bytes) {
    __wy_copy16_async(__shared, __global_source, __bytes);
}
/* Closes a group of copies. */
__WY_INLINE void wy_async_commit(void) { __wy_async_commit(); }
/* Waits until at most `__pending` of this thread's groups are unfinished. */
__WY_INLINE void wy_async_wait(int __pending) { __wy_async_wait(__pending); }

/* ---- Tensor cores. Fragments are laid out as the PTX manual gives for ldmatrix and mma.sync. ---- */

__WY_EXTERN void __wy_load_matrices(uint32_t *, const void *);
__WY_EXTERN void __wy_load_matrices_transposed(uint32_t *, const void *);

/* Four 8x8 matrices of 16-bit elements from shared memory. Lane i gives row i % 8 of matrix i / 8. */
__WY_INLINE void wy_load_matrices(uint32_t __fragment[4], const void *__row) { __wy_load_matrices(__fragment, __row); }
__WY_INLINE void wy_load_matrices_transposed(uint32_t __fragment[4], const void *__row) {
    __wy_load_matrices_transposed(__fragment, __row);
}

#define __WY_MMA(__name, __sum)                                                                   \
    __WY_EXTERN void __##__name(__sum *, const uint32_t *, const uint32_t *);                     \
    __WY_INLINE void __name(__sum __acc[4], const uint32_t __a[4], const uint32_t __b[2]) {       \
        __##__name(__acc, __a, __b);                                                              \
    }

/* acc += a * b, over the whole warp. */
__WY_MMA(wy_mma_f16, float)  /* m16n8k16 */
__WY_MMA(wy_mma_bf16, float) /* m16n8k16 */
__WY_MMA(wy_mma_tf32, float) /* m16n8k8 */
__WY_MMA(wy_mma_s8, int32_t) /* m16n8k32 */

/* ---- The hardware's approximations. Subnormal inputs and results may become zero. ---- */

__WY_EXTERN float __wy_fast_exp2(float), __wy_fast_log2(float), __wy_fast_rcp(float), __wy_fast_tanh(float);

__WY_INLINE float wy_fast_exp(float __x) { return __wy_fast_exp2(__x * 1.44269504f); }
__WY_INLINE float wy_fast_log(float __x) { return __wy_fast_log2(__x) * 0.693147181f; }
__WY_INLINE float wy_fast_reciprocal(float __x) { return __wy_fast_rcp(__x); }
__WY_INLINE float wy_fast_tanh(float __x) { return __wy_fast_tanh(__x); }

/* ---- Stopping. `printf` and `assert` are the standard ones. ---- */

__WY_INLINE __attribute__((noreturn)) void wy_trap(void) { __builtin_trap(); }

#endif

// One warp's 16 x 8 products, and the moves that feed them.
// In a product's result, lane L holds columns 2 * (L % 4) and the next, of rows L / 4 and L / 4 + 8.
#pragma once
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "pack.cuh"

// sum += a * b, where a is 16 rows of 32 bytes. float is cut to TF32.
template <class T> void mma(float (&sum)[4], const unsigned (&a)[4], unsigned b0, unsigned b1);

#define DEFINE_MMA(T, shape, type)                                                                      \
    template <> inline void mma<T>(float (&sum)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) { \
        asm("mma.sync.aligned." shape ".row.col.f32." type "." type ".f32 "                             \
            "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                           \
            : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])                                    \
            : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));                            \
    }
DEFINE_MMA(half, "m16n8k16", "f16")
DEFINE_MMA(nv_bfloat16, "m16n8k16", "bf16")
DEFINE_MMA(float, "m16n8k8", "tf32")

// The 16 rows of 32 bytes at `corner` in shared memory, as four 8 x 16-byte quarters: down first, then across.
template <bool transposed, class T> void load_quarters(unsigned (&r)[4], const T *corner, int pitch) {
    const unsigned lane = threadIdx.x % 32,
                   address = __cvta_generic_to_shared(corner + lane % 16 * pitch + lane / 16 * Pack<T>::width);
    if constexpr (transposed)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                     : "r"(address)
                     : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                     : "r"(address)
                     : "memory");
}

// Starts copying a rows x cols tile to shared memory, with zeros beyond `high` rows and `wide` columns.
template <int rows, int cols, int threads, class T>
void start_copy(T *tile, int pitch, const T *from, long long stride, int high, int wide) {
    constexpr int width = Pack<T>::width, across = cols / width, down = threads / across;
    const int top = threadIdx.x / across, col = threadIdx.x % across * width;
    const T *source = from + top * stride + col;
    if (aligned(from) && stride % width == 0) {
#pragma unroll
        for (int turn = 0; turn < rows / down; turn++, source += down * stride) {
            const bool inside = top + turn * down < high && col < wide;
            const unsigned address = __cvta_generic_to_shared(tile + (top + turn * down) * pitch + col);
            asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(inside ? source : from),
                         "r"(inside ? 16 : 0)
                         : "memory");
        }
    } else {
#pragma unroll 1
        for (int row = top; row < rows; row += down, source += down * stride)
            Pack<T>::gather(source, row < high ? wide - col : 0).store(tile + row * pitch + col);
    }
}

inline void close_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Afterwards the whole block sees all but the last `pending` closed groups of copies.
template <int pending> void await_copies() {
    asm volatile("cp.async.wait_group %0;" ::"n"(pending) : "memory");
    __syncthreads();
}

// Writes one product's result, whose corner is `out`, within `high` rows and `wide` columns.
template <class T> void store_product(T *out, long long stride, int high, int wide, const float (&sum)[4]) {
    struct alignas(2 * sizeof(T)) Pair {
        T first, second;
    };
    const int row = threadIdx.x % 32 / 4, col = threadIdx.x % 4 * 2;
#pragma unroll
    for (int lower = 0; lower < 2; lower++) {
        if (row + 8 * lower >= high || col >= wide) continue;
        T *to = out + (row + 8 * lower) * stride + col;
        const Pair pair = {T(sum[2 * lower]), T(sum[2 * lower + 1])};
        if (col + 1 < wide && reinterpret_cast<size_t>(to) % sizeof(Pair) == 0) {
            *reinterpret_cast<Pair *>(to) = pair;
        } else {
            to[0] = pair.first;
            if (col + 1 < wide) to[1] = pair.second;
        }
    }
}

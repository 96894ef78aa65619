// One block takes one row.
#include <cuda_fp16.h>

#include <cmath>

#include "pack.cuh"

// The start of the row stays in registers, `packs` packs to a thread; what lies beyond is read again in each pass.
template <class T, int threads, int packs> class Row {
    static constexpr int width = Pack<T>::width, step = threads * width;
    const T *x;
    long long start;
    int cols;
    bool packed;
    Pack<T> kept[packs];

    // Calls f(column, pack) for each of this thread's packs.
    template <class F> void each_pack(F f) const {
        const int first = threadIdx.x * width;
#pragma unroll
        for (int p = 0; p < packs; p++)
            if (first + p * step < cols) f(first + p * step, kept[p]);
#pragma unroll 1
        for (unsigned at = first + packs * step; at < cols; at += step) f(at, Pack<T>::load(x + at));
    }

public:
    Row(const T *matrix, int cols, bool others_aligned) : start((long long)blockIdx.x * cols), cols(cols) {
        x = matrix + start;
        packed = others_aligned && aligned(matrix) && cols % width == 0;
#pragma unroll
        for (int p = 0; p < packs; p++)
            if (packed && threadIdx.x * width + p * step < cols)
                kept[p] = Pack<T>::load(x + threadIdx.x * width + p * step);
    }

    // Joins term(x) over the whole row. Every thread gets the result.
    template <class Term, class Join> float reduce(float result, Term term, Join join) const {
        if (packed) {
            each_pack([&](int, const Pack<T> &pack) {
#pragma unroll
                for (int i = 0; i < width; i++) result = join(result, term(pack.lanes[i]));
            });
        } else {
#pragma unroll 1
            for (unsigned at = threadIdx.x; at < cols; at += threads) result = join(result, term(x[at]));
        }
#pragma unroll
        for (int distance = 16; distance; distance /= 2) result = join(result, __shfl_xor_sync(~0u, result, distance));
        // Each Term is a type of its own, so each reduction has its own array and one barrier is enough.
        __shared__ float of_warp[threads / 32];
        if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = result;
        __syncthreads();
        result = of_warp[0];
#pragma unroll
        for (int warp = 1; warp < threads / 32; warp++) result = join(result, of_warp[warp]);
        return result;
    }

    template <class Term> float sum(Term term) const {
        return reduce(0, term, [](float a, float b) { return a + b; });
    }

    // out = f(x, vectors...), column by column.
    template <class F, class... V> void write(T *out, F f, const V *...vectors) const {
        if (packed) {
            each_pack([&](int at, const Pack<T> &pack) {
                combine(f, pack, Pack<T>::load(vectors + at)...).store(out + start + at);
            });
        } else {
#pragma unroll 1
            for (unsigned at = threadIdx.x; at < cols; at += threads) out[start + at] = T(f(x[at], vectors[at]...));
        }
    }

    template <class F, class... P> static Pack<T> combine(F f, const P &...operands) {
        Pack<T> result;
#pragma unroll
        for (int i = 0; i < width; i++) result.lanes[i] = T(f(operands.lanes[i]...));
        return result;
    }
};

#pragma kernel tune(threads = 128, 256, 512) tune(packs = 4, 8) tuning_key("warpyard::row_sum@", T)
#pragma kernel problem_size(rows, cols) grid_size(rows) block_size(threads) buffers(x[rows * cols], out[rows])
template <class T, int threads, int packs>
__global__ void __launch_bounds__(threads) row_sum(const T *x, float *out, int rows, int cols) {
    const float total = Row<T, threads, packs>(x, cols, true).sum([](float v) { return v; });
    if (threadIdx.x == 0) out[blockIdx.x] = total;
}

template <class T> float power_of_two(float x) { return exp2f(x); }

// exp2f takes a detour to keep subnormal results, which are far below what half can hold.
template <> float power_of_two<half>(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

#pragma kernel tune(threads = 128, 256, 512) tune(packs = 4, 8) tuning_key("warpyard::softmax@", T)
#pragma kernel problem_size(rows, cols) grid_size(rows) block_size(threads) buffers(x[rows * cols], out[rows * cols])
template <class T, int threads, int packs>
__global__ void __launch_bounds__(threads) softmax(const T *x, T *out, int rows, int cols) {
    const Row<T, threads, packs> row(x, cols, aligned(out));
    const float top = row.reduce(-INFINITY, [](float v) { return v; }, [](float a, float b) { return fmaxf(a, b); });
    const auto power = [=](float v) { return power_of_two<T>((v - top) * float(M_LOG2E)); };
    const float share = 1 / row.sum(power);
    row.write(out, [=](float v) { return power(v) * share; });
}

#pragma kernel tune(threads = 128, 256, 512) tune(packs = 4, 8) tuning_key("warpyard::rms_norm@", T)
#pragma kernel problem_size(rows, cols) grid_size(rows) block_size(threads)
#pragma kernel buffers(x[rows * cols], weight[cols], out[rows * cols])
template <class T, int threads, int packs>
__global__ void __launch_bounds__(threads)
    rms_norm(const T *x, const T *__restrict__ weight, T *out, float eps, int rows, int cols) {
    const Row<T, threads, packs> row(x, cols, aligned(weight, out));
    const float gain = rsqrtf(row.sum([](float v) { return v * v; }) / cols + eps);
    row.write(out, [=](float v, float w) { return v * gain * w; }, weight);
}

#pragma kernel tune(threads = 128, 256, 512) tune(packs = 4, 8) tuning_key("warpyard::layer_norm@", T)
#pragma kernel problem_size(rows, cols) grid_size(rows) block_size(threads)
#pragma kernel buffers(x[rows * cols], weight[cols], bias[cols], out[rows * cols])
template <class T, int threads, int packs>
__global__ void __launch_bounds__(threads)
    layer_norm(const T *x, const T *__restrict__ weight, const T *__restrict__ bias, T *out, float eps, int rows,
               int cols) {
    const Row<T, threads, packs> row(x, cols, aligned(weight, bias, out));
    const float mean = row.sum([](float v) { return v; }) / cols;
    const float gain = rsqrtf(row.sum([=](float v) { return (v - mean) * (v - mean); }) / cols + eps);
    row.write(out, [=](float v, float w, float b) { return (v - mean) * gain * w + b; }, weight, bias);
}

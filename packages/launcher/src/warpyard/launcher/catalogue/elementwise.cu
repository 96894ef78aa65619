#include "pack.cuh"

// A block takes threads * packs packs. Each thread issues all its loads before it waits for any.
template <int threads, int packs, class T, class F> void map(long long n, const T *x, const T *y, T *out, F f) {
    constexpr int width = Pack<T>::width, span = threads * packs * width;
    const long long start = (long long)blockIdx.x * span;
    if (start + span > n || !aligned(x, y, out)) {
#pragma unroll 1
        for (long long i = start + threadIdx.x; i < min(n, start + span); i += threads) out[i] = T(f(x[i], y[i]));
        return;
    }
    const long long first = start + threadIdx.x * width;
    Pack<T> a[packs], b[packs];
#pragma unroll
    for (int p = 0; p < packs; p++) {
        a[p] = Pack<T>::load(x + first + p * threads * width);
        b[p] = Pack<T>::load(y + first + p * threads * width);
    }
#pragma unroll
    for (int p = 0; p < packs; p++) {
#pragma unroll
        for (int i = 0; i < width; i++) a[p].lanes[i] = T(f(a[p].lanes[i], b[p].lanes[i]));
        a[p].store(out + first + p * threads * width);
    }
}

#pragma kernel tune(threads = 128, 256) tune(packs = 1, 2, 4) tuning_key("warpyard::add@", T)
#pragma kernel problem_size(n) block_size(threads) grid_divisor(threads * packs * (T == "float" ? 4 : 8))
#pragma kernel buffers(x[n], y[n], out[n])
template <class T, int threads, int packs> __global__ void add(const T *x, const T *y, T *out, long long n) {
    map<threads, packs>(n, x, y, out, [](float a, float b) { return a + b; });
}

#pragma kernel tune(threads = 128, 256) tune(packs = 1, 2, 4) tuning_key("warpyard::saxpy@", T)
#pragma kernel problem_size(n) block_size(threads) grid_divisor(threads * packs * (T == "float" ? 4 : 8))
#pragma kernel buffers(x[n], y[n])
template <class T, int threads, int packs> __global__ void saxpy(const T *x, T *y, float alpha, long long n) {
    map<threads, packs>(n, x, (const T *)y, y, [=](float a, float b) { return alpha * a + b; });
}

// The hardware's tanh is good to 11 bits, which is all that a 16-bit result holds.
template <class T> float tanh_for(float x) {
    if constexpr (sizeof(T) > 2) return tanhf(x);
    asm("tanh.approx.f32 %0, %0;" : "+f"(x));
    return x;
}

#pragma kernel tune(threads = 128, 256) tune(packs = 1, 2, 4) tuning_key("warpyard::gelu@", T)
#pragma kernel problem_size(n) block_size(threads) grid_divisor(threads * packs * (T == "float" ? 4 : 8))
#pragma kernel buffers(x[n], out[n])
template <class T, int threads, int packs> __global__ void gelu(const T *x, T *out, long long n) {
    map<threads, packs>(n, x, x, out, [](float a, float) {
        return 0.5f * a * (1 + tanh_for<T>(a * (0.7978845608f + 0.7978845608f * 0.044715f * a * a)));
    });
}

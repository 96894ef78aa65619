// Each element becomes the mean of itself and its two neighbours. The ends keep their values.
#pragma kernel tune(threads = 64, 128, 256, 512) default(256)
#pragma kernel tune(items = 1, 2, 4)
#pragma kernel problem_size(n) block_size(threads) grid_divisor(threads * items)
#pragma kernel buffers(x[n], y[n]) tuning_key("smooth_", T)
template <typename T, int threads, int items>
__global__ void smooth(int n, const T *x, T *y) {
    for (int item = 0; item < items; item++) {
        const unsigned i = (blockIdx.x * items + item) * threads + threadIdx.x;
        if (i < n) y[i] = i == 0 || i == n - 1 ? x[i] : (x[i - 1] + x[i] + x[i + 1]) / T(3);
    }
}

#include "tensor_cores.cuh"

// Nibbles 0 and 4 of a word, as two numbers. Put into the mantissa of a power of two with its top bit flipped, the
// nibble v reads as that power + 8 + v: in half, 0xF (-1) gives 0x6407, which is 1031 = 1024 + 8 - 1.
template <class T> unsigned widen(unsigned word);

template <class Two> unsigned from_mantissas(unsigned word, unsigned offset) {
    const unsigned biased = (word & 0x000f000f) ^ offset;
    const Two value = __hsub2(reinterpret_cast<const Two &>(biased), reinterpret_cast<const Two &>(offset));
    return reinterpret_cast<const unsigned &>(value);
}

template <> unsigned widen<half>(unsigned word) { return from_mantissas<half2>(word, 0x64086408); }
template <> unsigned widen<nv_bfloat16>(unsigned word) { return from_mantissas<nv_bfloat162>(word, 0x43084308); }

template <bool is_aligned, class T> uint4 load_words(const T *from) {
    const Pack<T> pack = is_aligned ? Pack<T>::load(from) : Pack<T>::gather(from, Pack<T>::width);
    return reinterpret_cast<const uint4 &>(pack);
}

// Adds one warp's groups of 128 to `sums`. A sum may take k in any order, so each lane reads 32 neighbouring codes
// straight from global memory, and the values of x that go with them are shuffled to match.
template <bool is_aligned, int warps, int tiles, class T>
void accumulate(float (&sums)[tiles][4], const T *x, const unsigned char *codes, const T *scales, int high, int wide,
                int k) {
    const int line = threadIdx.x % 32 / 4, part = threadIdx.x % 4, groups = k / 128;
    // Lanes beyond the edge read the last row again; their results are dropped.
    const T *upper = x + (long long)min(line, high - 1) * k + part * 32,
            *lower = x + (long long)min(line + 8, high - 1) * k + part * 32;
#pragma unroll(is_aligned ? 2 : 1)
    for (int group = threadIdx.x / 32; group < groups; group += warps) {
        uint4 packed[tiles];
        float scale[tiles][2], partial[tiles][4] = {};
#pragma unroll
        for (int j = 0; j < tiles; j++) {
            packed[j] = load_words<is_aligned>(codes + (long long)min(8 * j + line, wide - 1) * (k / 2) + group * 64 +
                                               part * 16);
#pragma unroll
            for (int c = 0; c < 2; c++)
                scale[j][c] = scales[(long long)min(8 * j + 2 * part + c, wide - 1) * groups + group];
        }
#pragma unroll
        for (int word = 0; word < 4; word++) {
            const uint4 u = load_words<is_aligned>(upper + group * 128 + word * 8),
                        l = load_words<is_aligned>(lower + group * 128 + word * 8);
            const unsigned a[2][4] = {
                {__byte_perm(u.x, u.z, 0x5410), __byte_perm(l.x, l.z, 0x5410), __byte_perm(u.x, u.z, 0x7632),
                 __byte_perm(l.x, l.z, 0x7632)},
                {__byte_perm(u.y, u.w, 0x5410), __byte_perm(l.y, l.w, 0x5410), __byte_perm(u.y, u.w, 0x7632),
                 __byte_perm(l.y, l.w, 0x7632)},
            };
#pragma unroll
            for (int j = 0; j < tiles; j++) {
                const unsigned eight = reinterpret_cast<const unsigned *>(&packed[j])[word];
                mma<T>(partial[j], a[0], widen<T>(eight), widen<T>(eight >> 4));
                mma<T>(partial[j], a[1], widen<T>(eight >> 8), widen<T>(eight >> 12));
            }
        }
#pragma unroll
        for (int j = 0; j < tiles; j++) {
#pragma unroll
            for (int c = 0; c < 4; c++) sums[j][c] += partial[j][c] * scale[j][c % 2];
        }
    }
}

// A block makes 16 rows and 8 * tiles columns of the result, and its warps share k between them.
#pragma kernel tune(tiles = 8, 4, 2) tune(warps = 8, 4) tuning_key("warpyard::int4_matmul@", T) \
    restriction(k % 128 == 0)
#pragma kernel problem_size(m, n, k) grid_size(div_ceil(m, 16) * div_ceil(n, 8 * tiles)) block_size(32 * warps)
#pragma kernel buffers(x[m * k], codes[n * k / 2], scales[n * k / 128], out[m * n])
template <class T, int tiles, int warps>
__global__ void __launch_bounds__(32 * warps)
    int4_matmul(const T *__restrict__ x, const unsigned char *__restrict__ codes, const T *__restrict__ scales, T *out,
                int m, int n, int k) {
    const int bands = (m - 1) / 16 + 1, top = blockIdx.x % bands * 16, left = blockIdx.x / bands * 8 * tiles;
    x += (long long)top * k, codes += (long long)left * (k / 2), scales += (long long)left * (k / 128);
    float sums[tiles][4] = {};
    if (aligned(x, codes)) accumulate<true, warps>(sums, x, codes, scales, m - top, n - left, k);
    else accumulate<false, warps>(sums, x, codes, scales, m - top, n - left, k);

    __shared__ float of_warp[warps][tiles][4][32];
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
#pragma unroll
    for (int i = 0; i < 4 * tiles; i++) of_warp[warp][i / 4][i % 4][lane] = sums[i / 4][i % 4];
    __syncthreads();
    for (int j = warp; j < tiles; j += warps) {
        float total[4] = {};
#pragma unroll
        for (int i = 0; i < 4 * warps; i++) total[i % 4] += of_warp[i / 4][j][i % 4][lane];
        store_product(out + (long long)top * n + left + 8 * j, n, m - top, n - left - 8 * j, total);
    }
}

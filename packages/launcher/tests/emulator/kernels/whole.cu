// Kernels that are run on the emulator and on a GPU. Each takes 4096 random words and gives 1024.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <mma.h>

#include "hopper.cuh"

namespace cg = cooperative_groups;
#define KERNEL(name) extern "C" __global__ void name(const u32* in, u32* out)
#define PAIR(name) extern "C" __global__ __cluster_dims__(2) void name(const u32* in, u32* out)
#define T threadIdx.x
#define I (blockIdx.x * 256 + T)

KERNEL(divergent_loops) {
  u32 n = in[I] % 1000 + 1, steps = 0;
  while (n != 1) {
    if (n % 2) n = 3 * n + 1; else n /= 2;
    if (++steps % 16 == 0 && in[steps % 4096] % 5 == T % 5) break;
    switch (n % 9) {
      case 0: steps += in[n % 64] & 2; break;
      case 1: continue;
      case 2: steps ^= 256; break;
      case 5: if (T % 3 == 0) goto done; break;
      case 7: steps += 1024;
    }
  }
  steps += 5000;
done:
  out[I] = steps + __shfl_xor_sync(~0u, steps, 7);
}

__device__ __noinline__ u32 neighbour(u32 v) { return __shfl_xor_sync(~0u, v, 1); }
KERNEL(shuffles_pair_across_branches) {
  u32 v = in[I];
#pragma unroll 1
  for (int i = 0; i < 70; i++) {
    if (v & 4) {
      v = __shfl_sync(~0u, v * 3, i) + in[T];
    } else {
      out[I] += i;
      v ^= __shfl_sync(~0u, v + 1, 31 - T) >> 1;
    }
  }
  out[I] += v + (T % 3 ? neighbour(v) * 3 : neighbour(in[T + 1]) + 1);
}

struct Pair { short a; double b; char c[3]; };
__device__ __noinline__ Pair mix(Pair p, int depth) {
  if (depth == 0) return p;
  Pair q = mix({short(p.a + depth), p.b * 2, {p.c[1], p.c[2], p.c[0]}}, depth - 1);
  q.c[depth % 3] += depth % 2 ? mix(p, depth / 2).a : 1;
  return q;
}
__device__ __noinline__ u32 twice(u32* p) { return *p *= 2; }
__device__ __noinline__ u32 flip(u32* p) { return *p = __brev(*p); }
__device__ u32 (*actions[2])(u32*) = {twice, flip};
__constant__ short primes[] = {2, 3, -5, 7};

KERNEL(calls_and_generic_pointers) {
  __shared__ u32 s[256];
  u32 local[5];
  for (int i = 0; i < 5; i++) local[i] = in[I + i];
  s[T] = out[I] = in[I + 9];
  u32* p = T % 3 == 0 ? s + T : T % 3 == 1 ? local + in[I] % 5 : out + I;
  u32 v = actions[in[I] >> 8 & 1](p) + __isShared(p) + 2 * __isLocal(p) + 4 * __isGlobal(p);
  Pair q = mix({short(v), 1.5, {1, 2, 3}}, T % 7);
  out[I] = v + *p + q.a + u32(q.b) + q.c[0] * q.c[1] + q.c[2] * primes[T % 4];
}

KERNEL(dynamic_stack) {
  u32 count = in[I] % 9 + 1;
  u32* values;
  asm volatile("alloca.u64 %0, %1, 16; cvta.local.u64 %0, %0;" : "=l"(values) : "l"(4ull * count));
  for (u32 i = 0; i < count; i++) values[i] = in[I + i];
  out[I] = twice(values + in[I + 1] % count) + values[count - 1];
}

KERNEL(libdevice_single) {
  float x = (in[I] >> 8) * 0x1p-21f + 0.01f;
  float values[] = {sinf(x * 1e6f), cosf(x), tanf(x), expf(x), logf(x), powf(x, 2.5f), erff(x), atan2f(x, 2),
                    tanhf(x), cbrtf(x), fmodf(x * 77, 3), log1pf(x), tgammaf(x), hypotf(x, 3), asinhf(x), roundf(x)};
  out[I] = __float_as_uint(values[T % 16]);
}

KERNEL(libdevice_double) {
  if (I >= 512) return;
  double x = in[I] * 0x1p-29 + 0.01;
  double values[] = {sin(x * 1e12), cos(x), tan(x), exp(x), log(x), pow(x, 2.5), erf(x), atan2(x, 2.0),
                     tanh(x), cbrt(x), fmod(x * 77, 3.0), log1p(x), tgamma(x), hypot(x, 3.0), rsqrt(x), round(x)};
  ((double*)out)[I] = values[T % 16];
}

KERNEL(narrow_floats) {
  float x = int(in[I]) * 0x1p-27f;
  __half2 h = __hfma2(__floats2half2_rn(x, 1 / x), __float2half2_rn(0.3f), __float2half2_rn(-1));
  __nv_bfloat162 b = __hmul2(__floats2bfloat162_rn(x, __high2float(h)), __float2bfloat162_rn(1.7f));
  out[I] = *(u32*)&h ^ *(u32*)&b ^ __nv_fp8_e4m3(x).__x ^ __float_as_uint(float(__nv_fp8_e5m2(x)));
}

KERNEL(simd_in_a_word) {
  u32 a = in[I], b = in[I + 1024];
  u32 values[] = {__vadd4(a, b), __vabsdiffu4(a, b), __vsadu4(a, b), __vcmpgts4(a, b), __vavgu2(a, b), __vsubss4(a, b),
                  __vmaxs2(a, b), __vabsdiffs4(a, b), __vsads2(a, b), __vsetne4(a, b), __vnegss2(a), __vminu4(a, b),
                  __vsads4(a, b), __vabsdiffs2(a, b), __vhaddu4(a, b), __vaddus2(a, b)};
  out[I] = values[T % 16];
}

KERNEL(contended_atomics) {
  __shared__ u32 bins[16], lock, guarded;
  if (T < 16) bins[T] = 0;
  if (T == 0) lock = guarded = 0;
  __syncthreads();
  atomicAdd(bins + in[I] % 16, in[I] >> 20);
  if (T % 16 == 0) {
    while (atomicCAS(&lock, 0, 1)) {}
    __threadfence_block();
    guarded += in[I];
    __threadfence_block();
    atomicExch(&lock, 0);
  }
  __syncthreads();
  if (T < 16) atomicXor(out + T, bins[T] + guarded);
  atomicMax((int*)out + 16 + T % 3, in[I]);
  atomicInc(out + 20, 100);
  atomicAdd((float*)out + 21, float(in[I] % 8));
  atomicAdd((float2*)out + 11, make_float2(1, T % 2));
  atomicAdd((u64*)out + 12, u64(in[I]) << 8);
  for (u32 seen = 0, old; (old = atomicCAS(out + 32 + T % 64, seen, seen + T)) != seen;) seen = old;
}

KERNEL(blocks_wait_in_reverse) {
  u32* turn = out + 1023;
  if (T == 0) while (atomicAdd(turn, 0) != gridDim.x - 1 - blockIdx.x) __nanosleep(20);
  __syncthreads();
  __threadfence();
  ((volatile u32*)out)[T] = ((volatile u32*)out)[T] * 3 + in[I];
  __threadfence();
  __syncthreads();
  if (T == 0) atomicAdd(turn, 1);
}

KERNEL(cooperative_groups_and_grid_sync) {
  auto tile = cg::tiled_partition<8>(cg::this_thread_block());
  u32 v = cg::reduce(tile, in[I], cg::plus<u32>()) + tile.shfl_up(in[I], 3);
  out[I] = v;
  cg::this_grid().sync();
  v += out[1023 - I];
  cg::this_grid().sync();
  out[I] = v + __syncthreads_count(v & 1);
}

KERNEL(tiles_of_several_warps) {
  auto tile = cg::tiled_partition<128>(cg::this_thread_block());
  out[I] = cg::reduce(tile, in[I], cg::plus<u32>()) + tile.shfl(in[I], 70);
}

KERNEL(named_barrier_handover) {
  __shared__ u32 s[128];
  u32 sum = 0;
  for (int i = 0; i < 4; i++) {
    if (T < 128) {
      if (i) named_sync(2, 256);
      s[T] = in[I + 256 * i];
      named_arrive(1, 256);
    } else {
      named_sync(1, 256);
      sum = sum * 5 + s[255 - T];
      if (i < 3) named_arrive(2, 256);
    }
  }
  out[I] = sum;
}

KERNEL(copies_with_zero_fill) {
  __shared__ uint4 s[256];
  __shared__ u64 bar;
  if (T == 0) init(&bar, 256);
  __syncthreads();
  copy16(s + T, in + 4 * I, T % 17);
  asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(address(&bar)) : "memory");
  wait(&bar, 0);
  uint4 v = s[255 - T];
  out[I] = v.x + 3 * v.y + 5 * v.z + 7 * v.w;
}

extern "C" __global__ __launch_bounds__(256, 1) void specialised_warps(const u32* in, u32* out) {
  __shared__ alignas(128) u32 stages[2][512];
  __shared__ u64 full[2], empty[2];
  if (T < 2) init(full + T, 1), init(empty + T, 4);
  __syncthreads();
  asm volatile("griddepcontrol.wait;");
  if (T < 128) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 24;");
    for (int i = 0; T == 0 && i < 5; i++) {
      wait(empty + i % 2, (i / 2 & 1) ^ 1);
      expect(full + i % 2, 2048);
      bulk_load(stages[i % 2], in + 512 * (i + blockIdx.x), 2048, full + i % 2);
    }
  } else {
    int d[4] = {};
    for (int i = 0; i < 5; i++) {
      wait(full + i % 2, i / 2 & 1);
      wgmma(d, stages[i % 2]);
      wgmma_wait<1>(d);
      if (i && T % 32 == 0) arrive(empty + (i - 1) % 2);
    }
    wgmma_wait<0>(d);
    out[I] = d[0] - d[1];
    out[I - 128] = d[2] - d[3];
  }
}

PAIR(multicast_and_remote_memory) {
  __shared__ alignas(16) u32 s[256], pushed[256], copied[256], total;
  __shared__ u64 bar;
  u32 rank = cg::this_cluster().block_rank();
  if (T == 0) total = 0, init(&bar, 1), expect(&bar, 3072);
  __shared__ alignas(16) u32 mine[256];
  mine[T] = in[I + 2048];
  proxy_fence();
  cluster_sync();
  if (T == 0) {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], [%1], 512, [%2], %3;"
                 ::"r"(address(s + 128 * rank)), "l"(in + 128 * blockIdx.x), "r"(address(&bar)), "h"((short)3) : "memory");
    asm volatile("cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes [%0], [%1], 1024, [%2];"
                 ::"r"(in_block(copied, rank ^ 1)), "r"(address(mine)), "r"(in_block(&bar, rank ^ 1)) : "memory");
  }
  asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.u32 [%0], %1, [%2];"
               ::"r"(in_block(pushed + T, rank ^ 1)), "r"(I), "r"(in_block(&bar, rank ^ 1)) : "memory");
  wait(&bar, 0);
  atomicAdd(cg::this_cluster().map_shared_rank(&total, rank ^ 1), s[T] + rank);
  cluster_sync();
  out[I] = s[255 - T] + 3 * pushed[T ^ 5] + 5 * copied[T ^ 77] + total;
}

PAIR(reductions_into_another_block) {
  __shared__ alignas(16) u32 sums[256], mine[256], peak;
  __shared__ u64 bar;
  u32 other = blockIdx.x % 2 ^ 1;
  if (T == 0) peak = 0, init(&bar, 1), expect(&bar, 2048);
  sums[T] = in[I], mine[T] = in[I + 1024];
  proxy_fence();
  cluster_sync();
  if (T == 0)
    asm volatile("cp.reduce.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes.add.u32 [%0], [%1], 1024, [%2];"
                 ::"r"(in_block(sums, other)), "r"(address(mine)), "r"(in_block(&bar, other)) : "memory");
  asm volatile("red.async.relaxed.cluster.shared::cluster.mbarrier::complete_tx::bytes.max.u32 [%0], %1, [%2];"
               ::"r"(in_block(&peak, other)), "r"(in[I]), "r"(in_block(&bar, other)) : "memory");
  wait(&bar, 0);
  out[I] = sums[255 - T] ^ peak;
  cluster_sync();
}

template <int M, int N, int K, class In, class Stored, class Sum, class ALayout, class BLayout>
DEVICE void warp_matmul(const u32* in, u32* out, nvcuda::wmma::layout_t layout) {
  using namespace nvcuda::wmma;
  __shared__ alignas(128) Stored tile[1024];
  __shared__ alignas(128) Sum result[1024];
  for (int i = T; i < 1024; i += 256) tile[i] = Stored(int(in[i] % 7) - 3), result[i] = Sum(i % 5);
  __syncthreads();
  if (T < 32) {
    fragment<matrix_a, M, N, K, In, ALayout> a;
    fragment<matrix_b, M, N, K, In, BLayout> b;
    fragment<accumulator, M, N, K, Sum> c;
    load_matrix_sync(a, tile, 32);
    load_matrix_sync(b, tile, 32);
    load_matrix_sync(c, result, 32, mem_row_major);
    mma_sync(c, a, b, c);
    for (int i = 0; i < c.num_elements; i++) c.x[i] = c.x[i] + c.x[i];
    store_matrix_sync(result, c, 32, layout);
  }
  __syncthreads();
  out[I] = int(result[4 * T]) + 64 * int(result[4 * T + 1]) + 4096 * int(result[4 * T + 2]) + 262144 * int(result[4 * T + 3]);
}

KERNEL(wmma_shapes) {
  using namespace nvcuda::wmma;
  if (blockIdx.x == 0) warp_matmul<16, 16, 16, half, half, float, row_major, col_major>(in, out, mem_row_major);
  if (blockIdx.x == 1) warp_matmul<32, 8, 16, half, half, half, col_major, row_major>(in, out, mem_col_major);
  if (blockIdx.x == 2) warp_matmul<8, 32, 16, signed char, signed char, int, row_major, row_major>(in, out, mem_row_major);
  if (blockIdx.x == 3) warp_matmul<16, 16, 8, precision::tf32, float, float, col_major, col_major>(in, out, mem_col_major);
}

#include "planted.cuh"
#include <cuda_fp16.h>

#define FILLED(count) __shared__ alignas(16) int s[128]; if (T < (count)) s[T] = in[T]; __syncthreads()
DEVICE int load(const int* p) { return *(const volatile int*)p; }

KERNEL(padding_is_selected_away) {
  FILLED(100);
  int value = load(s + T) * 3 + 1;  // uninitialised
  OUT = T < 100 + BUG ? value : 0;
}

KERNEL(padding_is_multiplied_by_zero) {
  FILLED(100);
  OUT = load(s + T) * (in[T] * (T < 100) + BUG);  // uninitialised
}

KERNEL(unwritten_address) {
  FILLED(128 - BUG);
  OUT = in[s[T] & 1023];  // uninitialised
}

KERNEL(unwritten_branch) {
  FILLED(128 - BUG);
  if (s[T] != 7) OUT = 1;  // uninitialised
}

KERNEL(part_of_a_vector) {
  FILLED(127);
  int4 v;
  asm volatile("ld.shared.v4.s32 {%0, %1, %2, %3}, [%4];" : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w) : "r"(address(s + 124)));  // uninitialised
  OUT = v.x + v.y + v.z + (BUG ? v.w : 0);
}

KERNEL(half_of_a_word) {
  __shared__ __half2 s[128];
  s[T].x = in[T] % 100;
  __syncthreads();
  int bits = load((int*)s + 127 - T);  // uninitialised
  __half2 pair = __hadd2(*(__half2*)&bits, __float2half2_rn(1));
  OUT = BUG ? __high2float(pair) : __low2float(pair);
}

KERNEL(through_a_shuffle) {
  FILLED(127);
  int own = load(s + T);  // uninitialised
  int other = BUG ? __shfl_down_sync(~0u, own, 1) : __shfl_up_sync(~0u, own, 1);
  if (T < 127) OUT = other;
}

KERNEL(through_shared_memory) {
  __shared__ int turned[128];
  FILLED(100);
  turned[127 - T] = s[T] + 1;  // uninitialised
  __syncthreads();
  if (T >= 28 - BUG) OUT = turned[T];
}

__device__ __noinline__ int2 swapped(int2 v) { return make_int2(v.y + 1, v.x + 1); }

KERNEL(through_a_call_and_the_stack) {
  FILLED(100);
  int2 pair = swapped(make_int2(in[T], s[T]));  // uninitialised
  int kept[4] = {pair.x, pair.y, 1, 2};
  OUT = kept[in[T] % 3 + 1 - BUG];
}

KERNEL(unwritten_local_array) {
  int a[8];
  for (int i = 0; i < in[T] % 2 + 7 - BUG * 4; i++) a[i] = in[i];
  OUT = a[T % 7];  // uninitialised
}

KERNEL(histogram_is_not_cleared) {
  FILLED(BUG ? 0 : 128);
  atomicAdd(s + in[T] % 128, 1);  // uninitialised
  __syncthreads();
  if (T == in[0] % 128) OUT = s[T];
}

KERNEL(unwritten_operand_of_an_atomic) {
  FILLED(128 - BUG);
  atomicAdd(out, s[T]);  // uninitialised
}

KERNEL(bulk_store_of_padding) {
  __shared__ alignas(16) int s[128];
  if (T < 127) s[T] = in[T];
  proxy_fence();
  __syncthreads();
  if (T == 0) asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;" ::"l"(out + B * 128), "r"(address(s)), "r"(BUG ? 512 : 496) : "memory");  // uninitialised
  asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" ::: "memory");
}

KERNEL(rows_of_mma) {
  __shared__ alignas(16) __half a[16][16];
  if (T < 80) a[T / 16][T % 16] = in[T] % 8;
  __syncthreads();
  u32 x[4], ones = 0x3C003C00;
  float d[4] = {};
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];" : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3]) : "r"(address(&a[T % 16][T % 32 / 16 * 8])));  // uninitialised
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %8}, {%0, %1, %2, %3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(ones));
  if (T % 32 / 4 < 5 + BUG) OUT = d[0] + d[1];
}

KERNEL(rows_of_wgmma) {
  __shared__ alignas(128) int tile[512];
  if (T < 64) tile[T] = in[T];
  proxy_fence();
  __syncthreads();
  int d[4] = {};
  wgmma(d, tile);  // uninitialised
  wgmma_wait<0>(d);
  if (T < 32) OUT = d[0] + d[1] + (BUG ? d[2] : 0);
}

#include "planted.cuh"

__device__ int flag, count, total;
__device__ alignas(16) int part[256];

DEVICE void release(int* p) { asm volatile("red.release.gpu.add.s32 [%0], 1;" ::"l"(p) : "memory"); }
DEVICE int acquire(int* p) {
  int value;
  asm volatile("ld.acquire.gpu.s32 %0, [%1];" : "=r"(value) : "l"(p) : "memory");
  return value;
}
DEVICE int relaxed(int* p) {
  int value;
  asm volatile("ld.relaxed.gpu.s32 %0, [%1];" : "=r"(value) : "l"(p) : "memory");
  return value;
}
DEVICE void meet(int round) {
  __syncthreads();
  if (T == 0) for (release(&count); acquire(&count) < 2 * round;);
  __syncthreads();
}

KERNEL(blocks_add_equal_sums) {
  if (T == 0 && BUG) *out += in[0];  // race
  if (T == 0 && !BUG) atomicAdd(out, in[0]);
}

KERNEL(lanes_add_to_one_place) {
  if (T < 2 && BUG) out[B] += in[0];  // race
  if (T < 2 && !BUG) atomicAdd(out + B, in[0]);
}

KERNEL(blocks_store_different_values) {
  out[T] = in[T + BUG * B];  // race
}

KERNEL(warps_store_different_values) {
  out[B * 32 + T % 32] = in[BUG ? T : T % 32];  // race
}

KERNEL(equal_stores_are_read_back) {
  part[T] = in[T] + (BUG && B);  // race
  __syncthreads();
  OUT = part[127 - T];
}

KERNEL(global_exchange_without_barrier) {
  part[B * 128 + T] = in[T];
  if (!BUG) __syncthreads();
  OUT = part[B * 128 + 127 - T];  // race
}

KERNEL(shift_in_place) {
  OUT = in[T];
  __syncthreads();
  int next = out[B * 128 + (T + 32) % 128];  // race
  if (!BUG) __syncthreads();
  OUT = next;
}

KERNEL(counter_read_by_all_and_raised_by_one) {
  int seen;
  asm volatile("ld.global.s32 %0, [%1];" : "=r"(seen) : "l"(part + B) : "memory");  // race
  if (T == 0) part[B] = seen + 1;
  OUT = BUG || T == 0 ? seen + 1 : 1;
}

KERNEL(one_block_clears_what_all_add_to) {
  if (B == 0 && T == 0) *out = 0;  // race
  if (BUG) __syncthreads(); else meet(1);
  atomicAdd(out, in[T]);
}

KERNEL(sum_is_read_before_all_have_added) {
  atomicAdd(&total, in[T]);
  if (BUG) __syncthreads(); else meet(1);
  OUT = total;  // race
}

template <int SCOPE> DEVICE bool is_last() {
  __shared__ bool last;
  if (SCOPE == 1) __threadfence_block();
  if (SCOPE == 2) __threadfence();
  __syncthreads();
  if (T == 0) last = atomicAdd(&count, 1) == 1;
  __syncthreads();
  if (last && T == 0) count = 0;
  return last;
}

KERNEL(last_block_without_fence) {
  part[B * 128 + T] = in[T];
  if (is_last<BUG ? 0 : 2>()) out[T] = part[T] + part[128 + T];  // race
}

KERNEL(last_block_with_narrow_fence) {
  part[B * 128 + T] = in[T];
  if (is_last<BUG ? 1 : 2>()) out[T] = part[T] + part[128 + T];  // race
}

KERNEL(signal_before_the_block_is_done) {
  if (B == 1) {
    part[T] = in[T];
    if (!BUG) __syncthreads();
    if (T == 0) release(&flag);
  } else {
    while (!acquire(&flag));
    if (T == 0) out[0] = part[100];  // race
  }
}

KERNEL(relaxed_wait_without_fence) {
  if (T > 0) return;
  if (B == 0) {
    total = in[0];
    release(&flag);
  } else {
    while (!relaxed(&flag));
    if (!BUG) __threadfence();
    flag = 0;
    *out = total;  // race
  }
}

KERNEL(store_after_the_signal) {
  if (T > 0) return;
  if (B == 0) {
    if (!BUG) total = in[0];
    __threadfence();
    *(volatile int*)&flag = 1;
    if (BUG) total = in[0];
  } else {
    while (!*(volatile int*)&flag);
    __threadfence();
    *out = total;  // race
  }
}

KERNEL(lock_released_without_fence) {
  if (T % 32) return;
  while (atomicCAS(&flag, 0, 1));
  asm volatile("" ::: "memory");
  *out += in[T];  // race
  if (!BUG) __threadfence();
  atomicExch(&flag, 0);
}

KERNEL(second_grid_barrier_is_missing) {
  int value = in[T];
  for (int round = 0; round < 3; round++) {
    part[B * 128 + T] = value;
    meet(BUG ? round + 1 : 2 * round + 1);
    value += part[(1 - B) * 128 + T];  // race
    if (!BUG) meet(2 * round + 2);
  }
  OUT = value;
}

KERNEL(compare_and_swap_starts_from_a_peek) {
  int old = *out, tried;
  if (BUG) *out = old + in[T];  // race
  else do old = atomicCAS(out, tried = old, old + in[T]); while (old != tried);
}

KERNEL(copy_reads_what_another_block_stores) {
  __shared__ alignas(16) int s[128];
  part[B * 128 + T] = in[T];
  if (!BUG) meet(1);
  if (T < 32) copy16(s + 4 * T, part + (1 - B) * 128 + 4 * T);  // race
  copy_commit();
  copy_wait<0>();
  __syncthreads();
  OUT = s[T];
}

KERNEL(signal_before_the_bulk_store_has_written) {
  __shared__ alignas(16) int s[128];
  s[T] = in[T];
  proxy_fence();
  __syncthreads();
  if (B == 0 && T == 0) {
    bulk_store(part, s, 512);  // race
    if (BUG) bulk_wait_read(); else asm volatile("cp.async.bulk.wait_group 0;" ::: "memory");
    release(&flag);
  }
  if (B == 1) {
    while (!acquire(&flag));
    OUT = part[T];
  }
}

KERNEL(every_lane_stores_its_copy_of_a_sum) {
  float x = in[T] / 7.f, sum = __fmaf_rn(x, x, __shfl_xor_sync(~0u, x * x, 1));
  for (int step = 2; step < (BUG ? 16 : 32); step *= 2) sum += __shfl_xor_sync(~0u, sum, step);
  ((float*)part)[B * 4 + T / 32] = sum;  // race
  __syncthreads();
  OUT = ((float*)part)[B * 4 + T % 4] > 0;
}

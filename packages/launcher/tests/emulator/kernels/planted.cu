#include "planted.cuh"

KERNEL(global_write_past_end) {
  out[blockIdx.x * 128 + T + BUG] = in[T];  // bounds
}

KERNEL(global_read_before_start) {
  OUT = BUG || T ? in[(int)T - 1] : 0;  // bounds
}

KERNEL(shared_past_end) {
  __shared__ int s[128];
  s[T + BUG] = in[T];  // bounds
  __syncthreads();
  OUT = s[127 - T];
}

KERNEL(local_past_end) {
  int a[8];
  for (int i = 0; i < 8; i++) a[i] = in[T + i];
  OUT = a[T % (BUG ? 16 : 8)];  // bounds
}

KERNEL(misaligned_vector) {
  int4 v = *(const int4*)(in + 4 * T + BUG);  // alignment
  OUT = v.x + v.y + v.z + v.w;
}

KERNEL(misaligned_bulk_copy) {
  __shared__ alignas(16) int s[128];
  __shared__ u64 bar;
  if (T == 0) {
    init(&bar, 1);
    expect(&bar, 512);
    bulk_load(s, in + BUG, 512, &bar);  // alignment
  }
  __syncthreads();
  wait(&bar, 0);
  OUT = s[T];
}

KERNEL(barrier_skipped_by_warps) {
  __shared__ int s[128];
  s[T] = in[T];
  if (!BUG || T < 64)
    __syncthreads();  // divergence
  OUT = s[T];
}

KERNEL(barrier_in_uneven_loop) {
  int sum = 0;
#pragma unroll 1
  for (int i = 0; i < (BUG ? T % 4 + 1 : 4); i++) {
    sum += in[T + i];
    __syncthreads();  // divergence
  }
  OUT = sum;
}

KERNEL(warp_split_between_barriers) {
  if (BUG ? T & 1 : blockIdx.x) {
    OUT = in[T];
    asm volatile("bar.sync 1, 128;");  // divergence
    OUT += 2;
  } else {
    asm volatile("bar.sync 1,  128;");
    OUT = 1;
  }
}

KERNEL(named_barrier_counts_too_many) {
  if (T < 64) named_sync(1, BUG ? 96 : 64);  // deadlock
  __syncthreads();
  OUT = in[T];
}

KERNEL(shuffle_names_absent_lanes) {
  int v = in[T];
  if (T % 32 < 16)
    v = __shfl_xor_sync(BUG ? ~0u : 0xffff, v, 1);  // deadlock
  asm volatile("barrier.sync 0;");
  OUT = v;
}

KERNEL(mbarrier_expects_too_many_bytes) {
  __shared__ alignas(16) int s[128];
  __shared__ u64 bar;
  if (T == 0) {
    init(&bar, 1);
    expect(&bar, BUG ? 1024 : 512);
    bulk_load(s, in, 512, &bar);
  }
  __syncthreads();
  wait(&bar, 0);  // deadlock
  OUT = s[T];
}

KERNEL(mbarrier_not_initialised) {
  __shared__ u64 bar;
  if (!BUG && T == 0) init(&bar, 128);
  __syncthreads();
  arrive(&bar);  // uninitialised
  wait(&bar, 0);
  OUT = in[T];
}

__device__ int flag;
KERNEL(semaphore_never_signalled) {
  if (blockIdx.x == 0) {
    while (atomicAdd(&flag, 0) != 1) {}  // deadlock
  } else if (T == 0) {
    atomicExch(&flag, BUG ? 2 : 1);
  }
  OUT = in[T];
}

KERNEL(read_before_barrier) {
  __shared__ int s[128];
  s[T] = in[T];
  if (!BUG) __syncthreads();
  OUT = s[127 - T];  // race
}

KERNEL(two_threads_write_one_place) {
  __shared__ int s[128];
  s[BUG ? T / 2 : T] = T;  // race
  __syncthreads();
  OUT = s[T / 2];
}

KERNEL(warp_exchange_without_syncwarp) {
  __shared__ int s[128];
  s[T] = in[T];
  if (!BUG) __syncwarp();
  OUT = s[T ^ 1];  // race
}

KERNEL(bytes_of_one_word) {
  __shared__ unsigned char s[128];
  s[T] = in[T];
  asm volatile("" ::: "memory");
  OUT = s[BUG ? T ^ 1 : T];  // race
}

KERNEL(reduction_lacks_a_barrier) {
  __shared__ int s[128];
  s[T] = in[T];
  for (int half = 64; half; half /= 2) {
    if (!BUG || half != 32) __syncthreads();
    if (T < half) s[T] += s[T + half];  // race
  }
  __syncthreads();
  OUT = s[0];
}

KERNEL(freed_and_reused_without_barrier) {
  __shared__ int pool[128];
  pool[T] = in[T];
  __syncthreads();
  int v = pool[127 - T];
  if (!BUG) __syncthreads();
  short* reused = (short*)pool;
  asm volatile("" ::: "memory");
  reused[T] = v + 1;  // race
  __syncthreads();
  OUT = reused[127 - T];
}

KERNEL(counter_not_atomic) {
  __shared__ int count;
  if (T == 0) count = 0;
  __syncthreads();
  if (T % 32 == 0) BUG ? count += in[T] + T : atomicAdd(&count, in[T] + T);  // race
  __syncthreads();
  OUT = count;
}

KERNEL(flag_without_fence) {
  __shared__ int value;
  __shared__ volatile int ready;
  if (T == 0) ready = 0;
  __syncthreads();
  if (T == 127) {
    value = in[5];
    if (!BUG) __threadfence_block();
    ready = 1;
  }
  if (T < 32) {
    while (!ready) {}
    __threadfence_block();
    OUT = value;  // race
  }
}

KERNEL(uninitialised_tail) {
  __shared__ int s[128];
  if (!BUG || T < 100) s[T] = in[T];
  __syncthreads();
  OUT = s[127 - T];  // uninitialised
}

KERNEL(copy_not_awaited) {
  __shared__ int4 s[128];
  copy16(s + T, in + 4 * T);
  copy_commit();
  if (!BUG) copy_wait<0>();
  __syncthreads();
  OUT = s[127 - T].y;  // async
}

KERNEL(copy_wait_allows_too_many) {
  __shared__ int4 s[2][128];
  for (int stage = 0; stage < 2; stage++) {
    copy16(s[stage] + T, in + 512 * stage + 4 * T);
    copy_commit();
  }
  copy_wait<1 + BUG>();
  OUT = s[0][T].x;  // async
  copy_wait<0>();
}

KERNEL(copy_awaited_without_barrier) {
  __shared__ int4 s[128];
  copy16(s + T, in + 4 * T);
  copy_commit();
  copy_wait<0>();
  if (!BUG) __syncthreads();
  OUT = s[127 - T].y;  // race
}

KERNEL(loop_overwrites_stage_being_read) {
  __shared__ int4 s[2][128];
  int sum = 0;
  copy16(s[0] + T, in + 4 * T);
  copy_commit();
#pragma unroll 1
  for (int i = 0; i < 4; i++) {
    copy16(s[(i + 1) % 2] + T, in + 512 * (i + 1) + 4 * T);  // race
    copy_commit();
    copy_wait<1>();
    __syncthreads();
    sum += s[i % 2][127 - T].z;
    if (!BUG) __syncthreads();
  }
  copy_wait<0>();
  OUT = sum;
}

KERNEL(bulk_copy_wrong_parity) {
  __shared__ alignas(16) int s[128];
  __shared__ u64 bar;
  if (T == 0) {
    init(&bar, 1);
    expect(&bar, 512);
    bulk_load(s, in, 512, &bar);
  }
  __syncthreads();
  wait(&bar, BUG);
  OUT = s[T];  // async
}

KERNEL(producer_ignores_consumers) {
  __shared__ alignas(16) int s[2][96];
  __shared__ u64 full[2], empty[2];
  if (T < 2) init(full + T, 1), init(empty + T, 96);
  __syncthreads();
  int sum = 0;
  if (T == 96) {
    for (int i = 0; i < 3; i++) {
      if (i == 2) wait(BUG ? full : empty, 0);
      expect(full + i % 2, 384);
      bulk_load(s[i % 2], in + 96 * i, 384, full + i % 2);  // race or async
    }
  } else if (T < 96) {
#pragma unroll 1
    for (int i = 0; i < 3; i++) {
      wait(full + i % 2, i / 2);
      sum += s[i % 2][T];
      proxy_fence();
      arrive(empty + i % 2);
    }
  }
  OUT = sum;
}

KERNEL(stage_freed_without_proxy_fence) {
  __shared__ alignas(16) int s[96];
  __shared__ u64 full, empty;
  if (T == 0) init(&full, 1), init(&empty, 96);
  __syncthreads();
  int sum = 0;
#pragma unroll 1
  for (int i = 0; i < 2; i++) {
    if (T == 96) {
      if (i) wait(&empty, 0);
      expect(&full, 384);
      bulk_load(s, in + 96 * i, 384, &full);  // proxy
    } else if (T < 96) {
      wait(&full, i);
      sum += s[T];
      if (!BUG || T < 64) proxy_fence();
      arrive(&empty);
    }
  }
  OUT = sum;
}

KERNEL(refill_fenced_before_the_barrier) {
  __shared__ alignas(16) int s[128];
  __shared__ u64 bar;
  if (T == 0) init(&bar, 1);
  int sum = 0;
#pragma unroll 1
  for (int i = 0; i < 2; i++) {
    if (BUG && T == 0) proxy_fence();
    __syncthreads();
    if (T == 0) {
      if (!BUG) proxy_fence();
      expect(&bar, 512);
      bulk_load(s, in + 128 * i, 512, &bar);  // proxy
    }
    wait(&bar, i);
    sum += s[T];
  }
  OUT = sum;
}

KERNEL(bulk_copy_over_unfenced_stores) {
  __shared__ alignas(16) int s[128];
  __shared__ u64 bar;
  if (T == 0) init(&bar, 1);
  s[T] = 7;
  if (!BUG) proxy_fence();
  __syncthreads();
  if (T == 0) {
    expect(&bar, 256);
    bulk_load(s, in, 256, &bar);  // proxy
  }
  wait(&bar, 0);
  OUT = s[T];
}

KERNEL(bulk_store_source_overwritten) {
  __shared__ alignas(16) int s[128];
  s[T] = in[T];
  proxy_fence();
  __syncthreads();
  if (T == 0) {
    bulk_store(out + blockIdx.x * 128, s, 512);
    if (!BUG) bulk_wait_read();
  }
  __syncthreads();
  s[T] = -1;  // async
}

KERNEL(bulk_store_without_proxy_fence) {
  __shared__ alignas(16) int s[128];
  s[T] = in[T];
  if (!BUG) proxy_fence();
  __syncthreads();
  if (T == 0) {
    bulk_store(out + blockIdx.x * 128, s, 512);  // proxy
    bulk_wait_read();
  }
}

KERNEL(wgmma_after_fence_in_one_warp) {
  __shared__ alignas(128) int4 s[128];
  int d[4] = {};
  s[T] = ((const int4*)in)[T];
  if (!BUG || T < 32) proxy_fence();
  __syncthreads();
  wgmma(d, s);  // proxy
  wgmma_wait<0>(d);
  OUT = d[0] + d[3];
}

KERNEL(wgmma_result_read_early) {
  __shared__ alignas(128) int4 s[128];
  int d[4] = {};
  s[T] = ((const int4*)in)[T];
  proxy_fence();
  __syncthreads();
  wgmma(d, s);
  wgmma_wait<BUG>(d);
  OUT = d[0] + d[3];  // async
  wgmma_wait<0>(d);
}

KERNEL(wgmma_operand_overwritten) {
  __shared__ alignas(128) int4 s[128];
  int d[4] = {};
#pragma unroll 1
  for (int i = 0; i < 2; i++) {
    s[T] = ((const int4*)in)[128 * i + T];  // async
    proxy_fence();
    __syncthreads();
    wgmma(d, s);
    wgmma_wait<BUG>(d);
    __syncthreads();
  }
  wgmma_wait<0>(d);
  OUT = d[0] + d[3];
}

KERNEL(wgmma_operand_not_ready) {
  __shared__ alignas(128) int4 s[128];
  int d[4] = {};
  s[T] = ((const int4*)in)[T];
  proxy_fence();
  if (!BUG) __syncthreads();
  wgmma(d, s);  // race
  wgmma_wait<0>(d);
  OUT = d[0] + d[3];
}

PAIR(cluster_read_before_barrier) {
  __shared__ int s[128];
  s[T] = in[T] + blockIdx.x;
  BUG ? __syncthreads() : cluster_sync();
  OUT = remote_load(s + T, blockIdx.x ^ 1);  // race
  cluster_sync();
}

PAIR(cluster_partner_has_exited) {
  __shared__ int s[128];
  __shared__ u64 bar;
  if (T == 0) init(&bar, 1);
  s[T] = in[T];
  cluster_sync();
  if (blockIdx.x == 0) {
    wait(&bar, 0);
    OUT = remote_load(s + T, 1);  // bounds
  } else if (T == 0) {
    remote_arrive(&bar, 0);
  }
  if (!BUG) cluster_sync();
}

#define STEP "{ .reg .b32 x; add.s32 x, %4, %5; wgmma.fence.sync.aligned;" \
  "wgmma.mma_async.sync.aligned.m64n8k32.s32.s8.s8 {%0, %1, %2, %3}, {x, x, x, x}, %6, 1;" \
  "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned %7; }"
KERNEL(wgmma_register_operand_overwritten) {
  __shared__ alignas(128) int tile[64];
  if (T < 64) tile[T] = in[T];
  proxy_fence();
  __syncthreads();
  int d[4] = {}, a = in[T];
  u64 b = (address(tile) & 0x3FFFF) >> 4 | u64(128 >> 4) << 16 | u64(256 >> 4) << 32;
#pragma unroll 1
  for (int turn = 0; turn < 2; turn++) {
    asm volatile(STEP : "+r"(d[0]), "+r"(d[1]), "+r"(d[2]), "+r"(d[3]) : "r"(a), "r"(turn), "l"(b), "n"(BUG));  // async
  }
  wgmma_wait<0>(d);
  OUT = d[0];
}

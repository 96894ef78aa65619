"""Divergence, progress, and stopping a kernel that never ends."""

import random
import signal
import tracemalloc

import numpy as np
import pytest

from warpyard.core import ArgumentError
from warpyard.launcher.emulator import KernelError, grid

from .runners import Program, cuda, emulate, entry

ENDLESS = Program(entry("mov.u32 %r0, 0; L: add.u32 %r0, %r0, 1; bra L;"), [])


def random_program(rng, blocks):
    """A random graph of blocks, loops and jumps into loops included. Each block is (target, source, constant, jump)."""
    return [
        (rng.randrange(5), rng.randrange(5), rng.randrange(1, 99), rng.randrange(blocks + 1)) for _ in range(blocks)
    ]


def run_one_thread(blocks, thread):
    registers, at, fuel = [thread, 1, 2, thread * 7, 4], 0, 30
    while at < len(blocks):
        target, source, constant, jump = blocks[at]
        registers[target] = (registers[source] * constant + 1) % 2**32
        if registers[0] & 2:
            registers[source] ^= constant
        fuel -= 1
        at = jump if fuel > 0 and registers[target] >> constant % 5 & 1 else at + 1
    return sum(registers) % 2**32


def as_ptx(blocks):
    lines = ["mov.u32 %r9, %tid.x; mov.u32 %r0, %r9; mov.u32 %r1, 1; mov.u32 %r2, 2; mul.lo.u32 %r3, %r0, 7;"]
    lines.append("mov.u32 %r4, 4; mov.u32 %r5, 30;")
    for number, (target, source, constant, jump) in enumerate(blocks):
        lines.append(f"""B{number}: mad.lo.u32 %r{target}, %r{source}, {constant}, 1;
            and.b32 %r6, %r0, 2; setp.ne.u32 %p0, %r6, 0; @%p0 xor.b32 %r{source}, %r{source}, {constant};
            sub.s32 %r5, %r5, 1; setp.gt.s32 %p1, %r5, 0;
            bfe.u32 %r6, %r{target}, {constant % 5}, 1; setp.ne.and.u32 %p1, %r6, 0, %p1; @%p1 bra B{jump};""")
    lines += [f"B{len(blocks)}:", *(f"add.u32 %r0, %r0, %r{n};" for n in range(1, 5))]
    lines.append("shfl.sync.bfly.b32 %r0, %r0, 1, 31, -1;")
    lines.append("ld.param.u64 %rd0, [output]; mad.wide.u32 %rd0, %r9, 4, %rd0; st.global.u32 [%rd0], %r0;")
    return entry("\n".join(lines), ".param .u64 output")


@pytest.mark.parametrize("seed", range(40))
def test_lanes_in_any_control_flow_compute_what_each_would_alone(seed):
    blocks = random_program(random.Random(seed), 3 + seed % 12)
    (result,) = emulate(Program(as_ptx(blocks), [np.zeros(70, np.uint32)], block=(70,)))
    assert result.tolist() == [run_one_thread(blocks, thread ^ 1) for thread in range(70)]


def test_indices_of_a_three_dimensional_launch_with_clusters():
    ptx = cuda("""extern "C" __global__ void k(int* out) {
        int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x, rank, cluster;
        asm("mov.u32 %0, %%cluster_ctarank; mov.u32 %1, %%clusterid.y;" : "=r"(rank), "=r"(cluster));
        out[((block * blockDim.z + threadIdx.z) * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x] +=
            1000 * cluster + 100 * rank + threadIdx.x + 10 * threadIdx.z; }""")
    (result,) = emulate(Program(ptx, [np.zeros((3, 6, 4, 2, 3, 7), np.int32)], (4, 6, 3), (7, 3, 2), (2, 3, 1)))
    _, y, x, thread_z, _, thread_x = np.indices(result.shape)
    np.testing.assert_array_equal(result, 1000 * (y // 3) + 100 * (y % 3 * 2 + x % 2) + thread_x + 10 * thread_z)


WAITS = {
    "atomic": "if (!threadIdx.x) while (atomicAdd(turn, 0) != mine) {} __syncthreads();",
    "backoff": "for (int ns = 8; *flag != mine; ns = min(2 * ns, 256)) __nanosleep(ns); __syncthreads();",
    "counting": "int tries = 0; while (*flag != mine) tries++; turn[1] = tries >= 0; __syncthreads();",
    "barrier in the loop": "int seen = -1; while (__syncthreads_and(seen != mine)) if (!threadIdx.x) seen = *flag;",
}


def relay(wait, blocks):
    ptx = cuda(f"""extern "C" __global__ void k(int* turn) {{
        volatile int* flag = turn;
        int mine = gridDim.x - 1 - blockIdx.x; {WAITS[wait]} if (!threadIdx.x) atomicAdd(turn, 1); }}""")
    return Program(ptx, [np.zeros(2, np.int32)], (blocks,), (1024,))


@pytest.mark.parametrize("wait", WAITS)
def test_blocks_may_wait_for_blocks_of_a_later_wave(wait):
    blocks = 2 * grid.WAVE_LANES // 1024 + 3
    assert emulate(relay(wait, blocks))[0][0] == blocks


@pytest.mark.parametrize("wait", ["atomic", "backoff", "barrier in the loop"])
def test_waiting_for_a_block_that_no_gpu_could_start_is_a_deadlock(wait):
    with pytest.raises(KernelError, match="The other 36 blocks cannot start: a GPU holds at most 264"):
        emulate(relay(wait, 300))


def test_syncwarp_pairs_across_branches():
    body = """.shared .u32 s[32]; mov.u32 %r0, %tid.x; mov.u32 %r1, s; mad.lo.u32 %r2, %r0, 4, %r1;
        xor.b32 %r3, %r2, 64;
        setp.lt.u32 %p0, %r0, 16; @%p0 bra LOW;
        st.shared.u32 [%r2], 1; bar.warp.sync -1; ld.shared.u32 %r4, [%r3]; bra END;
        LOW: st.shared.u32 [%r2], 2; bar.warp.sync -1; ld.shared.u32 %r4, [%r3];
        END: ld.param.u64 %rd0, [output]; mad.wide.u32 %rd0, %r0, 4, %rd0; st.global.u32 [%rd0], %r4;"""
    (result,) = emulate(Program(entry(body, ".param .u64 output"), [np.zeros(32, np.int32)]), check=True)
    assert result.tolist() == [1] * 16 + [2] * 16


def test_threads_may_return_before_a_barrier():
    ptx = cuda("""extern "C" __global__ void k(int* out) { __shared__ int s[50];
        if (threadIdx.x >= 50) return;
        s[threadIdx.x] = threadIdx.x; __syncthreads(); out[threadIdx.x] = s[49 - threadIdx.x]; }""")
    assert emulate(Program(ptx, [np.zeros(50, np.int32)], block=(128,)), check=True)[0].tolist() == [*range(49, -1, -1)]


def test_warps_that_lag_in_a_loop_have_not_skipped_its_barrier():
    ptx = cuda("""#include "hopper.cuh"
        extern "C" __global__ void k(int* out) { __shared__ u64 bar;
        if (!threadIdx.x) init(&bar, 32);
        for (int i = 0; i < out[64]; i++) {
            __syncthreads();
            if (threadIdx.x >= 32) wait(&bar, i & 1);
            out[threadIdx.x] += i;
            if (threadIdx.x < 32) { named_sync(1, 32); arrive(&bar); }
        } }""")
    (result,) = emulate(Program(ptx, [np.array([0] * 64 + [4], np.int32)], block=(64,)), check=True)
    assert result[:64].tolist() == [6] * 64


def test_endless_recursion_overflows_the_stack():
    ptx = entry("call f;").replace(".visible", ".func f() { call f; ret; }\n.visible")
    with pytest.raises(KernelError, match="overflowed its stack"):
        emulate(Program(ptx, []))


def test_the_step_limit_stops_an_endless_kernel(monkeypatch):
    monkeypatch.setenv("WARPYARD_STEP_LIMIT", "5000")
    with pytest.raises(KernelError, match="more than 5000 instructions"):
        emulate(ENDLESS)
    monkeypatch.setenv("WARPYARD_STEP_LIMIT", "soon")
    with pytest.raises(ArgumentError, match="WARPYARD_STEP_LIMIT is 'soon'"):
        emulate(ENDLESS)


def test_the_step_limit_is_for_each_thread():
    ptx = cuda('extern "C" __global__ void k(int* out) { atomicAdd(out, 1); }')
    assert emulate(Program(ptx, [np.zeros(1, np.int32)], (500,), (128,)), step_limit=20)[0][0] == 64000


@pytest.mark.timeout(60, method="thread")
def test_ctrl_c_stops_an_endless_kernel():
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.2)
    try:
        with pytest.raises(KeyboardInterrupt):
            emulate(ENDLESS)
    finally:
        signal.signal(signal.SIGVTALRM, previous)


def test_finished_waves_are_freed_without_the_garbage_collector():
    ptx = cuda("""extern "C" __global__ void k(int* out) { __shared__ int s[256];
        s[threadIdx.x] = blockIdx.x; __syncthreads(); if (threadIdx.x % 3) atomicMax(out, s[0]); }""")
    peaks = []
    for waves in (2, 20):
        tracemalloc.start()
        emulate(Program(ptx, [np.zeros(1, np.int32)], (waves * grid.WAVE_LANES // 256,), (256,)))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]

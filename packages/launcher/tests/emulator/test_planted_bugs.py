"""Kernels with a planted bug are caught, at the right line, and their corrected twins draw no report."""

import re

import numpy as np
import pytest

from warpyard.launcher.emulator import KernelError, grid

from .runners import KERNELS, Program, cuda, cuda_file, emulate, is_hopper, kernel_names, on_gpu

SOURCES = {
    name: path
    for path in (KERNELS / f"{stem}.cu" for stem in ("planted", "global_races", "unwritten"))
    for name in kernel_names(path)
}
NAMES = list(SOURCES)
ALWAYS_ON = {"bounds", "alignment", "divergence", "deadlock"}


def planted(name):
    """The line that the source marks in this kernel, and the kinds of report that fit it."""
    lines = SOURCES[name].read_text().splitlines()
    start = next(number for number, line in enumerate(lines) if f"({name})" in line)
    number = next(number for number in range(start, len(lines)) if "  // " in lines[number])
    return number + 1, set(lines[number].partition("  // ")[2].split(" or "))


def program(name, bug):
    arguments = [np.random.RandomState(1).randint(1, 2**20, 4096).astype(np.int32), np.zeros(256, np.int32)]
    return Program(cuda_file(SOURCES[name], f"-DBUG={bug}"), arguments, (2,), (128,), entry=name)


@pytest.mark.parametrize("name", NAMES)
def test_the_bug_is_reported(name):
    line, kinds = planted(name)
    with pytest.raises(KernelError) as caught:
        emulate(program(name, 1), check=not kinds <= ALWAYS_ON)
    assert caught.value.kind in kinds, caught.value
    assert f"{SOURCES[name].name}:{line}:" in str(caught.value)
    assert re.search(r"threads? [\d(].* of block \(\d, 0, 0\)", str(caught.value))


@pytest.mark.parametrize("name", NAMES)
def test_the_twin_passes(name):
    checked, unchecked = (emulate(program(name, 0), check=check)[1] for check in (True, False))
    assert checked.any()
    np.testing.assert_array_equal(checked, unchecked)


@pytest.mark.parametrize("name", kernel_names(KERNELS / "global_races.cu"))
def test_blocks_that_run_one_after_another_are_checked_too(name, monkeypatch):
    monkeypatch.setattr(grid, "WAVE_LANES", 128)
    if name != "second_grid_barrier_is_missing":  # Here the next round's barrier comes between the two accesses.
        test_the_bug_is_reported(name)
    test_the_twin_passes(name)


@pytest.mark.gpu
@pytest.mark.parametrize("name", NAMES)
def test_the_twin_gives_what_the_gpu_gives(name):
    if not is_hopper():
        pytest.skip("needs a Hopper GPU")
    np.testing.assert_array_equal(emulate(program(name, 0))[1], on_gpu(program(name, 0))[1])


@pytest.mark.parametrize(
    "name", ["copy_not_awaited", "copy_wait_allows_too_many", "bulk_copy_wrong_parity", "bulk_store_source_overwritten"]
)
def test_a_missing_wait_spoils_the_result_without_the_checker(name):
    assert (emulate(program(name, 1))[1] != emulate(program(name, 0))[1]).all()


@pytest.mark.parametrize("name", ["wgmma_result_read_early", "wgmma_operand_overwritten"])
def test_a_missing_wgmma_wait_is_an_error_without_the_checker(name):
    with pytest.raises(KernelError, match="wgmma") as caught:
        emulate(program(name, 1))
    assert caught.value.kind == "async"


def test_a_race_names_both_threads_and_both_lines():
    with pytest.raises(KernelError) as caught:
        emulate(program("read_before_barrier", 1), check=True)
    line, _ = planted("read_before_barrier")
    for part in (
        "thread (0, 0, 0) of block (0, 0, 0) read",
        "thread (127, 0, 0)",
        f":{line}: OUT",
        f":{line - 2}: s[T]",
    ):
        assert part in str(caught.value)


def test_a_deadlock_says_who_waits_for_what():
    with pytest.raises(KernelError) as caught:
        emulate(program("named_barrier_counts_too_many", 1))
    assert "threads 0-63 of block (0, 0, 0): waiting for barrier 1, which 64 of 96" in str(caught.value)
    assert "threads 64-127 of block (0, 0, 0): waiting for barrier 0, which 64 of 128" in str(caught.value)


@pytest.mark.parametrize("delay", ["", "__shared__ u64 bar; init(&bar, 1); if (threadIdx.x < 32) try_once(&bar);"])
@pytest.mark.parametrize("differs", [0, 1])
def test_warps_may_store_the_same_values_and_read_them_back(delay, differs):
    ptx = cuda(f"""#include "hopper.cuh"
        extern "C" __global__ void k(int* out, int differs) {{ __shared__ int s[32];
        {delay} s[threadIdx.x % 32] = threadIdx.x % 32 + differs * threadIdx.x; __syncwarp();
        out[threadIdx.x] = s[31 - threadIdx.x % 32]; }}""")
    kernel = Program(ptx, [np.zeros(64, np.int32), np.int32(differs)], block=(64,))
    if differs:
        with pytest.raises(KernelError, match="race"):
            emulate(kernel, check=True)
    else:
        assert emulate(kernel, check=True)[0].tolist() == [*range(31, -1, -1)] * 2


def test_an_unwritten_value_names_its_use_and_its_source():
    with pytest.raises(KernelError) as caught:
        emulate(program("through_shared_memory", 1), check=True)
    line, _ = planted("through_shared_memory")
    use, source = str(caught.value).split("read it from")
    assert "thread (27, 0, 0) of block (0, 0, 0) stored an unwritten value to global memory" in use
    assert f":{line + 2}: if" in use and "thread (100, 0, 0)" in use
    assert f":{line}: turned" in source


def test_a_second_run_for_discarded_loads_changes_memory_and_prints_once(capsys):
    ptx = cuda("""extern "C" __global__ void k(int* x, int* calls) {
        int value;
        asm volatile("ld.global.s32 %0, [%1];" : "=r"(value) : "l"(x + threadIdx.x % 32) : "memory");
        if (threadIdx.x < 32) x[threadIdx.x] = value + 1;
        if (atomicAdd(calls, 1) == 0) printf("first"); }""")
    x, calls = emulate(Program(ptx, [np.arange(32, dtype=np.int32), np.zeros(1, np.int32)], block=(128,)), check=True)
    assert (x.tolist(), calls[0], capsys.readouterr().out) == (list(range(1, 33)), 128, "first")


@pytest.mark.parametrize("broken", [-1, 0, 17])
def test_a_chain_of_flags_orders_blocks_that_never_meet(broken, monkeypatch):
    monkeypatch.setattr(grid, "WAVE_LANES", 256)
    ptx = cuda("""extern "C" __global__ void k(int* x, volatile int* flags, int broken) {
        int b = blockIdx.x;
        if (b) while (!flags[b - 1]);
        __threadfence();
        if (b == broken) flags[b] = 1;
        x[b] = b + 1 < gridDim.x ? b + 1 : x[0] + x[17];
        __threadfence();
        if (b != broken) flags[b] = 1; }""")
    kernel = Program(ptx, [*np.zeros((2, 40), np.int32), np.int32(broken)], (40,), (1,))
    if broken < 0:
        assert emulate(kernel, check=True)[0][-1] == 19
    else:
        with pytest.raises(KernelError, match=rf"race with a store by thread .0, 0, 0. of block .{broken},"):
            emulate(kernel, check=True)


@pytest.mark.parametrize("size", [64, 128])
def test_cooperative_groups_reduce_over_several_warps(size):
    ptx = cuda(f"""#include <cooperative_groups.h>
        #include <cooperative_groups/reduce.h>
        namespace cg = cooperative_groups;
        extern "C" __global__ void k(float* x) {{
            auto tile = cg::tiled_partition<{size}>(cg::this_thread_block());
            float value = x[threadIdx.x] + cg::reduce(tile, x[threadIdx.x], cg::plus<float>());
            x[threadIdx.x] = cg::reduce(tile, value, cg::greater<float>()); }}""")
    x = np.arange(256, dtype=np.float32).reshape(-1, size)
    expected = (x.sum(axis=1) + x.max(axis=1)).repeat(size).reshape(x.shape)
    np.testing.assert_array_equal(emulate(Program(ptx, [x], block=(256,)), check=True)[0], expected)

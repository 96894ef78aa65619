"""Kernels with a planted bug are caught, at the right line, and their corrected twins draw no report."""

import re

import numpy as np
import pytest

from warpyard.launcher.emulator import KernelError

from .runners import KERNELS, Program, cuda, cuda_file, emulate, is_hopper, kernel_names, on_gpu

SOURCE = KERNELS / "planted.cu"
NAMES = kernel_names(SOURCE)
ALWAYS_ON = {"bounds", "alignment", "divergence", "deadlock"}


def planted(name):
    """The line that the source marks in this kernel, and the kinds of report that fit it."""
    lines = SOURCE.read_text().splitlines()
    start = next(number for number, line in enumerate(lines) if f"({name})" in line)
    number = next(number for number in range(start, len(lines)) if "  // " in lines[number])
    return number + 1, set(lines[number].partition("  // ")[2].split(" or "))


def program(name, bug):
    arguments = [np.random.RandomState(1).randint(1, 2**20, 4096).astype(np.int32), np.zeros(256, np.int32)]
    return Program(cuda_file(SOURCE, f"-DBUG={bug}"), arguments, (2,), (128,), entry=name)


@pytest.mark.parametrize("name", NAMES)
def test_the_bug_is_reported(name):
    line, kinds = planted(name)
    with pytest.raises(KernelError) as caught:
        emulate(program(name, 1), check=not kinds <= ALWAYS_ON)
    assert caught.value.kind in kinds, caught.value
    assert f"planted.cu:{line}:" in str(caught.value)
    assert re.search(r"threads? [\d(].* of block \(\d, 0, 0\)", str(caught.value))


@pytest.mark.parametrize("name", NAMES)
def test_the_twin_passes(name):
    checked, unchecked = (emulate(program(name, 0), check=check)[1] for check in (True, False))
    assert checked.any()
    np.testing.assert_array_equal(checked, unchecked)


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

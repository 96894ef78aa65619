"""Random accesses to global memory, judged by the checker and by comparing every pair of them."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from warpyard.launcher.emulator import KernelError, grid

from .runners import Program, cuda, emulate

SOURCE = """extern "C" __global__ void k(const int4* plan, int count, char* data, int* out) {
    int self = blockIdx.x * 64 + threadIdx.x, sum = 0;
    for (int phase = 0; phase < 3; phase++) {
        for (int at = 0; at < count; at++) {
            int4 access = plan[at];  // phase, thread, offset, and the size, which is negative for a store
            if (access.x != phase || access.y != self) continue;
            char* place = data + access.z;
            if (access.w == 1) sum += *place;
            if (access.w == 4) sum += *(int*)place;
            if (access.w == -1) *place = at + 1;
            if (access.w == -4) *(int*)place = (at + 1) * 0x01010101;
        }
        __syncthreads();
    }
    out[self] = sum;
}"""
ACCESSES = st.tuples(
    st.integers(0, 2), st.sampled_from([0, 1, 33, 63, 64, 97]), st.integers(0, 11), st.sampled_from([1, 4, 4, -1, -4])
).map(lambda access: (*access[:2], access[2] & -abs(access[3]), access[3]))


def in_a_race(first, second):
    (phase, thread, start, size), (other_phase, other, other_start, other_size) = first, second
    meet = start < other_start + abs(other_size) and other_start < start + abs(size) and min(size, other_size) < 0
    return meet and thread != other and (thread // 64 != other // 64 or phase == other_phase)


@pytest.mark.parametrize("wave", [64, 128])
def test_exactly_the_races_are_reported(wave, monkeypatch):
    monkeypatch.setattr(grid, "WAVE_LANES", wave)

    @settings(max_examples=60)
    @given(st.lists(ACCESSES, min_size=2, max_size=6))
    def judge(plan):
        arguments = [np.array(plan, np.int32), np.int32(len(plan)), np.zeros(12, np.uint8), np.zeros(128, np.int32)]
        program = Program(cuda(SOURCE), arguments, (2,), (64,))
        if any(itertools.starmap(in_a_race, itertools.combinations(plan, 2))):
            with pytest.raises(KernelError, match="race"):
                emulate(program, check=True)
        else:
            np.testing.assert_equal(emulate(program, check=True), emulate(program))

    judge()

"""Programs whose launch, memory or registers depend on the path taken or on two names for one thing."""

import ctypes
import time

import numpy as np
import pytest

from warpyard import launcher
from warpyard.core import CompileError
from warpyard.tile_dsl import utils

X = np.arange(256, dtype=np.float32).reshape(16, 16) % 5 - 2
PARAMETERS = "n: int32, x: ~float32, y: ~float32"
PRELUDE = """
gx, out = (self.global_view(p, dtype=float32, shape=[16, 16]) for p in (x, y))
t = self.load_global(gx, offsets=[0, 0], shape=[16, 16])
"""


@pytest.fixture
def result(script, run):
    def compute(body, n=3):
        y = np.zeros_like(X)
        run(script(PARAMETERS, PRELUDE + body), n, X.copy(), y)
        return y

    return compute


@pytest.mark.parametrize(
    "body",
    [
        "left = n\nblocks = left + 1\nwhile left > 0:\n    left -= 1",
        "blocks = n\nif n > 2:\n    blocks += 1\n    if blocks > 5:\n        blocks = 2\nelse:\n    blocks *= 3",
        "blocks = n + 1\nfor _ in range(2):\n    n += 5",
    ],
)
def test_the_grid_takes_the_values_that_variables_have_at_that_line(script, run, body):
    ending = """
self.attrs.blocks = blocks
if self.blockIdx.x == 0:
    self.global_view(p, dtype=int32, shape=[1])[0] = self.gridDim.x
"""
    kernel = script("n: int32, p: ~int32", body + ending)
    for n in (1, 3, 7):
        python, seen = {"n": n}, np.zeros(1, np.int32)
        exec(body, python)
        run(kernel, n, seen)
        assert seen[0] == python["blocks"]


def test_a_helper_that_returns_from_a_branch_can_size_the_grid(load, run):
    text = """
        class Kernel(td.Script):
            def count(self, n: int32):
                if n > 4:
                    half = n // 2
                    return half
                return n

            def __call__(self, n: int32, p: ~int32):
                self.attrs.warps = 1
                self.attrs.blocks = self.count(n)
                self.global_view(p, dtype=int32, shape=[8])[self.blockIdx.x] = 1
    """
    kernel = load(text)["Kernel"]()
    for n, blocks in [(4, 4), (6, 3)]:
        seen = np.zeros(8, np.int32)
        run(kernel, n, seen)
        assert seen.sum() == blocks


@pytest.mark.parametrize("header", ["for _ in range(n):", "with self.single_thread():", "if self.blockIdx.x == 0:"])
def test_a_grid_that_only_the_device_could_compute_is_refused(result, header):
    with pytest.raises(CompileError, match="from the arguments alone"):
        result(f"blocks = n\n{header}\n    blocks += 1\nself.attrs.blocks = blocks")


def test_tma_reads_a_view_whose_pointer_moves_on_afterwards(result):
    if launcher.devices.named().target.number < 90:
        pytest.skip("needs sm_90")
    body = """
at = x + 128
lower = self.global_view(at, dtype=float32, shape=[8, 16])
for _ in range(n):
    at -= 16
box, filled = self.shared_tensor(dtype=float32, shape=[8, 16]), self.mbarrier.alloc(1)
with self.single_thread():
    self.mbarrier.arrive_and_expect_tx(filled, box.nbytes)
    self.tma.global_to_shared(src=lower, dst=box, offsets=[0, 0], mbarrier=filled)
self.mbarrier.wait(filled, 0)
out[:8] = self.load_shared(box)
"""
    np.testing.assert_array_equal(result(body)[:8], X[8:])


@pytest.mark.parametrize("n", [0, 3])
def test_shared_memory_freed_on_one_path_lives_on_along_the_other(result, n):
    body = """
kept = self.shared_tensor(dtype=float32, shape=[16, 16])
self.store_shared(kept, t)
if n == 0:
    self.free_shared(kept)
    return
other = self.shared_tensor(dtype=float32, shape=[16, 16])
self.store_shared(other, t * 2)
self.sync()
out[:] = self.load_shared(kept) + self.load_shared(other)
self.free_shared(kept)
"""
    np.testing.assert_array_equal(result(body, n), X * n)


def test_annotating_a_reshaped_shared_tensor_lays_out_the_original(result):
    body = """
flat = self.shared_tensor(dtype=float32, shape=[256])
square = self.reshape_shared(flat, [16, 16])
self.annotate_layout(square, shared_column_major(16, 16))
self.store_shared(square, t)
self.sync()
out[:] = self.reshape(self.load_shared(flat), [16, 16])
"""
    np.testing.assert_array_equal(result(body), X)


@pytest.mark.parametrize("operand", ["a", "b"])
def test_dot_can_overwrite_an_operand(result, operand):
    body = f"""
a, b = t.to(float16), (t + 1).to(float16)
self.dot(a, b, acc_dtype=float16, out={operand})
out[:] = {operand}.to(float32)
"""
    np.testing.assert_array_equal(result(body), X @ (X + 1))


def test_printf_takes_every_length_of_integer(result, capfd):
    result(r'self.printf("%lld %ld %llx %hd %d\n", int64(n) << 40, -n, uint64(255) << 32, n, n)')
    launcher.devices.named().synchronize()
    ctypes.CDLL(None).fflush(None)
    assert capfd.readouterr().out == f"{3 << 40} -3 ff00000000 3 3\n"


@pytest.mark.emulator
def test_benchmark_func_times_the_emulator_and_says_so():
    calls = []
    with pytest.warns(UserWarning, match="times the emulator"):
        milliseconds = utils.benchmark_func(lambda: calls.append(time.sleep(0.002)), warmup=2, repeat=3)
    assert len(calls) == 5 and milliseconds >= 2

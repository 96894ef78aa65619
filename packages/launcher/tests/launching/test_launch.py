import threading

import numpy as np
import pytest

from warpyard import launcher
from warpyard.core import ArgumentError, ArraySpec, CompileError, SpaceError, WarpyardError


def pair(count):
    x = np.random.default_rng(count).integers(-99, 99, count).astype(np.float32)
    return x, launcher.to_device(x), launcher.zeros(count)


@pytest.mark.parametrize("count", [0, 1, 37, 256, 1000])
def test_any_size_runs(scale, count):
    host, x, y = pair(count)
    scale(x, y, 2.0, 1)
    np.testing.assert_array_equal(y.numpy(), host * 2 + 1)


def test_repeated_calls_see_new_arrays_scalars_and_sizes(scale):
    for count, gain, bias in [(64, 2.0, 1), (64, 3.0, -5), (64, 4, True), (65, 0.5, 7), (64, -1.0, 2**31 - 128)] * 2:
        host, x, y = pair(count)
        scale(x, y, gain, bias)
        np.testing.assert_array_equal(y.numpy(), host * np.float32(gain) + np.float32(bias))


def test_keywords_and_defaults(scale):
    host, x, y = pair(8)
    for _ in range(2):
        scale(x, y, 3.0)
        np.testing.assert_array_equal(y.numpy(), host * 3)
        scale(gain=2.0, y=y, x=x, bias=np.int64(4))
        np.testing.assert_array_equal(y.numpy(), host * 2 + 4)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda a: a[:2], "takes 4 arguments .* without gain"),
        (lambda a: [*a, 1], "takes 4 arguments .* got 5"),
        (lambda a: [launcher.zeros(8, "float16"), *a[1:]], r"\(x\) must hold float32, but is float16\[8\]"),
        (lambda a: [launcher.zeros(9), *a[1:]], r"equally long; x is float32\[9\].*y is float32\[8\]"),
        (lambda a: [3, *a[1:]], "must be an array"),
        (lambda a: [ArraySpec(8, "float32"), *a[1:]], "only describes an array"),
        (lambda a: [*a[:2], a[0], 1], r"\(gain\) must be a float32 number"),
        (lambda a: [*a[:2], "2", 1], r"\(gain\) must be a float32 number"),
        (lambda a: [*a[:2], 1e39, 1], "too large for float32"),
        (lambda a: [*a[:3], 2**31], "outside the range of int32"),
        (lambda a: [*a[:3], 1.5], "must be an integer"),
    ],
)
def test_bad_arguments_launch_nothing_even_when_warm(scale, change, complaint):
    _, x, y = pair(8)
    scale(x, launcher.zeros(8), 2.0, 1)
    with pytest.raises(ArgumentError, match=complaint):
        scale(*change([x, y, 2.0, 1]))
    assert not y.numpy().any()


@pytest.mark.emulator
def test_views_are_right_or_refused(scale):
    store, out = np.arange(40, dtype=np.float32), np.zeros(41, np.float32)
    scale(store[1:17], out[3:19], 2.0)
    np.testing.assert_array_equal(out, np.r_[np.zeros(3), store[1:17] * 2, np.zeros(22)])
    with pytest.raises(ArgumentError, match=r"\(x\) must be contiguous.*strides \(2,\)"):
        scale(store[::2], out[:20], 1.0)
    with pytest.raises(ArgumentError, match="read-only"):
        scale(store, np.broadcast_to(store, (40,)), 1.0)
    with pytest.raises(ArgumentError, match="big-endian"):
        scale(store.astype(">f4"), out[:40], 1.0)


def test_using_fixes_a_configuration(scale):
    _, x, y = pair(8)
    assert scale.using(config={"BLOCK": 128}).variant(x, y, 1.0).config == {"BLOCK": 128}
    assert scale.using(config={"BLOCK": 128}) is scale.using(config={"BLOCK": 128})
    with pytest.raises(SpaceError, match="BLOCK=5 is not one of"):
        scale.using(config={"BLOCK": 5})(x, y, 1.0)
    with pytest.raises(ArgumentError, match="no option 'blocks'"):
        scale.using(blocks=3)


def test_a_configuration_that_does_not_build_is_passed_over(make_scale):
    _, x, y = pair(8)
    assert make_scale([96, 64]).variant(x, y, 1.0).config == {"BLOCK": 64}
    with pytest.raises(CompileError, match="no such block"):
        make_scale([96])(x, y, 1.0)


def test_first_launch_from_a_new_thread(make_scale):
    host, x, y = pair(100)
    kernel = make_scale([64])
    for gain in (2.0, 3.0):  # The second is a warm launch from a thread with no context.
        thread = threading.Thread(target=kernel, args=(x, y, gain, 0))
        thread.start()
        thread.join()
        np.testing.assert_array_equal(y.numpy(), host * gain)


def test_threads_do_not_mix_their_arguments(make_scale):
    kernel, (host, x, _) = make_scale([64]), pair(64)
    outputs = [[launcher.zeros(64) for _ in range(10)] for _ in range(4)]

    def work(row):
        for column, y in enumerate(outputs[row]):
            kernel(x, y, float(row), column)

    threads = [threading.Thread(target=work, args=(row,)) for row in range(4)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    for row, column in np.ndindex(4, 10):
        np.testing.assert_array_equal(outputs[row][column].numpy(), host * row + column)


SHARED = """
extern "C" __global__ void k(int* out, int words) {
    __shared__ volatile int one;
    extern __shared__ int many[];
    one = 1; many[words - 1] = 41;
    __syncthreads();
    *out = ((volatile int*)many)[words - 1] + one;
}
"""


def test_shared_memory_is_opted_in_and_limited(from_cuda):
    kernel, out = from_cuda(SHARED).using(grid=1, block=1), launcher.zeros(1, "int32")
    kernel.using(shared=49152)(out, 49152 // 4)
    assert out.numpy()[0] == 42
    limit = launcher.devices.named().attributes["MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"]
    with pytest.raises(ArgumentError, match=rf"{limit} dynamic, \d+ static.*allows {limit}"):
        kernel.using(shared=limit)(out, 1)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({}, "does not say how to launch"),
        ({"grid": 1, "block": 2048}, "1 to 1024 threads"),
        ({"grid": (1, 70000), "block": 1}, "exceeds the limit"),
        ({"grid": -1, "block": 1}, "not negative"),
        ({"grid": 3, "block": 1, "cluster": 2}, "must divide the grid"),
        ({"grid": 1, "block": 1, "device": "tpu"}, "unknown device"),
    ],
)
def test_bad_launch_sizes(from_cuda, options, complaint):
    with pytest.raises(WarpyardError, match=complaint):
        from_cuda(SHARED).using(**options)(launcher.zeros(1, "int32"), 1)


def test_foreign_ptx_takes_structs_addresses_and_a_signature(from_cuda):
    text = """struct P { short a; double b; };
    extern "C" __global__ void k(double* out, P p, unsigned n, float f) { *out = p.a + p.b + n + f; }"""
    record = np.array((3, 0.5), np.dtype([("a", "i2"), ("b", "f8")], align=True))[()]
    kernel, out = from_cuda(text).using(grid=1, block=1), launcher.zeros(1, "float64")
    kernel(out.data_ptr(), record, 2**32 - 1, 5)
    assert out.numpy()[0] == 3.5 + 2**32 - 1 + 5
    with pytest.raises(ArgumentError, match="struct of 16 bytes, not 3"):
        kernel(out, b"abc", 1, 1.0)
    typed = from_cuda(SHARED, signature=["int32*", "int32"]).using(grid=1, block=1, shared=4)
    with pytest.raises(ArgumentError, match="must hold int32"):
        typed(out, 1)


def test_a_missing_entry_lists_the_others(tmp_path):
    path = tmp_path / "é x.ptx"
    path.write_bytes(b"\xef\xbb\xbf.version 7.0\r\n.target sm_80\r\n.address_size 64\r\n.entry a() { ret; }\r\n")
    assert launcher.PtxKernel("a", path).using(grid=1, block=1).variant().entry == "a"
    with pytest.raises(CompileError, match="no one entry 'b'; it has a"):
        launcher.PtxKernel("b", path)

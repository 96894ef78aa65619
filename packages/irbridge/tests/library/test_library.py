"""The device library gives the same, right, results in each language."""

import re
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from warpyard import irbridge
from warpyard.core import DeviceError


def test_indices(sample, suffix, run):
    kernel = sample("kernel_indices", f"library.{suffix}")
    (out,) = run(kernel, np.zeros((6, 9, 10, 11), np.uint32), grid=(2, 3, 2), block=(5, 3, 3))
    z, y, x = np.indices((6, 9, 10))
    flat = x % 5 + 5 * (y % 3 + 3 * (z % 3))
    expected = np.broadcast_arrays(x % 5, y % 3, z % 3, x // 5, y // 3, z // 3, 3, 2, flat % 32, flat // 32, 32)
    np.testing.assert_array_equal(out, np.stack(expected, -1))


def test_shuffles_and_votes(sample, suffix, run, rng):
    x = rng.integers(-900, 900, (3, 32)).astype(float)
    x[0, 7], x[1, 30] = 999, -999
    out = run(sample("kernel_warp", f"library.{suffix}"), x, np.zeros((3, 32, 10)), grid=1, block=96)[1]
    lane = np.arange(32)
    of_warp = [
        ((x > 0) << lane).sum(1),
        (x > 990).any(1),
        (x > -990).all(1),
        np.full(3, (x > 0).sum()),
        x.sum(1),
        x.max(1),
    ]
    moved = [
        x[:, lanes]
        for lanes in (lane * 0 + 5, np.where(lane < 3, lane, lane - 3), np.where(lane > 29, lane, lane + 2), lane ^ 9)
    ]
    np.testing.assert_array_equal(out, np.stack(np.broadcast_arrays(*moved, *(v[:, None] for v in of_warp)), -1))


def test_atomics(sample, suffix, run, rng):
    x = rng.integers(-(2**31), 2**31, 128).astype(np.int32)
    wide = x.astype(np.int64) * 4097
    operands = [x, x.view(np.uint32), wide, wide.view(np.uint64)]
    starts = [np.array([0, np.iinfo(w.dtype).max, 0, np.iinfo(w.dtype).max, 0, 0, 0], w.dtype) for w in operands]
    kernel = sample("kernel_atomics", f"library.{suffix}")
    _, *ends, total, old = run(kernel, x, *starts, np.zeros(1), np.zeros((128, 2), np.int32), grid=2, block=64)
    for w, start, end in zip(operands, starts, ends, strict=True):
        conjunction = np.bitwise_and.reduce(w | 0xFF0) & start[3]
        bits = [conjunction, np.bitwise_or.reduce(w & 0xF0F), np.bitwise_xor.reduce(w)]
        assert list(end[:6]) == [w.sum(dtype=w.dtype), w.min(), w.max(), *bits]
    assert total[0] == x.sum(dtype=np.int64)
    assert sorted([*old[:, 0], ends[0][6]]) == list(range(129))
    winner = ends[2][6]
    assert list(old[:, 1]) == [0 if t + 1 == winner else winner for t in range(128)]


def test_shared_memory_wide_copies_and_narrow_floats(sample, suffix, run, rng):
    x = rng.standard_normal(256).astype(np.float16)
    kernel = sample("kernel_memory", f"library.{suffix}")
    _, y, z = run(kernel, x, np.zeros(256, ml_dtypes.bfloat16), np.zeros_like(x), grid=1, block=32, shared=512)
    copied = np.where(np.arange(256) < 251, x, 0)[::-1].astype(np.float32).astype(ml_dtypes.bfloat16)
    np.testing.assert_array_equal(y.astype(np.float32), copied.astype(np.float32))
    np.testing.assert_array_equal(z, (x[::-1].astype(np.float32) * 3 + copied.astype(np.float32)).astype(np.float16))


def test_tensor_cores(sample, suffix, run, rng):
    kernel = sample("kernel_tensor", f"library.{suffix}")

    def launch(a, b, kind):
        return run(kernel, a.view(np.uint32), b.view(np.uint32), np.zeros((16, 8), np.uint32), kind, grid=1, block=32)[
            2
        ]

    for kind, element in enumerate([np.float16, ml_dtypes.bfloat16, np.float32, np.int8]):
        a, b = (rng.integers(-9, 9, (rows, 32 // np.dtype(element).itemsize)) for rows in (16, 8))
        out = launch(a.astype(element), b.astype(element), kind)
        np.testing.assert_array_equal(out.view(np.int32 if element is np.int8 else np.float32), a @ b.T)

    a = np.arange(256, dtype=np.uint16).reshape(16, 16)
    registers = launch(a, a[:8], 4).reshape(2, 8, 4, 2).transpose(0, 3, 1, 2).reshape(4, 8, 4).copy()
    quarters = [a[:8, :8], a[8:, :8], a[:8, 8:], a[8:, 8:]]
    np.testing.assert_array_equal(registers.view(np.uint16), [quarter.T for quarter in quarters])


def test_approximations(sample, suffix, run, rng):
    x = rng.uniform(2, 9, 64).astype(np.float32)
    out = run(sample("kernel_fast", f"library.{suffix}"), x, np.zeros((64, 4), np.float32), grid=1, block=64)[1]
    x = x.astype(float)
    np.testing.assert_allclose(out[:, :3], np.stack([np.exp(x), np.log(x), 1 / x], -1), rtol=2e-6)
    np.testing.assert_allclose(out[:, 3], np.tanh(x), rtol=2**-11)  # The hardware's own bound.


@pytest.mark.emulator
def test_printf_assert_and_trap(sample, suffix, run, capfd):
    kernel = sample("kernel_report", f"library.{suffix}")
    run(kernel, -7, 2.5, grid=1, block=1)
    assert capfd.readouterr().out == f"got -7 2.50 {2**40} -3\n"
    lines = (Path(__file__).parents[1] / f"kernels/library.{suffix}").read_text().splitlines()
    for n, word in [(1, "fails"), (2, "traps")]:
        number = next(at + 1 for at, line in enumerate(lines) if word in line)
        with pytest.raises(DeviceError, match=rf"library\.{suffix}:{number}\b"):
            run(kernel, n, 0.0, grid=1, block=1)


@pytest.mark.gpu
def test_printf_and_assert_on_a_gpu(sample, suffix, tmp_path):
    path = sample("kernel_report", f"library.{suffix}").build(0, 0.0).save(tmp_path / "report.wyk")
    script = (
        "import sys; from warpyard import launcher; kept = launcher.zeros(1, 'int32');"
        "launcher.load(sys.argv[1]).using(grid=1, block=1)(1, 2.5); kept.numpy()"
    )
    done = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True)
    assert f"got 1 2.50 {2**40} -3" in done.stdout
    assert done.returncode and f"library.{suffix}:" in done.stderr


def test_the_three_libraries_have_the_same_functions():
    header = (irbridge.LIBRARY / "include/warpyard.h").read_text()
    names = set(re.findall(r"(?<![\w#])wy_([a-z0-9_]*[a-z0-9])(?=[(,)])", header)) - {"half", "bfloat16"}
    names |= {stem + axis for stem in re.findall(r"\bwy_(\w+)##__axis", header) for axis in "xyz"}
    assert len(names) > 50
    rust, zig = ((irbridge.LIBRARY / f"warpyard.{suffix}").read_text() for suffix in ("rs", "zig"))
    in_zig = {name.lower() for name in re.findall(r"pub inline fn (\w+)", zig)}
    assert [name for name in names if not re.search(rf"\b{name}\b", rust) or name.replace("_", "") not in in_zig] == []


ROTATE = {
    "c": """#include <warpyard.h>
        void kernel(int *x) {
            for (int round = 0; round < 3; round++) {
                int taken = x[(wy_global_x() + 32) % 160];
                wy_grid_barrier();
                x[wy_global_x()] = taken;
                wy_grid_barrier();
            }
        }""",
    "rs": """#![no_std]
        use warpyard::*;
        #[no_mangle]
        pub unsafe extern "C" fn kernel(x: *mut i32) {
            for _ in 0..3 {
                let taken = *x.add((global_x() + 32) % 160);
                grid_barrier();
                *x.add(global_x()) = taken;
                grid_barrier();
            }
        }""",
    "zig": """const wy = @import("warpyard");
        export fn kernel(x: [*]i32) void {
            for (0..3) |_| {
                const taken = x[(wy.globalX() + 32) % 160];
                wy.gridBarrier();
                x[wy.globalX()] = taken;
                wy.gridBarrier();
            }
        }""",
}


def test_a_grid_barrier(inline, run, suffix):
    x = np.arange(160, dtype=np.int32)
    (rotated,) = run(inline(f"a.{suffix}", ROTATE[suffix]), x, grid=5, block=32)
    np.testing.assert_array_equal(rotated, np.roll(x, -96))

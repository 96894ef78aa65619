"""What other toolchains get wrong, in each language."""

import re

import numpy as np
import pytest

from warpyard import launcher


@pytest.mark.parametrize("name", ["kernel_one_barrier", "kernel_barrier_in_helper"])
def test_a_barrier_is_not_copied_into_branches(name, sample, suffix, run):
    kernel, x = sample(name, f"traps.{suffix}").using(grid=1, block=64), np.int32([0, 0, 10, 20])
    ptx = kernel.variant(launcher.to_device(x)).ptx
    assert len(re.findall(r"\bbar(?:rier)?\.", ptx)) == 1
    assert len(re.findall(r"^\s*call\b", ptx, re.MULTILINE)) <= 1
    assert list(run(kernel, x)[0]) == [11, 22, 10, 20]


def test_kernels_with_identical_bodies_both_launch(sample, suffix, run):
    for name in ("kernel_twin_a", "kernel_twin_b"):
        assert list(run(sample(name, f"traps.{suffix}"), np.int32([1, 2]), grid=1, block=2)[0]) == [6, 7]


def test_structs_arrive_intact(sample, suffix, run):
    kernel = sample("kernel_structs", f"traps.{suffix}")
    view = {"data": launcher.to_device(np.float32([0, 0, 0.25])), "at": 2}
    expected = [255, 1.5, -1, 2, 3, 1e100, 4, 5, 6, -300, 0.25, 9]
    wide = {"scale": 1.5, "counts": [-1, 2, 3], "offset": 1e100}
    assert list(run(kernel, 255, wide, (4, 5, 6), [-300], view, 9, np.zeros(12), grid=1, block=1)[0]) == expected

    layout = np.dtype({"names": list(wide), "formats": ["f4", "3i4", "f8"], "offsets": [0, 4, 16], "itemsize": 32})
    record, three = np.array([tuple(wide.values())], layout)[0], np.float32([4, 5, 6]).tobytes()
    assert list(run(kernel, 255, record, three, [-300], view, 9, np.zeros(12), grid=1, block=1)[0]) == expected


def test_maths_matches_numpy(sample, suffix, run, rng):
    wide = rng.uniform(1e-3, 60, 512)
    x = wide.astype(np.float32)
    kernel = sample("kernel_maths", f"traps.{suffix}")
    _, out, _, wide_out = run(kernel, x, np.zeros((512, 6), np.float32), wide, np.zeros((512, 6)), grid=2, block=256)
    for given, got in [(x, out), (wide, wide_out)]:
        kind = given.dtype.type
        for at, function in enumerate([np.sin, np.exp, np.log, np.exp2]):
            # libdevice promises two units in the last place.
            np.testing.assert_array_max_ulp(got[:, at], function(given.astype(np.longdouble)).astype(kind), 2)
        np.testing.assert_array_equal(got[:, 4], np.sqrt(given))
        np.testing.assert_array_equal(got[:, 5], np.fmod(given * kind(1e6), kind(0.7)))
    ptx = kernel.using(grid=1, block=1).variant(*map(launcher.to_device, (x, out, wide, wide_out))).ptx
    assert "sqrt.rn.f32" in ptx and "sqrt.approx" not in ptx


def test_a_float_atomic_sum(sample, suffix, run, rng):
    x = rng.integers(-99, 99, 1024).astype(np.float32) / 4  # Exact in any order.
    total = run(sample("kernel_atomic_sum", f"traps.{suffix}"), x, np.float32([0.5]), grid=4, block=256)[1]
    assert total[0] == 0.5 + x.sum()

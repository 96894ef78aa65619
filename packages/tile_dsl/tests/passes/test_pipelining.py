"""What a loop with `stages` becomes, and what it says when it cannot. Results are compared with NumPy."""

import re

import numpy as np
import pytest

from warpyard import launcher
from warpyard.core import CompileError

PARAMETERS = "m: int32, k: int32, a_ptr: ~float16, b_ptr: ~float16, c_ptr: ~float32"
VIEWS = """\
a = self.global_view(a_ptr, dtype=float16, shape=[m, k])
b = self.global_view(b_ptr, dtype=float16, shape=[32, k])
c = self.global_view(c_ptr, dtype=float32, shape=[m, 32])
acc = self.register_tensor(dtype=float32, shape=[64, 32], init=0.0)
"""
LOADS = """\
    left = self.load_global(a, offsets=[0, at], shape=[64, 32])
    right = self.load_global(b, offsets=[0, at], shape=[32, 32])
"""
PRODUCT = "    acc = self.dot(left, right.T, acc)\n"
STORE = "self.store_global(c, acc, offsets=[0, 0])\n"


def loop(stages=3, before="", first="", last="", after=""):
    header = f"for at in self.range(0, k, 32, stages={stages!r}):\n"
    return "".join([VIEWS, before, header, first, LOADS, PRODUCT, last, STORE, after])


@pytest.fixture
def product(script, rng):
    """Runs a body, and gives a, b, the result and the variant."""

    def run(body, m=64, k=160, warps=4, blocks="1"):
        a, b = (rng.integers(-3, 4, shape).astype(np.float16) for shape in [(m, k), (32, k)])
        arrays = [launcher.to_device(each) for each in (a, b, np.full((m, 32), np.nan, np.float32))]
        kernel = script(PARAMETERS, body, warps, blocks)
        kernel(m, k, *arrays)
        return a.astype(np.float32), b.astype(np.float32), arrays[2].numpy(), kernel.variant(m, k, *arrays)

    return run


@pytest.fixture(params=["sm_90a", pytest.param("sm_80", marks=pytest.mark.emulator)])
def target(request, monkeypatch):
    monkeypatch.setenv("WARPYARD_TARGET", request.param)
    return request.param


def said(variant):
    return "\n".join(variant.notes)


def blamed(variant, pattern):
    """The text of the line whose number a note gives."""
    file, line = re.search(rf"^(.*?):\d+: .*{pattern} at line (\d+)$", said(variant), re.M).groups()
    with open(file) as source:
        return source.readlines()[int(line) - 1].strip()


@pytest.mark.parametrize("stages", [1, 4])
def test_any_number_of_turns(product, target, stages):
    for k in (0, 32, 48, 96, 176):
        a, b, c, variant = product(loop(stages), m=50, k=k)
        np.testing.assert_array_equal(c, a @ b.T)
    wanted = ["cp.async.cg", "ldmatrix", "mma.sync"]
    if target == "sm_90a":
        wanted = [
            "bulk.tensor.2d.shared",
            "bulk.tensor.2d.global",
            "wgmma.mma",
            f"wait_group.sync.aligned {min(stages - 1, 1)}",
        ]
    assert [each for each in wanted if each not in variant.ptx] == []
    assert f"pipelined in {stages} stage" in said(variant) and "Performance Loss" not in said(variant)


@pytest.mark.parametrize(("k", "copy"), [(100, "cp.async.ca"), (99, "ld.global.u16")])
def test_unaligned_rows_do_without_tma(product, k, copy):
    a, b, c, variant = product(loop(), k=k)
    np.testing.assert_array_equal(c, a @ b.T)
    assert re.search("does not use TMA: a, .* 16 bytes", said(variant))
    assert copy in variant.ptx and "wgmma.mma" in variant.ptx


def test_gathered_rows_are_copied_sixteen_bytes_at_a_time(product, target):
    body = loop(before="rows = self.arange(64) * 7 % 64\n").replace("a, offsets=[0, at]", "a, offsets=[rows, at]")
    a, b, c, variant = product(body)
    np.testing.assert_array_equal(c, a[np.arange(64) * 7 % 64] @ b.T)
    assert "with cp.async" in said(variant) and "ld.global" not in variant.ptx and "cp.async.ca" not in variant.ptx


def test_a_register_limit_that_leaves_no_room_for_a_producer(product):
    a, b, c, variant = product(loop(before="self.attrs.max_registers = 255\n"), warps=8)
    np.testing.assert_array_equal(c, a @ b.T)
    assert "another warp would take registers" in said(variant)


@pytest.mark.parametrize("other", ["sm_86", "sm_89", "sm_90", "sm_120"])
def test_targets_without_wgmma_build(script, other):
    kernel = script(PARAMETERS, loop("auto"), 4).using(target=other)
    halves = np.empty((64, 64), np.float16)
    variant = kernel.offline_call(64, 64, halves, halves, np.empty((64, 32), np.float32)).variant({})
    assert "mma.sync" in variant.ptx and ("cp.async.bulk.tensor" in variant.ptx) == (other in ("sm_90", "sm_120"))


def test_two_warps_do_without_wgmma(product):
    a, b, c, variant = product(loop(), warps=2)
    np.testing.assert_array_equal(c, a @ b.T)
    assert "not wgmma: it needs a multiple of 4 warps" in said(variant) and "cp.async.bulk.tensor" in variant.ptx


def test_a_loop_that_stores_what_it_later_loads_is_left_alone(product, target):
    last = "    self.store_global(a, left + 1, offsets=[0, at + 32])\n    self.sync()\n"
    body = loop(last=last).replace("b, offsets=[0, at]", "a, offsets=[0, at]")
    a, _, c, variant = product(body)
    steps = [a[:, :32] + turn for turn in range(5)]
    np.testing.assert_array_equal(c, sum(each @ each[:32].T for each in steps))
    assert "loop is not pipelined" in said(variant)
    assert blamed(variant, "is stored to").startswith("self.store_global(a,")


def test_only_the_load_of_the_stored_array_stays(product, target):
    a, b, c, variant = product(loop(last="    self.store_global(a, left + 1, offsets=[0, at])\n"), warps=1)
    np.testing.assert_array_equal(c, a @ b.T)
    assert "this load is not pipelined" in said(variant) and "pipelined in 3 stages" in said(variant)


def test_a_recurrence_through_two_parameters(script, target):
    body = """
        x, y = [self.global_view(pointer, dtype=int32, shape=[6, 512]) for pointer in (x_ptr, y_ptr)]
        for row in self.range(5, stages=3):
            self.store_global(y, self.load_global(x, offsets=[row, 0], shape=[1, 512]) + 1, offsets=[row + 1, 0])
            self.sync()
    """
    both = launcher.to_device(np.zeros((6, 512), np.int32))
    script("x_ptr: ~int32, y_ptr: ~int32", body)(both, both)
    np.testing.assert_array_equal(both.numpy(), np.arange(6)[:, None].repeat(512, 1))


def test_the_padding_of_the_result_is_left_alone(product):
    a, b, c, _ = product(loop().replace("shape=[m, 32])", "shape=[m, 30], strides=[32, 1])"))
    np.testing.assert_array_equal(c[:, :30], (a @ b.T)[:, :30])
    assert np.isnan(c[:, 30:]).all()


def test_the_scripts_own_shared_memory_is_kept_apart_from_the_stages(product, target):
    own = "kept = self.shared_tensor(float32, [64, 32])\nself.store_shared(kept, acc)\nself.sync()\n"
    lines = loop().replace(STORE, own + "acc = self.load_shared(kept.T).T\n").splitlines()
    body = [*lines[:4], "for _ in range(2):", *(f"    {line}" for line in lines[4:]), STORE]
    a, b, c, _ = product("\n".join(body), k=100)
    np.testing.assert_array_equal(c, 2 * a @ b.T)


def test_auto_leaves_room_for_the_scratch_memory_of_later_passes(script, run, rng):
    """Seven stages of 32 KiB fit, but not beside the 32 KiB through which the layout is converted."""
    body = """
        x = self.global_view(x_ptr, dtype=float32, shape=[256, 64])
        total = self.register_tensor(dtype=float32, init=0.0, layout=column_spatial(8, 16).local(16, 4))
        squares = total * 0
        for at in self.range(0, 256, 128, stages="auto"):
            total += self.load_global(x, offsets=[at, 0], layout=spatial(32, 4).local(4, 16))
            squares += total * total
        self.store_global(self.global_view(y_ptr, dtype=float32, shape=[128, 64]), squares, offsets=[0, 0])
    """
    x, y = rng.integers(9, size=(256, 64)).astype(np.float32), np.zeros((128, 64), np.float32)
    kernel = script("x_ptr: ~float32, y_ptr: ~float32", body, 4)
    run(kernel, x, y)
    np.testing.assert_array_equal(y, x[:128] ** 2 + (x[:128] + x[128:]) ** 2)
    assert "pipelined in 6 stages" in said(kernel.variant(*map(launcher.to_device, (x, y))))


def test_an_array_written_before_the_loop_is_not_read_early(product):
    before = "self.store_global(b, self.register_tensor(float16, [32, 32], 1.0), offsets=[0, 32])\nself.sync()\n"
    a, b, c, variant = product(loop(before=before))
    b[:, 32:64] = 1
    np.testing.assert_array_equal(c, a @ b.T)
    assert blamed(variant, "does not use TMA: an array that it loads is stored to").startswith("self.store_global(b,")


@pytest.mark.parametrize(
    ("lines", "reason", "turns"),
    [
        ("    if at == 64:\n        break\n", "it has a break", [0, 1]),
        ("    if at == 64:\n        continue\n", "it has a continue", [0, 1, 3, 4]),
        ("    self.fence.memory()\n", "after the synchronisation", range(5)),
    ],
)
def test_obstacles_are_named(product, lines, reason, turns):
    a, b, c, variant = product(loop(first=lines))
    kept = np.isin(np.arange(160) // 32, turns)
    np.testing.assert_array_equal(c, a[:, kept] @ b[:, kept].T)
    assert blamed(variant, reason) == lines.splitlines()[-1].strip()


def test_an_address_that_depends_on_the_product(product):
    body = loop(first="    at = 32 * (int32(self.max(self.abs(acc)).item()) % 5)\n")
    a, b, c, variant = product(body)
    expected = np.zeros_like(c)
    for _ in range(5):
        at = 32 * (int(abs(expected).max()) % 5)
        expected += a[:, at : at + 32] @ b[:, at : at + 32].T
    np.testing.assert_array_equal(c, expected)
    assert "self.dot" in blamed(variant, "an address depends on what is computed")


def test_blocks_that_return_early_take_their_producer_along(product):
    a, b, c, variant = product(loop(before="if self.blockIdx.x > 0:\n    return\n"), blocks="3")
    np.testing.assert_array_equal(c, a @ b.T)
    assert "producer warp" in said(variant)


def test_like_loops_share_their_stages(product):
    twice = loop(after=f"for at in self.range(32, k, 32, stages=3):\n{LOADS}{PRODUCT}{STORE}")
    a, b, c, variant = product(twice)
    np.testing.assert_array_equal(c, a @ b.T + a[:, 32:] @ b[:, 32:].T)
    assert variant.launch.shared.evaluate(None) < 2 * 3 * (64 + 32) * 32 * 2


def test_a_result_that_is_read_back_is_not_stored_by_tma(product):
    after = (
        "self.sync()\nself.store_global(c, 2 * self.load_global(c, offsets=[0, 0], shape=[64, 32]), offsets=[0, 0])\n"
    )
    a, b, c, variant = product(loop(after=after))
    np.testing.assert_array_equal(c, 2 * a @ b.T)
    assert "bulk.tensor.2d.global" not in variant.ptx and "st.global.v4" in variant.ptx


def test_a_loop_in_a_thread_group(product, target):
    lines = loop().splitlines()
    a, b, c, _ = product(
        "\n".join([*lines[:3], "with self.warp_group(4, 4):", *(f"    {x}" for x in lines[3:])]), warps=8
    )
    np.testing.assert_array_equal(c, a @ b.T)


def test_a_loop_with_no_product(script, run, rng, target):
    body = """
        x = self.global_view(x_ptr, dtype=float32, shape=[n])
        y = self.global_view(y_ptr, dtype=float32, shape=[n])
        peak = self.register_tensor(dtype=float32, shape=[1024], init=0.0)
        for at in self.range(0, n, 1024, stages="auto"):
            peak = self.maximum(peak, self.load_global(x, offsets=[at], shape=[1024]))
            self.store_global(y, peak, offsets=[at])
    """
    x, y = rng.random(11 * 1024, np.float32), np.zeros(11 * 1024, np.float32)
    run(script("n: int32, x_ptr: ~float32, y_ptr: ~float32", body, 2), x.size - 8, x, y)
    np.testing.assert_array_equal(y[:-8], np.maximum.accumulate(x.reshape(11, -1)).ravel()[:-8])
    assert not y[-8:].any()


@pytest.mark.parametrize("stages", [0, 33, "many", 2.5])
def test_bad_stages(product, stages):
    with pytest.raises(CompileError, match=r"stages must be(.|\n)*self.range"):
        product(loop(stages))

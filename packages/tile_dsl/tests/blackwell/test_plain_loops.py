"""The dots of a loop with `stages` become `tcgen05` products. `passes/test_random_loops.py` has many more loops."""

import runpy
from pathlib import Path

import numpy as np
import pytest

from warpyard import launcher
from warpyard.core import DeviceError
from warpyard.tile_dsl import ops
from warpyard.tile_dsl.ops.calls import Work

pytestmark = pytest.mark.blackwell
EXAMPLES = Path(__file__).parents[4] / "examples" / "tile_dsl"
PRODUCT = "acc = self.dot(left, right.T, acc)"
LOOP = """\
a = self.global_view(a_ptr, dtype=float16, shape=[rows, k])
b = self.global_view(b_ptr, dtype=float16, shape=[columns, k])
acc = self.register_tensor(dtype=total, shape=[rows, columns], init=1.0)
{before}
for at in self.range(0, k, 32, stages=stages):
    left = self.load_global(a, offsets=[0, at], shape=[rows, 32])
    right = self.load_global(b, offsets=[0, at], shape=[columns, 32])
    {product}
self.store_global(self.global_view(c_ptr, dtype=total, shape=[rows, columns]), acc, offsets=[0, 0])
"""


def full(*values):
    return pytest.param(*values, marks=pytest.mark.full)


@pytest.fixture
def multiply(script, run, rng):
    """Checks 1 + a b for each depth, and gives the last variant."""

    def check(rows, columns, warps=4, stages=3, total="float32", depths=(176,), before="", product=None, times=1):
        body = LOOP.format(before=before, product=product or PRODUCT)
        parameters = f"k: int32, a_ptr: ~float16, b_ptr: ~float16, c_ptr: ~{total}"
        kernel = script(parameters, f"total = {total}\n{body}", warps, rows=rows, columns=columns, stages=stages)
        for k in depths:
            a, b = (rng.integers(-3, 4, (count, k)).astype(np.float16) for count in (rows, columns))
            c = np.zeros((rows, columns), total)
            variant = run(kernel, k, a, b, c)
            np.testing.assert_array_equal(c, 1 + times * a.astype(np.float32) @ b.T)
        return variant

    return check


@pytest.mark.parametrize(
    ("rows", "columns", "warps", "stages", "total"),
    [
        (128, 64, 8, 2, "float32"),
        (64, 24, 4, 1, "float16"),
        full(16, 128, 4, 4, "float16"),
        full(256, 32, 4, 3, "float32"),
        full(256, 64, 8, "auto", "float32"),
        full(192, 32, 12, 3, "float32"),
        full(128, 256, 8, 3, "float32"),
    ],
)
def test_a_sum_stays_in_tensor_memory(multiply, rows, columns, warps, stages, total):
    ptx = multiply(rows, columns, warps, stages, total, depths=(0, 32, 560)).ptx
    assert "tcgen05.mma" in ptx and "mma.sync" not in ptx and "bulk.tensor" in ptx
    assert ptx.rindex("tcgen05.st") < ptx.index("tcgen05.mma") < ptx.index("tcgen05.ld")


def test_a_sum_and_an_operand_that_the_loop_changes_on_sm_103a(multiply, aim):
    aim("sm_103a")
    variant = multiply(128, 32, product="acc = -self.dot(-left, right.T, -acc)", depths=(100,))
    assert "with cp.async and tcgen05" in variant.notes[-1] and "mma.sync" not in variant.ptx


def test_the_products_of_an_inner_loop_are_waited_for_one_by_one(multiply):
    """With a ring of barriers, the issuing warp could lap another. So there is one, beside two for each stage."""
    variant = multiply(64, 16, stages=2, depths=(64,), product=f"for _ in range(9):\n        {PRODUCT}", times=9)
    assert variant.ptx.count("mbarrier.init") == 1 + 2 * 2


@pytest.mark.parametrize(
    ("warps", "before", "reason"),
    [
        (4, "self.attrs.tensor_memory = False", "TMA from a producer warp and mma.sync"),
        full(2, "", "a multiple of 4 warps"),
        full(4, "self.tcgen05.dealloc(self.tcgen05.alloc(int32, [32, 1]))", "uses tensor memory itself"),
    ],
)
def test_a_dot_that_keeps_to_mma_sync_says_why(multiply, warps, before, reason):
    variant = multiply(64, 32, warps, before=before)
    assert "tcgen05.mma" not in variant.ptx and reason in "\n".join(variant.notes)


def test_no_block_returns_with_tensor_memory(script):
    body = LOOP.format(before="", product=PRODUCT) + "if k > turn:\n    return"
    body = "for turn in range(k):\n" + "".join(f"    {line}\n" for line in body.splitlines())
    names = {"rows": 64, "columns": 32, "stages": 2}
    kernel = script(
        "k: int32, a_ptr: ~float16, b_ptr: ~float16, c_ptr: ~float32", f"total = float32\n{body}", 4, **names
    )
    arrays = [launcher.empty((64, 64), dtype) for dtype in ("float16", "float16", "float32")]
    assert "may return while it holds tensor memory" in "\n".join(kernel.variant(64, *arrays).notes)


def example(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))


@pytest.mark.parametrize("name", ["flash_attention", *map(full, ["matmul", "int4_matmul", "blackwell_matmul"])])
def test_examples(name, monkeypatch):
    monkeypatch.setenv("WARPYARD_TUNE", "0")
    example(name)["main"]()


@pytest.mark.full
@pytest.mark.parametrize(("name", "script"), [("matmul", "Matmul"), ("blackwell_matmul", "BlackwellMatmul")])
def test_every_schedule_of_the_matmuls(name, script, run, rng):
    kernel = example(name)[script]()
    a, b = (rng.integers(-2, 3, (rows, 392)).astype(np.float16) for rows in (520, 520))
    for config in kernel.source.space.configs():
        c = np.zeros((520, 520), np.float16)
        assert "tcgen05.mma" in run(kernel.using(config=config), 520, 520, 392, a, b, c).ptx
        np.testing.assert_array_equal(c, a.astype(np.float32) @ b.T)


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("sums.producer_acquire()", "pass"),
        full("sums.consumer_acquire()", "pass"),
        full("stages.producer_acquire()", "pass"),
        full("self.tma.wait_group(0, read=True)", "pass"),
    ],
)
def test_the_checker_catches_a_bug_planted_in_the_paired_matmul(tmp_path, monkeypatch, right, wrong):
    monkeypatch.setenv("WARPYARD_TUNE", "0")
    monkeypatch.setenv("WARPYARD_DEVICE", "emulator")
    text = (EXAMPLES / "blackwell_matmul.py").read_text()
    (tmp_path / "bugged.py").write_text(text.replace(right, wrong, 1))
    with pytest.raises(DeviceError, match=r"bugged\.py:\d+"):
        runpy.run_path(str(tmp_path / "bugged.py"))["main"]()


def test_ops_keep_to_their_portable_kernels(rng, monkeypatch):
    launched, launch = [], Work.launch

    def watched(self, kernel, *arguments):
        launched.append(kernel.variant(*arguments).ptx)
        launch(self, kernel, *arguments)

    monkeypatch.setattr(Work, "launch", watched)
    a, b = (rng.integers(-2, 3, shape).astype(np.float16) for shape in [(128, 128), (128, 128)])
    x, q = launcher.to_device(a), launcher.to_device(a.reshape(1, 2, 128, 64))
    np.testing.assert_array_equal(ops.matmul(x, launcher.to_device(b)).numpy(), a @ b)
    ops.quantized_matmul(x, ops.quantize(launcher.to_device(b), "int4"))
    ops.attention(q, q, q)
    assert sum("mma.sync" in ptx for ptx in launched) >= 3
    assert not any("tcgen05" in ptx or "wgmma" in ptx for ptx in launched)

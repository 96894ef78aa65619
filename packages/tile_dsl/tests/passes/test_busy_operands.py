"""A product's operand in registers lasts until its wait, in the PTX and in the machine code."""

import numpy as np
import pytest

from warpyard import launcher

PARAMETERS = "k: int32, a_ptr: ~float16, b_ptr: ~float16, c_ptr: ~float32"
LOOP = """\
a = self.global_view(a_ptr, dtype=float16, shape=[64, k])
b = self.shared_tensor(dtype=float16, shape=[64, 64])
self.copy_async(self.global_view(b_ptr, dtype=float16, shape=[64, 64]), b, offsets=[0, 0])
self.copy_async_wait_all()
self.fence.proxy_async()
self.sync()
d = self.register_tensor(dtype=float32, shape=[64, 64], init=0.0)
at, held = int32(0), self.load_global(a, offsets=[0, 0], shape=[64, 64]) * 2
while True:
    {}
self.wgmma.wait_group(0)
self.store_global(self.global_view(c_ptr, dtype=float32, shape=[64, 64]), d, offsets=[0, 0])
"""
LINES = {
    "load": "coming = self.load_global(a, offsets=[0, at], shape=[64, 64]) * 2",
    "wait": "self.wgmma.wait_group(0); held = coming",
    "start": "self.wgmma.fence(); self.wgmma.mma(held, b, d); self.wgmma.commit_group(); at += 64",
    "finish": "self.wgmma.wait_group(0, finished=[d, held])",
    "leave": "if at >= k: break",
}


@pytest.mark.parametrize(
    ("order", "sooner"),
    [("start leave load wait", True), ("load wait start leave", True), ("start load finish wait leave", False)],
)
def test_a_wait_behind_a_break_or_in_the_next_turn_comes_sooner(script, aim, rng, overwritten_operands, order, sooner):
    aim("sm_90a")
    a, b = (rng.integers(-2, 3, shape).astype(np.float16) for shape in [(64, 256), (64, 64)])
    kernel = script(PARAMETERS, LOOP.format("\n    ".join(LINES[each] for each in order.split())), warps=4)
    arguments = 256, launcher.to_device(a), launcher.to_device(b), launcher.zeros((64, 64), "float32")
    kernel(*arguments)
    np.testing.assert_array_equal(arguments[-1].numpy(), 2 * a.astype(np.float32) @ np.tile(b, (4, 1)))
    variant = kernel.variant(*arguments)
    assert any("is awaited before" in note for note in variant.notes) == sooner
    assert not overwritten_operands(variant)


def test_the_machine_code_shows_the_fault_without_that(script, aim, overwritten_operands, monkeypatch):
    aim("sm_90a")
    monkeypatch.setattr("warpyard.tile_dsl.passes.busy_operands._too_late", lambda *_: None)
    kernel = script(PARAMETERS, LOOP.format("\n    ".join(map(LINES.get, ["start", "leave", "load", "wait"]))), warps=4)
    arrays = [launcher.zeros((64, 256), each) for each in ("float16", "float16", "float32")]
    assert overwritten_operands(kernel.variant(256, *arrays))

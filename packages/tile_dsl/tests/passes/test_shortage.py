"""The tuner passes over schedules whose tiles are far beyond the registers, for as long as another is right."""

import numpy as np
import pytest

import warpyard.tile_dsl as td
from warpyard import launcher
from warpyard.tile_dsl import float32, int32


@td.autotune("rows", [16, 320])
class ColumnSums(td.Script):
    def __init__(self, refuses_small: bool, rows: int):
        super().__init__()
        self.refuses_small, self.rows = refuses_small, rows

    def __call__(self, n: int32, x_ptr: ~float32, y_ptr: ~float32):
        self.static_assert(self.rows > 16 or not self.refuses_small)
        self.attrs.warps, self.attrs.blocks = 1, 1
        x = self.global_view(x_ptr, dtype=float32, shape=[n, 32])
        total = self.register_tensor(dtype=float32, shape=[self.rows, 32], init=0.0)
        for row in range(0, n, self.rows):
            total += self.load_global(x, offsets=[row, 0], shape=[self.rows, 32])
        self.store_global(self.global_view(y_ptr, dtype=float32, shape=[32]), self.sum(total, dim=0), offsets=[0])


def tuned(kernel):
    x, y = np.arange(40 * 32, dtype=np.float32).reshape(40, 32), launcher.empty(32, "float32")
    results = kernel.tune(40, launcher.to_device(x), y, wisdom=False)
    np.testing.assert_array_equal(y.numpy(), x.sum(0))
    return results


def test_a_hopeless_schedule_is_never_built(monkeypatch):
    kernel, built = ColumnSums(False), []
    build = kernel.source.build
    monkeypatch.setattr(kernel.source, "build", lambda *args: built.append(args[1]["rows"]) or build(*args))
    (skipped,) = tuned(kernel).failures
    assert set(built) == {16} and (skipped.config["rows"], skipped.status) == (320, "invalid")
    assert "passed over" in skipped.message and "can have 255" in skipped.message


def test_it_is_built_when_no_other_remains():
    assert tuned(ColumnSums(True)).best.config["rows"] == 320


@pytest.mark.parametrize(("warps", "rows", "hopeless"), [(4, 256, True), (8, 256, True), (8, 128, False)])
def test_operands_that_stay_in_shared_memory_do_not_count(script, warps, rows, hopeless):
    body = f"""
        x = self.global_view(x_ptr, dtype=float16, shape=[256, k])
        total = self.register_tensor(dtype=float32, shape=[{rows}, 256], init=0.0)
        for at in self.range(0, k, 1024, stages=1):
            a = self.load_global(x, offsets=[0, at], shape=[{rows}, 1024])
            total = self.dot(a, self.load_global(x, offsets=[0, at], shape=[256, 1024]).T, total)
        self.store_global(x, total.to(float16), offsets=[0, 0])
    """
    kernel = script("k: int32, x_ptr: ~float16", body, warps).using(target="sm_90a")
    call = kernel.offline_call(1024, np.empty((256, 1024), np.float16))
    assert (kernel.source.handicap(call.specialisation, {}, call.target) is not None) == hopeless

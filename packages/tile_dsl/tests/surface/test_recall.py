"""A later process finds the CUDA C++ of a shipped operator on disk, and never that of another request or of a user."""

import math

import numpy as np
import pytest

from warpyard import launcher
from warpyard.tile_dsl import ops
from warpyard.tile_dsl.ops.calls import prepared
from warpyard.tile_dsl.ops.rows import rows
from warpyard.tile_dsl.surface import recall, source


@pytest.fixture
def translations(monkeypatch, tmp_path):
    monkeypatch.setenv("WARPYARD_CHECK", "0")
    monkeypatch.setenv("WARPYARD_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(recall, "_IMPORTED", math.inf)
    monkeypatch.setattr(recall, "_digest", recall._digest.__wrapped__)
    made, translate = [], source.translate
    monkeypatch.setattr(source, "translate", lambda *given: made.append(given) or translate(*given))
    return made


def norm_afresh(dtype, columns):
    x = np.random.default_rng(0).standard_normal((3, columns)).astype(dtype)
    arrays = launcher.to_device(x), launcher.to_device(x[0])
    for kernel, _ in prepared(rows.prepare, arrays[0], "rms_norm", arrays[1], None, 1e-6, True).launches:
        kernel.clear()
    exact = x.astype(np.float64)
    expected = exact / np.sqrt((exact**2).mean(1, keepdims=True) + 1e-6) * exact[0]
    np.testing.assert_allclose(ops.rms_norm(*arrays, 1e-6).numpy(), expected, rtol=1e-3, atol=1e-6)


def test_each_request_is_translated_once(translations):
    for _ in range(2):
        for request in [("float16", 64), ("float32", 64), ("float16", 63)]:
            norm_afresh(*request)
        assert len(translations) == 3


def test_nothing_is_kept_after_a_file_was_edited(translations, monkeypatch):
    monkeypatch.setattr(recall, "_IMPORTED", -1.0)
    for count in (1, 2):
        norm_afresh("float16", 64)
        assert len(translations) == count


def test_a_users_script_sees_its_globals_change(translations, script, run):
    for value in (1, 2):
        out = np.zeros(1, np.int32)
        run(script("p: ~int32", "self.global_view(p, dtype=int32, shape=[1])[0] = value", value=value), out)
        assert out[0] == value

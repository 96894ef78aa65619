import dataclasses
import re
import subprocess
import sys

import numpy as np
import pytest

from warpyard import launcher
from warpyard.core import ArgumentError, ArraySpec, CompileError, DeviceError, SpaceError, Target
from warpyard.launcher.building import builds, cache
from warpyard.launcher.devices.cuda_gpu import cubin_for_old_driver

LIKE = (ArraySpec(1024, "float32"), ArraySpec(1024, "float32"), 1.0)


def test_a_loaded_artifact_runs_sizes_it_was_not_built_for(make_scale, tmp_path):
    artifact = make_scale([32, 96, 64]).using(target="sm_80").build(*LIKE)
    assert [variant.config["BLOCK"] for variant in artifact.variants] == [32, 64, 32, 64]
    kernel = launcher.load(artifact.save(tmp_path / "scale.wyk"))
    for count, width in [(512, 4), (77, 1)]:
        host = np.arange(count, dtype=np.float32)
        x, y = launcher.to_device(host), launcher.zeros(count)
        kernel(x, y, 2.0, bias=1)
        np.testing.assert_array_equal(y.numpy(), host * 2 + 1)
        assert f"WIDTH {width}" in kernel.variant(x, y, 2.0, 1).source
    with pytest.raises(ArgumentError, match="equally long"):
        kernel(x, launcher.zeros(78), 2.0, 1)
    with pytest.raises(SpaceError):
        kernel.using(config={"BLOCK": 96})(x, y, 2.0, 1)


def test_builds_are_reproducible_without_the_cache(make_scale, tmp_path, monkeypatch):
    results = []
    for name in ("one", "two"):
        monkeypatch.setenv("WARPYARD_CACHE_DIR", str(tmp_path / name))
        results.append(make_scale().build(*LIKE, configs=[{"BLOCK": 64}]).to_bytes())
    assert results[0] == results[1]


def test_a_named_configuration_must_build(make_scale):
    with pytest.raises(CompileError, match="no such block"):
        make_scale([32, 96]).build(*LIKE, configs=[{"BLOCK": 96}])


@pytest.mark.emulator
def test_the_wrong_target_is_named(make_scale):
    kernel = launcher.load(make_scale([32]).using(target="sm_90a").build(*LIKE))
    with pytest.raises(DeviceError, match="built for sm_90a, which sm_80 cannot run"):
        kernel.using(target="sm_80")(np.zeros(4, np.float32), np.zeros(4, np.float32), 1.0, 0)


def test_the_cache_is_reused_and_damage_is_rebuilt(make_scale, tmp_path, monkeypatch):
    def compiles():
        before = builds.counts["compiled"]
        return make_scale([32]).build(*LIKE).to_bytes(), builds.counts["compiled"] - before

    monkeypatch.setenv("WARPYARD_CACHE_DIR", str(tmp_path))
    content, first = compiles()
    assert (first, compiles()) == (2, (content, 0))
    truncated, flipped = (path for path in tmp_path.rglob("*") if path.is_file())
    truncated.write_bytes(truncated.read_bytes()[:100])
    flipped.write_bytes(flipped.read_bytes().replace(b"PK", b"QK", 1))
    assert compiles() == (content, 2)


def test_a_cache_that_cannot_be_written_only_warns(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("WARPYARD_CACHE_DIR", str(tmp_path / "file"))
    with pytest.warns(UserWarning, match="not cached"):
        assert cache.remember("key", lambda: b"value") == b"value"


WRITER = """
import itertools, sys
from warpyard.launcher.building import cache
for turn in itertools.count():
    key = f"shared {turn % 3}" if turn % 2 else f"{sys.argv[1]} {turn}"
    cache.write(key, key.encode() * 9999)
    assert cache.read(key) == key.encode() * 9999
    print(key, flush=True)
"""


def test_eight_writers_killed_at_work_leave_every_finished_entry_whole(tmp_path, monkeypatch):
    monkeypatch.setenv("WARPYARD_CACHE_DIR", str(tmp_path))
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, str(n)], stdout=subprocess.PIPE) for n in range(8)]
    finished = set()
    for writer in writers:
        finished.update(writer.stdout.readline().strip().decode() for _ in range(20))
        writer.kill()
    assert [writer.wait() for writer in writers] == [-9] * 8
    assert len(finished) == 83 and all(cache.read(key) == key.encode() * 9999 for key in finished)


def test_ptx_that_a_driver_refuses_is_assembled_here_or_explained(make_scale):
    variant, hopper = make_scale([32]).using(target="sm_80").build(*LIKE).variants[0], Target.parse("sm_90a")
    cubin = cubin_for_old_driver(variant, 13000, hopper)
    assert cubin.startswith(b"\x7fELF") and b"sm_90a" in cubin and b"sm_90a" not in variant.cubin
    future = dataclasses.replace(variant, ptx=re.sub(r"\.version \S+", ".version 19.9", variant.ptx))
    assert cubin_for_old_driver(future, 13000, hopper).startswith(b"\x7fELF")
    future = dataclasses.replace(future, ptx=future.ptx.replace("ret;", "teleport.sync; ret;"))
    with pytest.raises(DeviceError, match=r"PTX 19\.9, but this driver \(CUDA 13\.0\)"):
        cubin_for_old_driver(future, 13000, hopper)

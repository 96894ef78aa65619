"""Artifacts in processes other than the one that built them."""

import json
import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import save_file

from warpyard.launcher import conformance
from warpyard.launcher.conformance import OPERATORS, Case, Placed

ADDS = [item for item in conformance.implementations("add") if item.language in (None, "C")]

WITHOUT_FRONTENDS = """
import sys
for name in ("warpyard.tile_dsl", "warpyard.arrange", "warpyard.irbridge", "triton", "llvmlite", "torch"):
    sys.modules[name] = None  # Importing it is now an error.
import numpy as np
from warpyard import launcher

kernel = launcher.load(sys.argv[1])
x, y = np.random.default_rng(0).standard_normal((2, 12345)).astype(np.float16)
out = launcher.zeros(12345, "float16")
args = [launcher.to_device(x), launcher.to_device(y), out, 12345][: len(kernel.artifact.signature)]
print(len(kernel.tune(*args, reference=x + y)))
args[2] = out = launcher.zeros(12345, "float16")
kernel(*args)
assert (out.numpy() == x + y).all()
"""

COUNTING = """
import sys
from warpyard.launcher import conformance, tuning
from warpyard.launcher.building import builds

tunings, tune = [], tuning.tune
tuning.tune = lambda *args, **options: tunings.append(1) or tune(*args, **options)
for item in conformance.implementations("add"):
    if item.language in (None, "C"):
        placed = conformance.Placed(conformance.Case(conformance.OPERATORS["add"], (4096,)))
        kernel = item.make("float16")
        kernel(*item.arguments_for(kernel, placed.values))
        assert placed.judge().ok
print(builds.counts["compiled"], len(tunings))
"""


def python(*arguments):
    run = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    return run


@pytest.mark.parametrize("implementation", ADDS, ids=repr)
def test_an_artifact_is_tuned_and_run_with_no_frontend(implementation, tmp_path):
    kernel = implementation.make("float16").using(target="sm_80")
    host = Placed(Case(OPERATORS["add"], (4096,)), "emulator").values
    if implementation.frontend == "irbridge" and hasattr(kernel, "artifact"):
        kernel = kernel.using(target=None)  # prebuilt, for this machine's GPU
    path = kernel.build(*implementation.arguments_for(kernel, host)).save(tmp_path / "add.wyk")
    assert int(python("-c", WITHOUT_FRONTENDS, path).stdout) >= 4


@pytest.mark.parametrize("tuning", ["0", pytest.param("1", marks=pytest.mark.gpu)])
def test_a_second_process_neither_compiles_nor_tunes(tuning, tmp_path, monkeypatch):
    monkeypatch.setenv("WARPYARD_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("WARPYARD_TUNE", tuning)
    first, second = (list(map(int, python("-c", COUNTING).stdout.split())) for _ in range(2))
    assert first[0] >= 3 and first[1] == 4 * int(tuning)
    assert second == [0, 0]


def test_the_demo_runs_a_stored_layer_without_torch(tmp_path):
    weight = np.random.default_rng(0).standard_normal((256, 200)).astype(np.float32)
    save_file({"mlp.weight": weight}, tmp_path / "model.safetensors")
    start = "import sys; sys.modules['torch'] = None; from warpyard.launcher.cli import main; main()"
    layer = ["--weights", tmp_path / "model.safetensors", "--tensor", "mlp.weight", "--transpose"]
    run = python("-c", start, "demo", *layer, "--json")
    steps = json.loads(run.stdout)
    assert [step["frontend"] for step in steps] == ["arrange", "cuda", "irbridge", "tile_dsl", "tile_dsl"]
    assert all(step["ok"] and 0 < step["error"] < 2e-3 for step in steps)
    assert steps[-1]["shape"] == [16, 200, 256]
    assert ("emulator" in run.stderr) == (steps[0]["time_us"] is None)

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from warpyard.core import Target
from warpyard.launcher import toolchain, tuning

pytestmark = pytest.mark.emulator
X = np.arange(64, dtype="f") / 64


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    """A Ray instance that keeps to the loopback interface."""
    home = tmp_path_factory.mktemp("home")
    # Without this file Ray asks cloud metadata services where it runs, even with usage statistics off.
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(home))
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        patch.setenv("RAY_worker_niceness", "0")  # Else other tests starve its workers.
        ray = pytest.importorskip("ray")
        options = {"num_cpus": 2, "num_gpus": 0, "include_dashboard": False, "object_store_memory": 80 << 20}
        try:
            started = ray.init("local", **options)
        except Exception:  # Its parts give one another a fixed time to start, which a busy machine can miss.
            started = ray.init("local", **options)
        yield started.address_info["gcs_address"]
        ray.shutdown()


def test_models_are_kept_apart_and_a_killed_worker_is_replaced(address, axpy, monkeypatch):
    import ray

    from warpyard.launcher.tuning import cluster

    node, targets = ray.nodes()[0]["NodeID"], ["sm_80", "sm_90a", "sm_90a"]
    monkeypatch.setattr(cluster, "places", lambda call: [cluster.Place(node, Target.parse(t)) for t in targets])
    measure, asked = cluster.Remote.measure, []

    def sabotaged(self, request, model, *job):
        asked.append(model.target.name)
        if asked.count("sm_80") == 2 and model.target.name == "sm_80":
            os.kill(ray.get(self.actor.__ray_call__.remote(lambda _: os.getpid())), signal.SIGKILL)
        return measure(self, request, model, *job)

    monkeypatch.setattr(cluster.Remote, "measure", sabotaged)
    text = axpy.text.replace("2 * x[i]", "2 * x[i] + (KIND(slow) && __CUDA_ARCH__ == 800)")
    out = np.zeros_like(X)
    k = axpy("right", "fast", "slow", "wrong", "wild", text=text)
    for target in targets:
        k.using(target=target).call(64, X, out)
    monkeypatch.setattr(toolchain, "compile_cuda", None)  # From here on, only the cluster can compile.
    results = k.tune(64, X, out, ray=address, cache="run.json")
    found = {name: {r.config["MODE"] for r in right} for name, right in results.by_device.items()}
    assert found["emulator (sm_90a)"] == {"right", "fast", "slow"}
    assert found["emulator (sm_80)"] == {"right", "fast"}
    assert asked.count("sm_80") == 5
    assert len(tuning.read_cache("emulator__sm_80_.run.json").trials) == 5
    np.testing.assert_array_equal(out, 2 * X + 1)


def test_the_command_joins_a_cluster(address, axpy, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("KERNEL_LAUNCHER_CAPTURE", "*")
        axpy("right", "partial", "broken")(64, X, np.zeros_like(X))
    command = [sys.executable, "-c", "from warpyard.launcher.cli import main; main()", "tune", "--json"]
    done = subprocess.run([*command, "--ray", address, *Path().glob("*.json")], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    found = {result["config"]["MODE"]: result["status"] for result in json.loads(done.stdout)[0]["results"]}
    assert found == {"right": "ok", "partial": "wrong", "broken": "compile"}

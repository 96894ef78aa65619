"""What follows from times: ranking, finals and wisdom. The emulator checks; a table stands in for the GPU's clock."""

import dataclasses
import threading

import numpy as np
import pytest

from warpyard import launcher
from warpyard.core import Config, Record
from warpyard.launcher.tuning.bench.worker import Worker

pytestmark = pytest.mark.emulator
MODES = "slow", "right", "fast", "wrong"


def arguments(n=64):
    return n, np.arange(n, dtype="f") / 1024, np.zeros(n, "f")


def chosen(kernel, n=64):
    return kernel.variant(*arguments(n)).config["MODE"]


@pytest.fixture
def clock(monkeypatch):
    times, measure = {"slow": 3.0, "right": 2.0, "fast": 1.0, "wrong": 0.5, "asked": []}, Worker.measure

    def timed(self, request):
        mode = request.variant.config["MODE"]
        times["asked"].append(mode)
        time = times.get((mode, "final") if request.final else mode, times[mode])
        return dataclasses.replace(measure(self, request), times=(time,) * (3 if request.final else 1))

    monkeypatch.setattr(Worker, "measure", timed)
    return times


def test_wisdom_is_written_and_serves_other_kernels_and_sizes(axpy, clock, tmp_path):
    results = axpy(*MODES).tune(*arguments())
    assert [(r.config["MODE"], r.time) for r in results] == [("fast", 1), ("right", 2), ("slow", 3)]
    assert results.wisdom.resolve().parent == tmp_path
    clock["right"] = 0.1
    axpy(*MODES).tune(*arguments(1000))
    assert [chosen(axpy(*MODES), n) for n in (64, 100, 900)] == ["fast", "fast", "right"]
    record = launcher.read_wisdom(results.wisdom)[0]
    assert (record["problem_size"], record["environment"]["compute_capability"]) == ([64, 1, 1], 90)


def test_tuning_again_replaces_unless_it_is_partial(axpy, clock):
    k = axpy(*MODES)

    def stored(**options):
        return [record["config"]["MODE"] for record in launcher.read_wisdom(k.tune(*arguments(), **options).wisdom)]

    assert stored() == stored(among={"MODE": ["slow"]}) == stored(budget=1, combine=True) == ["fast", "right", "slow"]
    assert stored(budget=1) == stored(if_missing=True) == ["slow"]
    assert chosen(k) == "slow"


def test_a_lucky_time_does_not_win(axpy, clock):
    clock.update({"right": 0.95, ("right", "final"): 2.0})
    assert axpy(*MODES).tune(*arguments()).best.config == {"MODE": "fast"}


def test_first_calls_at_once_tune_once_and_keep_the_wisdom_in_the_cache(axpy, clock, monkeypatch, tmp_path):
    monkeypatch.setenv("WARPYARD_TUNE", "1")
    found = []
    threads = [threading.Thread(target=lambda: found.append(chosen(axpy(*MODES[:3])))) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert found == ["fast"] * 3 == [chosen(axpy(*MODES[:3]))] * 3
    assert clock["asked"] == ["slow", "right", "fast", "fast"] and not list(tmp_path.iterdir())
    monkeypatch.setenv("WARPYARD_TUNE", "0")
    assert chosen(axpy(*MODES[:3], text=axpy.text + "// edited")) == "slow"


def test_an_artifact_carries_records_and_local_wisdom_comes_first(axpy, clock):
    k = axpy(*MODES)
    path = k.tune(*arguments()).wisdom
    k.build(*arguments()).save("k.wyk")
    path.unlink()
    assert (chosen(axpy(*MODES)), chosen(launcher.load("k.wyk"))) == ("slow", "fast")
    clock["right"] = 1.5
    launcher.load("k.wyk").tune(*arguments(), among={"MODE": ["slow", "right"]})
    assert chosen(launcher.load("k.wyk")) == "right"


def test_shipped_records_match_by_the_artifacts_rules_and_must_be_usable(axpy):
    artifact = axpy(*MODES).build(*arguments(), configs=[{"MODE": mode} for mode in MODES[:3]])
    rows = [("wrong", 64), ("right", 10), ("fast", 200)]
    records = [Record(Config(MODE=mode), (n, 1, 1), 1.0, "Another GPU") for mode, n in rows]
    for rules, nearest in ("volume", "right"), ("axes", "fast"):
        assert chosen(launcher.load(dataclasses.replace(artifact, wisdom_rules=rules, records=records))) == nearest

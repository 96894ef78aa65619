import json
from pathlib import Path

import numpy as np
import pytest

from warpyard import launcher
from warpyard.core import Space
from warpyard.launcher import cli, tuning

X = np.random.default_rng(0).standard_normal(100).astype("f")


@pytest.fixture
def command(capsys):
    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            cli.main(["tune", *map(str, arguments)])
        return ended.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def capture(axpy, monkeypatch):
    Path("un café").mkdir()
    with monkeypatch.context() as patch:
        patch.setenv("KERNEL_LAUNCHER_CAPTURE", "*")
        patch.setenv("KERNEL_LAUNCHER_CAPTURE_DIR", "un café")
        axpy("slow", "wrong", "fast", "broken")(100, launcher.to_device(X), launcher.zeros(100))
    return next(Path("un café").glob("*.json"))


def statuses(summary):
    return {result["config"]["MODE"]: result["status"] for result in summary["results"]}


def test_a_capture_is_tuned_against_its_outputs(command, capture):
    status, out, _ = command(*capture.parent.iterdir(), capture.parent, "--json", "--t4", "t4.json", "--cache", "kt")
    (summary,) = json.loads(out)
    assert (status, summary["checked_against"]) == (0, "capture")
    assert statuses(summary) == {"slow": "ok", "fast": "ok", "wrong": "wrong", "broken": "compile"}
    assert len(json.loads(Path("t4.json").read_text())["results"]) == len(tuning.read_cache("kt").trials) == 4
    assert statuses(json.loads(command(capture, "--json", "-f", "--tolerance", 0.02)[1])[0])["wrong"] == "ok"
    assert "3 ok, 1 compile; checked against nothing" in command(capture, "-f", "--no-verify", "-s", "random")[1]


def test_a_table_that_is_cut_says_so(command, capture, monkeypatch):
    assert "Not shown" not in command(capture)[1]
    monkeypatch.setattr("warpyard.launcher.cli.tune._SHOWN", 1)
    assert "Not shown: 1 more that passed and 1 more that failed" in command(capture, "-f")[1]


@pytest.mark.gpu
def test_the_wisdom_of_a_capture_serves_the_next_launch(command, capture, axpy):
    assert "wrote" in command(capture, "-i", 3, "-t", "0:30")[1]
    chosen = axpy("slow", "wrong", "fast", "broken").variant(100, launcher.to_device(X), launcher.zeros(100))
    assert chosen.config == {"MODE": "fast"}


def test_known_problems_are_skipped_unless_forced(command, capture):
    problem = tuning.load_tuning_problem(capture)
    rows, env = problem.tune({"MODE": ["wrong", "fast"]}, strategy_options={"max_fevals": 5})
    assert [row["MODE"] for row in rows] == ["fast"]
    tuning.write_wisdom_for_problem(".", problem, [{"MODE": "slow", "time": 1.0}], env)
    assert "already has" in command(capture)[1]
    assert "2 ok" in command(capture, "--conflict", "overwrite", "--strategy", "block")[1]
    np.testing.assert_array_equal(problem.run({"MODE": "fast"})[2], 2 * X + 1)


def test_a_bad_file_fails_the_command_but_not_the_other_files(command, capture):
    Path("bad.json").write_text("{")
    status, out, errors = command("bad.json", "absent.json", capture, "--budget", 1, "--json")
    assert status == 1 and errors.count("error: ") == 2
    assert [summary.get("evaluations") for summary in json.loads(out)] == [None, None, 1]


@pytest.fixture
def recorded():
    space = Space()
    space.tune("a", range(12))
    space.tune("b", range(12))
    trials = [tuning.Result(c, time=1.0 + abs(c["a"] - 3) + abs(c["b"] - 7)) for c in space.configs()]
    return tuning.Results(trials, space=space, kernel_name="k", device_name="d", problem_size=1).save_cache("c.json.gz")


def test_replay(command, recorded):
    status, out, _ = command("--replay", recorded, "--budget", 40, "--seed", 3, "--json")
    assert (status, json.loads(out)) == (0, {"config": {"a": 3, "b": 7}, "time": 1.0, "evaluations": 40})


@pytest.mark.parametrize(
    "arguments, complaint",
    [
        ("", "name capture files"),
        ("x.json --replay c.json.gz", "not both"),
        ("--replay c.json.gz --budget 0", "at least one evaluation"),
        ("--replay c.json.gz -s best", "no strategy"),
        ("--replay c.json.gz --cache c.json.gz", "only read"),
        ("x.json -t soon", "not a time"),
        ("x.json -o absent", "no directory"),
        ("x.json -f -a", "choose one"),
        ("x.bin", "none of these is a capture"),
    ],
)
def test_bad_flags(command, recorded, arguments, complaint):
    status, out, errors = command(*arguments.split())
    assert (status, out) == (1, "") and complaint in errors

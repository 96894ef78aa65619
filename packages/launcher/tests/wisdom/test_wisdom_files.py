import json
import math
import os
import subprocess
import sys
import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from warpyard.core import ArtifactError, Config, Record, Space, StorageError
from warpyard.launcher import wisdom
from warpyard.launcher.wisdom import CaptureRule, WisdomResult, WisdomSettings, directories, selection

KEY = "ns::blur@float"


@pytest.fixture
def space():
    space = Space()
    space.restriction(space.tune("X", range(1, 9)) * space.tune("Y", [1, 2]) < 16)
    return space


def record(config, size, time=1.0, device="A", **environment):
    fields = {"config": config, "problem_size": size, "time": time}
    return json.dumps({**fields, "environment": {"device_name": device, **environment}})


def save(directory, *lines, **header):
    header = {"version": "1.0", "objective": "time", "tunable_parameters": ["X", "Y"], "key": KEY, **header}
    directory.mkdir(exist_ok=True)
    path = directory / "ns__blur_float.wisdom"
    path.write_text("\n".join([json.dumps(header), *lines]))
    return path


def best(directory, space, size, device="A", **options):
    config, result = wisdom.load_best_config(directory, KEY, space, device, size, **options)
    return config["X"], result


@settings(max_examples=60)
@given(
    st.lists(
        st.tuples(st.integers(1, 7), st.sampled_from("AB"), st.tuples(*[st.integers(1, 3)] * 2), st.integers(1, 3))
    ),
    st.tuples(*[st.integers(1, 3)] * 2),
)
def test_selection_is_by_class_then_volume_then_time_then_line(tmp_path_factory, space, rows, size):
    directory = tmp_path_factory.mktemp("wisdom")
    save(directory, *(record([x, 1], at, time, device) for x, device, at, time in rows))
    scores = [
        (2 if device != "A" else int(at != size), abs(math.prod(at) - math.prod(size)), time, line, x)
        for line, (x, device, at, time) in enumerate(rows)
    ]
    assert best(directory, space, size) == ((min(scores)[-1], min(scores)[0]) if rows else (1, WisdomResult.NotFound))


def test_volumes_do_not_wrap(tmp_path, space):
    save(tmp_path, record([2, 1], [2**16, 2**16]), record([3, 1], [1000]))
    assert best(tmp_path, space, 1) == (3, WisdomResult.ProblemSizeMismatch)


def test_records_outside_the_space_set_no_score(tmp_path, space):
    save(tmp_path, record([99, 1], [8], 0.1), record([8, 2], [8], 0.2), record([3.0, True], [9], 5.0))
    config, result = wisdom.load_best_config(tmp_path, KEY, space, "A", 8)
    assert (repr(dict(config)), result) == ("{'X': 3, 'Y': 1}", WisdomResult.ProblemSizeMismatch)


def test_the_same_architecture_is_preferred_among_other_devices(tmp_path, space):
    lines = record([2, 1], [8], 1, "B", compute_capability=80), record([3, 1], [999], 9, "C", compute_capability=90)
    save(tmp_path, *lines)
    assert best(tmp_path, space, 8, target="sm_90a") == (3, WisdomResult.DeviceMismatch)
    assert best(tmp_path, space, 999, target="sm_86") == (2, WisdomResult.DeviceMismatch)
    assert best(tmp_path, space, 999, "B", target="sm_90a") == (2, WisdomResult.ProblemSizeMismatch)


def test_axes_are_matched_on_a_log_scale():
    sizes = (4096, 16, 1), (32, 4096, 1), (1, 4096, 1)
    records = [Record(Config(X=at), size, 1.0, "A") for at, size in enumerate(sizes)]
    for by_volume, order in (True, [0, 2, 1]), (False, [1, 2, 0]):
        ranked = selection.rank([records], "A", None, (16, 4096, 1), by_volume)
        assert [found.config["X"] for found, _ in ranked] == order


def test_the_first_valid_file_is_used_even_if_empty(tmp_path, space, capsys):
    headers = [{"version": "2.0"}, {"key": "other"}, {"tunable_parameters": ["X", "Z"]}]
    for at, header in enumerate(headers):
        save(tmp_path / str(at), record([2, 1], [8]), **header)
    save(tmp_path / "empty")
    save(tmp_path / "partial", record([4], [8]), tunable_parameters=["X"])
    void = [tmp_path / name for name in ("absent", "0", "1", "2")]
    assert best([*void, tmp_path / "partial"], space, 8) == (4, WisdomResult.Ok)
    assert best([*void, tmp_path / "empty", tmp_path / "partial"], space, 8) == (1, WisdomResult.NotFound)
    assert capsys.readouterr().err.count("KERNEL_LAUNCHER [WARN]") == 4


def test_bad_lines_are_skipped_and_survive_a_rewrite(tmp_path, space, capsys):
    bad = ["{", "[" * 10**5, "7", record([1], [8]), record([[1], 1], [8]), record([1, 1], [8], math.nan)]
    bad += [record([1, 1], [-1]), record([1, 1], [8], 10**400), record([1, 1], [8], device=5)]
    path = save(tmp_path / "un café", "", "# note", " // note", *bad, record([5, 2], [8]))
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n") + b"\r\n# caf\xe9")
    assert best(path.parent, space, 8) == (5, WisdomResult.Ok)
    assert capsys.readouterr().err.count("skipping a bad record") == len(bad)
    wisdom.write_wisdom(path, KEY, ["X", "Y"], 9, [{"X": 1, "Y": 1, "time": 1.0}], {"device_name": "A"})
    assert all(line in path.read_bytes().split(b"\n") for line in [b"# caf\xe9", *map(str.encode, bad)])


def test_writing_replaces_or_merges_one_device_and_size(tmp_path):
    path = save(tmp_path, record([1, 1], [8], 1.0), record([2, 1], [8], 2.0), record([3, 1], [8], 9.0, "B"))
    before = path.read_bytes()

    def write(results, **options):
        wisdom.write_wisdom(tmp_path, KEY, {"Y": [], "X": []}, (8, 1), results, {"device_name": "A"}, **options)
        return [(found["config"]["X"], found["time"]) for found in wisdom.read_wisdom(tmp_path, KEY, ["X", "Y"])]

    results = [{"X": np.int64(1), "Y": 1, "time": np.float32(4)}, {"X": 5, "Y": 1, "time": 3.0}]
    results.append({"X": 6, "Y": 1, "time": "RuntimeFailedConfig"})
    assert write(results, merge_existing_results=True) == [(3, 9), (2, 2), (5, 3), (1, 4)]
    assert (tmp_path / f"{path.name}.backup").read_bytes() == before
    assert write(results, max_results=1) == write([]) == [(3, 9), (5, 3)]
    assert wisdom.read_wisdom(path)[1]["problem_size"] == [8, 1, 1]


def test_a_foreign_file_is_never_overwritten(tmp_path):
    before = save(tmp_path, record([1, 1], [8])).read_bytes()
    others = [("ns__blur_float", ["X", "Y"]), (KEY, ["X"]), (KEY, ["X", "Y", "Z"])]
    for at, (key, names) in enumerate([*others, ("k" * 999, ["X"])]):
        arguments = key, names, 8, [{"X": at, "Y": 1, "Z": 1, "time": 1.0}], {"device_name": "A"}
        if (key, names) in others:
            with pytest.raises(ArtifactError):
                wisdom.write_wisdom(tmp_path, *arguments)
        wisdom.write_wisdom(directories.file_to_write(tmp_path, key, names), *arguments)
        assert [found.config["X"] for found in directories.find([tmp_path], key, names).records] == [at]
    assert (tmp_path / "ns__blur_float.wisdom").read_bytes() == before
    assert wisdom.read_wisdom(tmp_path, "absent", error_if_missing=False) == []
    with pytest.raises(StorageError):
        wisdom.read_wisdom(tmp_path, "absent")


WRITER = """
import sys
from warpyard.launcher.wisdom import write_wisdom
for size in range(1, 10**6):
    write_wisdom(sys.argv[1], "k", ["X"], size, [{"X": size, "time": 1.0}], {"device_name": sys.argv[2]})
    print(size, flush=True)
"""


def test_eight_writers_killed_at_work_lose_no_finished_record(tmp_path, capsys):
    command = [sys.executable, "-c", WRITER.replace("10**6", "25"), tmp_path]
    writers = [subprocess.Popen([*command, str(n)], stdout=subprocess.PIPE, text=True) for n in range(8)]
    finished = set()
    for n, writer in enumerate(writers):
        finished.add((str(n), int(writer.stdout.readline())))
        if n % 2 == 0:
            time.sleep(n / 2000)
            writer.kill()
        assert wisdom.read_wisdom(tmp_path, "k")
    for n, writer in enumerate(writers):
        with writer:
            finished |= {(str(n), int(line)) for line in writer.stdout}
    assert [writer.returncode for writer in writers[1::2]] == [0] * 4
    stored = {(r["environment"]["device_name"], r["config"]["X"]) for r in wisdom.read_wisdom(tmp_path, "k")}
    assert finished <= stored and len(finished) >= 4 * 24 + 4
    assert not capsys.readouterr().err


def test_a_full_disk_leaves_the_old_file(tmp_path):
    limit = "import resource as r; r.setrlimit(r.RLIMIT_FSIZE, (1000, 1000))"
    done = subprocess.run([sys.executable, "-Bc", limit + WRITER, tmp_path, "A"], capture_output=True, text=True)
    assert "StorageError: cannot write" in done.stderr
    assert len(wisdom.read_wisdom(tmp_path, "k")) == len(done.stdout.split()) > 0


@pytest.fixture
def environment(monkeypatch):
    for name in [name for name in os.environ if name.startswith("KERNEL_LAUNCHER_")]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(wisdom.settings, "_global", None)

    def read(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(f"KERNEL_LAUNCHER_{name}", value)
        return wisdom.default_wisdom_settings()

    return read


def test_environment(environment, capsys):
    found = environment(CAPTURE="a*,b| c", TUNE="0", FORCE_TUNE="true", SKIP="3", DIR="d", WISDOM="x:y;z,")
    assert found.rules == [*(CaptureRule(p, False, 3) for p in ("a*", "b", " c")), CaptureRule("*", True, 3)]
    assert (list(map(str, found.wisdom_dirs)), str(found.capture_dir)) == ([".", "x", "y", "z"], "d")
    found = environment(CAPTURE_SKIP="-1", CAPTURE_DIR="e")
    assert (found.rules, str(found.capture_dir)) == ([], "e")
    assert "nothing will be captured" in capsys.readouterr().err


def test_global_settings(environment):
    wisdom.set_global_wisdom_directory("a")
    wisdom.append_global_wisdom_directory("b")
    wisdom.set_global_capture_directory("c")
    wisdom.add_global_capture_pattern("k*")
    assert repr(environment()) == repr(WisdomSettings(["a", "b"], "c", [CaptureRule("k*")]))


def test_capture_rules():
    rules = WisdomSettings(rules=[CaptureRule("a*", False, 1), CaptureRule("*b", True, 4)])
    asked = [("a", False), ("a", True), ("b", True), ("ab", True), ("A", False)]
    assert [rules.capture_skips(*question) for question in asked] == [1, None, 4, 1, None]
    assert CaptureRule("k[1]?*").matches("k[1]?x") and not CaptureRule("k[1]?").matches("k1x")
    assert not CaptureRule("*a" * 40 + "b").matches("a" * 400)


@given(st.text("ab*", max_size=6), st.text("ab", max_size=6))
def test_patterns_agree_with_fnmatch(pattern, key):
    from fnmatch import fnmatchcase

    assert CaptureRule(pattern).matches(key) == fnmatchcase(key, pattern)

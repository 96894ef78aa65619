import gzip
import json
import subprocess
import sys
from pathlib import Path

import pytest

from warpyard.core import ArtifactError, TuningError, WarpyardError
from warpyard.launcher import tuning
from warpyard.launcher.tuning import cache_reader

HEADER = """{
"device_name": "Some GPU", "kernel_name": "<b>blur$^", "problem_size": [64, 64],
"tune_params_keys": ["x", "mode"], "tune_params": {"x": [1, 2, 4], "mode": ["a", "é"]}, "objective": "time",
"cache": {"""
ENTRIES = """
"1,a": {"x": 1, "mode": "a", "time": 3.5, "times": [3.0, 4.0]},
"2,a": {"x": 2, "mode": "a", "time": "CompilationFailedConfig"},
"4,a": {"x": 4, "mode": "a", "__error__": "RuntimeFailedConfig"},
"1,é": {"x": 1, "mode": "é", "time": "InvalidConfig"},
"2,é": {"x": 2, "mode": "é", "time": 2}"""
CLOSED = HEADER + ENTRIES + "}\n}"
STATUSES = ["ok", "compile", "fault", "invalid", "ok"]


@pytest.fixture
def cache(tmp_path):
    path = tmp_path / "un café.json"
    path.write_text(CLOSED, "utf-8")
    return path


@pytest.mark.parametrize(
    "text",
    [CLOSED, "\ufeff" + CLOSED.replace("\n", "\r\n"), HEADER + ENTRIES + ",", HEADER + ENTRIES + ',\n"4,é": {"x": 4,'],
    ids=["closed", "windows", "interrupted", "torn"],
)
@pytest.mark.parametrize("name", ["c.json", "c.json.gz"])
def test_replaying_a_read_only_cache_leaves_it_unchanged(tmp_path, text, name):
    path, data = tmp_path / name, gzip.compress(text.encode()) if name.endswith("gz") else text.encode()
    path.write_bytes(data)
    path.chmod(0o444)
    before = path.stat().st_mtime_ns
    assert [trial.status for trial in tuning.read_cache(path).trials] == STATUSES
    results = tuning.replay(path, budget=10)
    assert (results.best.config, results.best.time, len(results.trials)) == ({"x": 2, "mode": "é"}, 2, 4)
    assert (path.read_bytes(), path.stat().st_mtime_ns, list(tmp_path.iterdir())) == (data, before, [path])


def test_a_file_cut_anywhere_keeps_its_whole_entries(cache):
    data = CLOSED.encode()
    for length in range(len(HEADER.encode()), len(data)):
        cache.write_bytes(data[:length])
        found = [trial.status for trial in tuning.read_cache(cache).trials]
        assert found == STATUSES[: len(found)] and len(found) >= data[:length].count(b"},\n")


@pytest.mark.parametrize("text", ["", "[1]", "{}", "[" * 10**5, CLOSED.replace('"x": 2, ', ""), "\x00\xff"], ids=len)
def test_other_files_are_refused(cache, text):
    cache.write_text(text)
    with pytest.raises(ArtifactError, match="not a Kernel Tuner cache"):
        tuning.replay(cache)


def test_missing_empty_and_oversized_caches(cache, tmp_path, monkeypatch):
    with pytest.raises(WarpyardError, match="cannot read"):
        tuning.replay(tmp_path / "absent")
    cache.write_text(HEADER + "}}", "utf-8")
    with pytest.raises(TuningError, match="no measured time"):
        tuning.replay(cache)
    monkeypatch.setattr(cache_reader, "MAX_BYTES", 10**4)
    (tmp_path / "bomb.gz").write_bytes(gzip.compress(b" " * 10**6))
    with pytest.raises(ArtifactError, match="unpacks to more than"):
        tuning.replay(tmp_path / "bomb.gz")


@pytest.mark.parametrize("name", ["out", "out.json.gz"])
def test_written_caches_read_back(cache, tmp_path, name):
    results = tuning.read_cache(cache)
    assert tuning.read_cache(results.save_cache(tmp_path / name)).trials == results.trials


def test_kernel_tuner_reads_our_cache(cache, tmp_path):
    util = pytest.importorskip("kernel_tuner.util")
    theirs = util.read_cache(str(tuning.read_cache(cache).save_cache(tmp_path / "out.json")), open_cache=False)
    assert theirs["cache"]["2,é"]["time"] == 2
    assert isinstance(theirs["cache"]["2,a"]["__error__"], util.CompilationFailedConfig)


def test_t4_follows_its_schema(cache, tmp_path):
    document = json.loads(tuning.read_cache(cache).save_t4(tmp_path / "t4.json").read_text())
    assert [r["invalidity"] for r in document["results"]] == ["correct", "compile", "runtime", "constraints", "correct"]
    assert document["results"][0]["measurements"] == [{"name": "time", "value": 3.5, "unit": "ms"}]
    package = Path(pytest.importorskip("kernel_tuner").__file__).parent
    schema = json.loads((package / "schema/T4/1.0.0/results-schema.json").read_text())
    pytest.importorskip("jsonschema").validate(document, schema)


def test_a_report_has_a_plot_and_keeps_names_as_text(cache, tmp_path):
    pytest.importorskip("matplotlib")
    page = tuning.read_cache(cache).save_report(tmp_path / "report.html").read_text()
    assert "data:image/png;base64,iVBOR" in page and "&lt;b&gt;blur" in page and "<b>" not in page
    with pytest.raises(WarpyardError, match=r"\.html"):
        tuning.read_cache(cache).save_report(tmp_path / "report.doc")


def test_an_exhaustive_search_imports_no_model(cache):
    code = "import sys, warpyard.launcher.tuning as t; t.replay(sys.argv[1]); sys.exit('sklearn' in sys.modules)"
    subprocess.run([sys.executable, "-c", code, cache], check=True)

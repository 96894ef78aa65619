"""Journals that were cut short or edited are resumed or refused, and never give a traceback."""

import contextlib
import copy
import functools
import json
import operator
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from warpyard import launcher
from warpyard.core import ArtifactError, WarpyardError
from warpyard.launcher import tuning
from warpyard.launcher.tuning import cache_file

pytestmark = pytest.mark.emulator

SOURCE = """#pragma kernel tune(a=1, 2, 3) problem_size(n) block_size(32) buffers(x[n])
__global__ void fill(int n, float* x) { if (threadIdx.x < n) x[threadIdx.x] = 1; }"""
ABSENT = object()
JUNK = [
    ABSENT,
    None,
    True,
    -1,
    0,
    7,
    10**400,
    1.5,
    float("nan"),
    float("inf"),
    "",
    "ok",
    "RuntimeFailedConfig",
    "\ud800",
]
JUNK += ["InvalidConfig", "\ud800", [], [None], [[1]], ["a", "a"], [1, 2, 3, 4], [10**400], {}, {"x": None}, {"x": 5}]


@functools.cache
def kernel():
    return launcher.PragmaKernel("fill", launcher.KernelSource("fill.cu", SOURCE))


def tune(cache, **options):
    x = np.zeros(9, "f")
    results = kernel().tune(9, x, cache=cache, isolate=False, **options)
    assert x.tolist() == [1] * 9
    return results


@pytest.fixture
def document():
    tune("run.json")
    found = json.loads(Path("run.json").read_text())
    for time, entry in enumerate(found["cache"].values(), 1):
        entry |= {"time": time, "times": [time]}
    return found


def places(value, path=()):
    members = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, member in members:
        yield (*path, key)
        yield from places(member, (*path, key))


def write_edited(document, edits):
    edited = copy.deepcopy(document)
    for (*path, last), value in edits:
        with contextlib.suppress(LookupError, TypeError):  # An earlier edit may have removed the place.
            parent = functools.reduce(operator.getitem, path, edited)
            if value is ABSENT:
                del parent[last]
            else:
                parent[last] = copy.deepcopy(value)
    Path("edited.json").write_text(json.dumps(edited))


def use_edited():
    with contextlib.suppress(WarpyardError):
        results = tuning.replay("edited.json")
        assert all(trial.time >= 0 for trial in results)
        json.dumps(results.to_json()), str(results).encode()
        results.save_t4("t4.json"), results.save_cache("copy.json")
    with contextlib.suppress(WarpyardError):
        str(tune("edited.json")).encode()


@pytest.mark.parametrize("padding", [b"", bytes(100)], ids=["killed", "power cut"])
@pytest.mark.parametrize("name", ["run.json", "run.json.gz"])
def test_a_journal_cut_anywhere_keeps_its_whole_entries(name, padding):
    path, results = Path(name), tune(name)
    pieces = [cache_file.open_text(results.with_trials([]))]
    pieces += [cache_file.entry_line(trial, ["a"]) for trial in results.trials]
    pieces = [cache_file.encoded(path, piece) for piece in pieces]
    data, ends = b"".join(pieces), np.cumsum(list(map(len, pieces)))
    for length in range(ends[0], ends[-1] + 1):
        path.write_bytes(data[:length] + padding)
        found = tuning.read_cache(path).trials
        assert found == results.trials[: len(found)] and len(found) >= sum(ends[1:] <= length)

    path.write_bytes(data[: ends[2] + 40] + padding)
    resumed = tune(name).trials
    assert [new == old for new, old in zip(resumed, results.trials, strict=True)] == [False, True, False]  # 0 led.
    assert tuning.read_cache(path).trials == resumed


def test_damage_within_a_gzipped_journal_is_refused_and_the_file_is_kept():
    tune("run.json.gz")
    data = bytearray(Path("run.json.gz").read_bytes())
    data[-6] ^= 1
    Path("run.json.gz").write_bytes(data)
    with pytest.raises(ArtifactError, match="CRC"):
        tune("run.json.gz")
    assert Path("run.json.gz").read_bytes() == data


def test_an_entry_marked_as_failed_does_not_win(document):
    write_edited(document, [(("cache", "1", "time"), "RuntimeFailedConfig"), (("cache", "2", "time"), ABSENT)])
    assert [trial.config["a"] for trial in tuning.replay("edited.json")] == [3]


def test_a_refusal_names_the_entry(document):
    write_edited(document, [(("cache", "2", "warpyard", "unwritten"), None)])
    with pytest.raises(ArtifactError, match="entry '2', unwritten must map names to counts"):
        tune("edited.json")


def test_a_few_edits_give_no_traceback(document):
    @settings(max_examples=80)
    @given(st.lists(st.tuples(st.sampled_from(list(places(document))), st.sampled_from(JUNK)), min_size=1, max_size=3))
    def check(edits):
        write_edited(document, edits)
        use_edited()

    check()


@pytest.mark.full
def test_no_single_edit_gives_a_traceback(document):
    for place in places(document):
        for value in JUNK:
            write_edited(document, [(place, value)])
            use_edited()

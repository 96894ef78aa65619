import dataclasses
import os
import subprocess
import sys
import time

import numpy as np
import pytest

from warpyard import launcher
from warpyard.core import Argument, CompileError, Field, TuningError, WarpyardError
from warpyard.launcher import tuning
from warpyard.launcher.tuning.bench import worker

N = 100
X = np.random.default_rng(0).standard_normal(N).astype("f")


def arguments(out=None):
    return N, launcher.to_device(X), launcher.to_device(np.zeros(N, "f") if out is None else out)


def reference(n, x, out):
    return 2 * x + 1


def statuses(results):
    return {trial.config["MODE"]: trial.status for trial in results.trials}


def kernel(text, problem_size=1, **tunables):
    builder = launcher.KernelBuilder("k", launcher.KernelSource("k.cu", text))
    for name, values in tunables.items():
        builder.tune_define(name, values)
    return launcher.WisdomKernel(builder.problem_size(problem_size).block_size(32))


@pytest.mark.parametrize("check", [reference, None], ids=["reference", "majority"])
def test_bad_candidates_are_recorded_and_passed_over(axpy, check):
    bad = {"wrong": "wrong", "partial": "wrong", "wild": "fault", "overrun": "fault", "scribble": "fault"}
    bad["broken"] = "compile"
    k, (n, x, out) = axpy(*bad, "slow", "fast", "right"), arguments()
    results = k.tune(n, x, out, reference=check)
    assert statuses(results) == {**bad, "slow": "ok", "fast": "ok", "right": "ok"}
    assert results.checked_against == ("reference" if check else "majority")
    assert "does not compile" in results.trials[5].message
    assert check is None or "1 of 100 elements of out differ, first [50]" in results.trials[0].message
    np.testing.assert_array_equal(x.numpy(), X)
    np.testing.assert_array_equal(out.numpy(), 2 * X + 1)
    assert k.variant(n, x, out).config == results[0].config
    if x.device is None:
        assert [result.time for result in results] == [None] * 3 and os.listdir() == []
    else:
        assert [result.config["MODE"] for result in results] == ["fast", "right", "slow"]
        assert launcher.read_wisdom(results.wisdom)[0]["config"] == {"MODE": "fast"}


@pytest.mark.parametrize("check", [reference, None], ids=["reference", "majority"])
def test_half_writing_shows_even_if_the_output_is_already_right(axpy, check):
    results = axpy("partial", "right").tune(*arguments(2 * X + 1), reference=check)
    assert statuses(results) == {"partial": "wrong", "right": "ok"}
    assert "skips 50 elements of out" in results.failures[0].message


def test_a_hang_is_ended(axpy):
    results = axpy("right", "hang", "fast").tune(*arguments(), timeout=4)
    assert statuses(results) == {"right": "ok", "hang": "timeout", "fast": "ok"}


@pytest.mark.parametrize("explicit", [True, False])
def test_the_callers_data_changes_once(explicit, monkeypatch):
    k = kernel("__global__ void k(float* x) { x[threadIdx.x] += 1 + 0 * A; }", A=[1, 2, 3])
    x = launcher.zeros(32, "float32")
    if explicit:
        assert len(k.tune(x, reference=np.ones(32))) == 3
    else:
        monkeypatch.setenv("WARPYARD_TUNE", "1")
        k(x)
    np.testing.assert_array_equal(x.numpy(), 1)


def test_first_call_tuning_happens_once_and_avoids_a_wrong_default(axpy, monkeypatch):
    monkeypatch.setenv("WARPYARD_TUNE", "1")
    k, (n, x, out) = axpy("wrong", "right", "fast"), arguments()
    with pytest.warns(RuntimeWarning, match="passed over"):
        k(n, x, out)
    np.testing.assert_array_equal(out.numpy(), 2 * X + 1)
    assert os.listdir() == []
    monkeypatch.setattr(tuning, "tune", None)
    k(n, x, out)
    if x.device is not None:
        assert axpy("wrong", "right", "fast").variant(n, x, out).config == {"MODE": "fast"}


def test_first_call_tuning_gives_way_to_a_plain_launch(axpy, monkeypatch):
    monkeypatch.setenv("WARPYARD_TUNE", "1")
    with pytest.raises(CompileError, match="no such thing"):
        axpy("a", "b", text="#error no such thing\n" + axpy.text)(*arguments())
    worker._pool.dismiss_all()
    monkeypatch.setattr(sys, "executable", "/bin/false")
    n, x, out = arguments()
    with pytest.warns(RuntimeWarning, match="runs untuned: the tuner's worker did not start"):
        axpy("right", "fast")(n, x, out)
    np.testing.assert_array_equal(out.numpy(), 2 * X + 1)


def in_place(n, x, out):
    out[:] = 2 * x.numpy() + 1


@pytest.mark.parametrize(
    "given",
    [in_place, 2 * X.astype("d") + 1, {"out": 2 * X + 1}, [None, None, 2 * X + 1], lambda n, x, out: (2 * x + 1,), ...],
    ids=["in place", "array", "dict", "per argument", "per output", "kernel"],
)
def test_forms_of_reference(axpy, given):
    results = axpy("wrong", "right").tune(*arguments(), reference=axpy("right") if given is ... else given)
    assert statuses(results) == {"wrong": "wrong", "right": "ok"}


def test_one_reference_array_describes_the_array_that_changes():
    k = kernel("__global__ void k(float* out, float* x) { out[threadIdx.x] = x[threadIdx.x] * A; }", A=[0, 1, 2])
    results = k.tune(launcher.zeros(32), launcher.to_device(X[:32]), reference=lambda out, x: 2 * x)
    assert [result.config["A"] for result in results] == [2]


def test_torch_tensors_reach_the_reference_as_tensors(axpy):
    torch = pytest.importorskip("torch")
    x = torch.tensor(X, device="cpu" if launcher.devices.named().is_emulator else "cuda")
    results = axpy("wrong", "right").tune(N, x, torch.empty_like(x), reference=lambda n, x, out: x.double().mul_(2) + 1)
    assert statuses(results) == {"wrong": "wrong", "right": "ok"}


@pytest.mark.parametrize(
    "options, complaint",
    [
        ({"reference": X[:7]}, "has shape"),
        ({"reference": {"y": X}}, "describes 'y'"),
        ({"reference": (X, X)}, "gives 2 values"),
        ({"reference": "yes"}, "not an array of numbers"),
        ({"reference": X, "verify": False}, "verify=False"),
        ({"budget": 0}, "at least one"),
        ({"rtol": -1}, "rtol must be"),
        ({"bugdet": 3}, "no argument bugdet"),
        ({"report": "absent/report.html"}, "cannot write|Matplotlib"),
    ],
)
def test_bad_options_change_nothing(axpy, options, complaint):
    n, x, out = arguments()
    with pytest.raises(WarpyardError, match=complaint):
        axpy("right", "fast").tune(n, x, out, **options)
    assert not out.numpy().any()


def test_tolerances_ties_and_verify(axpy):
    k = axpy("right", "wrong")
    with pytest.raises(TuningError, match="none has a majority"):
        k.tune(*arguments())
    with pytest.raises(TuningError, match="none of the 2 candidates") as caught:
        k.tune(*arguments(), reference=X)
    assert len(caught.value.results.failures) == 2
    assert len(k.tune(*arguments(), atol=0.011, rtol=0)) == 2
    assert len(k.tune(*arguments(), atol=0.009, rtol=0, reference=reference)) == 1
    unchecked = k.tune(*arguments(), verify=False)
    assert (len(unchecked), unchecked.checked_against) == (2, "nothing")


def test_a_late_majority_is_found():
    k = kernel("__global__ void k(int* x) { x[threadIdx.x] = A < 8 ? A : 99; }", A=range(11))
    assert {result.config["A"] for result in k.tune(launcher.zeros(32, "int32"))} == {8, 9, 10}


def test_aliasing_is_kept():
    text = """__global__ void k(float* a, float* b) {
        if (threadIdx.x == 0) { float early = a[1]; b[0] = 5; a[0] = A ? ((volatile float*)a)[1] : early; }
    }"""
    whole = launcher.zeros(4, "float32")
    tail = launcher.Array(3, "float32", None, whole.address + 4, device=whole.device, owner=whole)
    results = kernel(text, A=[0, 1]).tune(whole, tail, reference={"a": [5, 5, 0, 0]})
    assert [result.config["A"] for result in results] == [1]


def test_an_output_that_is_read_or_partly_written_is_no_fault():
    text = """__global__ void k(float* x) {
        int i = threadIdx.x;
        if (A) x[i] = fmaxf(x[i], 0); else if (x[i] < 0) x[i] = 0;
    }"""
    expected = np.concatenate([np.maximum(X[:32], 0), X[32:]])
    assert len(kernel(text, A=[0, 1]).tune(launcher.to_device(X), reference=expected)) == 2


def test_arrays_within_a_struct_are_copied_too():
    text = "struct P { int n; float* x; }; __global__ void k(P p) { p.x[threadIdx.x] += p.n + (A == 2); }"
    x = launcher.zeros(32, "float32")
    struct = Argument("p", "struct", size=16, fields=(Field("n", "int32", 0), Field("x", "pointer", 8)))
    k = launcher.load(dataclasses.replace(kernel(text, A=[0, 1, 2]).build(bytes(16)), signature=(struct,)))
    assert {result.config["A"] for result in k.tune({"n": 3, "x": x})} == {0, 1}
    np.testing.assert_array_equal(x.numpy(), 3)


def test_tuning_in_the_callers_process(axpy, monkeypatch):
    monkeypatch.setattr(worker._pool, "take", None)
    results = axpy("overrun", "right").tune(*arguments(), isolate=False)
    assert statuses(results) == {"overrun": "fault", "right": "ok"}


def test_budgets_pins_and_progress():
    k, seen = kernel("__global__ void k(int* x) { *x = 1; }", A=[1, 2], B=range(10**4)), []
    x = launcher.zeros(1, "int32")
    results = k.using(config={"A": 2}).tune(x, budget=3, progress=seen.append)
    assert [trial.config for trial in results.trials] == [result.config for result in seen]
    assert [trial.config["A"] for trial in results.trials] == [2, 2, 2]
    assert [trial.config for trial in k.tune(x, budget=1e-6).trials] == [{"A": 1, "B": 0}]


@pytest.mark.parametrize("cache", [None, "run.json", "run.json.gz"])
def test_an_interrupted_run_resumes(axpy, monkeypatch, cache):
    measured, measure = [], worker.Worker.measure

    def watched(self, request):
        if not request.final:
            measured.append(request.variant.config["MODE"])
        if measured == ["right", "overrun", "slow"]:
            raise KeyboardInterrupt
        return measure(self, request)

    monkeypatch.setattr(worker.Worker, "measure", watched)
    modes = "right", "overrun", "slow", "wrong"
    with pytest.raises(KeyboardInterrupt):
        axpy(*modes).tune(*arguments(), cache=cache)
    results = axpy(*modes).tune(*arguments(), cache=cache)
    assert measured[3:] == ["slow", "wrong"]
    assert statuses(results) == {"right": "ok", "overrun": "fault", "slow": "ok", "wrong": "wrong"}
    if cache:
        assert statuses(tuning.read_cache(cache)) == statuses(results)
        with pytest.raises(TuningError, match="name another file"):
            axpy(*modes).tune(N - 1, *arguments()[1:], cache=cache)
    fixed = axpy("right", "overrun", text=axpy.text.replace("out[n] = 1", "{}"))
    assert fixed.tune(*arguments(), cache=cache).failures == []


def test_a_worker_killed_from_outside_is_replaced(axpy, monkeypatch):
    started, take = [], worker._pool.take
    monkeypatch.setattr(worker._pool, "take", lambda: started.append(take()) or started[-1])
    results = axpy("right", "fast").tune(*arguments(), progress=lambda _: started[0].process.kill())
    assert (len(results), len(started)) == (2, 2)


KILLED = """
from warpyard import launcher
from warpyard.launcher.tuning.bench import worker
take = worker._pool.take
worker._pool.take = lambda: (child := take(), print(child.process.pid, flush=True))[0]
text = "__global__ void k(int* x) { while (A == 2 && atomicAdd(x, 2) % 2 == 0) {} }"
builder = launcher.KernelBuilder("k", launcher.KernelSource("k.cu", text))
builder.tune_define("A", [0, 1, 2])
k = launcher.WisdomKernel(builder.problem_size(1))
k.tune(launcher.zeros(1, "int32"), cache="run", progress=lambda result: print(result.config, flush=True))
"""


def test_a_killed_run_keeps_its_results_and_leaves_no_worker():
    with subprocess.Popen([sys.executable, "-c", KILLED], stdout=subprocess.PIPE, text=True) as run:
        pid, *reported = (run.stdout.readline().strip() for _ in range(3))
        time.sleep(0.5)
        run.kill()
    assert [str(trial.config) for trial in tuning.read_cache("run").trials] == reported == ["A=0", "A=1"]
    for _ in range(300):
        if subprocess.run(["grep", "-qs", "warpyard", f"/proc/{pid}/cmdline"]).returncode:
            return
        time.sleep(0.1)
    pytest.fail("the worker outlived its parent")

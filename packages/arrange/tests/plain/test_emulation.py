"""`emulate_triton`, and the pytest plugin: unchanged Triton programs on host tensors."""

import importlib.util
import os
import subprocess
import sys

import pytest
import triton
import triton.language as tl

from warpyard.arrange import emulate_triton
from warpyard.core import CompileError, DeviceError, UnsupportedError

torch = pytest.importorskip("torch")


@pytest.fixture(autouse=True)
def checked(monkeypatch):
    monkeypatch.setenv("WARPYARD_CHECK", "1")
    monkeypatch.delenv("WARPYARD_TUNE", raising=False)


@triton.jit
def scale(x, out, n, by, BLOCK: tl.constexpr):
    tl.static_assert(BLOCK >= 32, "too small")
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at, at < n) * by, at < n)


def grid(meta):
    return (triton.cdiv(meta["n"], meta["BLOCK"]),)


def test_an_autograd_function_runs_and_triton_is_left_as_it_was():
    class Triple(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            out = torch.empty_like(x)
            with torch.cuda.device(x.device):
                scale[grid](x, out, x.numel(), 3.0, BLOCK=32, num_warps=1)
            return out

        @staticmethod
        def backward(context, gradient):
            return Triple.forward(context, gradient.contiguous())

    x, before = torch.arange(50.0, requires_grad=True), (triton.JITFunction.run, torch.cuda.device)
    with emulate_triton():
        y = Triple.apply(x)
        y.square().sum().backward()
    assert torch.equal(y, 3 * x) and torch.equal(x.grad, 18 * x)
    assert (triton.JITFunction.run, torch.cuda.device) == before


@pytest.mark.parametrize("tune, launches", [("0", 1), ("1", 3)])
def test_an_autotuner_takes_what_compiles_and_forgets_it(tune, launches, monkeypatch, tmp_path):
    @triton.heuristics({"STEP": lambda args: args["BLOCK"] // 32})
    @triton.jit
    def count(runs, out, BLOCK: tl.constexpr, STEP: tl.constexpr):
        tl.static_assert(BLOCK >= 32)
        tl.atomic_add(runs, 1)
        tl.store(out, STEP)

    monkeypatch.setenv("WARPYARD_TUNE", tune)
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    configs = [triton.Config({"BLOCK": size}) for size in (16, 64, 128)]
    kernel, runs, out = triton.autotune(configs, key=[], cache_results=True)(count), *torch.zeros(2, 1)
    with emulate_triton():
        kernel[(1,)](runs, out)
    assert (runs.item(), out.item(), kernel.best_config) == (launches, 2, configs[1])
    assert not kernel.cache and not list(tmp_path.rglob("*.autotune.json"))


@pytest.mark.parametrize("target, number, processors", [("sm_80", 80, 108), ("sm_90", 90, 132)])
def test_libraries_learn_the_target(target, number, processors):
    x = torch.ones(4)
    with emulate_triton(target):
        active = triton.runtime.driver.active
        assert (active.get_current_target().backend, active.get_current_target().arch) == ("cuda", number)
        assert active.utils.get_device_properties(active.get_current_device())["multiprocessor_count"] == processors
        assert active.get_active_torch_device() == x.device
        assert torch.cuda.get_device_properties(x.device).multi_processor_count == processors
        assert torch.cuda.get_device_capability(x.device) == divmod(number, 10)
        assert f".target sm_{number}" in scale[(1,)](x, x, 4, 2, 32).asm["ptx"]
        with pytest.raises(UnsupportedError, match="measures no time"):
            triton.testing.do_bench(lambda: None)


def test_warmup_gives_a_kernel_that_launches():
    x = torch.ones(40)
    with emulate_triton():
        compiled = scale.warmup(torch.float32, x, 40, 2.0, BLOCK=32, num_warps=2, grid=(1,))
        assert compiled.n_regs > 0 and compiled.metadata.num_warps == 2 and (x == 1).all()
        compiled[(2, 1, 1)](x, x, 40, 2.0, 32)
    assert (x == 2).all()


def test_a_launch_leaves_version_counters_alone_as_tritons_does():
    x = torch.ones(4)
    with emulate_triton():
        scale[(1,)](x, x, 4, 2.0, 32)
    assert (x.tolist(), x._version) == ([2] * 4, 0)


def test_a_table_of_addresses_leads_to_its_tensors():
    @triton.jit
    def fill(table):
        tl.store(tl.load(table + tl.program_id(0)).to(tl.pointer_type(tl.float32)) + tl.arange(0, 4), 5.0)

    tensors = [torch.zeros(4), torch.zeros(4)]
    with emulate_triton():
        fill[(2,)](torch.tensor([each.data_ptr() for each in tensors]))
    assert torch.cat(tensors).tolist() == [5] * 8


def test_a_reinterpreted_tensor():
    x, out = torch.tensor([1.5, -2]).view(torch.int32), torch.zeros(2)
    with emulate_triton():
        scale[(1,)](triton.reinterpret(x, tl.float32), out, 2, 2, 32)
    assert out.tolist() == [3, -4]


BUGS = """\
import triton
import triton.language as tl
@triton.jit
def read(x):
    return tl.sum(tl.load(x + tl.arange(0, 64)))  # Déborde.
@triton.jit
def overrun(x):
    tl.store(x, read(x))
@triton.jit
def race(x):
    tl.store(x, tl.load(x) + 1)
@triton.jit
def claim(x):
    assert tl.load(x) < 0, "negative"
"""


@pytest.mark.parametrize("name, programs, words", [("overrun", 1, ":5"), ("race", 2, ":11"), ("claim", 1, ":14")])
def test_faults_name_the_users_line(name, programs, words, tmp_path):
    path = tmp_path / "mes noyaux é.py"
    path.write_text(BUGS, encoding="utf-8-sig", newline="\r\n")
    spec = importlib.util.spec_from_file_location("bugs", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    with emulate_triton(), pytest.raises(DeviceError, match=f"at .*mes noyaux é.py{words}"):
        getattr(module, name)[(programs,)](torch.ones(40))


def test_errors_are_tritons_own_as_well():
    x = torch.ones(4)
    with emulate_triton(), pytest.raises(triton.CompilationError, match=r"test_emulation.py:\d+.*too small") as caught:
        scale[(1,)](x, x, 4, 2, 16)
    assert isinstance(caught.value, CompileError)


SUITE = """
import torch, triton, triton.language as tl
from conftest import ARCH

@triton.jit
def fill(x):
    tl.store(x + tl.arange(0, 8), tl.program_id(0))

def test_right():
    fill[(1,)](x := torch.ones(8))
    assert ARCH == 80 and torch.cuda.get_device_capability("cpu") == (8, 0) and not x.any()

def test_racy():
    fill[(2,)](torch.ones(8))
"""


def test_the_plugin_turns_the_emulator_and_the_checker_on(tmp_path):
    (tmp_path / "conftest.py").write_text(
        "import triton\nARCH = triton.runtime.driver.active.get_current_target().arch"
    )
    (tmp_path / "test_suite.py").write_text(SUITE)
    command = [sys.executable, "-m", "pytest", "--warpyard", "--warpyard-target", "sm_80"]
    environment = os.environ | {"WARPYARD_CHECK": "0", "TRITON_INTERPRET": "1"}
    report = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True).stdout
    assert "1 failed, 1 passed" in report and "FAILED test_suite.py::test_racy" in report, report
    assert "test_suite.py:7" in report

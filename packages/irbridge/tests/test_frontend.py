import json

import llvmlite.binding as llvm
import numpy as np
import pytest
from typer.testing import CliRunner

from warpyard import launcher
from warpyard.irbridge.frontend import FRONTEND
from warpyard.launcher.cli import application

SOURCE = """#include <warpyard.h>
#pragma kernel tune(BLOCK = 32, 64) problem_size(n) block_size(BLOCK) buffers(x[n]) restriction(n % 2 == 0)
void kernel_scale(T *x, int n) { if (wy_global_x() < n) x[wy_global_x()] *= FACTOR; }
void kernel_clear(T *x) { *x = 0; }
"""


@pytest.fixture
def command(clang, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "scale.c").write_text(SOURCE)
    return lambda *words: CliRunner().invoke(
        application(), ["compile", "scale.c", "-D", "T=float", "-D", "FACTOR=2.5", *words]
    )


def test_compile_to_an_artifact(command, run):
    result = command("-k", "kernel_scale", "--json")
    assert json.loads(result.stdout)["variants"] == 2
    assert list(run(launcher.load("scale.wyk"), np.float32([2, 4]), 2)[0]) == [5, 10]


def test_compile_to_code(command, tmp_path, run):
    for form in ("ptx", "cubin", "ll", "bc"):
        assert command("-o", f"out.{form}").exit_code == 0
    assert (tmp_path / "out.cubin").read_bytes().startswith(b"\x7fELF")
    for module in (
        llvm.parse_bitcode((tmp_path / "out.bc").read_bytes()),
        llvm.parse_assembly((tmp_path / "out.ll").read_text()),
    ):
        assert str(module).count("ptx_kernel void @kernel_") == 2
    assert run(launcher.PtxKernel("kernel_clear", "out.ptx"), np.float32([1]), grid=1, block=1)[0] == 0


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ([], "has kernel_clear, kernel_scale; choose with --kernel"),
        (["--option", "speed=9"], "no option 'speed'"),
        (["--option", "flags=-Dkernel_clear=7", "-o", "out.ptx"], "does not compile"),
    ],
)
def test_a_failure_writes_nothing(words, complaint, command, tmp_path):
    result = command(*words)
    assert result.exit_code and complaint in " ".join(f"{result.output} {result.exception}".split())
    assert [path.name for path in tmp_path.iterdir()] == ["scale.c"]


def test_doctor_says_what_is_missing(monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("WARPYARD_RUSTC", raising=False)
    findings = {finding.subject: finding for finding in FRONTEND.diagnose()}
    assert findings["LLVM"].ok and findings["libdevice"].ok
    assert not findings["Rust"].ok and "rustup" in findings["Rust"].remedy

import runpy
import shutil
import subprocess
from pathlib import Path

import pytest

from warpyard import launcher
from warpyard.launcher import devices
from warpyard.launcher.toolchain import cuda_include_directories

EXAMPLES = Path(__file__).parents[4] / "examples" / "cuda"


def test_builder(capsys):
    runpy.run_path(str(EXAMPLES / "builder.py"))
    assert capsys.readouterr().out == "sum: 12497500\n"


@pytest.fixture
def compiled(tmp_path, monkeypatch):
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(EXAMPLES / "pragmas.py"))
    launcher.export_c(launcher.load("smooth.wyk").artifact, ".")
    flags = ["-Wall", "-Werror", "-I.", f"-I{cuda_include_directories()[0]}"]
    subprocess.run(["cc", "-c", *flags, EXAMPLES / "main.c", "smooth.c"], check=True)
    return ["main.o", "smooth.o"]


def test_the_c_program_needs_only_the_driver(compiled):
    driver = Path(__file__).parents[1] / "export" / "driver.c"
    command = ["cc", "-shared", "-fPIC", "-Wl,-z,defs", f"-I{cuda_include_directories()[0]}", "smooth.c", driver]
    assert subprocess.run(command).returncode == 0


@pytest.mark.gpu
def test_the_c_program_runs(compiled):
    devices.gpu(0)
    driver = next(word for word in Path("/proc/self/maps").read_text().split() if "/libcuda.so" in word)
    subprocess.run(["cc", *compiled, driver], check=True)
    assert subprocess.check_output(["./a.out"], text=True) == "0 4 4 5 6\n"

"""A child that is forked while another thread compiles can compile and launch too."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.emulator

PROGRAM = """
import faulthandler, itertools, os, sys, threading, time
import numpy as np
from warpyard import arrange, launcher

def cuda(number, x):
    source = launcher.KernelSource("k.cu", "__global__ void k(int* x) { *x = %d; }" % number)
    launcher.PragmaKernel("k", source).using(grid=1, block=1)(x)

def ptx(number, x):
    text = ".version 7.0 .target sm_80 .address_size 64 .entry k(.param .u64 x) {"
    text += ".reg .u64 %%x; ld.param.u64 %%x, [x]; st.global.u32 [%%x], %d; }" % number
    launcher.PtxKernel("k", text=text).using(grid=1, block=1)(x)

def fill(x, number):
    x = x + number

def triton(number, x):
    tensors = arrange.Tensor(1), arrange.Tensor(0, constexpr=True)
    arrange.make(lambda x, number: (x.tile((1,)), number), fill, tensors)(x, number)

def run(number):
    globals()[sys.argv[1]](number, x := np.zeros(1, "i"))
    assert x[0] == number

def keep_compiling():
    for number in itertools.takewhile(lambda _: not stop, itertools.count(100)):
        run(number)

stop, statuses = False, []
(thread := threading.Thread(target=keep_compiling)).start()
for number in range(1, 5):
    time.sleep(0.03 * number)
    if not (child := os.fork()):
        faulthandler.dump_traceback_later(60, exit=True)
        run(number)
        os._exit(0)
    statuses.append(os.waitpid(child, 0)[1])
stop = True
thread.join()
assert statuses == [0] * 4
"""


@pytest.mark.parametrize("compiler", ["cuda", "ptx", "triton"])
def test_a_fork_during_a_compile(compiler, tmp_path, monkeypatch):
    monkeypatch.setenv("WARPYARD_CACHE_DIR", str(tmp_path))
    (tmp_path / "program.py").write_text(PROGRAM)
    run = subprocess.run([sys.executable, tmp_path / "program.py", compiler], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr

"""The checker holds a kernel to its promise that a zeroed workspace is left zero."""

import numpy as np
import pytest

from warpyard import launcher
from warpyard.core import Argument, Artifact, Launch, Pointer, Scalar, Target, Variant, Workspace, expr
from warpyard.launcher import toolchain
from warpyard.launcher.emulator import KernelError

pytestmark = pytest.mark.emulator

MARK = """
extern "C" __global__ void mark(int* seen, char* scratch, char* first, char* second, int at) {
    *seen = 0;
    for (int i = 0; i < 7; i++) *seen += first[i] + second[i];
    *scratch = 1;
    if (at >= 0) (at < 7 ? first : second)[at % 7] = 5;
}"""


@pytest.fixture
def mark(monkeypatch):
    """Returns the sum that two zeroed workspaces of 7 bytes started with, and leaves their byte `at` set."""
    monkeypatch.setenv("WARPYARD_CHECK", "1")
    target = Target.parse("sm_80")
    compiled = toolchain.compile_cuda(MARK, target, entry="mark")
    params = [Pointer("seen"), Workspace(1), *[Workspace(7, zeroed=True)] * 2, Scalar("int32", expr.argument("at"))]
    variant = Variant(target, {}, "mark", compiled.ptx, compiled.cubin, Launch(1, 1, params=params))
    signature = [Argument("seen", "array", "int32"), Argument("at", "scalar", "int32")]
    kernel = launcher.load(Artifact("mark", "test", signature, [variant]))

    def launch(at):
        seen = np.full(1, -1, np.int32)
        kernel(seen, at)
        return seen.item()

    return launch


@pytest.mark.parametrize(("at", "place"), [(0, "byte 0 of .* 1"), (6, "byte 6 of .* 1"), (10, "byte 3 of .* 2")])
def test_a_byte_left_set_is_reported_and_spoils_no_later_launch(mark, at, place):
    assert mark(-1) == 0
    with pytest.raises(KernelError, match=f"mark left {place} set") as caught:
        mark(at)
    assert caught.value.kind == "workspace"
    assert mark(-1) == 0


def test_without_the_checker_it_reaches_the_next_launch_as_on_a_gpu(mark, monkeypatch):
    monkeypatch.delenv("WARPYARD_CHECK")
    assert [mark(3), mark(-1)] == [0, 5]
    monkeypatch.setenv("WARPYARD_CHECK", "1")
    with pytest.raises(KernelError, match="byte 3"):
        mark(-1)

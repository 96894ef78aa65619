"""Bugs that the emulator's checks must report, at the line of the application."""

import dataclasses
import inspect
import re

import numpy as np
import pytest

import warpyard.arrange.language as ntl
from warpyard.arrange import Tensor, make
from warpyard.arrange.catalogue import matrices, rows
from warpyard.launcher.emulator import KernelError

pytestmark = pytest.mark.emulator


def reads_past_the_end(x, out):
    out = ntl.load(x.source.data_ptr() + x.offsets(0))  # bug


def writes_before_the_start(x, out):
    ntl.store(out.source.data_ptr() + out.offsets(0) - 1, x, mask=out.offsets(0) < 100)  # bug


def misaligns_a_pointer(x, out):
    odd = x.source.data_ptr().to(ntl.pointer_type(ntl.int8)) + 1
    out = ntl.load(odd.to(ntl.pointer_type(ntl.float32)))  # bug


def masks_its_pointers(x, out):
    out = ntl.load(x.source.data_ptr() + x.offsets(0), mask=x.offsets(0) < x.source.shape[0]) + 1


def launch(application):
    memory = np.ones(1024, np.float32)
    kernel = make(lambda x, out: (x.tile((64,)), out.tile((64,))), application, (Tensor(1), Tensor(1)), num_warps=1)
    kernel(memory[256:356], memory[512:612])
    return memory[512]


@pytest.fixture(autouse=True)
def checks_on(monkeypatch):
    monkeypatch.setenv("WARPYARD_CHECK", "1")


@pytest.mark.parametrize(
    "application, kind",
    [
        (reads_past_the_end, "bounds"),
        (writes_before_the_start, "bounds"),
        (misaligns_a_pointer, "alignment"),
    ],
)
def test_the_bug_is_reported_at_its_line(application, kind):
    lines, first = inspect.getsourcelines(application)
    (line,) = [first + at for at, text in enumerate(lines) if "# bug" in text]
    with pytest.raises(KernelError, match=f"test_planted_bugs.py:{line}") as caught:
        launch(application)
    assert caught.value.kind == kind


def test_the_mended_kernel_passes():
    assert launch(masks_its_pointers) == 2


def matmul(**config):
    return lambda: matrices.make_matmul().using(config=config)


@pytest.mark.parametrize(
    "make_kernel, shapes, instruction, kind, file",
    [
        (rows.make_row_sum, [(2, 4096), (2,)], r"bar\.sync", ("race", "uninitialised"), "rows.py"),
        (rows.make_row_sum, [(2, 4096), (2,)], r"st\.shared", ("uninitialised",), "rows.py"),
        (matmul(tensor_maps=0), [(128, 128)] * 3, r"cp\.async\.wait_group", ("async",), "matrices.py"),
        (matmul(tensor_maps=1), [(128, 128)] * 3, r"mbarrier\.try_wait", ("async",), "matrices.py"),
    ],
)
def test_an_instruction_taken_out_of_a_right_kernel_is_missed(make_kernel, shapes, instruction, kind, file):
    """An application cannot reach shared memory, so these bugs are planted in its PTX."""
    call = make_kernel().call(*(np.ones(shape, np.float16) for shape in shapes))
    variant = call.variant(call.space.complete(call.options.config or {}, call.device.attributes))
    call.launch(variant)
    broken, removed = re.subn(rf"^.*\b{instruction}.*(\n.*bra.*waitLoop.*)?$", "", variant.ptx, flags=re.MULTILINE)
    with pytest.raises(KernelError, match=rf"{file}:\d+") as caught:
        call.launch(dataclasses.replace(variant, ptx=broken, cubin=None))
    assert removed and caught.value.kind in kind

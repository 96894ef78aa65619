"""The emulator against a Hopper GPU: live where there is one, and everywhere against results recorded on one.

To record again, run this file on such a GPU with WARPYARD_RECORD set to the folder `recorded` beside it.
"""

import os
from pathlib import Path

import numpy as np
import pytest

from . import forms, handwritten
from .runners import KERNELS, Program, cuda_file, emulate, is_hopper, kernel_names, on_gpu

RECORDED = Path(__file__).parent / "recorded"
RECORDED_LANES, LIVE_LANES = 128, 4096


@pytest.fixture
def record():
    if not is_hopper():
        pytest.skip("needs a Hopper GPU")

    def save(name, arrays):
        if folder := os.environ.get("WARPYARD_RECORD"):
            np.savez_compressed(Path(folder) / f"{name}.npz", **arrays)

    return save


def compare_forms(family, program, theirs):
    operands, ours = emulate(program, check=True)
    problems = []
    for form, inputs, mine, other in zip(forms.FAMILIES[family], operands, ours, theirs, strict=True):
        lanes = forms.disagreements(form, mine, other)
        for lane in lanes[:: max(1, len(lanes) // 2)][:3]:
            given = ", ".join(f"{value:#x}" for value in inputs[lane, : len(form.kinds)])
            problems.append(f"{form.text} ({given}): {mine[lane]:#x}, GPU {other[lane]:#x}; {len(lanes)} such lanes")
    assert not problems, "\n".join(problems)


@pytest.mark.parametrize("family", forms.FAMILIES)
def test_instructions_match_the_recording(family):
    program = forms.program(forms.FAMILIES[family], RECORDED_LANES)
    compare_forms(family, program, np.load(RECORDED / f"{family}.npz")["results"])


@pytest.mark.gpu
@pytest.mark.parametrize("family", forms.FAMILIES)
def test_instructions_match_the_gpu(family, record):
    record(family, {"results": on_gpu(forms.program(forms.FAMILIES[family], RECORDED_LANES))[1]})
    program = forms.program(forms.FAMILIES[family], LIVE_LANES)
    compare_forms(family, program, on_gpu(program)[1])


@pytest.mark.parametrize("name", handwritten.PROGRAMS)
def test_handwritten_ptx_matches_the_recording(name):
    ours = emulate(handwritten.PROGRAMS[name](), check=True)[1]
    np.testing.assert_array_equal(ours.view(np.uint8), np.load(RECORDED / "handwritten.npz")[name])


@pytest.mark.gpu
def test_handwritten_ptx_matches_the_gpu(record):
    programs = {name: build() for name, build in handwritten.PROGRAMS.items()}
    theirs = {name: on_gpu(program)[1].view(np.uint8) for name, program in programs.items()}
    record("handwritten", theirs)
    assert [name for name in programs if emulate(programs[name])[1].tobytes() != theirs[name].tobytes()] == []


WHOLE = KERNELS / "whole.cu"
TRITON = ["matmul-80", "matmul-90", "tma_matmul-90", "attention-80", "attention-90", "sort_and_scan-90"]
COMPILED = kernel_names(WHOLE) + TRITON
# These are built on approximate instructions: the element type, and the relative and absolute error allowed.
INEXACT = {
    "libdevice_single": (np.float32, 4 * 2.0**-23, 0),
    "libdevice_double": (np.float64, 2 * 2.0**-52, 0),
    "attention-80": (np.float16, 2.0**-10, 2.0**-12),
    "attention-90": (np.float16, 2.0**-10, 2.0**-12),
}


def compiled_program(name):
    """The program, and the position of its result among its arrays."""
    if name in TRITON:
        pytest.importorskip("triton")
        from .triton_kernels import program

        return program(name[:-3], int(name[-2:])), 2
    arguments = [np.random.RandomState(0).randint(0, 2**32, 4096, np.uint32), np.zeros(1024, np.uint32)]
    return Program(cuda_file(WHOLE), arguments, (4,), (256,), entry=name, cooperative="grid_sync" in name), 1


def compare_compiled(name, ours, theirs):
    if name in INEXACT:
        dtype, relative, absolute = INEXACT[name]
        np.testing.assert_allclose(ours.view(dtype), theirs.view(dtype), relative, absolute, equal_nan=False)
    else:
        np.testing.assert_array_equal(ours.view(np.uint16), theirs.view(np.uint16))


@pytest.mark.parametrize("name", COMPILED)
def test_compiled_kernels_match_the_recording(name):
    program, result = compiled_program(name)
    for check in (False, True):
        compare_compiled(name, emulate(program, check=check)[result], np.load(RECORDED / f"{name}.npz")["result"])


@pytest.mark.gpu
@pytest.mark.parametrize("name", COMPILED)
def test_compiled_kernels_match_the_gpu(name, record):
    program, result = compiled_program(name)
    theirs = on_gpu(program)[result]
    record(name, {"result": theirs})
    compare_compiled(name, emulate(program)[result], theirs)


@pytest.mark.full
@pytest.mark.parametrize("name", kernel_names(WHOLE))
def test_unoptimised_kernels_match_the_recording(name):
    program, result = compiled_program(name)
    program.ptx = cuda_file(WHOLE, "-G")
    compare_compiled(name, emulate(program, check=True)[result], np.load(RECORDED / f"{name}.npz")["result"])

"""Blocks that hand partial sums to one another pass the checker, and fail it once their ordering is taken away."""

import runpy
from pathlib import Path

import numpy as np
import pytest

from warpyard.launcher.devices import emulated
from warpyard.launcher.emulator import KernelError, Module
from warpyard.tile_dsl import ops

pytestmark = pytest.mark.emulator
EXAMPLE = Path(__file__).parents[4] / "examples/tile_dsl/matmul_by_hand.py"


def quantized(a, b):
    weight = ops.quantize(b.T.copy(), "int4")
    return ops.quantized_matmul(a, weight), a.astype(np.float64) @ weight.dequantize().astype(np.float64).T


def split_k(a, b):
    c = np.zeros((len(a), b.shape[1]), np.float16)
    runpy.run_path(str(EXAMPLE))["SplitK"]()(*c.shape, len(b), a, b, c)
    return c, a.astype(np.float64) @ b.astype(np.float64)


@pytest.mark.parametrize("multiply, m, k", [(quantized, 130, 4096), (split_k, 16, 192)])
@pytest.mark.parametrize("removed", [None, ".release.gpu", ".acquire.gpu"])
def test_a_join_needs_both_of_its_fences(multiply, m, k, removed, monkeypatch):
    random = np.random.default_rng(0)
    a, b = (random.standard_normal(shape).astype(np.float16) for shape in [(m, k), (k, 64)])
    if removed is None:
        result, expected = multiply(a, b)
        assert np.linalg.norm(result - expected) < 2e-3 * np.linalg.norm(expected)
        return
    monkeypatch.setattr(emulated, "_module", lambda ptx: Module(ptx.replace(removed, ".relaxed.gpu")))
    with pytest.raises(KernelError, match="global memory at offset .* of workspace, in a race"):
        multiply(a, b)


@pytest.mark.parametrize("plain", ["st", "ld"])
def test_a_join_with_no_counter_needs_accesses_that_may_race(plain, monkeypatch):
    random = np.random.default_rng(0)
    a, b = (random.standard_normal(shape).astype(np.float16) for shape in [(5, 4096), (4096, 64)])
    monkeypatch.setattr(emulated, "_module", lambda ptx: Module(ptx.replace(f"{plain}.relaxed.gpu", plain)))
    with pytest.raises(KernelError, match="global memory at offset .* of workspace, in a race"):
        quantized(a, b)


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
@pytest.mark.parametrize("m", [1, 13])
def test_partial_sums_that_are_zero_are_not_waited_for(target, m, monkeypatch):
    monkeypatch.setenv("WARPYARD_TARGET", target)
    random = np.random.default_rng(0)
    a, b = (random.standard_normal(shape).astype(np.float16) for shape in [(m, 4096), (4096, 64)])
    for columns in (4096, 0, 700):
        result, expected = quantized(a * (np.arange(4096) < columns), b)
        assert np.linalg.norm(result - expected) <= 2e-3 * np.linalg.norm(expected)

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from warpyard import irbridge, launcher
from warpyard.core import ArgumentError

EXAMPLES = Path(__file__).parents[3] / "examples/irbridge"


def saxpy(rng):
    x, y = rng.standard_normal((2, 2500), np.float32)
    return (2500, 1.5, x, y), 1.5 * x.astype(float) + y


def total(rng):
    x = rng.random(9001, np.float32)
    return (9001, x, np.float32([2])), [2 + x.astype(float).sum()]


def histogram(rng):
    data = rng.integers(0, 256, 9001, np.uint8)
    return (9001, data, np.ones(256, np.uint32)), 1 + np.bincount(data, minlength=256)


def matmul(rng):
    a, b = rng.random((37, 45), np.float32), rng.random((45, 34), np.float32)
    return (37, 34, 45, a, b, np.full((37, 34), np.nan, np.float32)), a.astype(float) @ b


def softmax(rng):
    x = 100 + 3 * rng.standard_normal((3, 1100), np.float32)
    powers = np.exp(x.astype(float) - x.max(1, keepdims=True))
    return (3, 1100, x, np.full_like(x, np.nan)), powers / powers.sum(1, keepdims=True)


CASES = {"saxpy": saxpy, "sum": total, "histogram": histogram, "matmul": matmul, "softmax": softmax}


@pytest.mark.parametrize("name", CASES)
def test_each_example_matches_numpy(name, suffix, run, rng):
    args, expected = CASES[name](rng)
    kernel = irbridge.kernel(f"kernel_{name}", EXAMPLES / f"kernels.{suffix}")
    np.testing.assert_allclose(run(kernel, *args)[-1], expected, rtol=1e-5)


@pytest.mark.parametrize("name", [pytest.param(n, marks=[] if n == "softmax" else pytest.mark.full) for n in CASES])
def test_the_tuner_finds_every_configuration_right(name, suffix, rng, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    args, _ = CASES[name](rng)
    kernel = irbridge.kernel(f"kernel_{name}", EXAMPLES / f"kernels.{suffix}")
    results = kernel.tune(*[launcher.to_device(a) if isinstance(a, np.ndarray) else a for a in args])
    assert len(results) == kernel.source.directives.space.size >= 4
    assert all(result.ok for result in results)


@pytest.mark.parametrize("config", [{"HEIGHT": 64, "WIDTH": 128}, {"HEIGHT": 128, "WIDTH": 64}])
def test_tensor_core_matmul(config, clang, run, rng):
    a, b = (rng.standard_normal((rows, 72)).astype(np.float16) for rows in (131, 67))
    kernel = irbridge.kernel("kernel_matmul_f16", EXAMPLES / "tensor_core.c")
    c = run(kernel, 131, 67, 72, a, b, np.full((131, 67), np.nan, np.float32), config=config)[-1]
    np.testing.assert_allclose(c, a.astype(float) @ b.T.astype(float), atol=1e-4)
    with pytest.raises(ArgumentError, match="k % 8"):
        run(kernel, 1, 1, 4, a, b, c)


def test_the_example_script_runs(needs, tmp_path):
    for name in ("a.c", "a.rs", "a.zig"):
        needs(name)
    done = subprocess.run([sys.executable, EXAMPLES / "run.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("right") == 4

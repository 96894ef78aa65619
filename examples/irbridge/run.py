"""Runs the softmax of each language, then saves one as an artifact and runs that on another size."""

import tempfile
from pathlib import Path

import numpy as np

from warpyard import irbridge, launcher

HERE = Path(__file__).parent


def check(label: str, softmax: launcher.Kernel, rows: int, columns: int) -> None:
    x = np.random.default_rng(0).standard_normal((rows, columns), np.float32)
    y = launcher.empty(x.shape, "float32")
    softmax(rows, columns, launcher.to_device(x), y)
    np.testing.assert_allclose(y.numpy(), np.exp(x) / np.exp(x).sum(1, keepdims=True), rtol=1e-5)
    print(f"{label}: right")


for file in ("kernels.c", "kernels.rs", "kernels.zig"):
    check(file, irbridge.kernel("kernel_softmax", HERE / file), 4, 1000)

with tempfile.TemporaryDirectory() as folder:
    kernel = irbridge.kernel("kernel_softmax", HERE / "kernels.c")
    array = launcher.ArraySpec((4, 1000), "float32")
    path = kernel.build(4, 1000, array, array).save(Path(folder) / "softmax.wyk")
    check(path.name, launcher.load(path), 3, 77)

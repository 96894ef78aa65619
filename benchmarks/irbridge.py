"""The example kernels in C, Rust and Zig against the same algorithms in CUDA C++, and the time of a first build.

python benchmarks/irbridge.py build FOLDER    needs the compilers, and no GPU
python benchmarks/irbridge.py run FOLDER      needs a GPU, and no compiler
python benchmarks/irbridge.py first-build     needs clang or the ziglang wheel
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from warpyard import irbridge, launcher

HERE = Path(__file__).parent
EXAMPLES = HERE.parent / "examples/irbridge"
LANGUAGES = {"c": "C", "rs": "Rust", "zig": "Zig"}
SAMPLED_ROWS = slice(None, None, 61)

Problem = tuple[tuple[Any, ...], np.ndarray]
"""The arguments, of which the last is the output, and what it should hold; of a matrix, the sampled rows."""


def saxpy(rng: np.random.Generator) -> Problem:
    x, y = rng.random((2, 1 << 25), np.float32)
    return (x.size, 1.5, x, y), 1.5 * x.astype(float) + y


def total(rng: np.random.Generator) -> Problem:
    x = rng.random(1 << 26, np.float32)
    return (x.size, x, np.zeros(1, np.float32)), x.sum(dtype=float, keepdims=True)


def histogram(rng: np.random.Generator) -> Problem:
    data = rng.integers(0, 256, 1 << 26, np.uint8)
    return (data.size, data, np.zeros(256, np.uint32)), np.bincount(data)


def matmul(rng: np.random.Generator) -> Problem:
    a, b = rng.standard_normal((2, 2048, 2048), np.float32)
    return (2048, 2048, 2048, a, b, np.full_like(a, np.nan)), a[SAMPLED_ROWS].astype(float) @ b


def softmax(rng: np.random.Generator) -> Problem:
    x = rng.standard_normal((8192, 4096), np.float32)
    powers = np.exp(x[SAMPLED_ROWS].astype(float))
    return (*x.shape, x, np.full_like(x, np.nan)), powers / powers.sum(1, keepdims=True)


def matmul_f16(rng: np.random.Generator) -> Problem:
    a, b = rng.standard_normal((2, 4096, 4096), np.float32).astype(np.float16)
    c = np.full(a.shape, np.nan, np.float32)
    return (4096, 4096, 4096, a, b, c), a[SAMPLED_ROWS].astype(float) @ b.T.astype(float)


PROBLEMS: dict[str, Callable[[np.random.Generator], Problem]] = {
    "saxpy": saxpy,
    "sum": total,
    "histogram": histogram,
    "matmul": matmul,
    "softmax": softmax,
    "matmul_f16": matmul_f16,
}


def sources(name: str) -> list[Path]:
    ours = ["tensor_core.c"] if name == "matmul_f16" else [f"kernels.{suffix}" for suffix in LANGUAGES]
    return [HERE / "irbridge_peers.cu", *(EXAMPLES / file for file in ours)]


def build(folder: Path, target: str) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, problem in PROBLEMS.items():
        args, _ = problem(np.random.default_rng(0))
        for path in sources(name):
            kernel = (launcher.PragmaKernel if path.suffix == ".cu" else irbridge.kernel)(f"kernel_{name}", path)
            kernel.using(target=target).build(*args).save(folder / f"{name}{path.suffix}.wyk")


def run(folder: Path) -> None:
    print("| Kernel | Language | Best configuration | Microseconds | CUDA C++ time / ours |\n|---|---|---|---|---|")
    for name, problem in PROBLEMS.items():
        host, expected = problem(np.random.default_rng(1))
        inputs = [launcher.to_device(arg) if isinstance(arg, np.ndarray) else arg for arg in host[:-1]]
        tuned = {}
        for path in sources(name):
            kernel, output = launcher.load(folder / f"{name}{path.suffix}.wyk"), launcher.to_device(host[-1])
            best = kernel.tune(*inputs, output, verify=False, isolate=False, wisdom=False, progress=False).best
            kernel, output = kernel.using(config=best.config), launcher.to_device(host[-1])
            kernel(*inputs, output)
            got = output.numpy()[SAMPLED_ROWS if expected.ndim == 2 else ...]
            error = np.linalg.norm(got - expected) / np.linalg.norm(expected)
            if not error < 2e-5:
                raise SystemExit(f"{name} of {path.name} is wrong by {error:.2g}")
            tuned[LANGUAGES.get(path.suffix[1:], "CUDA C++")] = kernel, best.config
        # Taking turns shares any drift of the clocks among the languages.
        rounds = [{key: time(kernel, *inputs, output) for key, (kernel, _) in tuned.items()} for _ in range(3)]
        times = {key: statistics.median(turn[key] for turn in rounds) for key in tuned}
        for key, (_, config) in tuned.items():
            print(
                f"| {name} | {key} | {config} | {times[key]:.1f} | {times['CUDA C++'] / times[key]:.2f} |", flush=True
            )


def time(kernel: launcher.Kernel, *args: Any) -> float:
    return 1000 * launcher.benchmark(lambda: kernel(*args), repeat=15)


FIRST_BUILD = """
import time
began = time.perf_counter()
from warpyard import irbridge, launcher
code = "#include <warpyard.h>\\nvoid kernel(float *x, int n) { if (wy_global_x() < n) x[wy_global_x()] *= 2; }"
irbridge.kernel("kernel", irbridge.Code("twice.c", code)).using(target="sm_90a").build(launcher.ArraySpec(9, "f32"), 9)
print(time.perf_counter() - began)
"""


def first_build() -> None:
    seconds = []
    for _ in range(7):
        with tempfile.TemporaryDirectory() as cache:
            environment = {**os.environ, "WARPYARD_CACHE_DIR": cache}
            seconds.append(float(subprocess.check_output([sys.executable, "-c", FIRST_BUILD], env=environment)))
    print(
        f"A small C kernel, imports included, in a new process with an empty cache: {statistics.median(seconds):.2f} s "
        f"({min(seconds):.2f} to {max(seconds):.2f})"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("step", choices=["build", "run", "first-build"])
    parser.add_argument("folder", type=Path, nargs="?", default=Path("build/irbridge"))
    parser.add_argument("--target", default="sm_90a")
    options = parser.parse_args()
    steps = {"build": lambda: build(options.folder, options.target), "run": lambda: run(options.folder)}
    steps.get(options.step, first_build)()

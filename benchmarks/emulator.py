"""Times the emulator beside Triton's interpreter, on one core, and how it scales with the grid.

Both run the same Triton kernels: the emulator runs their PTX, and the interpreter their Python. Run from anywhere:

    python benchmarks/emulator.py
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"

import json
import subprocess
import sys
import time
import tracemalloc
from collections.abc import Callable

import numpy as np
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

from warpyard.launcher.emulator import Module, Region

REPEATS = 5


@triton.jit
def add(a, b, c, size):  # type: ignore[no-untyped-def]
    index = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(c + index, tl.load(a + index, index < size) + tl.load(b + index, index < size), index < size)


@triton.jit
def matmul(a, b, c, size):  # type: ignore[no-untyped-def]
    """The product of `size` x 512 and 512 x 512."""
    rows = tl.program_id(0) // 4 * 128 + tl.arange(0, 128)
    columns, k = tl.program_id(0) % 4 * 128 + tl.arange(0, 128), tl.arange(0, 32)
    total = tl.zeros((128, 128), tl.float32)
    for start in range(0, 512, 32):
        x = tl.load(a + rows[:, None] * 512 + (start + k)[None, :], rows[:, None] < size)
        total = tl.dot(x, tl.load(b + (start + k)[:, None] * 512 + columns[None, :]), total)
    tl.store(c + rows[:, None] * 512 + columns[None, :], total.to(tl.float16), rows[:, None] < size)


class Problem:
    def __init__(self, name: str, size: int) -> None:
        random = np.random.default_rng(0)
        self.name, self.size = name, size
        if name == "add":
            self.kernel, self.blocks, self.type = add, size // 1024, "*fp32"
            a, b = random.standard_normal((2, size), np.float32)
            self.expected = a + b
        else:
            self.kernel, self.blocks, self.type = matmul, size // 32, "*fp16"
            a, b = (random.standard_normal((rows, 512)).astype(np.float16) for rows in (size, 512))
            self.expected = a.astype(np.float64) @ b.astype(np.float64)
        self.arrays = [a, b, np.zeros_like(a)]

    def seconds(self, run: Callable[[], object]) -> float:
        """Checks the result, then gives the median processor time."""
        self.arrays[2][...] = 0
        run()
        tolerance = 0 if self.name == "add" else 2.0**-10
        np.testing.assert_allclose(self.arrays[2], self.expected, rtol=tolerance, atol=tolerance)
        times = []
        for _ in range(REPEATS):
            start = time.process_time()
            run()
            times.append(time.process_time() - start)
        return float(np.median(times))

    def on_emulator(self, capability: int, check: bool = False) -> Callable[[], None]:
        signature = {"a": self.type, "b": self.type, "c": self.type, "size": "i32"}
        aligned = {(position,): [["tt.divisibility", 16]] for position in range(4)}
        source = triton.compiler.ASTSource(self.kernel, signature, {}, aligned)
        compiled = triton.compile(source, GPUTarget("cuda", capability, 32), {"num_stages": 3})
        module = Module(compiled.asm["ptx"])
        pointers = [np.uint64(array.ctypes.data).tobytes() for array in self.arrays]
        return lambda: module.launch(
            self.name,
            grid=(self.blocks,),
            block=(128,),
            shared=compiled.metadata.shared,
            params=[*pointers, np.int32(self.size).tobytes(), bytes(8), bytes(8)],  # Triton adds two scratch pointers
            memory=[Region(name, a.ctypes.data, a.nbytes) for name, a in zip("abc", self.arrays, strict=True)],
            check=check,
        )

    def on_interpreter(self) -> Callable[[], object]:
        import torch

        return lambda: self.kernel[(self.blocks,)](*map(torch.from_numpy, self.arrays), self.size)


def peak_mib(run: Callable[[], None]) -> float:
    tracemalloc.start()
    run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 2**20


def main() -> None:
    problems = {"add": Problem("add", 2**20), "matmul": Problem("matmul", 512)}
    if os.environ.get("TRITON_INTERPRET"):
        print(json.dumps({name: each.seconds(each.on_interpreter()) for name, each in problems.items()}))
        return
    # Triton chooses between its compiler and its interpreter when it is imported.
    output = subprocess.check_output([sys.executable, __file__], env=os.environ | {"TRITON_INTERPRET": "1"})
    interpreter = json.loads(output)
    cases = [("add", "add, 2^20", 90, 1), ("matmul", "matmul, mma.sync", 80, 10), ("matmul", "matmul, wgmma", 90, 10)]
    print(f"{'seconds':18}{'emulator':>10}{'target':>10}{'checked':>10}{'target':>10}{'Triton':>10}")
    for name, label, capability, target in cases:
        ours = [problems[name].seconds(problems[name].on_emulator(capability, check)) for check in (False, True)]
        budget = 4 * ours[0] + 0.1
        print(f"{label:18}{ours[0]:10.3f}{target:10}{ours[1]:10.3f}{budget:10.3f}{interpreter[name]:10.3f}")
    print(f"\n{'ten times the grid':18}{'time':>10}{'memory':>10}   (targets: 12x and 2x)")
    for name, label, capability, _ in cases:
        pair = [problems[name], Problem(name, 10 * problems[name].size)]
        runs = [problem.on_emulator(capability) for problem in pair]
        times = [problem.seconds(run) for problem, run in zip(pair, runs, strict=True)]
        small, large = map(peak_mib, runs)
        print(f"{label:18}{times[1] / times[0]:9.1f}x{large / small:9.1f}x   {small:.1f} to {large:.1f} MiB")


if __name__ == "__main__":
    main()

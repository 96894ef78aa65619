"""How long tile_dsl takes from an empty cache: one matmul configuration, 90 built and tuned, and 45 of a plain loop.

Each measurement is a fresh process, timed from the call to the finished result; imports and the GPU's start-up come
before the clock starts. Without a GPU the kernels are only built.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time

import numpy as np

import warpyard.tile_dsl as td
from warpyard import launcher
from warpyard.launcher.devices import gpu_count
from warpyard.tile_dsl import float16, float32, int32
from warpyard.tile_dsl.utils import cdiv

SIZE = 4096
TARGETS = {"one": 1.5, "all": 20.0, "plain": 6.0}


@td.autotune("rows, columns", [(128, 128), (128, 64), (64, 128), (64, 256), (256, 64)])
@td.autotune("depth", [32, 16, 64])
@td.autotune("warps", [4, 8])
@td.autotune("stages", [3, 4, 5])
class Matmul(td.Script):
    def __init__(self, rows: int, columns: int, depth: int, warps: int, stages: int) -> None:
        super().__init__()
        self.rows, self.columns, self.depth, self.warps, self.stages = rows, columns, depth, warps, stages

    def __call__(self, m: int32, n: int32, k: int32, a: ~float16, b: ~float16, c: ~float16) -> None:
        self.attrs.warps = self.warps
        self.attrs.blocks = cdiv(m, self.rows), cdiv(n, self.columns)
        row, column = self.blockIdx.x * self.rows, self.blockIdx.y * self.columns
        left = self.global_view(a, dtype=float16, shape=[m, k])
        right = self.global_view(b, dtype=float16, shape=[k, n])
        lefts = self.shared_tensor(dtype=float16, shape=[self.stages, self.rows, self.depth])
        rights = self.shared_tensor(dtype=float16, shape=[self.stages, self.depth, self.columns])
        total = self.register_tensor(dtype=float32, shape=[self.rows, self.columns], init=0)

        for step in range(self.stages - 1):
            self.copy_async(left, lefts[step], [row, step * self.depth])
            self.copy_async(right, rights[step], [step * self.depth, column])
            self.copy_async_commit_group()
        for step in range(cdiv(k, self.depth)):
            self.copy_async_wait_group(self.stages - 2)
            self.sync()
            ahead, now = step + self.stages - 1, step % self.stages
            self.copy_async(left, lefts[ahead % self.stages], [row, ahead * self.depth])
            self.copy_async(right, rights[ahead % self.stages], [ahead * self.depth, column])
            self.copy_async_commit_group()
            self.dot(self.load_shared(lefts[now]), self.load_shared(rights[now]), total, out=total)
        self.copy_async_wait_all()
        self.store_global(self.global_view(c, dtype=float16, shape=[m, n]), total.to(float16), offsets=[row, column])


@td.autotune("rows", [128, 64, 256])
@td.autotune("columns", [128, 64, 256])
@td.autotune("warps, stages", [(4, 3), (4, 4), (8, 3), (8, 4), (8, "auto")])
class PlainMatmul(td.Script):
    def __init__(self, rows: int, columns: int, warps: int, stages: int | str) -> None:
        super().__init__()
        self.rows, self.columns, self.warps, self.stages = rows, columns, warps, stages

    def __call__(self, m: int32, n: int32, k: int32, a: ~float16, b: ~float16, c: ~float16) -> None:
        self.attrs.warps = self.warps
        self.attrs.blocks = cdiv(m, self.rows), cdiv(n, self.columns)
        row, column = self.blockIdx.x * self.rows, self.blockIdx.y * self.columns
        left = self.global_view(a, dtype=float16, shape=[m, k])
        right = self.global_view(b, dtype=float16, shape=[k, n])
        total = self.register_tensor(dtype=float32, shape=[self.rows, self.columns], init=0)
        for at in self.range(0, k, 64, stages=self.stages):
            first = self.load_global(left, offsets=[row, at], shape=[self.rows, 64])
            total = self.dot(first, self.load_global(right, offsets=[at, column], shape=[64, self.columns]), total)
        self.store_global(self.global_view(c, dtype=float16, shape=[m, n]), total.to(float16), offsets=[row, column])


def measure(case: str) -> None:
    a, b = np.random.default_rng(0).integers(-2, 3, (2, SIZE, SIZE), np.int8).astype(np.float16)
    args = (SIZE, SIZE, SIZE, launcher.to_device(a), launcher.to_device(b), launcher.empty(a.shape, "float16"))
    began = time.perf_counter()
    kernel = PlainMatmul() if case == "plain" else Matmul()
    if case == "one":
        kernel = kernel.using(config=kernel.source.space.default_config())
    if gpu_count():
        kernel(*args)
        result = args[-1].numpy()
        seconds = time.perf_counter() - began
        np.testing.assert_array_equal(result[::97], a[::97].astype(np.float32) @ b.astype(np.float32))
        rate = 2 * SIZE**3 / launcher.benchmark(lambda: kernel(*args)) / 1e9
        detail = f"built and {'run' if case == 'one' else 'tuned'}; {kernel.variant(*args).config}: {rate:.0f} TFLOP/s"
    else:
        kernel.compile(*args)
        seconds, detail = time.perf_counter() - began, "built only, as there is no GPU"
    count = len(list(kernel.call(*args).configs()))
    print(f"{count:3} configurations: {seconds:5.2f} s (target {TARGETS[case]} s), {detail}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", choices=TARGETS, help="measure one case in this process, with the cache as it is")
    if case := parser.parse_args().case:
        measure(case)
    else:
        print(f"{len(os.sched_getaffinity(0))} cores", flush=True)
        for case in TARGETS:
            with tempfile.TemporaryDirectory() as cache:
                environment = {**os.environ, "WARPYARD_CACHE_DIR": cache, "KERNEL_LAUNCHER_WISDOM": cache}
                subprocess.run([sys.executable, __file__, "--case", case], env=environment, check=True)

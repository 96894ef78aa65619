"""Host time of a warm launch with three tensors from each frontend, beside a bare `cuLaunchKernel`; and start-up.

python benchmarks/launch.py [--prepare]

Needs a GPU, torch and Triton. `--prepare` only fills the cache.
"""

from __future__ import annotations

import ctypes
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import triton
import triton.language as tl
from cuda.bindings import driver

from warpyard import launcher
from warpyard.launcher import conformance

COUNT, CALLS, ROUNDS = 256, 300, 41

BARE = """
.version 7.0
.target sm_80
.address_size 64
.visible .entry bare(.param .u64 x, .param .u64 y, .param .u64 out, .param .u32 n) { ret; }
"""

FIRST_LAUNCH = """
import sys
from warpyard import launcher
x = launcher.zeros(256, "float16")
launcher.load(sys.argv[1])(*[x if kind == "array" else 256 for kind in sys.argv[2:]])
launcher.devices.gpu().synchronize()
"""


@triton.jit
def triton_add(x, y, out, n, BLOCK: tl.constexpr):  # type: ignore[no-untyped-def]
    at = tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at, at < n) + tl.load(y + at, at < n), at < n)


def bare_launches(x: Any, y: Any, out: Any) -> dict[str, Callable[[], Any]]:
    """Unchecked launches through cuda.bindings, in its two ways of passing parameters."""
    variant = launcher.PtxKernel("bare", text=BARE).using(grid=1, block=128).variant(x, y, out, COUNT)
    function = driver.CUfunction(launcher.devices.gpu().function(variant, 0, 1))
    types = (ctypes.c_void_p,) * 3 + (ctypes.c_int,)
    slots = (ctypes.c_uint64 * 4)(0, 0, 0, COUNT)
    pointers = (ctypes.c_void_p * 4)(*(ctypes.addressof(slots) + 8 * at for at in range(4)))

    def typed() -> None:
        values = (x.data_ptr(), y.data_ptr(), out.data_ptr(), COUNT)
        driver.cuLaunchKernel(function, 1, 1, 1, 128, 1, 1, 0, 0, (values, types), 0)

    def packed() -> None:
        slots[0], slots[1], slots[2] = x.data_ptr(), y.data_ptr(), out.data_ptr()
        driver.cuLaunchKernel(function, 1, 1, 1, 128, 1, 1, 0, 0, ctypes.addressof(pointers), 0)

    return {"bare, typed tuple": typed, "bare, packed by hand": packed}


def microseconds(launches: dict[str, Callable[[], Any]]) -> dict[str, float]:
    """Medians over interleaved rounds, each short enough that the driver's queue never fills."""
    samples: dict[str, list[float]] = {name: [] for name in launches}
    for _ in range(ROUNDS):
        for name, launch in launches.items():
            torch.cuda.synchronize()
            began = time.perf_counter()
            for _ in range(CALLS):
                launch()
            samples[name].append((time.perf_counter() - began) / CALLS * 1e6)
    return {name: statistics.median(times) for name, times in samples.items()}


def process_seconds(*arguments: str) -> float:
    times = []
    for _ in range(3):
        began = time.perf_counter()
        subprocess.run([sys.executable, "-c", *arguments], check=True)
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def main() -> None:
    x, y, out = (torch.randn(COUNT, device="cuda", dtype=torch.float16) for _ in range(3))
    launches = bare_launches(x, y, out)
    for implementation in conformance.implementations("add"):
        if implementation.language in (None, "C"):
            kernel = implementation.make("float16").using(config={})
            args = implementation.arguments_for(kernel, {"n": COUNT, "x": x, "y": y, "out": out})
            for _ in range(2):
                out.zero_()
                kernel(*args)
                torch.testing.assert_close(out, x + y)
            launches[implementation.frontend] = lambda kernel=kernel, args=args: kernel(*args)  # type: ignore[misc]
            artifact = kernel.build(*args)
    elsewhere = kernel.using(stream=(side := torch.cuda.Stream()).cuda_stream)
    launches["on another stream"] = lambda: elsewhere(*args)
    launches["on another stream"]()
    side.synchronize()
    launches["Triton"] = lambda: triton_add[(1,)](x, y, out, COUNT, BLOCK=COUNT)
    launches["Triton"]()
    if "--prepare" in sys.argv:
        return
    times = microseconds(launches | {"torch.add": lambda: torch.add(x, y, out=out)})
    typed, packed = (value for name, value in times.items() if name.startswith("bare"))
    print(torch.cuda.get_device_name())
    for name, value in times.items():
        print(f"{name:22} {value:6.2f} us  {value / typed:5.2f} x typed  {value / packed:5.2f} x packed")
    print(f"import warpyard.launcher: {process_seconds('import warpyard.launcher') - process_seconds('pass'):.3f} s")
    with tempfile.TemporaryDirectory() as folder:
        path, kinds = artifact.save(Path(folder) / "add.wyk"), [entry.kind for entry in artifact.signature]
        print(f"process start to the end of a first launch: {process_seconds(FIRST_LAUNCH, str(path), *kinds):.3f} s")


if __name__ == "__main__":
    main()

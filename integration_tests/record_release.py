"""Writes this release's stored files into `released/VERSION`, for `test_released.py`. Run it once a release.

Line information holds the paths of source files, so run it from a checkout whose path may be published.
"""

import re
import sys
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from warpyard import launcher
from warpyard.launcher import conformance
from warpyard.tile_dsl import ops

CASE = conformance.Case(conformance.OPERATORS["saxpy"], (96,), "float32")
WEIGHTS = {"int4": 128, "uint3": 32, "float6_e3m2": 64}


def record_kernels(folder):
    launcher.set_global_capture_directory(folder)
    for implementation in conformance.implementations("saxpy"):
        if implementation.language in (None, "C"):
            kernel = implementation.make(CASE.dtype).using(target="sm_80", device="emulator")
            args = implementation.arguments_for(kernel, conformance.Placed(CASE, "emulator").values)
            call = kernel.call(*args)
            first, second, *_ = call.configs()
            kernel.build(*args, configs=[first, second]).save(folder / f"{implementation.frontend}.wyk")
            if implementation.frontend in ("cuda", "tile_dsl"):  # One capture of each format.
                kernel.capture_next_launch()
                kernel(*args)
            if implementation.frontend == "tile_dsl":
                result = {**second, "time": 1.0}  # A stand-in, not a measurement.
                device = {"device_name": "example", "compute_capability": 80}
                launcher.write_wisdom(folder, call.tuning_key, call.space.names, call.problem_size, [result], device)


def record_weights(folder):
    rng = np.random.default_rng(0)
    weight = rng.standard_normal((24, 128)).astype(np.float16)
    codes, numbers = rng.integers(0, 16, (2, 24, 100)), rng.uniform(1, 9, (2, 24, 7))
    far_flung = numbers[0] * 1e-9 ** (np.arange(7) == 0)
    weights = {name: ops.quantize(weight, name, group_size=group) for name, group in WEIGHTS.items()} | {
        "nvfp4_experts": ops.from_codes(codes, numbers, None, "float4_e2m1", 16, global_scale=0.3),
        "table": ops.from_codes(codes[0], numbers[0, :, :2], None, "uint4", 64, table=rng.standard_normal(16)),
        "order": ops.from_codes(codes[0], far_flung, numbers[1], "uint4", 16, order=rng.permutation(100)),
        "w4a8": ops.quantize(weight, "int4", activations="int8"),
        "fp8": ops.quantize(weight, "float8_e4m3", activations="float8_e4m3"),
    }
    for name, quantized in weights.items():
        state = {key: launcher.to_numpy(array) for key, array in quantized.state_dict().items()}
        save_file(state | {"meaning": launcher.to_numpy(quantized.dequantize())}, folder / f"{name}.safetensors")


if __name__ == "__main__":
    destination = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent / "released" / launcher.__version__
    destination.mkdir(parents=True)
    record_kernels(destination)
    record_weights(destination)
    for lock in destination.glob(".*.lock"):
        lock.unlink()
    for path in destination.glob("*.json"):
        path.write_text(re.sub(r'"host_name": ".*"', '"host_name": "example"', path.read_text()))

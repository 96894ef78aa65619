"""Measures the wisdom that ships with `quantized_matmul`, on an sm_90a GPU.

It times products back to back in a graph, since that is where overlapping one launch with the next pays.

python benchmarks/quantized_wisdom.py packages/tile_dsl/src/warpyard/tile_dsl/ops/lowbit/sm_90a.json
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from graph_timing import SHAPES, copies, race, relative_error

from warpyard.tile_dsl import ops
from warpyard.tile_dsl.ops import wisdom
from warpyard.tile_dsl.ops.calls import prepared
from warpyard.tile_dsl.ops.lowbit.matmul import prepare
from warpyard.tile_dsl.ops.lowbit.weight import weight_type

TYPES = ["int2", "int3", "int4", "float4_e2m1", "float6_e3m2", "int8"]
TOKENS = [1, 8, 16, 32, 64, 128, 256, 4096]
MORE_SHAPES = [(4096, 4096), (14336, 4096), (4096, 1024), (2048, 5632)]


def measure(dtype: str, tokens: list[int]) -> Iterator[list[Any]]:
    """Rows of M, N and K, microseconds and the fastest configuration."""
    for k, n in SHAPES + MORE_SHAPES:
        weight = ops.quantize(torch.randn(n, k, dtype=torch.float16, device="cuda") * k**-0.5, dtype)
        exact, weights = weight.dequantize(), copies(weight)
        for m in tokens:
            x, out = torch.randn(m, k, dtype=torch.float16, device="cuda"), exact.new_empty(m, n).half()
            launches = [prepared(prepare, x, each, out=out).launches[0] for each in weights[: 2 if m > 256 else 40]]
            calls = [kernel.call(*arguments) for kernel, arguments in launches]
            contestants = {}
            for config, variant in calls[0].variants(calls[0].configs()):
                if not isinstance(variant, Exception):
                    contestants[config] = [call.prepare(variant) for call in calls]
                    out.fill_(torch.nan)
                    contestants[config][0]()
                    assert relative_error(out, x, exact) <= 2e-3, (dtype, m, n, k, config)
            times = race(contestants, least=2 if m > 256 else 12, seconds=0.1 if m > 128 else 0)
            best = min(times, key=times.__getitem__)
            yield [[m, n, k], round(times[best], 1), list(best.values())]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("path", type=Path)
    options = parser.parse_args()
    torch.cuda.set_stream(torch.cuda.Stream())
    measured = {weight_type(dtype).name: list(measure(dtype, TOKENS)) for dtype in TYPES}
    wisdom.write(options.path, torch.cuda.get_device_name(), measured)


if __name__ == "__main__":
    main()

"""`ops.matmul` against cuBLAS, in bfloat16, on layers of real models drawn from a seed. Needs a GPU and torch.

With `--survey FILE` it times the likely configurations of each shape instead, for `matmul_costs.py` to fit.
"""

import argparse
import json
import math
import random
import statistics
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import torch
from graph_timing import copies_needed, race, relative_error

from warpyard.tile_dsl import ops
from warpyard.tile_dsl.ops.calls import prepared
from warpyard.tile_dsl.ops.dense.matmul import prepare

Shape = tuple[int, int, int]
"""M, N and K."""

MODELS = {  # Hidden size, width of the queries, of the keys, and of the feed-forward layer.
    "SmolLM2-360M": (960, 960, 320, 2560),
    "Qwen2.5-0.5B": (896, 896, 128, 4864),
    "Llama-3.2-1B": (2048, 2048, 512, 8192),
    "Qwen2.5-1.5B": (1536, 1536, 256, 8960),
    "Gemma-2-2B": (2304, 2048, 1024, 9216),
    "Qwen3-4B": (2560, 4096, 1024, 9728),
    "Qwen2.5-7B": (3584, 3584, 512, 18944),
    "Llama-3.1-8B": (4096, 4096, 1024, 14336),
    "Gemma-3-12B": (3840, 4096, 2048, 15360),
    "Qwen3-32B": (5120, 8192, 1024, 25600),
    "Llama-3.1-70B": (8192, 8192, 1024, 28672),
}
NAMED = [(512, 512, 32768), (200, 3584, 18944), (4096, 4096, 4096), (8192, 8192, 8192)]


def drawn(seed: int, count: int) -> list[Shape]:
    """M is spread evenly over its logarithm, from 1 to 8192."""
    chance, shapes = random.Random(seed), []
    for at in range(count):
        hidden, queries, keys, inner = chance.choice(list(MODELS.values()))
        layers = [(queries + 2 * keys, hidden), (keys, hidden), (hidden, queries), (inner, hidden), (hidden, inner)]
        shapes.append((round(8192 ** ((at + chance.random()) / count)), *chance.choice(layers)))
    return shapes


def operands(shape: Shape, pool: torch.Tensor) -> list[tuple[torch.Tensor, torch.Tensor]]:
    """One input, and weights as `nn.Linear` holds them, which together exceed L2."""
    m, n, k = shape
    count = min(copies_needed(2 * n * k), len(pool) // (n * k))
    x = torch.randn(m, k, dtype=pool.dtype, device=pool.device)
    return [(x, weight.T) for weight in pool[: count * n * k].view(count, n, k)]


def check(found: torch.Tensor, x: torch.Tensor, b: torch.Tensor, what: object) -> None:
    if not (error := relative_error(found, x, b.T)) <= torch.finfo(found.dtype).eps / 2:
        raise SystemExit(f"{what}: the relative error is {error:.1e}")


def compare(shapes: Iterable[Shape], pool: torch.Tensor, seconds: float) -> list[float]:
    ratios = []
    for shape in shapes:
        pairs = operands(shape, pool)
        check(ops.matmul(*pairs[0]), *pairs[0], shape)
        functions: dict[str, Callable] = {"ours": ops.matmul, "cuBLAS": torch.matmul}
        functions["serial"] = partial(ops.matmul, dependent=False)
        launches = {name: [partial(function, *each) for each in pairs] for name, function in functions.items()}
        times = race(launches, least=4 if math.prod(shape) > 2**35 else 24, seconds=seconds)
        ratios.append(times["cuBLAS"] / times["ours"])
        ((kernel, arguments),) = prepared(prepare, *pairs[0]).launches
        print(
            f"{shape!s:22} ours {times['ours']:7.1f} us, cuBLAS {times['cuBLAS']:7.1f}, ratio {ratios[-1]:.2f}; "
            f"no dependent launch {times['cuBLAS'] / times['serial']:.2f}; {kernel.variant(*arguments).config}",
            flush=True,
        )
    return ratios


def survey(shape: Shape, pool: torch.Tensor, count: int) -> dict:
    """The times of cuBLAS and of the `count` configurations that the cost model likes best."""
    pairs = operands(shape, pool)[:32]
    out = ops.matmul(*pairs[0])
    ((kernel, (a, _, *rest)),) = prepared(prepare, *pairs[0], out=out).launches
    call = kernel.call(a, pairs[0][1], *rest)
    costs = call.source.costs(call.configs(), call.problem_size, call.device.attributes)
    launches = {None: [partial(torch.matmul, *each, out=out) for each in pairs]}
    expected = pairs[0][0].float() @ pairs[0][1].float()
    for config in sorted(costs, key=costs.__getitem__)[:count]:
        launches[config] = [partial(kernel.using(config=config), a, b, *rest) for _, b in pairs]
        out.fill_(math.nan)
        launches[config][0]()
        if not (out - expected).norm() <= expected.norm() * torch.finfo(out.dtype).eps / 2:
            raise SystemExit(f"{config} is wrong at {shape}")
    times = race(launches, least=2 if math.prod(shape) > 2**34 else 12)
    return {"shape": shape, "cuBLAS": times.pop(None), "times": [[dict(key), time] for key, time in times.items()]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=101, help="the cost model was fitted to seeds below 100")
    parser.add_argument("--count", type=int, default=40)
    parser.add_argument("--seconds", type=float, default=0.1, help="how long each shape is timed")
    parser.add_argument("--survey", type=Path)
    options = parser.parse_args()
    torch.manual_seed(0)
    torch.cuda.set_stream(torch.cuda.Stream())
    pool, shapes = torch.randn(2**29, dtype=torch.bfloat16, device="cuda"), drawn(options.seed, options.count)
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    if options.survey:
        options.survey.write_text("".join(json.dumps(survey(shape, pool, 16)) + "\n" for shape in shapes))
        return
    ratios = compare(shapes, pool, options.seconds)
    print(f"geometric mean {statistics.geometric_mean(ratios):.3f}, least {min(ratios):.3f}")
    compare(NAMED, pool, options.seconds)


if __name__ == "__main__":
    main()

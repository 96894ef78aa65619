"""Measures the wisdom that ships with `ops.matmul`, and writes it into the package."""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from graph_timing import copies_needed, race

from warpyard.tile_dsl.ops import wisdom
from warpyard.tile_dsl.ops.calls import Work, prepared
from warpyard.tile_dsl.ops.dense import kernels, matmul

PRODUCTS = [
    *((size, size, size) for size in (256, 512, 768, 1024, 1536, 2048, 3072, 4096, 8192)),
    *((m, n, 4096) for m in (64, 128, 256, 512, 1024, 2048) for n in (1024, 4096, 14336)),
    *((4096, n, 4096) for n in (64, 256, 1024)),
]
"""M, N and K."""

Problem = tuple[tuple[int, ...], list[Work], Callable[[], torch.Tensor]]
"""A size, several prepared calls on different buffers, and the reference for the first."""


def normal(*shape: int) -> torch.Tensor:
    return torch.randn(shape, dtype=torch.float16, device="cuda")


def products() -> Iterator[Problem]:
    for m, n, k in PRODUCTS:
        a = normal(m, k)
        weights = [normal(n, k).T for _ in range(min(copies_needed(2 * n * k), 12))]
        yield (m, n, k), [prepared(matmul.prepare, a, b) for b in weights], partial(torch.matmul, a, weights[0])


def best(problem: Problem, names: str, candidates: list[Any]) -> list[Any]:
    size, calls, reference = problem
    ((kernel, arguments),), out, expected = calls[0].launches, calls[0].result, reference().float()
    contestants: dict[Any, Any] = {"torch": [reference]}
    for values in candidates:
        chosen = kernel.using(config=dict(zip(names.split(", "), values, strict=True)))
        out.zero_()
        chosen(*arguments)
        if not (out.float() - expected).norm() <= 1e-3 * expected.norm():
            raise SystemExit(f"{kernel.name} {values} is wrong at {size}")
        contestants[values] = [partial(chosen, *each.launches[0].arguments) for each in calls]
    times = race(contestants, least=2 if out.numel() > 2**22 else 8)
    print(kernel.name, size, " ".join(f"{time:.1f}" for time in times.values()), flush=True)
    # Earlier candidates move less data and so draw less power, which a race at common clocks does not reward.
    winner = next(each for each in candidates if times[each] <= 1.02 * min(map(times.__getitem__, candidates)))
    return [size, round(times[winner], 1), winner]


def main() -> None:
    tables = {"matmul": (products(), kernels.MATMUL_NAMES, kernels.MATMUL)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=tables, default=list(tables), help="the others are kept")
    parser.add_argument("--output", type=Path, default=kernels.WISDOM)
    options = parser.parse_args()
    torch.cuda.set_stream(torch.cuda.Stream())
    measured = dict(wisdom.tables(kernels.WISDOM))
    for name in options.tables:
        problems, names, candidates = tables[name]
        measured[name] = [best(problem, names, candidates) for problem in problems]
    wisdom.write(options.output, torch.cuda.get_device_name(), measured)


if __name__ == "__main__":
    main()

"""The rates of the low-bit product's cost model.

python benchmarks/quantized_costs.py survey.jsonl --measure 40     times every candidate of 40 problems, on a GPU
python benchmarks/quantized_costs.py survey.jsonl ...              fits the rates to such files
"""

import argparse
import json
import random
import statistics
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import least_squares

from warpyard.core import Target, WarpyardError
from warpyard.tile_dsl import bfloat16, ops
from warpyard.tile_dsl.ops.calls import prepared
from warpyard.tile_dsl.ops.products import experts, matmul
from warpyard.tile_dsl.ops.products.cost import Rates, microseconds
from warpyard.tile_dsl.ops.products.hopper import HopperProduct
from warpyard.tile_dsl.ops.products.portable import PortableProduct
from warpyard.tile_dsl.ops.products.recipe import Recipe

Problem = tuple[list[Any], list[int], np.ndarray]
"""The tiles, the sizes, and the time of each tile."""

DEVICE = Target.parse("sm_90a").attributes
FORMATS = [
    ("int4", 128, None),
    ("uint4", 32, None),
    ("float4_e2m1", 32, None),
    ("int8", 128, None),
    ("int4", 128, "float8_e4m3"),
    ("float8_e4m3", None, "float8_e4m3"),
]


def measure(seed: int, count: int) -> Iterator[dict[str, Any]]:
    """Every fourth problem has experts. With `WARPYARD_TARGET=sm_80` it times the portable kernel."""
    import torch
    from graph_timing import copies, race
    from low_bit_peers import Format, copy_count, random_weight
    from quantized_matmul import drawn

    torch.cuda.set_stream(torch.cuda.Stream())
    chance = random.Random(seed)
    for at, (m, n, k) in enumerate(drawn(seed, count)):
        form, group = Format(*chance.choice(FORMATS)), chance.choice([8, 32, 128]) if at % 4 == 3 else 0
        x = torch.randn(m * (4 if group else 1), k, dtype=torch.bfloat16, device="cuda")
        if group:
            weight = form.ours(random_weight(group, max(n // group // 16, 2) * 128, k))
            starts = torch.randint(1, group + 1, (len(x),), device="cuda").bincount(minlength=group + 1).cumsum(0)
            works = [prepared(experts.prepare_grouped, x, each, starts) for each in copies(weight, 4)]
        else:
            weight = form.ours(random_weight(n, k))
            works = [prepared(matmul.prepare, x, w) for w in copies(weight, copy_count(weight.nbytes, m * n * k))]
        for kernel, arguments in (launch for work in works for launch in work.launches):
            kernel(*arguments)
        call = kernel.call(*arguments)
        contestants = {
            tuple(config.values()): [partial(kernel.using(config=config), *work.launches[-1][1]) for work in works]
            for config, variant in call.variants(call.configs())
            if not isinstance(variant, WarpyardError)
        }
        sizes, times = [len(x), *weight.shape[-2:]], list(race(contestants, least=4).items())
        kind = {"hopper": "Hopper" in kernel.name, "streams_out": kernel.source.schedules.fixed["recipe"].streams_out}
        yield {"format": form, **kind, "experts": group, "sizes": sizes, "times": times}


def problem(survey: dict[str, Any]) -> Problem:
    dtype, group_size, activations = survey["format"]
    encoding = ops.quantize(np.ones((1, 256)), dtype, group_size, activations=activations).encoding
    recipe = Recipe(encoding, bfloat16, experts=survey["experts"], streams_out=survey["streams_out"])
    base, (rows, times) = HopperProduct if survey["hopper"] else PortableProduct, zip(*survey["times"], strict=True)
    return [base.planned(recipe, *row) for row in rows], survey["sizes"], np.array(times)


def fit(present: Rates, problems: list[Problem]) -> None:
    """Tiles that have other rates keep them."""

    def estimates(rates: Rates) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for tiles, (m, n, k), times in problems:
            costs = [microseconds(t, m, n, k, DEVICE, rates if t.rates == present else t.rates) for t in tiles]
            yield np.array(costs), times

    def misfit(logarithms: np.ndarray) -> np.ndarray:
        """Errors that a whole problem shares count for little, and so do those of its slow candidates."""
        parts = [firmness * (logarithms - start)]
        for estimate, times in estimates(Rates(*np.exp(logarithms).tolist())):
            errors = np.log(estimate / times)
            parts.append((errors - 0.7 * errors.mean()) * (times.min() / times) ** 2)
        return np.concatenate(parts)

    firmness = np.array([100 if name in ("crowding", "doubling") else 0.04 for name in Rates._fields])
    start = np.log(np.maximum(present, 1e-3))
    fitted = np.exp(least_squares(misfit, start, loss="soft_l1", f_scale=0.05, max_nfev=20).x)
    for rates in present, Rates(*(float(f"{rate:.3g}") for rate in fitted)):
        shares = [times.min() / times[estimate.argmin()] for estimate, times in estimates(rates)]
        print(f"{rates}\n  {statistics.geometric_mean(shares):.3f} of the best, least {min(shares):.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("paths", nargs="+", type=Path)
    parser.add_argument("--measure", type=int, metavar="COUNT")
    parser.add_argument("--seed", type=int, default=0, help="below 100, so that the benchmarks keep unseen shapes")
    options = parser.parse_args()
    if options.measure:
        options.paths[0].write_text("".join(json.dumps(row) + "\n" for row in measure(options.seed, options.measure)))
    problems = [problem(json.loads(line)) for path in options.paths for line in path.read_text().splitlines()]
    for rates in dict.fromkeys(tile.rates for tiles, *_ in problems for tile in tiles):
        fit(rates, [each for each in problems if any(tile.rates == rates for tile in each[0])])


if __name__ == "__main__":
    main()

"""Fits the rates of `ops.matmul`'s cost model to the files that `matmul.py --survey` writes. Needs no GPU."""

import argparse
import json
import statistics
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import least_squares

from warpyard.core import Target
from warpyard.tile_dsl.ops.dense import kernels
from warpyard.tile_dsl.ops.dense.matmul_cost import Rates, microseconds

DEVICE = Target.parse("sm_90a").attributes


def read(paths: list[Path]) -> list[tuple[list[int], list[Any], np.ndarray]]:
    """Each shape, the scripts of the configurations that were timed and still exist, and their times."""
    source = kernels.hopper_matmul("bfloat16", True, True, True).source
    known = {tuple(sorted(each.items())): source.schedules.construct(each) for each in source.space.configs(DEVICE)}
    surveys = []
    for line in (line for path in paths for line in path.read_text().splitlines()):
        survey = json.loads(line)
        timed = {tuple(sorted(config.items())): time for config, time in survey["times"]}
        if kept := [key for key in timed if key in known]:
            surveys.append((survey["shape"], [known[key] for key in kept], np.array([timed[key] for key in kept])))
    return surveys


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("surveys", nargs="+", type=Path)
    surveys = read(parser.parse_args().surveys)

    def estimates(rates: Rates) -> list[np.ndarray]:
        return [np.array([microseconds(tile, *shape, DEVICE, rates) for tile in tiles]) for shape, tiles, _ in surveys]

    def misfit(logarithms: np.ndarray) -> np.ndarray:
        """What matters is the order within a shape, and most of all near its best time."""
        parts = [0.2 * (logarithms - np.log(Rates()))]
        for estimate, (_, _, times) in zip(estimates(Rates(*np.exp(logarithms).tolist())), surveys, strict=True):
            errors, weights = np.log(estimate / times), (times.min() / times) ** 3
            parts.append(weights * (errors - 0.8 * np.average(errors, weights=weights)))
        return np.concatenate(parts)

    fitted = least_squares(misfit, np.log(Rates()), loss="soft_l1", f_scale=0.05, max_nfev=25).x
    for rates in Rates(), Rates(*(float(f"{rate:.3g}") for rate in np.exp(fitted))):
        shares = [t.min() / t[e.argmin()] for e, (_, _, t) in zip(estimates(rates), surveys, strict=True)]
        print(f"{rates}\n  reaches {statistics.geometric_mean(shares):.3f} of the best speed, least {min(shares):.3f}")
        print(
            "  worst:",
            sorted((round(float(share), 2), survey[0]) for share, survey in zip(shares, surveys, strict=True))[:6],
        )


if __name__ == "__main__":
    main()

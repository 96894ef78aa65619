"""The default search against Kernel Tuner's strategies, on fully measured spaces.

    python benchmarks/search.py CACHE.json.gz... [--seeds 30] [--budgets 50 100] [--jobs N]

Prints the mean, over seeds, of the optimum's time divided by the best time found, with its standard error. A
configuration that fails costs an evaluation, and asking for a known one again costs none. Exits with 1 if a peer wins.
"""

import argparse
import functools
import math
import random
import statistics
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from warpyard.launcher import tuning

PEERS = ("simulated_annealing", "hybrid_vndx", "genetic_algorithm", "bayes_opt")

load = functools.cache(tuning.read_cache)


def peer(recorded: tuning.Results, strategy: str, budget: int, seed: int) -> list[float]:
    """Kernel Tuner on the space's own names and values, with none of our search code in between."""
    from kernel_tuner import interface, util
    from kernel_tuner.runners.runner import Runner
    from kernel_tuner.searchspace import Searchspace

    params = {entry.name: list(entry.values) for entry in recorded.space.parameters()}
    table = {tuple(trial.config.values()): trial.cost for trial in recorded.trials if trial.status != "invalid"}
    seen: dict[tuple[Any, ...], float] = {}

    def is_recorded(config: dict[str, Any]) -> bool:
        return tuple(config[name] for name in params) in table

    class Table(Runner):
        dev = SimpleNamespace(max_threads=2**31)

        def get_device_info(self) -> Any:
            return self.dev

        def get_environment(self, options: Any) -> dict[str, Any]:
            return {}

        def answer(self, values: tuple[Any, ...], options: Any) -> dict[str, Any] | None:
            if values not in seen:
                if options.budget.is_done():
                    return None
                options.budget.add_evaluations(1)
            cost = seen[values] = table[values]
            outcome = {"time": cost} if cost < math.inf else {"__error__": util.RuntimeFailedConfig()}
            return dict(zip(params, values, strict=True)) | outcome

        def run(self, asked: list[Any], options: Any) -> list[Any]:
            return [self.answer(tuple(values), options) for values in asked]

    options = interface.Options(
        tune_params=params,
        strategy=strategy,
        strategy_options=interface.Options(max_fevals=budget),
        max_fevals=budget,
        budget=util.TuningBudget(None, budget),
        objective=["time"],
        objective_higher_is_better=[False],
        verbose=False,
        cache={},
        simulation_mode=False,
        seed=seed,
        restrictions=is_recorded,
        restrictions_unmodified=is_recorded,
    )
    # A Searchspace remembers the neighbours that it was asked for, so a shared one would lead each run to the
    # points that earlier runs found good.
    space = Searchspace(params, is_recorded, Table.dev.max_threads)
    random.seed(seed)
    np.random.seed(seed)
    with warnings.catch_warnings(action="ignore"):
        try:
            interface.strategy_map[strategy].tune(space, Table(), options)
        except util.StopCriterionReached:
            pass
    return list(seen.values())


def fraction_of_optimum(path: Path, strategy: str, budget: int, seed: int) -> tuple[float, float]:
    recorded, start = load(path), time.process_time()
    if strategy in PEERS:
        costs = peer(recorded, strategy, budget, seed)
    else:
        costs = [trial.cost for trial in tuning.replay(recorded, budget=budget, seed=seed, strategy=strategy).trials]
    if len(costs) > budget:
        raise SystemExit(f"{strategy} made {len(costs)} evaluations on a budget of {budget}")
    return recorded.best.cost / min(costs), (time.process_time() - start) / len(costs)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("caches", nargs="+", type=Path)
    parser.add_argument("--seeds", type=int, default=30)
    parser.add_argument("--budgets", type=int, nargs="+", default=[50, 100])
    parser.add_argument("--peers", nargs="*", default=PEERS, choices=PEERS)
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    beaten = False
    with ProcessPoolExecutor(options.jobs) as pool:
        for path in options.caches:
            for budget in options.budgets:
                print(f"{path.name}, {budget} evaluations")
                means = {}
                for strategy in ("auto", *options.peers):
                    run = functools.partial(fraction_of_optimum, path, strategy, budget)
                    fractions, costs = zip(*pool.map(run, range(options.seeds)), strict=True)
                    means[strategy], error = statistics.mean(fractions), np.std(fractions) / len(fractions) ** 0.5
                    step = 1e3 * statistics.median(costs)
                    print(f"  {strategy:20} {means[strategy]:.4f} ± {error:.4f}  {step:5.1f} ms a step", flush=True)
                beaten |= means["auto"] < max(means.values())
    return int(beaten)


if __name__ == "__main__":
    sys.exit(main())

"""Attention and the long softmax against torch's back ends, in bfloat16, on shapes drawn from a seed. Needs a GPU.

Each ratio is the time of the fastest peer over ours.
"""

import argparse
import itertools
import multiprocessing
import random
import statistics

import torch
from attention_cases import GROUPS, Case
from graph_timing import race

Times = dict[str, float]


def drawn(group: str, seed: int, count: int) -> list[Case]:
    """FlexAttention is compiled anew for each shape, so it gets fewer."""
    return list(itertools.islice(GROUPS[group](random.Random(seed)), count // 5 if group == "local" else count))


def compile_case(case: Case) -> None:
    """Leaves its kernels in the caches on disk."""
    case.contestants()


def ratio(times: Times) -> float:
    return min(time for name, time in times.items() if name not in ("ours", "read")) / times["ours"]


def measure(case: Case, seconds: float) -> Times:
    times = race(case.contestants(), least=2, seconds=seconds)
    print(
        f"{ratio(times):5.2f}  {case.title}: " + ", ".join(f"{name} {time:.1f}" for name, time in times.items()),
        flush=True,
    )
    return times


def summarise(group: str, results: list[Times]) -> None:
    ratios = [ratio(times) for times in results]
    print(f"{group}: geometric mean {statistics.geometric_mean(ratios):.2f}, least {min(ratios):.2f}, of {len(ratios)}")
    if shares := [times["read"] / times["ours"] for times in results if "read" in times]:
        print(f"  share of a bare read's speed: {statistics.geometric_mean(shares):.1%}, least {min(shares):.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=list(GROUPS))
    parser.add_argument("--seed", type=int, default=2027, help="the configurations were chosen on seeds below 10")
    parser.add_argument("--count", type=int, default=20, help="shapes in each group")
    parser.add_argument("--seconds", type=float, default=0.1, help="how long each shape is timed")
    parser.add_argument("--workers", type=int, default=4, help="processes that compile first")
    options = parser.parse_args()
    groups = {group: drawn(group, options.seed, options.count) for group in options.only}
    with multiprocessing.get_context("spawn").Pool(options.workers) as pool:
        pool.map(compile_case, itertools.chain(*groups.values()), chunksize=1)
    torch.manual_seed(0)
    torch.cuda.set_stream(torch.cuda.Stream())
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}; times in microseconds")
    for group, cases in groups.items():
        summarise(group, [measure(case, options.seconds) for case in cases])


if __name__ == "__main__":
    main()

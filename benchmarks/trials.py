"""Runs trials that take long to compile: several processes set them up side by side, and then time them in turn.

A trial is a function that builds its contestants and checks their results. It returns a function that times them.
"""

import argparse
import json
import multiprocessing
import statistics
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch

Row = dict[str, Any]
"""Has "suite", "case", "ours" and "peer", which are microseconds, and anything else of interest."""
Trial = Callable[[], Callable[[], Row | list[Row]]]


def _work(trials: Sequence[Trial], taken: Any, parent: Connection) -> None:
    torch.cuda.set_stream(torch.cuda.Stream())
    timers = {}
    while True:
        with taken.get_lock():
            at, taken.value = taken.value, taken.value + 1
        if at >= len(trials):
            break
        torch.manual_seed(at)
        try:
            timers[at] = trials[at]()
        except Exception:  # The other trials are still worth their time. The run fails at its end.
            traceback.print_exc()
        torch.cuda.empty_cache()
    torch.cuda.synchronize()
    parent.send(list(timers))
    while (at := parent.recv()) is not None:
        rows, device = timers.pop(at)(), torch.cuda.get_device_name()
        parent.send([{**row, "device": device} for row in (rows if isinstance(rows, list) else [rows])])
        torch.cuda.empty_cache()


def run(trials: Sequence[Trial], jobs: int, ready: Callable[[Any], None] = lambda taken: None) -> Iterator[Row]:
    """`ready` is called once the workers have started, with their count of the trials taken."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch"])
    taken, pipes = context.Value("i", 0), [context.Pipe() for _ in range(jobs)]
    for _, theirs in pipes:
        context.Process(target=_work, args=(trials, taken, theirs)).start()
        theirs.close()
    ready(taken)
    holders = {at: ours for ours, _ in pipes for at in ours.recv()}
    try:
        for at in sorted(holders):
            holders[at].send(at)
            yield from holders[at].recv()
    finally:
        for ours, _ in pipes:
            ours.send(None)
    if len(holders) < len(trials):
        raise SystemExit(f"{len(trials) - len(holders)} of {len(trials)} trials could not be set up")


def describe(row: Row) -> str:
    times = "  ".join(f"{name} {value:.1f}" for name, value in row.items() if isinstance(value, float))
    return f"{row['suite']:9} {row['case']:44} {row['peer'] / row['ours']:5.2f}  {times}"


def summarise(rows: Sequence[Row]) -> None:
    for suite in dict.fromkeys(row["suite"] for row in rows):
        ratios = [row["peer"] / row["ours"] for row in rows if row["suite"] == suite]
        mean = statistics.geometric_mean(ratios)
        print(
            f"{suite}: {len(ratios)} cases on {rows[0]['device']}, geometric mean {mean:.3f}, least {min(ratios):.3f}"
        )


def main(description: str, suites: Mapping[str, Callable[[int], Sequence[Trial]]]) -> None:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--suites", nargs="+", choices=list(suites), default=list(suites))
    parser.add_argument("--seed", type=int, default=100, help="the cost model was fitted to seeds below 100")
    parser.add_argument("--jobs", type=int, default=6, help="how many processes compile")
    parser.add_argument("--json", type=Path, help="where to write the results")
    options, rows = parser.parse_args(), []
    for suite in options.suites:
        for row in run(suites[suite](options.seed), options.jobs):
            print(describe(row), flush=True)
            rows.append(row)
        if options.json:
            options.json.write_text(json.dumps(rows))
    summarise(rows)

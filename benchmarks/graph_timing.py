"""Timing launches as a model runs them: back to back in a CUDA graph, on weights that L2 cannot keep."""

import itertools
import random
import statistics
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import torch

from warpyard.tile_dsl import ops

Key = TypeVar("Key", bound=Hashable)
Launches = Sequence[Callable[[], Any]]


def copies_needed(nbytes: int) -> int:
    """How many buffers of this size hold five times the L2 cache."""
    return max(-(-5 * torch.cuda.get_device_properties().L2_cache_size // nbytes), 2)


def copies(weight: ops.QuantizedWeight, count: int) -> list[ops.QuantizedWeight]:
    return [weight, *(replace(weight, units=weight.units.clone()) for _ in range(count - 1))]


def capture(launches: Launches, least: int) -> tuple[torch.cuda.CUDAGraph, int]:
    """A graph that goes through all the launches until it has made at least `least`, and how many that is."""
    turns, graph = -(-least // len(launches)), torch.cuda.CUDAGraph()
    launches[0]()
    graph.capture_begin()
    for launch in list(launches) * turns:
        launch()
    graph.capture_end()
    return graph, turns * len(launches)


def race(contestants: Mapping[Key, Launches], least: int = 24, seconds: float = 0.0) -> dict[Key, float]:
    """Median microseconds per launch. The contestants take turns in shuffled order, so all meet the same clocks.

    Work that reaches the power limit needs `seconds` for the clocks to settle; the first third is not counted.
    The current stream must not be the default one, which cannot be captured.
    """
    graphs = {name: capture(launches, least) for name, launches in contestants.items()}
    shuffler, deadline = random.Random(0), time.perf_counter() + seconds
    rounds: list[dict[Key, Any]] = []
    while len(rounds) < 9 or time.perf_counter() < deadline:
        order = shuffler.sample(list(graphs), len(graphs))
        marks = [torch.cuda.Event(enable_timing=True) for _ in range(len(order) + 1)]
        graphs[order[-1]][0].replay()  # Untimed work, behind which the host queues the rest.
        marks[0].record()
        for name, mark in zip(order, marks[1:], strict=True):
            graphs[name][0].replay()
            mark.record()
        rounds.append(dict(zip(order, itertools.pairwise(marks), strict=True)))
        if len(rounds) > 1:
            next(iter(rounds[-2].values()))[1].synchronize()
    torch.cuda.synchronize()
    counted = rounds[len(rounds) // 3 :]
    return {
        name: 1e3 * statistics.median(each[name][0].elapsed_time(each[name][1]) for each in counted) / count
        for name, (_, count) in graphs.items()
    }


def relative_error(found: torch.Tensor, x: torch.Tensor, weight: torch.Tensor) -> float:
    """Against a float32 product, over about 64 of the rows of `x`."""
    rows = slice(None, None, max(len(x) // 64 - 1, 1))
    expected = x[rows].float() @ weight.float().T
    return float((found[rows].float() - expected).norm() / expected.norm())

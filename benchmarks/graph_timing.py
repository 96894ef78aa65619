"""Timing launches as a model runs them: back to back in a CUDA graph, on weights that L2 cannot keep."""

import statistics
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import torch

from warpyard.tile_dsl import ops

Key = TypeVar("Key", bound=Hashable)
Launches = Sequence[Callable[[], Any]]

SHAPES = [(28672, 8192), (4096, 14336), (8192, 8192), (8192, 57344)]
"""K and N."""


def copies_needed(nbytes: int) -> int:
    """How many buffers of this size hold five times the L2 cache."""
    return max(-(-5 * torch.cuda.get_device_properties().L2_cache_size // nbytes), 2)


def copies(weight: ops.QuantizedWeight) -> list[ops.QuantizedWeight]:
    return [replace(weight, units=weight.units.clone()) for _ in range(copies_needed(weight.nbytes))]


def capture(launches: Launches, least: int) -> tuple[torch.cuda.CUDAGraph, int]:
    """A graph that goes through all the launches until it has made at least `least`, and how many that is."""
    turns, graph = -(-least // len(launches)), torch.cuda.CUDAGraph()
    launches[0]()
    graph.capture_begin()
    for launch in list(launches) * turns:
        launch()
    graph.capture_end()
    return graph, turns * len(launches)


def race(contestants: Mapping[Key, Launches], least: int = 24, rounds: int = 7) -> dict[Key, float]:
    """Median microseconds per launch. The contestants take turns, so all meet the same clocks and temperature.

    The current stream must not be the default one, which cannot be captured.
    """
    graphs = {name: capture(launches, least) for name, launches in contestants.items()}
    marks: dict[Key, list[Any]] = {name: [] for name in graphs}
    names = list(graphs)
    for turn in range(rounds):
        for name in names[:: -1 if turn % 2 else 1]:
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            graphs[name][0].replay()
            start.record()
            graphs[name][0].replay()
            end.record()
            marks[name].append((start, end))
    torch.cuda.synchronize()
    return {
        name: 1e3 * statistics.median(start.elapsed_time(end) for start, end in pairs) / graphs[name][1]
        for name, pairs in marks.items()
    }


def relative_error(found: torch.Tensor, x: torch.Tensor, weight: torch.Tensor) -> float:
    """Against a float32 product, over about 64 of the rows of `x`."""
    rows = slice(None, None, max(len(x) // 64 - 1, 1))
    expected = x[rows].float() @ weight.float().T
    return float((found[rows].float() - expected).norm() / expected.norm())

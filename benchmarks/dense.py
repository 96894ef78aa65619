"""`matmul`, `softmax` and the norms against cuBLAS and torch. Needs a GPU and torch."""

import argparse
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
from graph_timing import Launches, capture, copies_needed, race
from torch.nn import functional

from warpyard.tile_dsl import ops


class Case(NamedTuple):
    title: str
    operator: Callable[..., torch.Tensor]
    peer: Callable[..., torch.Tensor]
    inputs: list[tuple[Any, ...]]
    """Several sets of arguments, which together exceed L2."""
    reference: Callable[..., torch.Tensor]
    work: float
    """Floating-point operations, or bytes times 1000: per microsecond and over 1e6, TFLOP/s or GB/s."""


def normal(*shape: int, dtype: torch.dtype = torch.float16) -> torch.Tensor:
    return torch.randn(shape, dtype=dtype, device="cuda")


def products(more: bool) -> Iterator[Case]:
    cases = [(size, size, size, torch.float16, True) for size in (4096, 8192)]
    if more:
        cases += [(4096, 4096, 4096, torch.float16, False), (4096, 4096, 4096, torch.bfloat16, True)]
        cases += [
            (m, n, k, torch.float16, True) for m, n, k in [(3000, 5000, 2000), (200, 8192, 8192), (8, 6144, 8192)]
        ]
    for m, n, k, dtype, transposed in cases:
        count = copies_needed(2 * k * (m + n))
        matrices = [normal(n, k, dtype=dtype).T if transposed else normal(k, n, dtype=dtype) for _ in range(count)]
        yield Case(
            f"matmul {m} x {n} x {k} {dtype}{', B transposed' * transposed}; cuBLAS",
            ops.matmul,
            torch.matmul,
            [(normal(m, k, dtype=dtype), b) for b in matrices],
            lambda a, b: a.float() @ b.float(),
            2 * m * n * k,
        )


def rows(more: bool) -> Iterator[Case]:
    references = {
        "softmax": lambda x: x.float().softmax(1),
        "rms_norm": lambda x, w: functional.rms_norm(x.float(), w.shape, w.float(), 1e-6),
        "layer_norm": lambda x, w, b: functional.layer_norm(x.float(), w.shape, w.float(), b.float()),
    }
    for shape in [(16384, 4096), *[(65536, 768), (1024, 65536)] * more]:
        for vectors, (name, reference) in enumerate(references.items()):
            inputs = [(normal(*shape), *(normal(shape[1]) for _ in range(vectors))) for _ in range(2)]
            work = 4000 * shape[0] * shape[1]
            yield Case(f"{name} {shape}; torch.neg", getattr(ops, name), lambda x, *_: -x, inputs, reference, work)


def sustained(contestants: dict[str, Launches], seconds: float) -> dict[str, float]:
    """Microseconds per launch when each runs alone, and so gets the clocks that its own power draw allows.

    The order is ABBA, so that a warming card favours neither. The first half of each run is not counted.
    """
    graphs = {name: capture(launches, 12) for name, launches in contestants.items()}
    times: dict[str, list[float]] = {name: [] for name in graphs}
    for name in [*graphs, *reversed(graphs)]:
        (graph, count), deadline = graphs[name], time.perf_counter() + seconds
        marks: list[torch.cuda.Event] = []
        while len(marks) < 6 or time.perf_counter() < deadline:
            graph.replay()
            marks.append(torch.cuda.Event(enable_timing=True))
            marks[-1].record()
            if len(marks) > 1:
                marks[-2].synchronize()
        torch.cuda.synchronize()
        counted = marks[len(marks) // 2 :]
        times[name].append(1e3 * counted[0].elapsed_time(counted[-1]) / (len(counted) - 1) / count)
    return {name: statistics.mean(each) for name, each in times.items()}


def measure(case: Case, seconds: float) -> None:
    expected, functions = case.reference(*case.inputs[0]), {"ours": case.operator, "peer": case.peer}
    functions["serial"] = partial(case.operator, dependent=False)
    for name in ("ours", "serial"):
        found = functions[name](*case.inputs[0])
        error = float((found.float() - expected).norm() / expected.norm())
        if not error <= torch.finfo(found.dtype).eps:
            raise SystemExit(f"{case.title}: the relative error is {error:.1e}")
    launches = {name: [partial(function, *each) for each in case.inputs] for name, function in functions.items()}
    mixed = race(launches, least=6, seconds=seconds)
    alone = sustained({name: launches[name] for name in ("ours", "peer")}, seconds)
    rates = {name: f"{mixed[name]:.1f} us ({case.work / mixed[name] / 1e6:.0f})" for name in mixed}
    print(
        f"{case.title}\n  ours {rates['ours']}, peer {rates['peer']}, ratio {mixed['peer'] / mixed['ours']:.3f}; "
        f"no dependent launch {mixed['peer'] / mixed['serial']:.3f}; alone {alone['peer'] / alone['ours']:.3f}; "
        f"error {error:.1e}",
        flush=True,
    )


def main() -> None:
    groups = {"matmul": products, "rows": rows}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=groups, default=list(groups))
    parser.add_argument("--more", action="store_true", help="also other shapes, types and layouts")
    parser.add_argument("--seconds", type=float, default=0.3, help="how long each timed run lasts")
    options = parser.parse_args()
    torch.manual_seed(0)
    torch.cuda.set_stream(torch.cuda.Stream())
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}; in brackets TFLOP/s, or GB/s for rows")
    for name in options.only:
        for case in groups[name](options.more):
            measure(case, options.seconds)


if __name__ == "__main__":
    main()

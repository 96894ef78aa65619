"""The plain loops of `examples/tile_dsl` against cuBLAS, cuDNN and plain Triton, all tuned. Needs a GPU and torch."""

import argparse
import runpy
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pipelining_triton
import torch
from graph_timing import copies_needed, race
from rows import normal
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention
from triton.runtime.errors import OutOfResources

from warpyard.core import WarpyardError

EXAMPLES = Path(__file__).parents[1] / "examples" / "tile_dsl"
Schedules = dict[Any, Callable[..., Any]]


class Case(NamedTuple):
    title: str
    kernel: Any
    triton: Schedules
    library: tuple[str, Callable[..., Any]] | None
    inputs: list[tuple[Any, ...]]
    """Several sets of arguments, which together exceed L2. The last of each is the result."""
    expected: torch.Tensor
    operations: float


def example(file: str, name: str) -> Any:
    return runpy.run_path(str(EXAMPLES / file))[name]


def products() -> Iterator[Case]:
    kernel = example("matmul.py", "Matmul")()
    for n in (4096, 8192):
        inputs = [(n, n, n, normal(n, n), normal(n, n), normal(n, n)) for _ in range(copies_needed(4 * n * n))]
        library = "cuBLAS", lambda m, n, k, a, b, c: torch.matmul(a, b.T, out=c)
        expected = inputs[0][3].float() @ inputs[0][4].float().T
        yield Case(f"matmul {n}^3", kernel, pipelining_triton.matmul(), library, inputs, expected, 2 * n**3)


def cudnn(causal: bool, heads: int, length: int, size: int, *arrays: torch.Tensor) -> torch.Tensor:
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        return scaled_dot_product_attention(*(each[None] for each in arrays[:3]), is_causal=causal)


def attentions() -> Iterator[Case]:
    script, shape = example("flash_attention.py", "FlashAttention"), (32, 4096, 128)
    inputs = [(*shape, *(normal(*shape) for _ in range(4))) for _ in range(3)]
    for causal in (False, True):
        library = "cuDNN", partial(cudnn, causal)
        expected = scaled_dot_product_attention(*(x[None].float() for x in inputs[0][3:6]), is_causal=causal)[0]
        title, operations = f"attention 32 x 4096 x 128{', causal' * causal}", (4 - 2 * causal) * 32 * 4096**2 * 128
        yield Case(title, script(causal), pipelining_triton.attention(causal), library, inputs, expected, operations)


def low_bit_products(n: int = 8192, k: int = 8192) -> Iterator[Case]:
    kernel = example("int4_matmul.py", "Int4Matmul")()
    pairs, scales = torch.randint(256, (n, k // 2), dtype=torch.uint8, device="cuda"), normal(n, k // 128) / 16
    codes = torch.stack([pairs.view(torch.int8) << 4 >> 4, pairs.view(torch.int8) >> 4], 2).reshape(n, k)
    weights = (codes.half() * scales.repeat_interleave(128, 1)).float()
    for m in (16, 4096):
        a, c = normal(m, k), normal(m, n)
        inputs = [(m, n, k, a, pairs.clone(), scales.clone(), c) for _ in range(copies_needed(n * k // 2 + 2 * m * k))]
        title, schedules = f"int4 matmul {m} x {n} x {k}", pipelining_triton.int4_matmul(m)
        yield Case(title, kernel, schedules, None, inputs, a.float() @ weights.T, 2 * m * n * k)


def checked(case: Case, schedules: Schedules) -> Schedules:
    """Those that fit on the card. Each is built and checked here."""
    fitting, arguments = {}, case.inputs[0]
    for name, launch in schedules.items():
        arguments[-1].fill_(torch.nan)
        try:
            launch(*arguments)
        except (OutOfResources, WarpyardError) as error:
            print(f"  {name} is left out: {str(error).splitlines()[0]}")
            continue
        wrong = float((arguments[-1].float() - case.expected).norm() / case.expected.norm())
        if not wrong <= torch.finfo(torch.float16).eps:
            raise SystemExit(f"{case.title}, {name}: the relative error is {wrong:.1e}")
        fitting[name] = launch
    return fitting


def prepare(case: Case) -> dict[str, Schedules]:
    ours = {str(each): case.kernel.using(config=each) for each in case.kernel.call(*case.inputs[0]).configs()}
    sides = {"ours": checked(case, ours), "Triton": checked(case, case.triton)}
    if case.library is not None:
        case.library[1](*case.inputs[0])
        sides[case.library[0]] = {"": case.library[1]}
    return sides


def measure(case: Case, sides: dict[str, Schedules], seconds: float, verbose: bool) -> None:
    def timed(functions: Schedules, least: int, seconds: float) -> dict[Any, float]:
        launches = {name: [partial(function, *each) for each in case.inputs] for name, function in functions.items()}
        return race(launches, least, seconds)

    trials, least = {}, max(int(2e9 / case.operations * 24), 2)
    for side, schedules in sides.items():
        trials[side] = timed(schedules, least, 0.0) if len(schedules) > 1 else dict.fromkeys(schedules, 0.0)
    best = {side: min(times, key=times.__getitem__) for side, times in trials.items()}
    times = timed({side: sides[side][name] for side, name in best.items()}, max(least, 6), seconds)
    print(case.title)
    for side, time in times.items():
        rate = case.operations / time / 1e6
        print(f"  {side:7}{time:8.1f} us {rate:5.0f} TFLOP/s  its time / ours {time / times['ours']:.3f}  {best[side]}")
        for name, each in trials[side].items() if verbose and len(trials[side]) > 1 else ():
            print(f"      {each:8.1f} us  {name}")


GROUPS = {"matmul": products, "attention": attentions, "int4": low_bit_products}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=list(GROUPS))
    parser.add_argument("--seconds", type=float, default=0.5, help="how long each final run lasts")
    parser.add_argument("--verbose", action="store_true", help="also the time of every schedule")
    options = parser.parse_args()
    torch.manual_seed(0)
    torch.cuda.set_stream(torch.cuda.Stream())
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    for name in options.only:
        for case in GROUPS[name]():
            measure(case, prepare(case), options.seconds, options.verbose)


if __name__ == "__main__":
    main()

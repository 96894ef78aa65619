"""`softmax` and the norms against an element-wise kernel on the same array. Needs a GPU and torch."""

import argparse
from collections.abc import Callable
from functools import partial

import torch
from graph_timing import race
from torch.nn import functional

from warpyard.tile_dsl import ops

REFERENCES: dict[str, Callable[..., torch.Tensor]] = {
    "softmax": lambda x: x.softmax(1),
    "rms_norm": lambda x, w: functional.rms_norm(x, w.shape, w, 1e-6),
    "layer_norm": lambda x, w, b: functional.layer_norm(x, w.shape, w, b),
}
"""In the order of how many vectors they take."""

SHAPES = [(16384, 4096), (65536, 768), (1024, 65536)]


def normal(*shape: int) -> torch.Tensor:
    return torch.randn(shape, dtype=torch.float16, device="cuda")


def measure(name: str, shape: tuple[int, int], seconds: float) -> None:
    """Two sets of inputs, which together exceed L2."""
    operator, vectors = getattr(ops, name), list(REFERENCES).index(name)
    inputs = [(normal(*shape), *(normal(shape[1]) for _ in range(vectors))) for _ in range(2)]
    expected = REFERENCES[name](*(each.float() for each in inputs[0]))
    error = float((operator(*inputs[0]).float() - expected).norm() / expected.norm())
    if not error <= torch.finfo(torch.float16).eps:
        raise SystemExit(f"{name} {shape}: the relative error is {error:.1e}")
    launches = {
        "ours": [partial(operator, *each) for each in inputs],
        "ceiling": [partial(torch.neg, each[0]) for each in inputs],
    }
    times = race(launches, least=6, seconds=seconds)
    rate, ratio = 4e-3 * shape[0] * shape[1] / times["ours"], times["ceiling"] / times["ours"]
    print(f"{name} {shape}: {times['ours']:.1f} us, {rate:.0f} GB/s, {ratio:.2f} of the ceiling", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=0.1, help="how long each case is timed")
    seconds = parser.parse_args().seconds
    torch.manual_seed(0)
    torch.cuda.set_stream(torch.cuda.Stream())
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    for shape in SHAPES:
        for name in REFERENCES:
            measure(name, shape, seconds)


if __name__ == "__main__":
    main()

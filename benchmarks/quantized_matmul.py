"""`quantized_matmul` in bfloat16 against its peers, on layers of real models drawn from a seed.

    int4       int4 and uint4 in groups of 32 and 128, against Humming
    float4     float4_e2m1 in groups of 32, against Humming
    w4a8       int4 with fp8 activations, against Humming; both sides round the tokens
    fp8        fp8 weights and activations, against torch._scaled_mm; neither side rounds the tokens
    chain      one token through 28 layers, against the time to read their weights at 4.5 TB/s
    portable   the kernel for other cards, built for sm_80, against our own Hopper kernel

A ratio is the peer's time over ours. Needs a GPU, torch and humming-kernels.
"""

import random
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
import trials
from graph_timing import Launches, copies, race, relative_error
from low_bit_peers import Format, copy_count, layer_copies, random_weight, require
from matmul import MODELS
from trials import Row, Trial

from warpyard.tile_dsl import ops, target
from warpyard.tile_dsl.ops.calls import prepared
from warpyard.tile_dsl.ops.products.matmul import prepare

Shape = tuple[int, int, int]
"""M, N and K."""

INT4 = [Format("int4", 128), Format("uint4", 32), Format("uint4", 128), Format("int4", 32)]
CHAIN = [(4608, 3584), (3584, 3584), (37888, 3584), (3584, 18944)]
"""N and K of Qwen2.5-7B's products, with q, k and v joined, and gate and up."""


def drawn(seed: int, count: int = 32, least: int = 1, most: int = 4096) -> Iterator[Shape]:
    """M is spread evenly over its logarithm. Humming takes only whole groups, so other widths are left out."""
    chance = random.Random(seed)
    models = [sizes for sizes in MODELS.values() if all(size % 128 == 0 for size in sizes)]
    for at in range(count):
        hidden, queries, keys, inner = chance.choice(models)
        layers = [(queries + 2 * keys, hidden), (hidden, queries), (2 * inner, hidden), (hidden, inner)]
        yield round(least * (most / least) ** ((at + chance.random()) / count)), *chance.choice(layers)


def checked(form: Format, shape: Shape) -> tuple[torch.Tensor, ops.QuantizedWeight, torch.Tensor, torch.Tensor]:
    """Random weights, ours made of them, an input and our result."""
    m, n, k = shape
    dense, x = random_weight(n, k), torch.randn(m, k, dtype=torch.bfloat16, device="cuda")
    weight = form.ours(dense)
    out = ops.quantized_matmul(x, weight)
    require((form, shape), relative_error(out, x, weight.dequantize()), 0.035 if form.activations else 0.01)
    return dense, weight, x, out


def timed(shape: Shape, contestants: dict[str, Launches]) -> dict[str, float]:
    operations = shape[0] * shape[1] * shape[2]
    return race(contestants, least=2 if operations > 2**34 else 16, seconds=0.12 if shape[0] > 128 else 0)


def label(form: Format, shape: Shape) -> str:
    return f"{form} M={shape[0]} N={shape[1]} K={shape[2]}"


def against_humming(suite: str, form: Format, shape: Shape) -> Callable[[], Row]:
    from humming.tune import get_heuristics_config

    dense, weight, x, out = checked(form, shape)
    rounding, layer = relative_error(out, x, dense), form.humming(dense)
    # Its own choice for this M, named so that it does not also compile its choices for every other M.
    choice = get_heuristics_config(layer.humming_config, shape_m=len(x))
    for overlaps in (True, False):
        layer(x, outputs=out.fill_(torch.nan), tuning_config=choice, use_pdl=overlaps)
        require(("Humming", form, shape), relative_error(out, x, dense), 1.5 * rounding)

    def time() -> Row:
        count = copy_count(weight.nbytes, x.numel() * shape[1])
        contestants = {"ours": [partial(ops.quantized_matmul, x, each, out=out) for each in copies(weight, count)]}
        layers = layer_copies(layer, count)
        for name, overlaps in (("humming", True), ("humming_serial", False)):
            contestants[name] = [partial(f, x, outputs=out, tuning_config=choice, use_pdl=overlaps) for f in layers]
        times = timed(shape, contestants)
        peer = min(times["humming"], times["humming_serial"])
        return {"suite": suite, "case": label(form, shape), **times, "peer": peer}

    return time


def against_scaled_mm(shape: Shape) -> Callable[[], Row]:
    form = Format("float8_e4m3", None, "float8_e4m3")
    _, weight, x, out = checked(form, shape)
    peaks = x.float().abs().amax(1, keepdim=True) / 448
    tokens, codes = (x / peaks).to(torch.float8_e4m3fn), weight.codes().view(torch.float8_e4m3fn)
    peer = partial(torch._scaled_mm, scale_a=peaks, scale_b=weight.scales().reshape(1, -1), out_dtype=x.dtype)
    require(("torch._scaled_mm", shape), float((peer(tokens, codes.T) - out).norm() / out.norm()), 0.01)

    def time() -> Row:
        count = copy_count(weight.nbytes, x.numel() * shape[1])
        (rounding, given), (kernel, arguments) = prepared(prepare, x, weight, out=out).launches
        rounding(*given)
        ours = [partial(kernel, arguments[0], each.units, *arguments[2:]) for each in copies(weight, count)]
        times = timed(shape, {"ours": ours, "peer": [partial(peer, tokens, codes.clone().T) for _ in range(count)]})
        return {"suite": "fp8", "case": label(form, shape), **times, "TFLOP/s": rate(shape, times["ours"])}

    return time


def rate(shape: Shape, microseconds: float) -> float:
    return 2e-6 * shape[0] * shape[1] * shape[2] / microseconds


def chain(layers: int = 28) -> Callable[[], Row]:
    products = [checked(INT4[0], (1, n, k))[1:] for n, k in CHAIN]

    def time() -> Row:
        each = [
            [partial(ops.quantized_matmul, x, w, out=out) for w in copies(first, layers)] for first, x, out in products
        ]
        launches = [launch for layer in zip(*each, strict=True) for launch in layer]
        ours = race({"ours": launches})["ours"] * len(launches)
        floor = layers * sum(weight.nbytes for weight, *_ in products) / 4.5e6
        return {"suite": "chain", "case": f"{INT4[0]}, {layers} layers", "ours": ours, "peer": floor}

    return time


def portable(suite: str, shape: Shape) -> Callable[[], Row]:
    _, weight, x, out = checked(INT4[0], shape)
    with target.scope(target.nvgpu_sm80):
        ((kernel, arguments),) = prepared(prepare, x, weight, out=torch.empty_like(out)).launches
    kernel = kernel.using(target="sm_80")
    kernel(*arguments)
    require(("portable", shape), relative_error(arguments[7], x, weight.dequantize()), 0.01)

    def time() -> Row:
        weights = copies(weight, copy_count(weight.nbytes, x.numel() * shape[1]))
        ours = [partial(kernel, x, each.units, *arguments[2:]) for each in weights]
        hopper = partial(ops.quantized_matmul, x, out=out, dependent=False)  # An sm_80 build has no dependent launch.
        contestants: dict[str, Any] = {"ours": ours, "peer": [partial(hopper, each) for each in weights]}
        contestants["hopper_dependent"] = [partial(hopper, each, dependent=True) for each in weights]
        times = timed(shape, contestants)
        # The Hopper kernel draws more power, and lowers the clocks for whatever runs beside it.
        times["alone"] = timed(shape, {"ours": ours})["ours"]
        return {"suite": suite, "case": label(INT4[0], shape), **times, "TFLOP/s": rate(shape, times["alone"])}

    ops.quantized_matmul(x, weight, dependent=False)
    return time


def humming_suite(suite: str, forms: list[Format], least: int, seed: int) -> list[Trial]:
    shapes = drawn(seed, least=least)
    return [partial(against_humming, suite, forms[at % len(forms)], shape) for at, shape in enumerate(shapes)]


SUITES: dict[str, Callable[[int], list[Trial]]] = {
    "int4": partial(humming_suite, "int4", INT4, 1),
    "float4": partial(humming_suite, "float4", [Format("float4_e2m1", 32)], 1),
    "w4a8": partial(humming_suite, "w4a8", [Format("int4", 128, "float8_e4m3")], 256),
    "fp8": lambda seed: [partial(against_scaled_mm, shape) for shape in drawn(seed, least=256)],
    "chain": lambda _: [chain],
    "portable": lambda seed: [
        *(partial(portable, "sm80 M<=16", shape) for shape in drawn(seed, 16, 1, 16)),
        *(partial(portable, "sm80 M=1000", shape) for shape in drawn(seed + 1, 16, 1000, 1000)),
    ],
}

if __name__ == "__main__":
    trials.main(__doc__, SUITES)

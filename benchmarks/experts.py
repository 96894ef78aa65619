"""Mixtures of experts in bfloat16, with the sizes of Qwen3-30B-A3B, gpt-oss-20b and Mixtral-8x7B.

    grouped    `grouped_matmul` with int4 and MXFP4 weights, against the better of Humming's two layouts
    moe        `moe`, against its own two grouped products

A ratio is the peer's time over ours. Needs a GPU, torch and humming-kernels.
"""

import random
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
import trials
from filelock import FileLock
from graph_timing import race
from low_bit_peers import Format, random_weight, require
from trials import Row, Trial

from warpyard.tile_dsl import ops

FORMATS = [Format("int4", 128), Format("float4_e2m1", 32)]


class Model(NamedTuple):
    experts: int
    top_k: int
    hidden: int
    inner: int

    def label(self, form: Format, tokens: int) -> str:
        return f"{form} {self.top_k} of {self.experts}, T={tokens}"

    def suited(self, form: Format) -> Format:
        """Humming takes only whole groups."""
        return form._replace(group_size=64) if self.hidden % (form.group_size or 1) else form

    def routings(self, tokens: int) -> list[torch.Tensor]:
        """Several random ones, so that the experts of a few tokens do not stay in L2."""
        count = 2 if tokens * self.top_k >= self.experts else 24
        return [torch.rand(tokens, self.experts, device="cuda").topk(self.top_k).indices.int() for _ in range(count)]

    def starts(self, chosen: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.pad(chosen.flatten().bincount(minlength=self.experts).cumsum(0), (1, 0))


MODELS = [Model(128, 8, 2048, 768), Model(32, 4, 2880, 2880), Model(8, 2, 4096, 14336)]


def drawn(seed: int, least: int, count: int) -> Iterator[tuple[Model, Format, list[int]]]:
    """The tokens are spread evenly over their logarithm, and include both ends."""
    chance = random.Random(seed)
    for model in MODELS:
        for form in FORMATS:
            between = [least * (4096 / least) ** ((at + chance.random()) / (count - 2)) for at in range(count - 2)]
            yield model, model.suited(form), [least, *map(round, between), 4096]


def error(found: torch.Tensor, x: torch.Tensor, dense: torch.Tensor, owners: torch.Tensor) -> float:
    """Over some of the rows, each of which belongs to one of the `owners`."""
    rows = range(0, len(found), max(len(found) // 16, 1))
    expected = torch.stack([dense[owners[row]].float() @ x[row].float() for row in rows])
    return float((found[list(rows)] - expected).norm() / expected.norm())


def grouped(model: Model, form: Format, counts: list[int]) -> Callable[[], list[Row]]:
    with FileLock(Path(tempfile.gettempdir(), "warpyard-experts.lock")):  # Converting takes many times their memory.
        dense = random_weight(model.experts, 2 * model.inner, model.hidden)
        weights = dense, form.ours(dense), form.humming(dense)
    timers = [grouped_at(model, form, weights, tokens) for tokens in counts]
    return lambda: [time() for time in timers]


def grouped_at(model: Model, form: Format, weights: tuple[Any, ...], tokens: int) -> Callable[[], Row]:
    from humming.testing.data import generate_moe_tensors
    from humming.tune import get_heuristics_config

    (dense, weight, layer), routings = weights, model.routings(tokens)
    x = torch.randn(tokens, model.hidden, dtype=dense.dtype, device="cuda")
    owners, places = routings[0].flatten().sort(stable=True)
    rows, out = x[places // model.top_k], x.new_empty(len(places), 2 * model.inner)
    contestants = {
        "ours": [partial(ops.grouped_matmul, rows, weight, model.starts(each), out=out) for each in routings]
    }
    for name, layout, given in (("contiguous", "grouped_contiguous", rows), ("indexed", "indexed", x)):
        choice = get_heuristics_config(layer.humming_config, shape_m=len(rows), gemm_type=layout)
        options = {"top_k": model.top_k, "compute_config": f'{{"gemm_type": "{layout}"}}', "tuning_config": choice}
        contestants[name] = []
        for each in routings:
            indices = generate_moe_tensors(each, model.experts, layout, choice["block_shape"][0])[1:]
            named = dict(zip(("expert_layout", "sorted_ids", "expert_ids", "num_tokens_padded"), indices, strict=True))
            contestants[name].append(partial(layer, given, outputs=out, use_pdl=True, **named, **options))
    for name, launches in contestants.items():
        out.fill_(torch.nan)
        launches[0]()
        # Either side's rounding to 4 bits costs about 0.12. The tests hold ours to the rounded weights.
        require((name, model, form), error(out[places] if name == "indexed" else out, rows, dense, owners), 0.16)

    def time() -> Row:
        times = race(contestants, least=2 if tokens > 64 else 8, seconds=0.12 if tokens > 256 else 0)
        peer = min(times["contiguous"], times["indexed"])
        return {"suite": "grouped", "case": model.label(form, tokens), **times, "peer": peer}

    return time


def moe(model: Model, form: Format, counts: list[int]) -> Callable[[], list[Row]]:
    shapes = (2 * model.inner, model.hidden), (model.hidden, model.inner)
    weights = [form.ours(random_weight(model.experts, *shape)) for shape in shapes]
    torch.cuda.empty_cache()
    timers = [moe_at(model, form, weights, tokens) for tokens in counts]
    return lambda: [time() for time in timers]


def moe_at(model: Model, form: Format, weights: list[ops.QuantizedWeight], tokens: int) -> Callable[[], Row]:
    (first, second), routings = weights, model.routings(tokens)
    x = torch.randn(tokens, model.hidden, dtype=torch.bfloat16, device="cuda")
    shares, places = torch.rand(tokens, model.top_k, device="cuda"), routings[0].flatten().argsort(stable=True)
    rows = x[places // model.top_k]

    def products(starts: torch.Tensor) -> torch.Tensor:
        return ops.grouped_matmul(ops.grouped_matmul(rows, first, starts, activation="silu"), second, starts)

    ours = [partial(ops.moe, x, first, second, each, shares) for each in routings]
    peer = [partial(products, model.starts(each).int()) for each in routings]
    expected = (peer[0]()[places.argsort()].view(tokens, model.top_k, -1) * shares[..., None]).sum(1)
    require((model, form, tokens), float((ours[0]() - expected).norm() / expected.norm()), 0.004)

    def time() -> Row:
        times = race({"ours": ours, "peer": peer}, least=2 if tokens > 64 else 4, seconds=0.12 if tokens > 256 else 0)
        return {"suite": "moe", "case": model.label(form, tokens), **times}

    return time


SUITES: dict[str, Callable[[int], list[Trial]]] = {
    "grouped": lambda seed: [partial(grouped, *case) for case in drawn(seed, 1, 6)],
    "moe": lambda seed: [partial(moe, *case) for case in drawn(seed, 16, 5)],
}

if __name__ == "__main__":
    trials.main(__doc__, SUITES)

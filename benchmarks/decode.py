"""Decoding speed of whole models with random weights, against transformers in bfloat16, and where a step's time goes.

python benchmarks/decode.py [--shape qwen2.5-7b|qwen3-30b-a3b] [--batches 1 16] [--layers N] [--no-peer]
"""

import argparse
import collections
import copy
import statistics
import time
from typing import Any

import torch
import transformers

from warpyard.tile_dsl import models, ops

PROMPT = 512
BANDWIDTH = 4.5e12
"""Bytes a second of an H200. An H100 has 3.1e12."""

PEERS: dict[str, dict[str, Any]] = {"plain": {}, "compiled": {"cache_implementation": "static"}}
"""With a static cache, `generate` compiles the model and replays CUDA graphs."""

SHAPES = {
    "qwen2.5-7b": transformers.Qwen2Config(
        vocab_size=152064,
        hidden_size=3584,
        intermediate_size=18944,
        num_hidden_layers=28,
        num_attention_heads=28,
        num_key_value_heads=4,
    ),
    "qwen3-30b-a3b": transformers.Qwen3MoeConfig(
        vocab_size=151936,
        hidden_size=2048,
        moe_intermediate_size=768,
        num_experts=128,
        num_experts_per_tok=8,
        norm_topk_prob=True,
        num_hidden_layers=48,
        num_attention_heads=32,
        num_key_value_heads=4,
        head_dim=128,
    ),
}


def build(shape: str, weights: str | None, layers: int | None = None) -> Any:
    """Every layer is a copy of one. The output layer stays in bfloat16.

    So that both models fit on one card, bfloat16 layers that lie four apart share their weights. L2 holds far less.
    """
    config = copy.deepcopy(SHAPES[shape])
    count, config.num_hidden_layers = layers or config.num_hidden_layers, 1
    torch.manual_seed(0)
    with torch.device("cuda"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    if weights:
        ops.quantize_model(model, weights, skip="lm_head")
    stack, config = model.model.layers, model.config
    for index in range(1, count):
        shared = [] if weights or index < 4 else list(stack[index % 4].parameters())
        stack.append(copy.deepcopy(stack[index % 4 if shared else 0], {id(each): each for each in (config, *shared)}))
        stack[-1].self_attn.layer_idx = index
    config.num_hidden_layers = count
    if getattr(config, "layer_types", None):
        config.layer_types = config.layer_types[:1] * count
    model.generation_config.pad_token_id, model.generation_config.eos_token_id = 0, config.vocab_size
    return model.requires_grad_(False)


def prompt(batch: int) -> torch.Tensor:
    return torch.randint(1, 1000, (batch, PROMPT), generator=torch.Generator().manual_seed(batch)).cuda()


@torch.no_grad()
def logit_error(shape: str, weights: str, batch: int) -> float:
    """The worst of four steps of two layers, against transformers' own code on the dequantised weights."""
    model, reference = build(shape, weights, 2), build(shape, None, 2)
    for name, module in model.named_modules():
        if hasattr(module, "packed"):
            reference.get_parameter(name + ".weight" * hasattr(module, "weight")).copy_(module.packed.dequantize())
    models.optimize(model)
    options = {"max_new_tokens": 4, "output_logits": True, "return_dict_in_generate": True}
    found = model.generate(prompt(batch), attention_mask=torch.ones_like(prompt(batch)), **options)
    if model.forward.calls != 4:
        raise SystemExit("the fused decoder was not used")
    expected = reference.float()(found.sequences[:, :-1], logits_to_keep=4).logits
    errors = (torch.stack(found.logits, 1) - expected).norm(dim=-1) / expected.norm(dim=-1)
    return float(errors.median(0).values.max())  # A near tie in a router may send a single token elsewhere.


def seconds_to_generate(model: Any, batch: int, count: int, **options: Any) -> float:
    tokens = prompt(batch)
    torch.cuda.synchronize()
    start = time.perf_counter()
    made = model.generate(tokens, attention_mask=torch.ones_like(tokens), max_new_tokens=count, **options)
    torch.cuda.synchronize()
    assert made.shape == (batch, PROMPT + count)
    return time.perf_counter() - start


class Stamps(transformers.StoppingCriteria):
    """`generate` waits for each token, so the time between its questions is that of a whole step."""

    def __init__(self, batch: int) -> None:
        self.times: list[float] = []
        self.never = torch.zeros(batch, dtype=torch.bool, device="cuda")

    def __call__(self, *_: Any, **options: Any) -> Any:
        self.times.append(time.perf_counter())
        return self.never


def seconds_per_token(model: Any, batch: int, count: int = 96, **options: Any) -> float:
    stamps = Stamps(batch)
    seconds_to_generate(model, batch, count, stopping_criteria=[stamps], **options)
    return (stamps.times[-1] - stamps.times[count // 4]) / (count - 1 - count // 4)


def step_graph(model: Any, batch: int) -> tuple[Any, Any]:
    """The graph of a step after the prompt, and the cache that owns it."""
    cache = transformers.DynamicCache(config=model.config)
    seconds_to_generate(model, batch, 3, past_key_values=cache)
    return cache.layers[0].lease.slot.graph, cache


def seconds_per_step(model: Any, batch: int) -> float:
    graph, _cache = step_graph(model, batch)
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(40)]
    for mark in marks:
        graph.replay()
        mark.record()
    torch.cuda.synchronize()
    return statistics.median(a.elapsed_time(b) for a, b in zip(marks[8:], marks[9:], strict=False)) / 1e3


def bytes_per_step(model: Any) -> float:
    """The weights that one token meets."""
    share = getattr(model.config, "num_experts_per_tok", 1) / getattr(model.config, "num_experts", 1)
    packed = [each.packed for each in model.modules() if hasattr(each, "packed")]
    floats = sum(each.nbytes for name, each in model.named_parameters() if "embed" not in name)
    return floats + sum(each.nbytes * (share if len(each.shape) == 3 else 1) for each in packed)


def print_profile(model: Any, batch: int) -> None:
    """Kernels overlap, so each is charged the time from the end of the one before it to its own end."""
    graph, _cache = step_graph(model, batch)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        graph.replay()
        torch.cuda.synchronize()
    kernels = sorted((e.time_range.end, e.name) for e in profile.events() if e.device_type.name == "CUDA")
    names = [name.removeprefix("void ")[:40] for _, name in kernels]
    spent = collections.defaultdict(list)
    for at in range(2, len(kernels)):
        spent[tuple(names[at - 2 : at + 1]), *names[at + 1 : at + 2]].append(kernels[at][0] - kernels[at - 1][0])
    for (run, *_), times in spent.items():
        if sum(times) > 8:
            print(f"  {sum(times):7.0f} us = {len(times):3} x {statistics.mean(times):6.1f}  {run[-1]}")


def host_microseconds(layer: torch.nn.Module, x: torch.Tensor) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(200):
        layer(x)
    return (time.perf_counter() - start) / 200 * 1e6


@torch.no_grad()
def print_host_time() -> None:
    linear = torch.nn.Linear(1024, 1024, device="cuda", dtype=torch.bfloat16)
    x = torch.randn(1, 1024, device="cuda", dtype=torch.bfloat16)
    layers = ops.QuantLinear.from_linear(linear, "int4"), linear
    rounds = [[host_microseconds(each, x) for each in layers] for _ in range(41)]
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    print(f"host time of a call: QuantLinear {ours:.1f} us, Linear {theirs:.1f} us, {ours / theirs:.2f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", choices=list(SHAPES), default="qwen2.5-7b")
    parser.add_argument("--weights", default="int4")
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 16])
    parser.add_argument("--layers", type=int, help="fewer than the real model has")
    parser.add_argument("--no-peer", action="store_true")
    given = parser.parse_args()
    print(torch.cuda.get_device_name(), "with transformers", transformers.__version__)

    model = build(given.shape, given.weights, given.layers)
    models.optimize(model)
    print(f"first token after {seconds_to_generate(model, 1, 1):.1f} s (an empty WARPYARD_CACHE_DIR gives the worst)")
    for batch in given.batches:
        if (error := logit_error(given.shape, given.weights, batch)) > 0.03:
            raise SystemExit(f"batch {batch}: the logits are wrong by {error:.3f}")
    peer = None if given.no_peer else build(given.shape, None, given.layers)
    for batch in given.batches:
        step, token = seconds_per_step(model, batch), seconds_per_token(model, batch)
        share = bytes_per_step(model) / BANDWIDTH / step
        print(f"batch {batch}: a step takes {step * 1e3:.2f} ms, at {share:.0%} of {BANDWIDTH / 1e12} TB/s")
        print(f"  generate gives {batch / token:.0f} tokens/s")
        for name, options in PEERS.items() if peer else ():
            theirs = min(seconds_per_token(peer, batch, **options) for _ in range(2))
            print(f"  bfloat16, {name}: {batch / theirs:.0f} tokens/s; ours is {theirs / token:.2f}x")
        print_profile(model, batch)
    print_host_time()


if __name__ == "__main__":
    main()

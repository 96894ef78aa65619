"""The seeded shapes of `attention.py`, each with its contestants. A result is checked before it may be timed."""

import math
import random
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from graph_timing import Launches, copies_needed
from torch.nn import functional
from torch.nn.attention import SDPBackend, flex_attention, sdpa_kernel

from warpyard import tile_dsl
from warpyard.tile_dsl import int32, ops
from warpyard.tile_dsl.utils import cdiv

Contestants = dict[str, Launches]
"""Ours is "ours", and "read" is a floor. All others are peers."""

BACK_ENDS = {"cuDNN": SDPBackend.CUDNN_ATTENTION, "flash": SDPBackend.FLASH_ATTENTION}
LARGEST_CACHE = 2 << 30
PAGE = 16


class Case(NamedTuple):
    title: str
    contestants: Callable[[], Contestants]


class Read(tile_dsl.Script):
    """Reads every word once and sums them, so that the sums prove it. A read needs nothing from the kernel before."""

    def __init__(self, span: int, dependent: bool) -> None:
        super().__init__()
        self.span, self.overlaps = span, dependent

    def __call__(self, count: int32, words: ~int32, sums: ~int32) -> None:
        self.attrs.warps, self.attrs.blocks = 8, cdiv(count, self.span)
        self.attrs.dependent_launch = self.overlaps
        self.dependent.launch()
        source = self.global_view(words, dtype=int32, shape=[count])
        total = self.sum(self.load_global(source, offsets=[self.blockIdx.x * self.span], shape=[self.span]), dim=0)
        self.dependent.wait()
        self.global_view(sums, dtype=int32, shape=[self.gridDim.x])[self.blockIdx.x] = total


def normal(*shape: int) -> torch.Tensor:
    return torch.randn(shape, dtype=torch.bfloat16, device="cuda")


def spread(chance: random.Random, low: int, high: int) -> int:
    """Even over the logarithm."""
    return round(math.exp(chance.uniform(math.log(low), math.log(high))))


def input_sets(batch: int, heads: int, kv_heads: int, queries: int, keys: int, size: int) -> list[list[torch.Tensor]]:
    count = min(copies_needed(2 * batch * size * (heads * queries + 2 * kv_heads * keys)), 256)
    arrays = normal(count, batch, heads, queries, size), *normal(2, count, batch, kv_heads, keys, size)
    return [list(each) for each in zip(*arrays, strict=True)]


def by_definition(q: Any, k: Any, v: Any, causal: bool = False, window: Any = None, softcap: Any = None) -> Any:
    """Of one head, in float32."""
    scores = q.float() @ k.float().T / math.sqrt(q.shape[1])
    scores = softcap * torch.tanh(scores / softcap) if softcap else scores
    if causal:
        behind = torch.arange(len(k) - len(q), len(k), device=q.device)[:, None] - torch.arange(len(k), device=q.device)
        scores = scores.masked_fill((behind < 0) | (behind >= (window or len(k))), -math.inf)
    return scores.softmax(1) @ v.float()


def require_close(found: torch.Tensor, expected: torch.Tensor, what: str) -> None:
    if not (error := float((found.float() - expected).norm() / expected.norm())) <= torch.finfo(found.dtype).eps:
        raise ArithmeticError(f"{what}: the relative error is {error:.1e}")


def checked(functions: dict[str, Callable[..., Any]], sets: list[Any], **options: Any) -> Contestants:
    """A peer that does not take the shape is left out."""
    (q, k, v), contestants = sets[0], {}
    expected = {at: by_definition(q[at, at], k[at, at], v[at, at], **options) for at in (0, -1)}
    for name, function in functions.items():
        try:
            found = function(q, k, v)
        except RuntimeError:
            if name not in BACK_ENDS:
                raise
            continue
        for at, wanted in expected.items():
            require_close(found[at, at], wanted, name)
        contestants[name] = [partial(function, *each) for each in sets]
    return contestants


def torch_attention(back_end: Any, causal: bool, *inputs: torch.Tensor) -> torch.Tensor:
    with sdpa_kernel(back_end):
        return functional.scaled_dot_product_attention(*inputs, is_causal=causal, enable_gqa=True)


def functions(causal: bool) -> dict[str, Callable[..., Any]]:
    peers = {name: partial(torch_attention, back_end, causal) for name, back_end in BACK_ENDS.items()}
    return {"ours": partial(ops.attention, causal=causal), **peers}


def against_torch(shape: tuple[int, ...], causal: bool) -> Contestants:
    sets = input_sets(*shape)
    contestants = checked(functions(causal), sets, causal=causal)
    if shape[3] == 1 and 2 * sets[0][1].nbytes > 200e6:
        count = sets[0][1].nbytes // 4
        sums = torch.zeros(-(-count // 8192), dtype=torch.int32, device="cuda")
        read = partial(Read(8192, True), count, sums=sums)
        read_both(read, *sets[0][1:])
        if sums.sum(dtype=torch.int32) != sets[0][2].view(torch.int32).sum(dtype=torch.int32):
            raise ArithmeticError("the bare read's sums are wrong")
        contestants["read"] = [partial(read_both, read, *each[1:]) for each in sets]
    return contestants


def read_both(read: Callable[..., None], *arrays: torch.Tensor) -> None:
    for array in arrays:
        read(words=array.view(torch.int32))


def decoding_shapes(chance: random.Random) -> Iterator[tuple[int, ...]]:
    while True:
        batch, keys, group = spread(chance, 1, 128), spread(chance, 500, 100_000), chance.choice([1, 2, 4, 7, 8])
        kv_heads, size = chance.choice([16, 32] if group == 1 else [2, 4, 8, 8]), chance.choice([64, 128, 128, 128])
        if 4 * batch * kv_heads * keys * size <= LARGEST_CACHE:
            yield batch, group * kv_heads, kv_heads, 1, keys, size


def describe(shape: tuple[int, ...]) -> str:
    return "batch {}, {} heads over {}, {} x {} x {}".format(*shape)


def decoding(chance: random.Random) -> Iterator[Case]:
    for shape in decoding_shapes(chance):
        yield Case(describe(shape), partial(against_torch, shape, False))


def prompts(chance: random.Random) -> Iterator[Case]:
    while True:
        for size in (64, 96, 128, 256):
            tokens, heads, causal = spread(chance, 300, 16_000), chance.choice([8, 16, 32]), chance.random() < 0.7
            batch = spread(chance, 1, max(16_000 // tokens, 1))
            shape = batch, heads, heads // chance.choice([1, 2, 4]), tokens, tokens, size
            yield Case(describe(shape) + ", causal" * causal, partial(against_torch, shape, causal))


def against_contiguous(shapes: list[tuple[int, ...]]) -> Contestants:
    """One paged call for all the batches, against a contiguous call for each."""
    parts = [input_sets(*shape) for shape in shapes]
    sets, device = list(zip(*parts, strict=False)), parts[0][0][0].device
    lengths = torch.tensor([keys for batch, *_, keys, _ in shapes for _ in range(batch)], dtype=torch.int32)
    counts = torch.tensor([0, *(queries for batch, _, _, queries, _, _ in shapes for _ in range(batch))])
    starts = counts.cumsum(0).int().to(device) if len(shapes) > 1 else None
    used = torch.arange(-(-int(lengths.max()) // PAGE)) * PAGE < lengths[:, None]
    order, table = torch.randperm(int(used.sum())), torch.zeros(used.shape, dtype=torch.int32)
    table[used] = order.int()
    table, lengths, places = table.to(device), lengths.to(device), order.argsort().to(device)

    def tokens(arrays: Any) -> torch.Tensor:
        return torch.cat([each.transpose(1, 2).flatten(0, 1) for each in arrays])

    def pages(arrays: Any) -> torch.Tensor:
        return tokens(functional.pad(each, (0, 0, 0, -each.shape[2] % PAGE)) for each in arrays).unflatten(
            0, (-1, PAGE)
        )[places]

    def contiguous(batches: Any) -> list[torch.Tensor]:
        return [ops.attention(*each, causal=True) for each in batches]

    paged = [(tokens(q), pages(k), pages(v)) for q, k, v in (zip(*each, strict=True) for each in sets)]
    ours = [partial(ops.paged_attention, *each, table, lengths, starts) for each in paged]
    for each in sets[0]:
        checked({"contiguous": partial(ops.attention, causal=True)}, [each], causal=True)
    require_close(ours[0](), tokens(contiguous(sets[0])).float(), "ours")
    return {"ours": ours, "contiguous": [partial(contiguous, each) for each in sets]}


def paged(chance: random.Random) -> Iterator[Case]:
    """Every other batch also has a piece of a prompt."""
    for at, shape in enumerate(decoding_shapes(chance)):
        queries = spread(chance, 300, 4000)
        prompt = (1, *shape[1:3], queries, queries + spread(chance, 1, 8000), shape[5])
        title = describe(shape) + f", and {prompt[3]} x {prompt[4]}" * (at % 2)
        yield Case(title, partial(against_contiguous, [shape, prompt][: 1 + at % 2]))


@cache
def compiled_flex() -> Any:
    torch._dynamo.config.recompile_limit = 1000
    return torch.compile(flex_attention.flex_attention, dynamic=False)


def against_flex(shape: tuple[int, ...], window: int | None, softcap: float | None) -> Contestants:
    def sees(batch: Any, head: Any, query: Any, key: Any) -> Any:
        return (key <= query) & (query - key < window) if window else key <= query

    def capped(score: Any, *_: Any) -> Any:
        return softcap * torch.tanh(score / softcap)

    options: dict[str, Any] = {"causal": True, "window": window, "softcap": softcap}
    mask = flex_attention.create_block_mask(sees, None, None, shape[3], shape[4])
    flex = partial(compiled_flex(), score_mod=capped if softcap else None, block_mask=mask, enable_gqa=True)
    return checked({"ours": partial(ops.attention, **options), "flex": flex}, input_sets(*shape), **options)


def local(chance: random.Random) -> Iterator[Case]:
    while True:
        for size, windowed, softcap in [(128, True, None), (256, True, 50.0), (128, False, 50.0), (64, True, None)]:
            tokens = spread(chance, 2000, 16_000)
            window = chance.choice([each for each in (128, 512, 1024, 4096) if each < tokens]) if windowed else None
            shape = 1, *chance.choice([(16, 8), (32, 8), (32, 16)]), tokens, tokens, size
            title = f"{describe(shape)}, window {window}, cap {softcap}"
            yield Case(title, partial(against_flex, shape, window, softcap))


def gradients(shape: tuple[int, ...], causal: bool) -> Contestants:
    sets = [[array.requires_grad_() for array in each] for each in input_sets(*shape)]
    given, contestants = torch.randn_like(sets[0][0]), {}
    exact = [each[0, 0].detach().float().requires_grad_() for each in sets[0]]
    expected = torch.autograd.grad(by_definition(*exact, causal), exact, given[0, 0].float())
    for name, function in functions(causal).items():
        runs = [partial(torch.autograd.grad, function(*each), each, given, retain_graph=True) for each in sets]
        for found, wanted in zip(runs[0](), expected, strict=True):
            require_close(found[0, 0], wanted, name)
        contestants[name] = runs
    return contestants


def backward(_: random.Random) -> Iterator[Case]:
    for causal in (False, True):
        shape = 1, 32, 32, 4096, 4096, 128
        yield Case(describe(shape) + ", causal" * causal, partial(gradients, shape, causal))


def vocabulary(rows: int) -> Contestants:
    sets = normal(copies_needed(300_000 * rows), rows, 150_000)
    require_close(ops.softmax(sets[0]), sets[0].float().softmax(1), "ours")
    return {"ours": [partial(ops.softmax, x) for x in sets], "torch": [partial(torch.softmax, x, 1) for x in sets]}


def softmax(_: random.Random) -> Iterator[Case]:
    for rows in (16, 2000):
        yield Case(f"{rows} x 150000", partial(vocabulary, rows))


GROUPS = {each.__name__: each for each in (decoding, prompts, paged, local, backward, softmax)}

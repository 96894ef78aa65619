"""Sorting tokens by expert, and adding up what the experts made of them.

A *choice* is one token's choice of one expert, numbered as the T x top_k array has them. Sorted, a choice lies at its
expert's start plus its *rank*: its number among the choices of that expert. Nothing depends on timing.
"""

# mypy: disable-error-code="valid-type, operator"

from typing import Any

from ...dtypes import DataType, float32, int32, uint32, uint64, void_p
from ...layout import local, spatial
from ...program import RegisterTensor
from ...surface import Script
from ...translate import inline
from ...utils import cdiv


@inline
def place_of(
    script: Any, chosen: void_p, starts: void_p, ranks: void_p, choice: int32, count: int32
) -> tuple[Any, Any]:
    """A choice's expert and its sorted place; 0 and -1 if there is no such expert."""
    named = script.global_view(chosen, dtype=script.index_type, shape=[count])[choice].item()
    exists = (named >= 0) & (named < script.experts)
    expert = int32(named) if exists else 0
    ranked = script.global_view(ranks, dtype=int32, shape=[count])
    rank = script.load_global(ranked, offsets=[choice if exists else -1], shape=[1]).item()
    start = script.global_view(starts, dtype=int32, shape=[script.experts + 1])[expert].item()
    return expert, start + rank if exists else -1


class Ranking(Script):
    """Block e goes through all the choices, ranks those of expert e, and counts those of the experts before it.

    A thread marks that expert's choices in the bits of a word. They are few, so it then takes them one at a time.
    """

    do_not_specialise = ("count", "ranks", "starts")

    def __init__(self, index_type: DataType, experts: int, span: int, dependent: bool) -> None:
        super().__init__()
        self.index_type, self.experts, self.span, self.overlaps = index_type, experts, span, dependent
        self.threads = min(span // 8, 512)
        self.in_memory = local(span // self.threads // 4).spatial(self.threads).local(4)
        self.by_thread = spatial(self.threads, 1).local(1, span // self.threads)

    def __call__(self, chosen: void_p, starts: void_p, ranks: void_p, count: int32) -> None:
        self.attrs.blocks, self.attrs.warps = self.experts, self.threads // 32
        self.attrs.dependent_launch = self.overlaps
        self.dependent.launch()
        self.dependent.wait()
        choices = self.global_view(chosen, dtype=self.index_type, shape=[count])
        all_ranks = self.global_view(ranks, dtype=int32, shape=[count])
        expert, before, seen = self.blockIdx.x, int32(0), int32(0)
        threads, unsigned = self.threads, uint32 if self.index_type == int32 else uint64
        bits = self.register_tensor(dtype=uint32, layout=self.by_thread, init=lambda _, slot: uint32(1) << slot)
        thread = self.register_tensor(dtype=int32, layout=spatial(threads, 1), init=lambda index, _: index)
        for first in self.range(0, count, self.span, unroll=1):
            loaded = self.load_global(choices, offsets=[first], layout=self.in_memory, other=-1)
            named = self.view(loaded, dtype=unsigned, layout=self.by_thread)
            own = self.sum(self.where(named == unsigned(expert), bits, 0), dim=1, keepdim=True)
            owned = self.ones(own)
            rank = self.cumsum(owned, dim=0) - owned + seen
            # Both counts fit in 16 bits, so one sum makes them.
            earlier = self.sum((named < unsigned(expert)).to(int32), dim=1, keepdim=True)
            counts = self.sum(earlier << 16 | owned).item()
            before, seen = before + (counts >> 16), seen + (counts & 0xFFFF)
            for turn in self.range(self.max(owned).item(), unroll=1):
                slot = self.ones(own - 1 & ~own)
                at = self.where(turn < owned, first + ((slot >> 2) * threads + thread) * 4 + (slot & 3), -1)
                self.store_global_scatter(all_ranks, dim=0, indices=at[:, 0], values=(rank + turn)[:, 0])
                own &= own - 1
        all_starts = self.global_view(starts, dtype=int32, shape=[self.experts + 1])
        all_starts[expert] = before
        if expert == self.experts - 1:
            all_starts[expert + 1] = before + seen

    def ones(self, words: RegisterTensor) -> RegisterTensor:
        return self.inline_ptx("popc.b32 $0, $1;", [words], dtype=int32)


class Mixing(Script):
    """Adds each token's results, weighted by its shares, in the order of its choices."""

    do_not_specialise = ("tokens", "chosen", "shares", "starts", "ranks")

    def __init__(
        self,
        dtype: DataType,
        index_type: DataType,
        share_type: DataType,
        experts: int,
        top_k: int,
        has_residual: bool,
        dependent: bool,
    ) -> None:
        super().__init__()
        self.dtype, self.index_type, self.share_type, self.experts = dtype, index_type, share_type, experts
        self.top_k, self.has_residual, self.overlaps, self.span = top_k, has_residual, dependent, 1024

    def __call__(
        self,
        results: void_p,
        chosen: void_p,
        shares: void_p,
        starts: void_p,
        ranks: void_p,
        residual: void_p,
        out: void_p,
        tokens: int32,
        width: int32,
    ) -> None:
        self.attrs.blocks, self.attrs.warps = [tokens, cdiv(width, self.span)], 4
        self.attrs.dependent_launch = self.overlaps
        self.dependent.launch()
        self.dependent.wait()
        token, column, count = self.blockIdx.x, self.blockIdx.y * self.span, tokens * self.top_k
        rows = self.global_view(results, dtype=self.dtype, shape=[count, width])
        weights = self.global_view(shares, dtype=self.share_type, shape=[count])
        choices = [token * self.top_k + slot for slot in range(self.top_k)]
        places = [place_of(self, chosen, starts, ranks, choice, count)[1] for choice in choices]
        parts = [self.load_global(rows, offsets=[place, column], shape=[1, self.span]) for place in places]
        total = self.register_tensor(dtype=float32, shape=[1, self.span], init=0.0)
        for choice, place, part in zip(choices, places, parts, strict=True):
            share = float32(weights[choice].item())
            total += part.to(float32) * (share if place >= 0 else 0.0)
        if self.has_residual:
            added = self.global_view(residual, dtype=self.dtype, shape=[tokens, width])
            total += self.load_global(added, offsets=[token, column], shape=total.shape).to(float32)
        mixed = self.global_view(out, dtype=self.dtype, shape=[tokens, width])
        self.store_global(mixed, total.to(self.dtype), offsets=[token, column])

"""A router's choice of experts, and their shares, in one kernel."""

# mypy: disable-error-code="valid-type, operator"

from functools import cache
from typing import Any

from ...dtypes import DataType, data_type, float32, int32, void_p
from ...ops.arrays import Array, view
from ...ops.calls import Work, run
from ...surface import Script


class Choosing(Script):
    """One warp takes one token."""

    do_not_specialise = ("tokens",)

    def __init__(self, dtype: DataType, experts: int, top_k: int, among_chosen: bool) -> None:
        super().__init__()
        self.dtype, self.experts, self.top_k, self.among_chosen = dtype, experts, top_k, among_chosen
        self.span = max(1 << (experts - 1).bit_length(), 32)

    def __call__(self, logits: void_p, chosen: void_p, shares: void_p, tokens: int32) -> None:
        self.attrs.blocks, self.attrs.warps = tokens, 1
        self.attrs.dependent_launch = True
        self.dependent.launch()
        self.dependent.wait()
        rows, at = self.global_view(logits, dtype=self.dtype, shape=[tokens, self.experts]), [self.blockIdx.x, 0]
        scores = self.load_global(rows, offsets=at, shape=[1, self.span], other=float("-inf"))
        best, indices = self.topk(scores, self.top_k, 1)
        greatest = self.max(best.to(float32), dim=1, keepdim=True)
        weights = self.exp(best.to(float32) - greatest)
        counted = weights if self.among_chosen else self.exp(scores.to(float32) - greatest)
        self.store_global(self.global_view(chosen, dtype=int32, shape=[tokens, self.top_k]), indices, offsets=at)
        written = self.global_view(shares, dtype=float32, shape=[tokens, self.top_k])
        self.store_global(written, weights / self.sum(counted, dim=1, keepdim=True), offsets=at)


_kernel: Any = cache(Choosing)


def choose(logits: Array, top_k: int, among_chosen: bool) -> Any:
    """For each row of the contiguous `logits`, the `top_k` best experts and their softmax, among them or among all."""
    return run(_prepare, logits, top_k, among_chosen)


def _prepare(work: Work, logits: Array, top_k: int, among_chosen: bool) -> tuple[Array, Array]:
    given = view("logits", logits)
    tokens, experts = given.shape
    chosen, shares = (work.empty(logits, (tokens, top_k), dtype) for dtype in ("int32", "float32"))
    work.launch(_kernel(data_type(given.dtype.name), experts, top_k, among_chosen), logits, chosen, shares, tokens)
    return chosen, shares

"""The gradients on sm_80 and later, in two launches of one kernel, so that no block adds to another's result.

A block keeps some keys with their values and goes over the queries, or keeps some queries with their gradient and goes
over the keys. What it keeps lies along the rows of its scores.
"""

# mypy: disable-error-code="valid-type, operator"

from typing import Any

from ....dtypes import float32, int32
from ....program import RegisterTensor
from ....utils import cdiv
from ..form import Form
from ..online_softmax import Logits
from ..sweep import accumulator
from .problem import BackwardScript, Weights


class PortableGradients(BackwardScript):
    def __init__(self, form: Form, of_keys: bool, kept: int, step: int, warps: int) -> None:
        super().__init__()
        self.form, self.of_keys = form, of_keys
        self.kept, self.step, self.warps = kept, step, warps

    def compute(self, problem: Any) -> None:
        form, sequences, of_keys = self.form, problem.sequences, self.of_keys
        heads, length = (problem.kv_heads, sequences.k_length) if of_keys else (problem.heads, sequences.q_length)
        self.attrs.warps = self.warps
        sequence, head, tile = self.tile_of(problem, heads, cdiv(length, self.kept))
        kept = self.shared_tensor(dtype=form.dtype, shape=[2, self.kept, form.width])
        stages = self.shared_tensor(dtype=form.dtype, shape=[2, 2, self.step, form.width])
        self.dependent.wait()
        self.dependent.launch()
        sight, own, logits = (
            sequences.sight(sequence),
            tile * self.kept,
            Logits(form.capped, problem.scale, problem.softcap),
        )
        begin, end = sight.queries_of(own, self.kept) if of_keys else sight.keys_of(own, self.kept)
        for at, array in enumerate((problem.k, problem.v) if of_keys else (problem.q, problem.grad)):
            first, last = (sight.first, sight.last) if of_keys else (0, length)
            self.copy_async(array[sequence, head, first:last], kept[at], [own - first, 0])
        totals = [self.zeros(form.width) for _ in range(1 + of_keys)]
        for member in self.range(problem.group if of_keys else 1, unroll=1):
            other = head * problem.group + member if of_keys else head // problem.group
            passing = [
                each[sequence, other, :end]
                for each in ((problem.q, problem.grad) if of_keys else (problem.k, problem.v))
            ]
            rows, stage = problem.rows[sequence, other if of_keys else head], int32(0)
            self.sync()
            self.fetch(passing, stages[0], begin)
            for start in self.range(begin, end, self.step, unroll=1):
                self.copy_async_wait_all()
                self.sync()
                self.fetch(passing, stages[stage ^ 1], start + self.step)
                scores, pulls = [self.product(kept[at], stages[stage, at]) for at in range(2)]
                levels, offsets = [self.of_queries(rows[at], own, start) for at in range(2)]
                weights = Weights(logits, scores, levels)
                query, key = (start, own) if of_keys else (own, start)
                weights.hide(sight.mask(scores.shape, query, key, transposed=of_keys))
                gradient = weights.slopes() * (pulls - offsets)
                for at, left in enumerate([gradient, weights.values][: len(totals)]):
                    self.dot(left.to(form.dtype), self.load_shared(stages[stage, at]), totals[at], out=totals[at])
                stage = stage ^ 1
            self.copy_async_wait_all()
        results = [(problem.dk, problem.scale), (problem.dv, 1.0)] if of_keys else [(problem.dq, problem.scale)]
        for total, (array, factor) in zip(totals, results, strict=True):
            self.store_global(array[sequence, head], (total * factor).to(form.dtype), offsets=[own, 0])

    def zeros(self, columns: int) -> RegisterTensor:
        return self.register_tensor(dtype=float32, layout=accumulator(self.kept, columns, self.warps), init=0.0)

    def product(self, left: Any, right: Any) -> RegisterTensor:
        return self.dot(self.load_shared(left), self.load_shared(right.transpose()), self.zeros(self.step))

    def fetch(self, arrays: list[Any], stage: Any, start: int32) -> None:
        for at, array in enumerate(arrays):
            self.copy_async(array, stage[at], [max(start, 0), 0])

    def of_queries(self, array: Any, own: int32, start: int32) -> RegisterTensor:
        """A number for each query of the scores."""
        if self.of_keys:
            return self.unsqueeze(self.load_global(array, offsets=[start], shape=[self.step]), dim=0)
        return self.unsqueeze(self.load_global(array, offsets=[own], shape=[self.kept]), dim=1)

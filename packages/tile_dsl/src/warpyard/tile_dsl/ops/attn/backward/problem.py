"""The arguments that all backward kernels take, the formula that they share, and the kernel that runs before them.

With weights P = exp(logits - lse), and for each query the offset D = grad . out - (the gradient of lse):

    dv = P^T grad        dS = P (grad v^T - D) x the slope of the logits        dq = dS k        dk = dS^T q
"""

# mypy: disable-error-code="valid-type, operator"

import math
from collections.abc import Sequence
from typing import Any, ClassVar

from ....dtypes import boolean, float32, int32, int64, void_p
from ....program import GlobalTensor, RegisterTensor
from ....surface import Class, Script
from ....utils import cdiv
from ..form import Form, power_of_two
from ..online_softmax import LOG2_E, Logits
from ..problem import Problem, Sequences

PADDING = 128
"""What is kept for each query is padded to a multiple of so many."""
TURN_QUERIES = 64
"""So many queries have a counter of the blocks of keys that have added to their gradient."""
STRIDES = tuple(f"{name}_{axis}" for name in ("q", "k", "v", "out", "grad") for axis in ("batch", "head", "row"))


class Weights(Class):
    """A block's weights, computed again from its scores and the logarithms of the sums, in units of log 2."""

    def __init__(self, logits: Logits, scores: RegisterTensor, levels: RegisterTensor):
        self.capped, self.bent = logits.capped, logits.of(scores)
        # The rounding of a huge logarithm must not raise a weight above 1.
        self.values = self.exp2(self.minimum(self.fma(self.bent, logits.scale, -levels), 0.0))

    def hide(self, seen: RegisterTensor) -> None:
        self.values = self.where(seen, self.values, 0.0)

    def slopes(self) -> RegisterTensor:
        """Times (grad v^T - D) and the scale, they are the gradient of the scores."""
        return self.values * self.fma(self.bent, -self.bent, 1.0) if self.capped else self.values


class BackwardScript(Script):
    do_not_specialise: ClassVar[Sequence[str]] = (
        *("lse", "lse_grad", "ranges", "window", "count", "heads", "kv_heads", "q_length", "k_length"),
    )
    tuning_on_first_call = False
    tuning_sizes = ("heads", "q_length", "k_length")
    form: Form

    def __call__(
        self,
        q: void_p,
        k: void_p,
        v: void_p,
        out: void_p,
        grad: void_p,
        lse: void_p,
        lse_grad: void_p,
        ranges: void_p,
        rows: void_p,
        turns: void_p,
        sums: void_p,
        dq: void_p,
        dk: void_p,
        dv: void_p,
        scale: float32,
        softcap: float32,
        window: int32,
        count: int32,
        heads: int32,
        kv_heads: int32,
        q_length: int32,
        k_length: int32,
        q_batch: int64,
        q_head: int64,
        q_row: int64,
        k_batch: int64,
        k_head: int64,
        k_row: int64,
        v_batch: int64,
        v_head: int64,
        v_row: int64,
        out_batch: int64,
        out_head: int64,
        out_row: int64,
        grad_batch: int64,
        grad_head: int64,
        grad_row: int64,
    ) -> None:
        """`rows` has the logarithm and the offset of each query. `turns` and `sums` are the Hopper kernel's."""
        form, padded = self.form, cdiv(q_length, PADDING) * PADDING
        self.attrs.dependent_launch = form.dependent
        problem: Any = Problem(form)
        problem.sequences = Sequences(form, count, q_length, k_length, window, ranges, ranges)
        problem.heads, problem.kv_heads, problem.group = heads, kv_heads, max(heads // max(kv_heads, 1), 1)
        problem.scale, problem.softcap, problem.padded, problem.sums = scale, softcap, padded, sums
        q_shape, k_shape = [count, heads, q_length], [count, kv_heads, k_length]
        problem.q = self.array(q, q_shape, [q_batch, q_head, q_row, 1])
        problem.k = self.array(k, k_shape, [k_batch, k_head, k_row, 1])
        problem.v = self.array(v, k_shape, [v_batch, v_head, v_row, 1])
        problem.out = self.array(out, q_shape, [out_batch, out_head, out_row, 1])
        problem.grad = self.array(grad, q_shape, [grad_batch, grad_head, grad_row, 1])
        problem.dq, problem.dk, problem.dv = self.array(dq, q_shape), self.array(dk, k_shape), self.array(dv, k_shape)
        problem.lse = self.global_view(lse, dtype=float32, shape=q_shape)
        problem.lse_grad = self.global_view(lse_grad, dtype=float32, shape=q_shape)
        problem.rows = self.global_view(rows, dtype=float32, shape=[count, heads, 2, padded])
        problem.turns = self.global_view(turns, dtype=int32, shape=[count * heads * (padded // TURN_QUERIES) + 1])
        problem.tickets = self.global_view(turns, dtype=int32, shape=[1])
        self.compute(problem)

    def array(self, pointer: void_p, shape: list[Any], strides: list[Any] | None = None) -> GlobalTensor:
        return self.global_view(pointer, dtype=self.form.dtype, shape=[*shape, self.form.size], strides=strides)

    def tile_of(self, problem: Any, heads: int32, tiles: int32) -> tuple[int32, int32, int32]:
        """Gives each head `tiles` blocks, and tells this one its sequence, its head and its number among them."""
        self.attrs.blocks = problem.sequences.count * heads * tiles
        plane, tile = self.fast_divmod(self.blockIdx.x, max(tiles, 1))
        sequence, head = self.fast_divmod(plane, max(heads, 1))
        return sequence, head, tile

    def compute(self, problem: Any) -> None:
        raise NotImplementedError


class QueryOffsets(BackwardScript):
    """Fills `rows` and clears `turns`. A query that sees nothing, or does not exist, gets weights of zero."""

    def __init__(self, form: Form) -> None:
        super().__init__()
        self.form = form

    def compute(self, problem: Any) -> None:
        self.attrs.warps = 8
        sequence, head, tile = self.tile_of(problem, problem.heads, problem.padded // TURN_QUERIES)
        query, shape = tile * TURN_QUERIES, [TURN_QUERIES, power_of_two(self.form.size)]
        self.dependent.wait()
        self.dependent.launch()
        out, grad = [
            self.load_global(each[sequence, head], offsets=[query, 0], shape=shape).to(float32)
            for each in (problem.out, problem.grad)
        ]
        lse, lse_grad = [
            self.load_global(each[sequence, head], offsets=[query], shape=shape[:1])
            for each in (problem.lse, problem.lse_grad)
        ]
        exists = self.register_tensor(
            dtype=boolean, shape=shape[:1], init=lambda i: query + i < problem.sequences.q_length
        )
        levels = self.where(exists & (lse != -math.inf), lse * LOG2_E, math.inf)
        self.store_global(problem.rows[sequence, head, 0], levels, offsets=[query])
        self.store_global(problem.rows[sequence, head, 1], self.sum(out * grad, dim=1) - lse_grad, offsets=[query])
        problem.turns[self.blockIdx.x + 1] = 0
        if self.blockIdx.x == 0:
            problem.turns[0] = 0

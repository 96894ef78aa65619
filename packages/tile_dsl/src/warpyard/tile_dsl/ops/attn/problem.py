"""The arguments that all forward kernels take, and what they do alike with them.

Contiguous and paged calls have one description. The keys are (batches or pages, key heads, rows, size). The queries are
(batches, heads, rows, size), and those of a paged call are a single batch, in which each sequence has a run of rows.
"""

# mypy: disable-error-code="valid-type, operator"

from collections.abc import Sequence
from typing import Any, ClassVar

from ...dtypes import float32, int32, int64, void_p
from ...layout import replicated
from ...program import GlobalTensor, RegisterTensor
from ...surface import Class, Script
from .form import Form
from .masking import Sight
from .online_softmax import Logits, OnlineSoftmax

STRIDES = tuple(f"{name}_{axis}" for name in ("q", "k", "v", "out") for axis in ("batch", "head", "row"))


class Sequences(Class):
    """Reads the index arrays. Whatever they hold, the keys and the queries that it names lie inside their arrays."""

    def __init__(
        self, form: Form, count: int32, q_length: int32, k_length: int32, window: int32, ranges: void_p, starts: void_p
    ):
        self.form, self.count, self.q_length, self.k_length, self.window = form, count, q_length, k_length, window
        if form.ranges:
            self.ranges = self.global_view(ranges, dtype=form.ranges, shape=[count if form.page else 2 * count])
        if form.starts:
            self.starts = self.global_view(starts, dtype=form.starts, shape=[count + 1])

    def read(self, array: GlobalTensor, at: Any, limit: int32) -> Any:
        found = self.gather(array, dim=0, indices=at) if isinstance(at, RegisterTensor) else array[at].item()
        return self.minimum(self.maximum(found, 0), array.dtype(limit)).to(int32)

    def rows(self, sequence: Any) -> tuple[Any, Any]:
        """The first row of a sequence's queries, and how many it has. `sequence` is a scalar or a tile."""
        if self.form.starts:
            begin = self.read(self.starts, sequence, self.q_length)
            return begin, self.maximum(self.read(self.starts, sequence + 1, self.q_length) - begin, 0)
        return (sequence, 1) if self.form.page else (0, self.q_length)

    def holding(self, row: int32) -> int32:
        """The last sequence whose queries begin at or before a row of a paged call, or else the first."""
        if not self.form.starts:
            return row
        low, high = int32(0), int32(self.count)
        while high - low > 1:
            middle = (low + high) // 2
            if self.read(self.starts, middle, self.q_length) <= row:
                low = middle
            else:
                high = middle
        return low

    def sight(self, sequence: Any) -> Sight:
        form, queries = self.form, self.rows(sequence)[1]
        if form.page:
            return Sight(form, 0, self.read(self.ranges, sequence, self.k_length), queries, self.window)
        if form.ranges:
            first, last = [self.read(self.ranges, 2 * sequence + side, self.k_length) for side in (0, 1)]
            return Sight(form, self.minimum(first, last), last, queries, self.window)
        return Sight(form, 0, self.k_length, queries, self.window)


class Tile(Class):
    """The rows that a block computes together: `fold` heads that share keys, for each of some queries of a sequence."""

    def __init__(self, problem: Any, sequence: int32, kv_head: int32, head: int32, query: int32, fold: int):
        self.problem, self.sequence, self.kv_head, self.head, self.query = problem, sequence, kv_head, head, query
        self.fold, self.sight = fold, problem.sequences.sight(sequence)
        self.batch = 0 if problem.form.page else sequence
        begin, count = problem.sequences.rows(sequence)
        self.row, self.rows_end = begin + query, begin + count

    def part(self, array: GlobalTensor) -> GlobalTensor:
        """(heads, queries, size), ending with the heads that share these keys and with the sequence's queries."""
        return array[self.batch, : (self.kv_head + 1) * self.problem.group, : self.rows_end]

    def load(self, rows: int) -> RegisterTensor:
        shape, start = [rows // self.fold, self.fold, self.problem.form.width], [self.head, self.row, 0]
        folded = self.load_global(self.part(self.problem.q), offsets=start, shape=shape, dims=[1, 0, 2])
        return self.reshape(folded, [rows, shape[2]])

    def store(self, array: GlobalTensor, values: RegisterTensor) -> None:
        folded = self.reshape(values.to(array.dtype), [values.shape[0] // self.fold, self.fold, values.shape[1]])
        self.store_global(self.part(array), folded, offsets=[self.head, self.row, 0], dims=[1, 0, 2])

    def logits(self) -> Logits:
        problem = self.problem
        scale = problem.scale * problem.k_scales[self.kv_head].item() if problem.form.k_scales else problem.scale
        return Logits(problem.form.capped, scale, problem.softcap)

    def finish(self, softmax: OnlineSoftmax, total: RegisterTensor) -> RegisterTensor:
        """The normalised result. The logarithms of the sums are stored, if the call wants them."""
        problem, form = self.problem, self.problem.form
        factor, lse = softmax.finish(self.sinks(softmax.rows) if form.sinks else None)
        if form.keeps_lse:
            self.store(problem.lse, lse)
        gain = problem.gain * problem.v_scales[self.kv_head].item() if form.v_scales else problem.gain
        return total * (factor * gain)

    def sinks(self, rows: int) -> RegisterTensor:
        heads = self.register_tensor(dtype=int32, shape=[rows, 1], init=lambda i, _: self.head + i % self.fold)
        return self.gather(self.problem.sinks, dim=0, indices=heads).to(float32)


class Problem(Class):
    """The views and the numbers of one call. `AttentionScript` fills it."""

    def __init__(self, form: Form):
        self.form = form

    def pages_of(self, sequence: int32, key: int32, count: int, piece: int) -> RegisterTensor:
        """The table's entries for `count` runs of `piece` keys from `key` on, in every thread."""
        layout = replicated(count, num_workers=self.current_num_threads)
        at = self.register_tensor(
            dtype=int32, layout=layout, init=lambda i: (max(key, 0) + i * piece) // self.form.page
        )
        return self.gather(self.table[sequence], dim=0, indices=at)

    def page(self, entry: Any) -> int32:
        """-1 stands for a page that does not exist."""
        return int32(entry) if (entry >= 0) & (entry < self.k.shape[0]) else -1


class AttentionScript(Script):
    """A subclass has a `form`, and says in `compute` what a block does with the problem."""

    stores_only_to = ("out", "lse")
    do_not_specialise: ClassVar[Sequence[str]] = (
        *("sinks", "ranges", "table", "starts", "k_scales", "v_scales", "lse", "k_scale_step", "v_scale_step"),
        *("window", "planes", "heads", "kv_heads", "q_length", "k_length", "pages", "table_pitch", "few", "section"),
    )
    tuning_on_first_call = False
    tuning_sizes = ("planes", "q_length", "k_length")
    form: Form

    def __call__(
        self,
        q: void_p,
        k: void_p,
        v: void_p,
        out: void_p,
        lse: void_p,
        sinks: void_p,
        ranges: void_p,
        table: void_p,
        starts: void_p,
        k_scales: void_p,
        v_scales: void_p,
        scale: float32,
        gain: float32,
        softcap: float32,
        window: int32,
        planes: int32,
        heads: int32,
        kv_heads: int32,
        q_length: int32,
        k_length: int32,
        pages: int32,
        few: int32,
        section: int32,
        table_pitch: int64,
        k_scale_step: int32,
        v_scale_step: int32,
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
    ) -> None:
        """`planes` counts the heads of all sequences, since that is what the best configuration depends on.

        With `starts`, sequences of up to `few` queries are the decoding kernel's, and the others the prompt kernel's.
        """
        form, count = self.form, planes // max(heads, 1)
        self.attrs.dependent_launch = form.dependent
        problem: Any = Problem(form)
        problem.sequences = Sequences(form, count, q_length, k_length, window, ranges, starts)
        problem.heads, problem.kv_heads, problem.group = heads, kv_heads, max(heads // max(kv_heads, 1), 1)
        problem.scale, problem.gain, problem.softcap, problem.few = scale, gain, softcap, few
        problem.section = section
        q_shape = [1 if form.page else count, heads, q_length]
        k_shape = [pages, kv_heads, form.page] if form.page else [count, kv_heads, k_length]
        problem.q = self.array(q, form.dtype, q_shape, [q_batch, q_head, q_row])
        problem.k = self.array(k, form.stored, k_shape, [k_batch, k_head, k_row])
        problem.v = self.array(v, form.stored, k_shape, [v_batch, v_head, v_row])
        problem.out = self.array(out, form.dtype, q_shape, [out_batch, out_head, out_row])
        if form.keeps_lse:
            apart = [0, 1, heads, 1] if form.page else [heads * q_length, q_length, 1, 1]
            problem.lse = self.global_view(lse, dtype=float32, shape=[*q_shape, 1], strides=apart)
        if form.sinks:
            problem.sinks = self.global_view(sinks, dtype=form.sinks, shape=[heads, 1])
        if form.page:
            shape = [count, k_length // form.page]
            problem.table = self.global_view(table, dtype=form.table, shape=shape, strides=[table_pitch, 1])
        if form.k_scales:
            problem.k_scales = self.global_view(k_scales, dtype=float32, shape=[kv_heads], strides=[k_scale_step])
        if form.v_scales:
            problem.v_scales = self.global_view(v_scales, dtype=float32, shape=[kv_heads], strides=[v_scale_step])
        self.compute(problem)

    def array(self, pointer: void_p, dtype: Any, shape: list[Any], strides: list[Any]) -> GlobalTensor:
        return self.global_view(pointer, dtype=dtype, shape=[*shape, self.form.size], strides=[*strides, 1])

    def compute(self, problem: Any) -> None:
        raise NotImplementedError

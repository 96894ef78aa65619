"""Softmax and the norms. A row that fits in a block's registers has one block; a longer one is split over several.

Each operator describes a run of columns by a centre and a spread, from which those of longer runs follow:

    softmax       the peak    the sum of exp(x - peak)
    rms_norm      0           the sum of squares
    layer_norm    the mean    the sum of squares about the mean
"""

# mypy: disable-error-code="valid-type, operator"

from typing import Any, NamedTuple

from ...dtypes import DataType, float32, int32, int64, void_p
from ...program import GlobalTensor, RegisterTensor
from ...surface import Script
from ...utils import cdiv
from .reading import Part, Rows, Summaries

LONGEST_SPAN = 32768
PIECE_BYTES = 4096
"""What a block of a split row takes at a time: 16 bytes for each thread."""
CLUSTER = 8
_LOWEST = float(float32.min_value)


class Form(NamedTuple):
    operator: str
    dtype: DataType
    has_weight: bool
    has_bias: bool
    has_residual: bool
    dependent: bool


def block_shape(span: int, per_thread: int) -> tuple[int, int]:
    """The rows and the warps of a block."""
    rows = max(128 * per_thread // span, 1) if span <= 32 * per_thread else 1
    return rows, min(rows * span // (32 * per_thread), 32)


class RowScript(Script):
    do_not_specialise = ("rows",)
    stores_only_to = ("total", "summaries", "out")
    tuning_on_first_call = False
    tuning_sizes = ("rows", "columns")
    form: Form
    span: int
    fit: str

    def __call__(
        self,
        x: void_p,
        weight: void_p,
        bias: void_p,
        residual: void_p,
        total: void_p,
        summaries: void_p,
        out: void_p,
        eps: float32,
        weight_offset: float32,
        rows: int32,
        columns: int32,
        x_pitch: int64,
        residual_pitch: int64,
        out_pitch: int64,
    ) -> None:
        form, width = self.form, self.span if self.fit == "exact" else columns
        self.attrs.dependent_launch = form.dependent
        arrays = {"x": self.matrix(x, rows, width, x_pitch), "out": self.matrix(out, rows, width, out_pitch)}
        if form.has_residual:
            arrays["residual"] = self.matrix(residual, rows, width, residual_pitch)
            arrays["total"] = self.matrix(total, rows, width, width)
        if form.has_weight:
            arrays["weight"] = self.matrix(weight, 1, width, 0)
        if form.has_bias:
            arrays["bias"] = self.matrix(bias, 1, width, 0)
        self.compute(arrays, summaries, eps, weight_offset)

    def compute(self, arrays: dict[str, GlobalTensor], summaries: void_p, eps: float32, offset: float32) -> None:
        raise NotImplementedError

    def matrix(self, pointer: void_p, rows: int32, width: int32, pitch: int64) -> GlobalTensor:
        return self.global_view(pointer, dtype=self.form.dtype, shape=[rows, width], strides=[pitch, 1])

    def describe(self, own: Rows) -> tuple[Any, RegisterTensor]:
        if self.form.operator == "softmax":
            peak = self.maximum(own.peak(), _LOWEST)
            return peak, own.total(lambda x: self.exp(x - peak))
        mean = own.total(lambda x: x) / max(own.columns, 1) if self.form.operator == "layer_norm" else 0.0
        return mean, own.total(lambda x: self.square(x - mean))

    def finish(
        self, own: Rows, arrays: Any, centre: Any, spread: RegisterTensor, width: int32, eps: float32, offset: float32
    ) -> None:
        if self.form.operator == "softmax":
            gain = 1.0 / spread
            own.write(arrays["out"], lambda _, x: self.exp(x - centre) * gain)
        else:
            gain = self.rsqrt(spread / width + eps)
            own.write(arrays["out"], lambda start, x: self.affine((x - centre) * gain, arrays, start, offset))

    def affine(self, piece: RegisterTensor, arrays: Any, start: int32, offset: float32) -> RegisterTensor:
        scaled = piece * (self.load_vector(arrays["weight"], start) + offset) if self.form.has_weight else piece
        return scaled + self.load_vector(arrays["bias"], start) if self.form.has_bias else scaled

    def load_vector(self, vector: GlobalTensor, start: int32) -> RegisterTensor:
        return self.load_global(vector, offsets=[0, start], shape=[1, self.span]).to(float32)


class RowKernel(RowScript):
    def __init__(self, form: Form, span: int, fit: str, per_thread: int) -> None:
        super().__init__()
        self.form, self.span, self.fit = form, span, fit
        self.block_rows, self.warps = block_shape(span, per_thread)

    def compute(self, arrays: dict[str, GlobalTensor], summaries: void_p, eps: float32, offset: float32) -> None:
        rows, width = arrays["x"].shape
        self.attrs.blocks, self.attrs.warps = cdiv(rows, self.block_rows), self.warps
        if self.form.has_weight and self.blockIdx.x == 0:
            # In a decoding step the weight comes from DRAM, where it would queue behind those of the next product.
            line = self.group_index(1) * (128 // self.form.dtype.nbytes)
            self.prefetch_global(arrays["weight"], [0, min(line, width - 1)])
        self.dependent.wait()
        self.dependent.launch()
        own = Rows(self, [arrays["x"]], self.blockIdx.x * self.block_rows)
        if self.form.has_residual:
            own.add_residual(arrays["residual"], arrays["total"])
        self.finish(own, arrays, *self.describe(own), width, eps, offset)


class SplitRowKernel(RowScript):
    """Blocks leave the centre and the spread of their parts in `summaries`, and then each reads those of its row.

    In the `stage` "both" a row has one cluster, whose barrier lies between the two. Otherwise they are two launches.
    """

    def __init__(self, form: Form, pieces: int, stage: str) -> None:
        super().__init__()
        self.form, self.pieces, self.stage = form, pieces, stage
        self.span, self.fit = PIECE_BYTES // form.dtype.nbytes, "long"

    def compute(self, arrays: dict[str, GlobalTensor], summaries: void_p, eps: float32, offset: float32) -> None:
        (rows, width), clustered = arrays["x"].shape, self.stage == "both"
        length = cdiv(width, CLUSTER * 128) * 128 if clustered else self.pieces * self.span
        parts = CLUSTER if clustered else cdiv(width, length)
        self.attrs.blocks, self.attrs.warps = rows * parts, 8
        if clustered:
            self.attrs.cluster_blocks = CLUSTER
        table = self.global_view(summaries, dtype=float32, shape=[rows, 2, parts])
        row, part = self.fast_divmod(self.blockIdx.x, parts)
        begin = part * length
        mine = {name: array[:, begin : min(begin + length, width)] for name, array in arrays.items()}
        self.dependent.wait()
        self.dependent.launch()
        own = Part(self, mine["total" if self.form.has_residual and self.stage == "finish" else "x"], row)
        if self.stage != "finish":
            if self.form.has_residual:
                own.add_residual(mine["residual"], mine["total"])
            centre, spread = self.describe(own)
            if self.form.operator != "rms_norm":
                self.store_global(table[row], centre, offsets=[0, part])
            self.store_global(table[row], spread, offsets=[1, part])
        if clustered:
            self.cluster.sync()
        if self.stage != "describe":
            self.finish(own, mine, *self.join(table[row], length, width), width, eps, offset)

    def join(self, table: GlobalTensor, length: int32, width: int32) -> tuple[Any, RegisterTensor]:
        """The centre and the spread of a whole row."""
        parts = Summaries(table, CLUSTER if self.stage == "both" else 32, length, width)
        if self.form.operator == "rms_norm":
            return 0.0, parts.total(lambda at: parts.load(1, at))
        if self.form.operator == "softmax":
            peak = parts.peak()
            return peak, parts.total(lambda at: parts.load(1, at) * self.exp(parts.load(0, at) - peak))
        mean = parts.total(lambda at: parts.load(0, at) * parts.counts(at)) / width
        return mean, parts.total(
            lambda at: parts.load(1, at) + self.square(parts.load(0, at) - mean) * parts.counts(at)
        )

"""The matrix product for sm_80 and later, as a plain loop. It takes any strides and any alignment."""

# mypy: disable-error-code="valid-type, operator"

from collections.abc import Mapping

from ...dtypes import DataType, float32, int32, int64, void_p
from ...program import GlobalTensor, RegisterTensor
from ...surface import Script
from ...utils import cdiv
from .matmul_split import Split, piece_count

_DEPTH, _STAGES = 32, 4
_SHORTEST = 16
"""The fewest steps that are worth a join."""


class PortableMatmul(Script):
    tuning_on_first_call = False
    tuning_sizes = ("m", "n", "k")

    def __init__(
        self, dtype: DataType, a_along_k: bool, b_along_k: bool, has_gaps: bool, rows: int, columns: int, warps: int
    ) -> None:
        """Without `has_gaps`, the steps along the inner axis of all three matrices are 1."""
        super().__init__()
        self.dtype, self.a_along_k, self.b_along_k, self.has_gaps = dtype, a_along_k, b_along_k, has_gaps
        self.rows, self.columns, self.warps = rows, columns, warps
        self.resident = 2 if rows * columns <= 128 * 128 else 1

    def tuning_cost(self, m: int, n: int, k: int, device: Mapping[str, int]) -> float:  # type: ignore[override]
        """The steps of the busiest multiprocessor, each of which multiplies a tile and fetches its two sides."""
        tiles, steps, count = (
            cdiv(m, self.rows) * cdiv(n, self.columns),
            cdiv(k, _DEPTH),
            device["MULTIPROCESSOR_COUNT"],
        )
        pieces = piece_count(tiles, steps, count * self.resident, _SHORTEST)
        busiest = cdiv(tiles * pieces, count) * cdiv(steps, pieces) + 4 * (pieces - 1)
        return busiest * (self.rows * self.columns + 32 * (self.rows + self.columns))

    def __call__(
        self,
        a: void_p,
        b: void_p,
        out: void_p,
        m: int32,
        n: int32,
        k: int32,
        a_pitch: int64,
        b_pitch: int64,
        out_pitch: int64,
        a_step: int64,
        b_step: int64,
        out_step: int64,
    ) -> None:
        down, across, steps = cdiv(m, self.rows), cdiv(n, self.columns), cdiv(k, _DEPTH)
        slots, threads = self.multiprocessors * self.resident, 32 * self.warps
        work = Split(down * across, steps, slots, _SHORTEST, 1, threads, self.rows * self.columns // threads)
        self.attrs.blocks, self.attrs.warps = work.jobs, self.warps
        self.attrs.tensor_memory = False  # Until tcgen05 has been run and timed on a card.
        tile, start, stop = work.job(self.blockIdx.x)
        i, j = self.grouped_order(down, across, index=tile)
        row, column = i * self.rows, j * self.columns
        left = self.matrix(a, m, k, a_pitch, a_step, self.a_along_k)
        right = self.matrix(b, n, k, b_pitch, b_step, self.b_along_k)
        sums = self.register_tensor(dtype=float32, shape=[self.rows, self.columns], init=0.0)
        for step in self.range(start, stop, stages=_STAGES):
            first = self.tile(left, row, self.rows, step, self.a_along_k)
            sums = self.dot(first, self.tile(right, column, self.columns, step, self.b_along_k).transpose(), sums)
        work.join(sums, self.blockIdx.x, 0)
        if stop == steps:
            result = self.matrix(out, m, n, out_pitch, out_step, True)
            self.store_global(result, sums.to(self.dtype), offsets=[row, column])

    def tile(self, matrix: GlobalTensor, first: int32, extent: int, step: int32, along_k: bool) -> RegisterTensor:
        """`extent` x K, read in the order that it has in memory."""
        if along_k:
            return self.load_global(matrix, offsets=[first, step * _DEPTH], shape=[extent, _DEPTH])
        return self.load_global(matrix, offsets=[step * _DEPTH, first], shape=[_DEPTH, extent]).transpose()

    def matrix(
        self, pointer: void_p, extent: int32, k: int32, pitch: int64, step: int64, along_k: bool
    ) -> GlobalTensor:
        shape, strides = [extent, k] if along_k else [k, extent], [pitch, step if self.has_gaps else 1]
        return self.global_view(pointer, dtype=self.dtype, shape=shape, strides=strides)

"""Which kernels a row of some length gets."""

from __future__ import annotations

from functools import cache

from warpyard.launcher import Kernel

from ..tunables import tunable
from .forward import CLUSTER, LONGEST_SPAN, PIECE_BYTES, Form, RowKernel, SplitRowKernel

_MOST_PIECES = 24
"""They take 96 KiB, which every GPU with clusters allows a block."""
_PIECES_WITHOUT_CLUSTER = 4


def span_of(columns: int) -> tuple[int, str]:
    """The columns of a tile that holds a row, and how the row fits it."""
    span = max(1 << (columns - 1).bit_length(), 32)
    return span, "exact" if columns == span else "short"


def forward(form: Form, columns: int, has_clusters: bool) -> tuple[list[Kernel], int]:
    """The kernels in their order, and the parts into which they split a row, or 0."""
    if columns <= LONGEST_SPAN:
        return [_whole(form, *span_of(columns))], 0
    nbytes = -(-columns // (CLUSTER * 128)) * 128 * form.dtype.nbytes
    pieces = -(-nbytes // (2 * PIECE_BYTES)) * 2
    if has_clusters and pieces <= _MOST_PIECES:
        return [_split(form, pieces, "both")], CLUSTER
    parts = -(-columns * form.dtype.nbytes // (_PIECES_WITHOUT_CLUSTER * PIECE_BYTES))
    return [_split(form, _PIECES_WITHOUT_CLUSTER, stage) for stage in ("describe", "finish")], parts


@cache
def _whole(form: Form, span: int, fit: str) -> Kernel:
    return tunable(RowKernel, "per_thread", [32, 16, 64])(form, span, fit)


@cache
def _split(form: Form, pieces: int, stage: str) -> Kernel:
    return SplitRowKernel(form, pieces, stage)  # type: ignore[return-value]
